//! The Job of a hook, made from a CronJob's template.

use serde_json::{Value, json};

use super::facts::{Attempt, Facts, FailureKind, Halt};
use super::goal::Context;
use super::set::{Action, Change, ChangeSet, Effect, Op, Write};
use crate::decide::api::marks;
use crate::decide::base::object::{self, JOB, ObjectKey};
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::HookRun;

pub(super) fn changes(run: &HookRun, namespace: &str, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    let key = run.job_in(namespace);
    let mut set = ChangeSet::default();
    match facts.failure(&key, Attempt::Update) {
        None => {}
        // An earlier try has made it.
        Some(failure) if failure.kind == FailureKind::Conflict => return Ok(set),
        Some(failure) if matches!(failure.kind, FailureKind::Passing | FailureKind::Unanswered) => {
            return Err(Problem::fault(&failure.message).into());
        }
        Some(failure) => return Err(Problem::new(ProblemKind::Hook, &failure.message).into()),
    }
    let source = ObjectKey::new("batch", "CronJob", namespace, &run.cron_job);
    let missing = || Problem::new(ProblemKind::Hook, format!("{source} does not exist"));
    let job = job(run, &key, facts.object(&source)?.ok_or_else(missing)?, context.owner.extension);
    set.then(vec![Change::new(Action::Create, &key, Effect::Done).writing([Write::new(&key, Op::Create(job))])]);
    Ok(set)
}

/// It has no owner and no TTL, since its disappearing means that it is to run again.
fn job(run: &HookRun, key: &ObjectKey, cron_job: &Value, extension: &str) -> Value {
    let template = &cron_job["spec"]["jobTemplate"];
    let [labels, annotations] = ["labels", "annotations"].map(|field| &template["metadata"][field]);
    let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": labels, "annotations": annotations});
    let mut job = json!({"apiVersion": "batch/v1", "kind": JOB, "metadata": metadata, "spec": template["spec"]});
    object::set(&mut job, &["metadata", "labels", marks::OWNER_KIND], "ClusterExtension");
    object::set(&mut job, &["metadata", "labels", marks::OWNER_NAME], extension);
    object::set(&mut job, &["metadata", "labels", marks::HOOK], run.when.to_string());
    object::remove(&mut job, "/spec", "ttlSecondsAfterFinished");

    let versions = [("RATLINE_FROM_VERSION", &run.from), ("RATLINE_TO_VERSION", &run.to)];
    for list in ["/spec/template/spec/initContainers", "/spec/template/spec/containers"] {
        for container in job.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            // They come first, so that `$(RATLINE_TO_VERSION)` works in the other variables.
            let ours = versions.iter().map(|(name, version)| json!({"name": name, "value": version}));
            let others = object::items(container, "/env")
                .iter()
                .filter(|it| versions.iter().all(|(name, _)| it["name"] != *name));
            let variables: Value = ours.chain(others.cloned()).collect();
            object::set(container, &["env"], variables);
        }
    }
    job
}
