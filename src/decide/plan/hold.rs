//! Cuts a route short where it would break a dependent, and keeps the notes by which neighbours free each other.

use serde_json::json;

use super::{Draft, Facts, Hold, Problem, ProblemKind, Route, Situation, Topic, Turn, route};
use crate::api::WayOut;
use crate::fbc::Bundle;
use crate::neighbours::{Member, Neighbours, Objection};
use crate::preflight::requirements::{self, Requirement};
use crate::record::{Offer, Record};
use crate::resolve::{self, Approval, Hop, Request};
use crate::version::{self, Range, Version};
use crate::{api, text};

/// How many lower targets are tried in place of one that is held, and how many held hops a record notes.
const MOST: usize = 20;

/// The route as far as the dependents allow. An exact pin overrides them, and so does a way down.
pub(super) fn route(situation: &Situation) -> Route {
    let mut route = Route::of(situation);
    let Some((provider, request)) = provider(situation).filter(|_| may_be_held(situation.spec)) else { return route };
    let is_up = |hop: &Hop| version::compare(&hop.bundle.version, &provider.offer.version).is_gt();
    let offers = |hops: &[Hop]| Vec::from_iter(hops.iter().map(|hop| offer(&hop.bundle, &provider)));
    let objections = |hops: &[Hop]| situation.neighbours.objections(&provider, &offers(hops));
    let found = objections(&route.hops);
    let Some(target) = route.hops.last().filter(|_| !found.is_empty() && route.hops.iter().all(is_up)).cloned() else {
        return route;
    };
    let why = explain(&target.bundle.name, &target.bundle.version, &found, situation.neighbours);
    let mut hold = Hold { offers: offers(&route.hops), hops: std::mem::take(&mut route.hops), why };
    route.turn = if matches!(route.turn, Turn::Divert | Turn::GoBack) { Turn::GoBack } else { Turn::GoOn };
    route.under_way = route::hop_under_way(situation).filter(|_| route.turn == Turn::GoOn);

    // The best lower target that they allow. It need not be on the route, which may skip it.
    let sources = situation.sources.as_deref().unwrap_or_default();
    let mut lower: Vec<&Bundle> = sources.iter().flat_map(|it| &it.package.bundles).map(AsRef::as_ref).collect();
    let is_between = |it: &Version| {
        version::compare(&provider.offer.version, it).is_lt() && version::compare(it, &target.bundle.version).is_lt()
    };
    lower.retain(|bundle| is_between(&bundle.version) && route.turn == Turn::GoOn);
    lower.sort_by(|a, b| version::compare(&b.version, &a.version));
    let up_to = |bundle: &Bundle| {
        let capped = Request { approval: Approval::Manual(Some(bundle.version.clone())), ..request.clone() };
        resolve::resolve(&capped, sources).ok().map(|path| path.hops).filter(|hops| !hops.is_empty())
    };
    let is_allowed = |it: &&&Bundle| situation.neighbours.objections(&provider, &[offer(it, &provider)]).is_empty();
    let mut allowed = lower.iter().filter(is_allowed).take(MOST).filter_map(|bundle| up_to(bundle));
    if let Some(hops) = allowed.find(|hops| objections(hops).is_empty()) {
        let from_there = Request { installed: hops.last().map(Hop::arrival), chosen_under: None, ..request.clone() };
        hold.hops = resolve::resolve(&from_there, sources).map(|path| path.hops).unwrap_or_default();
        route.hops = hops;
    }
    hold.offers.truncate(MOST);
    Route { hold: Some(hold), ..route }
}

/// The checks that need the hop's own files: the APIs that it really serves, and what it really requires.
pub fn check_neighbours(
    draft: &Draft,
    situation: (&api::ClusterExtensionSpec, &Record),
    all: &Neighbours,
) -> Result<(), Problem> {
    let ((spec, record), release) = (situation, &draft.step.release);
    if draft.hop().is_none() {
        return Ok(());
    }
    // The other checks look at what is installed. A provider may be in the middle of leaving that.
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
    let is_up = |it: &Member| version::compare(&release.version, &it.offer.version).is_gt() && may_be_held(spec);
    let Some(provider) = Member::of("", record).filter(is_up) else { return Ok(()) };
    let mut found = all.objections(&provider, &[release.offer()]);
    found.retain(|objection| objection.dependent.awaited.is_empty());
    if found.is_empty() { Ok(()) } else { Err(explain(&release.name, &release.version, &found, all)) }
}

/// The record with its notes for the neighbours brought up to date, if they are not. No step is about to begin.
pub(super) fn notes(route: &Route, situation: &Situation, facts: &Facts) -> Option<Record> {
    let Situation { spec, record, neighbours, .. } = situation;
    let is_for_neighbours = |(requirement, is_met): &&(Requirement, bool)| {
        !is_met || neighbours.iter().any(|member| member.concerns(requirement))
    };
    let awaited = match &facts.refused.hop {
        Some(problem) if matches!(problem.kind, ProblemKind::Pulling | ProblemKind::Outdated) => record.awaited.clone(),
        Some(problem) => problem.awaited.iter().filter(is_for_neighbours).map(|(it, _)| it.clone()).collect(),
        None => Vec::new(),
    };
    let hold = route.hold.as_ref().filter(|_| !spec.is_paused());
    let held = hold.map(|hold| hold.offers.clone()).unwrap_or_default();
    (awaited != record.awaited || held != record.held).then(|| Record { awaited, held, ..(*record).clone() })
}

fn may_be_held(spec: &api::ClusterExtensionSpec) -> bool {
    spec.source.catalog.version.as_ref().and_then(|range| range.parse::<Range>().ok()?.exact()).is_none()
}

/// The extension as its dependents see it, if it has any. Like is compared with like: a hop is known only by its
/// catalog entry, so the running bundle's APIs are taken from its entry too.
fn provider(situation: &Situation) -> Option<(Member, Request)> {
    situation.record.installed.as_ref().filter(|_| !situation.neighbours.0.is_empty())?;
    let mut member = Member::of("", situation.record)?;
    let request = route::request_in(situation, situation.record.running()).ok()?;
    if let Some((_, listed)) = route::listing(situation.sources.as_deref().ok()?, request.installed.as_ref()?) {
        member.offer = offer(listed, &member);
    }
    Some((member, request))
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
    let pin = Version { build: Default::default(), ..version.clone() };
    let cause = format!(
        "{bundle} is held, because {}. Upgrade or delete that first; to go on regardless, set \
         spec.source.catalog.version to {pin}",
        text::list(found.iter().map(reason), ", and ", 5)
    );
    // A dependent's notes may free it, and so may those of the other providers that it waits for.
    let others =
        found.iter().flat_map(|it| all.iter().filter(|other| it.dependent.depends_on(other)).chain([it.dependent]));
    Problem::new(ProblemKind::Held, cause)
        .with_way_out(WayOut::new(format!("go to {pin} regardless"), json!({"source": {"catalog": {"version": pin}}})))
        .waiting_for(others.map(|member| Topic::Package(member.package.clone())))
}
