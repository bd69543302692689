//! The ClusterCatalogs as the dispatcher runs them.

use std::collections::HashSet;
use std::sync::Arc;

use super::reconcile::{CatalogTask, Context};
use crate::controller::dispatcher::{Reconciled, Reconciler};
use crate::controller::inbox::Inbox;
use crate::decide::api::ClusterCatalog;

impl Reconciler for Context {
    type Resource = ClusterCatalog;
    type Memory = Option<CatalogTask>;
    const NAME: &'static str = "catalog";

    async fn reconcile(
        &self,
        catalog: &mut ClusterCatalog,
        memory: &mut Option<CatalogTask>,
        inbox: &Arc<Inbox<ClusterCatalog>>,
    ) -> Reconciled {
        let task = match memory {
            Some(task) => task,
            None => memory.insert(CatalogTask::open(self.clone(), catalog.clone(), inbox.clone()).await),
        };
        task.run(catalog).await
    }

    fn observe(&self, catalog: &ClusterCatalog) {
        self.catalogs.observe(catalog);
    }

    fn listed(&self, names: &HashSet<String>) {
        self.store.retain(|name| names.contains(name));
        self.catalogs.set_listed();
    }

    fn forget(&self, name: &str) {
        self.catalogs.forget(name);
        self.store.collect(name, None);
        self.shared.metrics.forget_catalog(name);
    }
}
