//! Finds the cluster as kubectl does.

use std::path::PathBuf;

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::Error;
use crate::cluster::Cluster;
use crate::decide::base::text;
use crate::registry::tls;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    /// Whether a flag names the cluster.
    pub fn is_named(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub async fn cluster(&self) -> Result<Cluster, Error> {
        Ok(Cluster::new(kube::Client::try_from(Cluster::tune(self.config().await?))?))
    }

    pub async fn config(&self) -> Result<kube::Config, Error> {
        // kube builds its TLS with the default provider. This fails only if it is installed already.
        _ = tls::provider().install_default();
        Ok(self.find().await.map_err(|error| format!("cannot find a cluster: {}", text::causes(&*error)))?)
    }

    async fn find(&self) -> Result<kube::Config, Error> {
        let options: KubeConfigOptions = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        Ok(match (&self.kubeconfig, &self.context) {
            (Some(file), _) => kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await?,
            (None, None) => kube::Config::infer().await?,
        })
    }
}
