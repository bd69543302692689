//! Cuts a route short where it would break a dependent, and refuses a hop whose files show that it would.

use serde_json::json;

use super::{Draft, Hold, Route, Situation, Turn, route};
use crate::decide::api;
use crate::decide::api::WayOut;
use crate::decide::base::text;
use crate::decide::base::version::{self, Version};
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::check::{Problem, ProblemKind, Topic};
use crate::decide::fbc::Bundle;
use crate::decide::fleet::neighbours::{Member, Neighbours, Objection};
use crate::decide::record::{Offer, Record};
use crate::decide::resolve::{self, Approval, Hop, Request};

/// How many lower targets are tried in place of one that is held, and how many held hops a record notes.
const MOST: usize = 20;

/// The route that the planner follows: as far as the dependents allow, and with the images that the spec locks.
pub(super) fn locked_route(situation: &Situation) -> Route {
    super::locks::apply(route(situation), situation)
}

/// The route as far as the dependents allow. An exact pin overrides them, and so does a way down.
pub(super) fn route(situation: &Situation) -> Route {
    let mut route = Route::of(situation);
    let Some((provider, request)) = provider(situation) else { return route };
    if situation.spec.pin().is_some() {
        return route;
    }
    let is_up = |hop: &Hop| version::compare(&hop.bundle.version, &provider.offer.version).is_gt();
    let offers = offers(&route.hops, &provider);
    let found = situation.neighbours.objections(&provider, &offers);
    if found.is_empty() || !route.hops.iter().all(is_up) {
        return route;
    }
    let Some(target) = route.hops.last().cloned() else { return route };
    let why = explain(&target.bundle.name, &target.bundle.version, &found, situation.neighbours);
    let mut hold = Hold { offers, hops: std::mem::take(&mut route.hops), why };
    route.turn = route.turn.without_hops();
    route.under_way = if route.turn == Turn::FollowPending { route::hop_under_way(situation) } else { None };

    if route.turn == Turn::FollowPending
        && let Some(hops) = best_below(&target.bundle.version, &provider, &request, situation)
    {
        route.hops = hops;
        let sources = situation.sources.as_deref().unwrap_or_default();
        hold.hops =
            resolve::resolve(&route.request_at_end(&request), sources).map(|path| path.hops).unwrap_or_default();
    }
    hold.offers.truncate(MOST);
    Route { hold: Some(hold), ..route }
}

/// The hops to the best target below `held` that the dependents allow. The route to `held` may skip that one.
fn best_below(held: &Version, provider: &Member, request: &Request, situation: &Situation) -> Option<Vec<Hop>> {
    let sources = situation.sources.as_deref().unwrap_or_default();
    let mut lower: Vec<&Bundle> = sources.iter().flat_map(|it| &it.package.bundles).map(AsRef::as_ref).collect();
    lower.retain(|Bundle { version, .. }| {
        version::compare(&provider.offer.version, version).is_lt() && version::compare(version, held).is_lt()
    });
    lower.sort_by(|a, b| version::compare(&b.version, &a.version));
    let up_to = |bundle: &Bundle| {
        let capped = Request { approval: Approval::Manual(Some(bundle.version.clone())), ..request.clone() };
        resolve::resolve(&capped, sources).ok().map(|path| path.hops).filter(|hops| !hops.is_empty())
    };
    let is_allowed = |offers: &[Offer]| situation.neighbours.objections(provider, offers).is_empty();
    let targets = lower.into_iter().filter(|bundle| is_allowed(&[offer(bundle, provider)]));
    targets.take(MOST).filter_map(up_to).find(|hops| is_allowed(&offers(hops, provider)))
}

/// The checks that need the hop's own files: the APIs that it really serves, and what it really requires.
pub fn check_neighbours(
    draft: &Draft,
    (spec, record): (&api::ClusterExtensionSpec, &Record),
    all: &Neighbours,
) -> Result<(), Problem> {
    let release = &draft.step.release;
    if draft.hop().is_none() {
        return Ok(());
    }
    // Admission looks at the versions that are installed, but a provider's pending step may be leaving the range.
    let facts = all.facts();
    let is_of_packages = |it: &&Requirement| requirements::apis(std::slice::from_ref(it)).is_empty();
    if let Some(requirement) = release.requirements.iter().filter(is_of_packages).find(|it| !it.holds(&facts))
        && let Some(Member { name, offer, package, .. }) = all.iter().find(|member| member.concerns(requirement))
    {
        let version = &offer.version;
        let cause =
            format!("waiting for what it requires: {requirement} (ClusterExtension {name} is moving to {version})");
        return Err(Problem::fault(cause).waiting_for([Topic::Package(package.clone())]));
    }
    let is_up = |it: &Member| version::compare(&release.version, &it.offer.version).is_gt() && spec.pin().is_none();
    let Some(provider) = Member::of("", record).filter(is_up) else { return Ok(()) };
    let mut found = all.objections(&provider, &[release.offer()]);
    found.retain(|objection| objection.dependent.awaited.is_empty());
    if found.is_empty() { Ok(()) } else { Err(explain(&release.name, &release.version, &found, all)) }
}

/// The extension as its dependents see it, if it has any. Like is compared with like: a hop is known only by its
/// catalog entry, so the running bundle's APIs are taken from its entry too.
fn provider(situation: &Situation) -> Option<(Member, Request)> {
    if situation.record.installed.is_none() || situation.neighbours.0.is_empty() {
        return None;
    }
    let mut member = Member::of("", situation.record)?;
    // A range that does not parse, or catalogs that cannot be read, leave no hop to be held.
    let request = route::request_in(situation, situation.record.running()).ok()?;
    if let Some((_, listed)) = route::listing(situation.sources.as_deref().ok()?, request.installed.as_ref()?) {
        member.offer = offer(listed, &member);
    }
    Some((member, request))
}

fn offers(hops: &[Hop], provider: &Member) -> Vec<Offer> {
    hops.iter().map(|hop| offer(&hop.bundle, provider)).collect()
}

/// An entry that lists no APIs is taken to keep them, until its files are read.
fn offer(bundle: &Bundle, provider: &Member) -> Offer {
    let listed = bundle.provides.iter().map(|api| (**api).clone());
    let apis = if bundle.provides.is_empty() { provider.offer.apis.clone() } else { listed.collect() };
    Offer { version: bundle.version.clone(), apis }
}

fn explain(bundle: &str, version: &Version, found: &[Objection], all: &Neighbours) -> Problem {
    let reason = |Objection { dependent, requirement }: &Objection| {
        format!("ClusterExtension {} requires {requirement}", dependent.name)
    };
    let pin = version::pin(version);
    let cause = format!(
        "{bundle} is held, because {}. Upgrade or delete that first; to go on regardless, set \
         spec.source.catalog.version to {pin}",
        text::list(found.iter().map(reason), ", and ", 5)
    );
    // A dependent's notes may free it, and so may those of the other providers that it waits for.
    let others =
        found.iter().flat_map(|it| all.iter().filter(|other| it.dependent.depends_on(other)).chain([it.dependent]));
    Problem::new(ProblemKind::Held, cause)
        .with_way_out(WayOut::of_filter(format!("go to {pin} regardless"), json!({"version": pin})))
        .waiting_for(others.map(|member| Topic::Package(member.package.clone())))
}
