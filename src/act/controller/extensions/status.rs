//! An extension's status, derived in one place from what a reconcile reports.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;

use super::failure::Failure;
use crate::api::conditions::{Reason, Statement, Status, Type};
use crate::api::{BundleId, ClusterExtension, ClusterExtensionStatus, InstallStatus, UpgradeStatus};
use crate::controller::metrics::ExtensionGauges;
use crate::record::{Record, Release};
use crate::resolve::{Deprecations, Hop, Outlook, OutlookReason};
use crate::step::{Health, Route, Standing};

const PATH_SHOWN: usize = 20;

pub(super) struct Report {
    /// `None` if what is installed is not known.
    pub record: Option<Record>,
    pub standing: Standing,
    pub failure: Option<Failure>,
    pub route: Route,
    pub outlook: Result<Outlook, String>,
    pub deprecations: Option<Deprecations>,
    pub workloads: Option<Health>,
    /// What is not as the bundle has it, though the spec may be reached.
    pub notes: Vec<String>,
    pub certificate_expiry: Option<Timestamp>,
    /// While the extension is being deleted, what that waits for.
    pub uninstalling: Option<String>,
    /// Not worth a write: it is about to change, or the extension is gone.
    pub is_provisional: bool,
    /// When to reconcile again, if nothing happens before.
    pub recheck: Option<Duration>,
    pub waits_on_others: bool,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            record: None,
            standing: Standing::Stuck,
            failure: None,
            route: Route::default(),
            outlook: Err("the catalogs were not consulted; see Progressing".to_owned()),
            deprecations: None,
            workloads: None,
            notes: Vec::new(),
            certificate_expiry: None,
            uninstalling: None,
            is_provisional: false,
            recheck: None,
            waits_on_others: false,
        }
    }
}

impl Report {
    pub fn recheck_in(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }

    pub fn recheck_at(&mut self, at: Timestamp) {
        // Timers do not follow the wall clock through a suspend or a correction, so a far time is approached by the hour.
        let delay: Duration = Timestamp::now().duration_until(at).try_into().unwrap_or_default();
        self.recheck_in(delay.min(Duration::from_secs(3600)));
    }

    /// Whether the status says `Ready` of this generation, and nothing but the catalogs now speaks against that.
    pub fn is_as_ready_as(&self, status: Option<&ClusterExtensionStatus>, generation: Option<i64>) -> bool {
        let ready = status.and_then(|status| Type::Ready.find(&status.conditions));
        ready.is_some_and(|ready| ready.status == "True" && ready.observed_generation == generation)
            && self.failure.is_none()
            && self.workloads == Some(Health::Healthy)
    }

    fn installed(&self) -> Option<&Release> {
        self.record.as_ref()?.installed.as_ref()
    }
}

pub(super) fn derive(extension: &ClusterExtension, report: &Report, now: Timestamp) -> ClusterExtensionStatus {
    let old = extension.status.clone().unwrap_or_default();
    let observed_generation = extension.metadata.generation;
    let stamp = |statement: Statement| statement.condition(&old.conditions, observed_generation, now);
    let (progressing, available) = (progressing(report), available(report));
    let ready = ready(&progressing, &available);
    if report.uninstalling.is_some() {
        let changed = [ready, progressing].map(stamp);
        let kept = old.conditions.iter().filter(|old| changed.iter().all(|new| new.type_ != old.type_)).cloned();
        let conditions: Vec<Condition> = changed.iter().cloned().chain(kept).collect();
        return ClusterExtensionStatus { observed_generation, conditions, upgrade: None, ..old };
    }
    let install = match report.installed() {
        Some(release) => Some(InstallStatus {
            bundle: release.id(),
            image: Some(release.image.clone()),
            watch_namespace: Some(release.watch_namespace.clone()),
        }),
        // It is what a lost record is rebuilt from, so only another bundle ever replaces it.
        None => old.install.clone(),
    };
    let statements = [ready, progressing, installed(report), available, upgrade_available(report)];
    let conditions: Vec<Condition> = statements.into_iter().chain(deprecations(report)).map(stamp).collect();
    let hops = report.route.hops.as_deref().filter(|_| report.installed().is_some()).unwrap_or_default();
    ClusterExtensionStatus { observed_generation, conditions, install, upgrade: upgrade(hops), ways_out: Vec::new() }
}

fn progressing(report: &Report) -> Statement {
    let failure = report.failure.as_ref().map(Failure::to_string);
    let obstacle = report.route.obstacle.as_deref();
    let (status, reason, lead): (Status, Reason, Option<&str>) = match (&report.standing, &report.failure) {
        (Standing::Paused, _) => {
            (Status::False, Reason::Paused, Some("spec.paused is set: nothing is changed or repaired"))
        }
        (Standing::Failed(why), _) => (Status::False, Reason::ProgressDeadlineExceeded, Some(why)),
        (Standing::RolledBack(why), _) => (Status::False, Reason::RolledBack, Some(why)),
        (_, Some(failure)) => (failure.progressing().0, failure.progressing().1, None),
        _ if report.uninstalling.is_some() => (Status::True, Reason::Uninstalling, report.uninstalling.as_deref()),
        (Standing::RollingOut(what, _), None) => (Status::True, Reason::RollingOut, Some(what)),
        (Standing::Reached, None) if obstacle.is_none() => {
            (Status::True, Reason::Succeeded, Some("Desired state reached"))
        }
        (Standing::Reached | Standing::Stuck, None) => (Status::True, Reason::Retrying, None),
    };
    let mut parts: Vec<&str> = Vec::new();
    for part in
        [lead, failure.as_deref(), obstacle].into_iter().flatten().chain(report.notes.iter().map(String::as_str))
    {
        if !parts.iter().any(|said| said.contains(part)) {
            parts.push(part);
        }
    }
    Type::Progressing.is(status, reason, parts.join("\n"))
}

fn installed(report: &Report) -> Statement {
    let unknown = report.record.is_none() || matches!(report.failure, Some(Failure::Record(_)));
    let rolling_out = progressing(report).reason == Reason::RollingOut;
    match report.installed() {
        Some(release) => Type::Installed.is(
            Status::True,
            Reason::Succeeded,
            format!("Installed bundle {} successfully", release.image),
        ),
        None if unknown => {
            Type::Installed.is(Status::Unknown, Reason::Failed, "the release record cannot be used; see Progressing")
        }
        None => Type::Installed.is(
            Status::False,
            if rolling_out { Reason::Absent } else { Reason::Failed },
            "No bundle installed",
        ),
    }
}

fn available(report: &Report) -> Statement {
    match &report.workloads {
        Some(Health::Healthy) => {
            Type::Available.is(Status::True, Reason::ProbesSucceeded, "every Deployment is updated and available")
        }
        Some(Health::Unhealthy(why) | Health::Failed(why)) => {
            Type::Available.is(Status::False, Reason::ProbeFailure, why)
        }
        None if report.record.as_ref().is_some_and(|record| record.current().is_none()) => {
            Type::Available.is(Status::False, Reason::Absent, "No bundle installed")
        }
        None => Type::Available.is(
            Status::Unknown,
            Reason::Reconciling,
            "the workloads were not looked at; see Progressing",
        ),
    }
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
    let Outlook { reason, message } = match &report.outlook {
        Ok(outlook) => outlook,
        Err(why) => return Type::UpgradeAvailable.is(Status::Unknown, Reason::CatalogsUnreadable, why),
    };
    let reason = match reason {
        OutlookReason::UpToDate => return Type::UpgradeAvailable.is(Status::False, Reason::UpToDate, message),
        OutlookReason::Upgrading => Reason::Upgrading,
        OutlookReason::AwaitingApproval => Reason::AwaitingApproval,
        OutlookReason::NeedsNewerKubernetes => Reason::NeedsNewerKubernetes,
        OutlookReason::OutsideRange => Reason::OutsideRange,
        OutlookReason::OtherChannel => Reason::OtherChannel,
        OutlookReason::NoPath => Reason::NoPath,
    };
    Type::UpgradeAvailable.is(Status::True, reason, message)
}

fn deprecations(report: &Report) -> [Statement; 4] {
    let known = report.deprecations.clone().unwrap_or_default();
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
        _ if kind == Type::BundleDeprecated && report.installed().is_none() => {
            kind.is(Status::Unknown, Reason::Absent, "no bundle installed yet")
        }
        _ if report.deprecations.is_none() => kind.is(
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

/// The metrics say what the stored status says.
pub(super) fn gauges(extension: &ClusterExtension, report: &Report) -> ExtensionGauges {
    let status = extension.status.as_ref();
    let holding = |kind: Type| kind.find(&status?.conditions).filter(|condition| condition.status == "True");
    ExtensionGauges {
        package: extension.spec.package().to_owned(),
        installed_version: status.and_then(|status| Some(status.install.as_ref()?.bundle.version.clone())),
        ready: holding(Type::Ready).is_some(),
        upgrade_waiting: holding(Type::UpgradeAvailable).map(|condition| condition.reason.clone()),
        step_failed: matches!(report.standing, Standing::Failed(_) | Standing::RolledBack(_)),
        certificate_expiry: report.certificate_expiry,
    }
}
