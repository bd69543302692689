//! The little that a listing needs of a ClusterServiceVersion. It only informs, so a fault gives no summary and no error.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::embedded_manifests;
use super::nullable::nullable;

/// What a catalog tells of a ClusterServiceVersion without a pull.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub display_name: String,
    /// The supported ones.
    pub install_modes: Vec<String>,
    pub owns_api_services: bool,
}

impl Summary {
    /// From the value of an `olm.csv.metadata` property.
    pub(super) fn from_metadata(json: &[u8]) -> Option<Self> {
        serde_json::from_slice::<CsvMetadata>(json).ok().map(Self::from)
    }

    /// From the manifests that older catalogs embed in an `olm.bundle`. Too slow to do for every package that is loaded.
    pub(crate) fn from_embedded(bundle: &Value) -> Option<Self> {
        embedded_manifests(bundle).find_map(|json| Some(serde_json::from_slice::<Csv>(&json).ok()?.spec.into()))
    }
}

/// No other kind has `spec.installModes`.
#[derive(Deserialize)]
struct Csv {
    spec: CsvMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsvMetadata {
    display_name: Option<String>,
    install_modes: Vec<InstallMode>,
    #[serde(alias = "apiservicedefinitions")]
    api_service_definitions: Option<ApiServices>,
}

#[derive(Deserialize)]
struct InstallMode {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    supported: bool,
}

#[derive(Deserialize)]
struct ApiServices {
    #[serde(default, deserialize_with = "nullable")]
    owned: Vec<IgnoredAny>,
}

impl From<CsvMetadata> for Summary {
    fn from(csv: CsvMetadata) -> Self {
        Self {
            display_name: csv.display_name.unwrap_or_default(),
            install_modes: csv.install_modes.into_iter().filter(|mode| mode.supported).map(|mode| mode.kind).collect(),
            owns_api_services: csv.api_service_definitions.is_some_and(|services| !services.owned.is_empty()),
        }
    }
}
