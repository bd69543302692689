//! What a user gets who has set no option.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::catalog_api::all;
use crate::images::{answer, docker_config, has_password};
use crate::planning::{plan, save};
use crate::rig::{self, Bundle, Cluster, Controller, Extension, Fault, Record, Scene, items, stays, text, until};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// With a role on `resource` and a binding of it, both named for the package.
fn granting(bundle: Bundle, resource: &str, subjects: Value) -> Bundle {
    let metadata = json!({"name": format!("{}-readers", bundle.package)});
    let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}]);
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]});
    bundle.manifest(json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": rules})).manifest(
        json!({"apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects}),
    )
}

fn outsiders() -> Value {
    json!([
        {"kind": "Group", "name": "system:authenticated"},
        {"kind": "User", "name": "admin"},
        {"kind": "ServiceAccount", "name": "manager", "namespace": "system"},
    ])
}

fn bound(scene: &Scene) -> Vec<String> {
    let binding = scene.object("RoleBinding", &scene.within(&scene.named("readers")));
    items(&binding["subjects"]).iter().map(|subject| text(&subject["name"])).collect()
}

fn edit_record(scene: &Scene, extension: &Extension, edit: impl Fn(&mut Value)) {
    until("the record to be rewritten", || {
        let secret = scene.object("Secret", &extension.secret());
        let mut release = Record::of(&secret).release;
        edit(&mut release);
        let metadata = json!({"resourceVersion": secret["metadata"]["resourceVersion"]});
        let patch = json!({"metadata": metadata, "data": {"release.json": STANDARD.encode(release.to_string())}});
        scene.try_patch("Secret", &extension.secret(), patch).is_ok()
    });
}

#[test]
fn outsiders_get_a_powerful_right_only_while_the_spec_names_them() {
    let scene = Scene::shared();
    let second = scene.bundle("1.1.0").replaces("1.0.0");
    scene.publish([
        granting(scene.bundle("1.0.0"), "configmaps", outsiders()),
        granting(second, "secrets", outsiders()),
    ]);
    let extension = scene.install_at("1.0.0");
    assert_eq!(bound(&scene).len(), 3);

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(bound(&scene), [""; 0]);
    let message = extension.shows("Progressing", "True/Succeeded");
    for words in ["Group system:authenticated", "User admin", "manager in namespace system", "allowSubjects"] {
        assert!(message.contains(words), "{message}");
    }
    extension.shows("Ready", "True");
    scene.rests(1);

    extension.edit(json!({"install": {"allowSubjects": [outsiders()[1], outsiders()[2]]}}));
    extension.reaches("1.1.0");
    assert_eq!(bound(&scene), ["admin", "manager"]);
    assert!(!extension.condition("Progressing").message.contains("admin"));
    extension.edit(json!({"install": null}));
    extension.reaches("1.1.0");
    assert_eq!(bound(&scene), [""; 0]);

    scene.patch("RoleBinding", &scene.within(&scene.named("readers")), json!({"subjects": outsiders()}));
    until("the binding to be repaired", || bound(&scene).is_empty());
}

#[test]
fn an_outsider_that_an_older_release_bound_stays_until_the_next_hop() {
    let scene = Scene::shared();
    scene.publish(scene.chain(&["1.0.0", "1.1.0"]).into_iter().map(|bundle| granting(bundle, "secrets", outsiders())));
    let extension =
        scene.install(json!({"source": {"catalog": {"version": "1.0.0"}}, "install": {"allowSubjects": outsiders()}}));
    extension.reaches("1.0.0");
    edit_record(&scene, &extension, |record| drop(record["installed"].as_object_mut().unwrap().remove("outsiders")));
    scene.delete("RoleBinding", &scene.within(&scene.named("readers")));
    assert_eq!(bound(&scene).len(), 3);
    extension.edit(json!({"install": null}));
    extension.reaches("1.0.0");
    assert_eq!(bound(&scene).len(), 3);

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_eq!(bound(&scene), [""; 0]);
}

#[test]
fn a_hop_that_breaks_its_operands_holds_the_next_and_is_stalled_in_the_end() {
    let scene = Scene::shared();
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let with_status = |bundle: Bundle| {
        bundle.edit_crd(|crd| {
            crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = status.clone()
        })
    };
    scene.publish(scene.chain(&["1.0.0", "1.1.0", "1.2.0"]).into_iter().map(with_status));
    let extension = scene.install_at("1.0.0");
    let report = |name: &str, ready: &str| {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        scene.patch(&scene.widget_kind("v1"), &scene.within(name), status);
    };
    for (name, ready) in [("good", "True"), ("never", "False")] {
        scene.widget("v1", name, json!({}));
        report(name, ready);
    }
    scene.hold("1.1.0");
    extension.pin("1.2.0");
    until("the hop to begin", || scene.deployed().unwrap() == "1.1.0");
    report("good", "False");
    scene.release("1.1.0");

    let held = extension.says("Progressing", &format!("are not now: Widget {}. ", scene.within("good")));
    assert_eq!((held.state.as_str(), extension.installed().unwrap().as_str()), ("True/RollingOut", "1.1.0"));
    assert_eq!(extension.condition("Stalled").state, "");
    edit_record(&scene, &extension, |record| record["trial"]["lapsedSince"] = json!("2020-01-01T00:00:00Z"));
    assert!(extension.shows("Stalled", "True").contains("spec.upgrade.operands"));
    stays(1, "the hop waits", || scene.deployed().unwrap() == "1.1.0");

    edit_record(&scene, &extension, |record| record["trial"]["lapsedSince"] = Value::Null);
    report("good", "True");
    extension.reaches("1.2.0");
    assert_eq!(extension.condition("Stalled").state, "");
}

#[test]
fn a_diff_names_each_subject_that_gains_or_is_left_out() {
    let scene = Scene::shared();
    let own = json!([{"kind": "ServiceAccount", "name": scene.name}]);
    let wider = json!([own[0], outsiders()[0], outsiders()[1]]);
    let second = scene.bundle("1.1.0").replaces("1.0.0");
    scene.publish([granting(scene.bundle("1.0.0"), "secrets", own), granting(second, "secrets", wider)]);
    scene.install_at("1.0.0");
    let allowing = json!({"install": {"allowSubjects": [outsiders()[1]]}});
    let file = save(&scene, &[scene.extension_manifest(&scene.name, &scene.name, allowing)]);
    let shown = plan(&scene, &format!("-f {file} --diff")).stdout;
    let gain = format!("RBAC gained:\n    User admin:\n      get on secrets in namespace {}\n", scene.name);
    for words in [&gain, "Group system:authenticated: left out of RoleBinding", "to User admin, which is powerful"] {
        assert!(shown.contains(words), "{shown}");
    }
}

#[test]
fn no_value_of_a_variable_or_a_patch_is_quoted() {
    let scene = Scene::shared();
    scene.publish([scene.bundle("1.0.0").config_map("settings")]);
    let config = |word: &str, policy: &str| {
        let patches = json!([
            {"target": {"kind": "ConfigMap"}, "patch": format!("data: {{key: {word}-in-patch}}")},
            {"target": {"kind": "Deployment"}, "patch": format!("spec: {{template: {{spec: {{dnsPolicy: {policy}}}}}}}")},
        ]);
        let env = json!([{"name": "HTTPS_PROXY", "value": format!("http://me:{word}@proxy")}]);
        json!({"config": {"configType": "Inline", "inline": {"deploymentConfig": {"env": env}, "patches": patches}}})
    };
    let extension = scene.install(config("hunter1", "Default"));
    extension.reaches("1.0.0");
    let mut diffs = String::new();
    for spec in [config("hunter2", "Default"), config("hunter2", "hunter3"), json!({})] {
        let file = save(&scene, &[scene.extension_manifest(&scene.name, &scene.name, spec)]);
        for format in ["table", "json"] {
            diffs += &plan(&scene, &format!("-f {file} --diff -o {format}")).stdout;
        }
    }
    assert!(
        ["HTTPS_PROXY", ".data.key", ".env[0].value", "dnsPolicy"].iter().all(|name| diffs.contains(name)),
        "{diffs}"
    );

    extension.edit(config("hunter2", "hunter3"));
    let message = extension.shows("Stalled", "True/InvalidConfiguration");
    assert!(message.contains("dnsPolicy") && message.contains("spec.config.inline.deploymentConfig.env"), "{message}");
    for told in [diffs, extension.status().to_string(), extension.events().concat(), scene.controller().log()] {
        assert!(!told.contains("hunter"), "{told}");
    }
}

/// They share a private cluster, since each needs the controller restarted.
#[test]
fn a_private_catalog_needs_a_token_and_a_deep_config_fails_alone() {
    let cluster = Cluster::private();
    let launch = || Controller::on(&cluster).args(["--global-pull-secret", "default/global"]);
    let scene = Scene::on(&cluster).under(&launch().start());
    scene.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/dockerconfigjson",
        "metadata": {"namespace": "default", "name": "global"},
        "stringData": {".dockerconfigjson": docker_config(&scene.image_prefix(), "password").to_string()},
    }));
    scene.publish([scene.bundle("1.0.0")]);
    assert_eq!(all(&scene).0, 200, "the registry asked for no login");
    scene.disturb_registry(|request| match has_password(request, "password") {
        true => Fault::None,
        false => answer(401, "www-authenticate", "Basic realm=test"),
    });
    let neighbour = scene.named("neighbour");
    scene.publish([scene.bundle("1.0.0"), Bundle::sample(&neighbour, "1.0.0")]);
    let extension = scene.install_at("1.0.0");

    // kubectl, because the rig's client could not read the answer.
    let deep = format!("{}1{}", r#"{"a":"#.repeat(130), "}".repeat(130));
    let patch = format!(r#"{{"spec":{{"config":{{"configType":"Inline","inline":{deep}}}}}}}"#);
    scene.kubectl(&["patch", "clusterextension", &scene.name, "--type=merge", "-p", &patch]);
    scene.controller().restart();
    scene.install_as(&neighbour, &neighbour, json!({})).reaches("1.0.0");
    let stalled = "jsonpath={.status.conditions[?(@.type=='Stalled')].message}";
    until("its status to say why", || {
        scene.kubectl(&["get", "clusterextension", &scene.name, "-o", stalled]).contains("nested more than 64 deep")
    });
    scene.delete("Deployment", &scene.within(&scene.name));
    scene.object("Deployment", &scene.within(&scene.name));
    assert!(rig::output(scene.ratline().arg("status")).contains(&format!("{} is stuck", extension.name)));

    let standby = launch().start();
    let token = |account: &str| {
        scene.kubectl(&["-n", &scene.name, "create", "serviceaccount", account]);
        scene.kubectl(&["-n", &scene.name, "create", "token", account]).trim().to_owned()
    };
    let (reader, stranger) = (token("reader"), token("stranger"));
    let resource = "--resource=clustercatalogs.olm.operatorframework.io";
    scene.kubectl(&["create", "clusterrole", "reader", "--verb=get", resource, "--resource-name", &scene.name]);
    let account = format!("--serviceaccount={}:reader", scene.name);
    scene.kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=reader", &account]);
    for (controller, path) in [(scene.controller(), "all"), (&standby, "metas?schema=olm.package")] {
        let url = format!("http://{}/catalogs/{}/api/v1/{path}", controller.catalog_address, scene.name);
        let code = |token: &str| {
            let request = rig::http().build().unwrap().get(&url).bearer_auth(token);
            rig::block_on(async { request.send().await.unwrap().status().as_u16() })
        };
        until("the reader to be let in", || code(&reader) == 200);
        assert_eq!([rig::fetch(&url).unwrap().0, code("unknown"), code(&stranger)], [401, 401, 403]);
    }
}

mod corpus {
    use ratline::decide::base::limits::Limits;
    use ratline::decide::plan::program::operands;
    use ratline::decide::plan::{self, RenderInput};

    use crate::rig::{self, corpus};

    /// Prints how many bundles the defaults concern.
    #[test]
    #[ignore = "it reads every bundle; run it with --ignored --nocapture"]
    fn the_defaults_on_real_bundles() {
        let input = RenderInput { namespace: "operators".to_owned(), any_scope: true, ..RenderInput::default() };
        let [mut rendered, mut with_conditions, mut with_ready, mut with_outsiders] = [0; 4];
        for folder in corpus::folders(&corpus::dir("bundles")).iter().flat_map(|package| corpus::folders(package)) {
            let Ok(bundle) = plan::render(&rig::read_files(&folder), &input, &Limits::DEFAULT) else { continue };
            let kinds = Vec::from_iter(bundle.rendering.objects.iter().filter(|it| operands::may_have_conditions(it)));
            // No schema lists the types of conditions, so this goes by the printer columns and the descriptions.
            let names_ready = |version: &serde_json::Value| {
                let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
                let columns = version["additionalPrinterColumns"].to_string().replace(['\\', '"', '\'', ' '], "");
                columns.contains("type==Ready)") || status["conditions"].to_string().contains("Ready")
            };
            rendered += 1;
            with_conditions += usize::from(!kinds.is_empty());
            with_ready +=
                usize::from(kinds.iter().flat_map(|crd| rig::items(&crd["spec"]["versions"])).any(names_ready));
            with_outsiders += usize::from(!bundle.left_out_subjects.is_empty());
            bundle.left_out_subjects.iter().for_each(|grant| println!("{}: {grant}", bundle.declared.package));
        }
        println!(
            "{rendered} render; {with_conditions} may have conditions; {with_ready} name Ready; {with_outsiders} lose a subject"
        );
        assert!(with_ready > 0 && with_outsiders * 20 < rendered);
    }
}
