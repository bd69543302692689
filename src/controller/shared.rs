//! What both reconcilers work with.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::watch;

use super::metrics::Metrics;
use crate::cluster::Cluster;
use crate::decide::base::limits::Limits;
use crate::registry::image::Puller;

#[derive(Clone)]
pub struct Shared {
    pub cluster: Cluster,
    pub namespace: String,
    pub olm_namespaces: Vec<String>,
    /// Locked by this process.
    pub cache_dir: PathBuf,
    pub puller: Puller,
    pub limits: Limits,
    pub leader: watch::Receiver<bool>,
    pub metrics: Arc<Metrics>,
}
