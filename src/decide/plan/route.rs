//! Where the catalogs lead from the running bundle. It is worked out afresh for each decision.
//!
//! A pending bundle counts as running, because it may already have changed data. So a hop up must succeed it, and only
//! an edit that rules it out leads below it.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{NoSources, Situation};
use crate::decide::api::window::Windows;
use crate::decide::api::{self, ClusterExtensionSpec, UpgradeConstraintPolicy};
use crate::decide::base::version::{self, Range, Version};
use crate::decide::check::Problem;
use crate::decide::fbc::Bundle;
use crate::decide::record::{Offer, Release, Step};
use crate::decide::resolve::{self, Approval, Edge, Hop, Installed, Path, Request, Source};

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The pending install or upgrade, if it is to go on.
    pub under_way: Option<Hop>,
    pub turn: Turn,
    /// The hops that have not begun, as far as they are approved.
    pub hops: Vec<Hop>,
    pub hold: Option<Hold>,
    /// The hops after those, which await approval.
    pub unapproved: Vec<Hop>,
    /// Why the spec cannot be reached.
    pub obstacle: Option<Problem>,
    /// The catalog that the resolver chose, if it found a path.
    pub catalog: Option<String>,
    /// The user has selected other channels without ruling the running bundle out, so its record should note them.
    pub follows_new_channels: bool,
}

/// Hops that are approved, but that dependents object to.
#[derive(Clone, Debug)]
pub struct Hold {
    pub hops: Vec<Hop>,
    /// The reason, with the edit that overrides it.
    pub why: Problem,
    /// What each hop of the whole route would offer the dependents, if they did not object.
    pub offers: Vec<Offer>,
}

/// What the first of the route's hops means for a pending install or upgrade.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Turn {
    /// It comes after the pending step.
    #[default]
    FollowPending,
    /// It may take the pending step's place.
    Overtake,
    /// The user has ruled the pending bundle out, and this hop takes its place.
    Divert,
    /// The user has ruled the pending bundle out, and the installed one must run again first.
    GoBack,
}

impl Turn {
    /// Whether the user has ruled the pending bundle out.
    pub(super) fn rules_out_pending(self) -> bool {
        matches!(self, Self::Divert | Self::GoBack)
    }

    /// The turn of a route whose hops may not begin: nothing is left that could replace the pending step.
    pub(super) fn without_hops(self) -> Self {
        if self.rules_out_pending() { Self::GoBack } else { Self::FollowPending }
    }
}

/// What the resolver is asked for this spec, starting from `start`.
pub fn request(spec: &ClusterExtensionSpec, start: Option<&Release>) -> Result<Request, version::Error> {
    let filter = &spec.source.catalog;
    let upgrade = spec.upgrade();
    Ok(Request {
        package: filter.package_name.clone(),
        range: filter.version.as_deref().map(str::parse::<Range>).transpose()?,
        channels: filter.channels.clone(),
        ignores_default_channel: false,
        self_certified: filter.upgrade_constraint_policy == UpgradeConstraintPolicy::SelfCertified,
        allowed_downgrade: spec.allowed_downgrade(),
        approval: match (upgrade.approval, upgrade.approved_version) {
            (api::Approval::Automatic, None) => Approval::Automatic,
            // A version that does not parse approves nothing.
            (_, approved) => Approval::Manual(approved.and_then(|text| text.parse().ok())),
        },
        installed: start.map(|release| Installed {
            name: release.name.clone(),
            version: release.version.clone(),
            catalog: release.catalog.clone(),
        }),
        chosen_under: start.and_then(|release| release.chosen_under.clone()),
        kubernetes: None,
        unfit: Vec::new(),
    })
}

/// [`request`] with all that the situation adds to it.
pub fn request_in(situation: &Situation, start: Option<&Release>) -> Result<Request, version::Error> {
    let mut request = Request { kubernetes: situation.kubernetes.cloned(), ..request(situation.spec, start)? };
    request.unfit = situation.record.detours.iter().map(|detour| detour.name.clone()).collect();
    // Format 1 recorded a rebuild without its release number. Lower rebuilds must not pass for newer ones.
    if let Some(start) = request.installed.as_mut().filter(|start| start.version.build.is_empty())
        && let Some((_, listed)) = listing(situation.sources.as_deref().unwrap_or_default(), start)
    {
        start.version = listed.version.clone();
    }
    Ok(request)
}

/// The catalog entry of a bundle: that of the catalog that it came from, else of the one with the highest priority.
pub(super) fn listing<'a>(sources: &'a [Source], bundle: &Installed) -> Option<(&'a Source, &'a Arc<Bundle>)> {
    let listed = sources.iter().filter_map(|source| Some((source, source.package.bundle(&bundle.name)?)));
    let is_same = |listed: &Version| {
        *listed == bundle.version || (bundle.version.build.is_empty() && listed.cmp_precedence(&bundle.version).is_eq())
    };
    listed
        .filter(|(_, listed)| is_same(&listed.version))
        .max_by_key(|(source, _)| (Some(&source.catalog) == bundle.catalog.as_ref(), source.priority))
}

/// A bundle of which only the version is known. Edges that still lead from it give its name.
fn unlisted(version: &Version, package: &str, sources: &[Source]) -> Installed {
    let entries =
        sources.iter().flat_map(|source| source.package.channels.values()).flat_map(|channel| &channel.entries);
    let mut names = entries.flat_map(|entry| entry.replaces.iter().chain(&entry.skips));
    let endings = [".v", ".", "-v"].map(|lead| format!("{lead}{version}"));
    let name = names.find(|name| endings.iter().any(|ending| name.ends_with(ending))).cloned();
    Installed { name: name.unwrap_or_else(|| format!("{package}.v{version}")), version: version.clone(), catalog: None }
}

impl Route {
    pub fn of(situation: &Situation) -> Self {
        let mut route = Self::by_catalogs(situation).unwrap_or_else(|error| Self::blocked(error.into()));
        if let Err(error) = Windows::parse(&situation.spec.upgrade().windows) {
            route = Self { turn: route.turn.without_hops(), catalog: route.catalog, ..Self::blocked(error.into()) };
        }
        if route.turn == Turn::FollowPending {
            route.under_way = hop_under_way(situation);
        }
        route
    }

    /// Fails only if the spec's range does not parse.
    fn by_catalogs(situation: &Situation) -> Result<Self, version::Error> {
        let record = situation.record;
        let is_in_hop = record.pending.as_ref().is_some_and(Step::is_hop);
        let from_installed = request_in(situation, record.installed.as_ref())?;
        let from_running = request_in(situation, record.running())?;
        let sources = match situation.sources {
            Ok(sources) => sources,
            Err(why) => return Ok(Self::without_catalogs(&from_installed, &from_running, is_in_hop, why)),
        };
        let mut route = match &record.installed {
            Some(_) if is_in_hop => Self::in_mid_hop(&from_installed, &from_running, sources),
            Some(_) => Self::resolved(&from_running, sources),
            None => match (record.trial.kept_version.as_ref(), from_running.installed.as_ref()) {
                (Some(kept), pending) if !from_installed.self_certified => {
                    Self::from_kept_data(kept, &from_installed, pending, sources)
                }
                (_, pending) => Self::first_install(from_installed, pending, sources),
            },
        };
        route.follows_new_channels = from_running
            .chosen_under
            .as_ref()
            .is_some_and(|before| before.channels != from_running.channels && !from_running.has_left_channel(sources));
        Ok(route)
    }

    pub fn next(&self) -> Option<&Hop> {
        self.hops.first()
    }

    /// The hop under way, and then those that follow it.
    pub fn all_hops(&self) -> impl Iterator<Item = &Hop> {
        self.under_way.iter().chain(&self.hops)
    }

    fn blocked(obstacle: Problem) -> Self {
        Self { obstacle: Some(obstacle), ..Self::default() }
    }

    fn resolved(request: &Request, sources: &[Source]) -> Self {
        match resolve::resolve(request, sources) {
            Ok(path) => Self::along(path, request, sources),
            Err(refusal) => Self::blocked(refusal),
        }
    }

    fn along(Path { catalog, hops, awaiting_approval }: Path, request: &Request, sources: &[Source]) -> Self {
        let mut route = Self { hops, catalog: Some(catalog), ..Self::default() };
        if awaiting_approval.is_some() {
            let rest = Request { approval: Approval::Automatic, ..route.request_at_end(request) };
            // These hops are only shown. Each is resolved again once it is approved.
            route.unapproved = resolve::resolve(&rest, sources).map(|path| path.hops).unwrap_or_default();
        }
        route
    }

    /// `request` as it will be once these hops are taken.
    pub(super) fn request_at_end(&self, request: &Request) -> Request {
        match self.hops.last() {
            Some(last) => Request { installed: Some(last.arrival()), chosen_under: None, ..request.clone() },
            None => request.clone(),
        }
    }

    /// Where the route ends with everything approved, if it leads anywhere.
    fn target(&self) -> Option<&Version> {
        self.unapproved.last().or(self.hops.last()).map(|hop| &hop.bundle.version)
    }

    /// A pin needs no catalog to be satisfied by what runs, or to call off a pending upgrade.
    fn without_catalogs(from_installed: &Request, from_running: &Request, in_mid_hop: bool, why: &NoSources) -> Self {
        let is_pinned_to_start = |request: &Request| {
            let pin = request.range.as_ref().and_then(Range::exact);
            pin.zip(request.installed.as_ref()).is_some_and(|(pin, start)| pin.cmp_precedence(&start.version).is_eq())
        };
        let is_satisfied = match why {
            NoSources::NoneSelected if from_running.range.is_none() => from_running.installed.is_some(),
            NoSources::NoneSelected
            | NoSources::NotServing(_)
            | NoSources::Broken { .. }
            | NoSources::Malformed { .. } => is_pinned_to_start(from_running),
            NoSources::Unavailable(_) | NoSources::Selector(_) => false,
        };
        let route = if is_satisfied { Self::default() } else { Self::blocked(why.into()) };
        let is_called_off = in_mid_hop && is_pinned_to_start(from_installed) && from_running.has_left_range();
        if is_called_off { Self { turn: Turn::GoBack, ..route } } else { route }
    }

    /// The version that last ran on kept data counts as running. It is installed first if that can still be done, and
    /// needs no approval.
    fn from_kept_data(kept: &Version, request: &Request, pending: Option<&Installed>, sources: &[Source]) -> Self {
        let listed = sources
            .iter()
            .filter_map(|it| Some((it, it.package.bundles.iter().rfind(|bundle| bundle.version == *kept)?)));
        let first = listed
            .max_by_key(|(source, _)| source.priority)
            .map(|(source, bundle)| Hop::new(bundle.clone(), Edge::Install, &source.catalog));
        let start = pending
            .cloned()
            .or(first.as_ref().map(Hop::arrival))
            .unwrap_or_else(|| unlisted(kept, &request.package, sources));
        let mut route = Self::resolved(&Request { installed: Some(start), ..request.clone() }, sources);
        let lead = format!("the data that an uninstall has kept last ran under version {kept}");
        match &mut route.obstacle {
            Some(obstacle) => obstacle.cause = format!("{lead}: {}", obstacle.cause),
            None if pending.is_some() => {}
            None if !route.hops.is_empty()
                && first.as_ref().is_some_and(|it| request.unfit.contains(&it.bundle.name)) => {}
            None => route.hops = first.into_iter().chain(route.hops).collect(),
        }
        if pending.is_none() && route.obstacle.is_none() && route.target().is_none() {
            return Self::blocked(Problem::stall(format!(
                "{lead}, which no catalog has, and no edge leads on from it. Add a catalog that has it, or name a \
                 version that can read the data, with upgradeConstraintPolicy: SelfCertified"
            )));
        }
        route
    }

    /// A first install that has never been healthy gives way to any new pick.
    fn first_install(request: Request, pending: Option<&Installed>, sources: &[Source]) -> Self {
        // Lowering the approval takes back no step that has begun.
        let mut picking = request.clone();
        if let (Approval::Manual(Some(approved)), Some(pending)) = (&mut picking.approval, pending)
            && version::compare(approved, &pending.version).is_lt()
        {
            approved.clone_from(&pending.version);
        }
        let mut route = Self::resolved(&picking, sources);
        let is_pending = |hop: &Hop| pending.is_some_and(|pending| hop.bundle.name == pending.name);
        if !route.next().is_some_and(is_pending) && picking.approval != request.approval {
            route = Self::resolved(&request, sources);
        }
        if route.next().is_some() && request.approval != Approval::Automatic {
            let onward = Self::resolved(&route.request_at_end(&request), sources);
            route.hops.extend(onward.hops);
            route.unapproved = onward.unapproved;
        }
        if route.next().is_some_and(is_pending) {
            route.hops.remove(0);
        } else if pending.is_some() && route.next().is_some() {
            route.turn = Turn::Overtake;
        }
        route
    }

    /// During an upgrade: weighs the route onward from the pending bundle against a fresh one from the installed bundle.
    fn in_mid_hop(from_installed: &Request, from_pending: &Request, sources: &[Source]) -> Self {
        let onward = Self::resolved(from_pending, sources);
        let afresh = Self::resolved(from_installed, sources);
        let (Some(installed), Some(pending)) = (&from_installed.installed, &from_pending.installed) else {
            return onward;
        };
        let against_pending = |version: &Version| version::compare(version, &pending.version);
        let follows = |start: &Installed, hop: &Hop| {
            let rises = version::compare(&hop.bundle.version, &start.version).is_gt();
            from_pending.self_certified || (rises && resolve::succeeds(from_pending, sources, &hop.bundle.name, start))
        };

        // What the user's edits have ruled out. A raised pin is none of these: it lies above the pending bundle.
        let leads_on = onward.target().is_some_and(|target| against_pending(target).is_gt());
        let wants_less = afresh.target().is_none_or(|target| against_pending(target).is_lt());
        let is_excluded = from_pending.has_left_range() && from_pending.avoids(&pending.version);
        let is_left = from_pending.has_left_channel(sources) || (from_pending.has_left_range() && wants_less);
        let leads_back = onward.next().is_some_and(|hop| hop.bundle.name == installed.name);
        let leads_through = afresh.hops.iter().chain(&afresh.unapproved).any(|hop| hop.bundle.name == pending.name);
        let is_ruled_out = is_excluded || (is_left && !leads_on) || (leads_back && !leads_on);

        if afresh.obstacle.is_none() && is_ruled_out && !leads_through {
            let may_follow = |hop: &Hop| against_pending(&hop.bundle.version).is_lt() || follows(pending, hop);
            let turn = if afresh.next().is_some_and(may_follow) { Turn::Divert } else { Turn::GoBack };
            return Self { turn, ..afresh };
        }
        match onward.next().map(|hop| against_pending(&hop.bundle.version)) {
            Some(Ordering::Less | Ordering::Equal) => Self { turn: Turn::Divert, ..onward },
            // A bundle that succeeds both, such as a publisher's fix, need not wait for the pending one.
            _ if leads_through => onward,
            _ if afresh.next().is_some_and(|hop| follows(pending, hop)) => Self { turn: Turn::Overtake, ..afresh },
            _ if onward.next().is_some_and(|hop| follows(installed, hop)) => Self { turn: Turn::Overtake, ..onward },
            _ => onward,
        }
    }
}

/// The pending step as a hop: as the catalogs list it now or, if they do not, as it was recorded.
pub(super) fn hop_under_way(situation: &Situation) -> Option<Hop> {
    let sources = situation.sources.as_deref().unwrap_or_default();
    let record = situation.record;
    let release = &record.pending.as_ref().filter(|step| step.is_hop())?.release;
    let Release { name, version, catalog, .. } = release.clone();
    let edge = record.pending_upgrade().and_then(|_| {
        let request = request_in(situation, record.installed.as_ref()).ok().filter(|it| !it.self_certified)?;
        resolve::edge(&request, sources, request.installed.as_ref()?, &name)
    });
    let pending = Installed { name, version, catalog };
    let edge = edge.unwrap_or(Edge::Install);
    Some(match listing(sources, &pending) {
        Some((source, bundle)) => Hop::new(bundle.clone(), edge, &source.catalog),
        None => {
            let bundle = Bundle::unlisted(&pending.name, pending.version, &release.image);
            Hop::new(Arc::new(bundle), edge, &pending.catalog.unwrap_or_default())
        }
    })
}
