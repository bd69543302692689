//! Every object that an extension may have on the cluster. An object enters before it is first written, and leaves
//! only once it is confirmed gone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::decide::base::object::ObjectKey;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Item>")]
pub struct Inventory(Vec<Item>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    #[serde(flatten)]
    pub key: ObjectKey,
    /// The current release does not hold it: it is pruned once that release is installed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    /// A fingerprint of the live object after it was last applied. While that still matches, it needs no write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
    /// Its UID when it was stamped. That shows an object to be ours after someone has replaced all that we wrote into it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The UID of someone else's object that the pending step may adopt. It is cleared with the first stamp.
    #[serde(default, rename = "toTake", skip_serializing_if = "Option::is_none")]
    pub to_take: Option<String>,
}

impl From<Vec<Item>> for Inventory {
    fn from(mut items: Vec<Item>) -> Self {
        items.sort_by(|a, b| a.key.cmp(&b.key));
        items.dedup_by(|a, b| a.key == b.key);
        Self(items)
    }
}

impl Inventory {
    pub fn keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.iter().map(|item| &item.key)
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.0.iter()
    }

    /// The objects of the current release.
    pub fn wanted(&self) -> impl Iterator<Item = &Item> {
        self.0.iter().filter(|item| !item.stale)
    }

    pub fn stale(&self) -> impl Iterator<Item = &ObjectKey> {
        self.0.iter().filter(|item| item.stale).map(|item| &item.key)
    }

    pub fn get(&self, key: &ObjectKey) -> Option<&Item> {
        self.0.get(self.position(key)?)
    }

    pub fn stamp(&mut self, key: &ObjectKey, stamp: String, uid: String) {
        if let Some(item) = self.position(key).and_then(|at| self.0.get_mut(at)) {
            item.stamp = Some(stamp);
            item.uid = Some(uid);
            item.to_take = None;
        }
    }

    /// Notes the objects that a step may adopt, in place of those of any earlier step.
    pub fn allow_taking(&mut self, objects: Vec<(ObjectKey, String)>) {
        let mut uids = BTreeMap::from_iter(objects);
        self.0.iter_mut().for_each(|item| item.to_take = uids.remove(&item.key));
    }

    /// Makes `wanted` the objects of the current release. All others turn stale.
    pub fn aim_at(&mut self, wanted: impl IntoIterator<Item = ObjectKey>) {
        let mut items: BTreeMap<ObjectKey, Item> =
            self.0.drain(..).map(|item| (item.key.clone(), Item { stale: true, ..item })).collect();
        for key in wanted {
            items
                .entry(key.clone())
                .or_insert(Item { key, stale: false, stamp: None, uid: None, to_take: None })
                .stale = false;
        }
        self.0 = items.into_values().collect();
    }

    pub(super) fn forget(&mut self, gone: &[ObjectKey]) {
        let gone: BTreeSet<&ObjectKey> = gone.iter().collect();
        self.0.retain(|item| !gone.contains(&item.key));
    }

    fn position(&self, key: &ObjectKey) -> Option<usize> {
        self.0.binary_search_by(|item| item.key.cmp(key)).ok()
    }
}
