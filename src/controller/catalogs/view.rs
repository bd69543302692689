//! The catalogs as extensions and HTTP clients see them. Reading takes no API request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use tokio::sync::{Semaphore, watch};

use super::snapshot::{Counts, Snapshot};
use super::status;
use crate::decide::api::ClusterCatalog;
use crate::decide::base::text;
use crate::decide::check::requirements::Need;
use crate::decide::plan::{self, CatalogTerms, NoSources, Sources};
use crate::decide::resolve::Source;
use crate::registry::catalog::Catalog;
use crate::registry::catalog::http::{Lookup, Served};
use crate::registry::image::blocking;

/// A client may ask for a catalog that it has just created, before the watch has told of it.
const WATCH_LAG: Duration = Duration::from_millis(250);

/// A new catalog can wake every extension at once, and each would otherwise take a thread.
static READERS: Semaphore = Semaphore::const_new(2);
/// A search reads whole catalogs, so it has a limit of its own and takes no place among the readers.
static SEARCHERS: Semaphore = Semaphore::const_new(1);

#[derive(Clone, Default)]
pub struct Catalogs {
    state: watch::Sender<State>,
    changes: watch::Sender<()>,
    /// Ticks when a catalog's task has cause to look again before its time.
    nudges: watch::Sender<Nudges>,
}

/// How often each cause has come up.
#[derive(Clone, Copy, Default)]
pub(super) struct Nudges {
    pub(super) credentials: u64,
}

#[derive(Default)]
struct State {
    listed: bool,
    counts: Counts,
    /// Without those that are being deleted.
    entries: BTreeMap<String, Entry>,
}

#[derive(Default)]
struct Entry {
    terms: CatalogTerms,
    served: Option<Served>,
    /// The status names content that this process has not yet tried to load.
    awaited: bool,
}

impl Catalogs {
    /// The package, from each selected catalog that has it.
    pub async fn sources(&self, selector: Option<&LabelSelector>, package: &str) -> Sources {
        let selected = self.select(selector)?;
        let package = package.to_owned();
        let _reader = READERS.acquire().await.ok();
        blocking(move || {
            let read = |(catalog, priority, content): (String, i32, Arc<Catalog>)| {
                let found = content.package(&package);
                let malformed = |cause| NoSources::Malformed { catalog: catalog.clone(), cause };
                let found = found.map_err(|error| malformed(error.to_string())).transpose()?;
                Some(found.map(|package| Source { catalog, priority, package }))
            };
            selected.into_iter().filter_map(read).collect()
        })
        .await
    }

    /// What may have been meant by a package that no selected catalog has.
    pub fn suggestion(&self, selector: Option<&LabelSelector>, package: &str) -> String {
        let selected = self.select(selector).unwrap_or_default();
        text::suggestion(package, selected.iter().flat_map(|(_, _, content)| content.packages()))
    }

    /// A package that meets a need for an API or a package.
    pub async fn meeting(&self, need: Need) -> Option<String> {
        let served: Vec<Served> = self.state.borrow().entries.values().filter_map(Entry::offered).cloned().collect();
        let _searcher = SEARCHERS.acquire().await.ok();
        blocking(move || served.iter().find_map(|served| served.catalog.meeting(&need))).await
    }

    /// Ticks when content, labels, priority, availability or pull secrets change.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.borrow();
        let content = |(name, entry): (&String, &Entry)| Some((name.clone(), entry.served.as_ref()?.catalog.clone()));
        Snapshot { counts: state.counts, contents: state.entries.iter().filter_map(content).collect() }
    }

    /// Whether each catalog whose status names content has been loaded, or has failed a try.
    pub fn is_loaded(&self) -> bool {
        let state = self.state.borrow();
        state.listed && !state.entries.values().any(|entry| entry.awaited && entry.terms.available)
    }

    fn select(&self, selector: Option<&LabelSelector>) -> Result<Vec<(String, i32, Arc<Catalog>)>, NoSources> {
        let state = self.state.borrow();
        let entries = state.entries.iter().map(|(name, entry)| (name.as_str(), &entry.terms, Some(entry)));
        let content = |(name, priority, entry): (String, i32, &Entry)| match self.intact(entry) {
            Some(served) => Ok((name, priority, served.catalog.clone())),
            None => Err(entry.terms.not_serving(&name)),
        };
        plan::select(selector, entries)?.into_iter().map(content).collect()
    }

    pub(super) async fn until_listed(&self) {
        drop(self.state.subscribe().wait_for(|state| state.listed).await);
    }

    pub(super) async fn look_up(self, name: String) -> Lookup {
        let mut state = self.state.subscribe();
        let known = state.wait_for(|state| state.entries.get(&name).is_some_and(|entry| entry.terms.available));
        drop(tokio::time::timeout(WATCH_LAG, known).await);
        let state = state.borrow();
        match state.entries.get(&name).filter(|entry| entry.terms.available) {
            Some(entry) => self.intact(entry).cloned().map_or(Lookup::NotLoaded, Lookup::Found),
            None if state.listed => Lookup::Unknown,
            None => Lookup::NotLoaded,
        }
    }

    /// The entry's content, unless its file has been tampered with. Then its task is told.
    fn intact<'a>(&self, entry: &'a Entry) -> Option<&'a Served> {
        let served = entry.offered()?;
        if !served.catalog.is_intact() {
            self.nudges.send_modify(|_| ());
            return None;
        }
        Some(served)
    }

    pub(super) fn observe(&self, object: &ClusterCatalog) {
        let name = object.name_any();
        if object.metadata.deletion_timestamp.is_some() {
            return self.forget(&name);
        }
        let terms = CatalogTerms::of(object);
        self.change(|state| {
            let new = || Entry { awaited: status::resolved(object).is_some(), ..Entry::default() };
            let entry = state.entries.entry(name).or_insert_with(new);
            std::mem::replace(&mut entry.terms, terms) != entry.terms
        });
    }

    /// Sets a catalog's content, or records that it has none.
    pub(super) fn serve(&self, name: &str, served: Option<Served>) {
        let content = |served: &Option<Served>| served.as_ref().map(|served| Arc::as_ptr(&served.catalog));
        self.announce(|state| {
            let Some(entry) = state.entries.get_mut(name) else { return false };
            let changed = entry.awaited || content(&entry.served) != content(&served);
            let is_replaced = entry.served.is_some() && served.is_some();
            let count = if is_replaced { &mut state.counts.replacements } else { &mut state.counts.others };
            *count += u64::from(changed);
            entry.served = served;
            entry.awaited = false;
            changed
        });
    }

    pub(super) fn forget(&self, name: &str) {
        self.change(|state| state.entries.remove(name).is_some());
    }

    pub(super) fn set_listed(&self) {
        self.change(|state| !std::mem::replace(&mut state.listed, true));
    }

    pub(super) fn nudges(&self) -> watch::Receiver<Nudges> {
        self.nudges.subscribe()
    }

    /// A pull that was refused may now succeed, a bundle's too.
    pub(super) fn credentials_changed(&self) {
        self.nudges.send_modify(|nudges| nudges.credentials += 1);
        self.change(|_| true);
    }

    /// Makes a change that may concern every package. `edit` says whether it changed anything.
    fn change(&self, edit: impl FnOnce(&mut State) -> bool) {
        self.announce(|state| {
            let changed = edit(state);
            state.counts.others += u64::from(changed);
            changed
        });
    }

    fn announce(&self, edit: impl FnOnce(&mut State) -> bool) {
        if self.state.send_if_modified(edit) {
            self.changes.send_replace(());
        }
    }
}

impl Entry {
    fn offered(&self) -> Option<&Served> {
        if self.terms.available { self.served.as_ref() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::decide::base::limits::Limits;
    use crate::decide::fbc::Gvk;

    #[test]
    fn a_search_for_a_provider_needs_a_blocking_thread_and_holds_no_lock() {
        let (folder, api) = (tempfile::tempdir().unwrap(), json!({"group": "g", "kind": "K", "version": "v1"}));
        let bundle = json!({"schema": "olm.bundle", "package": "p", "properties": [{"type": "olm.gvk", "value": api}]});
        std::fs::write(folder.path().join("catalog.json"), bundle.to_string()).unwrap();
        let catalog = Arc::new(Catalog::from_dir(folder.path(), &Limits::DEFAULT).unwrap());
        let catalogs = Catalogs::default();
        catalogs.observe(&ClusterCatalog::new("c", Default::default()));
        catalogs.serve("c", Some(Served { catalog, modified: std::time::UNIX_EPOCH }));

        let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
        runtime.block_on(async {
            let (release, held) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || held.recv());
            let mut search = Box::pin(catalogs.meeting(Need::Api(serde_json::from_value::<Gvk>(api).unwrap())));
            assert!((&mut search).now_or_never().is_none(), "it ran on the async thread");
            catalogs.forget("c");
            drop(release);
            assert_eq!(search.await.as_deref(), Some("p"));
        });
    }
}
