//! What a change set is asked to reach, and for whom.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use crate::decide::api::{ClusterExtensionSpec, CrdUpgradeSafety};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::bundle::WebhookService;
use crate::decide::bundle::certs::Material;
use crate::decide::bundle::desired::Desired;
use crate::decide::fleet::ownership::{Chart, Owner};
use crate::decide::fleet::sharing::Holders;
use crate::decide::record::{HookRun, Inventory, Origin, Record, Release, RoleBasis};

/// What every goal is decided with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub owner: Owner<'a>,
    pub inventory: &'a Inventory,
    pub history: &'a History,
    /// The writes are made as `spec.serviceAccount`.
    pub has_account: bool,
    pub now: Timestamp,
    /// The goal has been held up for so long that what cannot be listed or rewritten is left as it is, and the
    /// operator's own webhooks are taken out of the way.
    pub is_overdue: bool,
    /// The list is for people: it is complete, and is not carried out.
    pub is_preview: bool,
}

pub enum Goal<'a> {
    /// Makes every check of a step that has not begun. The changes are what it would write, and are never carried out.
    Step(Step<'a>),
    /// Only the check that the install namespace and the watched ones are there.
    Namespaces {
        namespace: &'a str,
        watch: &'a str,
    },
    /// Brings the objects to what the running release renders, in a step or as a repair.
    Apply(Apply<'a>),
    /// Has Secrets, clients and pods agree on the webhooks' certificates. The objects that were `just_applied` do.
    Certificates {
        desired: &'a Desired,
        certificates: &'a [Certificate],
        just_applied: &'a BTreeSet<ObjectKey>,
    },
    /// Starts the Deployments that an earlier step has stopped, and deletes the pods that a StatefulSet is stuck on. If
    /// asked, it stops the Deployments that this step drops.
    Switch {
        stops_dropped: bool,
    },
    Remove(&'a [ObjectKey], Removal<'a>),
    /// Ends OLM's hold on the inventory's objects.
    LeaveOlm {
        namespace: &'a str,
        origin: &'a Origin,
    },
    /// Ends Helm's hold on these objects of a release, and stops its operator.
    LeaveHelm(&'a Chart, &'a [ObjectKey]),
    Migrate(Migration<'a>),
    /// Makes the Job of a hook.
    Hook {
        run: &'a HookRun,
        namespace: &'a str,
    },
}

#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub desired: &'a Desired,
    pub release: &'a Release,
    pub spec: &'a ClusterExtensionSpec,
    /// As it is before the step.
    pub record: &'a Record,
    pub holders: &'a Holders,
    /// It brings the installed release back in place of a pending one.
    pub is_return: bool,
    /// It follows other steps that have not been taken, so the cluster's CRDs and its dry run say nothing of it.
    pub is_later: bool,
    /// Namespaces that do not exist yet, but will. Nothing can be tried in them.
    pub coming_namespaces: &'a [String],
    /// A Helm release with its objects, for which [`Goal::LeaveHelm`] is reached before the step begins.
    pub leaves_helm: Option<(&'a Chart, &'a [ObjectKey])>,
    /// The Secret of the record, for messages.
    pub secret: &'a ObjectKey,
}

#[derive(Clone, Copy)]
pub struct Apply<'a> {
    pub desired: &'a Desired,
    /// The namespaces that the operator watches, with commas between; empty for all.
    pub watch: &'a str,
    pub role_basis: &'a RoleBasis,
    /// A step is pending, so CRDs move to the bundle's schema. A repair leaves a live schema alone.
    pub is_stepping: bool,
    /// The CRDs that stay as a later bundle has left them.
    pub held_crds: &'a [String],
    pub holders: &'a Holders,
    pub safety: &'a CrdUpgradeSafety,
    /// Objects that are not this goal's business.
    pub except: &'a BTreeSet<ObjectKey>,
}

/// What earlier applies have left known. It may be lost.
#[derive(Clone, Default)]
pub struct History {
    /// The digest of each manifest that the pending step has put in place. If such an object loses our marks, that is
    /// drift, not the bundle before.
    pub stepped: BTreeMap<ObjectKey, String>,
    /// Objects that someone keeps changing back, and whose next repair is not due yet.
    pub contested: BTreeSet<ObjectKey>,
    /// Objects that are being recreated, as they were, for the values of their ignored fields.
    pub replaced: BTreeMap<ObjectKey, serde_json::Value>,
}

/// The certificate of one webhook Service.
pub struct Certificate {
    pub service: WebhookService,
    pub material: Material,
    /// Of its Secret, if that exists and is ours.
    pub uid: Option<String>,
    /// The Secret does not hold this material yet, though it has been renewed.
    pub is_unstored: bool,
}

/// Why objects are removed.
#[derive(Clone, Copy)]
pub enum Removal<'a> {
    /// The installed release no longer has them.
    Prune,
    /// An uninstall. `may_rewrite` allows writes to custom objects, which switching conversion off needs.
    KeepData { operator: Uninstalled<'a>, may_rewrite: bool },
    /// An uninstall that deletes the operator's data too.
    DeleteAll(Uninstalled<'a>),
    /// An uninstall that leaves everything running.
    Orphan(Uninstalled<'a>),
    /// They are what is left of a Helm release that an extension has replaced.
    Chart(&'a Chart),
}

/// What is known of an operator that is being uninstalled.
#[derive(Clone, Copy)]
pub struct Uninstalled<'a> {
    /// The version that last ran on its data.
    pub last_ran: Option<&'a Version>,
    /// The namespaces that it watches; empty for all.
    pub watched: Option<&'a str>,
}

pub struct Migration<'a> {
    /// Each CRD, with the version to make its storage version first, if any.
    pub crds: &'a [(ObjectKey, Option<String>)],
    pub waived: &'a [String],
    /// If not set, the storage version is only moved, with no check. That undoes a move.
    pub rewrites: bool,
}
