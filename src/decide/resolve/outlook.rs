//! Whether there is a newer version than the installed one, and what keeps the extension from it.
//!
//! The nearest obstacle is named first: approval, Kubernetes, the range, the channels, and last the graph itself.

use std::sync::Arc;

use super::advice::{self, SELF_CERTIFY};
use super::{Approval, Edge, Hop, Installed, Path, Request, Source, walk};
use crate::decide::base::version;
use crate::decide::fbc::Bundle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutlookReason {
    Upgrading,
    AwaitingApproval,
    NeedsNewerKubernetes,
    OutsideRange,
    OtherChannel,
    NoPath,
    UpToDate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlook {
    pub reason: OutlookReason,
    pub message: String,
}

pub fn outlook(request: &Request, sources: &[Source]) -> Outlook {
    let (reason, message) = match (walk::path(request, sources), &request.installed) {
        (Ok(path), _) if !path.hops.is_empty() || path.awaiting_approval.is_some() => {
            return outlook_along(request, sources, &path);
        }
        _ if let Some(cause) = advice::needs_newer_kubernetes(request, sources) => {
            (OutlookReason::NeedsNewerKubernetes, cause)
        }
        (Err(stuck), None) => (OutlookReason::NoPath, advice::refusal(request, sources, &stuck).to_string()),
        (_, installed) => installed
            .as_ref()
            .and_then(|own| held_back(request, sources, own))
            .or_else(|| {
                let anywhere = Request { range: None, ..request.in_any_channel() };
                Some((OutlookReason::NeedsNewerKubernetes, advice::needs_newer_kubernetes(&anywhere, sources)?))
            })
            .unwrap_or_else(|| (OutlookReason::UpToDate, format!("no newer version is offered{}", faults(sources)))),
    };
    Outlook { reason, message }
}

/// `1.2.0 in channel "stable"`.
fn place(request: &Request, sources: &[Source], hop: &Hop) -> String {
    match advice::channel_of(request, sources, hop) {
        Some(channel) => format!("{} in channel {channel:?}", hop.bundle.version),
        None => hop.bundle.version.to_string(),
    }
}

fn faults(sources: &[Source]) -> String {
    advice::unusable(sources).map(|faults| format!("; {faults}")).unwrap_or_default()
}

/// The outlook of a path that has hops, or that awaits approval.
pub fn outlook_along(request: &Request, sources: &[Source], path: &Path) -> Outlook {
    let moving = path.hops.last().map(|last| {
        let hops = if path.hops.len() == 1 { "1 hop".to_owned() } else { format!("{} hops", path.hops.len()) };
        format!("on the way to {}, {hops} away", place(request, sources, last))
    });
    let waiting = path.awaiting_approval.clone().map(|bundle| {
        let catalog = path.hops.last().map_or(&path.catalog, |last| &last.catalog);
        let hop = Hop::new(bundle, Edge::Install, catalog);
        let place = place(request, sources, &hop);
        format!("{place} awaits approval: set spec.upgrade.approvedVersion to {}", hop.bundle.version)
    });
    let reason = if moving.is_some() { OutlookReason::Upgrading } else { OutlookReason::AwaitingApproval };
    Outlook { reason, message: moving.into_iter().chain(waiting).collect::<Vec<String>>().join("; ") }
}

/// Why the catalogs have a newer version that the request does not lead to, if they have one.
fn held_back(request: &Request, sources: &[Source], installed: &Installed) -> Option<(OutlookReason, String)> {
    let newer = |bundle: &Bundle| -> bool { version::compare(&bundle.version, &installed.version).is_gt() };
    let rising = |request: &Request| -> Option<(Hop, Path)> {
        let path = walk::path(request, sources).ok()?;
        Some((path.hops.last().filter(|last| newer(&last.bundle))?.clone(), path))
    };
    let approved = Request { approval: Approval::Automatic, ..request.clone() };
    let any_version = Request { range: None, ..approved.clone() };
    if let Some(range) = &request.range
        && let Some((last, _)) = rising(&any_version)
    {
        let place = place(request, sources, &last);
        let message = if range.matches(&last.bundle.version) {
            format!("the way to {place} leads through a version that the range \"{range}\" excludes")
        } else {
            format!("{place} is outside the range \"{range}\": change spec.source.catalog.version to get it")
        };
        return Some((OutlookReason::OutsideRange, message));
    }
    for (relaxed, also) in [(&approved, ""), (&any_version, " and change spec.source.catalog.version")] {
        if let Some((last, path)) = rising(&relaxed.in_any_channel()) {
            let edit = advice::select_channels(relaxed, sources, &path);
            let message = format!("{} is reached if you {edit}{also}", last.bundle.version);
            return Some((OutlookReason::OtherChannel, message));
        }
    }

    // A deprecated bundle is no news to someone whose own is not.
    let deprecated = sources.iter().any(|source| source.package.bundle_deprecation(&installed.name).is_some());
    let everywhere = any_version.in_any_channel();
    let (source, bundle) = [&any_version, &everywhere].into_iter().find_map(|request| {
        let listed = sources.iter().flat_map(|source| {
            walk::candidates(request, &source.package).into_iter().map(move |bundle| (source, bundle))
        });
        listed
            .filter(|(_, bundle)| newer(bundle) && (deprecated || bundle.deprecation.is_none()))
            .max_by(|a, b| version::compare(&a.1.version, &b.1.version))
    })?;
    let hop = Hop::new(Arc::clone(bundle), Edge::Install, &source.catalog);
    let place = place(request, sources, &hop);
    let alone = walk::path(&everywhere, std::slice::from_ref(source)).ok();
    let message = if alone.is_some_and(|path| path.hops.last().is_some_and(|last| last.bundle == *bundle)) {
        format!("{place} is in catalog {:?}, which is not preferred: select it, or raise its priority", source.catalog)
    } else {
        format!(
            "no chain of upward edges leads from {} to {place}: to go there anyway, {SELF_CERTIFY}{}",
            installed.version,
            faults(sources)
        )
    };
    Some((OutlookReason::NoPath, message))
}
