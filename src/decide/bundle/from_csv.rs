//! The objects of a `registry+v1` bundle: its manifests, and what is generated from its ClusterServiceVersion.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::config::Config;
use super::csv::Csv;
use super::fault::{Defect, Faults};
use super::manifests::{self, Manifests};
use super::packed::Packed;
use super::patching::{self, Rules};
use super::placement::Placement;
use super::rendering::Rendering;
use super::{deployment, operator_condition, rbac, scope, subjects, webhooks};
use crate::decide::base::object::{self, ObjectKey};

pub(super) fn render(
    csv: &Csv,
    manifests: Manifests,
    mut packed: BTreeMap<ObjectKey, Packed>,
    placement: Placement<'_>,
    config: &Config,
) -> Result<Rendering, Faults> {
    let namespace = placement.namespace;
    scope::check(csv, placement).map_err(|error| Faults::one(&csv.file, Defect::Scope(error)))?;

    let mut objects: BTreeMap<ObjectKey, Value> = BTreeMap::new();
    for mut manifest in manifests.into_objects() {
        manifests::place(&mut manifest, namespace);
        objects.insert(ObjectKey::of(&manifest), manifest);
    }
    let shipped: BTreeSet<ObjectKey> = objects.keys().cloned().collect();
    subjects::bring_home(&own_accounts(csv, &shipped), &mut objects, namespace);
    let webhook_services = webhooks::render(csv, placement, &mut objects);
    // If the bundle ships a ServiceAccount or user role of the same name, that is used and not the generated one.
    for fallback in rbac::accounts(csv, namespace).chain(rbac::user_roles(csv)) {
        objects.entry(ObjectKey::of(&fallback)).or_insert(fallback);
    }
    let secrets: BTreeMap<&String, &str> =
        webhook_services.iter().map(|service| (&service.deployment, service.secret.as_str())).collect();
    let deployments = csv.deployments.iter().map(|spec| {
        deployment::render(spec, &csv.annotations, placement, secrets.get(&spec.name).copied(), &config.deployment)
    });
    let mut faults = Faults::default();
    let condition = config.operator_condition.then(|| operator_condition::objects(csv, namespace));
    for generated in rbac::grants(csv, placement).into_iter().chain(deployments).chain(condition.into_iter().flatten())
    {
        match objects.entry(ObjectKey::of(&generated)) {
            Entry::Vacant(free) => drop(free.insert(generated)),
            Entry::Occupied(taken) if *taken.get() == generated => {}
            Entry::Occupied(taken) => faults.add(&csv.file, Defect::GeneratedName(taken.key().clone())),
        }
    }
    if config.operator_condition {
        operator_condition::announce(objects.values_mut(), &csv.name);
    }
    // A patch may build on the exemptions, and may undo them or call for more. So they are made before and after.
    webhooks::exempt_servers(&webhook_services, namespace, &mut objects);
    let rules =
        Rules { bundle: &csv.name, owned: csv.owned_names(), services: &webhook_services, allows_wildcards: false };
    patching::apply(config, &rules, &mut objects, &mut packed)?;
    webhooks::exempt_servers(&webhook_services, namespace, &mut objects);

    let can_rename = |key: &&ObjectKey| key.group == object::RBAC || key.kind.ends_with("WebhookConfiguration");
    let renamable = objects.keys().filter(can_rename).filter(|key| !shipped.contains(key)).cloned().collect();
    let objects = objects.into_values().collect();
    faults.or(Rendering { objects, webhook_services, renamable, packed, ..Rendering::default() })
}

fn own_accounts(csv: &Csv, shipped: &BTreeSet<ObjectKey>) -> BTreeSet<String> {
    let shipped = shipped.iter().filter(|key| key.kind == "ServiceAccount").map(|key| key.name.as_str());
    // `default` is in every namespace, so it is the bundle's own only if the bundle gives it rights.
    let running = csv.pod_accounts().into_iter().filter(|name| *name != "default");
    shipped.chain(running).chain(csv.accounts()).map(str::to_owned).collect()
}
