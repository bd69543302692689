//! What all records say together: which extensions hold each object, and what each has installed and requires.
//!
//! An extension claims its objects here before its first write, so of two that race for one, the loser writes nothing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::check::requirements::{Need, Requirement};
use crate::decide::check::{Problem, Topic};
use crate::decide::fleet::neighbours::{Member, Neighbours};
use crate::decide::fleet::ownership::{self, Collision, Holder};
use crate::decide::fleet::sharing::Holders;
use crate::decide::record::Record;

#[derive(Default)]
pub struct Fleet {
    /// The hash of an object's key, which is a tenth of the key's size, with each extension that holds the object.
    claims: BTreeSet<(u64, Arc<str>)>,
    extensions: BTreeMap<String, Entry>,
    /// The extensions whose running release requires something of others.
    dependents: BTreeSet<String>,
    hasher: RandomState,
}

#[derive(Default)]
struct Entry {
    claims: Vec<u64>,
    /// The claims of objects that it is removing as their last holder, which nobody may join meanwhile.
    closed: BTreeSet<u64>,
    installed: Option<(String, Version)>,
    member: Option<Arc<Member>>,
}

impl Fleet {
    /// Claims all of `keys` or, if an extension that is not among `sharing` holds one, none: then that key and its
    /// holder are returned.
    pub fn claim<'a>(
        &mut self,
        extension: &str,
        keys: &'a [ObjectKey],
        sharing: &Holders,
    ) -> Result<(), (&'a ObjectKey, String)> {
        for key in keys {
            let is_closed = |holder: &str| {
                self.extensions.get(holder).is_some_and(|entry| entry.closed.contains(&self.hasher.hash_one(key)))
            };
            let shares = |holder: &&str| {
                !is_closed(holder) && sharing.get(key).is_some_and(|all| all.iter().any(|it| it.name == *holder))
            };
            if let Some(holder) = self.others(extension, key).find(|holder| !shares(holder)) {
                return Err((key, holder.to_owned()));
            }
        }
        self.take(extension, keys.iter());
        Ok(())
    }

    /// The other extensions that hold an object.
    pub fn others<'a>(&'a self, extension: &'a str, key: &ObjectKey) -> impl Iterator<Item = &'a str> + use<'a> {
        let hash = self.hasher.hash_one(key);
        let of_key = self.claims.range((hash, Arc::default())..).take_while(move |(other, _)| *other == hash);
        of_key.map(|(_, holder)| &**holder).filter(move |holder| *holder != extension)
    }

    /// For each of these objects, the other extensions that hold it and run a bundle. An object with none is left out.
    pub fn holders<'a>(&self, extension: &str, keys: impl IntoIterator<Item = &'a ObjectKey>) -> Holders {
        let member = |name: &str| self.extensions.get(name)?.member.clone();
        let of = |key: &ObjectKey| (key.clone(), Vec::from_iter(self.others(extension, key).filter_map(member)));
        keys.into_iter().map(of).filter(|(_, members)| !members.is_empty()).collect()
    }

    /// The highest other holder, who gets an object that the extension lets go of. If there is none, nobody may join it
    /// while it is being removed.
    pub fn heir(&mut self, extension: &str, key: &ObjectKey) -> Option<String> {
        let version = |name: &&str| Some(&self.extensions.get(*name)?.member.as_ref()?.offer.version);
        let heir = self.others(extension, key).min_by_key(|name| Reverse(version(name))).map(str::to_owned);
        if heir.is_none()
            && let Some(entry) = self.extensions.get_mut(extension)
        {
            entry.closed.insert(self.hasher.hash_one(key));
        }
        heir
    }

    /// Gives up one claim ahead of the record, so that of several holders that leave at once, one is the last.
    pub fn let_go(&mut self, extension: &str, key: &ObjectKey) {
        self.claims.remove(&(self.hasher.hash_one(key), extension.into()));
    }

    /// Makes the extension's entry what its record says. Returns what has changed for other extensions.
    pub fn enter(&mut self, extension: &str, record: Option<&Record>) -> Vec<Topic> {
        let before = self.extensions.remove(extension).unwrap_or_default();
        let holder: Arc<str> = extension.into();
        for claim in &before.claims {
            self.claims.remove(&(*claim, holder.clone()));
        }
        let installed =
            record.and_then(|record| Some((record.package.clone(), record.installed.as_ref()?.version.clone())));
        let member = record.and_then(|record| Member::of(extension, record)).map(Arc::new);
        if member.as_ref().is_some_and(|member| names_others(&member.requirements)) {
            self.dependents.insert(extension.to_owned());
        } else {
            self.dependents.remove(extension);
        }
        if let Some(record) = record {
            let entry = self.take(extension, record.inventory.keys());
            entry.installed = installed.clone();
            entry.member = member.clone();
        }
        let has_let_go = before.claims.iter().any(|claim| !self.claims.contains(&(*claim, holder.clone())));
        let has_changed = installed != before.installed || member != before.member;
        let changed = if has_changed { member.as_ref().or(before.member.as_ref()) } else { None };
        let package = changed.map(|member| Topic::Package(member.package.clone()));
        package.into_iter().chain(has_let_go.then(|| Topic::Extension(extension.to_owned()))).collect()
    }

    /// Whether an extension's neighbours can matter to it. They do only through requirements: its `own`, or theirs.
    pub fn has_ties(&self, extension: &str, own: &[Requirement]) -> bool {
        names_others(own) || self.dependents.iter().any(|dependent| dependent != extension)
    }

    /// The other extensions that run a bundle, in the order of their names.
    pub fn neighbours_of(&self, extension: &str) -> Neighbours {
        let others = self.extensions.iter().filter(|(name, _)| *name != extension);
        Neighbours(others.filter_map(|(_, entry)| entry.member.clone()).collect())
    }

    /// The packages that extensions other than this one have installed.
    pub fn packages_beside(&self, extension: &str) -> Vec<(String, Version)> {
        let others = self.extensions.iter().filter(|(name, _)| *name != extension);
        others.filter_map(|(_, entry)| entry.installed.clone()).collect()
    }

    fn take<'a>(&mut self, extension: &str, keys: impl Iterator<Item = &'a ObjectKey>) -> &mut Entry {
        let holder: Arc<str> = extension.into();
        let entry = self.extensions.entry(extension.to_owned()).or_default();
        for hash in keys.map(|key| self.hasher.hash_one(key)) {
            if self.claims.insert((hash, holder.clone())) {
                entry.claims.push(hash);
            }
        }
        entry
    }
}

fn names_others(requirements: &[Requirement]) -> bool {
    requirements.iter().any(|requirement| !matches!(requirement.need(), Need::Kubernetes(_)))
}

/// The refusal of a step whose object `holder` has claimed.
pub fn held_by(key: &ObjectKey, holder: &str) -> Problem {
    ownership::refusal(&[Collision { key: key.clone(), holder: Holder::Extension(holder.to_owned()) }])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decide::record::tests::installed;

    #[test]
    fn the_loser_of_a_race_holds_nothing_and_wins_once_the_winner_lets_go() {
        let mut fleet = Fleet::default();
        let keys = [ObjectKey::crd("a"), ObjectKey::crd("b")];
        assert_eq!(fleet.claim("first", &keys[1..], &Holders::new()), Ok(()));
        assert_eq!(fleet.claim("second", &keys, &Holders::new()), Err((&keys[1], "first".to_owned())));
        assert_eq!(fleet.claim("first", &keys, &Holders::new()), Ok(()));
        assert_eq!(fleet.enter("first", None), [Topic::Extension("first".into())]);
        assert_eq!(fleet.claim("second", &keys, &Holders::new()), Ok(()));
    }

    #[test]
    fn an_extension_does_not_meet_its_own_requirements() {
        let mut fleet = Fleet::default();
        assert_eq!(fleet.enter("db", Some(&installed("1.0.0"))), [Topic::Package("db".into())]);
        assert_eq!(fleet.enter("db", Some(&installed("1.0.0"))), []);
        assert_eq!(fleet.packages_beside("db"), []);
        assert_eq!(fleet.packages_beside("app"), [("db".to_owned(), "1.0.0".parse().unwrap())]);
    }

    #[test]
    fn neighbours_matter_while_any_requirement_could_concern_them() {
        let on_db = [Requirement::from(Need::Package { name: "db".into(), range: "1.x".into() })];
        let requiring = |requirements: &[Requirement]| {
            let mut record = installed("1.0.0");
            record.installed.as_mut().unwrap().requirements = requirements.to_vec();
            record
        };
        let mut fleet = Fleet::default();
        fleet.enter("web", Some(&requiring(&[Need::Kubernetes("1.30.0".parse().unwrap()).into()])));
        fleet.enter("db", Some(&requiring(&[])));
        assert!(!fleet.has_ties("db", &[]));
        assert!(fleet.has_ties("app", &on_db));
        fleet.enter("app", Some(&requiring(&on_db)));
        assert!(fleet.has_ties("db", &[]) && !fleet.has_ties("app", &[]));
        fleet.enter("app", None);
        assert!(!fleet.has_ties("db", &[]));
    }
}
