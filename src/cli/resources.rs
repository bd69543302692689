//! The ClusterExtensions and ClusterCatalogs in files, checked as far as the API server would. Other kinds are passed over.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Error, manifests};
use crate::decide::api::{self, ClusterCatalog, ClusterExtension};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

pub fn read(files: &[PathBuf], limits: &Limits) -> Result<(Vec<ClusterExtension>, Vec<ClusterCatalog>), Error> {
    read_all(files, limits, false)
}

/// As [`read`], for files that may come from several clusters, and so have one name more than once.
pub fn read_of_clusters(
    files: &[PathBuf],
    limits: &Limits,
) -> Result<(Vec<ClusterExtension>, Vec<ClusterCatalog>), Error> {
    read_all(files, limits, true)
}

fn read_all(
    files: &[PathBuf],
    limits: &Limits,
    may_repeat: bool,
) -> Result<(Vec<ClusterExtension>, Vec<ClusterCatalog>), Error> {
    let (mut extensions, mut catalogs, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
    let definitions = api::definitions()?;
    for file in files {
        for mut document in manifests::read(file, limits)? {
            let key = ObjectKey::of(&document);
            let is_defined_by = |crd: &&Value| key.group == api::GROUP && crd["spec"]["names"]["kind"] == key.kind;
            let Some(crd) = definitions.iter().find(is_defined_by) else { continue };
            let at = |cause: String| format!("{}: {key}: {cause}", file.display());
            drop_nulls(&mut document);
            let mut faults = api::violations(crd, &document);
            if document["apiVersion"] != api::VERSION {
                faults.push(format!("its apiVersion is not {}; `ratline convert` translates it", api::VERSION));
            }
            faults.extend(key.name.is_empty().then(|| "metadata.name is missing".to_owned()));
            faults.extend(
                (!may_repeat && !seen.insert(key.clone())).then(|| "it is defined twice; remove one".to_owned()),
            );
            if !faults.is_empty() {
                return Err(at(text::list(faults, "; ", 10)).into());
            }
            match key.kind.as_str() {
                "ClusterExtension" => extensions.push(decode(&document).map_err(at)?),
                _ => catalogs.push(decode(&document).map_err(at)?),
            }
        }
    }
    if extensions.is_empty() {
        return Err(format!(
            "there is no ClusterExtension in {}",
            text::list(files.iter().map(|it| it.display()), ", ", 5)
        )
        .into());
    }
    Ok((extensions, catalogs))
}

/// A field that is left empty in YAML is null, which the API server takes as absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            // `inline` has no schema, so the API server keeps what is in it.
            fields.iter_mut().filter(|(name, _)| *name != "inline").for_each(|(_, field)| drop_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// A misspelled field of the spec is an error, as it is for kubectl. It is found by decoding and encoding
/// the resource: what is missing afterwards is unknown.
fn decode<T: DeserializeOwned + Serialize>(document: &Value) -> Result<T, String> {
    let resource: T = serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
    let kept = json!(resource);
    let mut open = vec![("spec".to_owned(), &document["spec"], &kept["spec"])];
    while let Some((path, given, kept)) = open.pop() {
        for (index, item) in object::items(given, "").iter().enumerate() {
            open.push((format!("{path}[{index}]"), item, &kept[index]));
        }
        for (name, field) in given.as_object().into_iter().flatten().filter(|(_, field)| **field != json!([])) {
            let kept = kept.get(name).ok_or_else(|| format!("unknown field {path}.{name}"))?;
            open.push((format!("{path}.{name}"), field, kept));
        }
    }
    Ok(resource)
}
