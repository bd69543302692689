//! `spec.install.takeOver`: which existing objects a step may adopt, and what to offer when one is in its way.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use crate::decide::api::{self, ClusterExtensionSpec, TakeOver, WayOut};
use crate::decide::base::object::{CRD, ObjectKey, RBAC};
use crate::decide::base::version::Version;
use crate::decide::fleet::ownership::{self, annotation, label};

/// What a step to `version` may take. Without a pin, any later bundle could take what the user has never seen.
pub fn scope(spec: &ClusterExtensionSpec, version: &Version) -> Option<TakeOver> {
    let pin = spec.pin()?;
    if pin.cmp_precedence(version).is_eq() { spec.take_over() } else { None }
}

/// Whether a step with this [`scope`] may adopt the object.
pub fn allows(scope: Option<TakeOver>, key: &ObjectKey, live: &ObjectMeta) -> bool {
    let is_in_scope = scope.is_some_and(|scope| scope == TakeOver::All || key.kind == CRD);
    let is_free = ownership::extension(live).is_none() && live.deletion_timestamp.is_none();
    is_in_scope && is_free && !is_ratlines(key, live) && !is_kubernetes(key, live)
}

/// Whether the object is a part of ratline's own install.
fn is_ratlines(key: &ObjectKey, live: &ObjectMeta) -> bool {
    (key.kind == CRD && key.name.split_once('.').is_some_and(|(_, group)| group == api::GROUP))
        || (key.group == RBAC && key.namespace.is_empty() && key.name.split(['-', ':']).next() == Some("ratline"))
        || label(live, "app.kubernetes.io/name") == Some("ratline")
}

/// Whether the object comes with Kubernetes, or with the cluster's own add-ons.
fn is_kubernetes(key: &ObjectKey, live: &ObjectMeta) -> bool {
    let is_built_in = match (key.kind.as_str(), key.name.as_str()) {
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") => true,
        ("Service", "kubernetes") => key.namespace == "default",
        ("PriorityClass", name) => name.starts_with("system-"),
        (_, name) => name.starts_with("system:") || name.starts_with("kubeadm:"),
    };
    let marks = ["kubernetes.io/bootstrapping", "addonmanager.kubernetes.io/mode"];
    let is_in_system = ["kube-system", "kube-public", "kube-node-lease"].contains(&key.namespace.as_str());
    let mut managers = live.managed_fields.iter().flatten().filter_map(|entry| entry.manager.as_deref());
    let is_users =
        release(live).is_some() || managers.any(|name| ["kubectl", "kubectl-client-side-apply"].contains(&name));
    is_built_in || marks.iter().any(|mark| label(live, mark).is_some()) || (is_in_system && !is_users)
}

/// The Helm release that has marked an object, as `NAMESPACE/NAME`.
fn release(live: &ObjectMeta) -> Option<String> {
    let namespace = annotation(live, "meta.helm.sh/release-namespace")?;
    Some(format!("{namespace}/{}", annotation(live, "meta.helm.sh/release-name")?))
}

/// How a step to `version` could go on although these objects exist: a sentence, and the edit if one will do it.
pub fn offer(
    package: &str,
    version: &Version,
    existing: &[(ObjectKey, ObjectMeta)],
) -> Option<(String, Option<WayOut>)> {
    if !existing.iter().all(|(key, live)| allows(Some(TakeOver::All), key, live)) {
        return None;
    }
    let scope = if existing.iter().all(|(key, _)| key.kind == CRD) { "CRDs" } else { "All" };
    let edit = format!("set spec.install.takeOver to {scope} and pin spec.source.catalog.version to {version}");
    // After a plain edit, `helm uninstall` would still delete the objects.
    if let Some(release) = existing.iter().find_map(|(_, live)| release(live)) {
        let adopt = format!("`ratline adopt --helm {release} --package {package}` hands that release over");
        return Some((format!("{adopt}; if Helm no longer has it, {edit}"), None));
    }
    let patch = json!({"install": {"takeOver": scope}, "source": {"catalog": {"version": version.to_string()}}});
    Some((format!("To adopt what is there, {edit}"), Some(WayOut::new("take over the existing objects", patch))))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::decide::api::marks;

    fn metadata(value: Value) -> ObjectMeta {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn only_the_step_to_an_exact_pin_takes() {
        for (range, takes) in
            [(json!("1.1.0"), true), (json!("1.2.0"), false), (json!("1.1"), false), (json!(null), false)]
        {
            let source = json!({"sourceType": "Catalog", "catalog": {"packageName": "p", "version": range}});
            let spec = json!({"namespace": "n", "source": source, "install": {"takeOver": "All"}});
            let scope = scope(&serde_json::from_value(spec).unwrap(), &"1.1.0+2".parse().unwrap());
            assert_eq!(scope.is_some(), takes, "{range}");
        }
    }

    #[test]
    fn what_is_another_extensions_ratlines_or_kubernetes_is_never_taken() {
        let role = |name| ObjectKey::new(RBAC, "ClusterRole", "", name);
        let held = json!({"labels": {marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: "other"}});
        for (key, live) in [
            (role("mine"), held),
            (role("view"), json!({"labels": {"kubernetes.io/bootstrapping": "rbac-defaults"}})),
            (role("system:node"), json!({})),
            (role("ratline"), json!({})),
            (ObjectKey::crd("clusterextensions.olm.operatorframework.io"), json!({})),
            (ObjectKey::new("", "ConfigMap", "kube-system", "coredns"), json!({})),
            (ObjectKey::new("", "ServiceAccount", "ops", "default"), json!({})),
        ] {
            let live = metadata(live);
            assert!(!allows(Some(TakeOver::All), &key, &live), "{key}");
            assert!(offer("p", &Version::new(1, 0, 0), &[(key, live)]).is_none());
        }
        let scopes = [None, Some(TakeOver::Crds), Some(TakeOver::All)];
        assert_eq!(scopes.map(|scope| allows(scope, &role("mine"), &ObjectMeta::default())), [false, false, true]);
    }
}
