//! Every input that could exhaust or stall the controller, all at once, beside one healthy extension.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{Bundle, Catalog, Condition, Extension, NAMESPACE, Scene, until};

const CLIENTS: usize = 1000;
const LARGE_BUNDLES: usize = 20;
const HANGING_WRITES: usize = 100;
const LARGE_OBJECTS: usize = 200;

/// Its webhooks hang, and its clients stay connected, until it is dropped.
pub struct Storm {
    pub scene: Scene,
    pub clients: Vec<TcpStream>,
    /// Takes connections into its backlog, and never answers.
    silent: TcpListener,
    checked: Extension,
    hanging: Vec<Extension>,
}

/// A bundle whose CRD has about 1 MB of schema.
fn large(package: &str) -> Bundle {
    let field = |n: usize| (format!("field{n}"), json!({"type": "string", "description": "words ".repeat(10)}));
    Bundle::sample(package, "1.0.0")
        .spec_schema((0..10_000).map(field).collect())
        .edit_crd(|crd| crd["metadata"]["labels"] = json!({"hangs": "yes"}))
}

impl Storm {
    /// A private cluster with the healthy extension installed, and all else in place but not yet set off.
    pub fn gather() -> Self {
        let scene = Scene::private();
        let [checked, wide] = ["checked", "wide"].map(|name| scene.named(name));
        let rows = json!({"type": "array", "items": {"type": "object", "additionalProperties": {"type": "integer"}}});
        let mut bundles = vec![
            scene.bundle("1.0.0").config_map("repaired"),
            Bundle::sample(&checked, "1.0.0").spec_schema(json!({"rows": rows, "unused": {"type": "string"}})),
            Bundle::sample(&checked, "1.1.0").replaces("1.0.0").spec_schema(json!({"rows": rows})),
            (0..HANGING_WRITES).fold(Bundle::sample(&wide, "1.0.0"), |bundle, n| bundle.config_map(&format!("c{n}"))),
        ];
        bundles.extend((0..LARGE_BUNDLES).map(|n| large(&scene.named(&format!("large{n}")))));
        // Random, so that gzip cannot shrink it to what fits in a socket's buffers.
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: String = (0..2 << 20).map(|_| rng.alphanumeric()).collect();
        scene.publish(Catalog::from(bundles).file("noise.json", json!({"schema": "noise", "text": noise}).to_string()));
        scene.install_at("1.0.0");
        let extension = scene.install_as(&checked, &checked, json!({"source": {"catalog": {"version": "1.0.0"}}}));
        extension.reaches("1.0.0");
        let rows = vec![json!({"k".repeat(40): 1}); 1100];
        for n in 0..LARGE_OBJECTS {
            let metadata = json!({"namespace": scene.name, "name": format!("w{n}")});
            let api_version = format!("{checked}.example.com/v1");
            scene.apply(
                &json!({"apiVersion": api_version, "kind": "Widget", "metadata": metadata, "spec": {"rows": rows}}),
            );
        }
        Self {
            scene,
            clients: Vec::new(),
            silent: TcpListener::bind("127.0.0.1:0").unwrap(),
            checked: extension,
            hanging: Vec::new(),
        }
    }

    fn hang(&self, name: &str, group: &str, resource: &str, selector: Value) {
        let mut webhook = json!({
            "name": format!("{name}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "matchConditions": [{"name": "after-the-checks", "expression": "!request.dryRun"}],
            "clientConfig": {"url": format!("https://{}/", self.silent.local_addr().unwrap())},
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}],
        });
        super::merge(&mut webhook, selector);
        let (api_version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        self.scene.apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]}),
        );
    }

    /// Returns as soon as every input has been sent, and the first large bundle hangs.
    pub fn set_off(&mut self) {
        let (scene, wide, yaml) = (&self.scene, self.scene.named("wide"), self.scene.named("yaml"));
        scene.create_namespace(&wide);
        self.hang(
            "crds",
            "apiextensions.k8s.io",
            "customresourcedefinitions",
            json!({"objectSelector": {"matchLabels": {"hangs": "yes"}}}),
        );
        self.hang(
            "maps",
            "",
            "configmaps",
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": wide}}}),
        );
        let request =
            format!("GET /catalogs/{}/api/v1/all HTTP/1.1\r\nHost: x\r\nAccept-Encoding: gzip\r\n\r\n", scene.name);
        let connect = |_| {
            let mut client = TcpStream::connect(&scene.controller().catalog_address).unwrap();
            client.write_all(request.as_bytes()).unwrap();
            client
        };
        self.clients = (0..CLIENTS).map(connect).collect();

        let names = (0..LARGE_BUNDLES).map(|n| scene.named(&format!("large{n}")));
        self.hanging = names.map(|name| scene.install_as(&name, &name, json!({}))).collect();
        self.hanging.push(scene.install_as(&wide, &wide, json!({"namespace": wide})));
        self.checked.pin("1.1.0");
        let reference = scene.push(Catalog::default().file("list.yaml", "- a: b\n".repeat((5 << 20) / 7)));
        let mut catalog = scene.catalog_manifest(&yaml, &reference, json!({}));
        catalog["metadata"]["labels"] = json!({});
        scene.apply(&catalog);
        until("a step to begin", || self.hanging.iter().any(|extension| extension.record().is_some()));
    }

    /// Returns when the YAML file has been refused, the large objects have been checked, and all else hangs.
    pub fn build_up(&self) {
        let Self { scene, hanging, .. } = self;
        let (wide, yaml) = (scene.named("wide"), scene.named("yaml"));
        until("the YAML file to be refused by the name of a limit", || {
            Condition::of(&scene.object("ClusterCatalog", &yaml), "Progressing").message.contains("--max-nodes")
        });
        self.checked.reaches("1.1.0");
        for extension in hanging {
            // They take turns in the memory that is set aside for them, and each turn lasts as long as the hang.
            let is_in_line = || extension.condition("Progressing").message.contains("fill the memory");
            until("a step to begin, or to wait for its turn", || extension.record().is_some() || is_in_line());
        }
        until("the writes that come before the ConfigMaps", || {
            scene.exists("ServiceAccount", &format!("{wide}/{wide}"))
        });
        assert!(hanging.iter().all(|extension| extension.installed().is_none()), "a webhook did not hang");
    }

    /// Deletes an object of the healthy extension, and waits until it is back.
    pub fn repair(&self) {
        let name = self.scene.within("repaired");
        self.scene.delete("ConfigMap", &name);
        self.scene.object("ConfigMap", &name);
    }

    /// Whether a write that hung has been given up, which would let whatever waited behind it go on.
    pub fn has_a_hang_ended(&self) -> bool {
        self.hanging.iter().any(|it| it.condition("Progressing").message.contains("failed calling webhook"))
    }

    pub fn peak_memory(&self) -> f64 {
        super::process::peak_memory(self.scene.controller().pid())
    }

    pub fn has_kept_the_lease(&self) -> bool {
        self.scene.exists("Lease", &format!("{NAMESPACE}/ratline"))
            && !self.scene.controller().log().contains("no longer holding")
    }
}
