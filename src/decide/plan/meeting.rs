//! A dependent and its provider that can only move together, but whose maintenance windows never meet.

use serde_json::json;

use super::{Facts, Planner};
use crate::decide::api::WayOut;
use crate::decide::api::window::Windows;
use crate::decide::check::Problem;
use crate::decide::check::requirements::{self, ClusterFacts, Requirement};
use crate::decide::fleet::neighbours::Member;
use crate::decide::record::Offer;

/// Why the next hop can never begin, if it needs a provider to leave what the running bundle requires, and no window
/// of that provider overlaps one of this extension. The provider goes first only while this one is due to follow.
pub(super) fn impossible(Planner { situation, route }: &Planner, facts: &Facts) -> Option<Problem> {
    let (spec, record) = (situation.spec, situation.record);
    let own = spec.upgrade().windows;
    if own.is_empty() || record.pending.is_some() {
        return None;
    }
    let next = &route.next()?.bundle;
    let mut needs = requirements::of_entry(spec.package(), next).unwrap_or_default();
    needs.extend(record.awaited.iter().cloned());
    let present = situation.neighbours.facts();
    let running = &record.installed.as_ref()?.requirements;
    let must_move_with = |provider: &Member| {
        let is_unmet = |need: &Requirement| provider.concerns(need) && !need.holds(&present);
        let breaks_running = |offer: &Offer| {
            let packages = vec![(provider.package.clone(), offer.version.clone())];
            let facts = ClusterFacts { packages, apis: offer.apis.clone(), ..present.clone() };
            running.iter().any(|need| provider.concerns(need) && !need.holds(&facts))
        };
        needs.iter().any(is_unmet) && (!record.awaited.is_empty() || provider.held.iter().any(breaks_running))
    };
    let own = Windows::parse(&own).ok()?;
    let never_meets =
        |provider: &Member| Windows::parse(&provider.windows).is_ok_and(|theirs| !own.meets(&theirs, facts.now));
    let provider =
        situation.neighbours.iter().find(|it| !it.windows.is_empty() && must_move_with(it) && never_meets(it))?;
    let cause = format!(
        "{} must move together with ClusterExtension {}, but their spec.upgrade.windows never overlap; give both a \
         window in common",
        next.name, provider.name
    );
    let way_out = WayOut::new("upgrade at any time", json!({"upgrade": {"windows": null}}));
    Some(Problem::stall(cause).with_way_out(way_out))
}
