//! The ClusterExtensions and ClusterCatalogs in files, checked as far as the API server would. Other kinds are passed over.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Error, manifests};
use crate::decide::api::{self, ClusterCatalog, ClusterExtension};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;

const KINDS: [&str; 2] = ["ClusterCatalog", "ClusterExtension"];

#[derive(Default)]
pub struct Resources {
    pub extensions: Vec<ClusterExtension>,
    pub catalogs: Vec<ClusterCatalog>,
    /// The names of the Namespaces.
    pub namespaces: BTreeSet<String>,
}

/// As [`Resources::read`], for files that may come from several clusters, and so have one name more than once.
pub fn read_of_clusters(
    paths: &[PathBuf],
    limits: &Limits,
) -> Result<(Vec<ClusterExtension>, Vec<ClusterCatalog>), Error> {
    Resources::read_all(paths, limits, true)?.with_extension(paths).map(|found| (found.extensions, found.catalogs))
}

impl Resources {
    /// `paths` are files and folders, with at least one ClusterExtension among them.
    pub fn read(paths: &[PathBuf], limits: &Limits) -> Result<Self, Error> {
        Self::read_all(paths, limits, false)?.with_extension(paths)
    }

    /// The same, but there may be none.
    pub fn read_any(paths: &[PathBuf], limits: &Limits) -> Result<Self, Error> {
        Self::read_all(paths, limits, false)
    }

    fn with_extension(self, paths: &[PathBuf]) -> Result<Self, Error> {
        if self.extensions.is_empty() {
            let paths = text::list(paths.iter().map(|path| path.display()), ", ", 5);
            return Err(format!("there is no ClusterExtension in {paths}").into());
        }
        Ok(self)
    }

    fn read_all(paths: &[PathBuf], limits: &Limits, may_repeat: bool) -> Result<Self, Error> {
        let definitions = api::definitions()?;
        let files = manifests::files(paths)?;
        let mut resources = Self::default();
        let mut homes: BTreeMap<ObjectKey, &PathBuf> = BTreeMap::new();
        for file in &files {
            for mut document in manifests::read(file, limits)? {
                let key = ObjectKey::of(&document);
                if document["apiVersion"] == "v1" && key.kind == "Namespace" {
                    resources.namespaces.insert(key.name);
                } else if is_meant_for_ratline(&document, &key) {
                    let at = |cause: String| format!("{}: {key}: {cause}", file.display());
                    check(&mut document, &definitions).map_err(at)?;
                    if let Some(first) = homes.insert(ObjectKey::new("", &key.kind, "", &key.name), file)
                        && !may_repeat
                    {
                        return Err(
                            at(format!("it is defined twice, here and in {}; remove one", first.display())).into()
                        );
                    }
                    match key.kind.as_str() {
                        "ClusterExtension" => resources.extensions.push(decode(&document).map_err(at)?),
                        _ => resources.catalogs.push(decode(&document).map_err(at)?),
                    }
                }
            }
        }
        Ok(resources)
    }
}

/// Either half of its type is enough, so that a typo in the other does not make it pass for a stranger.
pub fn is_meant_for_ratline(document: &Value, key: &ObjectKey) -> bool {
    key.group == api::GROUP
        || KINDS.contains(&key.kind.as_str())
        || document["spec"]["source"]["sourceType"] == "Catalog"
}

/// Drops the fields that are left empty, and fails if the API server would refuse what remains.
pub fn check(document: &mut Value, definitions: &[Value]) -> Result<(), String> {
    drop_nulls(document);
    let kind = object::text(document, "/kind");
    let Some(crd) = definitions.iter().find(|crd| crd["spec"]["names"]["kind"] == kind) else {
        return Err(format!("{} has no kind {kind:?}, only {}", api::VERSION, KINDS.join(" and ")));
    };
    if document["apiVersion"] != api::VERSION {
        return Err(format!(
            "its apiVersion is not {}; correct it, or let `ratline convert` translate it",
            api::VERSION
        ));
    }
    let faults = api::violations(crd, document);
    if faults.is_empty() { Ok(()) } else { Err(text::list(faults, "; ", 10)) }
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

pub fn decode<T: DeserializeOwned>(document: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(document).map_err(|error| error.to_string())
}
