//! Whether one object of the running release needs a write.

/// What is known of an object before anything is sent.
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownObject<'a> {
    /// The digest of the manifest that the release renders to.
    pub wanted: &'a str,
    /// `None` if the watch shows no such object with our labels.
    pub live: Option<Live<'a>>,
    /// Its [`stamp`](crate::decide::record::Item::stamp) after we last applied it. A live one that differs shows drift.
    pub stamp: Option<&'a str>,
    pub role: Role,
    /// A step is pending.
    pub in_step: bool,
    /// That step has put this manifest in place before.
    pub was_stepped: bool,
    /// Someone keeps changing it back, and its next repair is not due yet.
    pub is_contested: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Live<'a> {
    /// The digest of the manifest that was last applied to it; empty if someone has removed that mark.
    pub manifest: &'a str,
    pub stamp: &'a str,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    Crd,
    /// A CRD that stays as a later bundle left it.
    HeldCrd,
    Workload,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    InPlace,
    /// It needs a repair, but someone keeps changing it back and the next repair is not due yet.
    Defer,
    /// Apply the manifest. If it is a CRD that exists and `keep_schema` is set, put back only its marks and conversion.
    Write {
        purpose: Purpose,
        keep_schema: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A step's first write, or one that only establishes how the object stands.
    Apply,
    /// Someone else has changed or deleted the object.
    Repair,
    /// This release of ratline renders the object otherwise than the one that applied it.
    Correct,
}

impl KnownObject<'_> {
    /// Whether the object has had this very manifest, whatever has happened to it since.
    pub fn is_current(&self) -> bool {
        self.was_stepped || self.live.is_some_and(|live| live.manifest == self.wanted)
    }
}

pub fn decide(known: &KnownObject) -> Decision {
    let is_untouched = known.live.is_some_and(|live| Some(live.stamp) == known.stamp);
    let is_first_write = known.in_step && !known.is_current();
    // Operators edit their own CRDs, so only a step changes a live schema.
    let keep_schema = known.role == Role::HeldCrd || (known.role == Role::Crd && !is_first_write);
    // A new rendering of a workload could restart the operator, so it waits for the next step.
    let keeps_pods = known.role == Role::Workload && !known.in_step;
    let purpose = match known.live {
        _ if is_untouched && (known.is_current() || keep_schema || keeps_pods) => return Decision::InPlace,
        // A step's first write is never deferred, or the old bundle's health would pass for the new one's.
        _ if is_first_write => Purpose::Apply,
        _ if known.is_contested => return Decision::Defer,
        _ if is_untouched => Purpose::Correct,
        _ if known.stamp.is_some() => Purpose::Repair,
        None if !known.in_step && known.role == Role::Other => Purpose::Correct,
        _ => Purpose::Apply,
    };
    Decision::Write { purpose, keep_schema }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live<'a>(manifest: &'a str, stamp: &'a str) -> Option<Live<'a>> {
        Some(Live { manifest, stamp })
    }

    fn write(purpose: Purpose, keep_schema: bool) -> Decision {
        Decision::Write { purpose, keep_schema }
    }

    #[test]
    fn only_what_has_drifted_is_repaired_and_a_fight_slows_down() {
        let at_rest = KnownObject { wanted: "a", live: live("a", "1"), stamp: Some("1"), ..KnownObject::default() };
        assert_eq!(decide(&at_rest), Decision::InPlace);
        for live in [None, live("a", "2"), live("", "2")] {
            assert_eq!(decide(&KnownObject { live, ..at_rest }), write(Purpose::Repair, false));
            assert_eq!(decide(&KnownObject { live, role: Role::Crd, ..at_rest }), write(Purpose::Repair, true));
            assert_eq!(decide(&KnownObject { live, is_contested: true, ..at_rest }), Decision::Defer);
        }
    }

    #[test]
    fn a_step_writes_at_once_but_leaves_a_held_crd() {
        let live = live("a", "1");
        let step = KnownObject {
            wanted: "b",
            live,
            stamp: Some("1"),
            in_step: true,
            is_contested: true,
            ..KnownObject::default()
        };
        for role in [Role::Crd, Role::Workload, Role::Other] {
            assert_eq!(decide(&KnownObject { role, ..step }), write(Purpose::Apply, false));
        }
        assert_eq!(decide(&KnownObject { role: Role::HeldCrd, ..step }), Decision::InPlace);
    }

    #[test]
    fn a_new_rendering_is_corrected_unless_it_would_restart_pods_or_change_a_schema() {
        let outdated = KnownObject { wanted: "b", live: live("a", "1"), stamp: Some("1"), ..KnownObject::default() };
        assert_eq!(decide(&outdated), write(Purpose::Correct, false));
        assert_eq!(decide(&KnownObject { live: None, stamp: None, ..outdated }), write(Purpose::Correct, false));
        assert_eq!(decide(&KnownObject { role: Role::Workload, ..outdated }), Decision::InPlace);
        assert_eq!(decide(&KnownObject { role: Role::Crd, ..outdated }), Decision::InPlace);
    }
}
