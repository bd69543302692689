//! The `manifests/` folder: every object in it, checked and tidied, and the ClusterServiceVersion set apart.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::fault::{Defect, Faults};
use super::files::Files;
use super::kinds::{Kind, Origin};
use super::packed::Packed;
use super::{subjects, tidy};
use crate::decide::base::document::{self, Reader};
use crate::decide::base::object::{self, CRD, ObjectKey};

pub const CSV: &str = "ClusterServiceVersion";

#[derive(Clone, Debug, Default)]
pub(super) struct Manifests {
    /// Each with its file. Only a plain bundle's may have a namespace yet.
    objects: BTreeMap<ObjectKey, (String, Value)>,
    /// The versions of the CRDs among them.
    pub(super) packed: BTreeMap<ObjectKey, Packed>,
    pub(super) left_out: Vec<String>,
    /// Whether every file could be read. If not, what seems to be missing may be in one of the others.
    pub(super) complete: bool,
}

/// An object with its file, and with its versions if it is a CRD.
type Read<'a> = (&'a str, Value, Option<Packed>);

impl Manifests {
    /// Also gives the ClusterServiceVersion and its file. Without one there is at least one fault.
    pub(super) fn read<'a>(
        files: &'a Files,
        reader: &mut Reader<'_>,
        faults: &mut Faults,
    ) -> (Self, Option<(&'a str, Value)>) {
        let (mut manifests, found) = Self::find(files, reader, faults);
        let own_kinds: BTreeSet<[String; 2]> = found
            .iter()
            .filter(|(_, object, _)| is_crd(object))
            .map(|(_, crd, _)| ["/spec/group", "/spec/names/kind"].map(|field| object::text(crd, field).to_owned()))
            .collect();
        let mut csv: Option<(&str, Value)> = None;
        for (file, object, packed) in found {
            if object::text(&object, "/kind") != CSV {
                manifests.add((file, object, packed), &own_kinds).unwrap_or_else(|defect| faults.add(file, defect));
            } else if let Some((earlier, _)) = csv.replace((file, object)) {
                manifests.left_out.push(format!("{earlier}: of several ClusterServiceVersions only the last counts"));
            }
        }
        if csv.is_none() && manifests.complete {
            faults.add("manifests/", Defect::NoCsv);
        }
        (manifests, csv)
    }

    /// For a plain bundle, whose objects may be of any kind, and keep the namespaces that they name.
    pub(super) fn read_plain(files: &Files, reader: &mut Reader<'_>, faults: &mut Faults) -> Self {
        let (mut manifests, found) = Self::find(files, reader, faults);
        if found.is_empty() && manifests.complete {
            faults.add("manifests/", Defect::NoObjects);
        }
        for (file, object, packed) in found {
            manifests.add_plain((file, object, packed)).unwrap_or_else(|defect| faults.add(file, defect));
        }
        manifests
    }

    fn find<'a>(files: &'a Files, reader: &mut Reader<'_>, faults: &mut Faults) -> (Self, Vec<Read<'a>>) {
        let mut manifests = Self { complete: true, ..Self::default() };
        let mut found: Vec<Read> = Vec::new();
        for (file, bytes) in files {
            match file.strip_prefix("manifests/") {
                None => {}
                Some(name) if name.contains('/') => faults.add(file, Defect::Subdirectory),
                Some(_) => match reader.parse(bytes) {
                    Ok(documents) => expand(file, documents, &mut found, faults),
                    Err(error) => {
                        faults.add(file, Defect::Unreadable(error));
                        manifests.complete = false;
                    }
                },
            }
        }
        (manifests, found)
    }

    fn add(&mut self, (file, mut object, packed): Read, own_kinds: &BTreeSet<[String; 2]>) -> Result<(), Defect> {
        let ObjectKey { group, kind: written, name, .. } = ObjectKey::of(&object);
        let api_version = object::text(&object, "/apiVersion").to_owned();
        let Some(kind) = Kind::named(&written).filter(|kind| matches!(kind.origin, Origin::Core | Origin::Addon))
        else {
            return Err(Defect::UnsupportedKind { api_version, kind: written, name });
        };
        // Bundle tools go by kind alone, so an example of an operator's own "Secret" or "Role" ends up among its manifests.
        if group != kind.group() && !["", "extensions"].contains(&group.as_str()) {
            if !own_kinds.contains(&[group, written.clone()]) {
                return Err(Defect::UnsupportedKind { api_version, kind: written, name });
            }
            self.left_out.push(format!("{file}: {written} {name} is an example of the operator's own {api_version}"));
            return Ok(());
        }
        tidy::manifest(&mut object, kind);
        self.insert((file, object, packed), &api_version)
    }

    fn add_plain(&mut self, (file, mut object, packed): Read) -> Result<(), Defect> {
        let key = ObjectKey::of(&object);
        let api_version = object::text(&object, "/apiVersion").to_owned();
        let known = Kind::of(&key.group, &key.kind);
        if api_version.is_empty() {
            return Err(Defect::NoApiVersion(key));
        }
        if known.is_none() && Kind::named(&key.kind).is_some_and(Kind::has_rules) {
            return Err(Defect::UnsupportedKind { api_version, kind: key.kind, name: key.name });
        }
        tidy::plain(&mut object, known);
        if !key.namespace.is_empty() && known.is_none_or(|kind| kind.namespaced) {
            object::set(&mut object, &["metadata", "namespace"], key.namespace);
        }
        self.insert((file, object, packed), &api_version)
    }

    /// `api_version` is the one that the object was written with.
    fn insert(&mut self, (file, object, packed): Read, api_version: &str) -> Result<(), Defect> {
        let key = ObjectKey::of(&object);
        if key.name.is_empty() {
            return Err(Defect::NoName(key.kind));
        }
        if key.kind == "ServiceAccount" && key.name == "default" {
            self.left_out.push(format!("{file}: ServiceAccount default belongs to the namespace"));
            return Ok(());
        }
        self.packed.extend(packed.map(|packed| (key.clone(), packed)));
        match self.objects.entry(key.clone()) {
            Entry::Vacant(free) => free.insert((file.to_owned(), object)),
            Entry::Occupied(taken) => return Err(Defect::Duplicate { key, first: taken.get().0.clone() }),
        };
        // A v1beta1 CRD is stored before it is refused, so that it is not also reported as missing.
        if key.kind == CRD && api_version.ends_with("/v1beta1") { Err(Defect::OldCrd(key.name)) } else { Ok(()) }
    }

    pub(super) fn crd(&self, name: &str) -> Option<&Value> {
        self.objects.get(&ObjectKey::crd(name)).map(|(_, crd)| crd)
    }

    pub(super) fn crds(&self) -> impl Iterator<Item = &Value> {
        self.objects().filter(|object| is_crd(object))
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().map(|(_, object)| object)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.objects.keys()
    }

    pub(super) fn into_objects(self) -> impl Iterator<Item = Value> {
        self.objects.into_values().map(|(_, object)| object)
    }
}

fn is_crd(object: &Value) -> bool {
    object::text(object, "/kind") == CRD
}

/// Adds a file's objects to `found`, with each List replaced by its items.
fn expand<'a>(file: &'a str, documents: Vec<Value>, found: &mut Vec<Read<'a>>, faults: &mut Faults) {
    for (index, document) in documents.into_iter().enumerate() {
        for mut object in document::unlist(document) {
            match object::text(&object, "/kind") {
                "" => faults.add(file, Defect::NoKind(index + 1)),
                // An empty list, such as a RoleList.
                kind if kind.ends_with("List")
                    && object["metadata"]["name"].is_null()
                    && object.get("items").is_none() => {}
                _ => {
                    let packed = Packed::take(&mut object);
                    found.push((file, object, packed));
                }
            }
        }
    }
}

/// Moves a namespaced manifest into the install namespace.
pub(super) fn place(manifest: &mut Value, namespace: &str) {
    if Kind::named(object::text(manifest, "/kind")).is_some_and(|kind| kind.namespaced) {
        object::set(manifest, &["metadata", "namespace"], namespace);
    } else {
        subjects::complete(manifest, namespace);
    }
}
