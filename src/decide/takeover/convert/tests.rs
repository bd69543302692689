use serde_json::json;

use super::*;
use crate::decide::base::document;
use crate::decide::base::limits::Limits;

fn read(yaml: &str) -> Vec<Value> {
    document::parse(yaml.as_bytes(), &Limits::DEFAULT).unwrap()
}

fn convert(yaml: &str) -> Result<Converted<Vec<Value>>, Error> {
    all(read(yaml), None)
}

fn old(api_version: &str, kind: &str, namespace: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: db, namespace: {namespace}}}\nspec: {spec}\n"
    )
}

fn v0(kind: &str, spec: &str) -> String {
    old("operators.coreos.com/v1alpha1", kind, "ops", spec)
}

fn alpha(kind: &str, spec: &str) -> String {
    old("olm.operatorframework.io/v1alpha1", kind, "", spec)
}

#[test]
fn a_subscription_keeps_channel_approval_scope_and_config() {
    let input = v0(
        "Subscription",
        "{name: pg, channel: stable, source: hub, sourceNamespace: olm, installPlanApproval: Manual, \
          startingCSV: pg-2.v1.2.3-rc.1, config: {env: [{name: A, value: b}], selector: {matchLabels: {a: b}}}}",
    ) + &v0(
        "OperatorGroup",
        "{targetNamespaces: [apps], serviceAccountName: installer, upgradeStrategy: TechPreviewUnsafeFailForward}",
    );
    let Converted { output, warnings } = convert(&input).unwrap();
    let expected = "
        apiVersion: olm.operatorframework.io/v1
        kind: ClusterExtension
        metadata: {name: db}
        spec:
          namespace: ops
          serviceAccount: {name: installer}
          source:
            sourceType: Catalog
            catalog:
              packageName: pg
              channels: [stable]
              version: 1.2.3-rc.1
              selector: {matchLabels: {olm.operatorframework.io/metadata.name: hub}}
          upgrade: {approval: Manual, approvedVersion: 1.2.3-rc.1, onFailure: Continue}
          config: {configType: Inline, inline: {watchNamespace: apps, deploymentConfig: {env: [{name: A, value: b}]}}}";
    assert_eq!(output, read(expected));
    assert!(warnings[0].contains("spec.startingCSV became a pin"), "{warnings:?}");
    assert_eq!(warnings[1..], ["Subscription ops/db: no equal, so left out: spec.config.selector.matchLabels.a"]);
}

#[test]
fn a_scope_that_would_widen_is_refused() {
    let with = |group: &str| convert(&(v0("OperatorGroup", group) + &v0("Subscription", "{name: pg, channel: a}")));
    for everywhere in ["{}", "{selector: {}}", "{selector: {matchLabels: {}}}"] {
        assert_eq!(with(everywhere).unwrap().output[0]["spec"].get("config"), None);
    }
    for narrow in ["{selector: {matchLabels: {a: b}}}", "{selector: {matchLabels: {a: ''}}}", "{targetNamespaces: a}"] {
        assert!(with(narrow).unwrap_err().to_string().contains("spec.targetNamespaces"), "{narrow}");
    }
    let named = with("{selector: {matchLabels: {a: b}}, targetNamespaces: [a]}").unwrap();
    assert_eq!(named.output[0]["spec"]["config"]["inline"], json!({"watchNamespace": "a"}));
}

#[test]
fn several_target_namespaces_are_carried_over() {
    let input = v0("OperatorGroup", "{targetNamespaces: [a, b]}") + &v0("Subscription", "{name: pg, channel: a}");
    let Converted { output, warnings } = convert(&input).unwrap();
    assert_eq!((&output[0]["spec"]["config"]["inline"], warnings.len()), (&json!({"watchNamespaces": ["a", "b"]}), 0));
}

#[test]
fn every_shape_of_an_alpha_extension_gives_the_same() {
    let expected = read(
        "{namespace: ops, serviceAccount: {name: sa}, install: {preflight: {crdUpgradeSafety: {enforcement: None}}},
          source: {sourceType: Catalog,
                   catalog: {packageName: pg, version: 1.x, channels: [a], upgradeConstraintPolicy: SelfCertified}}}",
    );
    for spec in [
        "{packageName: pg, version: 1.x, channel: a, upgradeConstraintPolicy: Ignore, installNamespace: ops, \
          serviceAccount: {name: sa}, preflight: {crdUpgradeSafety: {disabled: true}}}",
        "{source: {sourceType: Catalog, catalog: {packageName: pg, version: 1.x, channels: [a], selector: {}, \
          upgradeConstraintPolicy: SelfCertified}}, \
          install: {namespace: ops, serviceAccount: {name: sa}, preflight: {crdUpgradeSafety: {policy: Disabled}}}}",
    ] {
        let converted = convert(&alpha("ClusterExtension", spec)).unwrap();
        assert_eq!((&converted.output[0]["spec"], converted.warnings.len()), (&expected[0], 0), "{spec}");
    }
}

#[test]
fn catalogs_get_a_tag_or_a_digest_and_whole_minutes() {
    let digest = format!("sha256:{}", "ab".repeat(32));
    for (image, interval, reference, minutes, warnings) in [
        ("r.io/a:v1", "1h30m", "r.io/a:v1", json!(90), 0),
        ("r.io:5000/a", "30m0s", "r.io:5000/a:latest", json!(30), 0),
        ("r.io/a:v1", "90s", "r.io/a:v1", json!(2), 1),
        ("r.io/a:v1", "0s", "r.io/a:v1", json!(null), 1),
        (&format!("r.io/a:v1@{digest}"), "10m", &format!("r.io/a@{digest}"), json!(null), 1),
    ] {
        let poll = format!("updateStrategy: {{registryPoll: {{interval: {interval}}}}}");
        for input in [
            v0("CatalogSource", &format!("{{sourceType: grpc, image: '{image}', priority: -1, {poll}}}")),
            alpha(
                "ClusterCatalog",
                &format!(
                    "{{priority: -1, source: {{type: image, image: {{ref: '{image}', pollInterval: {interval}}}}}}}"
                ),
            ),
        ] {
            let converted = convert(&input).unwrap();
            let (spec, image) = (&converted.output[0]["spec"], &converted.output[0]["spec"]["source"]["image"]);
            assert_eq!((&image["ref"], &image["pollIntervalMinutes"]), (&json!(reference), &minutes), "{input}");
            assert_eq!((&spec["priority"], converted.warnings.len()), (&json!(-1), warnings), "{input}");
        }
    }
}

#[test]
fn a_list_from_kubectl_loses_what_the_cluster_added_and_other_kinds_pass() {
    let list = "
        apiVersion: v1
        kind: List
        items:
        - {apiVersion: v1, kind: Namespace, metadata: {name: ops}}
        - apiVersion: operators.coreos.com/v1alpha1
          kind: Subscription
          metadata: {name: db, uid: '1', labels: {team: a, operators.coreos.com/pg.ops: ''}}
          spec: {name: pg, installPlanApproval: Manual, startingCSV: pg.v1.0.0}
          status: {installedCSV: pg.v1.1.0}";
    let output = all(read(list), Some("ops")).unwrap().output;
    assert_eq!(output[0], read(list)[0]["items"][0]);
    assert_eq!(output[1]["metadata"], json!({"name": "db", "labels": {"team": "a"}}));
    assert_eq!(output[1]["spec"]["namespace"], "ops");
    assert_eq!(output[1]["spec"]["upgrade"]["approvedVersion"], "1.1.0");
}

#[test]
fn what_the_api_server_would_refuse_is_a_warning() {
    let extension = |spec: &str| alpha("ClusterExtension", &format!("{{installNamespace: ops, {spec}}}"));
    for (input, words) in [
        (extension("packageName: Pg"), "spec.source.catalog.packageName: packageName must be"),
        (extension("packageName: pg, version: newest"), "spec.source.catalog.version: invalid version"),
        (extension("packageName: pg").replace("name: db", &format!("name: {}", "a".repeat(64))), "63 characters"),
        (v0("CatalogSource", "{image: 'index:v1'}"), "spec.source.image.ref: a valid name"),
    ] {
        let warnings = convert(&input).unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{warnings:?}");
    }
}

#[test]
fn what_cannot_be_converted_is_named() {
    let elsewhere = old("operators.coreos.com/v1alpha1", "Subscription", "other", "{name: pg}");
    for (input, words) in [
        (v0("Subscription", "{name: pg}") + &elsewhere, "would both be ClusterExtension db"),
        (v0("Subscription", "{channel: a}"), "Subscription ops/db: it names no package"),
        (v0("Subscription", "{name: pg, channel: 4.10}"), "channels[0]: invalid type"),
        (v0("Subscription", "{name: pg, installPlanApproval: manual}"), "write Automatic or Manual"),
        (v0("Subscription", "{name: pg, config: {env: [{nam: a}]}}"), "unknown field \"nam\""),
        (v0("Subscription", "{name: pg}") + &v0("OperatorGroup", "{}").repeat(2), "several OperatorGroups"),
        (alpha("ClusterExtension", "{packageName: pg}"), "pass --namespace"),
        (alpha("ClusterCatalog", "{source: {image: {ref: r.io/a, pollInterval: 1d}}}"), "not a duration"),
        ("a: b".to_owned(), "document 1: not a Kubernetes object"),
    ] {
        let message = convert(&input).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_subscription_inside_another_object_is_a_warning() {
    let inner = "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: a}}";
    for (spec, place) in [
        (
            format!("{{object-templates: [{{objectDefinition: {inner}}}]}}"),
            Some("spec.object-templates[0].objectDefinition"),
        ),
        (format!("{{object-templates-raw: '{inner}'}}"), Some("spec.object-templates-raw")),
        ("{a: {kind: OperatorPolicy, spec: {subscription: {name: a}}}}".to_owned(), Some("spec.a.spec.subscription")),
        ("{ref: {apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, name: a}}".to_owned(), None),
        (format!("{{a: {}}}", inner.replace("operators.coreos.com", "messaging.knative.dev")), None),
    ] {
        let input = old("policy.open-cluster-management.io/v1", "ConfigurationPolicy", "ops", &spec);
        let Converted { output, warnings } = convert(&input).unwrap();
        let expected =
            place.map(|it| format!("ConfigurationPolicy ops/db: the Subscription nested at {it} is not converted"));
        assert_eq!(warnings.first().and_then(|it| it.split(';').next()), expected.as_deref());
        assert_eq!(output, read(&input));
    }
}

#[test]
fn two_extensions_of_one_package_collide_unless_they_watch_apart() {
    for (first, second, collide) in
        [("[]", "[]", true), ("[a]", "[]", true), ("[a, b]", "[b, c]", true), ("[a]", "[b]", false)]
    {
        let extension = |watched: &str| {
            alpha(
                "ClusterExtension",
                &format!("{{packageName: pg, installNamespace: ops, watchNamespaces: {watched}}}"),
            )
        };
        let warnings =
            convert(&(extension(first) + &extension(second).replace("name: db", "name: two"))).unwrap().warnings;
        let warns =
            warnings.iter().any(|it| it.starts_with("ClusterExtension two would collide with ClusterExtension db"));
        assert_eq!(warns, collide, "{first} and {second}: {warnings:?}");
    }
}
