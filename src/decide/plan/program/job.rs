//! What a hook's Job shows.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::decide::base::object;
use crate::decide::check::Problem;
use crate::decide::record::HookOutcome;

/// How a hook's Job stands on the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Job {
    Absent,
    Running,
    Ended(HookOutcome),
    /// It could not be read or made.
    Unavailable(Box<Problem>),
}

impl Job {
    pub fn of(live: Option<&Value>, now: Timestamp) -> Self {
        let Some(live) = live else { return Self::Absent };
        let holding = |kind: &str| {
            object::items(live, "/status/conditions").iter().find(|it| it["type"] == kind && it["status"] == "True")
        };
        if let Some(failure) = holding("Failed") {
            let words = ["/reason", "/message"].map(|field| object::text(failure, field));
            return Self::Ended(HookOutcome::Failed(words.join(": ").trim_matches([':', ' ']).to_owned()));
        }
        match holding("Complete") {
            Some(_) => {
                Self::Ended(HookOutcome::Completed(object::text(live, "/status/completionTime").parse().unwrap_or(now)))
            }
            None => Self::Running,
        }
    }
}
