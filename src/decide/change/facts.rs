//! What a decision can ask about the cluster, and the answers so far.
//!
//! Each reader returns [`Halt::Ask`] if its question has no answer yet, and a refusal if it could not be answered. So
//! what could not be read is never taken for absent.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::seen::{Seen, SeenCrd};
use crate::decide::base::object::{self, ObjectKey, WORKLOADS};
use crate::decide::bundle::desired::Manifest;
use crate::decide::check::Problem;
use crate::decide::check::crd::Verdict;
use crate::decide::fbc::Gvk;
use crate::decide::fleet::ownership;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// How the watch on its kind shows an object. This costs no request.
    Seen(ObjectKey),
    Metadata(ObjectKey),
    /// The whole object or, of a CRD, all but its schemas.
    Object(ObjectKey),
    WholeCrd(ObjectKey),
    List(Listing),
    /// By plural, the names of the kinds that an API group serves.
    Names(String),
    /// By plural, those kinds at their preferred versions.
    Kinds(String),
    /// The kinds of owner that a CRD's objects have. The answer may be a few seconds old.
    OwnerKinds(ObjectKey),
    /// How the watch shows all CRDs. This costs no request.
    Crds,
    /// Which other extension holds an object.
    Heir(ObjectKey),
    /// What this other extension's bundles say of its cluster-wide objects.
    DeclaredBy(String),
    /// The rights that the extension's account lacks for the step.
    MissingRights,
    DryRun(ObjectKey, Attempt),
    /// What the body would do to the live CRD's objects, with these paths waived.
    CrdSafety(ObjectKey, Vec<String>),
    /// The same for making this version the storage version.
    StorageSafety(ObjectKey, String, Vec<String>),
}

/// How a body is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attempt {
    /// As an apply that fails with a conflict if the object exists.
    New,
    Update,
    /// As a create, which is validated before its name is found to be taken.
    Standalone,
}

pub enum Answer {
    Seen(Presence),
    Metadata(Option<Box<ObjectMeta>>),
    Object(Option<Value>),
    List(Vec<Listed>),
    Names(BTreeMap<String, BTreeSet<String>>),
    Kinds(BTreeMap<String, Gvk>),
    OwnerKinds(BTreeSet<String>),
    Crds(Vec<SeenCrd>),
    Heir(Option<String>),
    /// `None` if the bundles cannot be read.
    Declared(Option<Declarations>),
    MissingRights(Option<Problem>),
    DryRun(Tried),
    CrdSafety(CrdCheck),
    /// With the cause.
    Unknown(String),
}

pub enum Presence {
    /// The cluster does not serve the kind.
    Unserved,
    /// It is absent, or is no CRD and has no owner label.
    Unseen,
    Seen(Seen),
}

pub struct Tried {
    /// The fields that were left out because the cluster does not know them.
    pub undeclared: Vec<String>,
    pub failure: Option<Failure>,
}

/// Why a write, dry or real, did not go through.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// What was tried, and the API server's answer.
    pub message: String,
    /// The fields that the API server names.
    pub fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// A precondition did not hold, or the object exists.
    Conflict,
    /// The API server's own validation refuses the object.
    Invalid,
    /// A policy, a quota or a webhook refuses it.
    Denied,
    /// RBAC does not let the writer do it.
    Unauthorized,
    /// A webhook did not answer.
    Unanswered,
    /// A migration or a new schema would hurt an object.
    Loss,
    /// Trying again may help.
    Passing,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), fields: Vec::new() }
    }
}

pub type Declarations = BTreeMap<ObjectKey, Declaration>;

/// An object as another extension's bundle has it.
pub struct Declaration {
    /// [`Manifest::digest`].
    pub digest: String,
    /// If it is a role.
    pub rules: Vec<Value>,
}

#[derive(Default)]
pub struct CrdCheck {
    pub verdict: Verdict,
    /// The first served version or field that the body would take from another holder of the CRD.
    pub dropped: Option<String>,
}

/// Which objects to list, and what to keep of them. The rest is dropped as it is read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listing {
    /// With an empty version for the preferred one.
    pub kind: Gvk,
    /// If it is known from the kind's CRD. Then a kind that is not served is an error, and no empty list.
    pub plural: Option<String>,
    /// Empty for all.
    pub namespace: String,
    pub labels: String,
    /// JSON pointers to what is kept beside the metadata.
    pub parts: &'static [&'static str],
    /// If not empty, an object is kept only if one of these names stands in those parts or among its owners.
    pub naming: BTreeSet<String>,
    /// If not empty, an object is kept only if one of these owns it.
    pub owners: Vec<ObjectKey>,
    pub most: usize,
}

pub struct Listed {
    pub key: ObjectKey,
    pub metadata: ObjectMeta,
    /// The listing's parts, each in its place.
    pub parts: Value,
}

impl Listing {
    pub fn of(group: &str, kind: &str, namespace: &str) -> Self {
        Self {
            kind: Gvk { group: group.to_owned(), version: String::new(), kind: kind.to_owned() },
            plural: None,
            namespace: namespace.to_owned(),
            labels: String::new(),
            parts: &[],
            naming: BTreeSet::new(),
            owners: Vec::new(),
            most: usize::MAX,
        }
    }

    /// What is kept of one listed object, if anything.
    pub fn keep(&self, mut listed: Value) -> Option<Listed> {
        let mut parts = json!({});
        for pointer in self.parts {
            if let Some(part) = listed.pointer_mut(pointer) {
                object::set(&mut parts, &Vec::from_iter(pointer.split('/').skip(1)), part.take());
            }
        }
        let is_named = |value: &Value| self.naming.is_empty() || names_any(value, &self.naming);
        if !is_named(&parts) && !is_named(&listed["metadata"]["ownerReferences"]) {
            return None;
        }
        let metadata = ObjectMeta { managed_fields: None, ..metadata_of(&listed) };
        if !self.owners.is_empty() && ownership::without_owners(&self.owners, &metadata).is_none() {
            return None;
        }
        Some(Listed { key: ObjectKey::named(&self.kind.group, &self.kind.kind, &metadata), metadata, parts })
    }
}

fn names_any(value: &Value, names: &BTreeSet<String>) -> bool {
    match value {
        Value::String(text) => names.contains(text),
        Value::Array(items) => items.iter().any(|item| names_any(item, names)),
        Value::Object(fields) => fields.values().any(|field| names_any(field, names)),
        _ => false,
    }
}

/// The API server has validated what it serves, so this cannot fail on a live object.
pub(super) fn metadata_of(live: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&live["metadata"]).unwrap_or_default()
}

/// Why there is no list of changes.
pub enum Halt {
    Ask(Vec<Ask>),
    Refuse(Box<Problem>),
}

pub struct Ask {
    pub question: Question,
    /// What is to be tried or judged.
    pub body: Option<Manifest>,
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Refuse(Box::new(problem))
    }
}

/// All the values or else all the questions, so that those are answered at once. Otherwise the first refusal.
pub(super) fn gather<T>(results: impl IntoIterator<Item = Result<T, Halt>>) -> Result<Vec<T>, Halt> {
    let mut values = Vec::new();
    let mut asks = Vec::new();
    let mut refusal = None;
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(Halt::Ask(more)) => asks.extend(more),
            Err(refused) => refusal = refusal.or(Some(refused)),
        }
    }
    if asks.is_empty() { refusal.map_or(Ok(values), Err) } else { Err(Halt::Ask(asks)) }
}

/// Turns a refusal into a value, for a decision that can go on without the answer.
pub(super) fn attempt<T>(result: Result<T, Halt>) -> Result<Result<T, Problem>, Halt> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Halt::Refuse(problem)) => Ok(Err(*problem)),
        Err(asks) => Err(asks),
    }
}

#[derive(Default)]
pub struct Facts {
    answers: BTreeMap<Question, Answer>,
    /// Why the last real write to an object failed: one that would have created it, and any other.
    failures: BTreeMap<(ObjectKey, Attempt), Failure>,
}

/// Reads the answer of this variant.
macro_rules! read {
    ($facts:ident, $question:expr, $body:expr, $variant:ident) => {{
        let question = $question;
        match $facts.answers.get(&question) {
            Some(Answer::$variant(answer)) => Ok(answer),
            Some(Answer::Unknown(cause)) => Err(Problem::fault(cause).into()),
            _ => Err(Halt::Ask(vec![Ask { question, body: $body }])),
        }
    }};
}

impl Facts {
    pub fn learn(&mut self, question: Question, answer: Answer) {
        self.answers.insert(question, answer);
    }

    /// Returns whether that is news.
    pub fn note_failure(&mut self, key: &ObjectKey, attempt: Attempt, failure: Failure) -> bool {
        self.failures.insert((key.clone(), attempt), failure.clone()).is_none_or(|before| before.kind != failure.kind)
    }

    /// Drops what a change to this object may have outdated. An operator that stops or starts can outdate any list.
    pub fn forget(&mut self, changed: &ObjectKey) {
        let is_workload = WORKLOADS.contains(&changed.kind.as_str());
        self.answers.retain(|question, _| match question {
            // OLM v0 rewrites all its objects for as long as it has this one.
            _ if changed.kind == "ClusterServiceVersion" => false,
            Question::Seen(key)
            | Question::Metadata(key)
            | Question::Object(key)
            | Question::WholeCrd(key)
            | Question::Heir(key) => key != changed,
            Question::List(Listing { kind, .. }) => {
                let is_its_crd = changed.kind == object::CRD && changed.name.ends_with(&format!(".{}", kind.group));
                !is_workload && kind.kind != changed.kind && !is_its_crd
            }
            Question::Names(_) => changed.kind != object::CRD,
            Question::Kinds(_) | Question::OwnerKinds(_) | Question::Crds => {
                changed.kind != object::CRD && !is_workload
            }
            _ => true,
        });
    }

    pub(super) fn failure(&self, key: &ObjectKey, attempt: Attempt) -> Option<&Failure> {
        self.failures.get(&(key.clone(), attempt))
    }

    /// Whether a dry run of the object was not allowed.
    pub(super) fn was_unauthorized(&self, key: &ObjectKey) -> bool {
        [Attempt::New, Attempt::Update].into_iter().any(|attempt| {
            let answer = self.answers.get(&Question::DryRun(key.clone(), attempt));
            matches!(answer, Some(Answer::DryRun(Tried { failure: Some(it), .. })) if it.kind == FailureKind::Unauthorized)
        })
    }

    pub(super) fn presence(&self, key: &ObjectKey) -> Result<&Presence, Halt> {
        read!(self, Question::Seen(key.clone()), None, Seen)
    }

    pub(super) fn seen(&self, key: &ObjectKey) -> Result<Option<&Seen>, Halt> {
        Ok(if let Presence::Seen(seen) = self.presence(key)? { Some(seen) } else { None })
    }

    pub(super) fn metadata(&self, key: &ObjectKey) -> Result<Option<&ObjectMeta>, Halt> {
        read!(self, Question::Metadata(key.clone()), None, Metadata).map(Option::as_deref)
    }

    pub(super) fn object(&self, key: &ObjectKey) -> Result<Option<&Value>, Halt> {
        read!(self, Question::Object(key.clone()), None, Object).map(Option::as_ref)
    }

    /// [`Self::object`] with a CRD's schemas.
    pub(super) fn whole(&self, key: &ObjectKey) -> Result<Option<&Value>, Halt> {
        match key.kind.as_str() {
            object::CRD => read!(self, Question::WholeCrd(key.clone()), None, Object).map(Option::as_ref),
            _ => self.object(key),
        }
    }

    /// Nothing, if the cluster does not serve the kind.
    pub(super) fn list(&self, listing: Listing) -> Result<&[Listed], Halt> {
        read!(self, Question::List(listing), None, List).map(Vec::as_slice)
    }

    pub(super) fn list_all(&self, listings: impl IntoIterator<Item = Listing>) -> Result<Vec<&Listed>, Halt> {
        Ok(gather(listings.into_iter().map(|listing| self.list(listing)))?.into_iter().flatten().collect())
    }

    pub(super) fn names(&self, group: &str) -> Result<&BTreeMap<String, BTreeSet<String>>, Halt> {
        read!(self, Question::Names(group.to_owned()), None, Names)
    }

    pub(super) fn kinds(&self, group: &str) -> Result<&BTreeMap<String, Gvk>, Halt> {
        read!(self, Question::Kinds(group.to_owned()), None, Kinds)
    }

    pub(super) fn owner_kinds(&self, crd: &ObjectKey) -> Result<&BTreeSet<String>, Halt> {
        read!(self, Question::OwnerKinds(crd.clone()), None, OwnerKinds)
    }

    pub(super) fn crds(&self) -> Result<&[SeenCrd], Halt> {
        read!(self, Question::Crds, None, Crds).map(Vec::as_slice)
    }

    pub(super) fn heir(&self, key: &ObjectKey) -> Result<Option<&str>, Halt> {
        read!(self, Question::Heir(key.clone()), None, Heir).map(Option::as_deref)
    }

    pub(super) fn declared_by(&self, extension: &str) -> Result<Option<&Declarations>, Halt> {
        read!(self, Question::DeclaredBy(extension.to_owned()), None, Declared).map(Option::as_ref)
    }

    pub(super) fn missing_rights(&self) -> Result<&Option<Problem>, Halt> {
        read!(self, Question::MissingRights, None, MissingRights)
    }

    pub(super) fn dry_run(&self, body: &Manifest, attempt: Attempt) -> Result<&Tried, Halt> {
        read!(self, Question::DryRun(body.key.clone(), attempt), Some(body.clone()), DryRun)
    }

    pub(super) fn crd_safety(&self, body: &Manifest, waived: Vec<String>) -> Result<&CrdCheck, Halt> {
        read!(self, Question::CrdSafety(body.key.clone(), waived), Some(body.clone()), CrdSafety)
    }

    pub(super) fn storage_safety(&self, key: &ObjectKey, version: &str, waived: &[String]) -> Result<&CrdCheck, Halt> {
        read!(self, Question::StorageSafety(key.clone(), version.to_owned(), waived.to_vec()), None, CrdSafety)
    }
}
