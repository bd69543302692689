//! Upgrades that change a CRD: refused if they would hurt this cluster's objects, and only then.

use serde_json::{Value, json};

use crate::rig::{Bundle, Scene, items};

fn without_colour(bundle: Bundle) -> Bundle {
    bundle.spec_schema(json!({"size": {"type": "integer"}}))
}

fn safety(settings: Value) -> Value {
    json!({"install": {"preflight": {"crdUpgradeSafety": settings}}})
}

/// The waivers that a message offers for pasting.
fn offered(message: &str) -> Value {
    let (_, list) = message.split_once("waive: ").expect(message);
    serde_json::Deserializer::from_str(list).into_iter().next().unwrap().unwrap()
}

#[test]
fn a_removed_field_refuses_only_while_an_object_uses_it() {
    let scene = Scene::shared();
    scene.publish(vec![scene.bundle("1.0.0"), without_colour(scene.bundle("1.1.0").replaces("1.0.0"))]);
    let extension = scene.install_at("1.0.0");
    // More than a page, with the one that matters last.
    (0..205).for_each(|n| drop(scene.widget("v1", &format!("plain-{n}"), json!({"size": n}))));
    scene.widget("v1", "red", json!({"size": 1, "colour": "red"}));
    let crd = scene.object("CustomResourceDefinition", &scene.crd_name());

    extension.pin("1.1.0");
    let refusal = extension.says("Progressing", &format!("^.spec.colour: {} would lose", scene.within("red")));
    assert_eq!(
        offered(&refusal.message),
        json!([{"crd": scene.crd_name(), "path": "^.spec.colour", "version": "1.1.0"}])
    );
    assert_eq!(scene.object("CustomResourceDefinition", &scene.crd_name()), crd);
    assert_eq!(scene.deployed().as_deref(), Some("1.0.0"));

    scene.widget("v1", "red", json!({"size": 1}));
    extension.reaches("1.1.0");
}

#[test]
fn a_waiver_excuses_its_own_path_and_enforcement_none_excuses_all() {
    let scene = Scene::shared();
    let small = scene.bundle("1.2.0").replaces("1.1.0").spec_schema(json!({"size": {"type": "integer", "maximum": 3}}));
    scene.publish(vec![scene.bundle("1.0.0"), without_colour(scene.bundle("1.1.0").replaces("1.0.0")), small]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "big", json!({"size": 9, "colour": "red"}));

    extension.edit(safety(json!({"waive": [
        {"crd": scene.crd_name(), "path": "spec.col"},
        {"crd": "others.example.com", "path": "spec"},
        {"crd": scene.crd_name(), "path": "spec", "version": "1.2.0"},
    ]})));
    extension.pin("1.2.0");
    let refusal = extension.says("Progressing", "^.spec.colour");
    extension.edit(safety(json!({"waive": offered(&refusal.message)})));
    extension.says("Progressing", "would fail validation: maximum is 3");
    assert_eq!(extension.installed().as_deref(), Some("1.1.0"));

    extension.edit(safety(json!({"enforcement": "None"})));
    extension.reaches("1.2.0");
}

#[test]
fn objects_behind_a_webhook_that_is_down_are_not_taken_for_none() {
    let scene = Scene::shared();
    let converted = |version| scene.bundle(version).crd_versions(&["v1beta1", "v1"]).webhook("convert");
    scene.publish(vec![converted("1.0.0"), without_colour(converted("1.1.0").replaces("1.0.0"))]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "plain", json!({"size": 1}));

    extension.pin("1.1.0");
    let refusal =
        extension.says("Progressing", "v1beta1: ^.spec.colour: is removed, and the objects cannot be checked");
    extension.edit(safety(json!({"waive": offered(&refusal.message)})));
    extension.reaches("1.1.0");
    scene.delete(&scene.widget_kind("v1"), &scene.within("plain"));
}

#[test]
fn two_thousand_findings_make_a_readable_status() {
    let scene = Scene::shared();
    let names: Vec<String> = (0..2000).map(|n| format!("{}{n}", "設定値".repeat(12))).collect();
    let schema = names.iter().map(|name| (name.clone(), json!({"type": "integer"}))).collect();
    scene.publish(vec![scene.bundle("1.0.0").spec_schema(schema), scene.bundle("1.1.0").replaces("1.0.0")]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "wide", names.iter().map(|name| (name.clone(), json!(1))).collect());

    extension.pin("1.1.0");
    let refusal = extension.says("Progressing", "and 1990 more");
    assert!(refusal.message.len() < 4096 && refusal.message.contains(&names[0]), "{}", refusal.message);
    extension.edit(safety(json!({"waive": offered(&refusal.message)})));
    extension.reaches("1.1.0");
}

#[test]
fn a_hop_that_drops_a_stored_version_migrates_its_objects_first() {
    let scene = Scene::shared();
    scene.publish(vec![
        scene.bundle("1.0.0").crd_versions(&["v1beta1"]),
        scene.bundle("1.1.0").replaces("1.0.0").crd_versions(&["v1beta1", "v1"]),
        scene.bundle("1.2.0").replaces("1.1.0").crd_versions(&["v1"]),
    ]);
    let extension = scene.install_at("1.0.0");
    let before = scene.widget("v1beta1", "old", json!({"size": 1}));

    extension.pin("1.2.0");
    extension.reaches("1.2.0");
    assert_eq!(scene.object("CustomResourceDefinition", &scene.crd_name())["status"]["storedVersions"], json!(["v1"]));
    let after = scene.object(&scene.widget_kind("v1"), &scene.within("old"));
    assert_eq!((&after["metadata"]["uid"], &after["spec"]), (&before["metadata"]["uid"], &before["spec"]));
}

#[test]
fn a_new_rule_refuses_while_an_object_breaks_it_or_ratline_cannot_tell() {
    let scene = Scene::shared();
    let rules = json!([{"rule": "self.spec.size < 5"}, {"rule": "'%d'.format([self.spec.size]) != '0'"}]);
    let ruled = scene.bundle("1.1.0").replaces("1.0.0").edit_crd(|crd| {
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"] = rules;
    });
    scene.publish(vec![scene.bundle("1.0.0"), ruled]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "big", json!({"size": 7}));

    extension.pin("1.1.0");
    extension.says("Progressing", &format!("{} would fail the rule `self.spec.size < 5`", scene.within("big")));
    scene.widget("v1", "big", json!({"size": 4}));
    let refusal = extension.says("Progressing", "ratline cannot evaluate format()");
    crate::rig::until("only that to remain", || !extension.says("Progressing", "format()").message.contains("< 5"));
    assert_eq!(scene.deployed().as_deref(), Some("1.0.0"));
    extension.edit(safety(json!({"waive": offered(&refusal.message)})));
    extension.reaches("1.1.0");
}

#[test]
fn a_new_version_that_objects_do_not_suit_yet_is_served_but_not_stored() {
    let scene = Scene::shared();
    let with_v1 = |bundle: Bundle, is_stored: bool| {
        bundle.crd_versions(&["v1beta1", "v1"]).edit_crd(|crd| {
            let versions = &mut crd["spec"]["versions"];
            versions[0]["storage"] = json!(!is_stored);
            versions[1]["storage"] = json!(is_stored);
            versions[1]["schema"]["openAPIV3Schema"]["properties"]["spec"]["required"] = json!(["colour"]);
        })
    };
    scene.publish(vec![
        scene.bundle("1.0.0").crd_versions(&["v1beta1"]),
        with_v1(scene.bundle("1.1.0").replaces("1.0.0"), false),
        with_v1(scene.bundle("1.2.0").replaces("1.1.0"), true),
    ]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1beta1", "plain", json!({"size": 1}));

    extension.pin("1.2.0");
    let finding = format!("v1beta1 -> v1: ^.spec.colour: {} would fail validation", scene.within("plain"));
    extension.says("Progressing", &finding);
    assert_eq!(extension.installed().as_deref(), Some("1.1.0"));
    crate::rig::until("a warning", || extension.events().concat().contains("which will refuse a hop that stores"));
    scene.widget("v1beta1", "plain", json!({"size": 1, "colour": "red"}));
    extension.reaches("1.2.0");
}

#[test]
fn a_newly_required_status_field_holds_nothing_back() {
    let scene = Scene::shared();
    let with_status = |bundle: Bundle, required: Value| {
        let status = json!({"type": "object", "required": required, "properties": {"phase": {"type": "string"}}});
        bundle.edit_crd(|crd| crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status)
    };
    let next = with_status(scene.bundle("1.1.0").replaces("1.0.0"), json!(["phase"]));
    scene.publish(vec![with_status(scene.bundle("1.0.0"), json!([])), next]);
    let extension = scene.install_at("1.0.0");
    scene.widget("v1", "w", json!({"size": 1}));
    scene.patch(&scene.widget_kind("v1"), &scene.within("w"), json!({"status": {}}));
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
}

/// The API server is the judge: what it accepts under a new schema, the check must let pass, and nothing else.
#[test]
fn the_check_agrees_with_the_api_server() {
    use ratline::decide::check::crd::{Waivers, compare};

    let string = |more: Value| {
        let mut schema = json!({"type": "string"});
        crate::rig::merge(&mut schema, more);
        schema
    };
    let pair =
        json!({"type": "object", "properties": {"a": {"type": "string", "default": "x"}, "b": {"type": "string"}}});
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut schemas = vec![
        json!({"type": "integer", "minimum": 1, "exclusiveMinimum": true}),
        json!({"type": "number", "multipleOf": 2, "maximum": 2}),
        json!({"x-kubernetes-int-or-string": true, "pattern": r"^\d+%$"}),
        string(json!({"nullable": true, "maxLength": 2})),
        string(json!({"enum": ["a", "90"]})),
        json!({"type": "array", "x-kubernetes-list-type": "set", "items": {"type": "string"}}),
        json!({"type": "array", "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"], "items": pair}),
        json!({"type": "object", "additionalProperties": true}),
        json!({"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": 1}),
        json!({"type": "object", "required": ["a"], "properties": pair["properties"]}),
        json!({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}], "properties": pair["properties"]}),
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": {"a": pair}}),
        json!({"type": "object", "x-kubernetes-embedded-resource": true, "properties": {"b": open}}),
    ];
    let formats =
        ["date-time", "date", "duration", "byte", "uri", "email", "hostname", "ipv4", "cidr", "mac", "unknown"];
    schemas.extend(formats.map(|format| string(json!({"format": format}))));
    #[rustfmt::skip]
    let values = json!([
        null, true, 1, 2, 1.5, 2.25, "", "a", "éé", "90", "١%", "5%", "1h30m", "2 days", "2024-02-29", "2024-02-29T10:00:00Z",
        "YQ==", "/path", "https://example.com", "a@example.com", "db.example.com", "db-1", "10.0.0.1", "10.0.0.0/8",
        [], ["a", "b"], ["a", "a"], [{}, {"a": "x"}], [{}, {"a": "y"}], [{"c": 1}],
        {}, {"b": "1"}, {"a": "1", "b": "2"}, {"a": {"c": 1}}, {"a": {"b": "1"}, "z": 1}, {"a": null},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "b": {"c": 1}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"odd": "p"}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": {"port": 9090}}},
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": {"port": "9090"}}},
        "http://a b", "00:00:5e:00:53:01", "00:00:5e:00:53:01:02", "00-00:5e:00:53:01", "10.0.0.0/+8", "a..b@example.com",
    ]);

    let scene = Scene::on(&crate::rig::Cluster::shared());
    let named = schemas.iter().enumerate().map(|(n, schema)| (format!("f{n}"), schema.clone()));
    let new = scene.bundle("1.0.0").spec_schema(named.collect()).crd;
    let mut live = new.clone();
    live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = open;
    scene.define(&new);
    let path = scene.path(&scene.widget_kind("v1"), &scene.within("")).unwrap() + "?dryRun=All";
    let mut disagreements = Vec::new();
    for (n, schema) in schemas.iter().enumerate() {
        // The API server lets a list pass for a string that has a format. No operator could read that.
        for value in items(&values).iter().filter(|value| !(value.is_array() && schema["format"].is_string())) {
            let api_version = format!("{}.example.com/v1", scene.name);
            let widget = json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": "w"}, "spec": {format!("f{n}"): value}});
            let stored = scene.request(reqwest::Method::POST, &path, Some(("application/json", &widget)));
            let intact = stored.is_ok_and(|stored| holds(&stored["spec"], &widget["spec"]));
            let mut changes = compare(&live, &new);
            changes.probes[0].inspect(&widget);
            if changes.verdict(&Waivers::new(&[])).refusals.is_empty() != intact {
                disagreements.push(format!("{value} under {schema}: intact is {intact}"));
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

/// Whether `stored` is `sent` but for defaults.
pub fn holds(stored: &Value, sent: &Value) -> bool {
    match sent {
        Value::Object(fields) => fields.iter().all(|(name, sent)| stored.get(name).is_some_and(|it| holds(it, sent))),
        Value::Array(sent) => items(stored).iter().zip(sent).all(|(stored, sent)| holds(stored, sent)),
        _ => stored == sent,
    }
}

mod corpus {
    use std::collections::{BTreeMap, BTreeSet};
    use std::path::{Path, PathBuf};

    use ratline::decide::base::limits::Limits;
    use ratline::decide::base::version::Version;
    use ratline::decide::base::{cel, document};
    use ratline::decide::bundle::{Bundle, Config};
    use ratline::decide::check::crd::{Crd, Severity, compare};

    use super::*;
    use crate::rig::{corpus, read_files};

    fn crds(dir: &Path) -> Vec<Value> {
        let bundle = Bundle::parse(&read_files(dir), &Limits::DEFAULT).unwrap();
        let config = Config::parse(None).unwrap();
        let watch = bundle.watch_scope(&config, "operators", None).unwrap();
        let mut objects = bundle.render("operators", &watch, &config).unwrap().objects;
        objects.retain(|object| object["kind"] == "CustomResourceDefinition");
        objects
    }

    /// The worst finding of each hop, on a cluster that has been through the hops before it.
    fn hops(package: &Path) -> Vec<(String, Severity)> {
        let name = |dir: &Path| dir.file_name().unwrap().to_string_lossy().into_owned();
        let mut chain: Vec<PathBuf> = corpus::folders(package);
        // argocd-operator's first bundles have v1beta1 CRDs, and nothing replaces these two.
        let aside = |version: &str| version.starts_with("0.0.") || ["0.10.2", "0.11.1"].contains(&version);
        chain.retain(|dir| !aside(&name(dir)));
        chain.sort_by_key(|dir| name(dir).parse::<Version>().unwrap());
        let mut cluster: BTreeMap<String, Value> = BTreeMap::new();
        let mut hop = |dir: &PathBuf| {
            let mut worst = Severity::Note;
            for mut new in crds(dir) {
                let mut stored = Vec::new();
                if let Some(live) = cluster.get(Crd(&new).name()) {
                    let findings = compare(live, &new).findings();
                    worst = findings.first().map_or(worst, |finding| worst.min(finding.severity));
                    let kept = |version: &&str| items(&new["spec"]["versions"]).iter().any(|it| it["name"] == *version);
                    stored = Crd(live).stored().into_iter().filter(kept).map(str::to_owned).collect();
                }
                new["status"] = json!({"storedVersions": stored});
                cluster.insert(Crd(&new).name().to_owned(), new);
            }
            (format!("{} {}", name(package), name(dir)), worst)
        };
        chain.iter().map(&mut hop).collect::<Vec<_>>().split_off(1)
    }

    fn rules_in(value: &Value, found: &mut BTreeSet<String>) {
        found.extend(items(&value["x-kubernetes-validations"]).iter().map(|rule| crate::rig::text(&rule["rule"])));
        let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
        fields.chain(items(value)).for_each(|inner| rules_in(inner, found));
    }

    #[test]
    #[ignore = "parses every CRD of the corpus that has a rule, for a figure in the docs"]
    fn all_real_rules_can_be_evaluated() {
        let mut rules: BTreeSet<String> = BTreeSet::new();
        for archive in ["argocd-operator", "bundles", "chains"] {
            let mut files: Vec<Vec<u8>> = read_files(&corpus::dir(archive)).into_values().collect();
            files.retain(|bytes| memchr::memmem::find(bytes, b"x-kubernetes-validations").is_some());
            for bytes in BTreeSet::from_iter(files) {
                document::parse(&bytes, &Limits::DEFAULT).iter().flatten().for_each(|it| rules_in(it, &mut rules));
            }
        }
        let gaps: Vec<cel::Error> = rules.iter().filter_map(|rule| cel::Expression::compile(rule).err()).collect();
        assert_eq!((rules.len(), gaps), (450, Vec::new()));
    }

    #[test]
    fn most_real_hops_pass_without_a_look_at_the_objects() {
        let packages = corpus::folders(&corpus::dir("chains")).into_iter().chain([corpus::dir("argocd-operator")]);
        let hops: Vec<(String, Severity)> = packages.flat_map(|package| hops(&package)).collect();
        let with = |severity| hops.iter().filter(|hop| hop.1 == severity).map(|hop| hop.0.as_str()).collect::<Vec<_>>();
        assert_eq!(with(Severity::Impossible), ["strimzi-kafka-operator 1.0.0"]);
        assert_eq!(
            (with(Severity::Note).len(), with(Severity::Suspect).len()),
            (49, 18),
            "{:#?}",
            with(Severity::Suspect)
        );
    }
}
