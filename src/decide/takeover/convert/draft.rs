//! One translation. It takes each field that it understands out of the old `spec`. Whatever is left has no equal and
//! becomes a warning, so no setting is lost in silence.

use k8s_openapi::jiff::SignedDuration;
use kube::CustomResourceExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::outcome::{Converted, Error};
use crate::decide::api::{self, ClusterCatalog, ClusterExtension};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle;

/// Labels and annotations that describe the old object's life, not the user's wish.
const STALE_KEYS: [&str; 5] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "operators.coreos.com/",
    "olm.generated-by",
    "olm.managed",
    "olm.operatorframework.io/",
];

/// What is left of the old `spec`, and the new one so far.
pub(super) struct Draft<'a> {
    pub source: &'a Value,
    pub old: Value,
    new: Value,
    warnings: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn of(source: &'a Value) -> Self {
        Self { source, old: source["spec"].clone(), new: json!({}), warnings: Vec::new() }
    }

    /// Takes out the first of these fields that is set.
    pub fn take(&mut self, pointers: &[&str]) -> Option<Value> {
        pointers.iter().find_map(|pointer| self.old.pointer_mut(pointer).map(Value::take).filter(is_set))
    }

    /// Moves the first of these fields that is set to `path`.
    pub fn carry(&mut self, pointers: &[&str], path: &[&str]) {
        if let Some(value) = self.take(pointers) {
            self.set(path, value);
        }
    }

    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        object::set(&mut self.new, path, value);
    }

    pub fn warn(&mut self, warning: &str) {
        self.warnings.push(format!("{}: {warning}", ObjectKey::of(self.source)));
    }

    pub fn fail(&self, problem: impl Into<String>) -> Error {
        Error { object: ObjectKey::of(self.source).to_string(), problem: problem.into() }
    }

    pub fn watch(&mut self, field: &str, namespaces: Option<Value>) -> Result<(), Error> {
        match namespaces.as_ref().map(|list| list.as_array().map(Vec::as_slice)) {
            None => {}
            Some(Some([one])) => self.set(&["config", "inline", "watchNamespace"], one.clone()),
            Some(Some(several)) => self.set(&["config", "inline", "watchNamespaces"], several),
            Some(None) => return Err(self.fail(format!("{field} is not a list of namespaces; correct it"))),
        }
        Ok(())
    }

    pub fn extension(mut self) -> Result<Converted<Value>, Error> {
        if self.new.pointer("/source/catalog/packageName").is_none() {
            return Err(self.fail("it names no package"));
        }
        if self.new.get("namespace").is_none() {
            return Err(self.fail("it names no namespace to install in; add one, or pass --namespace"));
        }
        self.set(&["source", "sourceType"], "Catalog");
        if let Some(inline) = self.new.pointer("/config/inline") {
            bundle::Config::parse(Some(inline)).map_err(|error| self.fail(error.to_string()))?;
            self.set(&["config", "configType"], "Inline");
        }
        self.finish::<ClusterExtension>("ClusterExtension")
    }

    /// `interval` is a Go duration, such as `1h30m`.
    pub fn catalog(mut self, image: Option<Value>, interval: Option<Value>) -> Result<Converted<Value>, Error> {
        let Some(Value::String(image)) = image else { return Err(self.fail("it names no image")) };
        let (name, digest): (&str, Option<&str>) = image.split_once('@').map_or((&image, None), |(a, b)| (a, Some(b)));
        let untagged: &str = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
        // A ClusterCatalog has either a tag or a digest.
        let reference = match digest {
            Some(digest) => format!("{untagged}@{digest}"),
            None if untagged == name => format!("{name}:latest"),
            None => image.clone(),
        };
        self.set(&["source", "type"], "Image");
        self.set(&["source", "image", "ref"], reference);
        if let Some(interval) = interval {
            self.poll(&interval, digest.is_some())?;
        }
        self.carry(&["/priority"], &["priority"]);
        self.finish::<ClusterCatalog>("ClusterCatalog")
    }

    /// Sets `pollIntervalMinutes` from a Go duration.
    fn poll(&mut self, interval: &Value, is_by_digest: bool) -> Result<(), Error> {
        match interval.as_str().and_then(|text| text.parse::<SignedDuration>().ok()) {
            None => return Err(self.fail(format!("the poll interval {interval} is not a duration such as 10m"))),
            Some(_) if is_by_digest => self.warn("the poll interval is left out, as a digest never changes"),
            Some(duration) if !duration.is_positive() => self.warn("the poll interval is left out, as it is zero"),
            Some(duration) => {
                let is_whole = duration == SignedDuration::from_mins(duration.as_mins());
                let minutes = duration.as_mins() + i64::from(!is_whole);
                if !is_whole {
                    self.warn(&format!("the poll interval {interval} is rounded up to {minutes}m"));
                }
                self.set(&["source", "image", "pollIntervalMinutes"], minutes);
            }
        }
        Ok(())
    }

    fn finish<T: DeserializeOwned + CustomResourceExt>(mut self, kind: &str) -> Result<Converted<Value>, Error> {
        let name = object::text(self.source, "/metadata/name");
        if name.is_empty() {
            return Err(self.fail("it has no metadata.name"));
        }
        let mut output =
            json!({"apiVersion": api::VERSION, "kind": kind, "metadata": {"name": name}, "spec": self.new});
        for field in ["labels", "annotations"] {
            let mut kept = self.source["metadata"][field].as_object().cloned().unwrap_or_default();
            kept.retain(|key, _| !STALE_KEYS.iter().any(|stale| key.starts_with(stale)));
            if !kept.is_empty() {
                object::set(&mut output, &["metadata", field], kept);
            }
        }
        serde_path_to_error::deserialize::<_, T>(&output)
            .map_err(|error| self.fail(format!("it gives no valid {kind}: {error}")))?;
        for violation in api::violations(&json!(T::crd()), &output) {
            self.warn(&format!("the API server will refuse its {kind}: {violation}"));
        }
        let left = leaves("spec", &self.old);
        if !left.is_empty() {
            self.warn(&format!("no equal, so left out: {}", text::list(left, ", ", 20)));
        }
        Ok(Converted { output, warnings: self.warnings })
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || value == "" || *value == false || value.as_array().is_some_and(Vec::is_empty))
}

/// The paths of the fields that are set.
pub(super) fn leaves(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| leaves(&format!("{path}.{key}"), field)).collect()
        }
        _ => is_set(value).then(|| path.to_owned()).into_iter().collect(),
    }
}
