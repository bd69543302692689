//! What `hack/conformance` runs. It takes minutes, so it is no part of the ordinary tests.

mod corpus {
    use std::collections::{BTreeMap, HashMap};
    use std::fs;
    use std::path::Path;

    use futures::StreamExt;
    use ratline::cluster::Cluster;
    use ratline::cluster::write::dry;
    use ratline::decide::base::limits::Limits;
    use ratline::decide::base::object::{self, CRD, ObjectKey};
    use ratline::decide::bundle::desired::Desired;
    use ratline::decide::bundle::{self, Bundle, Config};
    use ratline::decide::change::{Attempt, Tried};
    use ratline::decide::check::requirements;

    use crate::rig::{self, corpus};

    const NAMESPACE: &str = "conformance";
    const OLD_CRDS: &str = "refused: v1beta1 CRDs";

    /// A row of `bundles.tsv`, by column.
    type Row<'a> = HashMap<&'a str, &'a str>;

    #[derive(Default)]
    struct Accepted {
        objects: usize,
        /// What was worth a remark, once each.
        remarks: BTreeMap<&'static str, String>,
    }

    struct Declared {
        key: ObjectKey,
        digest: String,
        /// ratline makes it from the CSV, and so chooses its name.
        is_generated: bool,
    }

    /// Installs bundles one after another, on paper.
    #[derive(Default)]
    struct SideBySide<'a> {
        /// Each object's first holder, and its digest.
        held: HashMap<ObjectKey, (&'a str, String)>,
        counts: BTreeMap<String, usize>,
    }

    impl<'a> SideBySide<'a> {
        fn add(&mut self, package: &'a str, objects: Vec<Declared>) {
            let is_taken = |it: &&Declared| self.held.contains_key(&it.key);
            let taken = Vec::from_iter(objects.iter().filter(is_taken));
            let differs = |it: &&&Declared| self.held[&it.key].1 != it.digest;
            let clashes = taken.iter().filter(differs).filter(|it| !it.is_generated);
            if let Some(Declared { key, .. }) = clashes.min_by_key(|it| it.key.kind != CRD) {
                println!("{package}: not beside {}: both ship {key}, and differently", self.held[key].0);
                *self
                    .counts
                    .entry(format!("refused: another package ships a {} of that name", key.kind))
                    .or_default() += 1;
                return;
            }
            let remarks = [
                (true, "installed"),
                (taken.iter().any(|it| !it.is_generated), "installed, of which sharing an object"),
                (taken.iter().any(|it| it.is_generated), "installed, of which with a generated name that is taken"),
            ];
            for (_, remark) in remarks.into_iter().filter(|(applies, _)| *applies) {
                *self.counts.entry(remark.to_owned()).or_default() += 1;
            }
            for Declared { key, digest, .. } in objects {
                self.held.entry(key).or_insert((package, digest));
            }
        }
    }

    /// A cause, and the message.
    type Refused = (&'static str, String);

    /// The rows of the packages that were asked for.
    fn rows(table: &str) -> Vec<Row<'_>> {
        let header = table.lines().next().unwrap().split('\t');
        let mut rows: Vec<Row> =
            table.lines().skip(1).map(|row| header.clone().zip(row.split('\t')).collect()).collect();
        let wanted = std::env::var("CONFORMANCE_PACKAGES").unwrap_or_default();
        rows.retain(|row| wanted.is_empty() || wanted.split(' ').any(|package| package == row["package"]));
        assert!(!rows.is_empty(), "the corpus has no package {wanted}");
        rows
    }

    #[test]
    #[ignore = "run by hack/conformance"]
    fn the_api_server_accepts_every_bundle_with_v1_crds() {
        let (table, dir) = (fs::read_to_string(corpus::file("corpus/bundles.tsv")).unwrap(), corpus::dir("bundles"));
        let rows = rows(&table);
        let servers = rig::Cluster::start(&[]);
        servers.create_namespace(NAMESPACE);
        let cluster = servers.library_client();
        let checks: Vec<_> = rows.iter().map(|row| check(&cluster, &dir, row)).collect();
        let outcomes: Vec<_> = rig::block_on(futures::stream::iter(checks).buffered(2).collect());

        let documented = fs::read_to_string(rig::root().join("docs/bundles.md")).unwrap();
        let mut counts: BTreeMap<&str, [usize; 2]> = BTreeMap::new();
        let (mut objects, mut unexplained) = (0, Vec::new());
        for (row, outcome) in rows.iter().zip(outcomes) {
            let package = row["package"];
            let ours = match outcome {
                Ok(accepted) => {
                    objects += accepted.objects;
                    for (remark, detail) in accepted.remarks {
                        println!("{package}: {remark}: {detail}");
                        counts.entry(remark).or_default()[0] += 1;
                    }
                    "accepted"
                }
                Err((OLD_CRDS, _)) if row["crd_api_version"].ends_with("v1beta1") => OLD_CRDS,
                Err((cause, message)) => {
                    println!("{package}: {cause}: {message}");
                    unexplained.extend((!documented.contains(&format!("`{package}`"))).then_some(package));
                    cause
                }
            };
            counts.entry(ours).or_default()[0] += 1;
            counts.entry(by_olm_rules(row)).or_default()[1] += 1;
        }
        println!("\n{} bundles; {objects} objects of the accepted ones were applied in a dry run.\n", rows.len());
        println!("{:<56}{:>14}{:>18}", "", "ratline", "OLM v1's rules");
        for (cause, counts) in counts {
            let share = |count: usize| format!("{count} ({:.1}%)", 100.0 * count as f64 / rows.len() as f64);
            let [ours, theirs] = counts.map(|count| if count == 0 { "-".to_owned() } else { share(count) });
            println!("{cause:<56}{ours:>14}{theirs:>18}");
        }
        assert!(unexplained.is_empty(), "docs/bundles.md does not explain {unexplained:?}");
    }

    async fn check(cluster: &Cluster, corpus: &Path, row: &Row<'_>) -> Result<Accepted, Refused> {
        let files = rig::read_files(&corpus.join(row["package"]).join(row["version"]));
        let faulty = |message: String| {
            (
                if message.contains("k8s.io/v1beta1, which") { OLD_CRDS } else { "refused: a fault in the bundle" },
                message,
            )
        };
        let bundle = Bundle::parse(&files, &Limits::DEFAULT).map_err(|faults| faulty(faults.to_string()))?;
        requirements::collect(&bundle, &[]).map_err(|error| faulty(error.to_string()))?;
        let mut accepted = Accepted::default();
        if !bundle.left_out().is_empty() {
            accepted.remarks.insert("accepted, of which with a manifest left out", bundle.left_out().join("; "));
        }
        // A bundle that can watch only another namespace has no default.
        let config = Config::default();
        let watch = bundle.watch_scope(&config, NAMESPACE, None).unwrap_or("default".to_owned());
        let rendering = bundle.render(NAMESPACE, &watch, &config).map_err(|faults| faulty(faults.to_string()))?;
        let mut desired = Desired::new(rendering, NAMESPACE, NAMESPACE, &"0.0.0".parse().unwrap());
        // Those have no certificate yet.
        desired.manifests.retain(|it| !desired.services.iter().any(|service| service.secret_in(NAMESPACE) == it.key));
        for manifest in &desired.manifests {
            let key = manifest.key.clone();
            if bundle::is_optional(&key.kind) && cluster.kind(&key.group, &key.kind).await.unwrap().is_none() {
                accepted.remarks.insert("accepted, of which with an optional kind unserved", key.kind);
                continue;
            }
            if cluster.metadata(&key).await.is_ok_and(|found| found.is_some()) {
                return Err(("refused: collides with a built-in object", key.to_string()));
            }
            let Tried { undeclared, failure } = dry::try_body(cluster, manifest, Attempt::New).await;
            if let Some(failure) = failure {
                return Err(("refused: the API server rejects an object", failure.message));
            }
            if !undeclared.is_empty() {
                let remark = accepted.remarks.entry("accepted, of which with an unknown field dropped");
                *remark.or_default() += &format!("{} ", undeclared.join(" "));
            }
            accepted.objects += 1;
        }
        Ok(accepted)
    }

    #[test]
    #[ignore = "run by hack/conformance"]
    fn bundles_are_counted_side_by_side() {
        let (table, dir) = (fs::read_to_string(corpus::file("corpus/bundles.tsv")).unwrap(), corpus::dir("bundles"));
        let (mut together, mut rows) = (SideBySide::default(), rows(&table));
        rows.retain(|row| !row["crd_api_version"].ends_with("v1beta1"));
        for row in &rows {
            let files = rig::read_files(&dir.join(row["package"]).join(row["version"]));
            together.add(row["package"], cluster_wide(&files, row["package"]));
        }
        println!("\n{} bundles in one cluster, in the table's order, each in a namespace of its own:\n", rows.len());
        together.counts.iter().for_each(|(outcome, count)| println!("{outcome:<72}{count:>4}"));
        let decided = together.counts.iter().filter(|(outcome, _)| !outcome.contains("of which"));
        assert_eq!(decided.map(|(_, count)| count).sum::<usize>(), rows.len());
    }

    fn cluster_wide(files: &rig::Files, namespace: &str) -> Vec<Declared> {
        let (bundle, config) = (Bundle::parse(files, &Limits::DEFAULT).unwrap(), Config::default());
        let shipped = bundle.shipped();
        let watch = bundle.watch_scope(&config, namespace, None).unwrap_or("default".to_owned());
        let declared = bundle.render(namespace, &watch, &config).unwrap().objects.into_iter().map(|object| {
            let key = ObjectKey::of(&object);
            let is_generated = !shipped.contains(&(key.kind.clone(), key.name.clone()));
            Declared { key, digest: object::digest(object.to_string()), is_generated }
        });
        declared.filter(|it| it.key.namespace.is_empty()).collect()
    }

    /// The first of its standard install's rules that a bundle breaks. OLM v1 itself is not run, and a bundle that
    /// breaks none counts as accepted even if the API server would reject it.
    fn by_olm_rules(row: &Row) -> &'static str {
        match row["install_modes"] {
            _ if row["crd_api_version"].ends_with("v1beta1") => OLD_CRDS,
            modes if !modes.contains("AllNamespaces") => "refused: no AllNamespaces mode",
            _ if row["dependencies"] != "-" => "refused: has dependencies",
            modes if modes != "AllNamespaces" && row["webhooks"].contains("Conversion") => {
                "refused: a conversion webhook beside other modes"
            }
            _ => "accepted",
        }
    }
}
