//! The pairs of versions between which a change to a CRD makes an object's values pass, with no webhook to convert them.

use std::collections::BTreeMap;

use super::{Crd, needs_migration};

/// Why objects that suit one version of the live CRD must suit one of the new CRD.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// They will be read and written there.
    Used,
    /// It only begins to be served, and clients can stay with the old one. So an invalid object is not stuck yet.
    Offered,
    /// Nothing is stored at the old version, but it is no longer served, so its clients must move.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Passage<'a> {
    pub(super) reason: Reason,
    pub(super) from: &'a str,
    pub(super) to: &'a str,
}

/// In the order of their reasons.
pub(super) fn passages<'a>(live: Crd<'a>, new: Crd<'a>) -> Vec<Passage<'a>> {
    let stored = live.stored();
    let was_served = live.served();
    let is_served = new.served();
    let mut reasons: BTreeMap<(&str, &str), Reason> = BTreeMap::new();
    let mut add = |from: &'a str, to: &'a str, reason: Reason| {
        reasons.entry((from, to)).and_modify(|known| *known = reason.min(*known)).or_insert(reason);
    };
    for &version in stored.iter().chain(was_served.intersection(&is_served)) {
        add(version, version, Reason::Used);
    }
    if !new.converts() {
        let old_version_stays = live.readable().is_some_and(|version| is_served.contains(version));
        for to in new.names() {
            let is_storage = new.storage() == Some(to);
            let is_opened = is_served.contains(to) && !was_served.contains(to);
            let loses_webhook = live.converts() && (is_storage || (is_served.contains(to) && !is_opened));
            // If objects could already be read at a version, what they lose there is not caused by this change.
            if loses_webhook || (is_storage && live.storage() != Some(to)) {
                stored.iter().for_each(|from| add(from, to, Reason::Used));
            } else if is_opened {
                let reason = if old_version_stays && !is_storage { Reason::Offered } else { Reason::Used };
                stored.iter().for_each(|from| add(from, to, reason));
            }
        }
        let successors: Vec<&str> = match new.storage() {
            Some(storage) if is_served.contains(storage) => vec![storage],
            _ => is_served.iter().copied().collect(),
        };
        for &from in was_served.difference(&is_served) {
            // To drop a stored version altogether is refused whatever the objects hold, unless the step migrates them.
            if !stored.contains(from) || (new.root(from).is_none() && needs_migration(live.0, new.0)) {
                successors.iter().for_each(|to| add(from, to, Reason::Abandoned));
            } else if new.root(from).is_some() {
                successors.iter().for_each(|to| add(from, to, Reason::Used));
            }
        }
    }
    let mut all: Vec<Passage> = reasons.into_iter().map(|((from, to), reason)| Passage { reason, from, to }).collect();
    all.sort();
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_users_wrote_in_a_version_that_the_step_migrates_away_must_suit_its_successor() {
        let version = |name: &str| json!({"name": name, "served": true, "storage": name == "v2", "schema": {"openAPIV3Schema": {"type": "object"}}});
        let live =
            json!({"spec": {"versions": [version("v1"), version("v2")]}, "status": {"storedVersions": ["v1", "v2"]}});
        let new = json!({"spec": {"versions": [version("v2")]}});
        assert!(passages(Crd(&live), Crd(&new)).iter().any(|it| (it.from, it.to) == ("v1", "v2")));
    }
}
