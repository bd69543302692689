//! What an apply that went through in full leaves beside the record, so that a restart need not render the bundle again.
//!
//! It is no part of the record's format. One that is lost, damaged or outdated costs a rendering and nothing else.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::inventory::Inventory;
use super::release::Release;
use crate::decide::base::object::{self, ObjectKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// The [`ApplyInputs::digest`] for which it holds.
    pub valid_for: String,
    /// Optional objects whose kind the cluster did not serve.
    pub skipped: Vec<ObjectKey>,
    /// The Deployments that are not declared with zero replicas.
    pub needs_pods: Vec<ObjectKey>,
    /// The group and kind of each CRD.
    pub kinds: Vec<(String, String)>,
    /// When the first certificate expires, and when it is to be renewed.
    pub certificate: Option<(Timestamp, Timestamp)>,
    /// The Secrets of the certificates.
    pub secrets: Vec<ObjectKey>,
}

/// All that could make another apply come out otherwise, but for drift, which the inventory's stamps show.
pub struct ApplyInputs<'a> {
    /// Stands for the ratline binary and the user that it runs as, since another may render other objects.
    pub controller: &'a str,
    pub account: Option<&'a str>,
    pub release: &'a Release,
    pub inventory: &'a Inventory,
    /// The resource versions of the certificates' Secrets. One may have been replaced just before a kill, and not
    /// have reached its clients.
    pub secrets: Vec<Option<String>>,
}

impl ApplyInputs<'_> {
    pub fn digest(&self) -> String {
        let Self { controller, account, release, inventory, secrets } = self;
        object::digest(json!([controller, account, release, Vec::from_iter(inventory.wanted()), secrets]).to_string())
    }
}
