use serde_json::{Value, json};

use super::*;
use crate::decide::base::object::RBAC;

fn rule(groups: &[&str], resources: &[&str], names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": groups, "resources": resources, "resourceNames": names, "verbs": verbs})
}

fn rbac(kind: &str, namespace: &str, name: &str, field: &str, value: Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": {"namespace": namespace, "name": name}, field: value})
}

fn lines(rules: &[Rule]) -> Vec<String> {
    rules.iter().map(Rule::to_string).collect()
}

#[test]
fn coverage_follows_rbac() {
    let url = |path: &str| json!({"nonResourceURLs": [path], "verbs": ["get"]});
    let scale = rule(&["apps"], &["deployments/scale"], &["a"], &["get"]);
    for (held, wanted, covered) in [
        (rule(&["*"], &["*"], &[], &["*"]), scale.clone(), true),
        (rule(&["apps"], &["*/scale"], &["a", "b"], &["get"]), scale.clone(), true),
        (rule(&["apps"], &["deployments"], &[], &["*"]), scale.clone(), false),
        (rule(&["apps"], &["deployments/*"], &[], &["*"]), scale.clone(), false),
        (scale, rule(&["apps"], &["deployments/scale"], &[], &["get"]), false),
        (rule(&[""], &["pods"], &[], &["get", "list"]), rule(&[""], &["pods"], &[], &["*"]), false),
        (rule(&["*"], &["*"], &[], &["*"]), url("/metrics"), false),
        (url("/me*"), url("/metrics"), true),
        (url("/me"), url("/metrics"), false),
    ] {
        let left = Rights::granted_by(std::slice::from_ref(&wanted), "ns")
            .without(&Rights::granted_by(std::slice::from_ref(&held), ""));
        assert_eq!(left.0.is_empty(), covered, "{held} for {wanted}");
    }
    let pods = [rule(&[""], &["pods"], &[], &["get"])];
    assert!(!Rights::granted_by(&pods, "").without(&Rights::granted_by(&pods, "ns")).0.is_empty());
}

#[test]
fn printed_roles_grant_exactly_the_rights_they_were_made_from() {
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..300 {
        let mut rights = Rights::default();
        for _ in 0..rng.usize(1..6) {
            let namespace = rng.choice(["", "a", "b"]).unwrap();
            let mut some = |all: &[&'static str]| -> Vec<&str> { all.iter().copied().filter(|_| rng.bool()).collect() };
            let rule = rule(
                &some(&["", "apps", "*"]),
                &some(&["a", "a/s", "*/s"]),
                &some(&["x", "y"]),
                &some(&["get", "list", "*"]),
            );
            rights.0.extend(Rights::granted_by(&[rule], namespace).0);
        }
        let printed = manifests(&rights, "a", "installer");
        let printed = Rights(grants(&printed).into_iter().flat_map(|grant| grant.rights.unwrap().0).collect());
        assert_eq!(printed.clone().without(&rights), Rights::default());
        assert_eq!(rights.without(&printed), Rights::default());
    }
}

#[test]
fn an_installer_holds_what_it_grants_and_binds_what_it_cannot_see() {
    let objects = [
        rbac("Role", "ns", "own", "rules", json!([rule(&[""], &["pods"], &[], &["get"])])),
        rbac("RoleBinding", "ns", "b", "roleRef", json!({"kind": "ClusterRole", "name": "view"})),
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"namespace": "ns", "name": "n"}}),
    ];
    assert_eq!(
        lines(&least(&objects, &[], "ns").rules()),
        [
            "get on pods in namespace ns",
            "create on networkpolicies.networking.k8s.io in namespace ns",
            "delete, patch on networkpolicies.networking.k8s.io named n in namespace ns",
            "bind on clusterroles.rbac.authorization.k8s.io named view in namespace ns",
            "delete, patch on rolebindings.rbac.authorization.k8s.io named b in namespace ns",
            "create on rolebindings.rbac.authorization.k8s.io, roles.rbac.authorization.k8s.io in namespace ns",
            "delete, patch on roles.rbac.authorization.k8s.io named own in namespace ns",
        ]
    );
}

#[test]
fn a_subject_gains_only_its_new_rights_whatever_the_roles_are_named() {
    let release = |name: &str, binding: &str, namespace: &str, verbs: &[&str]| {
        let mut binding = rbac(binding, namespace, name, "roleRef", json!({"kind": "ClusterRole", "name": name}));
        binding["subjects"] = json!([{"kind": "User", "name": "a"}]);
        [rbac("ClusterRole", "", name, "rules", json!([rule(&[""], &["secrets"], &[], verbs)])), binding]
    };
    let old = release("v1", "RoleBinding", "ns", &["get"]);
    assert_eq!(
        lines(&gained(&old, &release("v2", "RoleBinding", "ns", &["get", "list"])).1),
        ["list on secrets in namespace ns"]
    );
    assert_eq!(lines(&gained(&old, &release("v2", "ClusterRoleBinding", "", &["get"])).1), ["get on secrets"]);
    assert_eq!(gained(&release("v0", "ClusterRoleBinding", "", &["*"]), &old), (vec![], vec![]));

    let mut wider = old.clone();
    wider[1]["subjects"] = json!([{"kind": "User", "name": "a"}, {"kind": "Group", "name": "all"}]);
    let (gains, _) = gained(&old, &wider);
    assert_eq!(Vec::from_iter(gains.iter().map(|gain| gain.subject.as_ref().unwrap().to_string())), ["Group all"]);
    assert_eq!(lines(&gains[0].rules), ["get on secrets in namespace ns"]);
}
