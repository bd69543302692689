//! Wakes the extensions that a change of the catalogs concerns.

use tokio::sync::watch::Receiver;

use crate::controller::catalogs::Catalogs;
use crate::controller::inbox::Inboxes;
use crate::decide::api::ClusterExtension;
use crate::decide::api::conditions::{Reason, Type};

/// `changes` must have been subscribed to before any extension first looked at the catalogs.
pub async fn wake_concerned(catalogs: &Catalogs, mut changes: Receiver<()>, inboxes: &Inboxes<ClusterExtension>) {
    let mut before = catalogs.snapshot();
    while changes.changed().await.is_ok() {
        let now = catalogs.snapshot();
        let mut comparison = now.since(&before);
        for name in inboxes.names() {
            let extension = inboxes.get(&name).and_then(|inbox| inbox.latest());
            let is_unconcerned = match (&extension, &mut comparison) {
                (Some(it), Some(comparison)) => is_at_rest(it) && comparison.is_same(it.spec.package()).await,
                _ => false,
            };
            if !is_unconcerned {
                inboxes.wake(&name);
            }
        }
        before = now;
    }
}

/// Any other extension may have a status that speaks of other packages, such as one that would meet a requirement.
fn is_at_rest(extension: &ClusterExtension) -> bool {
    let conditions = extension.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let has_arrived = Type::Progressing
        .find(conditions)
        .is_some_and(|it| Reason::Succeeded.is_of(it) && it.observed_generation == extension.metadata.generation);
    has_arrived && Type::UpgradeAvailable.find(conditions).is_none_or(|it| it.status != "True")
}
