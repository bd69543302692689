//! Backoff for objects that someone else keeps changing back.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::decide::base::object::ObjectKey;

/// An object is repaired at once until it has this many strikes.
const FREE_STRIKES: u32 = 15;
/// A fight is over edits. Deletions come from people, and are forgiven for longer.
const EDIT_STRIKES: u32 = 3;
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(300);
/// Strikes are forgotten once an object has stayed as it is for this long after its delay.
const CALM: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Flaps {
    flaps: HashMap<ObjectKey, Flap>,
}

struct Flap {
    strikes: u32,
    not_before: Instant,
}

impl Flaps {
    pub fn repaired(&mut self, key: &ObjectKey, was_deleted: bool, now: Instant) {
        self.flaps.retain(|_, flap| now < flap.not_before + CALM);
        let flap = self.flaps.entry(key.clone()).or_insert(Flap { strikes: 0, not_before: now });
        flap.strikes = flap.strikes.saturating_add(if was_deleted { 1 } else { EDIT_STRIKES });
        let doublings = flap.strikes.checked_sub(FREE_STRIKES).map(|over| over / EDIT_STRIKES);
        flap.not_before = now + doublings.map_or(Duration::ZERO, |n| (FIRST_DELAY * (1 << n.min(16))).min(MAX_DELAY));
    }

    /// The objects whose next repair is not due yet.
    pub fn waiting(&self, now: Instant) -> BTreeSet<ObjectKey> {
        self.flaps.iter().filter(|(_, flap)| now < flap.not_before).map(|(key, _)| key.clone()).collect()
    }

    /// The objects that are being fought over, in order, each with the time at which to look at it again.
    pub fn contested(&self, now: Instant) -> Vec<(&ObjectKey, Instant)> {
        let fought = self.flaps.iter().filter(|(_, flap)| flap.strikes >= FREE_STRIKES && now < flap.not_before + CALM);
        let next = |flap: &Flap| if now < flap.not_before { flap.not_before } else { flap.not_before + CALM };
        let mut contested: Vec<(&ObjectKey, Instant)> = fought.map(|(key, flap)| (key, next(flap))).collect();
        contested.sort();
        contested
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_down_and_is_forgotten_when_it_ends() {
        let (key, start, mut flaps) = (ObjectKey::crd("a"), Instant::now(), Flaps::default());
        let mut repairs = 0;
        for now in (0..600).map(|tenth| start + Duration::from_millis(tenth * 100)) {
            if flaps.waiting(now).is_empty() {
                flaps.repaired(&key, false, now);
                repairs += 1;
            }
        }
        assert_eq!(repairs, 12);
        assert_eq!(flaps.contested(start + Duration::from_secs(60)).len(), 1);
        assert_eq!(flaps.contested(start + Duration::from_secs(120)).len(), 0);
    }
}
