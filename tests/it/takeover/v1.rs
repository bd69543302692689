use std::io::Write;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;

use super::*;
use crate::rig::{Extension, merge, output};

const HOME: &str = "olmv1-system";
const FINALIZERS: [&str; 2] =
    ["olm.operatorframework.io/cleanup-unpack-cache", "olm.operatorframework.io/cleanup-contentmanager-cache"];

/// An extension as OLM v1.10 keeps it. It is paused, so that ratline sees nothing half laid out.
struct Olm<'a> {
    scene: &'a Scene,
    extension: Extension,
    revisions: usize,
}

impl<'a> Olm<'a> {
    fn new(scene: &'a Scene, version: &str, mut spec: Value) -> Self {
        scene.create_namespace(HOME);
        merge(&mut spec, json!({"paused": true, "source": {"catalog": {"version": version}}}));
        let mut manifest = scene.extension_manifest(&scene.name, &scene.name, spec);
        manifest["metadata"]["finalizers"] = json!(FINALIZERS);
        let extension = Extension::follow(&scene.cluster, &scene.name);
        write(scene, "operator-controller", &manifest);
        Self { scene, extension, revisions: 0 }
    }

    /// Writes a Helm revision and its objects, and returns those as they are on the cluster.
    fn release(&mut self, bundle: &Bundle, status: &str) -> Vec<Value> {
        let (scene, owner) = (self.scene, owned_by(&self.extension.object()));
        let mut objects = render(scene, bundle, "", None);
        objects.retain(|object| !object["metadata"]["labels"].to_string().contains("aggregate-to-"));
        if objects.iter().any(|object| object["kind"] == "Service") {
            objects.extend(cert_manager(scene));
        }
        for object in &mut objects {
            let labels = json!({
                "olm.operatorframework.io/owner-kind": "ClusterExtension", "olm.operatorframework.io/owner-name": scene.name,
            });
            merge(object, json!({"metadata": {"labels": labels, "ownerReferences": owner}}));
            if object["kind"] == "Deployment" {
                merge(
                    object,
                    json!({"spec": {"template": {"metadata": {"annotations": {"olm.operatorNamespace": null}}}}}),
                );
            }
        }
        self.store(bundle, status, objects.iter().map(|object| format!("{object}\n")).collect(), &owner);
        let helm = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": scene.name, "meta.helm.sh/release-namespace": scene.name},
        }});
        objects.iter_mut().for_each(|object| merge(object, helm.clone()));
        objects.iter().map(|object| write(scene, "operator-controller", object)).collect()
    }

    fn store(&mut self, bundle: &Bundle, status: &str, manifest: String, owner: &Value) {
        self.revisions += 1;
        let (scene, name) = (self.scene, self.secret());
        let labels = json!({
            "olm.operatorframework.io/package-name": bundle.package,
            "olm.operatorframework.io/bundle-name": bundle.name,
            "olm.operatorframework.io/bundle-version": bundle.version,
            "olm.operatorframework.io/bundle-reference": format!("{}/{}", scene.image_prefix(), bundle.image_name()),
        });
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        writeln!(gzip, "{}", json!({"info": {"status": status}, "manifest": manifest, "labels": labels})).unwrap();
        let mut first = gzip.finish().unwrap();
        let (second, chunk) = (first.split_off(100), format!("{name}-chunk"));
        let secret = |name: &str, kind: &str, data: Value| {
            let labels = json!({
                "owner": "operator-controller", "type": kind, "name": scene.name, "status": status,
                "version": self.revisions.to_string(),
            });
            let metadata = json!({"namespace": HOME, "name": name, "labels": labels, "ownerReferences": owner});
            let kind = format!("operatorframework.io/{kind}.v1");
            scene.apply(
                &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, "data": data}),
            );
        };
        secret(&chunk, "chunk", json!({"chunk": ByteString(second)}));
        secret(
            &name,
            "index",
            json!({"chunk": ByteString(first), "extraChunks": ByteString(json!([chunk]).to_string().into())}),
        );
    }

    /// The name of the last revision's index.
    fn secret(&self) -> String {
        format!("sh.helm.release.v1.{}.v{}", self.scene.name, self.revisions)
    }

    fn reports(&self, bundle: &Bundle) {
        let status = json!({"status": {"install": {"bundle": {"name": bundle.name, "version": bundle.version}}}});
        self.scene.patch("ClusterExtension", &format!("/{}/status", self.scene.name), status);
    }

    fn installs(&mut self, bundle: &Bundle) -> Vec<Value> {
        let objects = self.release(bundle, "deployed");
        self.reports(bundle);
        objects
    }

    fn hand_over(&self) -> &Extension {
        self.extension.edit(json!({"paused": null}));
        &self.extension
    }

    fn has_finalizers(&self) -> bool {
        self.extension.object()["metadata"]["finalizers"].to_string().contains("cleanup")
    }
}

fn cert_manager(scene: &Scene) -> [Value; 2] {
    let secret = scene.named("service-cert");
    [("Issuer", "issuer", json!({"selfSigned": {}})), ("Certificate", &secret, json!({"secretName": secret}))].map(|(kind, name, spec)| {
        scene.define_kind("cert-manager.io/v1", kind, "Namespaced");
        json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"namespace": scene.name, "name": name}, "spec": spec})
    })
}

/// Plays cert-manager: writes the Secret, and injects its CA.
fn issue(scene: &Scene, data: &Value) {
    let name = scene.named("service-cert");
    let metadata =
        json!({"namespace": scene.name, "name": name, "annotations": {"cert-manager.io/certificate-name": name}});
    write(
        scene,
        "cert-manager",
        &json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "data": data}),
    );
    let mut webhooks = scene.object("ValidatingWebhookConfiguration", &format!("validate.{}.example.com", scene.name));
    webhooks["webhooks"][0]["clientConfig"]["caBundle"] = data["ca.crt"].clone();
    write(scene, "cainjector", &webhooks);
}

fn chain(scene: &Scene) -> Vec<Bundle> {
    vec![with_legacy(scene.bundle("1.0.0")), scene.bundle("1.1.0").replaces("1.0.0").config_map("settings")]
}

#[test]
fn an_operator_is_adopted_in_place_without_a_restart_and_then_upgrades() {
    let scene = Scene::shared();
    let chain = chain(&scene);
    scene.publish(chain.clone());
    let mut olm = Olm::new(&scene, "1.0.0", json!({}));
    let objects = olm.installs(&chain[0]);
    let widget = scene.widget("v1", "data", json!({"size": 1}));
    let template = scene.deployment().unwrap()["spec"]["template"].take();
    scene.patch("ServiceAccount", &scene.within(&scene.name), json!({"imagePullSecrets": [{"name": "mine"}]}));

    let extension = olm.hand_over();
    extension.reaches("1.0.0");
    assert_adopted(&scene, &objects);
    assert_eq!(scene.deployment().unwrap()["spec"]["template"], template);
    assert_eq!(scene.list("ReplicaSet", &scene.name, "").len(), 1);
    assert!(!olm.has_finalizers() && scene.exists("Secret", &format!("{HOME}/{}", olm.secret())));

    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_legacy_dropped(&scene);
    assert_eq!(scene.object("ServiceAccount", &scene.within(&scene.name))["imagePullSecrets"][0]["name"], "mine");
    assert_eq!(extension.owned("ClusterRoleBinding").len(), 1);

    // Helm's release still says 1.0.0, and must not be believed a second time.
    scene.delete("Secret", &extension.secret());
    until("the record to be rebuilt", || extension.installed().is_some());
    assert_eq!(extension.history(), ["1.0.0", "1.1.0"]);
    extension.uninstall();
    assert_eq!(live(&scene, &widget), Some(widget));
}

#[test]
fn cert_managers_objects_go_and_its_certificate_stays_if_it_is_usable() {
    for usable in [true, false] {
        let scene = Scene::shared();
        let bundle = scene.bundle("1.0.0").webhook("validate");
        scene.publish(vec![bundle.clone()]);
        let mut olm = Olm::new(&scene, "1.0.0", json!({}));
        let objects = olm.installs(&bundle);
        let mut data = foreign_certificate(&scene);
        if !usable {
            data["tls.key"] = json!("");
        }
        issue(&scene, &data);

        olm.hand_over().reaches("1.0.0");
        let (issuance, rest): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|it| it["apiVersion"] == "cert-manager.io/v1");
        assert_eq!(issuance.iter().map(|object| live(&scene, object)).collect::<Vec<_>>(), [None, None]);
        assert_adopted(&scene, &rest);
        assert_eq!(assert_trusted(&scene) == data, usable);
    }
}

#[test]
fn a_pending_release_is_finished_and_never_slides_back() {
    let scene = Scene::shared();
    let chain = chain(&scene);
    scene.publish(chain.clone());
    let mut olm = Olm::new(&scene, "1.1.0", json!({}));
    olm.installs(&chain[0]);
    olm.release(&chain[1], "pending-upgrade");
    let (images, seen) = mpsc::channel();
    let _watch = scene.watch("Deployment", &scene.name, "", move |_, deployment| {
        images.send(text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])).ok();
    });

    let extension = olm.hand_over();
    extension.reaches("1.1.0");
    assert_eq!(extension.history(), ["1.0.0", "1.1.0"]);
    assert!(seen.try_iter().all(|image| image.ends_with(":1.1.0")));
    assert_legacy_dropped(&scene);
    assert_eq!(extension.owned("ClusterRoleBinding").len(), 1);
}

#[test]
fn a_first_install_that_was_pending_is_finished() {
    let scene = Scene::shared();
    scene.publish(chain(&scene));
    let mut olm = Olm::new(&scene, "1.0.0", json!({}));
    let objects = olm.release(&chain(&scene)[0], "pending-install");
    olm.hand_over().reaches("1.0.0");
    assert_adopted(&scene, &objects);
}

#[test]
fn the_status_counts_where_the_release_lags_it() {
    let scene = Scene::shared();
    let same = |version: &str| {
        let image = format!("example.com/{}:1.0.0", scene.name);
        scene.bundle(version).edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["image"] = image.into())
    };
    scene.publish(vec![same("1.0.0"), same("1.0.1").replaces("1.0.0")]);
    let mut olm = Olm::new(&scene, "1.0.1", json!({}));
    olm.release(&same("1.0.0"), "deployed");
    olm.reports(&same("1.0.1"));
    olm.hand_over().reaches("1.0.1");
    assert_eq!(olm.extension.history(), ["1.0.1"]);
}

#[test]
fn an_extension_that_is_deleted_before_its_takeover_keeps_its_data() {
    let scene = Scene::shared();
    scene.publish(chain(&scene));
    let mut olm = Olm::new(&scene, "1.0.0", json!({}));
    olm.installs(&chain(&scene)[0]);
    let widget = scene.widget("v1", "data", json!({"size": 1}));
    scene.registry_down();

    olm.extension.uninstall();
    assert_eq!((scene.deployment(), olm.extension.owned("ClusterRole")), (None, vec![]));
    assert_eq!(scene.object("CustomResourceDefinition", &scene.crd_name())["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(live(&scene, &widget), Some(widget));
}

#[test]
fn nothing_is_touched_while_the_account_lacks_rights_or_object_sets_exist() {
    let scene = Scene::shared();
    scene.publish(chain(&scene));
    scene.define_kind("olm.operatorframework.io/v1", "ClusterObjectSet", "Cluster");
    let set = json!({"apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterObjectSet", "metadata": {"name": scene.named("1")}});
    scene.apply(&set);
    scene.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": scene.name, "name": "installer"}}));
    let mut olm = Olm::new(&scene, "1.0.0", json!({"serviceAccount": {"name": "installer"}}));
    let objects = olm.installs(&chain(&scene)[0]);

    let extension = olm.hand_over();
    extension.says("Progressing", &format!("ClusterObjectSet {}", scene.named("1")));
    scene.delete(&address(&set).0, &address(&set).1);
    extension.says("Progressing", "create on deployments.apps");
    assert!(
        scene
            .writes()
            .iter()
            .all(|write| ["clusterextensions", "clustercatalogs", "events"].contains(&write.resource.as_str()))
    );
    assert!(olm.has_finalizers() && extension.record().is_none());
    assert_eq!(extension.status()["install"]["bundle"]["version"], "1.0.0");

    let image = format!("{}/{}", scene.image_prefix(), chain(&scene)[0].image_name());
    let arguments = ["permissions", &image, "--namespace", &scene.name, "--service-account", "installer", "-o", "json"];
    let printed = output(scene.ratline().args(arguments).args(["--plain-http", &scene.registry_proxy.address]));
    items(&serde_json::from_str::<Value>(&printed).unwrap()["items"])
        .iter()
        .for_each(|object| drop(scene.apply(object)));
    extension.reaches("1.0.0");
    assert_adopted(&scene, &objects);
}

#[test]
fn it_waits_for_the_lease_and_survives_a_kill_at_every_write() {
    let (scene, proxy) = proxied(&Cluster::private());
    let chain: Vec<Bundle> = chain(&scene).into_iter().map(|bundle| bundle.webhook("validate")).collect();
    scene.publish(chain.clone());
    let mut olm = Olm::new(&scene, "1.0.0", json!({}));
    let mut objects = olm.installs(&chain[0]);
    objects.retain(|object| object["apiVersion"] != "cert-manager.io/v1");
    issue(&scene, &foreign_certificate(&scene));
    let lease = |seconds: u32| {
        let spec = json!({"holderIdentity": "olm-pod", "leaseDurationSeconds": seconds, "renewTime": MicroTime(Timestamp::now())});
        let metadata = json!({"namespace": HOME, "name": "9c4404e7.operatorframework.io"});
        scene.apply(
            &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}),
        );
    };
    lease(3600);
    let extension = olm.hand_over();
    extension.says("Progressing", "olm-pod");
    assert!(extension.record().is_none());

    let kills = kill_at_each_write(&scene, &proxy, || lease(1), || !olm.has_finalizers());
    assert!(kills >= 5, "{kills}");
    extension.reaches("1.0.0");
    assert_adopted(&scene, &objects);
    assert_trusted(&scene);
    extension.pin("1.1.0");
    extension.reaches("1.1.0");
    assert_legacy_dropped(&scene);
}
