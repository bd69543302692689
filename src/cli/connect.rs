//! Finds the cluster as kubectl does.

use std::env;
use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::Error;
use crate::cluster::Cluster;
use crate::decide::base::text;
use crate::registry::tls;

const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    /// Whether a flag names the cluster.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    /// The names of all the kubeconfig's contexts, of which there must be one.
    pub fn contexts(&self) -> Result<Vec<String>, Error> {
        let names = Vec::from_iter(self.read()?.contexts.into_iter().map(|context| context.name));
        if names.is_empty() { Err("the kubeconfig has no context".into()) } else { Ok(names) }
    }

    fn read(&self) -> Result<Kubeconfig, Error> {
        match &self.kubeconfig {
            Some(file) => Ok(Kubeconfig::read_from(file)?),
            None => users_kubeconfig(),
        }
    }

    pub async fn cluster(&self) -> Result<Cluster, Error> {
        connect(self.config().await?)
    }

    /// `None` if nothing says where a cluster is. A kubeconfig that cannot be used is an error.
    pub async fn cluster_if_any(&self) -> Result<Option<Cluster>, Error> {
        self.config_if_any().await?.map(connect).transpose()
    }

    pub async fn config(&self) -> Result<kube::Config, Error> {
        Ok(self
            .config_if_any()
            .await?
            .ok_or("cannot find a cluster: no kubeconfig names one, and this is no pod with an account")?)
    }

    async fn config_if_any(&self) -> Result<Option<kube::Config>, Error> {
        // kube builds its TLS with the default provider. This fails only if it is installed already.
        _ = tls::provider().install_default();
        Ok(self.find().await.map_err(|error| format!("cannot find a cluster: {}", text::causes(&*error)))?)
    }

    /// kube's own search would take a damaged kubeconfig for none, and go on to the pod's cluster.
    async fn find(&self) -> Result<Option<kube::Config>, Error> {
        let kubeconfig = self.read()?;
        let has_context = kubeconfig.current_context.as_ref().is_some_and(|name| !name.is_empty());
        let is_empty = !has_context && kubeconfig.contexts.is_empty() && kubeconfig.clusters.is_empty();
        if is_empty && !self.is_named() {
            let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some() && Path::new(POD_TOKEN).exists();
            return Ok(is_in_pod.then(kube::Config::incluster).transpose()?);
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(Some(kube::Config::from_custom_kubeconfig(kubeconfig, &options).await?))
    }
}

fn connect(config: kube::Config) -> Result<Cluster, Error> {
    Ok(Cluster::new(kube::Client::try_from(Cluster::tune(config))?))
}

/// As for kubectl, a file that does not exist is an empty one.
fn users_kubeconfig() -> Result<Kubeconfig, Error> {
    let files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut merged = Kubeconfig::default();
    // A file that may exist is read, so that its error is told.
    for file in files.iter().filter(|file| !matches!(file.try_exists(), Ok(false))) {
        let read = Kubeconfig::read_from(file).map_err(|error| format!("{}: {}", file.display(), text::causes(&error)));
        merged = merged.merge(read?)?;
    }
    Ok(merged)
}
