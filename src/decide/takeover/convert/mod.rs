//! OLM v0's resources and OLM v1's `v1alpha1` ones, translated into `v1` ClusterExtensions and ClusterCatalogs.

mod alpha;
mod carry;
mod draft;
mod outcome;
mod v0;
mod warnings;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::decide::api;
use crate::decide::base::document;
use crate::decide::base::object::{self, ObjectKey};
pub use carry::carry_over;
pub use outcome::{Converted, Error};
pub use v0::subscription;
use warnings::is_v0;

/// Translates every object of a file. Other kinds pass through. `namespace` is for the objects that name none.
pub fn all(documents: Vec<Value>, namespace: Option<&str>) -> Result<Converted<Vec<Value>>, Error> {
    let objects = flatten(documents, namespace)?;
    let mut v0_objects: BTreeMap<[&str; 2], Vec<&Value>> = BTreeMap::new();
    for old in objects.iter().filter(|old| is_v0(old)) {
        v0_objects.entry(["/kind", "/metadata/namespace"].map(|field| object::text(old, field))).or_default().push(old);
    }
    let mut converted: Converted<Vec<Value>> = Converted::default();
    let mut sources: BTreeMap<ObjectKey, ObjectKey> = BTreeMap::new();
    for old in &objects {
        let key = ObjectKey::of(old);
        let beside = |kind: &'static str| -> &[&Value] {
            v0_objects.get(&[kind, object::text(old, "/metadata/namespace")]).map_or(&[], Vec::as_slice)
        };
        let fail = |problem: String| Error { object: key.to_string(), problem };
        let left_out = |why: &str| Converted { output: Value::Null, warnings: vec![format!("{key}: left out: {why}")] };
        let alpha = key.group.ends_with(".operatorframework.io") && object::group_version(old).1 == "v1alpha1";
        let new = match (is_v0(old), key.kind.as_str()) {
            (true, "Subscription") => match beside("OperatorGroup") {
                groups @ ([] | [_]) => subscription(old, groups.first().copied())?,
                _ => return Err(fail("its namespace has several OperatorGroups; keep one".to_owned())),
            },
            (true, "OperatorGroup") if beside("Subscription").is_empty() => {
                left_out("no Subscription in the input shares its namespace")
            }
            (true, "OperatorGroup") => continue,
            (true, "CatalogSource") if object::text(old, "/spec/image").is_empty() => {
                left_out("it has no spec.image, and a ClusterCatalog is always an image")
            }
            (true, "CatalogSource") => v0::catalog_source(old)?,
            (true, _) => left_out("only OLM v0 uses this kind"),
            (_, "ClusterExtension") if alpha => alpha::extension(old, namespace)?,
            (_, "ClusterCatalog" | "Catalog") if alpha => alpha::catalog(old)?,
            _ => Converted { output: old.clone(), warnings: Vec::from_iter(warnings::nested(old)) },
        };
        converted.warnings.extend(new.warnings);
        if new.output["apiVersion"] == api::VERSION
            && let Some(first) = sources.insert(ObjectKey::of(&new.output), key.clone())
        {
            return Err(fail(format!("it and {first} would both be {}; rename one", ObjectKey::of(&new.output))));
        }
        converted.output.extend(Some(new.output).filter(|output| !output.is_null()));
    }
    converted.warnings.extend(warnings::collisions(&converted.output));
    Ok(converted)
}

/// The objects of a file, with the Lists that `kubectl get` prints replaced by their items.
fn flatten(documents: Vec<Value>, namespace: Option<&str>) -> Result<Vec<Value>, Error> {
    let mut objects: Vec<Value> = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        for mut item in document::unlist(document) {
            if object::text(&item, "/kind").is_empty() || object::text(&item, "/apiVersion").is_empty() {
                let problem = "not a Kubernetes object: it needs an apiVersion and a kind".to_owned();
                return Err(Error { object: format!("document {}", index + 1), problem });
            }
            if is_v0(&item) && object::text(&item, "/metadata/namespace").is_empty() {
                object::set(&mut item, &["metadata", "namespace"], namespace);
            }
            objects.push(item);
        }
    }
    Ok(objects)
}

#[cfg(test)]
mod tests;
