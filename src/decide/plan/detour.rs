//! Going round a bundle that can never be installed. A refusal about this cluster's data is no reason to.

use super::{Situation, hold};
use crate::decide::base::text;
use crate::decide::check::{Flaw, Problem};
use crate::decide::record::{Detour, Record};

const MAX_CAUSE_BYTES: usize = 500;

/// The detour round the next hop, if this refusal of it is a reason for one and another hop would then be next.
pub fn find(situation: &Situation, refusal: &Problem) -> Option<Detour> {
    let record = situation.record;
    let flaw = refusal.flaw?;
    let route = hold::locked_route(situation);
    let bundle = &route.next()?.bundle;
    let is_reason = match flaw {
        Flaw::InBundle => true,
        Flaw::OtherProvider => {
            record.running().is_none() && record.trial.kept_version.as_ref() == Some(&bundle.version)
        }
    };
    if !is_reason || record.detours.iter().any(|detour| detour.name == bundle.name) {
        return None;
    }
    let cause = text::shorten(&refusal.cause.replace('\n', " "), MAX_CAUSE_BYTES);
    let detour = Detour { name: bundle.name.clone(), version: bundle.version.clone(), cause };
    let record = Record { detours: [&record.detours[..], std::slice::from_ref(&detour)].concat(), ..record.clone() };
    let round = hold::locked_route(&Situation { record: &record, ..*situation });
    (round.next()?.bundle.name != bundle.name).then_some(detour)
}

pub fn explain(Detour { name, cause, .. }: &Detour) -> String {
    format!("the route goes round {name}, which cannot be installed: {cause}")
}
