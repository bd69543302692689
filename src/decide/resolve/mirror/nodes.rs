//! The configuration that sends pulls to a mirror, for ratline and for each kind of node. `sources` are the registries
//! that the mirror stands in for. A registry's name needs no escaping in TOML.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::place::{Mirror, component};
use crate::decide::base::reference::DOCKER_HUB;

/// How the mirror is reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Verified,
    Unverified,
    Plain,
}

/// For ratline, CRI-O and Podman.
pub fn registries_conf(mirror: &Mirror, sources: &BTreeSet<String>, access: Access) -> String {
    let insecure = if access == Access::Verified { "" } else { "insecure = true\n" };
    let own = (!insecure.is_empty() && !sources.contains(&mirror.registry))
        .then(|| format!("[[registry]]\nlocation = \"{}/{}catalogs\"\n{insecure}", mirror.registry, mirror.prefix));
    let tables = sources.iter().map(|source| {
        let same = if *source == mirror.registry { insecure } else { "" };
        let place = stand_in(mirror, source);
        format!(
            "[[registry]]\nlocation = \"{source}\"\n{same}\n[[registry.mirror]]\nlocation = \"{place}\"\n{insecure}"
        )
    });
    Vec::from_iter(tables.chain(own)).join("\n")
}

/// containerd's `certs.d/SOURCE/hosts.toml`.
pub fn hosts_toml(mirror: &Mirror, source: &str, access: Access) -> String {
    let server = if source == DOCKER_HUB { "registry-1.docker.io" } else { source };
    let scheme = if access == Access::Plain { "http" } else { "https" };
    let url = format!("{scheme}://{}/v2/{}{}", mirror.registry, mirror.prefix, component(source));
    let skip = if access == Access::Unverified { "skip_verify = true\n" } else { "" };
    format!(
        "server = \"https://{server}\"\n\n[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{skip}"
    )
}

/// OpenShift's ImageDigestMirrorSet and ImageTagMirrorSet. They are named after the mirror, so a cluster can have several.
pub fn mirror_sets(mirror: &Mirror, sources: &BTreeSet<String>) -> [Value; 2] {
    let rules =
        Vec::from_iter(sources.iter().map(|source| json!({"source": source, "mirrors": [stand_in(mirror, source)]})));
    let name = format!("ratline-{}", component(&root(mirror)));
    ["Digest", "Tag"].map(|by| {
        json!({
            "apiVersion": "config.openshift.io/v1", "kind": format!("Image{by}MirrorSet"), "metadata": {"name": name},
            "spec": {format!("image{by}Mirrors"): rules},
        })
    })
}

/// The entry of `registries.d`. containers/image looks it up by the place that serves an image, so one covers all.
pub fn registries_d(mirror: &Mirror, lookaside: Option<&str>) -> Value {
    let mut settings = json!({"use-sigstore-attachments": true});
    if let Some(url) = lookaside {
        settings["lookaside"] = json!(url);
    }
    json!({"docker": {root(mirror): settings}})
}

fn root(mirror: &Mirror) -> String {
    format!("{}/{}", mirror.registry, mirror.prefix).trim_end_matches('/').to_owned()
}

fn stand_in(mirror: &Mirror, source: &str) -> String {
    format!("{}/{}", root(mirror), component(source))
}
