//! `ratline render` and `ratline convert`, as a user runs them.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rig::{Bundle, Cluster, Image, items, output, ratline, write_files};

fn file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn render(bundle: impl AsRef<Path>, namespace: &str) -> Command {
    let mut command = ratline();
    command.arg("render").arg(bundle.as_ref()).args(["--namespace", namespace]);
    command
}

fn documents(yaml: &str) -> Vec<Value> {
    serde_yaml::Deserializer::from_str(yaml).map(|document| Value::deserialize(document).unwrap()).collect()
}

#[test]
fn a_folder_and_its_image_give_the_same_objects_in_yaml_and_json() {
    let (files, dir) = (Bundle::sample("rendered", "1.0.0").webhook("validate").files(), tempfile::tempdir().unwrap());
    write_files(dir.path(), &files);
    let registry = &Cluster::shared().registry;
    registry.push("rendered/bundle:v1", &Image::of(&files));

    let yaml = output(&mut render(dir.path(), "ops"));
    let mut pull = render(format!("{}/rendered/bundle:v1", registry.address), "ops");
    let list: Value = serde_json::from_str(&output(pull.args(["--plain-http", &registry.address, "-ojson"]))).unwrap();
    assert_eq!(list, json!({"apiVersion": "v1", "kind": "List", "items": documents(&yaml)}));
    assert_eq!(items(&list["items"]).last().unwrap()["kind"], "ValidatingWebhookConfiguration");
    assert!(!yaml.contains("caBundle") && !yaml.contains("kind: Secret"));
}

#[test]
fn bad_input_prints_its_cause_and_no_objects() {
    let sample = || Bundle::sample("rendered", "1.0.0");
    let cel = "properties: [{type: olm.constraint, value: {cel: {rule: 'true'}}}]";
    for (bundle, namespace, config, words) in [
        (sample().file("manifests/a.yaml", "a: ["), "ops", "", "manifests/a.yaml: line "),
        (sample().file("metadata/properties.yaml", cel), "ops", "", "a cel constraint is not supported"),
        (sample(), "Ops", "", "lower-case"),
        (sample(), "ops", "watchNamespace: apps", "unknown field \"watchNamespace\""),
        (sample(), "ops", "inline: {}", "unknown field \"inline\""),
        (sample(), "ops", "a: 1\n---\nb: 2", "it has 2 documents"),
    ] {
        let (dir, config) = (tempfile::tempdir().unwrap(), file(config));
        write_files(dir.path(), &bundle.files());
        let result = render(dir.path(), namespace).arg("--config").arg(config.path()).output().unwrap();
        let message = String::from_utf8_lossy(&result.stderr);
        assert!(!result.status.success() && result.stdout.is_empty() && message.contains(words), "{message}");
    }
}

#[test]
fn the_api_server_accepts_what_convert_prints() {
    let v0 = file(
        "{apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: converted-a}, spec: {
           name: pg, channel: stable, source: hub, installPlanApproval: Manual, startingCSV: pg.v1.2.3,
           config: {nodeSelector: {a: b}}}}\n---\n\
         {apiVersion: operators.coreos.com/v1alpha1, kind: CatalogSource, metadata: {name: converted-b}, spec: {
           image: example.com/hub, updateStrategy: {registryPoll: {interval: 45m}}}}",
    );
    let alpha = file(
        "{apiVersion: olm.operatorframework.io/v1alpha1, kind: ClusterExtension, metadata: {name: converted-c}, spec: {
           packageName: pg, channel: stable, preflight: {crdUpgradeSafety: {disabled: true}}}}",
    );
    let converted = file(&output(ratline().args(["convert", "-n", "ops"]).arg(v0.path()).arg(alpha.path())));
    let cluster = Cluster::shared();
    cluster.prepare();
    let created = cluster.kubectl(&["create", "--dry-run=server", "-oname", "-f", converted.path().to_str().unwrap()]);
    assert_eq!(
        created.replace(".olm.operatorframework.io", ""),
        "clusterextension/converted-a\nclustercatalog/converted-b\nclusterextension/converted-c\n"
    );
}

mod corpus {
    use std::collections::BTreeMap;

    use super::*;
    use crate::rig::{corpus, read_files, text};

    const EVERY_OPTION: &str = "deploymentConfig:
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - {key: some/key, operator: Equal, effect: NoSchedule}
      - {key: someother/key, operator: Exists, effect: NoExecute, tolerationSeconds: 120}
      resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {cpu: 500m, memory: 512Mi}}
      env: [{name: CUSTOM_ENV_VAR, value: custom-value}, {name: LOG_LEVEL, value: debug}]
      envFrom: [{prefix: test}, {configMapRef: {name: configmapForTest}}, {secretRef: {name: secretForTest}}]
      volumes:
      - {name: test-configmap-volume, configMap: {name: testVolumeConfigMap}}
      - {name: test-emptydir-volume, emptyDir: {}}
      volumeMounts: [{name: test-configmap-volume, mountPath: /test-volume-mount, readOnly: true}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions: [{key: kubernetes.io/os, operator: In, values: [linux]}]
              matchFields: [{key: key, operator: In, values: [val1, val2]}]
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {labelSelector: {matchLabels: {app.kubernetes.io/name: test-app}}, namespaces: [test, test2], topologyKey: topKey}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm: {labelSelector: {matchLabels: {app.kubernetes.io/name: test-app-2}}, topologyKey: topKey2}
      annotations: {foo: bar, testkey: testval}";

    fn by_name(objects: impl IntoIterator<Item = Value>) -> BTreeMap<String, Value> {
        let name = |object: &Value| format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
        objects.into_iter().map(|object| (name(&object), object)).collect()
    }

    /// The paths at which two values differ.
    fn differences(path: &str, ours: Option<&Value>, theirs: Option<&Value>) -> Vec<String> {
        match (ours, theirs) {
            _ if ours == theirs => Vec::new(),
            (Some(Value::Object(ours)), Some(Value::Object(theirs))) => {
                let keys = ours.keys().chain(theirs.keys().filter(|key| !ours.contains_key(*key)));
                keys.flat_map(|key| differences(&format!("{path}.{key}"), ours.get(key), theirs.get(key))).collect()
            }
            (Some(Value::Array(ours)), Some(Value::Array(theirs))) if ours.len() == theirs.len() => {
                ours.iter().zip(theirs).flat_map(|(a, b)| differences(&format!("{path}[]"), Some(a), Some(b))).collect()
            }
            (None, Some(Value::Null)) => Vec::new(),
            (None, _) => vec![format!("{path} is left out")],
            _ => vec![format!("{path} differs")],
        }
    }

    /// The differences that docs/bundles.md lists.
    fn is_documented(case: &str, kind: &str, difference: &str) -> bool {
        match difference {
            ".status is left out" | ".metadata.annotations.cert-manager.io/inject-ca-from is left out" => true,
            ".metadata.namespace is left out" => kind.ends_with("WebhookConfiguration"),
            ".spec.template.spec.volumes differs" | ".spec.template.spec.containers[].volumeMounts differs" => {
                case == "all-webhook-types"
            }
            _ => false,
        }
    }

    #[test]
    fn every_rendering_of_olm_v1_is_matched_object_for_object() {
        let (dir, argocd) = (corpus::dir("renderings"), ("argocd-operator.v0.6.0", "argocd-system", 5));
        for ((bundle, namespace, owned_apis), case, config) in [
            (argocd, "all-namespaces", ""),
            (argocd, "single-namespace", "watchNamespace: argocd-watch"),
            (argocd, "own-namespace", "watchNamespace: argocd-system"),
            (argocd, "with-empty-affinity", "deploymentConfig: {affinity: {}}"),
            (argocd, "with-empty-affinity-subtype", "deploymentConfig: {affinity: {nodeAffinity: {}}}"),
            (argocd, "with-deploymentconfig-options", EVERY_OPTION),
            (("webhook-operator.v0.0.5", "webhook-system", 2), "all-webhook-types", ""),
        ] {
            let (mut command, config) = (render(dir.join("bundles").join(bundle), namespace), file(config));
            let list: Value =
                serde_json::from_str(&output(command.arg("-ojson").arg("--config").arg(config.path()))).unwrap();
            // OLM v1 gives an operator that watches another namespace no rights in its own.
            let (at_home, rest): (Vec<Value>, Vec<Value>) = items(&list["items"]).iter().cloned().partition(|it| {
                case == "single-namespace"
                    && text(&it["kind"]).starts_with("Role")
                    && it["metadata"]["namespace"] == namespace
            });
            assert_eq!(at_home.len(), if case == "single-namespace" { 2 } else { 0 });
            let mut ours = by_name(rest);
            let expected = read_files(&dir.join("expected-manifests").join(bundle).join(case));
            for (name, theirs) in by_name(expected.values().map(|bytes| serde_yaml::from_slice(bytes).unwrap())) {
                let mut found = differences("", ours.remove(&name).as_ref(), Some(&theirs));
                found.retain(|difference| !is_documented(case, &text(&theirs["kind"]), difference));
                assert_eq!(found, [""; 0], "{case}: {name}");
            }
            let is_for_users = |role: &Value| role["metadata"]["labels"].to_string().contains("/aggregate-to-");
            assert!(ours.len() == 4 * owned_apis && ours.values().all(is_for_users), "{case}: {:?}", ours.keys());
        }
    }
}
