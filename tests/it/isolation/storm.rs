//! Stalled clients, a huge YAML file, large objects and a hanging webhook, all at once, beside one healthy extension.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::rig::{Bundle, Catalog, Condition, Extension, Scene, until};

const CLIENTS: usize = 1000;
const HANGING_WRITES: usize = 100;
const LARGE_OBJECTS: usize = 200;

/// Its webhook hangs, and its clients stay connected, until it is dropped.
pub struct Storm {
    pub scene: Scene,
    pub clients: Vec<TcpStream>,
    /// Takes connections into its backlog, and never answers.
    silent: TcpListener,
    checked: Extension,
}

impl Storm {
    /// A private cluster with the healthy extension installed, and all else in place but not yet set off.
    pub fn gather() -> Self {
        let scene = Scene::private();
        let [checked, wide] = ["checked", "wide"].map(|name| scene.named(name));
        let rows = json!({"type": "array", "items": {"type": "object", "additionalProperties": {"type": "integer"}}});
        let bundles = vec![
            scene.bundle("1.0.0").config_map("repaired"),
            Bundle::sample(&checked, "1.0.0").spec_schema(json!({"rows": rows, "unused": {"type": "string"}})),
            Bundle::sample(&checked, "1.1.0").replaces("1.0.0").spec_schema(json!({"rows": rows})),
            (0..HANGING_WRITES).fold(Bundle::sample(&wide, "1.0.0"), |bundle, n| bundle.config_map(&format!("c{n}"))),
        ];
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
        Self { scene, clients: Vec::new(), silent: TcpListener::bind("127.0.0.1:0").unwrap(), checked: extension }
    }

    fn hang(&self, name: &str, group: &str, resource: &str, selector: Value) {
        let mut webhook = json!({
            "name": format!("{name}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://{}/", self.silent.local_addr().unwrap())},
            "rules": [{"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE"], "resources": [resource]}],
        });
        crate::rig::merge(&mut webhook, selector);
        let (api_version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        self.scene.apply(
            &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]}),
        );
    }

    /// Returns when the YAML file has been refused, the large objects have been checked, and all else hangs.
    pub fn set_off(&mut self) {
        let (scene, wide, yaml) = (&self.scene, self.scene.named("wide"), self.scene.named("yaml"));
        scene.create_namespace(&wide);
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

        let hanging = scene.install_as(&wide, &wide, json!({"namespace": wide}));
        self.checked.pin("1.1.0");
        let reference = scene.push(Catalog::default().file("list.yaml", "- a: b\n".repeat((5 << 20) / 7)));
        let mut catalog = scene.catalog_manifest(&yaml, &reference, json!({}));
        catalog["metadata"]["labels"] = json!({});
        scene.apply(&catalog);

        until("the YAML file to be refused by the name of a limit", || {
            Condition::of(&scene.object("ClusterCatalog", &yaml), "Progressing").message.contains("--max-nodes")
        });
        self.checked.reaches("1.1.0");
        until("the writes that come before the ConfigMaps", || {
            scene.exists("ServiceAccount", &format!("{wide}/{wide}"))
        });
        assert!(hanging.installed().is_none(), "the webhook did not hang");
    }

    /// Deletes an object of the healthy extension, and waits until it is back.
    pub fn repair(&self) {
        self.scene.delete("ConfigMap", &self.scene.within("repaired"));
        self.scene.object("ConfigMap", &self.scene.within("repaired"));
    }

    /// The most MiB that the controller has had resident, its own code included.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.scene.controller().pid())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
    }
}
