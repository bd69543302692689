//! What the watches keep of a live object.
//!
//! Drift is read from `managedFields`: whoever changes or removes a field that we applied takes it out of our set.
//! So a digest of that set tells whether an object needs repair, with no request and no comparison of values, and
//! fields that we never declared can change freely.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;

use super::fields;
use crate::decide::api::marks;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::bundle::customize::ignore;
use crate::decide::fleet::ownership;

#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub uid: String,
    /// The extension that its labels name, or "".
    pub extension: String,
    /// The digest of the manifest that was last applied; empty if someone has removed that mark.
    pub manifest: String,
    /// Changes when another manifest is applied, or someone else touches a field of ours that is not ignored.
    pub stamp: String,
    pub deleting: bool,
    /// It is or was shared.
    pub is_shared: bool,
    /// Another field manager holds some of our fields too, as after a restore.
    pub is_comanaged: bool,
    /// Of a workload.
    pub scale: Option<Scale>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    pub replicas: i64,
    /// The replicas that it had before ratline stopped it.
    pub stopped_at: Option<i64>,
    pub is_rolled_out: bool,
}

/// Anyone's CRD that is not being deleted.
pub struct SeenCrd {
    pub key: ObjectKey,
    /// When it was last written.
    pub written: Timestamp,
    /// See [`Seen::is_shared`].
    pub is_shared: bool,
    /// The package that has let go of it, if it was kept.
    pub kept_for: Option<String>,
}

impl Seen {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let manifest = ownership::annotation(metadata, marks::MANIFEST).unwrap_or_default();
        let applied = ownership::applied_fields(metadata).and_then(|entry| entry.fields_v1.as_ref());
        let applied = match (applied, ownership::annotation(metadata, ignore::ANNOTATION)) {
            (None, _) => String::new(),
            (Some(applied), None) => applied.0.to_string(),
            (Some(applied), Some(ignored)) => {
                let mut applied = applied.0.clone();
                ignore::subtract(&mut applied, ignored);
                applied.to_string() + ignored
            }
        };
        Self {
            uid: metadata.uid.clone().unwrap_or_default(),
            extension: ownership::extension(metadata).unwrap_or_default().to_owned(),
            manifest: manifest.to_owned(),
            stamp: object::digest(applied + manifest),
            deleting: metadata.deletion_timestamp.is_some(),
            is_shared: ownership::annotation(metadata, marks::SHARED).is_some(),
            is_comanaged: fields::is_comanaged(metadata),
            scale: None,
        }
    }

    /// Whether it is a workload whose pods all run its present template, or a Job that is complete.
    pub fn is_rolled_out(&self) -> bool {
        self.scale.is_some_and(|scale| scale.is_rolled_out && scale.stopped_at.is_none())
    }

    /// Whether it is shared, and another extension writes it.
    pub fn is_guest_of(&self, extension: &str) -> bool {
        self.is_shared && !self.extension.is_empty() && self.extension != extension
    }
}
