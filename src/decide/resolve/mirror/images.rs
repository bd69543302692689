//! Finds the images that objects name. Operators also start pods of their own, and learn those images from arguments,
//! environment variables and ConfigMaps, so these are searched too.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use regex::Regex;
use serde_json::Value;

use crate::decide::base::reference::Reference;
use crate::decide::fbc::Bundle;

/// A pattern for images to leave out. `*` stands for any text, slashes too, and `?` for one character.
#[derive(Clone)]
pub struct Exclusion {
    glob: String,
    pattern: Regex,
}

impl FromStr for Exclusion {
    type Err = regex::Error;

    fn from_str(glob: &str) -> Result<Self, regex::Error> {
        let pattern = regex::escape(glob).replace(r"\*", ".*").replace(r"\?", ".");
        Ok(Self { glob: glob.to_owned(), pattern: Regex::new(&format!("^{pattern}$"))? })
    }
}

impl Exclusion {
    /// Whether it matches the image as it is written, its whole reference, or its repository.
    pub fn matches(&self, image: &str) -> bool {
        let matches = |name: &str| self.pattern.is_match(name);
        matches(image) || image.parse().is_ok_and(|it: Reference| matches(&it.to_string()) || matches(&it.name()))
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.glob)
    }
}

/// Every image that a bundle needs, as it is written: its own, the related images of its catalog entry and of its
/// ClusterServiceVersion, and those that its rendered `objects` name.
pub fn images(bundle: &Bundle, objects: &[Value], related_images: &[String]) -> BTreeSet<String> {
    let listed = [&bundle.image].into_iter().chain(&bundle.related_images).chain(related_images);
    let mut found = listed.filter(|image| !image.is_empty()).cloned().collect();
    objects.iter().for_each(|object| named_in(object, &mut found));
    found
}

/// Adds the images in `object` to `found`.
pub fn named_in(object: &Value, found: &mut BTreeSet<String>) {
    match object["kind"].as_str() {
        // A schema's examples and defaults are not in use.
        Some("CustomResourceDefinition") => {}
        Some("ConfigMap") => {
            for (key, value) in object["data"].as_object().into_iter().flatten() {
                let lines = value.as_str().unwrap_or_default().lines().map(str::trim_start);
                lines.filter(|line| !line.starts_with('#')).for_each(|line| in_setting(key, line, found));
            }
        }
        _ => in_containers(object, found),
    }
}

fn in_containers(value: &Value, found: &mut BTreeSet<String>) {
    for (key, value) in value.as_object().into_iter().flatten() {
        let items = value.as_array().into_iter().flatten();
        match key.as_str() {
            "containers" | "initContainers" => items.for_each(|container| in_container(container, found)),
            "volumes" => found.extend(items.filter_map(|it| Some(it["image"]["reference"].as_str()?.to_owned()))),
            _ => in_containers(value, found),
        }
    }
}

fn in_container(container: &Value, found: &mut BTreeSet<String>) {
    let items = |key: &str| container[key].as_array().into_iter().flatten();
    found.extend(container["image"].as_str().filter(|image| !image.is_empty()).map(str::to_owned));
    let mut previous = "";
    for argument in items("command").chain(items("args")).filter_map(Value::as_str) {
        in_setting(if previous.contains('=') { "" } else { previous }, argument, found);
        previous = argument;
    }
    for variable in items("env") {
        let [name, value] = ["name", "value"].map(|key| variable[key].as_str().unwrap_or_default());
        // By convention such a variable is an image, even one with no tag.
        let is_related = name.starts_with("RELATED_IMAGE_") || name.starts_with("RELATED_IMAGE") && value.contains('/');
        if is_related && value.parse::<Reference>().is_ok_and(|it| has_registry(value, &it) || !is_for_login(name)) {
            found.insert(value.to_owned());
        }
        in_setting(name, value, found);
    }
}

/// Searches the words of a value. The word before each, or else `name`, hints at what it is.
fn in_setting(name: &str, value: &str, found: &mut BTreeSet<String>) {
    let mut label = name;
    for word in value.split(|c: char| c.is_whitespace() || "=,;\"'[]{}".contains(c)).filter(|word| word.len() > 1) {
        if is_image(word, label) {
            found.insert(word.to_owned());
        } else {
            label = word;
        }
    }
}

/// An image has a tag or a digest. So has much else, such as `host:8080`, the taint `a.io/b:NoSchedule` and
/// `user:password`. So a word with no registry, which would be sent to Docker Hub, needs a `label` that speaks of images
/// and not of a login, and one with no such label needs a tag that looks like a version.
fn is_image(word: &str, label: &str) -> bool {
    let (Ok(image), Some((name, tag))) = (word.parse::<Reference>(), word.rsplit_once(':')) else { return false };
    if image.digest().is_some() || tag.contains('/') {
        return image.digest().is_some();
    }
    let label = label.to_ascii_lowercase();
    let is_usual = ["latest", "main", "master", "stable"].contains(&tag);
    let may_be_version = is_usual || tag.contains(|c: char| c.is_ascii_digit());
    if has_registry(name, &image) {
        return may_be_version || label.contains("image");
    }
    let is_bare = !name.contains('/');
    let is_address = is_bare && (tag.parse::<u16>().is_ok_and(|port| port >= 80) || name.contains('.'));
    let number = tag.trim_start_matches('v').split('-').next().unwrap_or(tag);
    let is_version = is_usual || number.split('.').all(|part| part.parse::<u16>().is_ok());
    let names_image = label.trim_end_matches(['s', ':']).ends_with("image");
    let is_plausible = if is_bare && !names_image { is_version } else { may_be_version };
    label.contains("image") && !is_for_login(&label) && !is_address && is_plausible
}

fn has_registry(written: &str, image: &Reference) -> bool {
    written.starts_with(&format!("{}/", image.registry))
}

/// `IMAGE_REGISTRY_AUTH` is for a login, and `AUTH_IMAGE` is not.
fn is_for_login(label: &str) -> bool {
    let label = label.to_ascii_lowercase();
    let subject = label.rsplit("image").next().unwrap_or(&label);
    ["auth", "cred", "key", "login", "pass", "pwd", "secret", "token", "user"].iter().any(|word| subject.contains(word))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_exclusion_matches_the_whole_of_a_name() {
        let images = ["q.io/db/pg:15", "q.io/db/pg:16", "q.io/db/pgbouncer:1", "qxio/db/pg:15", "redis:7"];
        for (glob, expected) in [
            ("q.io/db/pg", "yy---"),
            ("*/pg:1?", "yy-y-"),
            ("q.io/*", "yyy--"),
            ("pg", "-----"),
            ("docker.io/*/redis", "----y"),
        ] {
            let exclusion: Exclusion = glob.parse().unwrap();
            assert_eq!(
                String::from_iter(images.map(|it| if exclusion.matches(it) { 'y' } else { '-' })),
                expected,
                "{glob}"
            );
        }
    }

    #[test]
    fn images_are_found_where_operators_name_them_and_lookalikes_are_not() {
        let container = json!({
            "image": "manager",
            "command": ["sh", "-c", "run --sidecar q.io/in/script:v1"],
            "args": [
                "--acme-http01-solver-image=q.io/acme/solver:v1.2", "--image", "redis:7", "--images=a/b:1,q.io/c:edge",
                "--listen=0.0.0.0:8080", "--image-service=images:8080", "--taint=node.k8s.io/b:NoSchedule",
                "--url=https://q.io/a:1", "--peer=db.svc:5432/app", "--image-registry=q.io/team", "a/b:2", "--image=$(X)",
                format!("--tool=tool@sha256:{}", "0".repeat(64)),
            ],
            "env": [
                {"name": "RELATED_IMAGE_DB", "value": "q.io/db"}, {"name": "PROXY", "value": "q.io/proxy:latest"},
                {"name": "IMAGE_REGISTRY_AUTH", "value": "robot:passw0rd"}, {"name": "IMAGE_PULL_USER", "value": "a/b:12"},
                {"name": "RELATED_IMAGE_CREDENTIALS", "value": "robot:password"}, {"name": "IMAGE_HUB", "value": "me:s3cr3t"},
                {"name": "RELATED_IMAGE_AUTH", "value": "q.io/auth"}, {"name": "AUTH_IMAGE", "value": "dex:2"},
                {"name": "IMAGE_CACHE", "value": "valkey:8.1-alpine"},
                {"name": "IMAGE_PULL_POLICY", "value": "Always"}, {"name": "IMAGE", "valueFrom": {}},
            ],
        });
        let mut found = BTreeSet::new();
        named_in(&json!({"spec": {"template": {"spec": {"initContainers": [container]}}}}), &mut found);
        named_in(&json!({"kind": "ConfigMap", "data": {"a": "agentImage: \"x/agent:3\"\n # q.io/old:1"}}), &mut found);
        let expected = format!(
            "a/b:1 dex:2 manager q.io/acme/solver:v1.2 q.io/auth q.io/c:edge q.io/db q.io/in/script:v1 q.io/proxy:latest redis:7 \
             tool@sha256:{} valkey:8.1-alpine x/agent:3",
            "0".repeat(64)
        );
        assert_eq!(Vec::from_iter(found).join(" "), expected);
    }
}
