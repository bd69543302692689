use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::leaders::{self, Change, Leadership, Lease};
use super::operands::{self, Readiness, Unready};
use super::{Pod, veto};
use crate::decide::api::Operand;
use crate::decide::change::platform_terms;
use crate::decide::record::Leader;
use crate::decide::record::tests::at;

fn names(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(ToString::to_string).collect()
}

fn pod(name: &str) -> Pod {
    let deployment = name.rsplitn(3, '-').last().unwrap().to_owned();
    Pod { name: name.to_owned(), deployment, running_since: Some(at(0)), ..Pod::default() }
}

fn lease(name: &str, holder: &str, renewed: i64) -> Lease {
    Lease { namespace: "ops".into(), name: name.into(), holder: holder.into(), renewed: Some(at(renewed)), seconds: 15 }
}

fn leader(deployments: &[&str]) -> Leader {
    Leader { namespace: "ops".into(), lease: "lock".into(), deployments: names(deployments) }
}

#[test]
fn a_pod_belongs_to_the_deployment_of_its_replica_set() {
    let object = json!({
        "metadata": {
            "name": "db-web-1a-x", "labels": {"pod-template-hash": "1a"}, "ownerReferences": [{"name": "db-web-1a"}],
            "creationTimestamp": at(0),
        },
        "status": {"phase": "Running", "containerStatuses": [{"restartCount": 0, "state": {"running": {"startedAt": at(9)}}}]},
    });
    assert_eq!(Pod::of(&object, "db"), None);
    assert_eq!(
        Pod::of(&object, "db-web"),
        Some(Pod { running_since: Some(at(9)), is_waiting: true, template: "1a".into(), ..pod("db-web-1a-x") })
    );
}

#[test]
fn the_deployment_that_led_or_its_replacement_must_lead_again() {
    let leases = [lease("lock", "db-1a-x_uuid", 0), lease("other", "dbx-1a-x_uuid", 0)];
    let held = leaders::held(&[pod("db-1a-x"), pod("web-1a-x")], &leases);
    assert_eq!(held, [leader(&["db"])]);
    assert_eq!(leaders::left_behind(&names(&["db", "web"]), &leases), held);
    for (after, expected) in
        [(&["db", "new"][..], vec![leader(&["db"])]), (&["web", "new"], vec![leader(&["new"])]), (&["web"], vec![])]
    {
        let change = Change { before: &names(&["db", "web"]), after: &names(after) };
        assert_eq!(leaders::successors(held.clone(), &change), expected);
    }
}

#[test]
fn only_a_new_pod_leads_and_only_a_free_lease_is_given_up() {
    let pods = [Pod { is_leaving: true, ..pod("db-old-x") }, pod("db-new-y")];
    let judge = |leases: &[Lease], now: i64| match leaders::judge(&[leader(&["db"])], &pods, leases, at(now)) {
        Leadership::Leads(holders) => Vec::from_iter(holders).join(","),
        Leadership::Awaited(_) => "awaited".to_owned(),
        Leadership::GivenUp(_) => "given up".to_owned(),
    };
    assert_eq!(judge(&[lease("lock", "db-new-y_1", 0)], 1), "db-new-y_1");
    assert_eq!(judge(&[lease("lock", "db-old-x_1", 0), lease("renamed", "db-new-y", 0)], 1), "db-new-y");
    assert_eq!([79, 80].map(|now| judge(&[lease("lock", "db-old-x_1", 5)], now)), ["awaited", "given up"]);
    assert_eq!([74, 75].map(|now| judge(&[lease("lock", "", -900)], now)), ["awaited", "given up"]);
    assert_eq!(judge(&[lease("lock", "stranger", 899)], 900), "awaited");
    assert_eq!([59, 60].map(|now| judge(&[], now)), ["awaited", "given up"]);
    assert_eq!(leaders::judge(&[leader(&["db"])], &[], &[], at(0)), Leadership::default());
}

#[test]
fn a_pod_whose_name_was_cut_still_names_its_deployment() {
    for length in 40..70 {
        let deployment = format!("{}-db", "a".repeat(length - 3));
        let stem = format!("{deployment}-5d8f7c9b6d-");
        let leases = [lease("lock", &format!("{}x7k2p_uuid", &stem[..stem.len().min(58)]), 0)];
        assert_eq!(leaders::left_behind(&names(&["a", &deployment]), &leases), [leader(&[&deployment])], "{length}");
    }
}

#[test]
fn a_new_pod_that_waits_for_the_old_ones_lease_is_offered_recreate() {
    let spec = json!({"namespace": "ops", "source": {"sourceType": "Catalog", "catalog": {"packageName": "db"}}});
    let spec = serde_json::from_value(spec).unwrap();
    let pods = |is_waiting| [pod("db-old-x"), Pod { is_waiting, template: "new".into(), ..pod("db-new-y") }];
    let problem = leaders::deadlock(&lease("lock", "db-old-x_1", 0), &pods(true), &spec).unwrap();
    assert!(
        problem.cause.contains("holds Lease ops/lock") && problem.ways_out[0].patch.contains("Recreate"),
        "{problem}"
    );
    assert!(leaders::deadlock(&lease("lock", "db-old-x_1", 0), &pods(false), &spec).is_none());
    assert!(leaders::deadlock(&lease("lock", "db-new-y_1", 0), &pods(true), &spec).is_none());
}

fn operand(kind: &str, ready: Option<&str>) -> [Operand; 1] {
    [Operand { kind: kind.to_owned(), ready: ready.map(str::to_owned) }]
}

#[test]
fn an_operand_is_ready_by_its_condition_or_by_an_expression() {
    let objects =
        [json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}), json!({"status": {"phase": "Up"}})];
    let readiness = |ready: Option<&str>| Readiness::of("Db", &operand("Db", ready)).unwrap();
    let ready = |ready: Option<&str>| objects.each_ref().map(|object| readiness(ready).holds(object));
    assert_eq!([ready(None), ready(Some("self.status.phase == 'Up'"))], [[true, false], [false, true]]);
    assert_eq!(objects.each_ref().map(|it| readiness(Some("self.status.phase")).check_on(it).is_ok()), [true, false]);

    let defined = [("example.com".to_owned(), "Db".to_owned())];
    let refusal = |operands: [Operand; 1]| operands::check(&operands, &defined).unwrap_err().to_string();
    assert!(refusal(operand("db", None)).contains("no kind \"db\"; name one of Db"));
    assert!(refusal(operand("Db", Some("self."))).contains("not valid CEL"));

    let mut unready = Unready::default();
    assert_eq!(unready.cause(), None);
    (0..12).for_each(|n| unready.add(&json!({"kind": "Db", "metadata": {"namespace": "a", "name": format!("n{n}")}})));
    assert!(unready.cause().unwrap().ends_with("Db a/n9 and 2 more"));
}

#[test]
fn an_override_wins_over_the_operators_veto() {
    let says =
        |status: &str| json!([{"type": "Upgradeable", "status": status, "reason": "Migrating", "message": "\u{1b}"}]);
    let veto = |spec: Value| veto::of(&json!({"kind": "OperatorCondition", "metadata": {"name": "db"}, "spec": spec}));
    assert_eq!(
        veto(json!({"conditions": says("False")})).unwrap(),
        "OperatorCondition db says Upgradeable=False: Migrating: \\u{1b}"
    );
    assert_eq!(veto(json!({"conditions": says("False"), "overrides": says("True")})), None);
    assert!(veto(json!({"conditions": says("True"), "overrides": says("False")})).is_some());
    assert!(veto(json!({"conditions": says("True"), "overrides": says("Unknown")})).unwrap().contains("=Unknown"));
    assert_eq!([veto(json!({"conditions": says("Unknown")})), veto(Value::Null)], [None, None]);
}

#[test]
fn a_platforms_terms_stay_and_the_scope_is_ours() {
    let term = |operator: &str, value: &str| json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": [value]});
    let with = |terms: &[Value]| match terms {
        [] => json!({"webhooks": [{"name": "w"}]}),
        _ => json!({"webhooks": [{"name": "w", "namespaceSelector": {"matchExpressions": terms}}]}),
    };
    let (a, b, system) = (term("In", "a"), term("In", "b"), term("NotIn", "kube-system"));
    let live = with(&[system.clone(), a.clone()]);
    for (ours, declared_before, expected) in [
        (vec![a.clone()], false, vec![system.clone(), a.clone()]),
        (vec![b.clone()], true, vec![b.clone(), system.clone()]),
        (vec![], true, vec![system.clone()]),
        (vec![], false, vec![]),
    ] {
        let mut configuration = with(&ours);
        platform_terms::keep(&mut configuration, &live, declared_before);
        assert_eq!(configuration, with(&expected));
    }
}
