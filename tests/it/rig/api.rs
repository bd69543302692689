//! A blocking, untyped client for the API server.
//!
//! A *kind* is a well-known name (`"Deployment"`) or an apiVersion and a name (`"example.com/v1/Widget"`). An object's
//! *name* is `"namespace/name"`, or `"name"` if its kind has no namespaces.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::{Certificate, Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{PATIENCE, block_on, eventually, http, items, text, until};

/// A request's failure. The code is 0 if no answer came.
#[derive(Debug)]
pub struct Refused {
    pub code: u16,
    pub message: String,
}

#[derive(Clone)]
pub struct Api {
    pub server: String,
    pub(super) client: reqwest::Client,
    token: String,
    plurals: Arc<Mutex<HashMap<String, String>>>,
}

/// Follows objects until it is dropped.
pub struct Watch {
    _stop: DropGuard,
}

impl Api {
    pub(super) fn new(server: &str, ca: &[u8], token: &str) -> Self {
        let client = http().tls_certs_only([Certificate::from_pem(ca).unwrap()]).build().unwrap();
        Self { server: server.to_owned(), client, token: token.to_owned(), plurals: Arc::default() }
    }

    /// `None` if the object is absent, or its kind is not served.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        found(self.path(kind, name).and_then(|path| self.request(Method::GET, &path, None)))
    }

    pub fn exists(&self, kind: &str, name: &str) -> bool {
        self.get(kind, name).is_some()
    }

    /// Waits for an object to exist.
    #[track_caller]
    pub fn object(&self, kind: &str, name: &str) -> Value {
        eventually(&format!("{kind} {name}"), || self.get(kind, name))
    }

    /// Waits for an object to be absent.
    #[track_caller]
    pub fn gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} to go"), || !self.exists(kind, name));
    }

    /// The objects of a kind. An empty namespace means all, and an empty label selector any.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let list = self.path(kind, &format!("{namespace}/")).and_then(|path| {
            send(self.builder(Method::GET, &path).query(&[("labelSelector", selector)]).timeout(PATIENCE))
        });
        found(list).map_or_else(Vec::new, |list| items(&list["items"]).to_vec())
    }

    /// Applies on the server side, by force, as the field manager `test`. Waits for the kind to be served.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        until(&format!("kind {}", object["kind"]), || self.path(&kind_of(object), "").is_ok());
        self.try_apply(object).unwrap()
    }

    pub fn try_apply(&self, object: &Value) -> Result<Value, Refused> {
        let name = format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        let path = self.path(&kind_of(object), &name)? + "?fieldManager=test&force=true";
        self.request(Method::PATCH, &path, Some(("application/apply-patch+yaml", object)))
    }

    /// A JSON merge patch. The name may end in `/status` if it is written `namespace/name` or `/name`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).unwrap()
    }

    pub fn try_patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value, Refused> {
        let path = self.path(kind, name)? + "?fieldManager=test";
        self.request(Method::PATCH, &path, Some(("application/merge-patch+json", &patch)))
    }

    /// Asks for an object's deletion, and does not wait for it.
    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.try_delete(kind, name).unwrap();
    }

    pub fn try_delete(&self, kind: &str, name: &str) -> Result<Value, Refused> {
        self.request(Method::DELETE, &self.path(kind, name)?, None)
    }

    pub fn create_namespace(&self, name: &str) {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Any request; `body` is a content type and a document.
    pub fn request(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Value, Refused> {
        let request = self.builder(method, path).timeout(PATIENCE);
        send(match body {
            Some((content_type, body)) => request.header("content-type", content_type).body(body.to_string()),
            None => request,
        })
    }

    /// Calls `each`, on a thread of its own, with the objects that match a field selector and then with every change
    /// to them: `ADDED`, `MODIFIED` or `DELETED`. No change after this call is missed while the API server stays up.
    pub fn watch(
        &self,
        kind: &str,
        namespace: &str,
        fields: &str,
        mut each: impl FnMut(&str, &Value) + Send + 'static,
    ) -> Watch {
        let path = self.path(kind, &format!("{namespace}/")).unwrap() + "?fieldSelector=" + fields;
        let mut list = Ok(self.request(Method::GET, &path, None).unwrap());
        let (api, stop) = (self.clone(), CancellationToken::new());
        let watch = Watch { _stop: stop.clone().drop_guard() };
        std::thread::spawn(move || {
            while !stop.is_cancelled() {
                if let Ok(list) = &list {
                    items(&list["items"]).iter().for_each(|object| each("ADDED", object));
                    let version = text(&list["metadata"]["resourceVersion"]);
                    api.stream(&format!("{path}&watch=true&resourceVersion={version}"), &stop, &mut each);
                }
                std::thread::sleep(Duration::from_millis(200));
                if !stop.is_cancelled() {
                    list = api.request(Method::GET, &path, None);
                }
            }
        });
        watch
    }

    fn stream(&self, path: &str, stop: &CancellationToken, each: &mut impl FnMut(&str, &Value)) -> Option<()> {
        let mut response = block_on(async { self.builder(Method::GET, path).send().await }).ok()?;
        let mut buffer = Vec::new();
        loop {
            buffer.extend_from_slice(&block_on(stop.run_until_cancelled(response.chunk()))?.ok()??);
            while let Some(end) = memchr::memchr(b'\n', &buffer) {
                let event: Value = serde_json::from_slice(&buffer[..end]).ok()?;
                buffer.drain(..=end);
                each(event["type"].as_str().filter(|change| *change != "ERROR")?, &event["object"]);
            }
        }
    }

    fn builder(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.server)).bearer_auth(&self.token)
    }

    /// The URL path of an object, or of a collection if `name` ends in a slash.
    pub fn path(&self, kind: &str, name: &str) -> Result<String, Refused> {
        let (api_version, bare) = kind.rsplit_once('/').unwrap_or_else(|| (api_version_of(kind), kind));
        let base = format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" });
        let known = self.plurals.lock().unwrap().get(kind).cloned();
        let plural = known.map_or_else(|| self.discover(&base, bare), Ok)?;
        self.plurals.lock().unwrap().insert(kind.to_owned(), plural.clone());
        let path = match name.split_once('/').unwrap_or(("", name)) {
            ("", name) => format!("{base}/{plural}/{name}"),
            (namespace, name) => format!("{base}/namespaces/{namespace}/{plural}/{name}"),
        };
        Ok(path.trim_end_matches('/').to_owned())
    }

    fn discover(&self, base: &str, kind: &str) -> Result<String, Refused> {
        let served = self.request(Method::GET, base, None)?;
        let of_kind = items(&served["resources"]).iter().filter(|resource| resource["kind"] == kind);
        let plural = of_kind.map(|resource| text(&resource["name"])).find(|name| !name.contains('/'));
        plural.ok_or_else(|| Refused { code: 404, message: format!("{base} does not serve {kind}") })
    }
}

fn send(request: RequestBuilder) -> Result<Value, Refused> {
    let answer = block_on(async {
        let response = request.send().await?;
        Ok::<_, reqwest::Error>((response.status(), response.text().await?))
    });
    let (status, body) = answer.map_err(|error| Refused { code: 0, message: format!("{error:?}") })?;
    let value = serde_json::from_str(&body).unwrap_or_else(|_| json!({"message": body}));
    if status.is_success() {
        Ok(value)
    } else {
        Err(Refused { code: status.as_u16(), message: text(&value["message"]) })
    }
}

#[track_caller]
fn found(result: Result<Value, Refused>) -> Option<Value> {
    match result {
        Err(Refused { code: 404, .. }) => None,
        result => Some(result.unwrap()),
    }
}

fn kind_of(object: &Value) -> String {
    format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]))
}

fn api_version_of(kind: &str) -> &'static str {
    match kind {
        "ClusterExtension" | "ClusterCatalog" => "olm.operatorframework.io/v1",
        "CustomResourceDefinition" => "apiextensions.k8s.io/v1",
        "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet" | "ControllerRevision" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "NetworkPolicy" => "networking.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "PriorityClass" => "scheduling.k8s.io/v1",
        "ConfigMap" | "Event" | "Namespace" | "Pod" | "Secret" | "Service" | "ServiceAccount" => "v1",
        _ => panic!("write the kind {kind} with its apiVersion, as in example.com/v1/{kind}"),
    }
}
