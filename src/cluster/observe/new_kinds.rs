//! The kinds that Kubernetes' garbage collector may not know yet.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::cluster::{Applier, Kind, discovery};
use crate::decide::base::object::ObjectKey;
use crate::decide::check::Problem;
use crate::decide::fbc::Gvk;

/// It looks for new kinds every 30 seconds, and waits as long again for their first lists.
const LAG: SignedDuration = SignedDuration::from_secs(60);

/// By CRD, each at its preferred version. Usually there is none, and that costs no request.
pub(super) async fn new_kinds(applier: &Applier<'_>, now: Timestamp) -> Result<BTreeMap<ObjectKey, Gvk>, Problem> {
    let crds = applier.watches.crds_written_since(now.checked_sub(LAG).unwrap_or(now)).await?;
    let groups = BTreeSet::from_iter(crds.iter().filter_map(|name| Some(name.split_once('.')?.1)));
    let mut kinds = BTreeMap::new();
    for group in groups {
        for Kind { group, version, kind, plural, .. } in
            discovery::discover(&applier.reader.transport, group, "").await?
        {
            let name = format!("{plural}.{group}");
            if crds.contains(&name) {
                kinds.entry(ObjectKey::crd(&name)).or_insert(Gvk { group, version, kind });
            }
        }
    }
    Ok(kinds)
}
