//! `ClusterCatalog`: a File-Based Catalog image to install from.

#![expect(clippy::duplicated_attributes, reason = "two printer columns have the same type")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules::{self, rule};

/// The catalog's image, and its rank among the others.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "olm.operatorframework.io",
    version = "v1",
    kind = "ClusterCatalog",
    status = "ClusterCatalogStatus",
    doc = "A File-Based Catalog that extensions are installed from.",
    printcolumn(name = "LastUnpacked", type_ = "date", json_path = ".status.lastUnpacked"),
    printcolumn(name = "Serving", type_ = "string", json_path = ".status.conditions[?(@.type=='Serving')].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterCatalogSpec {
    /// Where the catalog comes from.
    pub source: CatalogSource,
    /// When several catalogs can serve an extension, the highest priority wins.
    #[serde(default)]
    #[schemars(range(min = -2147483648, max = 2147483647))]
    pub priority: i32,
    /// `Unavailable` drops the content and hides the catalog from extensions.
    #[serde(default)]
    pub availability_mode: AvailabilityMode,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum AvailabilityMode {
    Unavailable,
    #[default]
    Available,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule("has(self.image)", "image is required when source type is Image"))]
pub struct CatalogSource {
    /// Always `Image`.
    #[serde(rename = "type")]
    pub kind: CatalogSourceType,
    /// The image, and how often to look for a new one.
    #[schemars(with = "Option<ImageSource>")]
    pub image: ImageSource,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum CatalogSourceType {
    #[default]
    Image,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule(
    "!self.ref.contains('@') || !has(self.pollIntervalMinutes)",
    "cannot specify pollIntervalMinutes while using digest-based image"
))]
#[serde(rename_all = "camelCase")]
pub struct ImageSource {
    /// A registry, a path, and a tag or a digest, such as `quay.io/operatorhubio/catalog:latest`.
    #[serde(rename = "ref")]
    #[schemars(length(max = 1000))]
    #[x_kube(
        validation = rules::image_domain(),
        validation = rules::image_name(),
        validation = rules::image_tag_or_digest()
    )]
    pub reference: String,
    /// How often to resolve the tag again. Absent, only on a change of spec, an error or a restart.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub poll_interval_minutes: Option<i64>,
}

/// The content that is being served.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterCatalogStatus {
    /// `Serving` and `Progressing`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
    /// The image that is being served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_source: Option<ResolvedSource>,
    /// Where to read the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub urls: Option<CatalogUrls>,
    /// When that image was unpacked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_unpacked: Option<Time>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResolvedSource {
    /// Always `Image`.
    #[serde(rename = "type")]
    pub kind: CatalogSourceType,
    /// The image.
    pub image: ResolvedImage,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResolvedImage {
    /// Its reference, by digest.
    #[serde(rename = "ref")]
    pub reference: String,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CatalogUrls {
    /// Append `/api/v1/all` for every object, or `/api/v1/metas` to filter them.
    pub base: String,
}
