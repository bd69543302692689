//! What the running bundle's authors expect of the cluster, and it does not have. That is told, and stops nothing.

use std::time::Duration;

use super::subject::Subject;
use crate::cluster::observe;
use crate::decide::base::object::ObjectKey;
use crate::decide::fbc::Platform;
use crate::decide::plan::{Advanced, Situation, cautions};

/// Namespaces are not watched, so one that lacks a label is read again this often.
const NAMESPACE_INTERVAL: Duration = Duration::from_secs(30);

/// What cannot be read now is told at a later reconcile.
pub async fn caution(subject: &Subject<'_>, situation: &Situation<'_>, advanced: &mut Advanced) {
    let Some(running) = situation.record.running() else { return };
    let cluster = subject.applier.reader();
    let ceiling = cautions::ceiling(running, situation.sources);
    if !ceiling.is_open() {
        let openshift =
            if ceiling.names_openshift() { observe::openshift(cluster).await.unwrap_or_default() } else { None };
        let platform = Platform { kubernetes: subject.context.kubernetes().await, openshift };
        advanced.notes.extend(ceiling.warning(&running.name, &platform));
    }
    if running.declared.as_ref().is_some_and(|declared| !declared.namespace_labels.is_empty())
        && let Ok(Some(namespace)) =
            cluster.metadata(&ObjectKey::new("", "Namespace", "", &subject.spec.namespace)).await
        && let Some(note) = cautions::lacking_labels(running, &namespace)
    {
        advanced.notes.push(note);
        advanced.wake.within(NAMESPACE_INTERVAL);
    }
}
