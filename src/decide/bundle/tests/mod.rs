//! A small bundle to vary, and the tests by topic.

mod configuring;
mod faults;
mod patching;
mod programs;
mod rendering;

use serde_json::json;

use super::*;
use crate::decide::base::document;

pub(crate) fn yaml(text: &str) -> Value {
    document::parse(text.as_bytes(), &Limits::DEFAULT).unwrap().remove(0)
}

const CSV: &str = "
kind: ClusterServiceVersion
metadata: {name: db.v1.0.0, annotations: {a: csv, b: csv}}
spec:
  version: 1.0.0
  installModes:
  - {type: AllNamespaces, supported: true}
  - {type: OwnNamespace, supported: true}
  - {type: SingleNamespace, supported: true}
  customresourcedefinitions: {owned: [{name: dbs.example.com, kind: Db, version: v1}]}
  install:
    spec:
      permissions: [{serviceAccountName: db, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}]
      deployments:
      - name: db
        spec:
          selector: {matchLabels: {app: db}}
          template:
            metadata: {labels: {app: db}, annotations: {b: pod}}
            spec: {containers: [{name: manager, image: db}]}";

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: dbs.example.com}
spec: {group: example.com, names: {kind: Db, plural: dbs}, versions: [{name: v1}]}";

const INSTALL: &str = "/spec/install/spec";
const POD: &str = "/spec/install/spec/deployments/0/spec/template/spec";

#[derive(Clone)]
pub(crate) struct Sample {
    csv: Value,
    files: Files,
}

impl Sample {
    pub(crate) fn new() -> Self {
        Self { csv: yaml(CSV), files: Files::new() }
            .file("manifests/crd.yaml", DEFINITION)
            .file("metadata/annotations.yaml", "annotations: {operators.operatorframework.io.bundle.package.v1: db}")
    }

    pub(crate) fn file(mut self, path: &str, text: &str) -> Self {
        self.files.insert(path.to_owned(), text.into());
        self
    }

    /// Sets fields of the map at `pointer` in the ClusterServiceVersion.
    pub(crate) fn with(mut self, pointer: &str, fields: &str) -> Self {
        let fields = yaml(fields).as_object().unwrap().clone();
        self.csv.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(fields);
        self
    }

    fn modes(self, modes: &[&str]) -> Self {
        let mode = |name| json!({"type": name, "supported": true});
        self.with("/spec", &json!({"installModes": modes.iter().map(mode).collect::<Value>()}).to_string())
    }

    fn webhooks(self, definitions: &[&str]) -> Self {
        let list: Vec<_> = definitions.iter().map(|it| format!("{{deploymentName: db, {it}}}")).collect();
        self.with("/spec", &format!("webhookdefinitions: [{}]", list.join(",")))
    }

    pub(crate) fn parse(mut self) -> Result<Bundle, Faults> {
        self.files.entry("manifests/csv.json".to_owned()).or_insert(self.csv.to_string().into());
        Bundle::parse(&self.files, &Limits::DEFAULT)
    }

    /// In the namespace `ops`.
    fn render_with(self, config: &str) -> Rendering {
        let (bundle, config) = (self.parse().unwrap(), Config::parse(Some(&yaml(config))).unwrap());
        let watch = bundle.watch_scope(&config, "ops", None).unwrap();
        bundle.render("ops", &watch, &config).unwrap()
    }

    fn render(self) -> Rendering {
        self.render_with("{}")
    }
}

impl Rendering {
    fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    #[track_caller]
    fn one(&self, kind: &str) -> &Value {
        assert_eq!(self.all(kind).len(), 1, "{kind} in {:#?}", self.objects);
        self.all(kind)[0]
    }

    fn pod(&self) -> &Value {
        &self.one("Deployment")["spec"]["template"]["spec"]
    }
}

const VALIDATE: &str = "type: ValidatingAdmissionWebhook, generateName: v.example.com";
const CONVERT: &str = "type: ConversionWebhook, generateName: c.example.com, conversionCRDs: [dbs.example.com]";
