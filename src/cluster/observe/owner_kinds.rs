//! Which kinds of owner a CRD's objects have. All extensions share the answers for a few seconds, or a fleet that
//! upgrades at once would list each of its CRDs once for each of its extensions.

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::cluster::index::SlimObject;
use crate::cluster::{Cluster, Error, Kind, Selection};

const SHARED_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct OwnerKinds(Mutex<Option<Answers>>);

struct Answers {
    /// None of their lists began earlier.
    since: Instant,
    by_crd: HashMap<String, Arc<OnceCell<BTreeSet<String>>>>,
}

impl OwnerKinds {
    /// `crd` is a CRD's name. Objects that cannot be listed count as having no owners.
    pub(super) async fn of(&self, cluster: &Cluster, crd: &str) -> BTreeSet<String> {
        self.answer_for(crd).get_or_init(async || read(cluster, crd).await.unwrap_or_default()).await.clone()
    }

    fn answer_for(&self, crd: &str) -> Arc<OnceCell<BTreeSet<String>>> {
        let mut answers = self.0.lock();
        answers.take_if(|it| it.since.elapsed() > SHARED_FOR);
        let answers = answers.get_or_insert_with(|| Answers { since: Instant::now(), by_crd: HashMap::new() });
        answers.by_crd.entry(crd.to_owned()).or_default().clone()
    }
}

async fn read(cluster: &Cluster, crd: &str) -> Result<BTreeSet<String>, Error> {
    let (plural, group) = crd.split_once('.').unwrap_or_default();
    let Some(served) = cluster.kinds_by_plural(group).await?.remove(plural) else { return Ok(BTreeSet::new()) };
    let kind = Kind::of_crd(plural, served);
    let objects = cluster.list::<SlimObject>(&kind, Selection { metadata_only: true, ..Selection::default() });
    let add = |mut kinds: BTreeSet<String>, object: SlimObject| {
        kinds.extend(object.metadata.owner_references.into_iter().flatten().map(|owner| owner.kind));
        ready(Ok(kinds))
    };
    objects.try_fold(BTreeSet::new(), add).await
}
