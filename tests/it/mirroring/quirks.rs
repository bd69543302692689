//! Registries that behave as Artifactory, GHCR, Harbor, ECR and Docker Hub are documented to.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{Site, extension, writes};
use crate::images::{answer, has_password, write};
use crate::rig::signing::{Cosign, isolated, policy};
use crate::rig::{self, Bundle, Fault, Proxy};

#[test]
fn signatures_arrive_after_their_images_and_a_second_run_gets_no_manifest() {
    let (site, source) = Site::proxied("quota");
    let (far, gate) = site.far();
    let cosign = Cosign::generate();
    let multi = format!("{}/multi@{}", site.place, site.index());
    let bundle = Bundle::sample("op", "1.0.0").edit_csv(|csv| csv["spec"]["relatedImages"] = json!([{"image": multi}]));
    site.publish(vec![bundle], json!({}), &[extension("op", None)]);
    let operator = format!("{}/op:1.0.0", site.place);
    cosign.sign(2, &operator, &[]);
    cosign.sign(3, &multi, &[]);

    // The source denies the tags that it lacks, and sends requests for referrers to a host that fails.
    let broken = Proxy::to(&format!("http://{}", far.address));
    broken.inject("", |_| Fault::Status(500));
    let elsewhere = format!("http://{}/referrers", broken.address);
    let upstream = site.registry.address.clone();
    let exists = |address: &str, path: &str| {
        let request = rig::http().build().unwrap().head(format!("http://{address}{path}"));
        let request = request.header("accept", "application/vnd.oci.image.manifest.v1+json");
        rig::block_on(async { request.send().await }).unwrap().status().is_success()
    };
    source.inject("", move |request| match &request.path {
        path if path.contains("/referrers/") => answer(303, "location", &elsewhere),
        path if path.contains("/manifests/sha256-") && !exists(&upstream, path) => Fault::Status(403),
        _ => Fault::None,
    });
    // The target refuses a signature whose image it lacks, and layers are slow to come.
    let storage = far.address.clone();
    gate.inject("", move |request| match request.path.strip_suffix(".sig") {
        Some(path) if request.method == "PUT" && !exists(&storage, &path.replace("sha256-", "sha256:")) => {
            Fault::Status(404)
        }
        _ if request.body.len() > 100_000 => Fault::Delay(std::time::Duration::from_millis(300)),
        _ => Fault::None,
    });
    let gets = || {
        let is_counted = |it: &&rig::Request| {
            it.method == "GET" && it.path.contains("/manifests/") && !it.path.contains("/catalog/")
        };
        source.requests("").iter().filter(is_counted).count()
    };
    for to in [format!("{}/in --out out", gate.address), "oci:disk".to_owned()] {
        let (_, output) = site.mirror(&format!("-f wanted.json --to {to}"), &[&gate.address]);
        assert!(output.status.success() && format!("{output:?}").contains("counts as empty"), "{output:?}");
        let before = (gets(), writes(&gate));
        site.mirrors(&format!("-f wanted.json --to {to}"), &[&gate.address]);
        assert_eq!((gets(), writes(&gate)), before);
    }

    // A node finds the image and its signature by the files in `--out`.
    source.inject("", |_| Fault::Down);
    write(site.dir.path(), "policy.json", policy(&[&cosign.requirement()]));
    let mut skopeo = isolated("skopeo", site.dir.path());
    skopeo.args(["--registries-conf=out/registries.conf", "--registries.d=out/registries.d", "--policy=policy.json"]);
    rig::output(skopeo.args(["copy", &format!("docker://{operator}"), "dir:pulled"]));
    let rule = json!({"source": source.address, "mirrors": [format!("{}/in/{}", gate.address, source.address.replace(':', "-"))]});
    for by in ["Digest", "Tag"] {
        let file = fs::read(site.path(&format!("out/image-{}-mirror-set.yaml", by.to_lowercase()))).unwrap();
        let set: Value = serde_yaml::from_slice(&file).unwrap();
        assert_eq!([&set["apiVersion"], &set["kind"]], ["config.openshift.io/v1", &format!("Image{by}MirrorSet")]);
        assert_eq!(set["spec"], json!({format!("image{by}Mirrors"): [rule]}));
    }

    // A fault that may pass is not taken for there being no signature.
    source.inject("", |request| if request.path.ends_with(".sig") { Fault::Status(500) } else { Fault::None });
    assert!(site.fails(&format!("--image {operator} --to oci:other"), &[]).contains("500"));
}

#[test]
fn repositories_that_must_be_created_are_named() {
    let (site, _source) = Site::proxied("created");
    let (_far, gate) = site.far();
    site.publish(vec![Bundle::sample("op", "1.0.0")], json!({}), &[extension("op", None)]);
    let arguments = format!("-f wanted.json --to {}/in --out out", gate.address);
    let create = |repositories: BTreeSet<String>| {
        gate.inject("", move |request| {
            let exists = repositories
                .iter()
                .any(|it| request.path.starts_with(&format!("/v2/{}/", it.split_once('/').unwrap().1)));
            if exists { Fault::None } else { Fault::Status(404) }
        });
    };
    let listed = || {
        let report = site.mirrors(&format!("{arguments} --dry-run"), &[&gate.address]);
        BTreeSet::from_iter(rig::items(&report["repositories"]).iter().map(rig::text))
    };
    create(BTreeSet::new());
    let repositories = listed();
    assert!(repositories.len() == 3 && writes(&gate).is_empty(), "{repositories:?}");
    let said = site.fails(&arguments, &[&gate.address]);
    assert!(said.contains("/created/op: the repository does not exist") && said.contains("--dry-run"), "{said}");
    create(repositories);
    site.mirrors(&arguments, &[&gate.address]);
    assert!(listed().is_empty());
}

#[test]
fn a_password_that_expires_during_an_upload_is_asked_for_again() {
    let (site, _source) = Site::proxied("renewing");
    let (_far, gate) = site.far();
    let current = write(site.dir.path(), "current", r#"{"Username": "ali", "Secret": "first"}"#);
    let helper = write(
        site.dir.path(),
        "docker-credential-test",
        format!("#!/bin/sh\ncat >/dev/null\ncat {}", current.display()),
    );
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
    write(&site.path(".docker"), "config.json", json!({"credHelpers": {&gate.address: "test"}}).to_string());
    let mut password = "first";
    gate.inject("", move |request| {
        if request.body.len() > 100_000 && password == "first" {
            password = "second";
            fs::write(&current, r#"{"Username": "ali", "Secret": "second"}"#).unwrap();
        }
        let status = if request.headers.contains_key("authorization") { 403 } else { 401 };
        if has_password(request, password) { Fault::None } else { answer(status, "www-authenticate", "Basic realm=a") }
    });
    let mut command = site
        .ratline(&format!("mirror --image {} --to {} --out out", site.image("a:1"), gate.address), &[&gate.address]);
    rig::output(command.env("PATH", format!("{}:{}", site.dir.path().display(), std::env::var("PATH").unwrap())));
    assert!(has_password(gate.requests("").last().unwrap(), "second"));
}
