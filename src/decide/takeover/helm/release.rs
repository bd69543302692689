//! One revision of a release, in the form that Helm 3 and 4 store: JSON, gzipped, in base64.

use std::io::{BufReader, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::decide::base::limits::Limits;
use crate::decide::base::version::Version;
use crate::decide::base::{document, object};

#[derive(Debug)]
pub struct Release {
    pub chart_name: String,
    /// The chart's `appVersion`, as it is written.
    pub app_version: String,
    /// The values that the user gave, without the chart's defaults.
    pub values: Value,
    /// What the templates rendered to, and the chart's `crds/`. Hooks are left out.
    pub objects: Vec<Value>,
}

#[derive(Deserialize)]
struct Stored {
    chart: Chart,
    #[serde(default)]
    config: Value,
    #[serde(default)]
    manifest: String,
}

#[derive(Deserialize)]
struct Chart {
    metadata: Value,
    files: Option<Vec<File>>,
}

#[derive(Deserialize)]
struct File {
    name: String,
    /// In base64.
    data: Option<String>,
}

/// Reads a release's gzipped JSON. It holds its objects twice, once in base64, so it may be three times a bundle's size.
pub fn unzip<T: DeserializeOwned>(gzipped: &[u8], limits: &Limits) -> Result<T, String> {
    let most = limits.max_bundle_bytes.saturating_mul(3);
    let mut reader = BufReader::new(GzDecoder::new(gzipped).take(most));
    serde_json::from_reader(&mut reader).map_err(|error| match reader.get_ref().limit() {
        0 => format!("it unpacks to more than three times --max-bundle-bytes ({most} bytes)"),
        _ => error.to_string(),
    })
}

impl Release {
    /// `data` is the value of the key `release` in the revision's Secret.
    pub fn decode(data: &[u8], limits: &Limits) -> Result<Self, String> {
        let gzipped = BASE64_STANDARD.decode(data).map_err(|error| format!("it is not base64: {error}"))?;
        let Stored { chart, config, manifest } = unzip(&gzipped, limits)?;
        let mut documents = document::parse(manifest.as_bytes(), limits).map_err(|error| error.to_string())?;
        let is_manifest = |name: &str| [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
        for File { name, data } in chart.files.into_iter().flatten() {
            if name.starts_with("crds/") && is_manifest(&name) {
                let bytes =
                    BASE64_STANDARD.decode(data.unwrap_or_default()).map_err(|error| format!("{name}: {error}"))?;
                documents.extend(document::parse(&bytes, limits).map_err(|error| format!("{name}: {error}"))?);
            }
        }
        let objects = documents.into_iter().flat_map(document::unlist).filter(|it| it["kind"].is_string()).collect();
        Ok(Self {
            chart_name: object::text(&chart.metadata, "/name").to_owned(),
            app_version: object::text(&chart.metadata, "/appVersion").to_owned(),
            values: config,
            objects,
        })
    }

    /// `None` if `appVersion` is no version, which Helm allows.
    pub fn version(&self) -> Option<Version> {
        self.app_version.trim_start_matches('v').parse().ok()
    }
}
