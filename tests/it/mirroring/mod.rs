//! `ratline mirror`, between real registries and folders.

mod folders;
mod months;
mod quirks;
mod trust;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::{HTPASSWD, PASSWORD, answer, docker_config, write};
use crate::rig::signing::{Cosign, Gpg, isolated, policy};
use crate::rig::{
    self, Bundle, Catalog, Cluster, Controller, Distribution, Fault, Image, Layer, Proxy, Registry, Scene,
};

/// A source registry, and a folder to work in.
struct Site {
    dir: TempDir,
    registry: Registry,
    /// `HOST:PORT/PREFIX`, as the catalog names the images.
    place: String,
}

impl Site {
    fn new(registry: &Registry, address: &str, prefix: &str) -> Self {
        Self { dir: tempfile::tempdir().unwrap(), registry: registry.clone(), place: format!("{address}/{prefix}") }
    }

    /// On the shared registry, behind a proxy of its own.
    fn proxied(prefix: &str) -> (Self, Proxy) {
        let registry = &Cluster::shared().registry;
        let proxy = Proxy::to(&format!("http://{}", registry.address));
        (Self::new(registry, &proxy.address, prefix), proxy)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn repository(&self, name: &str) -> String {
        format!("{}/{name}", self.place.split_once('/').unwrap().1)
    }

    /// Pushes an image that shares its first layer with all others, and returns its name.
    fn image(&self, name: &str) -> String {
        self.registry.push(&self.repository(name), &Image::default().layer(base()).layer(Layer::of([("name", name)])));
        format!("{}/{name}", self.place)
    }

    /// The bundle with an operator image that exists.
    fn runnable(&self, bundle: Bundle) -> Bundle {
        let image = self.image(&format!("{}:{}", bundle.package, bundle.version));
        bundle.edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["image"] = json!(image))
    }

    /// Pushes the bundles and their catalog, and writes it with the extensions to `wanted.json`.
    fn publish(&self, bundles: Vec<Bundle>, labels: Value, extensions: &[Value]) {
        let (address, prefix) = self.place.split_once('/').unwrap();
        let catalog = Catalog::from(bundles.into_iter().map(|bundle| self.runnable(bundle)));
        self.registry.push(&self.repository("catalog:1"), &catalog.push_bundles(&self.registry, address, prefix));
        let source = json!({"type": "Image", "image": {"ref": format!("{}/catalog:1", self.place)}});
        let catalog = json!({
            "apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterCatalog",
            "metadata": {"name": "vendor", "labels": labels}, "spec": {"priority": 7, "source": source},
        });
        write(
            self.dir.path(),
            "wanted.json",
            String::from_iter([&catalog].into_iter().chain(extensions).map(Value::to_string)),
        );
    }

    /// `ratline`, with no cluster and this folder as its home. It reaches the source and `others` without TLS.
    fn ratline(&self, arguments: &str, others: &[&str]) -> Command {
        let mut command = rig::ratline();
        command.env_clear().env("HOME", self.dir.path()).current_dir(self.dir.path()).args(arguments.split(' '));
        for address in others.iter().copied().chain(self.place.split('/').next()) {
            command.args(["--plain-http", address]);
        }
        command
    }

    fn mirror(&self, arguments: &str, others: &[&str]) -> (Value, Output) {
        let output = self.ratline(&format!("mirror -o json {arguments}"), others).output().unwrap();
        (serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")), output)
    }

    #[track_caller]
    fn mirrors(&self, arguments: &str, others: &[&str]) -> Value {
        let (report, output) = self.mirror(arguments, others);
        assert!(output.status.success(), "{output:?}");
        report
    }

    /// What it says on stderr, where it must fail.
    #[track_caller]
    fn fails(&self, arguments: &str, others: &[&str]) -> String {
        let output = self.ratline(&format!("mirror {arguments}"), others).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The one ClusterCatalog in an `--out` folder.
    fn resource(&self, out: &str) -> Value {
        serde_yaml::from_slice(&fs::read(self.path(out).join("catalogs.yaml")).unwrap()).unwrap()
    }

    /// What `check` counts in the catalog that an `--out` folder names.
    fn counted(&self, out: &str, far: &str) -> String {
        let catalog = rig::text(&self.resource(out)["spec"]["source"]["image"]["ref"]);
        rig::output(&mut self.ratline(&format!("check {catalog}"), &[far])).trim().to_owned()
    }

    /// An empty registry to mirror to, behind a proxy.
    fn far(&self) -> (Distribution, Proxy) {
        let far =
            storage(self.dir.path(), &format!("far-{}", fastrand::u64(..)), json!({"http": {"relativeurls": true}}));
        let gate = Proxy::to(&format!("http://{}", far.address));
        (far, gate)
    }

    /// Pushes an index of two platforms as `multi:all`, each also under its architecture, and returns its digest.
    fn index(&self) -> String {
        let repository = self.repository("multi");
        let entries = ["amd64", "s390x"].map(|architecture| {
            let manifest = self.registry.push_blobs(&repository, &Image::default().layer(Layer::of([("a", architecture)])));
            let digest = self.registry.push_manifest(&format!("{repository}:{architecture}"), &manifest);
            let platform = json!({"os": "linux", "architecture": architecture});
            json!({"mediaType": manifest["mediaType"], "digest": digest, "size": manifest.to_string().len(), "platform": platform})
        });
        let index =
            json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": entries});
        self.registry.push_manifest(&format!("{repository}:all"), &index)
    }

    /// The images in a report, without the source's place.
    fn names(&self, report: &Value) -> String {
        let names = rig::items(&report["images"]).iter().map(|listed| rig::text(&listed["image"]));
        Vec::from_iter(names).join(" ").replace(&format!("{}/", self.place), "")
    }
}

/// Too large to count as a small blob.
fn base() -> Layer {
    let mut noise = vec![0; 300_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    Layer::of([("base", noise)])
}

fn extension(package: &str, installed: Option<&str>) -> Value {
    let source = json!({"sourceType": "Catalog", "catalog": {"packageName": package}});
    let install =
        installed.map(|version| json!({"bundle": {"name": format!("{package}.v{version}"), "version": version}}));
    json!({
        "apiVersion": "olm.operatorframework.io/v1", "kind": "ClusterExtension", "metadata": {"name": package},
        "spec": {"namespace": "ns", "source": source}, "status": {"install": install},
    })
}

fn requiring(bundle: Bundle, package: &str, range: &str) -> Bundle {
    bundle.property("olm.package.required", json!({"packageName": package, "versionRange": range}))
}

fn writes(proxy: &Proxy) -> Vec<String> {
    proxy.requests("").into_iter().filter(|request| !request.method.is_safe()).map(|request| request.path).collect()
}

/// The digests that a repository's tags stand for, but for `latest`.
fn tagged(address: &str, repository: &str) -> Vec<String> {
    let list: Value =
        serde_json::from_str(&rig::fetch(&format!("http://{address}/v2/{repository}/tags/list")).unwrap().1).unwrap();
    let mut tags = Vec::from_iter(rig::items(&list["tags"]).iter().map(rig::text).filter(|tag| tag != "latest"));
    tags.sort();
    let home = tempfile::tempdir().unwrap();
    let digest = |tag: &String| {
        rig::output(isolated("crane", home.path()).args(["digest", &format!("{address}/{repository}:{tag}")]))
    };
    tags.iter().map(|tag| digest(tag).trim().to_owned()).collect()
}

fn catalog_digest(report: &Value) -> String {
    rig::text(&report["catalogs"][0]["image"]).rsplit('@').next().unwrap().to_owned()
}

fn storage(dir: &Path, name: &str, settings: Value) -> Distribution {
    Distribution::start(&dir.join(name), settings)
}

#[test]
fn extensions_cross_the_gap_in_a_folder_and_upgrade_there_with_signatures_required() {
    let (cluster, cosign, disks) = (Cluster::private(), Cosign::generate(), tempfile::tempdir().unwrap());
    let (scene, source) = (Scene::on(&cluster), storage(disks.path(), "source", json!({})));
    let site = Site::new(&Registry::at(&source.address), &source.address, "vendor");
    let app = |version| requiring(Bundle::sample("app", version), "lib", "<2.0.0");
    let solver = format!("--acme-http01-solver-image={}", site.image("solver:v1"));
    let with_solver = |spec: &mut Value| spec["template"]["spec"]["containers"][0]["args"] = json!([solver]);
    let mut bundles = vec![
        app("0.9.0"),
        app("1.0.0").replaces("0.9.0"),
        app("1.1.0").replaces("1.0.0"),
        app("1.2.0").replaces("1.1.0").skips(&["1.0.0"]),
        app("2.0.0").replaces("1.2.0").edit_deployment(with_solver),
    ];
    bundles.extend(Bundle::chain("lib", &["1.0.0", "1.5.0", "2.0.0"]));
    bundles.extend(Bundle::chain("tool", &["1.0.0", "1.1.0"]).into_iter().chain([Bundle::sample("unwanted", "1.0.0")]));
    site.publish(bundles, json!({"scene": scene.name}), &[extension("app", Some("1.0.0")), extension("tool", None)]);
    for (bundle, version) in [
        ("app-bundle:v1.0.0", 2),
        ("app-bundle:v1.2.0", 3),
        ("app-bundle:v2.0.0", 2),
        ("lib-bundle:v1.5.0", 3),
        ("tool-bundle:v1.1.0", 2),
    ] {
        cosign.sign(version, &format!("{}/{bundle}", site.place), &[]);
    }
    let path = rig::output(&mut site.ratline("plan -f wanted.json", &[]));

    let carried = site.mirrors("-f wanted.json --to oci:disk", &[]);
    let expected = "app:1.0.0 app:1.2.0 app:2.0.0 app-bundle:v1.0.0 app-bundle:v1.2.0 app-bundle:v2.0.0 \
                    lib:1.5.0 lib-bundle:v1.5.0 solver:v1 tool:1.1.0 tool-bundle:v1.1.0";
    assert_eq!(site.names(&carried), expected);
    let inspect = format!("oci:disk:{}/solver:v1", site.place);
    assert!(
        rig::output(isolated("skopeo", site.dir.path()).args(["inspect", &inspect]))
            .contains(&rig::digest(&base().bytes))
    );
    let source_address = source.address.clone();
    drop(source);

    let far = storage(disks.path(), "far", json!({}));
    let arrived = site.mirrors(&format!("--from oci:disk --to {}/inside --out out", far.address), &[&far.address]);
    assert_eq!(arrived["images"], carried["images"]);
    let catalog = rig::text(&arrived["catalogs"][0]["image"]);
    assert!(catalog.ends_with(&rig::text(&carried["catalogs"][0]["image"])));
    let report = rig::output(&mut site.ratline(&format!("check --strict {catalog}"), &[&far.address]));
    assert_eq!(report, "3 packages, 3 channels, 5 bundles: 0 errors, 0 warnings\n");
    assert_eq!(
        rig::output(&mut site.ratline(&format!("plan -f wanted.json --catalog {catalog}"), &[&far.address])),
        path
    );

    // A node finds the operator's image where hosts.toml says.
    let hosts = fs::read_to_string(site.path(&format!("out/certs.d/{source_address}/hosts.toml"))).unwrap();
    let hosts: Value = toml::from_str(&hosts).unwrap();
    let (url, settings) = hosts["host"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(settings, &json!({"capabilities": ["pull", "resolve"], "override_path": true}));
    assert_eq!(rig::fetch(&format!("{url}/vendor/solver/blobs/{}", rig::digest(&base().bytes))).unwrap().0, 200);

    let required = write(site.dir.path(), "policy.json", policy(&[&cosign.requirement()]));
    let launch = Controller::on(&cluster).args(["--signature-policy".as_ref(), required.as_os_str()]);
    let scene = scene.under(&launch.env("CONTAINERS_REGISTRIES_CONF", site.path("out/registries.conf")).start());
    cosign.sign(2, &catalog, &[]);
    let manifest: Value = serde_yaml::from_slice(&fs::read(site.path("out/catalogs.yaml")).unwrap()).unwrap();
    assert_eq!(scene.apply(&manifest)["spec"]["priority"], 7);
    let [lib, tool] = ["lib", "tool"].map(|package| scene.install_as(package, package, json!({})));
    let app = scene.install_as("app", "app", json!({"source": {"catalog": {"version": "1.0.0"}}}));
    lib.reaches("1.5.0");
    tool.reaches("1.1.0");
    app.reaches("1.0.0");
    app.pin("2.0.0");
    app.reaches("2.0.0");
    assert_eq!(app.history(), ["1.0.0", "1.2.0", "2.0.0"]);
}

#[test]
fn a_missing_image_is_named_a_shared_blob_is_mounted_and_a_second_run_moves_none() {
    let (site, source) = Site::proxied("direct");
    let far = storage(
        site.dir.path(),
        "far",
        json!({"auth": {"htpasswd": {"realm": "test", "path": write(site.dir.path(), "htpasswd", HTPASSWD)}}}),
    );
    let multi = format!("multi@{}", site.index());
    let related = [format!("{}/{multi}", site.place), format!("{}/late:1", site.place), site.image("other:1")];
    let bundle = Bundle::sample("op", "1.0.0")
        .edit_csv(|csv| csv["spec"]["relatedImages"] = json!(related.map(|image| json!({"image": image}))));
    site.publish(vec![bundle], json!({}), &[extension("op", None)]);
    let (arguments, others) = (format!("-f wanted.json --to {} --out out", far.address), [far.address.as_str()]);

    let dry = site.ratline(&format!("mirror {arguments} --dry-run"), &others).output().unwrap();
    let listing = String::from_utf8(dry.stdout).unwrap();
    assert!(
        listing.contains("/other:1") && listing.contains("\n4 images, 31") && !site.path("out").exists(),
        "{listing}"
    );
    assert!(source.requests("/v2/direct/other/blobs/").is_empty());
    let (_, anonymous) = site.mirror(&arguments, &others);
    assert!(
        String::from_utf8_lossy(&anonymous.stderr)
            .contains("the push was refused (401 Unauthorized); use docker login")
    );

    write(&site.path(".docker"), "config.json", docker_config(&far.address, PASSWORD).to_string());
    let (first, output) = site.mirror(&arguments, &others);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && said.contains(&format!("{}/late:1: manifest 1 not found", site.place)),
        "{said}"
    );
    assert_eq!(site.names(&first), format!("{multi} op:1.0.0 op-bundle:v1.0.0 other:1"));
    assert_eq!((&first["blobs"]["mounted"], &first["blobs"]["bytes"]), (&json!(1), &first["bytes"]));
    let copied = format!("{}/{}/direct/{multi}", far.address, source.address.replace(':', "-"));
    rig::output(isolated("crane", site.dir.path()).args(["pull", "--platform=linux/s390x", &copied, "pulled.tar"]));

    site.image("late:1");
    assert_eq!(site.mirrors(&arguments, &others)["blobs"]["copied"], 4, "its own layer and config, and the catalog's");
    assert_eq!(site.mirrors(&arguments, &others)["blobs"], json!({"copied": 0, "bytes": 0, "mounted": 0}));
}

#[test]
fn a_copy_goes_on_from_a_partial_blob_and_never_keeps_a_wrong_one() {
    let (site, source) = Site::proxied("faulty");
    site.publish(vec![Bundle::sample("op", "1.0.0")], json!({}), &[extension("op", None)]);
    let digest = rig::digest(&base().bytes);
    let (path, stored) =
        (format!("/v2/faulty/op/blobs/{digest}"), site.path("disk/blobs").join(digest.replace(':', "/")));
    let fails = |arguments: &str, others: &[&str], words: &str| {
        let (report, output) = site.mirror(arguments, others);
        assert!(!output.status.success() && rig::text(&report["failures"][0]["message"]).contains(words), "{report}");
        assert_eq!(site.names(&report), "op-bundle:v1.0.0");
    };
    source.inject(&path, |_| Fault::Corrupt);
    fails("-f wanted.json --to oci:disk", &[], "does not match that digest");
    let mut once = Some(Fault::Cut);
    source.inject(&path, move |_| once.take().unwrap_or(Fault::Status(403)));
    fails("-f wanted.json --to oci:disk", &[], "403");
    assert!(!stored.exists());
    source.heal(&path);
    assert_eq!(site.mirrors("-f wanted.json --to oci:disk", &[])["blobs"]["copied"], 3, "the layer, and the catalog");
    let range = format!("bytes={}-{}", base().bytes.len() / 2, base().bytes.len() - 1);
    assert_eq!(source.requests(&path).last().unwrap().headers["range"], range);

    // Damage on the way is found on the far side, and mended by another run on the near one.
    let far = storage(site.dir.path(), "far", json!({"http": {"relativeurls": true}}));
    let gate = Proxy::to(&format!("http://{}", far.address));
    let (onward, others) = (format!("--from oci:disk --to {} --out out", gate.address), [gate.address.as_str()]);
    fs::write(&stored, vec![0; base().bytes.len()]).unwrap();
    fails(&onward, &others, "at the source: the content sent for");
    assert_eq!(site.mirrors("-f wanted.json --to oci:disk", &[])["blobs"]["copied"], 1);
    let mut faults = vec![Fault::Down, Fault::Status(429)];
    gate.inject("", move |request| faults.pop_if(|_| request.body.len() > 100_000).unwrap_or(Fault::None));
    assert_eq!(site.names(&site.mirrors(&onward, &others)), "op:1.0.0 op-bundle:v1.0.0");
}

#[test]
fn a_push_asks_for_tokens_that_allow_it() {
    let (site, tokens) = Site::proxied("tokens");
    site.publish(
        vec![Bundle::sample("op", "1.0.0"), Bundle::sample("two", "1.0.0")],
        json!({}),
        &["op", "two"].map(|it| extension(it, None)),
    );
    let far = storage(site.dir.path(), "far", json!({"http": {"relativeurls": true}}));
    let gate = Proxy::to(&format!("http://{}", far.address));
    // The token is the scopes that were asked for.
    tokens.inject("/token", |request| {
        let scopes = url::form_urlencoded::parse(request.path.split_once('?').unwrap().1.as_bytes()).map(|(_, it)| it);
        Fault::Answer(http::Response::new(json!({"token": Vec::from_iter(scopes).join(";")}).to_string().into()))
    });
    let challenge = format!(r#"Bearer realm="http://{}/token""#, tokens.address);
    gate.inject("", move |request| {
        let token = request.headers.get("authorization").map_or("", |it| it.to_str().unwrap());
        let own = request.path[4..].split("/blobs/").next().unwrap().split("/manifests/").next().unwrap();
        let may_mount =
            request.path.split_once("&from=").is_none_or(|(_, from)| token.ends_with(&format!(":{from}:pull")));
        let may_push = token.contains(&format!("repository:{own}:pull,push"));
        if may_push && may_mount { Fault::None } else { answer(401, "www-authenticate", &challenge) }
    });
    let report = site.mirrors(&format!("-f wanted.json --to {} --out out", gate.address), &[&gate.address]);
    assert_eq!(report["blobs"]["mounted"], 1);
}

#[test]
fn gpg_signatures_travel_and_those_made_at_the_mirror_stay() {
    let registry = &Cluster::shared().registry;
    let (site, gpg, vendor, own) =
        (Site::new(registry, &registry.address, "signed"), Gpg::start(), Cosign::generate(), Cosign::generate());
    let bundle = site.runnable(Bundle::sample("op", "1.0.0"));
    site.publish(vec![bundle.clone()], json!({}), &[extension("op", None)]);
    let (image, key) = (format!("{}/{}", site.place, bundle.image_name()), gpg.generate("vendor", "ed25519", "sign"));
    let manifest = registry.push_blobs("signed/op-bundle", &Image::of(&bundle.files()));
    gpg.sign(&key, &manifest, &image, &site.path(".local/share/containers/sigstore"), "signed/op-bundle");
    let far = storage(site.dir.path(), "far", json!({}));
    let scopes = json!({&image: [gpg.requirement(&[])]});
    let required = json!({"default": [{"type": "insecureAcceptAnything"}], "transports": {"docker": scopes}});
    write(site.dir.path(), "far.json", required.to_string());
    let mirror = || {
        site.mirrors("-f wanted.json --to oci:disk", &[]);
        site.mirrors(
            &format!("--from oci:disk --to {}/in --out out --signature-policy far.json", far.address),
            &[&far.address],
        )
    };
    mirror();
    let mirrored = format!("{}/in/{}", far.address, image.replacen(':', "-", 1));
    own.sign(2, &mirrored, &["--sign-container-identity", &image]);
    vendor.sign(2, &image, &[]);
    mirror();

    fs::remove_dir_all(site.path(".local")).unwrap();
    let conf = fs::read_to_string(site.path("out/registries.conf")).unwrap();
    let home = site.path(".config/containers");
    write(&home, "registries.conf", conf.replacen("\n\n", "\nblocked = true\n\n", 1));
    write(&home, "policy.json", policy(&[&gpg.requirement(&[]), &vendor.requirement(), &own.requirement()]));
    let lookaside =
        format!("docker: {{'{}': {{lookaside: 'file://{}'}}}}", far.address, site.path("out/lookaside").display());
    write(&home.join("registries.d"), "mirror.yaml", lookaside);
    assert!(rig::output(&mut site.ratline(&format!("render {image} -n ns"), &[])).contains("kind: Deployment"));
}

#[test]
fn each_hop_gets_its_provider_and_the_provider_its_path() {
    let (site, _proxy) = Site::proxied("needs");
    let api = |kind: &str| json!({"group": "lib.example.com", "version": "v1", "kind": kind});
    let mut bundles = vec![
        requiring(Bundle::sample("app", "1.0.0"), "lib", "1.0.0"),
        requiring(Bundle::sample("app", "2.0.0").replaces("1.0.0"), "lib", "3.0.0")
            .property("olm.gvk.required", api("Platform")),
        Bundle::sample("base", "1.0.0").property("olm.gvk", api("Base")),
        requiring(Bundle::sample("orphan", "1.0.0"), "absent", ">=1.0.0"),
    ];
    let in_files = json!({"dependencies": [{"type": "olm.gvk", "value": api("Base")}]}).to_string();
    let lib = Bundle::chain("lib", &["1.0.0", "2.0.0", "3.0.0", "4.0.0"]);
    bundles.extend(
        lib.into_iter()
            .map(|it| if it.version == "2.0.0" { it.file("metadata/dependencies.yaml", &*in_files) } else { it }),
    );
    site.publish(bundles, json!({}), &[extension("app", Some("1.0.0")), extension("orphan", None)]);
    let (report, output) = site.mirror("-f wanted.json --to oci:disk --dry-run", &[]);
    let names = site.names(&report);
    let bundles =
        Vec::from_iter(names.split(' ').filter(|name| name.contains("-bundle"))).join(" ").replace("-bundle", "");
    assert_eq!(bundles, "app:v1.0.0 app:v2.0.0 base:v1.0.0 lib:v1.0.0 lib:v2.0.0 lib:v3.0.0 orphan:v1.0.0");
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("warning: app.v2.0.0 requires API lib.example.com/v1 Platform"), "{said}");
    assert!(said.contains("error: orphan.v1.0.0 requires package absent") && !output.status.success(), "{said}");
    assert!(!site.path("disk").exists());
}

#[test]
fn check_finds_a_bad_image_a_bundle_of_another_package_and_a_bad_required_range() {
    let (dir, sample) = (tempfile::tempdir().unwrap(), |package| Bundle::sample(package, "1.0.0"));
    let nested = json!({"any": {"constraints": [{"package": {"name": "x", "versionRange": "~>1"}}]}});
    let mut unparsed = sample("a");
    unparsed.image = Some("https://a.test/Op".to_owned());
    let bundles =
        [unparsed, sample("b"), requiring(sample("c"), "a", "newest"), sample("d").property("olm.constraint", nested)];
    let mut files = Catalog::from(bundles).files("a.test");
    let moved =
        String::from_utf8_lossy(&files["b/catalog.json"]).replace(r#""packageName":"b""#, r#""packageName":"z""#);
    files.insert("b/catalog.json".to_owned(), moved.into());
    rig::write_files(dir.path(), &files);
    let output = rig::ratline().args(["check", "-o", "json"]).arg(dir.path()).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let faults = Vec::from_iter(rig::items(&report["findings"]).iter().map(|finding| rig::text(&finding["fault"])));
    assert_eq!(faults, ["invalidImage", "wrongPackage", "invalidRequirement", "invalidRequirement"]);
    assert_eq!(output.status.code(), Some(1));
}

mod corpus {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_acme_solver_of_cert_manager_is_found() {
        let csv = Bundle::csv_in(&rig::read_files(&rig::corpus::dir("bundles").join("cert-manager/1.16.5")));
        let (deployments, mut found) = (rig::items(&csv["spec"]["install"]["spec"]["deployments"]), BTreeSet::new());
        deployments.iter().for_each(|deployment| ratline::decide::resolve::mirror::named_in(deployment, &mut found));
        assert!(found.contains("quay.io/jetstack/cert-manager-acmesolver:v1.16.5"), "{found:#?}");
    }
}
