//! Real operators upgrade under the default settings, with their own sample objects present.

mod corpus {
    use std::collections::BTreeMap;
    use std::path::Path;

    use ratline::decide::bundle::certs::Material;
    use regex::Regex;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use crate::crd_safety::holds;
    use crate::rig::{
        Bundle, Extension, PATIENCE, Scene, Webhook, agree, corpus, documented, eventually, eventually_within, output,
        read_files, text,
    };

    const NEWER_GRAFANA_HOPS: usize = 3;

    /// From 5.22, a rule in one of its CRDs names the field `namespace`, a reserved word that older servers reject.
    fn is_too_old_for_grafana(scene: &Scene) -> bool {
        scene.minor_version() < 32
    }

    struct Walk {
        scene: Scene,
        extension: Extension,
        versions: Vec<String>,
        /// By the UID of their Service.
        webhooks: BTreeMap<String, Webhook>,
        samples: Vec<Value>,
    }

    /// A bundle and its `alm-examples`. Only port 443 is changed, since a test may not listen there.
    fn read(dir: &Path) -> (Bundle, Vec<Value>) {
        let (path, csv) = read_files(dir).into_iter().find(|(path, _)| path.contains("clusterserviceversion")).unwrap();
        let port = Regex::new(r"containerPort: 443\b").unwrap();
        let csv = port.replace_all(str::from_utf8(&csv).unwrap(), "containerPort: 8443").into_owned();
        let examples = text(&serde_yaml::from_str::<Value>(&csv).unwrap()["metadata"]["annotations"]["alm-examples"]);
        (Bundle::from_dir(dir).file(&path, csv), serde_json::from_str(&examples).unwrap())
    }

    impl Walk {
        /// Installs the first of a chain in which each bundle replaces the one before, and creates its samples.
        fn start(home: &Scene, package: &Path) -> Self {
            // argocd-operator's first bundles have v1beta1 CRDs, and nothing replaces these two.
            let aside = |version: &str| version.starts_with("0.0.") || ["0.10.2", "0.11.1"].contains(&version);
            let folders = corpus::folders(package).into_iter();
            let mut chain: Vec<_> = folders
                .filter(|dir| !aside(&dir.file_name().unwrap().to_string_lossy()))
                .map(|dir| read(&dir))
                .collect();
            chain.sort_by_key(|(bundle, _)| bundle.version.parse::<semver::Version>().unwrap());
            if is_too_old_for_grafana(home) && package.ends_with("grafana-operator") {
                chain.truncate(chain.len() - NEWER_GRAFANA_HOPS);
            }
            let (mut bundles, examples): (Vec<Bundle>, Vec<Vec<Value>>) = chain.into_iter().unzip();
            for at in 1..bundles.len() {
                bundles[at].entry = json!({"name": bundles[at].name, "replaces": bundles[at - 1].name});
            }
            let versions: Vec<String> = bundles.iter().map(|bundle| bundle.version.clone()).collect();
            let scene = Scene::on(&home.cluster).under(home.controller());
            scene.publish(bundles.clone());
            let spec = json!({"source": {"catalog": {"version": versions[0]}}});
            let extension = scene.install_as(&scene.name, &bundles[0].package, spec);
            extension.reaches(&versions[0]);
            let mut walk = Self { scene, extension, versions, webhooks: BTreeMap::new(), samples: Vec::new() };
            walk.serve_webhooks();
            walk.samples = examples[0].iter().filter_map(|example| walk.create(example.clone())).collect();
            println!("{}: {} of {} samples", bundles[0].package, walk.samples.len(), examples[0].len());
            assert!(!walk.samples.is_empty());
            walk
        }

        /// Some samples do not fit their own bundle's CRD.
        fn create(&self, mut sample: Value) -> Option<Value> {
            let crds = self.extension.owned("CustomResourceDefinition");
            let crd = crds.iter().find(|crd| crd["spec"]["names"]["kind"] == sample["kind"])?;
            let namespaced = crd["spec"]["scope"] == "Namespaced";
            sample["metadata"]["namespace"] = json!(namespaced.then_some(&self.scene.name));
            eventually("the sample to be judged", || match self.scene.try_apply(&sample) {
                Err(refused) if refused.code == 404 || refused.message.contains("failed calling") => None,
                judged => Some(judged.ok()),
            })
        }

        fn serve_webhooks(&mut self) {
            for service in self.extension.owned("Service") {
                let name = self.scene.within(&format!("{}-cert", text(&service["metadata"]["name"])));
                let Some(secret) = self.scene.get("Secret", &name) else { continue };
                let material = Material::read(&Deserialize::deserialize(&secret["data"]).unwrap()).unwrap();
                let start = || Webhook::serve(&service, &material.serving, agree);
                self.webhooks.entry(text(&service["metadata"]["uid"])).or_insert_with(start);
            }
        }

        /// Waits until the chain's end is reached, or else returns the refusal of a hop.
        fn next_stop(&mut self) -> Option<String> {
            eventually_within(PATIENCE * 5, "the walk to stop", || {
                self.serve_webhooks();
                let progressing = self.extension.condition("Progressing");
                let refused = progressing.is("True/Retrying") && !progressing.message.contains("webhook");
                (refused || progressing.is("True/Succeeded")).then(|| refused.then_some(progressing.message))
            })
        }

        /// Runs the one command that the status gives.
        fn migrate(&self, refusal: &str) {
            let [_, command, _] = refusal.split('`').collect::<Vec<_>>()[..] else { panic!("{refusal}") };
            assert!(refusal.len() < 500 && command.ends_with("--to v1"), "{refusal}");
            let printed = output(self.scene.ratline().args(command.split(' ').skip(1)));
            let shown = documented("crd-safety.md", "ratline migrate kafkatopics.kafka.strimzi.io");
            // Once storage has moved, the hop migrates too, and may be the first.
            let was_second = printed.lines().any(|it| it.starts_with("kafkatopics.") && !it.contains("1 object(s)"));
            assert!(printed.contains(&shown) || was_second, "{printed}");
        }

        /// Asks for the last version in one edit, and returns the number of hops.
        fn run(&mut self) -> usize {
            let last = self.versions.last().unwrap().clone();
            self.extension.pin(&last);
            if let Some(refusal) = self.next_stop() {
                let expected = ["strimzi-cluster-operator.v1.0.0", "v1beta2 would be dropped", "ratline migrate"];
                assert!(expected.iter().all(|words| refusal.contains(words)), "{refusal}");
                assert_eq!(self.extension.installed().unwrap(), "0.51.0");
                self.migrate(&refusal);
            }
            self.extension.reaches(&last);
            assert_eq!(self.extension.history(), self.versions);
            for sample in &self.samples {
                let kind = format!("{}/{}", text(&sample["apiVersion"]), text(&sample["kind"]));
                let name = format!("{}/{}", text(&sample["metadata"]["namespace"]), text(&sample["metadata"]["name"]));
                let live = self.scene.object(&kind, &name);
                assert_eq!(live["metadata"]["uid"], sample["metadata"]["uid"]);
                assert!(holds(&live["spec"], &sample["spec"]), "{sample} has become {live}");
            }
            self.versions.len() - 1
        }
    }

    #[test]
    fn ten_operators_upgrade_with_their_samples_intact_and_stop_only_for_a_stored_version() {
        let home = Scene::private();
        let packages = corpus::folders(&corpus::dir("chains")).into_iter().chain([corpus::dir("argocd-operator")]);
        let hops = if is_too_old_for_grafana(&home) { 68 - NEWER_GRAFANA_HOPS } else { 68 };
        assert_eq!(packages.map(|package| Walk::start(&home, &package).run()).sum::<usize>(), hops);
    }
}
