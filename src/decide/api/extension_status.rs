//! The status of a `ClusterExtension`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::decide::base::text;

/// What is installed, where it is going, and why it is not there yet.
#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterExtensionStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`, `Installed`, `Progressing`, `Available`, `UpgradeAvailable`, `RequirementsMet`, and four on deprecation.
    /// `Stalled` is there only while a person is needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[x_kube(merge_strategy = ListMerge::Map(vec!["type".into()]))]
    pub conditions: Vec<Condition>,
    /// The bundle that the release record names as installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<InstallStatus>,
    /// The hops that are still to be taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeStatus>,
    /// While it is stuck or waits: edits of which any one would let it go on or come to rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ways_out: Vec<WayOut>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WayOut {
    /// What the edit does, such as `approve it`.
    pub to: String,
    /// A JSON merge patch for this resource. It is text, because the API server would drop its nulls.
    pub patch: String,
}

impl WayOut {
    /// `spec` is a merge patch for the spec.
    pub fn new(to: impl Into<String>, spec: Value) -> Self {
        Self { to: text::printable(&to.into()), patch: text::escape_json(&json!({"spec": spec}).to_string()) }
    }

    /// `filter` is a merge patch for `spec.source.catalog`.
    pub fn of_filter(to: impl Into<String>, filter: Value) -> Self {
        Self::new(to, json!({"source": {"catalog": filter}}))
    }
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallStatus {
    /// The installed bundle.
    pub bundle: BundleId,
    /// Its image, by digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The namespace that the operator watches; empty for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch_namespace: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BundleId {
    /// The bundle's name in its catalog.
    pub name: String,
    /// Its version, with any release as build metadata.
    pub version: String,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpgradeStatus {
    /// The bundle at the end of the path.
    pub target: BundleId,
    /// How many hops are left.
    pub hops: i32,
    /// The first 20 of them.
    pub path: Vec<BundleId>,
}
