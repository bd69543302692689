//! The edits that would free an extension. One that changes the route is tried on the resolver before it is offered.

use serde_json::{Value, json};

use super::{Facts, Health, Planner, Route, Situation, Standing, Turn, hooks, meeting};
use crate::decide::api::{CatalogFilter, OnFailure, UpgradeConstraintPolicy, WayOut, marks};
use crate::decide::base::version::{self, Version, pin};
use crate::decide::base::{object, text};
use crate::decide::bundle::customize::private::PrivateValues;
use crate::decide::check::ProblemKind;
use crate::decide::record::{Record, Step, StepKind, When};

/// How many channels are tried, and how many catalogs offered, in place of the selected ones.
const MOST_TRIED: usize = 10;

pub(super) fn of(standing: &Standing, planner: &Planner, facts: &Facts) -> Vec<WayOut> {
    let refusal = facts.refused.first();
    let mut ways: Vec<WayOut> = refusal.iter().flat_map(|problem| problem.ways_out.clone()).collect();
    if refusal.is_some_and(|problem| problem.kind == ProblemKind::InvalidConfiguration) {
        ways.extend(former_config(planner));
    }
    match standing {
        Standing::Paused => ways.push(WayOut::new("resume", json!({"paused": false}))),
        Standing::Gated(gate) => ways.extend(gate.way_out.clone()),
        Standing::Failed(_) => after_failure(planner, facts, &mut ways),
        Standing::RolledBack(_) => {
            let staying = if planner.route.next().is_some() { stay(planner) } else { None };
            ways.extend(staying.or_else(|| former_config(planner)));
            ways.extend(planner.hop_beyond_rolled_back().map(|_| go_on()));
        }
        Standing::Stuck if facts.refused.hop.as_ref().is_some_and(|it| it.kind != ProblemKind::Pulling) => {
            ways.extend(stay(planner));
        }
        // A newer version may be the fix for an installed bundle that is unhealthy.
        Standing::Reached if facts.health != Health::Healthy => ways.extend(any_version(planner)),
        _ => {}
    }
    match &planner.route.obstacle {
        _ if *standing == Standing::Paused => {}
        // The catalogs do lead there, so another route is no help.
        Some(obstacle) if Route::of(&planner.situation).obstacle.is_none() => {
            ways.extend(obstacle.ways_out.iter().cloned().chain(stay(planner)));
        }
        Some(_) => ways.extend(other_routes(planner)),
        None => {}
    }
    ways.extend(meeting::impossible(planner, facts).into_iter().flat_map(|problem| problem.ways_out));
    ways
}

/// Adds the ways out of a pending step that has failed. A rollback is offered only if `ways` has nothing better.
fn after_failure(planner: &Planner, facts: &Facts, ways: &mut Vec<WayOut>) {
    let Situation { spec, record, .. } = planner.situation;
    let pending = record.pending.as_ref();
    if pending.is_some_and(Step::is_hop) {
        ways.extend(stay(planner));
    }
    if pending.is_some_and(|step| step.kind == StepKind::Return) {
        if planner.route.next().is_none() {
            ways.extend(any_version(planner));
        }
    } else {
        ways.extend(former_config(planner));
    }
    let awaits_hook = record.trial.after_hook.as_ref().is_some_and(|run| !run.has_completed());
    if awaits_hook && spec.hooks().after.is_some() && facts.health == Health::Healthy {
        ways.push(hooks::without(When::After));
    }
    let can_roll_back = pending.is_some_and(|step| step.kind == StepKind::Upgrade && !step.one_way);
    if ways.is_empty() && can_roll_back && spec.upgrade().on_failure != OnFailure::Rollback {
        ways.push(WayOut::new("roll it back", json!({"upgrade": {"onFailure": "Rollback"}})));
    }
    ways.extend(planner.may_continue(facts).then(go_on).or_else(|| earlier_first_install(planner)));
}

fn go_on() -> WayOut {
    WayOut::new("go on past this hop", json!({"upgrade": {"onFailure": "Continue"}}))
}

/// The route under an edited `spec.source.catalog`, if it has no obstacle and would not endanger the data.
fn try_edit(Planner { situation, .. }: &Planner, edit: impl FnOnce(&mut CatalogFilter)) -> Option<Route> {
    let mut spec = situation.spec.clone();
    edit(&mut spec.source.catalog);
    let route = (spec != *situation.spec).then(|| Route::of(&Situation { spec: &spec, ..*situation }))?;
    let is_safe = !is_one_way(situation.record) || !route.turn.rules_out_pending();
    ((route.obstacle.is_none() || route.turn == Turn::GoBack) && is_safe).then_some(route)
}

/// Whether the pending step has changed how data is stored, so that an older operator may not be able to read it.
fn is_one_way(record: &Record) -> bool {
    record.pending.as_ref().is_some_and(|step| step.one_way)
}

/// Pins the installed version, if that calls off what is pending or next.
fn stay(planner: &Planner) -> Option<WayOut> {
    let Situation { spec, record, .. } = planner.situation;
    let version = &record.installed.as_ref()?.version;
    let is_pinned = spec.source.catalog.version == Some(pin(version));
    let edited = try_edit(planner, |filter| filter.version = Some(pin(version)));
    let route = edited.as_ref().or(is_pinned.then_some(&planner.route)).filter(|route| route.under_way.is_none())?;
    let mut patch = json!({"source": {"catalog": {"version": pin(version)}}});
    if route.next().is_some() {
        // A range cannot tell one rebuild of a version from the next. An approval can.
        patch["upgrade"] = json!({"approval": "Manual", "approvedVersion": version});
    } else if is_pinned {
        return None;
    }
    (!is_one_way(record)).then(|| WayOut::new(format!("stay on {version}"), patch))
}

/// The merge patch for `spec.config` that brings back the installed release's, if the spec has another. It has a null
/// for each field to remove. A first install that has begun keeps its scope, or its operator would watch all namespaces.
fn config_patch(planner: &Planner) -> Option<Value> {
    let Situation { spec, record, .. } = planner.situation;
    let former = match &record.installed {
        Some(installed) => installed.config.clone(),
        None => {
            let scope = record.running().and_then(|first| first.config.as_ref()?.get("watchNamespace"));
            scope.map(|scope| json!({"watchNamespace": scope}))
        }
    };
    match (former.as_ref(), spec.inline_config()) {
        (former, present) if former == present => None,
        (None, _) => Some(Value::Null),
        (Some(former), present) => {
            Some(json!({"configType": "Inline", "inline": object::merge_patch(present.unwrap_or(&json!({})), former)}))
        }
    }
}

/// That patch, unless it would quote a value that may be a secret.
fn former_config(planner: &Planner) -> Option<WayOut> {
    let config = config_patch(planner).filter(|config| PrivateValues::of([&config["inline"]]).is_empty())?;
    Some(WayOut::new(what_it_does(&config, planner), json!({"config": config})))
}

fn what_it_does(config_patch: &Value, planner: &Planner) -> &'static str {
    match planner.situation.record.installed {
        _ if config_patch.is_null() => "drop the config",
        None => "drop all of the config but watchNamespace",
        Some(_) => "go back to the config that ran last",
    }
}

/// Where the config that ran last differs, if going back to it may help and cannot be offered as a patch.
pub(super) fn private_config(standing: &Standing, planner: &Planner, facts: &Facts) -> Option<String> {
    let is_invalid = facts.refused.first().is_some_and(|problem| problem.kind == ProblemKind::InvalidConfiguration);
    let may_help = is_invalid || matches!(standing, Standing::Failed(_) | Standing::RolledBack(_));
    if !may_help || former_config(planner).is_some() {
        return None;
    }
    let patch = config_patch(planner)?;
    let (to, paths) = (what_it_does(&patch, planner), paths("spec.config.inline", &patch["inline"]));
    let paths = text::list(paths, ", ", 10);
    Some(format!("To {to}, undo the edits of {paths}. Their values are not shown, as they may be secret"))
}

fn paths(path: &str, patch: &Value) -> Vec<String> {
    match patch {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| paths(&format!("{path}.{name}"), field)).collect()
        }
        _ => vec![path.to_owned()],
    }
}

/// The best version below a first install that has failed.
fn earlier_first_install(planner: &Planner) -> Option<WayOut> {
    let pending = planner.situation.record.pending.as_ref().filter(|step| step.kind == StepKind::Install)?;
    let route = try_edit(planner, |filter| filter.version = Some(format!("<{}", pin(&pending.release.version))))?;
    let version = pin(&route.next()?.bundle.version);
    Some(WayOut::of_filter(format!("install {version} instead"), json!({"version": version})))
}

/// Pins the version that the catalogs lead to if the range is dropped.
fn any_version(planner: &Planner) -> Option<WayOut> {
    let route = try_edit(planner, |filter| filter.version = None)?;
    let version = pin(&route.hops.last()?.bundle.version);
    Some(WayOut::of_filter(format!("go to {version}"), json!({"version": version})))
}

/// Allows the downgrade to `version`, if the spec then leads there.
fn go_down(Planner { situation, .. }: &Planner, version: &Version) -> Option<WayOut> {
    let mut spec = situation.spec.clone();
    spec.upgrade.get_or_insert_default().allow_downgrade_to = Some(version.to_string());
    let route = Route::of(&Situation { spec: &spec, ..*situation });
    let helps = route.next().is_some_and(|hop| hop.bundle.version == *version) && !is_one_way(situation.record);
    let to = format!("go down to {version}, which must be able to read what later versions have stored");
    helps.then(|| WayOut::new(to, json!({"upgrade": {"allowDowngradeTo": version}})))
}

/// For a spec that no route leads to.
fn other_routes(planner: &Planner) -> Vec<WayOut> {
    let Situation { spec, record, sources, .. } = planner.situation;
    let sources = sources.as_deref().unwrap_or_default();
    let mut ways = Vec::new();

    if try_edit(planner, |filter| filter.channels.clear()).is_some() {
        let channels = sources.iter().flat_map(|source| source.package.channels.keys()).take(MOST_TRIED);
        let mut channels = channels.map(|name| vec![name.clone()]);
        ways.push(match channels.find(|names| try_edit(planner, |it| it.channels.clone_from(names)).is_some()) {
            Some(names) => {
                WayOut::of_filter(format!("follow channel {:?}", names.concat()), json!({"channels": names}))
            }
            None => WayOut::of_filter("follow all channels", json!({"channels": null})),
        });
    }
    // A selector would also settle a tie between catalogs.
    let rivals = if sources.len() > 1 { sources } else { &[] };
    for source in rivals.iter().take(MOST_TRIED) {
        let alone = Ok(vec![source.clone()]);
        if Route::of(&Situation { sources: &alone, ..planner.situation }).obstacle.is_none() {
            let selector = json!({"selector": {"matchLabels": {marks::CATALOG_NAME: source.catalog}}});
            ways.push(WayOut::of_filter(format!("use catalog {:?} alone", source.catalog), selector));
        }
    }
    let certified = try_edit(planner, |it| it.upgrade_constraint_policy = UpgradeConstraintPolicy::SelfCertified);
    let running = record.running().map(|release| &release.version).or(record.trial.kept_version.as_ref());
    let is_up = |to: &&Version| running.is_some_and(|running| version::compare(to, running).is_gt());
    if let Some(version) = certified.as_ref().and_then(Route::next).map(|hop| &hop.bundle.version).filter(is_up) {
        let patch = json!({"version": pin(version), "upgradeConstraintPolicy": "SelfCertified"});
        ways.push(WayOut::of_filter(format!("go to {version} although no edge leads there"), patch));
    }
    ways.extend(certified.as_ref().and_then(Route::next).and_then(|hop| go_down(planner, &hop.bundle.version)));
    if record.pending.as_ref().map_or(record.installed.is_none(), Step::is_hop)
        && let Some(running) = running
    {
        let version = pin(running);
        if try_edit(planner, |filter| filter.version = Some(version.clone())).is_some() {
            ways.push(WayOut::of_filter(format!("stay on {version}"), json!({"version": version})));
        }
    }
    ways.extend(stay(planner));
    if ways.is_empty() && spec.source.catalog.version.is_some() {
        ways.extend(any_version(planner));
    }
    ways
}
