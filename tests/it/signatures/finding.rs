//! Finding signatures in the registries that people have, and judging a catalog by the name that it was found under.

use std::fs;

use serde_json::json;

use super::{Bench, tag_of};
use crate::catalog_api::{all, point, shows};
use crate::images::{answer, write};
use crate::rig::signing::{Cosign, policy};
use crate::rig::{Cluster, Controller, Fault, Proxy, Scene};

#[test]
fn one_good_signature_is_enough_wherever_else_a_registry_fails() {
    let bench = Bench::new();
    let cosign = Cosign::generate();
    let [proxy, broken] = [(); 2].map(|()| Proxy::to(&format!("http://{}", bench.registry.address)));
    let pull =
        |name: &str| bench.ratline(&policy(&[&cosign.requirement()]), &format!("{}/quirks/{name}:1", proxy.address));
    let [old, new] = ["old", "new"].map(|name| tag_of(&bench.push(&format!("quirks/{name}"))));
    cosign.sign(
        2,
        &bench.name("quirks/old:1"),
        &["--sign-container-identity", &format!("{}/quirks/old", proxy.address)],
    );
    cosign.sign(3, &bench.name("quirks/new:1"), &[]);

    broken.inject("", |_| Fault::Status(500));
    let elsewhere = format!("http://{}/referrers", broken.address);
    proxy.inject("/v2/quirks/old/referrers/", move |_| answer(303, "location", &elsewhere));
    proxy.inject(&format!("/v2/quirks/old/manifests/{old}"), |request| {
        if request.path.ends_with(".sig") { Fault::None } else { Fault::Status(403) }
    });
    assert_eq!(pull("old"), Ok(()));

    proxy.inject(&format!("/v2/quirks/new/manifests/{new}"), |_| Fault::Status(403));
    let refusal = pull("new").unwrap_err();
    assert!(refusal.contains("no such signature was found; a place for signatures could not be read"), "{refusal}");
    let second = bench.manifest("quirks/new", &new).to_string();
    proxy.inject("/v2/quirks/new/referrers/", move |request| {
        let page = http::Response::builder();
        Fault::Answer(if request.path.ends_with("?page=2") {
            page.body(second.clone().into()).unwrap()
        } else {
            page.header("link", format!("<{}?page=2>; rel=\"next\"", request.path))
                .body(r#"{"manifests": []}"#.into())
                .unwrap()
        })
    });
    assert_eq!(pull("new"), Ok(()));
}

#[test]
fn a_catalog_whose_tag_is_refused_does_not_come_back_by_its_digest() {
    let cluster = Cluster::private();
    let dir = tempfile::tempdir().unwrap();
    let scene = Scene::on(&cluster);
    let tag = format!("{}/catalog:latest", scene.image_prefix());
    let unmet = Cosign::generate();
    let refuse = |scope: &str| {
        let scopes = json!({scope: [unmet.requirement()]});
        let policy = json!({"default": [{"type": "insecureAcceptAnything"}], "transports": {"docker": scopes}});
        write(dir.path(), "policy.json", policy.to_string())
    };
    let controller =
        Controller::on(&cluster).args(["--signature-policy".as_ref(), refuse("a.test").as_os_str()]).start();
    let scene = scene.under(&controller);
    let restart_empty = |refused: &str| {
        controller.kill();
        refuse(refused);
        fs::remove_dir_all(&controller.cache_dir).unwrap();
        controller.restart();
    };
    let first = scene.push([scene.bundle("1.0.0")]);
    point(&scene, &tag);
    scene.serves(&scene.name, &first);

    // The tag has moved on, so only the status names the old digest.
    scene.push(scene.chain(&["1.0.0", "1.1.0"]));
    restart_empty(&tag);
    shows(&scene, "Serving", "False/Unavailable", "");
    assert_ne!(all(&scene).0, 200);

    // The old content is judged by its own tag, also when the spec names another.
    let other = tag.replace(":latest", ":absent");
    point(&scene, &other);
    shows(&scene, "Progressing", "True/Retrying", "not found");
    assert_ne!(all(&scene).0, 200);
    restart_empty(&other);
    scene.serves(&scene.name, &first);
}
