//! What all pods share: the way to the API server, the programs, and which pods are ready.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::watch;

pub type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

pub struct Node {
    pub folder: PathBuf,
    /// The beginning of an image's name, and the program that stands for it.
    pub programs: Vec<(String, PathBuf)>,
    /// The pods that are ready, by address.
    pub ready: watch::Sender<BTreeMap<String, Value>>,
    server: String,
    client: Client,
}

impl Node {
    pub async fn connect(folder: &Path, programs: Vec<(String, PathBuf)>) -> Result<Self> {
        let folder = folder.canonicalize()?;
        let file = Kubeconfig::read_from(folder.join("admin.kubeconfig"))?;
        let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await?;
        config.proxy_url = None;
        let server = config.cluster_url.to_string();
        Ok(Self { folder, programs, ready: watch::Sender::default(), server, client: config.try_into()? })
    }

    /// A kind of the core group, in one namespace or, if that is empty, in all.
    pub fn api(&self, kind: &str, namespace: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        match namespace {
            "" => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }

    /// Posts to a path below a namespace of the core group.
    pub async fn post(&self, namespace: &str, path: &str, body: Value) -> Result<Value> {
        let request = http::Request::post(format!("/api/v1/namespaces/{namespace}/{path}"));
        let request = request.header("content-type", "application/json").body(body.to_string().into_bytes())?;
        Ok(self.client.request(request).await?)
    }

    pub fn kubeconfig(&self, namespace: &str, token: &str) -> Value {
        let cluster = json!({"server": self.server, "certificate-authority": self.folder.join("ca.crt")});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "pod",
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod", "namespace": namespace}}],
            "clusters": [{"name": "pod", "cluster": cluster}],
            "users": [{"name": "pod", "user": {"token": token}}],
        })
    }
}
