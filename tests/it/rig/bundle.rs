//! A registry+v1 bundle, with its entry in a catalog: our sample operator, or a real one from a folder.
//!
//! All of the sample's names come from its package `P`. It has the Deployment and ServiceAccount `P`, the image
//! `example.com/P:VERSION`, and the CRD `widgets.P.example.com`, whose `v1` has `spec.size` and `spec.colour`.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Files, read_files, text};

#[derive(Clone)]
pub struct Bundle {
    pub package: String,
    /// The CSV's name.
    pub name: String,
    pub version: String,
    /// The `release` of its `olm.package` property.
    pub release: Option<String>,
    /// Its entry in each of `channels`.
    pub entry: Value,
    pub channels: Vec<String>,
    /// Catalog properties beside `olm.package`.
    pub properties: Vec<Value>,
    pub deprecation: Option<String>,
    /// A reference for the catalog to give instead of the pushed image's.
    pub image: Option<String>,
    /// The sample's CSV and CRD. Each is left out if null.
    pub csv: Value,
    pub crd: Value,
    other_files: Files,
}

impl Bundle {
    /// The sample operator, in channel `stable`, with no edges.
    pub fn sample(package: &str, version: &str) -> Self {
        let (name, group) = (format!("{package}.v{version}"), format!("{package}.example.com"));
        let pod = json!({
            "metadata": {"labels": {"app": package}},
            "spec": {
                "serviceAccountName": package,
                "containers": [{"name": "manager", "image": format!("example.com/{package}:{version}")}],
            },
        });
        let rules = json!([{"apiGroups": [group], "resources": ["widgets"], "verbs": ["get", "list", "watch"]}]);
        let csv = json!({
            "apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion", "metadata": {"name": name},
            "spec": {
                "version": version,
                "installModes": [{"type": "AllNamespaces", "supported": true}],
                "customresourcedefinitions": {"owned": [{"name": format!("widgets.{group}"), "kind": "Widget", "version": "v1"}]},
                "install": {"strategy": "deployment", "spec": {
                    "clusterPermissions": [{"serviceAccountName": package, "rules": rules}],
                    "deployments": [{"name": package, "spec": {"selector": {"matchLabels": {"app": package}}, "template": pod}}],
                }},
            },
        });
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("widgets.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced",
                "names": {"kind": "Widget", "listKind": "WidgetList", "plural": "widgets", "singular": "widget"},
                "versions": [{"name": "v1", "served": true, "storage": true}],
            },
        });
        let annotations = json!({"annotations": {
            "operators.operatorframework.io.bundle.mediatype.v1": "registry+v1",
            "operators.operatorframework.io.bundle.package.v1": package,
        }});
        Self { csv, crd, ..Self::bare(package, &name, version) }
            .file("metadata/annotations.yaml", annotations.to_string())
            .spec_schema(json!({"size": {"type": "integer"}, "colour": {"type": "string"}}))
    }

    /// Samples, each of which replaces the one before.
    pub fn chain(package: &str, versions: &[&str]) -> Vec<Self> {
        let later = versions.windows(2).map(|pair| Self::sample(package, pair[1]).replaces(pair[0]));
        std::iter::once(Self::sample(package, versions[0])).chain(later).collect()
    }

    /// A real bundle, byte for byte, in channel `stable`, with the edges that its CSV declares.
    pub fn from_dir(dir: &Path) -> Self {
        let files = read_files(dir);
        let annotations = first_document(&files["metadata/annotations.yaml"]).unwrap();
        let package = text(&annotations["annotations"]["operators.operatorframework.io.bundle.package.v1"]);
        let csv = Self::csv_in(&files);
        let (metadata, spec) = (&csv["metadata"], &csv["spec"]);
        let mut bundle = Self::bare(&package, &text(&metadata["name"]), &text(&spec["version"]));
        let edges = json!({
            "replaces": spec["replaces"], "skips": spec["skips"], "skipRange": metadata["annotations"]["olm.skipRange"],
        });
        super::merge(&mut bundle.entry, edges);
        Self { other_files: files, ..bundle }
    }

    pub fn csv_in(files: &Files) -> Value {
        let likely = files.values().filter(|bytes| memchr::memmem::find(bytes, b"ClusterServiceVersion").is_some());
        likely.filter_map(|bytes| first_document(bytes)).find(|file| file["kind"] == "ClusterServiceVersion").unwrap()
    }

    fn bare(package: &str, name: &str, version: &str) -> Self {
        Self {
            package: package.to_owned(),
            name: name.to_owned(),
            version: version.to_owned(),
            release: None,
            entry: json!({"name": name}),
            channels: vec!["stable".to_owned()],
            properties: Vec::new(),
            deprecation: None,
            image: None,
            csv: Value::Null,
            crd: Value::Null,
            other_files: Files::new(),
        }
    }

    pub fn files(&self) -> Files {
        let mut files = self.other_files.clone();
        for (path, object) in [("manifests/csv.json", &self.csv), ("manifests/crd.json", &self.crd)] {
            if !object.is_null() {
                files.insert(path.to_owned(), object.to_string().into_bytes());
            }
        }
        files
    }

    /// Its `REPOSITORY:TAG` in a registry, under a prefix.
    pub fn image_name(&self) -> String {
        format!("{}-bundle:v{}", self.package, self.version.replace('+', "_"))
    }

    // Its place in the catalog.

    pub fn replaces(mut self, version: &str) -> Self {
        self.entry["replaces"] = format!("{}.v{version}", self.package).into();
        self
    }

    pub fn skips(mut self, versions: &[&str]) -> Self {
        self.entry["skips"] = versions.iter().map(|version| format!("{}.v{version}", self.package)).collect();
        self
    }

    pub fn skip_range(mut self, range: &str) -> Self {
        self.entry["skipRange"] = range.into();
        self
    }

    pub fn channels(mut self, channels: &[&str]) -> Self {
        self.channels = channels.iter().map(ToString::to_string).collect();
        self
    }

    pub fn deprecated(mut self, message: &str) -> Self {
        self.deprecation = Some(message.to_owned());
        self
    }

    pub fn property(mut self, kind: &str, value: Value) -> Self {
        self.properties.push(json!({"type": kind, "value": value}));
        self
    }

    // Its content.

    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.other_files.insert(path.to_owned(), content.into());
        self
    }

    /// One more object in `manifests/`.
    pub fn manifest(self, object: Value) -> Self {
        let path = format!("manifests/{}-{}.json", text(&object["kind"]), text(&object["metadata"]["name"]));
        self.file(&path.to_lowercase(), object.to_string())
    }

    pub fn config_map(self, name: &str) -> Self {
        let data = json!({"version": self.version});
        self.manifest(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}))
    }

    pub fn edit_csv(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.csv);
        self
    }

    pub fn edit_crd(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.crd);
        self
    }

    /// Edits the Deployment's `spec`.
    pub fn edit_deployment(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.edit_csv(|csv| edit(&mut csv["spec"]["install"]["spec"]["deployments"][0]["spec"]))
    }

    /// Its pod never gets ready, and its Deployment passes the progress deadline after `seconds`.
    pub fn crashing(self, seconds: u32) -> Self {
        let image = format!("example.com/never-ready:{}", self.version);
        self.edit_deployment(|spec| {
            spec["progressDeadlineSeconds"] = seconds.into();
            spec["template"]["spec"]["containers"][0]["image"] = image.into();
        })
    }

    /// The supported ones of `AllNamespaces`, `OwnNamespace`, `SingleNamespace` and `MultiNamespace`.
    pub fn install_modes(self, modes: &[&str]) -> Self {
        let modes = modes.iter().map(|mode| json!({"type": mode, "supported": true})).collect();
        self.edit_csv(|csv| csv["spec"]["installModes"] = modes)
    }

    /// The properties of a Widget's `spec`, in every version.
    pub fn spec_schema(self, properties: Value) -> Self {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
        self.edit_crd(|crd| {
            for version in crd["spec"]["versions"].as_array_mut().unwrap() {
                version["schema"] = json!({"openAPIV3Schema": schema});
            }
        })
    }

    /// The CRD's versions, all served and with one schema. The last is stored.
    pub fn crd_versions(mut self, names: &[&str]) -> Self {
        let (schema, stored) = (self.crd["spec"]["versions"][0]["schema"].take(), names[names.len() - 1]);
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == stored, "schema": schema});
        self.crd["spec"]["versions"] = names.iter().map(version).collect();
        self.edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["owned"][0]["version"] = stored.into())
    }

    /// The sample as its authors' own manifests, with no namespace in them. It must have no webhook of its CSV's.
    pub fn manifests(&self) -> Vec<Value> {
        let (install, rbac) = (&self.csv["spec"]["install"]["spec"], "rbac.authorization.k8s.io/v1");
        let mut objects = Vec::from_iter((!self.crd.is_null()).then(|| self.crd.clone()));
        for grant in [&install["permissions"], &install["clusterPermissions"]].into_iter().flat_map(super::items) {
            let account = text(&grant["serviceAccountName"]);
            let metadata = json!({"name": format!("{}-{account}", self.package)});
            objects.extend([
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}),
                json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata, "rules": grant["rules"]}),
                json!({
                    "apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata,
                    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": metadata["name"]},
                    "subjects": [{"kind": "ServiceAccount", "name": account}],
                }),
            ]);
        }
        for it in super::items(&install["deployments"]) {
            objects.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": it["name"]}, "spec": it["spec"]}));
        }
        let shipped = self.other_files.iter().filter(|(path, _)| path.starts_with("manifests/"));
        objects.extend(shipped.filter_map(|(_, bytes)| first_document(bytes)));
        objects
    }

    /// A plain bundle of its [`Self::manifests`].
    pub fn plain(self) -> Self {
        let annotations = json!({"annotations": {
            "operators.operatorframework.io.bundle.mediatype.v1": "plain+v0",
            "operators.operatorframework.io.bundle.package.v1": self.package,
        }});
        let manifests = json!({"kind": "List", "items": self.manifests()});
        Self { csv: Value::Null, crd: Value::Null, other_files: Files::new(), ..self }
            .file("metadata/annotations.yaml", annotations.to_string())
            .file("manifests/all.json", manifests.to_string())
    }

    pub fn without_crd(mut self) -> Self {
        self.crd = Value::Null;
        self.edit_csv(|csv| csv["spec"]["customresourcedefinitions"]["owned"] = json!([]))
    }

    /// A webhook on Widgets: `validate`, `mutate` or `convert`, which is also its path. It is `VERB.P.example.com`,
    /// behind port 9443 of the Service `P-service`, whose cluster IP a test can listen on.
    pub fn webhook(self, verb: &str) -> Self {
        let group = format!("{}.example.com", self.package);
        let mut definition = json!({
            "generateName": format!("{verb}.{group}"), "deploymentName": self.package, "webhookPath": format!("/{verb}"),
            "containerPort": 9443, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        });
        let rules = json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["widgets"]}]);
        let particular = match verb {
            "validate" => json!({"type": "ValidatingAdmissionWebhook", "rules": rules}),
            "mutate" => json!({"type": "MutatingAdmissionWebhook", "rules": rules}),
            "convert" => json!({"type": "ConversionWebhook", "conversionCRDs": [format!("widgets.{group}")]}),
            _ => panic!("no such webhook: {verb}"),
        };
        super::merge(&mut definition, particular);
        self.edit_csv(|csv| {
            let definitions = &mut csv["spec"]["webhookdefinitions"];
            *definitions = super::items(definitions).iter().cloned().chain([definition]).collect();
        })
    }
}

fn first_document(yaml: &[u8]) -> Option<Value> {
    Value::deserialize(serde_yaml::Deserializer::from_slice(yaml).next()?).ok()
}
