//! The Jobs of an extension's hooks: reading them, and making one.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{Applier, pursue};
use crate::decide::base::object::{JOB, ObjectKey};
use crate::decide::change::Goal;
use crate::decide::check::Problem;
use crate::decide::plan::hooks;
use crate::decide::plan::program::job::Job;
use crate::decide::record::{HookRun, Inventory, Record, When};

/// Fails unless the CronJobs that the spec's hooks name exist.
pub async fn check(applier: &Applier<'_>) -> Result<(), Problem> {
    let named = applier.spec.hooks();
    for (when, name) in [(When::Before, named.before), (When::After, named.after)] {
        let Some(name) = name else { continue };
        let key = ObjectKey::new("batch", "CronJob", &applier.spec.namespace, &name);
        if applier.reader.metadata(&key).await?.is_none() {
            return Err(hooks::missing(when, &key));
        }
    }
    Ok(())
}

/// The Jobs of the record's open hooks. From now on, a change to one wakes the extension.
pub async fn read(applier: &Applier<'_>, record: &Record) -> BTreeMap<String, Job> {
    let mut jobs = BTreeMap::new();
    for run in record.open_hooks() {
        let job = async {
            applier.watches.of("batch", JOB).await?;
            let live: Option<Value> = applier.reader.get(&run.job_in(&record.namespace)).await?;
            Ok(Job::of(live.as_ref(), Timestamp::now()))
        };
        jobs.insert(run.job.clone(), job.await.unwrap_or_else(|problem| Job::Unavailable(Box::new(problem))));
    }
    jobs
}

pub async fn start(applier: &Applier<'_>, run: &HookRun) -> Result<(), Problem> {
    applier.check_account().await?;
    let goal = Goal::Hook { run, namespace: &applier.spec.namespace };
    pursue::reach(applier, &goal, &Inventory::default(), false).await.result().map(drop)
}
