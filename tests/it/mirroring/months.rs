//! A mirror that is used again and again.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Site, base, catalog_digest, extension, storage, tagged, writes};
use crate::images::{answer, write};
use crate::rig::{self, Bundle, Cluster, Controller, Fault, Image, Layer, Registry, Scene};

#[test]
fn two_clusters_live_three_months_behind_a_gap() {
    let disks = tempfile::tempdir().unwrap();
    let far = storage(disks.path(), "far", json!({}));
    let address = storage(disks.path(), "source", json!({})).address.clone();
    let site = Site::new(&Registry::at(&address), &address, "vendor");
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"];
    let mut carried = BTreeSet::new();
    let mut catalogs = Vec::new();
    // The source runs only while the month's disk is written. Returns the images of each run.
    let mut month = |number: usize, runs: &[&str]| {
        let source = storage(disks.path(), "source", json!({"http": {"addr": address}}));
        site.publish(Bundle::chain("app", &versions[..number + 2]), json!({}), &[]);
        let have = if number == 1 { "" } else { " --have out/inventory.json" };
        let copy = |files: &&str| site.names(&site.mirrors(&format!("-f {files} --to oci:disk{number}{have}"), &[]));
        let images = Vec::from_iter(runs.iter().map(copy));
        drop(source);
        for blob in rig::read_files(&site.path(&format!("disk{number}/blobs/sha256"))).into_keys() {
            assert!(carried.insert(blob.clone()), "{blob} is carried again in month {number}");
        }
        let onward = format!("--from oci:disk{number} --to {}/inside --out out", far.address);
        catalogs.push(catalog_digest(&site.mirrors(&onward, &[&far.address])));
        images
    };

    let mut pinned = extension("app", None);
    pinned["spec"]["source"]["catalog"]["version"] = json!("1.0.0");
    write(site.dir.path(), "slow.yaml", pinned.to_string());
    write(site.dir.path(), "quick.yaml", extension("app", None).to_string());
    assert_eq!(
        month(1, &["wanted.json slow.yaml quick.yaml"]),
        ["app:1.0.0 app:1.2.0 app-bundle:v1.0.0 app-bundle:v1.2.0"]
    );
    let start = || {
        let cluster = Cluster::private();
        let launch = Controller::on(&cluster).env("CONTAINERS_REGISTRIES_CONF", site.path("out/registries.conf"));
        Scene::on(&cluster).under(&launch.start())
    };
    let scenes = std::thread::scope(|scope| [scope.spawn(start), scope.spawn(start)].map(|it| it.join().unwrap()));
    let apply = || scenes.iter().for_each(|scene| drop(scene.apply(&site.resource("out"))));
    let export = || {
        for (scene, file) in scenes.iter().zip(["slow.yaml", "quick.yaml"]) {
            write(site.dir.path(), file, scene.kubectl(&["get", "clusterextensions,clustercatalogs", "-o", "yaml"]));
        }
    };
    apply();
    let spec = |version: Value| json!({"source": {"catalog": {"selector": null, "version": version}}});
    let slow = scenes[0].install_as("app", "app", spec(json!("1.0.0")));
    let quick = scenes[1].install_as("app", "app", spec(json!(null)));
    slow.reaches("1.0.0");
    quick.reaches("1.2.0");

    slow.pin("1.1.0");
    export();
    assert_eq!(month(2, &["slow.yaml quick.yaml"]), ["app:1.1.0 app:1.3.0 app-bundle:v1.1.0 app-bundle:v1.3.0"]);
    apply();
    slow.reaches("1.1.0");
    quick.reaches("1.3.0");

    slow.pin("1.4.0");
    export();
    assert_eq!(month(3, &["slow.yaml", "quick.yaml"]), ["app:1.4.0 app-bundle:v1.4.0"; 2]);
    apply();
    slow.reaches("1.4.0");
    quick.reaches("1.4.0");
    assert_eq!(slow.history(), versions);
    assert_eq!(tagged(&far.address, "inside/catalogs/vendor"), catalogs);
    // In the first month nothing led up from 1.0.0, so that was given a channel of its own.
    assert_eq!(site.counted("out", &far.address), "1 package, 2 channels, 5 bundles: 0 errors, 0 warnings");
    // The layer that all versions share came only on the first disk.
    let repository = format!("inside/{}/vendor/app", address.replace(':', "-"));
    let copied = format!("{}/{repository}:1.4.0", far.address);
    rig::output(rig::signing::isolated("crane", site.dir.path()).args(["validate", "--remote", &copied]));
    assert!(carried.contains(&rig::digest(&base().bytes)[7..]));
}

#[test]
fn a_mirror_grows_also_where_no_tag_may_move() {
    let (site, _source) = Site::proxied("growing");
    let (far, gate) = site.far();
    let mut tags = BTreeSet::new();
    gate.inject("", move |request| {
        let is_tag =
            request.method == "PUT" && request.path.contains("/manifests/") && !request.path.contains("sha256:");
        if is_tag && !tags.insert(request.path.clone()) { Fault::Status(412) } else { Fault::None }
    });
    let mut catalogs = Vec::new();
    for (package, out) in [("a", "out"), ("b", "other"), ("c", "out")] {
        let mut bundles = ["a", "b", "c"].map(|package| Bundle::sample(package, "1.0.0"));
        bundles[0].deprecation = (package == "c").then(|| "withdrawn".to_owned());
        site.publish(bundles.into(), json!({}), &[extension(package, None)]);
        let arguments = format!("-f wanted.json --to {} --out {out}", gate.address);
        let announced = catalog_digest(&site.mirrors(&format!("{arguments} --dry-run"), &[&gate.address]));
        for _ in 0..2 {
            assert_eq!(catalog_digest(&site.mirrors(&arguments, &[&gate.address])), announced);
        }
        catalogs.push(announced);
    }
    assert_eq!(site.counted("out", &gate.address), "3 packages, 3 channels, 3 bundles: 0 errors, 0 warnings");
    assert_eq!(tagged(&far.address, "catalogs/vendor"), catalogs);
    write(site.dir.path(), "a.json", extension("a", Some("1.0.0")).to_string());
    let plan = site.ratline("plan -f a.json out/catalogs.yaml", &[&gate.address]).output().unwrap();
    assert!(format!("{plan:?}").contains("withdrawn"), "{plan:?}");

    // A run that is refused leaves the last good files.
    let before = rig::read_files(&site.path("out"));
    gate.inject("", |request| if request.method.is_safe() { Fault::None } else { Fault::Status(403) });
    site.publish(vec![Bundle::sample("d", "1.0.0")], json!({}), &[extension("d", None)]);
    assert!(
        site.fails(&format!("-f wanted.json --to {} --out out", gate.address), &[&gate.address]).contains("refused")
    );
    assert_eq!(rig::read_files(&site.path("out")), before);
}

#[test]
fn a_disk_without_what_the_mirror_has_is_good_for_that_mirror_only() {
    let (site, _source) = Site::proxied("having");
    let (_far, gate) = site.far();
    let onward = |disk: &str, to: &str| format!("--from oci:{disk} --to {to} --out {disk}-out");
    let bundles = || Vec::from(["a", "b"].map(|package| Bundle::sample(package, "1.0.0")));
    site.publish(bundles(), json!({}), &[extension("a", None)]);
    site.mirrors("-f wanted.json --to oci:first", &[]);
    site.mirrors(&onward("first", &gate.address), &[&gate.address]);
    site.publish(bundles(), json!({}), &[extension("a", None), extension("b", None)]);
    let report = site.mirrors("-f wanted.json --to oci:second --have first-out/inventory.json", &[]);
    assert_eq!(site.names(&report), "b:1.0.0 b-bundle:v1.0.0");
    assert!(report["bytes"].as_u64().unwrap() < 20_000 && report["bytes"] == report["blobs"]["bytes"], "{report}");

    let (_other, empty) = site.far();
    let said = site.fails(&onward("second", &empty.address), &[&empty.address]);
    assert!(said.contains("a:1.0.0: the folder was written for a mirror that has it"), "{said}");
    assert!(writes(&empty).iter().all(|path| !path.contains("/catalogs/")));

    // A registry that mounts nothing is sent the shared layer out of its own storage.
    gate.inject(
        "",
        |request| if request.path.contains("?mount=") { answer(202, "location", "/unused") } else { Fault::None },
    );
    assert_eq!(site.mirrors(&onward("second", &gate.address), &[&gate.address])["blobs"]["mounted"], 0);
    assert_eq!(site.counted("second-out", &gate.address), "2 packages, 2 channels, 2 bundles: 0 errors, 0 warnings");
    assert_eq!(site.names(&site.mirrors("-f wanted.json --to oci:third --have second-out/inventory.json", &[])), "");
    assert!(site.fails("-f wanted.json --to oci:third --have wanted.json", &[]).contains("is not an inventory"));
}

#[test]
fn an_image_whose_tag_has_moved_keeps_a_tag() {
    let (site, _source) = Site::proxied("moving");
    let (far, gate) = site.far();
    let digests = ["old", "new"].map(|content| {
        let digest = site.registry.push("moving/a:stable", &Image::default().layer(Layer::of([("a", content)])));
        site.mirrors(&format!("--image {}/a:stable --to {} --out out", site.place, gate.address), &[&gate.address]);
        digest
    });
    assert_eq!(tagged(&far.address, &format!("{}/a", site.place.replace(':', "-"))), digests);
}
