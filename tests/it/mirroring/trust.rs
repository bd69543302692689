//! The policy, on both sides of the gap.

use serde_json::json;

use super::{Site, extension, writes};
use crate::images::write;
use crate::rig::signing::{Cosign, isolated, policy};
use crate::rig::{self, Bundle};

#[test]
fn every_platform_must_be_admitted_on_both_sides_as_by_skopeo() {
    let (site, _source) = Site::proxied("platforms");
    let (_far, gate) = site.far();
    let cosign = Cosign::generate();
    site.index();
    let image = |tag: &str| format!("{}/multi:{tag}", site.place);
    write(site.dir.path(), "policy.json", policy(&[&cosign.requirement()]));
    write(&site.path("registries.d"), "a.yaml", "default-docker: {use-sigstore-attachments: true}");
    for (signed, is_admitted) in [("amd64", false), ("s390x", true)] {
        cosign.sign(2, &image(signed), &[]);
        let mut skopeo = isolated("skopeo", site.dir.path());
        skopeo.args(["--policy=policy.json", "--registries.d=registries.d", "copy", "--all", "--src-tls-verify=false"]);
        let theirs = skopeo.args([&format!("docker://{}", image("all")), "dir:copy"]).output().unwrap();
        let (_, near) =
            site.mirror(&format!("--image {} --to oci:checked --signature-policy policy.json", image("all")), &[]);
        site.mirrors(&format!("--image {} --to oci:disk", image("all")), &[]);
        let onward = format!("--from oci:disk --to {} --out out --signature-policy policy.json", gate.address);
        let (_, far) = site.mirror(&onward, &[&gate.address]);
        assert_eq!(
            [&theirs, &near, &far].map(|it| it.status.success()),
            [is_admitted; 3],
            "{theirs:?} {near:?} {far:?}"
        );
        assert_eq!(writes(&gate).is_empty(), !is_admitted);
    }
}

#[test]
fn the_far_side_pushes_nothing_that_its_policy_refuses() {
    let (site, _source) = Site::proxied("refusing");
    let (_far, gate) = site.far();
    let cosign = Cosign::generate();
    site.publish(vec![Bundle::sample("op", "1.0.0")], json!({}), &[extension("op", None)]);
    cosign.sign(2, &format!("{}/op:1.0.0", site.place), &[]);
    cosign.sign(3, &format!("{}/op-bundle:v1.0.0", site.place), &[]);
    site.mirrors("-f wanted.json --to oci:disk", &[]);
    let onward =
        |disk: &str, file: &str| format!("--from oci:{disk} --to {} --out out --signature-policy {file}", gate.address);
    let stranger = Cosign::generate();
    write(site.dir.path(), "reject", policy(&[&json!({"type": "reject"})]));
    write(site.dir.path(), "stranger", policy(&[&stranger.requirement()]));
    write(site.dir.path(), "right", policy(&[&cosign.requirement()]));
    for (file, words) in
        [("reject", "rejects it"), ("absent", "absent: No such file"), ("stranger", "not made by a trusted key")]
    {
        let said = site.fails(&onward("disk", file), &[&gate.address]);
        assert!(said.contains(words), "{said}");
    }
    assert!(writes(&gate).is_empty() && rig::read_files(&site.path("out")).is_empty());
    site.mirrors(&onward("disk", "right"), &[&gate.address]);

    // A signature that is made later travels without its image, and under the same policy.
    stranger.sign(2, &format!("{}/op-bundle:v1.0.0", site.place), &[]);
    assert_eq!(site.names(&site.mirrors("-f wanted.json --to oci:next --have out/inventory.json", &[])), "");
    let before = writes(&gate).len();
    site.fails(&onward("next", "reject"), &[&gate.address]);
    assert_eq!(writes(&gate).len(), before);
    site.mirrors(&onward("next", "right"), &[&gate.address]);
    assert!(writes(&gate).last().unwrap().ends_with(".sig"));
}
