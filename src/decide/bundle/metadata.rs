//! The `metadata/` folder: the package's name, and the properties and dependencies declared beside the manifests.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::fault::{Defect, Faults};
use super::files::{Files, typed};
use crate::decide::base::document::Reader;
use crate::decide::base::object::NAMESPACE;
use crate::decide::fbc::Property;

pub(super) const ANNOTATIONS: &str = "metadata/annotations.yaml";
const PROPERTIES: &str = "metadata/properties.yaml";
const DEPENDENCIES: &str = "metadata/dependencies.yaml";
const KNOWN: [&str; 3] = [ANNOTATIONS, PROPERTIES, DEPENDENCIES];
pub(super) const PACKAGE: &str = "operators.operatorframework.io.bundle.package.v1";
pub(super) const MEDIA_TYPE: &str = "operators.operatorframework.io.bundle.mediatype.v1";
pub(super) const PLAIN: &str = "plain+v0";
/// A plain bundle has no ClusterServiceVersion to declare its version in.
pub(super) const VERSION: &str = "ratline.version";

#[derive(Clone, Debug, Default)]
pub(super) struct Metadata {
    pub(super) package: String,
    pub(super) annotations: Map<String, Value>,
    /// The Namespace that a plain bundle's authors install it in.
    pub(super) namespace: Option<Value>,
    /// The list in `properties.yaml`, if there is such a file.
    pub(super) properties: Option<Vec<Property>>,
    /// Properties and dependencies, spelled as a catalog would, each with its file.
    pub(super) declared: Vec<(String, Property)>,
}

/// A property as bundles write it: the value may be missing.
#[derive(Deserialize)]
pub(super) struct Declaration {
    #[serde(default, rename = "type")]
    kind: String,
    #[serde(default)]
    value: Value,
}

impl Declaration {
    pub(super) fn property(self) -> Property {
        Property { kind: self.kind, value: self.value }
    }

    fn dependency(self) -> Property {
        let value = match self.kind.as_str() {
            "olm.constraint" => return self.property(),
            "olm.package" => json!({"packageName": self.value["packageName"], "versionRange": self.value["version"]}),
            _ => self.value,
        };
        Property { kind: format!("{}.required", self.kind.trim_end_matches(".required")), value }
    }
}

impl Metadata {
    pub(super) fn read(files: &Files, reader: &mut Reader<'_>, faults: &mut Faults) -> Self {
        let mut metadata = Self { properties: files.contains_key(PROPERTIES).then(Vec::new), ..Self::default() };
        if !files.contains_key(ANNOTATIONS) {
            faults.add(ANNOTATIONS, Defect::NoAnnotations);
        }
        // The tools that build catalogs know these files by their content, so a list counts in a file of any name.
        for (file, bytes) in files.iter().filter(|(file, _)| file.starts_with("metadata/")) {
            match reader.parse(bytes) {
                Ok(documents) => metadata.add(file, documents, faults),
                Err(error) if KNOWN.contains(&file.as_str()) => {
                    faults.add(file, Defect::Unreadable(error));
                }
                // Any other file may be a note for people, which those tools pass over too.
                Err(_) => {}
            }
        }
        metadata
    }

    pub(super) fn is_plain(&self) -> bool {
        self.annotations.get(MEDIA_TYPE).is_some_and(|kind| kind == PLAIN)
    }

    fn add(&mut self, file: &str, documents: Vec<Value>, faults: &mut Faults) {
        if file == ANNOTATIONS {
            let annotations = documents.iter().filter_map(|document| document["annotations"].as_object());
            self.annotations.extend(annotations.flat_map(Map::clone));
            match documents.iter().find_map(|document| document["annotations"][PACKAGE].as_str()) {
                None | Some("") => faults.add(file, Defect::NoPackage(PACKAGE)),
                Some(package) => package.clone_into(&mut self.package),
            }
        }
        for mut document in documents {
            if document["kind"] == NAMESPACE {
                self.namespace = Some(document);
                continue;
            }
            let mut list = |pointer: &str| {
                let counts = KNOWN.contains(&file) || document.pointer(pointer).is_some_and(Value::is_array);
                let list: Vec<Declaration> =
                    if counts { typed(&mut document, pointer, file, faults) } else { Vec::new() };
                list.into_iter()
            };
            let properties: Vec<Property> = list("/properties").map(Declaration::property).collect();
            if file == PROPERTIES {
                self.properties.get_or_insert_default().extend(properties.iter().cloned());
            }
            let declared = properties.into_iter().chain(list("/dependencies").map(Declaration::dependency));
            self.declared.extend(declared.map(|property| (file.to_owned(), property)));
        }
    }
}
