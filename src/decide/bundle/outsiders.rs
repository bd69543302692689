//! The rights that a bundle gives to others than its own accounts, and which of those need the admin's consent.
//!
//! An **outsider** is a user, a group, or an account of another namespace that is not the bundle's. A role is **powerful** if it lets its holder
//! gain further rights, or if its rules are not in the bundle.

use std::collections::{BTreeSet, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::subjects;
use crate::decide::api::RbacSubject;
use crate::decide::base::object::{self, ObjectKey, RBAC};

const POWERFUL_VERBS: [&str; 4] = ["impersonate", "bind", "escalate", "use"];
const READING_VERBS: [&str; 3] = ["get", "list", "watch"];
/// Any verb on these is powerful. A write to a Secret returns it, and a `get` is enough to exec over a WebSocket.
const POWERFUL_RESOURCES: [&str; 5] = ["secrets", "pods/exec", "pods/attach", "serviceaccounts/token", "nodes/proxy"];
/// By API group. Whoever writes one of these runs code under any account of its namespace.
const WORKLOADS: [(&str, &[&str]); 5] = [
    ("", &["pods", "pods/ephemeralcontainers", "replicationcontrollers"]),
    ("apps", &["deployments", "replicasets", "statefulsets", "daemonsets"]),
    ("extensions", &["deployments", "replicasets", "daemonsets"]),
    ("batch", &["jobs", "cronjobs"]),
    ("apps.openshift.io", &["deploymentconfigs"]),
];

/// One outsider in one binding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutsideGrant {
    pub subject: RbacSubject,
    pub binding: ObjectKey,
    pub role: ObjectKey,
    pub powerful: bool,
}

impl fmt::Display for OutsideGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} grants {} {} to {}", self.binding, self.role.kind, self.role.name, self.subject)
    }
}

/// Each outsider that a binding among `objects` names. `namespace` is the install's.
pub fn outside_grants(objects: &[Value], namespace: &str) -> Vec<OutsideGrant> {
    let known = accounts_and_harmless_roles(objects);
    objects.iter().flat_map(|binding| grants_of(binding, namespace, &known)).collect()
}

/// Takes each outsider that is not `allowed` out of the bindings of powerful roles, and returns what it would have got.
///
/// A binding that loses all its subjects stays, with an empty list. Applying that takes the right away at once from
/// whoever an earlier bundle had bound.
pub fn leave_out_outsiders(
    objects: &mut [Value],
    namespace: &str,
    allowed: &BTreeSet<RbacSubject>,
) -> Vec<OutsideGrant> {
    let known = accounts_and_harmless_roles(objects);
    let mut left_out: Vec<OutsideGrant> = Vec::new();
    for binding in objects {
        let mut refused = grants_of(binding, namespace, &known);
        refused.retain(|grant| grant.powerful && !allowed.contains(&grant.subject));
        let unwanted: BTreeSet<&RbacSubject> = refused.iter().map(|grant| &grant.subject).collect();
        let place = object::text(binding, "/metadata/namespace").to_owned();
        if let Some(listed) = binding.get_mut("subjects").and_then(Value::as_array_mut) {
            listed.retain(|subject| !unwanted.contains(&subjects::read(subject, &place)));
        }
        left_out.extend(refused);
    }
    left_out
}

fn grants_of(object: &Value, namespace: &str, known: &HashSet<ObjectKey>) -> Vec<OutsideGrant> {
    let binding = ObjectKey::of(object);
    let kind = object::text(object, "/roleRef/kind");
    let place = if kind == "Role" { &binding.namespace } else { "" };
    let role = ObjectKey::new(RBAC, kind, place, object::text(object, "/roleRef/name"));
    let powerful = !known.contains(&role);
    let is_own = |RbacSubject { kind, name, namespace: place }: &RbacSubject| {
        place.as_ref().is_some_and(|place| place == namespace || known.contains(&ObjectKey::new("", kind, place, name)))
    };
    let outsiders = subjects::subjects_of(object).filter(|subject| !is_own(subject));
    outsiders.map(|subject| OutsideGrant { subject, binding: binding.clone(), role: role.clone(), powerful }).collect()
}

/// The cluster fills an aggregated role with the rules of others, so what it grants is not known.
fn accounts_and_harmless_roles(objects: &[Value]) -> HashSet<ObjectKey> {
    let roles = objects.iter().filter(|object| object["kind"] == "Role" || object["kind"] == "ClusterRole");
    let is_harmless =
        |role: &&Value| role["aggregationRule"].is_null() && !object::items(role, "/rules").iter().any(is_powerful);
    let accounts = objects.iter().filter(|object| object["kind"] == "ServiceAccount");
    roles.filter(is_harmless).chain(accounts).map(ObjectKey::of).collect()
}

fn is_powerful(rule: &Value) -> bool {
    let [groups, resources, urls, verbs]: [Vec<&str>; 4] = ["/apiGroups", "/resources", "/nonResourceURLs", "/verbs"]
        .map(|field| object::items(rule, field).iter().filter_map(Value::as_str).collect());
    let covers = |group: &str, names: &[&str]| groups.contains(&group) && resources.iter().any(|it| names.contains(it));
    let has_wildcard = [&groups, &resources, &urls, &verbs].into_iter().flatten().any(|word| word.contains('*'));
    let is_sensitive_to_write = groups.contains(&RBAC)
        || groups.contains(&"admissionregistration.k8s.io")
        || WORKLOADS.iter().any(|(group, names)| covers(group, names));
    has_wildcard
        || verbs.iter().any(|verb| POWERFUL_VERBS.contains(verb))
        || covers("", &POWERFUL_RESOURCES)
        || (is_sensitive_to_write && verbs.iter().any(|verb| !READING_VERBS.contains(verb)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bound(role: Value, subjects: Value) -> Vec<Value> {
        let object = |kind: &str, mut fields: Value| {
            (fields["apiVersion"], fields["kind"]) = (json!(format!("{RBAC}/v1")), json!(kind));
            fields["metadata"] = json!({"name": "r"});
            fields
        };
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "r"}, "subjects": subjects});
        vec![object("ClusterRole", role), object("ClusterRoleBinding", binding)]
    }

    fn rules(group: &str, resource: &str, verb: &str) -> Value {
        json!({"rules": [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]})
    }

    #[test]
    fn a_role_is_powerful_if_it_leads_to_more_rights_or_cannot_be_read() {
        let everyone = json!([{"kind": "Group", "name": "system:authenticated"}]);
        for (role, powerful) in [
            (rules("", "secrets", "list"), true),
            (rules("", "secrets", "patch"), true),
            (rules(RBAC, "rolebindings", "create"), true),
            (rules("apps", "daemonsets", "patch"), true),
            (rules("batch", "cronjobs", "create"), true),
            (rules("admissionregistration.k8s.io", "validatingwebhookconfigurations", "delete"), true),
            (rules("", "pods/exec", "get"), true),
            (rules("", "users", "impersonate"), true),
            (rules("security.openshift.io", "securitycontextconstraints", "use"), true),
            (rules("", "serviceaccounts/token", "create"), true),
            (rules("", "nodes/proxy", "get"), true),
            (rules("example.com", "*", "get"), true),
            (rules("example.com", "widgets", "*"), true),
            (json!({"aggregationRule": {"clusterRoleSelectors": []}}), true),
            (rules("", "pods", "list"), false),
            (rules(RBAC, "roles", "get"), false),
            (rules("example.com", "secrets", "get"), false),
            (rules("example.com", "widgets", "create"), false),
            (json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}), false),
        ] {
            let objects = bound(role, everyone.clone());
            assert_eq!(outside_grants(&objects, "ops")[0].powerful, powerful, "{}", objects[0]);
            assert!(outside_grants(&objects[1..], "ops")[0].powerful, "a role from outside the bundle");
        }
    }

    #[test]
    fn only_outsiders_that_are_not_allowed_are_left_out() {
        let subjects = json!([
            {"kind": "ServiceAccount", "name": "own", "namespace": "ops"},
            {"kind": "User", "name": "system:serviceaccount:ops:own"},
            {"kind": "User", "name": "system:serviceaccount:monitoring:allowed"},
            {"kind": "Group", "name": "system:authenticated", "namespace": "ops"},
            {"kind": "User", "name": "admin"},
            {"kind": "ServiceAccount", "name": "allowed", "namespace": "system"},
        ]);
        let allowed = json!([{"kind": "ServiceAccount", "name": "allowed", "namespace": "monitoring"}, {"kind": "Group", "name": "admin"}]);
        let allowed: BTreeSet<RbacSubject> = serde_json::from_value(allowed).unwrap();
        let mut objects = bound(rules("", "secrets", "get"), subjects.clone());
        let left_out = leave_out_outsiders(&mut objects, "ops", &allowed);
        assert_eq!(
            Vec::from_iter(left_out.iter().map(|grant| grant.subject.to_string())),
            ["Group system:authenticated", "User admin", "ServiceAccount allowed in namespace system"]
        );
        assert_eq!(object::items(&objects[1], "/subjects"), &object::items(&subjects, "")[..3]);

        let mut harmless = bound(rules("", "configmaps", "get"), subjects.clone());
        assert_eq!(leave_out_outsiders(&mut harmless, "ops", &allowed), []);
        assert_eq!(harmless[1]["subjects"], subjects);
    }
}
