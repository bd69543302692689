//! An extension's status, derived in one place from what a reconcile reports.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::notice::Notice;
use super::{Health, Report, Standing, private_values};
use crate::decide::api::conditions::{Reason, Statement, Status, Type};
use crate::decide::api::{
    BundleId, ClusterExtension, ClusterExtensionSpec, ClusterExtensionStatus, InstallStatus, UpgradeStatus, WayOut,
};
use crate::decide::base::object;
use crate::decide::check::requirements::explain;
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::{Record, Release};
use crate::decide::resolve::{Deprecations, Hop};

const PATH_SHOWN: usize = 20;

pub fn status(extension: &ClusterExtension, report: &Report, now: Timestamp) -> ClusterExtensionStatus {
    let old = extension.status.clone().unwrap_or_default();
    let observed_generation = extension.metadata.generation;
    let private = private_values(&extension.spec, report.record.as_ref());
    let stamp = |statement: Statement| {
        let message = private.mask_quoted(&statement.message);
        Statement { message, ..statement }.condition(&old.conditions, observed_generation, now)
    };
    let progressing = progressing(report, Problem::to_string);
    let available = available(report);
    let ready = ready(&progressing, &available);
    let stalled = stalled(report);
    let ways_out = ways_out(&extension.spec, report);
    if matches!(report.advanced.standing, Standing::Uninstalling(_)) {
        let changed = [Type::Ready, Type::Progressing, Type::Stalled].map(|kind| format!("{kind:?}"));
        let kept = old.conditions.iter().filter(|old| !changed.contains(&old.type_)).cloned();
        let conditions: Vec<Condition> =
            [ready, progressing].into_iter().chain(stalled).map(stamp).chain(kept).collect();
        return ClusterExtensionStatus { observed_generation, conditions, upgrade: None, ways_out, ..old };
    }
    let install = match installed_release(report) {
        Some(release) => Some(InstallStatus {
            bundle: release.id(),
            image: Some(release.image.clone()),
            watch_namespace: Some(release.watch_namespace.clone()),
        }),
        // It is what a lost record is rebuilt from, so only another bundle ever replaces it.
        None => old.install.clone(),
    };
    let installed = installed(report, &progressing);
    let statements = [ready, progressing, installed, available, upgrade_available(report)];
    let conditions = statements
        .into_iter()
        .chain(deprecations(report))
        .chain([requirements_met(report)])
        .chain(stalled)
        .map(stamp)
        .collect();
    let upgrade = installed_release(report).and_then(|_| upgrade(&report.advanced.hops));
    ClusterExtensionStatus { observed_generation, conditions, install, upgrade, ways_out }
}

/// What the status offers of all that a reconcile has found: each edit once, and none that the spec already has.
fn ways_out(spec: &ClusterExtensionSpec, Report { advanced, maintained, .. }: &Report) -> Vec<WayOut> {
    let of_repair = maintained.problem.iter().flat_map(|problem| &problem.ways_out);
    let all = advanced.ways_out.iter().chain(of_repair).chain(&maintained.ways_out);
    let present = LazyCell::new(|| json!({"spec": spec}));
    let is_taken =
        |way: &WayOut| serde_json::from_str(&way.patch).is_ok_and(|patch| object::contains(&present, &patch));
    let mut patches = BTreeSet::new();
    all.filter(|way| patches.insert(&way.patch) && !is_taken(way)).cloned().collect()
}

fn installed_release(report: &Report) -> Option<&Release> {
    report.record.as_ref()?.installed.as_ref()
}

/// `word` puts a problem into words.
fn progressing(report: &Report, word: fn(&Problem) -> String) -> Statement {
    let problem = report.problem();
    let obstacle = report.advanced.obstacle.as_ref();
    let invalid_spec = obstacle.filter(|obstacle| !obstacle.may_pass());
    let ((status, reason), lead) = match (&report.advanced.standing, problem.or(invalid_spec)) {
        (Standing::Paused, _) => {
            ((Status::False, Reason::Paused), Some("spec.paused is set: nothing is changed or repaired"))
        }
        (Standing::Failed(why), _) => ((Status::False, Reason::ProgressDeadlineExceeded), Some(why.as_str())),
        (Standing::RolledBack(why), _) => ((Status::False, Reason::RolledBack), Some(why.as_str())),
        (_, Some(problem)) => (problem.progressing(), None),
        (Standing::Uninstalling(what), None) => ((Status::True, Reason::Uninstalling), Some(what.as_str())),
        (Standing::RollingOut(what, _), None) => ((Status::True, Reason::RollingOut), Some(what.as_str())),
        (Standing::Gated(gate), None) if gate.kind.is_part_of_rollout() => {
            ((Status::True, Reason::RollingOut), Some(gate.message.as_str()))
        }
        (Standing::Reached | Standing::Gated(_), None) if obstacle.is_none() => {
            ((Status::True, Reason::Succeeded), Some("Desired state reached"))
        }
        (Standing::Reached | Standing::Gated(_) | Standing::Stuck, None) => ((Status::True, Reason::Retrying), None),
    };
    let problems = [problem, report.maintained.problem.as_ref(), obstacle].into_iter().flatten();
    let all = lead.map(str::to_owned).into_iter().chain(problems.map(word));
    let mut parts: Vec<String> = Vec::new();
    let left_out = report.record.as_ref().and_then(Record::running).and_then(Notice::of_left_out_subjects);
    for part in all
        .chain(report.advanced.notes.iter().cloned())
        .chain(report.maintained.notes.iter().cloned())
        .chain(left_out.map(|notice| notice.message))
    {
        if !parts.iter().any(|earlier| earlier.contains(&part)) {
            parts.push(part);
        }
    }
    Type::Progressing.is(status, reason, parts.join("\n"))
}

/// As kstatus has it, the condition is absent unless it holds.
fn stalled(report: &Report) -> Option<Statement> {
    report.is_stalled().then(|| {
        let Statement { status, reason, message, .. } = progressing(report, Problem::cause_first);
        Type::Stalled.is(Status::True, if status == Status::False { reason } else { Reason::Blocked }, message)
    })
}

fn installed(report: &Report, progressing: &Statement) -> Statement {
    let is_unknown =
        report.record.is_none() || report.problem().is_some_and(|it| it.kind == ProblemKind::UnusableRecord);
    let (status, reason, message) = match installed_release(report) {
        Some(release) => (Status::True, Reason::Succeeded, format!("Installed bundle {} successfully", release.image)),
        None if is_unknown => {
            (Status::Unknown, Reason::Failed, "the release record cannot be used; see Progressing".to_owned())
        }
        None => {
            let reason = if progressing.reason == Reason::RollingOut { Reason::Absent } else { Reason::Failed };
            (Status::False, reason, "No bundle installed".to_owned())
        }
    };
    Type::Installed.is(status, reason, message)
}

fn available(report: &Report) -> Statement {
    let (status, reason, message) = match &report.maintained.workloads {
        Some(Health::Healthy) => (Status::True, Reason::ProbesSucceeded, "every Deployment is updated and available"),
        Some(Health::Unhealthy(why) | Health::Failed(why)) => (Status::False, Reason::ProbeFailure, why.as_str()),
        None if report.record.as_ref().is_some_and(|record| record.running().is_none()) => {
            (Status::False, Reason::Absent, "No bundle installed")
        }
        None => (Status::Unknown, Reason::Reconciling, "the workloads were not looked at; see Progressing"),
    };
    let never_led = report.record.as_ref().and_then(|record| record.trial.never_led.as_ref());
    Type::Available.is(status, reason, never_led.map_or(message.to_owned(), |why| format!("{message}, but {why}")))
}

fn ready(progressing: &Statement, available: &Statement) -> Statement {
    let against = Some(progressing)
        .filter(|it| it.reason != Reason::Succeeded)
        .or(Some(available).filter(|it| it.status != Status::True));
    match against {
        Some(Statement { reason, message, .. }) => Type::Ready.is(Status::False, *reason, message),
        None => Type::Ready.is(Status::True, Reason::Succeeded, "the spec is reached and the workloads are healthy"),
    }
}

fn upgrade_available(report: &Report) -> Statement {
    let (reason, message) = &report.advanced.outlook;
    let status = match reason {
        Reason::CatalogsUnreadable => Status::Unknown,
        Reason::UpToDate => Status::False,
        _ => Status::True,
    };
    Type::UpgradeAvailable.is(status, *reason, message)
}

fn requirements_met(report: &Report) -> Statement {
    let running = report.record.as_ref().map(|record| record.running());
    let (status, reason, message) = match (running, report.maintained.unmet.as_deref()) {
        (Some(None), _) => (Status::Unknown, Reason::Absent, "No bundle installed".to_owned()),
        (Some(Some(_)), Some([])) => (Status::True, Reason::Succeeded, "it has all that it requires".to_owned()),
        (Some(Some(Release { name, .. })), Some(unmet)) => (Status::False, Reason::Unmet, explain::lost(name, unmet)),
        _ => (Status::Unknown, Reason::Reconciling, "the requirements were not looked at; see Progressing".to_owned()),
    };
    Type::RequirementsMet.is(status, reason, message)
}

fn deprecations(report: &Report) -> [Statement; 4] {
    let known = report.advanced.deprecations.clone().unwrap_or_default();
    let Deprecations { package, channel, bundle } = &known;
    let all: Vec<&str> = [package, channel, bundle].into_iter().filter_map(Option::as_deref).collect();
    let any = (!all.is_empty()).then(|| all.join("\n"));
    let kinds = [
        (Type::Deprecated, "", &any),
        (Type::PackageDeprecated, "package ", package),
        (Type::ChannelDeprecated, "channel ", channel),
        (Type::BundleDeprecated, "bundle ", bundle),
    ];
    kinds.map(|(kind, subject, message)| match message {
        _ if kind == Type::BundleDeprecated && installed_release(report).is_none() => {
            kind.is(Status::Unknown, Reason::Absent, "no bundle installed yet")
        }
        _ if report.advanced.deprecations.is_none() => kind.is(
            Status::Unknown,
            Reason::DeprecationStatusUnknown,
            "deprecation status unknown: no catalog resolved the package",
        ),
        Some(message) => kind.is(Status::True, Reason::Deprecated, message),
        None => kind.is(Status::False, Reason::NotDeprecated, format!("{subject}not deprecated")),
    })
}

fn upgrade(hops: &[Hop]) -> Option<UpgradeStatus> {
    let id = |hop: &Hop| BundleId { name: hop.bundle.name.clone(), version: hop.bundle.version.to_string() };
    Some(UpgradeStatus {
        target: id(hops.last()?),
        hops: hops.len().try_into().unwrap_or(i32::MAX),
        path: hops.iter().take(PATH_SHOWN).map(id).collect(),
    })
}
