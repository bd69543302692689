use serde_json::{Value, json};

use super::model::Place;
use super::schema::Schema;
use super::*;

/// A live CRD with the given `(name, spec schema)` versions, all served and stored, of which the last is the storage.
pub(super) fn crd(versions: &[(&str, Value)]) -> Value {
    let last = versions.last().unwrap().0;
    let version = |(name, spec): &(&str, Value)| {
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        json!({"name": name, "served": true, "storage": *name == last, "schema": {"openAPIV3Schema": schema}})
    };
    json!({
        "metadata": {"name": "dbs.example.com"},
        "spec": {"scope": "Namespaced", "versions": versions.iter().map(version).collect::<Vec<_>>()},
        "status": {"storedVersions": versions.iter().map(|v| v.0).collect::<Vec<_>>()},
    })
}

pub(super) fn fields(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn object(spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Db", "metadata": {"namespace": "prod", "name": "main"}, "spec": spec})
}

fn judge(live: &Value, new: &Value, objects: &[Value], waived: &[&str]) -> Vec<Finding> {
    let mut changes = compare(live, new);
    for probe in &mut changes.probes {
        objects.iter().for_each(|object| probe.inspect(object));
    }
    changes.verdict(&Waivers::new(waived)).refusals
}

/// The refusals when the schema of `spec.x` changes under an object that holds `value` there.
fn judge_field(old: &Value, new: &Value, value: &Value) -> Vec<(Severity, String)> {
    let [live, new] = [old, new].map(|x| crd(&[("v1", fields(json!({"x": x})))]));
    let refusals = judge(&live, &new, &[object(json!({"x": value}))], &[]);
    refusals.iter().map(|finding| (finding.severity, finding.path.to_string())).collect()
}

#[test]
fn a_null_in_a_keyed_list_of_the_status_is_filled_in_only_at_the_version_that_it_is_stored_at() {
    let with_status = |versions: &[(&str, &Value)]| {
        let mut crd = crd(&Vec::from_iter(versions.iter().map(|(name, _)| (*name, fields(json!({}))))));
        for (at, (_, x)) in versions.iter().enumerate() {
            crd["spec"]["versions"][at]["schema"]["openAPIV3Schema"]["properties"]["status"] = fields(json!({"x": x}));
        }
        crd
    };
    let open = json!({"x-kubernetes-preserve-unknown-fields": true});
    let item =
        json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "default": {"a": "b"}});
    let keyed =
        json!({"type": "array", "items": item, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"]});
    let mut holder = object(json!({}));
    holder["status"] = json!({"x": [null]});
    let refused = |new: &[(&str, &Value)]| {
        let refusals = judge(&with_status(&[("v1", &open)]), &with_status(new), &[holder.clone()], &[]);
        Vec::from_iter(refusals.iter().map(|finding| finding.path.to_string()))
    };
    assert_eq!(refused(&[("v1", &keyed)]), [""; 0]);
    assert_eq!(refused(&[("v1", &open), ("v2", &keyed)]), ["^.status.x[*]"]);
}

#[test]
fn a_change_refuses_only_for_an_object_that_it_hurts() {
    use Severity::{Invalid, Loss};
    let (string, integer) = (json!({"type": "string"}), json!({"type": "integer"}));
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let with = |base: &Value, more: Value| {
        let mut schema = base.clone();
        schema.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        schema
    };
    let list = |items: &Value| json!({"type": "array", "items": items});
    let map = |values: &Value| json!({"type": "object", "additionalProperties": values});
    let (a, ab) = (fields(json!({"a": string})), fields(json!({"a": string, "b": string})));
    let embedded = with(&a, json!({"x-kubernetes-embedded-resource": true}));
    let rule = |source: &str| json!({"x-kubernetes-validations": [{"rule": source}]});
    let odd = fields(json!({"a-b": {"type": "string", "format": "duration"}, "namespace": {"type": "number"}}));
    let pod = json!({"apiVersion": "v1", "kind": "Pod"});
    let annotated = |port: Value| with(&pod, json!({"metadata": {"annotations": {"port": port, "team": "a"}}}));
    let labelled = |value: &str| with(&pod, json!({"metadata": {"labels": {"example.com/name": value}}}));
    let keyed = with(&list(&ab), json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"]}));
    #[rustfmt::skip]
    let cases = [
        (ab.clone(), a.clone(), json!({"a": ""}), json!({"b": ""}), Loss, ".b"),
        (list(&ab), list(&a), json!([{}]), json!([{}, {"b": ""}]), Loss, "[*].b"),
        (map(&ab), map(&a), json!({"k": {}}), json!({"k": {"b": ""}}), Loss, "[*].b"),
        (map(&string), a.clone(), json!({"a": ""}), json!({"k": ""}), Loss, ".k"),
        (open.clone(), a.clone(), json!({"a": ""}), json!({"k": 1}), Loss, ".k"),
        (open.clone(), map(&json!(true)), json!({"k": 1}), json!({"k": {"deep": 1}}), Loss, "[*].deep"),
        (open.clone(), with(&open, fields(json!({"o": a}))), json!({"k": 1}), json!({"o": {"k": 1}}), Loss, ".o.k"),
        (open.clone(), embedded.clone(), pod.clone(), with(&pod, json!({"metadata": {"k": 1}})), Loss, ".metadata.k"),
        (open.clone(), embedded.clone(), annotated(json!("9090")), annotated(json!(9090)), Loss, ".metadata.annotations"),
        (open.clone(), embedded.clone(), with(&pod, json!({"metadata": {"creationTimestamp": null, "labels": {}}})), with(&pod, json!({"metadata": {"name": 1}})), Loss, ".metadata.name"),
        (open.clone(), embedded.clone(), labelled("a.b"), labelled("a b"), Invalid, ".metadata.labels"),
        (open.clone(), embedded.clone(), pod.clone(), with(&pod, json!({"kind": "My Pod"})), Invalid, ".kind"),
        (map(&json!(true)), map(&json!({"x-kubernetes-preserve-unknown-fields": true})), json!({"k": 1}), json!({"k": null}), Loss, "[*]"),
        (open.clone(), embedded, with(&pod, json!({"metadata": {"name": "p"}})), json!({"kind": "Pod"}), Invalid, ".apiVersion"),
        (list(&with(&string, json!({"nullable": true}))), list(&with(&string, json!({"default": ""}))), json!([""]), json!([null]), Loss, "[*]"),
        (with(&string, json!({"nullable": true})), string.clone(), json!(""), json!(null), Loss, ""),
        (json!({"x-kubernetes-int-or-string": true}), integer.clone(), json!(1), json!("1%"), Invalid, ""),
        (json!({"type": "number"}), integer.clone(), json!(1.0), json!(1.5), Invalid, ""),
        (string.clone(), with(&string, json!({"enum": ["a"]})), json!("a"), json!("b"), Invalid, ""),
        (string.clone(), with(&string, json!({"maxLength": 2})), json!("éé"), json!("abc"), Invalid, ""),
        (string.clone(), with(&string, json!({"pattern": "^a"})), json!("ab"), json!("ba"), Invalid, ""),
        (string.clone(), with(&string, json!({"format": "ipv4"})), json!("10.0.0.1"), json!("db"), Invalid, ""),
        (integer.clone(), with(&integer, json!({"minimum": 1, "exclusiveMinimum": true})), json!(2), json!(1), Invalid, ""),
        (integer.clone(), with(&integer, json!({"maximum": 1})), json!(1), json!(2), Invalid, ""),
        (integer.clone(), with(&integer, json!({"multipleOf": 2})), json!(4), json!(3), Invalid, ""),
        (integer.clone(), with(&integer, json!({"format": "int32"})), json!(1), json!(1_u64 << 31), Invalid, ""),
        (a.clone(), with(&a, json!({"required": ["a"]})), json!({"a": ""}), json!({}), Invalid, ".a"),
        (list(&string), with(&list(&string), json!({"minItems": 1})), json!([""]), json!([]), Invalid, ""),
        (list(&string), with(&list(&string), json!({"x-kubernetes-list-type": "set"})), json!(["a", "b"]), json!(["a", "a"]), Invalid, ""),
        (list(&ab), keyed, json!([{"a": "1"}, {"a": "2"}]), json!([{"a": "1"}, {"a": "1", "b": ""}]), Invalid, ""),
        (ab.clone(), with(&ab, json!({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]})), json!({"a": ""}), json!({"a": "", "b": ""}), Invalid, ""),
        (ab.clone(), with(&ab, json!({"anyOf": [{"required": ["a"]}, {"required": ["b"]}]})), json!({"b": ""}), json!({}), Invalid, ""),
        (integer.clone(), with(&integer, rule("self < 5")), json!(4), json!(7), Invalid, ""),
        (integer.clone(), with(&integer, rule("self < 5 || self < oldSelf")), json!(4), json!(7), Invalid, ""),
        (a.clone(), with(&a, rule("self.a != 'b'")), json!({"a": ""}), json!({}), Invalid, ""),
        (list(&string), list(&with(&string, rule("self.size() < 2"))), json!(["é"]), json!(["a", "bc"]), Invalid, "[*]"),
        (odd.clone(), with(&odd, rule("self.a__dash__b < duration('1h') && self.__namespace__ / 2.0 == 0.5")), json!({"a-b": "5m", "namespace": 1}), json!({"a-b": "2h"}), Invalid, ""),
        (with(&ab, json!({"maxProperties": 1})), with(&fields(json!({"a": string, "b": {"type": "string", "default": "b"}})), json!({"maxProperties": 1})), json!({}), json!({"a": ""}), Invalid, ""),
        (string.clone(), with(&string, rule("quantity(self).isLessThan(quantity('1Gi'))")), json!("512Mi"), json!("512MB"), Invalid, ""),
        (string.clone(), with(&string, rule("duration(self) > duration('1m')")), json!("5m"), json!("5min"), Invalid, ""),
        (string.clone(), with(&with(&string, json!({"format": "duration"})), rule("self > duration('1h')")), json!("3d"), json!("3 min"), Invalid, ""),
        (ab.clone(), with(&ab, json!({"not": {"required": ["b"]}})), json!({}), json!({"b": ""}), Invalid, ""),
    ];
    for (old, new, spared, hurt, severity, path) in cases {
        assert_eq!(judge_field(&old, &new, &spared), [], "{old} to {new}");
        assert_eq!(judge_field(&old, &new, &hurt), [(severity, format!("^.spec.x{path}"))], "{old} to {new}");
    }
}

#[test]
fn harmless_changes_are_reported_without_reading_objects() {
    let live = json!({"type": "object", "required": ["a"], "properties": {
        "a": {"type": "integer", "maximum": 5, "enum": [1], "default": 1},
        "b": {"type": "array", "items": {"type": "string", "pattern": "a"}},
    }});
    let new = json!({"type": "object", "required": ["c"], "x-kubernetes-map-type": "atomic", "properties": {
        "a": {"type": "number", "maximum": 6.0, "enum": [1, 2], "default": 2, "description": "new"},
        "b": {"type": "array", "x-kubernetes-list-type": "atomic", "items": {"type": "string"}, "required": null},
        "c": {"type": "string", "default": "c"},
    }});
    let (mut live, mut new) = (crd(&[("v1", live)]), crd(&[("v1", new)]));
    let root = "/spec/versions/0/schema/openAPIV3Schema/properties";
    live.pointer_mut(root).unwrap()["status"] = fields(json!({"phase": {"type": "string"}}));
    new.pointer_mut(root).unwrap()["metadata"] = json!({"type": "object"});
    new.pointer_mut(root).unwrap()["kind"] = json!({"type": "string"});
    let changes = compare(&live, &new);
    assert!(changes.probes.is_empty(), "{:?}", changes.findings());
    assert_eq!(changes.findings().len(), 10, "{:#?}", changes.findings());
}

#[test]
fn a_rule_that_cannot_be_evaluated_refuses_if_it_is_new_and_an_object_reaches_it() {
    let string = json!({"type": "string"});
    let ruled = |rule: &str, properties: Value| json!({"type": "object", "properties": properties, "x-kubernetes-validations": [{"rule": rule}]});
    let (plain, used) = (json!({"version": string}), json!({"version": "1.0.0"}));
    let refused = [(Severity::Invalid, "^.spec.x".to_owned())];
    let rule = "!has(self.version) || isSemver(self.version)";
    let (old, new) = (fields(plain.clone()), ruled(rule, plain.clone()));
    assert_eq!(judge_field(&old, &new, &used), refused);
    assert_eq!(judge_field(&old, &new, &json!({})), []);
    assert_eq!(judge_field(&new, &ruled("isSemver(self.version, true)", plain.clone()), &used), refused);
    assert_eq!(judge_field(&old, &ruled(&"true && ".repeat(2000), plain), &used), refused);

    // A rule that stays as it is counts as changed only if a field that it names does.
    let defaulted = json!({"type": "string", "default": "1"});
    assert_eq!(judge_field(&new, &ruled(rule, json!({"version": string, "other": defaulted})), &used), []);
    assert_eq!(judge_field(&new, &ruled(rule, json!({"version": defaulted})), &used), []);
    assert_eq!(judge_field(&new, &ruled(rule, json!({"version": defaulted})), &json!({})), refused);

    let [live, new] = [old, new].map(|spec| crd(&[("v1", spec)]));
    let message = explain(&judge(&live, &new, &[object(used.clone())], &[]), "db", &semver::Version::new(2, 0, 0));
    assert!(message.contains("prod/main may fail the rule") && message.contains("cannot evaluate isSemver()"));
    assert_eq!(judge(&live, &new, &[object(used)], &["^.spec"]), []);
}

#[test]
fn a_rule_that_is_too_costly_for_one_object_is_not_taken_to_hold_for_the_next() {
    let list = json!({"type": "array", "items": {"type": "integer"}});
    let mut ruled = list.clone();
    ruled["x-kubernetes-validations"] = json!([{"rule": "self.all(a, self.exists(b, b >= 0))"}]);
    let objects = [object((0..1000).collect()), object(json!([-1]))];
    assert_eq!(judge(&crd(&[("v1", list)]), &crd(&[("v1", ruled)]), &objects, &[])[0].objects, 2);
}

#[test]
fn the_defaults_of_another_version_are_in_self_but_not_in_old_self() {
    let mut spec = fields(json!({"x": {"type": "integer", "default": 1}}));
    spec["x-kubernetes-validations"] = json!([{"rule": "self.x == oldSelf.x"}]);
    let live = crd(&[("v1", fields(json!({})))]);
    let objects = [object(json!({}))];
    assert_eq!(judge(&live, &crd(&[("v1", spec.clone())]), &objects, &[]), []);
    assert_eq!(judge(&live, &crd(&[("v1", fields(json!({}))), ("v2", spec)]), &objects, &[]).len(), 1);
}

#[test]
fn a_status_refuses_only_for_what_the_api_server_would_not_excuse() {
    let refuses = |change: Value, status: Value| {
        let [mut live, mut new] = [(); 2].map(|()| crd(&[("v1", fields(json!({})))]));
        let mut schema = json!({"type": "object", "properties": {"phase": {"type": "string"}}});
        schema["x-kubernetes-preserve-unknown-fields"] = json!(true);
        live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = schema.clone();
        schema.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        new["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = schema;
        !judge(&live, &new, &[json!({"status": status})], &[]).is_empty()
    };
    let rule = |source: &str| json!({"x-kubernetes-validations": [{"rule": source}]});
    assert!(!refuses(json!({"required": ["phase"]}), json!({})));
    assert!(!refuses(rule("has(self.phase)"), json!({})));
    assert!(refuses(json!({"required": ["phase"]}), json!({"undeclared": 1})));
    assert!(refuses(rule("self.phase != ''"), json!({})));
    assert!(refuses(rule("self != oldSelf"), json!({})));
    let embedded = fields(json!({"pod": {"type": "object", "x-kubernetes-embedded-resource": true}}));
    let pod = |metadata: Value| json!({"pod": {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}});
    assert!(!refuses(embedded.clone(), pod(json!({"odd": "a"}))));
    assert!(refuses(embedded, pod(json!({"creationTimestamp": "today"}))));
    assert!(refuses(fields(json!({"phase": {"type": "string", "format": "byte"}})), json!({"phase": "a b"})));
    assert!(refuses(fields(json!({"phase": {"type": "integer"}})), json!({"phase": "Ready"})));
}

#[test]
fn many_crds_that_drop_their_storage_version_get_one_command() {
    let mut findings: Vec<Finding> = Vec::new();
    for n in 0..10 {
        let mut live = crd(&[("v1", fields(json!({}))), ("v1beta2", fields(json!({})))]);
        live["metadata"]["name"] = json!(format!("kind{n}.example.com"));
        findings.extend(judge(&live, &crd(&[("v1", fields(json!({})))]), &[], &[]));
    }
    assert_eq!(
        explain(&findings, "kafka", &semver::Version::new(2, 0, 0)),
        "CRD kind0.example.com, kind1.example.com, kind2.example.com, and 7 more: version v1beta2 would be dropped but \
         is in status.storedVersions; first run `ratline migrate -e kafka --to v1`"
    );
}

#[test]
fn an_object_that_already_failed_in_that_way_is_no_worse_off() {
    let limit = |most: u8| json!({"type": "array", "items": {"type": "string", "maxLength": most}});
    assert_eq!(judge_field(&limit(3), &limit(2), &json!(["abcd"])), []);
    assert_eq!(judge_field(&limit(3), &limit(2), &json!(["abcd", "abc"])).len(), 1);
}

#[test]
fn storage_moves_safely_only_to_a_schema_or_a_webhook_that_keeps_the_values() {
    let (size, storage) = (fields(json!({"size": {"type": "string"}})), fields(json!({"storage": {"type": "string"}})));
    let live = crd(&[("v1", size.clone())]);
    let mut new = crd(&[("v1", size), ("v2", storage)]);
    let objects = [object(json!({"size": "1Gi"}))];
    let refusals = judge(&live, &new, &objects, &[]);
    assert_eq!(refusals[0].to_string(), "CRD dbs.example.com v1 -> v2: ^.spec.size: prod/main would lose its value");
    assert_eq!(judge(&new, &new, &objects, &[]), []);

    let unconverted = new.clone();
    new["spec"]["conversion"] = json!({"strategy": "Webhook"});
    assert_eq!(judge(&live, &new, &objects, &[]), []);
    assert!(!judge(&new, &unconverted, &objects, &[]).is_empty(), "the webhook was taken away");
}

#[test]
fn a_finding_of_validation_in_a_new_version_warns_until_objects_depend_on_that_version() {
    let sized = fields(json!({"size": {"type": "string"}, "group": {"type": "string"}}));
    let mut strict = fields(json!({"group": {"type": "string"}}));
    strict["required"] = json!(["group"]);
    let live = crd(&[("v1beta2", sized.clone())]);
    let offered = {
        let mut both = crd(&[("v1", strict.clone()), ("v1beta2", sized.clone())]);
        both["status"]["storedVersions"] = json!(["v1beta2"]);
        both
    };
    let (invalid, valid) = ([object(json!({}))], [object(json!({"group": "a"}))]);
    let mut changes = compare(&live, &offered);
    changes.probes[0].inspect(&invalid[0]);
    let Verdict { refusals, notes } = changes.verdict(&Waivers::new(&[]));
    assert_eq!(refusals, []);
    let warnings: Vec<String> = notes.iter().filter(|note| note.warning).map(ToString::to_string).collect();
    assert!(matches!(&warnings[..], [one] if one.contains("v1beta2 -> v1: ^.spec.group: prod/main would fail")));
    let sized_object = [object(json!({"size": "1Gi", "group": "a"}))];
    assert_eq!(judge(&live, &offered, &sized_object, &[])[0].severity, Severity::Loss);

    let stored = crd(&[("v1beta2", sized), ("v1", strict.clone())]);
    let mut unserved = offered.clone();
    unserved["spec"]["versions"][1]["served"] = json!(false);
    let mut migrated = stored.clone();
    migrated["status"]["storedVersions"] = json!(["v1"]);
    let alone = crd(&[("v1", strict)]);
    for (before, after) in
        [(&live, &stored), (&offered, &stored), (&live, &unserved), (&offered, &unserved), (&migrated, &alone)]
    {
        let found: Vec<Severity> = judge(before, after, &invalid, &[]).iter().map(|it| it.severity).collect();
        assert_eq!(found, [Severity::Invalid], "{before} to {after}");
        assert_eq!(judge(before, after, &valid, &[]), [], "{before} to {after}");
    }
}

#[test]
fn a_crd_that_preserves_unknown_fields_keeps_what_its_schema_does_not_declare() {
    let pruning = crd(&[("v1", fields(json!({"db": fields(json!({"size": {"type": "string"}}))})))]);
    let mut keeping = pruning.clone();
    keeping["spec"]["preserveUnknownFields"] = json!(true);
    let mut schemaless = keeping.clone();
    schemaless["spec"]["versions"][0]["schema"] = Value::Null;
    let undeclared = [object(json!({"db": {"size": "1Gi", "password": "a"}}))];
    for live in [&keeping, &schemaless] {
        assert!(compare(live, &pruning).probes[0].is_needed(&Waivers::new(&["spec.other"])));
        let refusals: Vec<String> = judge(live, &pruning, &undeclared, &[]).iter().map(ToString::to_string).collect();
        assert_eq!(refusals, ["CRD dbs.example.com v1: ^.spec.db.password: prod/main would lose its value"]);
        assert_eq!(judge(live, &pruning, &undeclared, &["spec.db.password"]), []);
        assert_eq!(judge(live, &pruning, &[object(json!({"db": {"size": "1Gi"}}))], &[]), []);
        assert_eq!(judge(live, &keeping, &undeclared, &[]), []);
    }

    let mut typed = crd(&[("v1", fields(json!({"db": fields(json!({"password": {"type": "integer"}}))})))]);
    typed["spec"]["preserveUnknownFields"] = json!(true);
    let found: Vec<Severity> = judge(&keeping, &typed, &undeclared, &[]).iter().map(|it| it.severity).collect();
    assert_eq!(found, [Severity::Invalid]);
}

#[test]
fn what_cannot_be_checked_does_not_pass_by_being_negated() {
    let string = json!({"type": "string"});
    let isbn = json!({"format": "isbn"});
    for (keyword, parts, is_refused) in [
        ("not", isbn.clone(), true),
        ("oneOf", json!([isbn, {"minLength": 1}]), true),
        ("anyOf", json!([isbn, {"minLength": 1}]), false),
    ] {
        let new = json!({"type": "string", keyword: parts});
        assert_eq!(judge_field(&string, &new, &json!("a")).len(), usize::from(is_refused), "{keyword}");
    }
}

#[test]
fn a_stored_version_that_is_not_served_cannot_be_vouched_for() {
    let (size, empty) = (fields(json!({"size": {"type": "string"}})), fields(json!({})));
    let mut live = crd(&[("v1", size), ("v2", empty.clone())]);
    let mut new = crd(&[("v1", empty.clone()), ("v2", empty)]);
    live["spec"]["versions"][0]["served"] = json!(false);
    new["spec"]["versions"][0]["served"] = json!(false);
    assert_eq!(judge(&live, &new, &[], &[]), []);
    assert_eq!(judge(&live, &new, &[object(json!({}))], &[])[0].severity, Severity::Unchecked);
    live["status"]["storedVersions"] = json!(["v2"]);
    assert!(compare(&live, &new).probes.is_empty());
}

#[test]
fn no_waiver_excuses_a_new_scope_or_a_dropped_storage_version() {
    let live = crd(&[("v1", fields(json!({}))), ("v2", fields(json!({})))]);
    let mut new = crd(&[("v1", fields(json!({})))]);
    new["spec"]["scope"] = json!("Cluster");
    let message = explain(&judge(&live, &new, &[], &["^"]), "db", &semver::Version::new(2, 0, 0));
    assert!(message.contains("scope") && message.contains("`ratline migrate -e db --to v1`"), "{message}");
    assert!(!message.contains("waive"), "{message}");
}

#[test]
fn the_offered_waivers_excuse_the_findings_and_the_message_fits_a_condition() {
    for (count, length) in [(3, 5), (3, 5000), (2000, 150)] {
        let names = (0..count)
            .map(|n| format!("{}{n}", "字\u{202e}".chars().take(length / 100 + 1).collect::<String>().repeat(length)));
        let names: Vec<String> = names.collect();
        let schema: Value = names.iter().map(|name| (name.clone(), json!({"type": "integer"}))).collect();
        let objects = [object(names.iter().map(|name| (name.clone(), json!(1))).collect())];
        let (live, new) = (crd(&[("v1", fields(schema))]), crd(&[("v1", fields(json!({})))]));
        let refusals = judge(&live, &new, &objects, &[]);
        assert_eq!(refusals.len(), count);
        let message = explain(&refusals, "db", &semver::Version::new(2, 0, 0));
        assert_eq!(message.contains("wider than these findings"), length != 5);
        assert!(message.len() < 24_000 && message.contains("prod/main") && !message.contains('\u{202e}'));
        let offered: Vec<Value> = serde_json::from_str(message.split_once("waive: ").unwrap().1).unwrap();
        let offered: Vec<&str> = offered.iter().map(|waiver| waiver["path"].as_str().unwrap()).collect();
        assert_eq!(offered.len(), if length == 5 { 3 } else { 1 });
        assert_eq!(judge(&live, &new, &objects, &offered), []);
    }
}

fn random_schema(rng: &mut fastrand::Rng, depth: u8) -> Value {
    let mut schema = match rng.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => json!({"type": "string", "maxLength": rng.choice([None, Some(1), Some(2)])}),
        1 => json!({"type": "integer", "minimum": rng.choice([None, Some(0), Some(1)])}),
        2 => json!({"x-kubernetes-int-or-string": true}),
        3 => json!({"type": "array", "items": random_schema(rng, depth - 1)}),
        4 => json!({"type": "object", "additionalProperties": random_schema(rng, depth - 1)}),
        _ => fields(["a", "b"][..rng.usize(..3)].iter().map(|name| (*name, random_schema(rng, depth - 1))).collect()),
    };
    schema["nullable"] = json!(rng.u8(..4) == 0);
    schema["x-kubernetes-preserve-unknown-fields"] = json!(rng.u8(..4) == 0);
    schema
}

fn random_value(rng: &mut fastrand::Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => json!("é".repeat(rng.usize(..4))),
        1 => json!(rng.i8(-1..2)),
        2 => json!(null),
        3 => json!([random_value(rng, depth - 1)]),
        _ => json!({rng.choice(["a", "b", "c"]).unwrap(): random_value(rng, depth - 1)}),
    }
}

#[test]
fn a_change_with_no_suspect_hurts_no_object() {
    let mut rng = fastrand::Rng::with_seed(7);
    let faults = |schema: &Value, value: &mut Value| {
        let mut count = 0;
        coerce::coerce(value, Place::root(Schema(schema), false), &path::Trail::Root, &mut |_, _| count += 1);
        let mut invalid = 0;
        validate::validate(value, Schema(schema), &mut Default::default(), &path::Trail::Root, &mut |_, _, _| {
            invalid += 1
        });
        (count, invalid)
    };
    let mut tried = 0;
    for _ in 0..8000 {
        let [old, new] = [(); 2].map(|()| fields(json!({"x": random_schema(&mut rng, 2)})));
        if diff::diff(Place::root(Schema(&old), false), Place::root(Schema(&new), false))
            .iter()
            .any(|difference| difference.hurts)
        {
            continue;
        }
        for _ in 0..30 {
            let mut value = json!({"x": random_value(&mut rng, 3)});
            if faults(&old, &mut value).1 == 0 {
                assert_eq!(faults(&new, &mut value.clone()), (0, 0), "{old}\n{new}\n{value}");
                tried += 1;
            }
        }
    }
    assert!(tried > 1000, "{tried}");
}
