//! OLM v1's Helm releases: gzipped JSON, cut into an index Secret and further chunks. They are only ever read.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::decide::base::document;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::{self, Version};

const LABEL: &str = "olm.operatorframework.io/";

/// One bundle as OLM knew it.
#[derive(Clone, Debug, PartialEq)]
pub struct OlmBundle {
    pub name: String,
    pub version: Version,
    /// `None` if only a catalog can tell.
    pub image: Option<String>,
}

/// One revision of a release.
#[derive(Debug)]
pub struct Revision {
    pub bundle: OlmBundle,
    pub objects: Vec<ObjectKey>,
}

#[derive(Deserialize)]
struct Stored {
    manifest: String,
    labels: BTreeMap<String, String>,
}

impl Revision {
    pub fn decode(gzipped: &[u8], limits: &Limits) -> Result<Self, String> {
        let stored: Stored = crate::decide::takeover::helm::unzip(gzipped, limits)?;
        let label =
            |name: &str| stored.labels.get(&format!("{LABEL}{name}")).ok_or(format!("it has no label {LABEL}{name}"));
        let mut version: Version =
            label("bundle-version")?.parse().map_err(|error| format!("its version is invalid: {error}"))?;
        if let Some(release) = label("bundle-release").ok().filter(|release| !release.is_empty()) {
            version.build = release.parse().map_err(|error| format!("its release is invalid: {error}"))?;
        }
        let bundle =
            OlmBundle { name: label("bundle-name")?.clone(), version, image: label("bundle-reference").ok().cloned() };
        let objects = document::parse(stored.manifest.as_bytes(), limits).map_err(|error| error.to_string())?;
        Ok(Self { bundle, objects: objects.iter().map(ObjectKey::of).collect() })
    }
}

/// The installed bundle, where the status and the deployed revision may disagree.
///
/// The release lags when a bundle renders as the one before it did, since that writes no revision. The status lags
/// when OLM was stopped just after a revision; it then names `previous`, the bundle of the revision before.
pub fn installed(
    status: Option<OlmBundle>,
    deployed: Option<&OlmBundle>,
    previous: Option<&OlmBundle>,
) -> Option<OlmBundle> {
    let (Some(status), Some(deployed)) = (&status, deployed) else { return status.or(deployed.cloned()) };
    let is_past = previous.is_some_and(|previous| previous.name == status.name);
    let is_ahead =
        !is_past && status.name != deployed.name && version::compare(&status.version, &deployed.version).is_gt();
    Some(if is_ahead { status } else { deployed }.clone())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn known(version: &str) -> OlmBundle {
        OlmBundle { name: format!("db.v{version}"), version: version.parse().unwrap(), image: None }
    }

    fn gzip(release: &serde_json::Value) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        writeln!(encoder, "{release}").unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn whichever_of_status_and_release_was_written_last_counts() {
        for (status, deployed, previous, right) in [
            (Some("1.1.0"), Some("1.0.0"), None, "1.1.0"),
            (Some("1.0.0"), Some("1.1.0"), Some("1.0.0"), "1.1.0"),
            (Some("1.1.0"), Some("1.0.0"), Some("1.1.0"), "1.0.0"),
            (Some("1.1.0"), Some("1.2.0"), Some("1.0.0"), "1.2.0"),
            (None, Some("1.0.0"), None, "1.0.0"),
            (Some("1.0.0"), None, None, "1.0.0"),
        ] {
            assert_eq!(
                installed(status.map(known), deployed.map(known).as_ref(), previous.map(known).as_ref()),
                Some(known(right))
            );
        }
    }

    #[test]
    fn a_manifest_is_read_as_json_or_as_yaml() {
        let labels = json!({format!("{LABEL}bundle-name"): "db.v1.0.0+2", format!("{LABEL}bundle-version"): "1.0.0", format!("{LABEL}bundle-release"): "2"});
        let secret = |name: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        let (a, b) = (secret("a"), secret("b"));
        for manifest in [format!("{a}\n{b}\n"), format!("{a}{b}"), format!("---\n# Source: a\n{a}\n---\n{b}\n")] {
            let revision =
                Revision::decode(&gzip(&json!({"manifest": manifest, "labels": labels})), &Limits::DEFAULT).unwrap();
            assert_eq!(
                (revision.bundle, revision.objects),
                (known("1.0.0+2"), vec![ObjectKey::of(&a), ObjectKey::of(&b)])
            );
        }
    }

    #[test]
    fn a_release_that_unpacks_past_the_limit_is_refused() {
        let limits = Limits { max_bundle_bytes: 1000, ..Limits::DEFAULT };
        let error = Revision::decode(&gzip(&json!({"manifest": " ".repeat(5000), "labels": {}})), &limits).unwrap_err();
        assert!(error.contains("--max-bundle-bytes"), "{error}");
    }
}
