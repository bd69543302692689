//! What all records say together: which extension holds each object, and what each has installed and requires.
//!
//! An extension claims its objects here before its first write, so of two that race for one, the loser writes nothing.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::neighbours::{Member, Neighbours};
use crate::object::ObjectKey;
use crate::ownership::Collision;
use crate::plan::{Problem, Topic};
use crate::record::Record;
use crate::version::Version;

#[derive(Default)]
pub struct Fleet {
    /// By the hash of an object's key, which is a tenth of the key's size.
    holders: HashMap<u64, Arc<str>>,
    extensions: HashMap<String, Entry>,
    hasher: RandomState,
}

#[derive(Default)]
struct Entry {
    claims: Vec<u64>,
    installed: Option<(String, Version)>,
    member: Option<Arc<Member>>,
}

impl Fleet {
    /// Claims all of `keys` or, if another extension holds one, none: then that key and its holder are returned.
    pub fn claim<'a>(&mut self, extension: &str, keys: &'a [ObjectKey]) -> Result<(), (&'a ObjectKey, String)> {
        for key in keys {
            if let Some(holder) = self.holders.get(&self.hasher.hash_one(key)).filter(|holder| ***holder != *extension)
            {
                return Err((key, holder.to_string()));
            }
        }
        self.take(extension, keys.iter());
        Ok(())
    }

    /// Makes the extension's entry what its record says. Returns what has changed for other extensions.
    pub fn enter(&mut self, extension: &str, record: Option<&Record>) -> Vec<Topic> {
        let before = self.extensions.remove(extension).unwrap_or_default();
        for claim in &before.claims {
            self.holders.remove(claim);
        }
        let installed =
            record.and_then(|record| Some((record.package.clone(), record.installed.as_ref()?.version.clone())));
        let member = record.and_then(|record| Member::of(extension, record)).map(Arc::new);
        if let Some(record) = record {
            let entry = self.take(extension, record.inventory.keys());
            (entry.installed, entry.member) = (installed.clone(), member.clone());
        }
        let has_let_go = before.claims.iter().any(|claim| !self.holders.contains_key(claim));
        let has_changed = installed != before.installed || member != before.member;
        let changed = member.as_ref().or(before.member.as_ref()).filter(|_| has_changed);
        let package = changed.map(|member| Topic::Package(member.package.clone()));
        package.into_iter().chain(has_let_go.then(|| Topic::Extension(extension.to_owned()))).collect()
    }

    pub fn neighbours_of(&self, extension: &str) -> Neighbours {
        let others = self.extensions.iter().filter(|(name, _)| *name != extension);
        let mut members: Vec<Arc<Member>> = others.filter_map(|(_, entry)| entry.member.clone()).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Neighbours(members)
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
            self.holders.entry(hash).or_insert_with(|| {
                entry.claims.push(hash);
                holder.clone()
            });
        }
        entry
    }
}

/// The refusal of a step whose object `holder` has claimed.
pub fn held_by(key: &ObjectKey, holder: &str) -> Problem {
    let collision = Collision { key: key.clone(), holder: format!("ClusterExtension {holder}") };
    Problem::fault(crate::ownership::explain(&[collision])).waiting_for([Topic::Extension(holder.to_owned())])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::installed;

    #[test]
    fn the_loser_of_a_race_holds_nothing_and_wins_once_the_winner_lets_go() {
        let mut fleet = Fleet::default();
        let keys = [ObjectKey::crd("a"), ObjectKey::crd("b")];
        assert_eq!(fleet.claim("first", &keys[1..]), Ok(()));
        assert_eq!(fleet.claim("second", &keys), Err((&keys[1], "first".to_owned())));
        assert_eq!(fleet.claim("first", &keys), Ok(()));
        assert_eq!(fleet.enter("first", None), [Topic::Extension("first".into())]);
        assert_eq!(fleet.claim("second", &keys), Ok(()));
    }

    #[test]
    fn an_extension_does_not_meet_its_own_requirements() {
        let mut fleet = Fleet::default();
        assert_eq!(fleet.enter("db", Some(&installed("1.0.0"))), [Topic::Package("db".into())]);
        assert_eq!(fleet.enter("db", Some(&installed("1.0.0"))), []);
        assert_eq!(fleet.packages_beside("db"), []);
        assert_eq!(fleet.packages_beside("app"), [("db".to_owned(), "1.0.0".parse().unwrap())]);
    }
}
