//! The reason and message of the condition `UpgradeAvailable`.

use super::{GateKind, Planner, Standing, route};
use crate::decide::api::conditions::Reason;
use crate::decide::resolve::{self, Outlook, OutlookReason, Path};

/// For a reconcile that did not get as far as the resolver.
pub(super) fn unknown() -> (Reason, String) {
    (Reason::CatalogsUnreadable, "the catalogs were not consulted; see Progressing".to_owned())
}

pub(super) fn of(standing: &Standing, Planner { situation, route }: &Planner) -> (Reason, String) {
    let (request, sources) = match (route::request_in(situation, situation.record.running()), situation.sources) {
        (Ok(request), Ok(sources)) => (request, sources),
        (_, Err(why)) => return (Reason::CatalogsUnreadable, why.to_string()),
        (Err(_), _) => return unknown(),
    };
    let path = Path {
        catalog: route.catalog.clone().unwrap_or_default(),
        hops: route.all_hops().cloned().collect(),
        awaiting_approval: route.unapproved.last().map(|hop| hop.bundle.clone()),
    };
    let Outlook { reason, message } = match standing {
        Standing::Gated(gate) if gate.kind.reason() != Reason::Upgrading && gate.kind != GateKind::Approval => {
            return (gate.kind.reason(), gate.message.clone());
        }
        _ if path.hops.is_empty() && path.awaiting_approval.is_none() => resolve::outlook(&request, sources),
        _ => resolve::outlook_along(&request, sources, &path),
    };
    let reason = match reason {
        OutlookReason::Upgrading => Reason::Upgrading,
        OutlookReason::AwaitingApproval => Reason::AwaitingApproval,
        OutlookReason::NeedsNewerKubernetes => Reason::NeedsNewerKubernetes,
        OutlookReason::OutsideRange => Reason::OutsideRange,
        OutlookReason::OtherChannel => Reason::OtherChannel,
        OutlookReason::NoPath => Reason::NoPath,
        OutlookReason::UpToDate => Reason::UpToDate,
    };
    (reason, message)
}
