//! The same patches give the same objects in ratline and in the real `kustomize`.

mod corpus {
    use std::collections::BTreeMap;
    use std::fs;
    use std::process::Command;

    use fastrand::Rng;
    use ratline::decide::base::limits::Limits;
    use ratline::decide::base::object::{self, ObjectKey};
    use ratline::decide::base::{document, text};
    use ratline::decide::bundle::{Bundle, Config};
    use serde_json::{Value, json};

    use crate::rig::{corpus, items, read_files};

    const PATCHES_PER_BUNDLE: usize = 12;
    /// Larger ones differ only in their CRDs, which take long to read.
    const MAX_BUNDLE_BYTES: usize = 60_000;
    const POD: &str = "/spec/template/spec";

    type Objects = BTreeMap<ObjectKey, Value>;

    fn keyed(objects: Vec<Value>) -> Objects {
        objects.into_iter().map(|object| (ObjectKey::of(&object), object)).collect()
    }

    fn ours(bundle: &Bundle, patches: &[Value]) -> Result<Objects, String> {
        let config = Config::parse(Some(&json!({"patches": patches}))).map_err(|error| error.to_string())?;
        let watch = bundle.watch_scope(&config, "ops", None).map_err(|error| error.to_string())?;
        Ok(keyed(bundle.clone().render("ops", &watch, &config).map_err(|error| error.to_string())?.objects))
    }

    fn theirs(objects: &Objects, patches: &[Value]) -> Result<Objects, String> {
        let dir = tempfile::tempdir().unwrap();
        let resources: String = objects.values().map(|it| format!("---\n{}", document::to_yaml(it).unwrap())).collect();
        fs::write(dir.path().join("objects.yaml"), resources).unwrap();
        let kustomization = json!({"resources": ["objects.yaml"], "patches": patches});
        fs::write(dir.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
        let built =
            Command::new("kustomize").arg("build").arg(dir.path()).output().expect("hack/test fetches kustomize");
        if !built.status.success() {
            return Err(String::from_utf8_lossy(&built.stderr).into_owned());
        }
        Ok(keyed(document::parse(&built.stdout, &Limits::DEFAULT).unwrap()))
    }

    fn pick(random: &mut Rng, list: &Value) -> Value {
        random.choice(items(list)).cloned().unwrap_or(json!({"name": "absent", "mountPath": "/absent"}))
    }

    fn one_of<const N: usize>(random: &mut Rng, choices: [Value; N]) -> Value {
        random.choice(choices).unwrap()
    }

    fn merge_into_pod(random: &mut Rng, pod: &Value, new: &str) -> Value {
        let container = pick(random, &pod["containers"]);
        let (variable, mount) = (pick(random, &container["env"]), pick(random, &container["volumeMounts"]));
        let (volume, port) = (pick(random, &pod["volumes"]), random.u16(20_000..30_000));
        let mut change = one_of(
            random,
            [
                json!({"args": [new], "image": new}),
                json!({"env": [{"name": new, "value": "1"}, {"name": variable["name"], "value": new, "valueFrom": null}]}),
                json!({"env": [{"name": variable["name"], "$patch": "delete"}, {"name": new}]}),
                // Where there is no list yet, kustomize keeps the directive as an item.
                json!({"env": container.get("env").map(|_| json!([{"$patch": "replace"}, {"name": new}]))}),
                json!({"resources": {"limits": {"memory": "1Gi", "cpu": null}}, "livenessProbe": null}),
                json!({"resources": {"$patch": "replace", "requests": {"cpu": "1"}}}),
                json!({"securityContext": {"$patch": "delete"}}),
                json!({"volumeMounts": [{"mountPath": mount["mountPath"], "readOnly": true}, {"mountPath": new, "name": new}]}),
                json!({"ports": [{"containerPort": port, "protocol": "TCP"}]}),
            ],
        );
        change["name"] = container["name"].clone();
        let of_pod = one_of(
            random,
            [
                json!({"containers": [{"name": new, "image": "sidecar"}], "initContainers": [{"name": "a", "image": new}]}),
                json!({"volumes": [{"name": new, "emptyDir": {}}, {"name": volume["name"], "$patch": "delete"}]}),
                json!({"tolerations": [{"key": new}], "nodeSelector": {new: "yes"}, "priorityClassName": new}),
                json!({"imagePullSecrets": [{"name": new}], "hostAliases": [{"ip": "192.0.2.1", "hostnames": [new]}]}),
                json!({"topologySpreadConstraints": [{"topologyKey": new, "whenUnsatisfiable": "DoNotSchedule"}]}),
            ],
        );
        if random.u8(0..3) == 0 { of_pod } else { json!({"containers": [change]}) }
    }

    fn merge(random: &mut Rng, object: &Value, new: &str) -> Value {
        let port = pick(random, &object["spec"]["ports"]);
        let mut patch = match object::text(object, "/kind") {
            "Deployment" => {
                let pod = merge_into_pod(random, object.pointer(POD).unwrap(), new);
                json!({"spec": {"replicas": random.u8(0..4), "template": {"spec": pod}}})
            }
            "Service" if port["protocol"].is_string() => {
                let old = json!({"port": port["port"], "protocol": port["protocol"], "targetPort": 1});
                json!({"spec": {"ports": [old, {"port": random.u16(20_000..30_000), "protocol": "UDP"}]}})
            }
            "ServiceAccount" => json!({"secrets": [{"name": new}], "imagePullSecrets": [{"name": new}]}),
            "ConfigMap" => json!({"data": {new: "a\nb"}}),
            "Role" | "ClusterRole" => one_of(
                random,
                [json!({"rules": [{"verbs": ["get"], "resources": [new]}]}), json!({"$patch": "delete"})],
            ),
            kind if kind.ends_with("WebhookConfiguration") => {
                json!({"webhooks": [{"name": object["webhooks"][0]["name"], "timeoutSeconds": 3, "sideEffects": null}]})
            }
            _ => json!({"metadata": {"labels": {new: "x"}, "annotations": {"example.com/note": new}}}),
        };
        (patch["apiVersion"], patch["kind"]) = (object["apiVersion"].clone(), object["kind"].clone());
        patch["metadata"]["name"] = object["metadata"]["name"].clone();
        patch["metadata"]["namespace"] = object["metadata"]["namespace"].clone();
        patch
    }

    fn operations(random: &mut Rng, deployment: &Value, new: &str) -> Value {
        let containers = object::items(deployment, &format!("{POD}/containers"));
        let container = format!("{POD}/containers/{}", random.usize(..containers.len()));
        let (args, image) = (format!("{container}/args"), format!("{container}/image"));
        let label = format!("/spec/template/metadata/labels/example.com~1{new}");
        one_of(
            random,
            [
                json!([{"op": "add", "path": format!("{args}/-"), "value": new}]),
                json!([{"op": "add", "path": format!("{args}/1"), "value": new}]),
                json!([{"op": "remove", "path": format!("{container}/env/1")}]),
                json!([{"op": "remove", "path": format!("{container}/readinessProbe")}]),
                json!([{"op": "replace", "path": format!("{POD}/priorityClassName"), "value": new}]),
                json!([{"op": "replace", "path": format!("{container}/resources/limits/cpu"), "value": "2"}]),
                json!([{"op": "test", "path": "/spec/replicas", "value": 1}, {"op": "replace", "path": image, "value": new}]),
                json!([{"op": "copy", "from": format!("{container}/name"), "path": label}]),
                json!([{"op": "add", "path": label, "value": new}, {"op": "move", "from": label, "path": image}]),
            ],
        )
    }

    fn patch(random: &mut Rng, objects: &Objects, new: &str) -> Value {
        let wants_deployment = random.u8(0..3) > 0;
        let candidates =
            Vec::from_iter(objects.iter().filter(|(key, _)| (key.kind == "Deployment") == wants_deployment));
        let (key, object) = random.choice(candidates).unwrap_or(objects.first_key_value().unwrap());
        let exactly = json!({"group": key.group, "kind": key.kind, "name": regex::escape(&key.name)});
        let yaml = |patch: Value| document::to_yaml(&patch).unwrap();
        let (label, value) =
            random.choice(object["metadata"]["labels"].as_object().into_iter().flatten().collect::<Vec<_>>()).unzip();
        let (label, value) = (label.map_or("app", String::as_str), value.and_then(Value::as_str).unwrap_or("x"));
        let selector = [
            format!("{label}={value}"),
            format!("{label} in (x, {value}),!absent"),
            format!("{label}!=x"),
            format!("{label} notin (x)"),
        ];
        match random.u8(0..9) {
            6.. => {
                let narrowed = [
                    json!({"kind": key.kind, "version": object::group_version(object).1}),
                    json!({"namespace": "o.s"}),
                    json!({"labelSelector": random.choice(selector)}),
                    json!({"kind": key.kind, "annotationSelector": "!absent"}),
                ];
                let add =
                    json!([{"op": "add", "path": format!("/metadata/annotations/example.com~1{new}"), "value": new}]);
                json!({"target": one_of(random, narrowed), "patch": yaml(add)})
            }
            0 | 1 if key.kind == "Deployment" => {
                json!({"target": exactly, "patch": yaml(operations(random, object, new))})
            }
            2 => json!({"patch": yaml(merge(random, object, new))}),
            3 => {
                let target = json!({"kind": format!("{}|Role", key.kind), "name": format!("{}.*", &key.name[..1])});
                let label =
                    json!({"apiVersion": "v1", "kind": "Any", "metadata": {"name": "any", "labels": {new: "all"}}});
                json!({"target": target, "patch": yaml(label)})
            }
            _ => json!({"target": exactly, "patch": yaml(merge(random, object, new))}),
        }
    }

    /// The first place at which two values differ.
    fn difference(path: String, ours: &Value, theirs: &Value) -> Option<String> {
        match (ours, theirs) {
            (Value::Object(a), Value::Object(b)) => {
                a.keys().chain(b.keys()).find_map(|key| difference(format!("{path}/{key}"), &ours[key], &theirs[key]))
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                (0..a.len()).find_map(|at| difference(format!("{path}/{at}"), &a[at], &b[at]))
            }
            // Once a patch has touched an account, kustomize spells out the namespace that its RoleBinding implies.
            (Value::Null, _) if path.starts_with("RoleBinding") && path.ends_with("/namespace") && theirs == "ops" => {
                None
            }
            _ => (ours != theirs).then(|| format!("{path}: ours {ours}, theirs {theirs}")),
        }
    }

    /// Compares so many bundles, each with patches that apply and with one, if one comes up, that does not.
    fn compare(seed: u64, count: usize) {
        let mut random = Rng::with_seed(seed);
        let mut packages = corpus::folders(&corpus::dir("bundles"));
        random.shuffle(&mut packages);
        let files = packages.iter().map(|package| read_files(&corpus::folders(package)[0]));
        let small = files.filter(|files| files.values().map(Vec::len).sum::<usize>() < MAX_BUNDLE_BYTES);
        let bundles = small.filter_map(|files| Bundle::parse(&files, &Limits::DEFAULT).ok());
        let (mut applied, mut refused, mut faults) = (0, 0, Vec::new());
        for (bundle, plain) in bundles.filter_map(|it| ours(&it, &[]).ok().map(|plain| (it, plain))).take(count) {
            let (mut patches, mut patched, mut has_refusal) = (Vec::new(), plain.clone(), false);
            for number in 0..PATCHES_PER_BUNDLE {
                let next = patch(&mut random, &patched, &format!("new{number}"));
                patches.push(next.clone());
                match ours(&bundle, &patches) {
                    Ok(objects) => patched = objects,
                    Err(error) => {
                        // kustomize passes over a target that matches nothing. ratline refuses it on purpose.
                        let is_idle = |objects: &Objects| error.contains("matches nothing") && *objects == patched;
                        if !std::mem::replace(&mut has_refusal, true)
                            && theirs(&patched, &[next]).is_ok_and(|objects| !is_idle(&objects))
                        {
                            faults.push(format!("{}: only ratline refuses: {error}", bundle.package()));
                        }
                        patches.pop();
                    }
                }
            }
            (applied, refused) = (applied + patches.len(), refused + usize::from(has_refusal));
            let expected = theirs(&plain, &patches).unwrap_or_else(|error| panic!("{}: {error}", bundle.package()));
            assert!(patched.keys().eq(expected.keys()), "{}", bundle.package());
            let found = patched.iter().find_map(|(key, ours)| difference(key.to_string(), ours, &expected[key]));
            faults.extend(found.map(|found| format!("{}: {}", bundle.package(), text::shorten(&found, 600))));
        }
        println!("{applied} patches applied, {refused} refused");
        assert!(faults.is_empty(), "{}", faults.join("\n"));
        assert!(applied > count * PATCHES_PER_BUNDLE / 2 && refused > 0);
    }

    #[test]
    fn seeded_patches_give_the_objects_that_kustomize_gives() {
        compare(1, 10);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn they_do_on_two_hundred_bundles() {
        compare(2, 200);
    }
}
