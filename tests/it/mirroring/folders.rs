//! What goes into a folder, whether it is complete, and the folders that releases have written.

use std::fs;

use serde_json::{Value, json};

use super::{Site, catalog_digest, extension, tagged, writes};
use crate::images::write;
use crate::rig::{self, Bundle, Fault};

fn index(site: &Site, disk: &str) -> Value {
    serde_json::from_slice(&fs::read(site.path(disk).join("index.json")).unwrap()).unwrap()
}

#[test]
fn a_folder_that_lacks_an_image_says_so_until_the_run_is_repeated() {
    let (site, source) = Site::proxied("lacking");
    let (_far, gate) = site.far();
    let onward = format!("--from oci:disk --to {} --out out", gate.address);
    let want = |package: &str| {
        site.publish(["a", "b"].map(|it| Bundle::sample(it, "1.0.0")).into(), json!({}), &[extension(package, None)]);
    };
    want("a");
    source.inject("/v2/lacking/a/", |_| Fault::Status(404));
    assert!(site.fails("-f wanted.json --to oci:disk", &[]).contains("the folder is incomplete"));
    want("b");
    site.mirrors("-f wanted.json --to oci:disk", &[]);
    assert_eq!(index(&site, "disk")["annotations"]["ratline.complete"], "false");
    let said = site.fails(&onward, &[&gate.address]);
    assert!(said.contains("the folder is incomplete") && said.contains("lacking/a:1.0.0"), "{said}");
    assert!(
        writes(&gate).iter().all(|path| !path.contains("/catalogs/")) && rig::read_files(&site.path("out")).is_empty()
    );

    // So does one whose run was killed.
    want("a");
    source
        .inject("/v2/lacking/a/", |request| if request.path.contains("/blobs/") { Fault::Stall } else { Fault::None });
    let mut run = site.ratline("mirror -f wanted.json --to oci:disk", &[]).spawn().unwrap();
    rig::until("a download", || !source.requests("/v2/lacking/a/blobs/").is_empty());
    run.kill().and_then(|()| run.wait()).unwrap();
    assert!(site.fails(&onward, &[&gate.address]).contains("it was interrupted"));

    source.heal("/v2/lacking/a/");
    site.mirrors("-f wanted.json --to oci:disk", &[]);
    assert_eq!(index(&site, "disk")["annotations"]["ratline.complete"], "true");
    site.mirrors(&onward, &[&gate.address]);
    assert_eq!(site.counted("out", &gate.address), "2 packages, 2 channels, 2 bundles: 0 errors, 0 warnings");
}

#[test]
fn images_are_added_and_left_out_by_flag_and_a_login_is_no_image() {
    let (site, _source) = Site::proxied("flags");
    let (_far, gate) = site.far();
    let related = [site.image("pg:16"), format!("{}/unused/pg:9", site.place)].map(|image| json!({"image": image}));
    let login = json!([{"name": "IMAGE_REGISTRY_AUTH", "value": "robot:sesame1"}]);
    let bundle = Bundle::sample("op", "1.0.0")
        .edit_csv(|csv| csv["spec"]["relatedImages"] = json!(related))
        .edit_deployment(|spec| spec["template"]["spec"]["containers"][0]["env"] = login);
    site.publish(vec![bundle], json!({}), &[extension("op", None)]);
    write(&site.path(".config/containers"), "registries.conf", "[[registry]]\nlocation = 'docker.io'\nblocked = true");
    let flags = format!("--image {} --exclude-image */unused/* --exclude-image *-bundle", site.image("in-code:1"));
    let (report, output) = site.mirror(&format!("-f wanted.json --to oci:disk {flags}"), &[]);
    assert_eq!(site.names(&report), "in-code:1 op:1.0.0 op-bundle:v1.0.0 pg:16");
    let said = format!("{output:?}");
    assert!(
        output.status.success() && said.contains("*-bundle matches no image") && !said.contains("sesame"),
        "{said}"
    );
    site.mirrors(&format!("--image {} --to oci:disk", site.image("alone:1")), &[]);
    let arrived = site.mirrors(&format!("--from oci:disk --to {} --out out", gate.address), &[&gate.address]);
    assert_eq!(site.names(&arrived), "alone:1 in-code:1 op:1.0.0 op-bundle:v1.0.0 pg:16");
}

#[test]
fn the_folders_of_earlier_releases_open_and_grow() {
    let (site, _source) = Site::proxied("formats");
    site.publish(vec![Bundle::sample("later", "1.0.0")], json!({}), &[extension("later", None)]);
    for format in ["mirror-1", "mirror-2"] {
        let (far, gate) = site.far();
        let onward = format!("--from oci:{format} --to {} --out out-{format}", gate.address);
        rig::write_files(&site.path(format), &rig::read_files(&rig::root().join("tests/formats").join(format)));
        let whole = index(&site, format);
        let is_named = |entry: &Value, name: &str| entry["annotations"]["org.opencontainers.image.ref.name"] == name;
        let packed = rig::items(&whole["manifests"]).iter().find(|it| is_named(it, "localhost/catalogs/vendor:latest"));

        let mut cut = whole.clone();
        cut["manifests"].as_array_mut().unwrap().retain(|entry| !is_named(entry, "vendor.test/op:1.0.0"));
        write(&site.path(format), "index.json", cut.to_string());
        assert!(site.fails(&onward, &[&gate.address]).contains("it lacks vendor.test/op:1.0.0"));
        write(&site.path(format), "index.json", whole.to_string());
        let first = catalog_digest(&site.mirrors(&onward, &[&gate.address]));
        assert_eq!(first, packed.unwrap()["digest"]);

        // An earlier release left a catalog in a registry under `latest` alone.
        let image = format!("oci:{format}:localhost/catalogs/vendor:latest");
        let mut skopeo = rig::signing::isolated("skopeo", site.dir.path());
        skopeo.args(["--insecure-policy", "copy", "--preserve-digests", "--dest-tls-verify=false", &image]);
        rig::output(skopeo.arg(format!("docker://{}/old/catalogs/vendor:latest", far.address)));
        let second =
            site.mirrors(&format!("-f wanted.json --to {}/old --out old-{format}", far.address), &[&far.address]);
        assert_eq!(tagged(&far.address, "old/catalogs/vendor"), [first, catalog_digest(&second)]);
        assert!(site.counted(&format!("old-{format}"), &far.address).starts_with("2 packages"));
        assert!(site.path(&format!("old-{format}/certs.d/vendor.test/hosts.toml")).exists());

        site.mirrors(&format!("-f wanted.json --to oci:{format}"), &[]);
        site.mirrors(&onward, &[&gate.address]);
        assert!(site.counted(&format!("out-{format}"), &gate.address).starts_with("2 packages"));
    }
    let inventory = rig::root().join("tests/formats/inventory-1.json");
    site.mirrors(&format!("-f wanted.json --to oci:new --have {}", inventory.display()), &[]);
}
