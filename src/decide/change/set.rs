//! The list that is decided: changes for people to read, each with the writes that the executor makes for it.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::facts::Listed;
use super::seen::Seen;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::base::version::Version;
use crate::decide::bundle::customize::drift::Difference;
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::Problem;
use crate::decide::check::crd::Finding;
use crate::decide::fbc::Gvk;

#[derive(Default)]
pub struct ChangeSet {
    pub stages: Vec<Stage>,
    /// It moves a CRD's storage version, which the record must say before the first write.
    pub is_one_way: bool,
    /// The workloads that must roll out, and the Jobs that must complete, before all can be written and stamped.
    pub awaited: Vec<ObjectKey>,
    /// Why the extension is not Ready even when all has been written.
    pub unusable: Option<Problem>,
    pub admitted: Admitted,
}

/// What the checks of a step have found out.
#[derive(Default)]
pub struct Admitted {
    /// On a way back, the CRDs that would hurt their objects, and so stay as they are.
    pub held_crds: Vec<String>,
    /// Changes to CRDs that hurt nothing, but are worth telling.
    pub notes: Vec<Finding>,
    /// Existing objects that `spec.install.takeOver` lets the step adopt, each with its UID.
    pub to_take: Vec<(ObjectKey, String)>,
    /// Roles and bindings that were released with an account which the step adopts. They are pruned after it.
    pub leftovers: Vec<ObjectKey>,
    /// Objects whose dry run the caller had no right to make.
    pub unchecked: Vec<ObjectKey>,
}

impl Admitted {
    /// What a command must say of the checks that it could not make.
    pub fn warning(&self) -> Option<String> {
        let objects = text::list(&self.unchecked, ", ", 3);
        (!objects.is_empty()).then(|| format!("not checked: the dry run needs the right to write {objects}"))
    }
}

/// Changes that are made at the same time.
pub struct Stage {
    pub after: After,
    pub changes: Vec<Change>,
}

/// What a stage waits for.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum After {
    /// It is made even if an earlier one has failed.
    Nothing,
    /// Every earlier change has ended well.
    Changes,
    /// That, and the API server serves the new CRDs.
    Crds,
}

#[derive(Clone, Serialize)]
pub struct Change {
    pub action: Action,
    #[serde(flatten)]
    pub key: ObjectKey,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// In order. They may be to other objects, which hang on this one.
    #[serde(skip)]
    pub writes: Vec<Write>,
    #[serde(skip)]
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    /// Someone else's object becomes the extension's.
    Take,
    Recreate,
    /// A Deployment is scaled to zero.
    Stop,
    /// A CRD's objects are deleted.
    Empty,
    Delete,
    /// It stays, and is no longer the extension's.
    Release,
    Keep,
}

/// How things stand once a change's writes have been made.
#[derive(Clone)]
pub enum Effect {
    Done,
    /// The object is as the manifest with this digest says. `seen` is how it stands if there is nothing to write.
    /// A CRD that `serves` a kind counts only once it is established.
    InPlace {
        digest: String,
        seen: Option<Seen>,
        mended: Option<Mended>,
        serves: Option<Gvk>,
    },
    /// It is optional, and the cluster does not serve its kind.
    Skipped,
    /// It is contested, and its turn has not come.
    Deferred,
    /// It is written once the [awaited](ChangeSet::awaited) workloads have rolled out.
    Postponed,
    /// An earlier release of ratline rendered it otherwise, and the extension's account may not write it.
    Uncorrected,
    /// It is gone, or is no longer the extension's.
    Left,
    /// More is to be done, once this has been waited for.
    Unfinished(String),
    /// As `Unfinished`, for an object that is deleted to be created again. The value is how it was.
    Replacing(String, Value),
    Blocked(Problem),
    /// The API server will not take the manifest.
    Rejected(Problem),
}

/// What a write had to put right.
#[derive(Clone)]
pub enum Mended {
    Edit(Vec<Difference>),
    Deletion,
    /// An earlier release of ratline had rendered the object otherwise, or not at all.
    Rendering,
}

#[derive(Clone)]
pub struct Write {
    pub key: ObjectKey,
    pub op: Op,
    pub rights: Rights,
}

#[derive(Clone)]
pub enum Op {
    /// Server-side apply. The body has its precondition: a UID, or a resource version that fails if it exists.
    Apply(Manifest),
    /// [`Op::Apply`] over a CRD, provided that this is still safe for its objects. Those that it would leave stale are
    /// written once more before and after.
    ReplaceCrd {
        body: Manifest,
        waived: Vec<String>,
        step: Version,
    },
    Create(Value),
    /// A JSON patch if it is a list, else a merge patch.
    Patch(Value),
    Delete {
        uid: String,
        /// The resource version that was judged. If someone has written the object since, it is not deleted.
        judged: Option<String>,
        cascades: bool,
    },
    /// Hands a shared object's labels to another holder, if they are ours.
    PassOn,
    /// Takes this owner out of the ownerReferences of a CRD's objects.
    Disown {
        kind: Gvk,
        owner: ObjectKey,
    },
    /// Deletes a CRD's objects in one namespace or, if that is empty, in all.
    DeleteObjects {
        kind: Gvk,
        namespace: String,
    },
    /// Makes this the CRD's storage version, and waits until the API server stores objects at it.
    MoveStorage {
        patch: Value,
        kind: Gvk,
    },
    /// Rewrites a CRD's objects at its storage version unless a value would be lost, and trims `storedVersions`.
    Migrate {
        waived: Vec<String>,
    },
}

/// Who makes a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rights {
    /// The extension's account, if it names one.
    Account,
    /// The controller, if the account may not. That is for writes which give the account nothing: they protect an
    /// object, or do what the garbage collector would have done.
    AccountOrOwn,
    Own,
}

impl Op {
    /// Deletes the object that has this UID, whatever it holds by now.
    pub(super) fn delete(uid: impl Into<String>, cascades: bool) -> Self {
        Self::Delete { uid: uid.into(), judged: None, cascades }
    }
}

impl Write {
    pub(super) fn new(key: &ObjectKey, op: Op) -> Self {
        Self { key: key.clone(), op, rights: Rights::Account }
    }

    pub(super) fn patch(key: &ObjectKey, patch: Value) -> Self {
        Self::new(key, Op::Patch(patch))
    }

    pub(super) fn by(self, rights: Rights) -> Self {
        Self { rights, ..self }
    }
}

impl Change {
    pub(super) fn new(action: Action, key: &ObjectKey, effect: Effect) -> Self {
        Self { action, key: key.clone(), reason: String::new(), writes: Vec::new(), effect }
    }

    pub(super) fn unfinished(action: Action, key: &ObjectKey, awaited: impl Into<String>) -> Self {
        Self::new(action, key, Effect::Unfinished(awaited.into()))
    }

    pub(super) fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    pub(super) fn writing(mut self, writes: impl IntoIterator<Item = Write>) -> Self {
        self.writes.extend(writes);
        self
    }

    /// Whether the changes that follow it have to wait.
    pub fn stops(&self) -> bool {
        matches!(self.effect, Effect::Unfinished(_) | Effect::Replacing(..) | Effect::Blocked(_) | Effect::Rejected(_))
    }
}

impl ChangeSet {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.stages.iter().flat_map(|stage| &stage.changes)
    }

    /// The changes that are worth showing: all but those which keep an object for no particular reason.
    pub fn shown(&self) -> Vec<Change> {
        let shown = self.changes().filter(|change| change.action != Action::Keep || !change.reason.is_empty());
        shown.map(|change| Change { writes: Vec::new(), ..change.clone() }).collect()
    }

    /// Adds a stage that follows the earlier ones. Returns whether nothing after it can be made in this round.
    pub(super) fn then(&mut self, changes: Vec<Change>) -> bool {
        let stops = changes.iter().any(Change::stops);
        self.stages.push(Stage { after: After::Changes, changes });
        stops
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = format!("{:?}", self.action).to_lowercase();
        write!(f, "{action:<7} {}", self.key)?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

pub(super) fn delete_listed(listed: &Listed, cascades: bool) -> Write {
    let uid = listed.metadata.uid.clone().unwrap_or_default();
    Write::new(&listed.key, Op::delete(uid, cascades)).by(Rights::AccountOrOwn)
}
