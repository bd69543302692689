//! One run of a hook. It is recorded before its Job is made, so a kill runs nothing twice.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::decide::base::object::{self, JOB, ObjectKey};
use crate::decide::base::version::Version;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HookRun {
    pub when: When,
    pub cron_job: String,
    pub job: String,
    pub from: Version,
    pub to: Version,
    /// `None` until its Job has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<HookOutcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    Before,
    After,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HookOutcome {
    Completed(Timestamp),
    Failed(String),
}

impl HookRun {
    /// A CronJob's name has at most 52 characters and a Job's 63, so there is room for the suffix.
    pub fn new(when: When, cron_job: &str, from: &Version, to: &Version, now: Timestamp) -> Self {
        let job = format!("{cron_job}-{:.10}", object::digest(format!("{when} {from} {to} {now}")));
        Self { when, cron_job: cron_job.to_owned(), job, from: from.clone(), to: to.clone(), outcome: None }
    }

    pub fn job_in(&self, namespace: &str) -> ObjectKey {
        ObjectKey::new("batch", JOB, namespace, &self.job)
    }

    pub fn has_completed(&self) -> bool {
        matches!(self.outcome, Some(HookOutcome::Completed(_)))
    }
}

impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
