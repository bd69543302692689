//! Which namespaces a chart's operator watches.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::decide::base::object::{self, CRD, DEPLOYMENT};
use crate::decide::check::permissions;

/// The variables that operator frameworks read, whatever the bundle uses.
const CONVENTIONAL: [&str; 2] = ["WATCH_NAMESPACE", "WATCH_NAMESPACES"];

fn variables(objects: &[Value]) -> impl Iterator<Item = &Value> {
    let deployments = objects.iter().filter(|object| object["kind"] == DEPLOYMENT);
    let containers = deployments.flat_map(|deployment| object::items(deployment, "/spec/template/spec/containers"));
    containers.flat_map(|container| object::items(container, "/env"))
}

/// The namespaces that the `chart`'s operator is confined to; none if it watches all.
///
/// The `bundle` shows which variable tells this operator its scope. Without one, the chart's rights show it.
pub fn watched_by_chart(chart: &[Value], bundle: &[Value], namespace: &str) -> BTreeSet<String> {
    let source = |variable: &Value| object::text(variable, "/valueFrom/fieldRef/fieldPath").to_owned();
    let of_bundle = variables(bundle).filter(|variable| source(variable).contains("olm.targetNamespaces"));
    let names = Vec::from_iter(of_bundle.map(|variable| object::text(variable, "/name")).chain(CONVENTIONAL));
    if let Some(variable) = variables(chart).find(|variable| names.contains(&object::text(variable, "/name"))) {
        let value = if source(variable) == "metadata.namespace" { namespace } else { object::text(variable, "/value") };
        let listed = value.split(',').map(str::trim).filter(|name| !name.is_empty() && *name != "*");
        return listed.map(str::to_owned).collect();
    }
    let mut placed = chart.to_vec();
    for object in placed.iter_mut().filter(|it| ["Role", "RoleBinding"].contains(&object::text(it, "/kind"))) {
        if object::text(object, "/metadata/namespace").is_empty() {
            object::set(object, &["metadata", "namespace"], namespace);
        }
    }
    let crds = bundle.iter().filter(|object| object["kind"] == CRD && object["spec"]["scope"] == "Namespaced");
    let places = crds.flat_map(|crd| {
        permissions::watchable_in(&placed, object::text(crd, "/spec/group"), object::text(crd, "/spec/names/plural"))
    });
    let places: BTreeSet<String> = places.collect();
    if places.contains("") { BTreeSet::new() } else { places }
}
