//! What the user should be told once: an Event from the controller, and a warning from the command line.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::decide::base::{text, version};
use crate::decide::bundle;
use crate::decide::record::{HookRun, Record, Release, Step, StepKind, StepOutcome};
use crate::decide::resolve::{Edge, Hop};

/// How many of the subjects that are left out a message names.
const MOST_SUBJECTS: usize = 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason, message: message.into() }
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { is_warning: true, reason, message: message.into() }
    }

    /// The end of the step that is pending in `record`.
    pub fn of_step(record: &Record, outcome: StepOutcome) -> Option<Self> {
        let Step { kind, release, .. } = record.pending.as_ref()?;
        let from = record.installed.as_ref().map_or("", |installed| &installed.name);
        let to = &release.name;
        let is_down = version::goes_down(record.installed.as_ref().map(|it| &it.version), &release.version);
        Some(match (kind, &record.rolled_back) {
            _ if outcome == StepOutcome::Continued => {
                Self::warning("Continued", format!("{to} has failed, and is passed through from {from}"))
            }
            (StepKind::Install, _) => Self::normal("Installed", format!("installed {to}")),
            (StepKind::Upgrade, _) if is_down => Self::normal("Downgraded", format!("went down from {from} to {to}")),
            (StepKind::Upgrade | StepKind::Downgrade, _) => {
                Self::normal("Upgraded", format!("upgraded from {from} to {to}"))
            }
            (StepKind::Reconfigure, _) => Self::normal("Reconfigured", format!("applied a new config to {to}")),
            (StepKind::Return, None) => Self::normal("Returned", format!("went back to {to}")),
            (StepKind::Return, Some(failed)) => {
                Self::warning("RolledBack", format!("rolled back from {} to {to}: {}", failed.name, failed.cause))
            }
        })
    }

    pub fn of_hook(run: &HookRun, namespace: &str) -> Self {
        let HookRun { when, from, to, .. } = run;
        Self::normal("HookStarted", format!("started {} {when} the hop from {from} to {to}", run.job_in(namespace)))
    }

    /// The pending step is about to end although its release has not led.
    pub fn of_never_leading(record: &Record) -> Option<Self> {
        let bundle = &record.pending.as_ref()?.release.name;
        let why = record.trial.never_led.as_ref()?;
        Some(Self::warning("NeverLed", format!("{bundle} may not have done any work, because {why}")))
    }

    /// A first install finds the data of an earlier one.
    pub fn of_kept_data(record: &Record, hop: &Hop) -> Option<Self> {
        let kept = record.trial.kept_version.as_ref()?;
        let name = &hop.bundle.name;
        match hop.edge {
            _ if record.running().is_some() => None,
            Edge::Install if *kept != hop.bundle.version => {
                let message =
                    format!("installing {name} over data that {kept} last ran on, without following a path from there");
                Some(Self::warning("KeptDataSkipped", message))
            }
            _ => Some(Self::normal(
                "KeptDataFound",
                format!("beginning with {name}, as {kept} last ran on the data that was kept"),
            )),
        }
    }

    /// The bundle gives rights to others than the accounts of its namespace.
    pub fn of_outsiders(bundle: &str, objects: &[Value], namespace: &str) -> Option<Self> {
        let grants = text::list(bundle::outside_grants(objects, namespace), "; ", 5);
        let message = format!("{bundle} gives rights to accounts outside its namespace: {grants}");
        (!grants.is_empty()).then(|| Self::warning("ForeignSubjects", message))
    }

    pub fn of_left_out_subjects(release: &Release) -> Option<Self> {
        let left_out = &release.outsiders.as_ref()?.left_out;
        let named = left_out.iter().map(|grant| format!("{} from {}", grant.subject, grant.binding));
        let subjects = BTreeSet::from_iter(left_out.iter().take(MOST_SUBJECTS).map(|grant| &grant.subject));
        let message = format!(
            "left out {}, since an outsider gets a powerful right only with your consent. To give that, add to \
             spec.install.allowSubjects: {}",
            text::list(named, ", ", MOST_SUBJECTS),
            json!(subjects)
        );
        (!left_out.is_empty()).then(|| Self::warning("SubjectsLeftOut", message))
    }

    pub fn of_default_channel(hop: &Hop) -> Option<Self> {
        let bundle = &hop.bundle.name;
        let default = hop.leaves_default_channel.as_ref()?;
        let advice = "set spec.source.catalog.channels to choose";
        let message = format!("{bundle} is not in the package's default channel {default:?}; {advice}");
        Some(Self::warning("OutsideDefaultChannel", message))
    }
}
