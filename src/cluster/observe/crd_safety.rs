//! Feeds a CRD's live objects to the checks of [`crate::decide::check::crd`], a page at a time.

use std::collections::BTreeMap;
use std::pin::pin;

use futures::TryStreamExt;
use serde_json::Value;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::cluster::{self, Cluster, Kind, Selection};
use crate::decide::check::crd::{self, Probe, Verdict, Waivers};

/// What replacing `live` by `new` would do to this cluster's objects. They are listed only if some change could hurt
/// them, and once for each version. A list that fails is a refusal, which a waiver can lift.
pub async fn check(cluster: &Cluster, live: &Value, new: &Value, waived_paths: &[&str]) -> Verdict {
    let waivers = Waivers::new(waived_paths);
    let mut changes = crd::compare(live, new);
    let mut by_version: BTreeMap<Option<&str>, Vec<&mut Probe>> = BTreeMap::new();
    for probe in changes.probes.iter_mut().filter(|probe| probe.is_needed(&waivers)) {
        by_version.entry(probe.read_at).or_default().push(probe);
    }
    for (version, mut probes) in by_version {
        let outcome = match version {
            Some(version) => {
                feed(cluster, &Kind::defined_by(live, version), &mut probes).await.map_err(|e| e.to_string())
            }
            None => Err("the CRD serves no version".to_owned()),
        };
        if let Err(why) = outcome {
            probes.iter_mut().for_each(|probe| probe.give_up(&why));
        }
    }
    changes.verdict(&waivers)
}

async fn feed(cluster: &Cluster, kind: &Kind, probes: &mut [&mut Probe<'_>]) -> Result<(), cluster::Error> {
    let mut objects = pin!(cluster.list::<Value>(kind, Selection::default()));
    while let Some(object) = objects.try_next().await? {
        let mut inspect = || probes.iter_mut().for_each(|probe| probe.inspect(&object));
        // Rules and patterns from a bundle can take long, so the controller's other tasks move to another thread.
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(inspect),
            _ => inspect(),
        }
    }
    Ok(())
}
