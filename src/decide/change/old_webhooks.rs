//! Other people's webhook configurations that call an operator which a step takes over.
//!
//! The step gives that operator a new certificate. A configuration that is not the bundle's would go on trusting the old
//! one, and so refuse every write that it covers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::callers::{called_services, configurations};
use super::facts::{Facts, Halt, Listed, Listing, gather};
use super::goal::{Context, Removal, Step};
use super::remove;
use super::set::Action;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::text;
use crate::decide::bundle::WebhookService;
use crate::decide::check::Problem;

/// Refuses a step that would break such a configuration by taking these objects.
pub(super) fn check(
    step: &Step,
    to_take: &[(ObjectKey, String)],
    context: &Context,
    facts: &Facts,
) -> Result<(), Halt> {
    let namespace = &step.desired.namespace;
    let is_taken = |server: &&WebhookService| {
        let parts = [server.deployment_in(namespace), ObjectKey::new("", "Service", namespace, &server.service)];
        to_take.iter().any(|(key, _)| parts.contains(key))
    };
    let fronts = step.desired.services.iter().filter(is_taken).map(|server| services_of(server, step, facts));
    let services: BTreeSet<String> = gather(fronts)?.into_iter().flatten().collect();
    if services.is_empty() {
        return Ok(());
    }
    let is_one_of_them = |called: ObjectKey| called.namespace == *namespace && services.contains(&called.name);
    let unhooked = match step.leaves_helm {
        Some((chart, objects)) => remove::unhook(objects, Removal::Chart(chart), context, facts)?,
        None => Vec::new(),
    };
    let would_break = |Listed { key, parts, .. }: &&Listed| {
        let goes_first = unhooked.iter().any(|change| change.key == *key && change.action == Action::Delete);
        let is_releases = step.desired.get(key).is_some() || step.record.inventory.get(key).is_some();
        !goes_first && !is_releases && called_services(parts).any(is_one_of_them)
    };
    let listed = facts.list_all(configurations().map(|all| Listing { naming: services.clone(), ..all }))?;
    let broken = text::list(listed.into_iter().filter(would_break).map(|it| &it.key), ", ", 10);
    if broken.is_empty() {
        return Ok(());
    }
    let cause = "the operator gets a new certificate, which its old webhook configurations would not trust";
    Err(Problem::stall(format!("{cause}. The bundle brings its own, so delete {broken}")).into())
}

/// The names of the Services that will lead to a webhook server's pods.
fn services_of(server: &WebhookService, step: &Step, facts: &Facts) -> Result<Vec<String>, Halt> {
    let namespace = &step.desired.namespace;
    let deployment = step.desired.get(&server.deployment_in(namespace));
    let labels = deployment.map_or(&Value::Null, |it| &it.object["spec"]["template"]["metadata"]["labels"]);
    let selects_them = |service: &&Listed| {
        let selector = &service.parts["spec"]["selector"];
        selector.is_object() && object::contains(labels, selector)
    };
    let all = facts.list(Listing { parts: &["/spec/selector"], ..Listing::of("", "Service", namespace) })?;
    Ok(all.iter().filter(selects_them).map(|it| it.key.name.clone()).chain([server.service.clone()]).collect())
}
