//! A cluster as a map of objects, which answers a decision's questions and takes its writes.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::super::facts::metadata_of;
use super::super::*;
use crate::decide::api::{ClusterExtensionSpec, marks};
use crate::decide::base::object::{self, CRD, DEPLOYMENT, ObjectKey};
use crate::decide::bundle::desired::Desired;
use crate::decide::bundle::{Rendering, WebhookService};
use crate::decide::check::Problem;
use crate::decide::fbc::Gvk;
use crate::decide::fleet::ownership::{self, Owner};
use crate::decide::fleet::sharing::Holders;
use crate::decide::record::tests::installed;
use crate::decide::record::{Inventory, Record, Release};

pub const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

#[derive(Clone, Default)]
pub struct World {
    pub objects: BTreeMap<ObjectKey, Value>,
    pub inventory: Inventory,
    pub heirs: BTreeSet<ObjectKey>,
    pub rolled_out: BTreeSet<ObjectKey>,
    /// How dry runs end, if they fail.
    pub refusals: BTreeMap<(ObjectKey, Attempt), Failure>,
    /// The fields that the cluster does not know.
    pub undeclared: Vec<String>,
    /// The kinds that cannot be listed.
    pub unlistable: Vec<&'static str>,
}

/// An object in the namespace `ops`, if its kind has namespaces.
pub fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !kind.starts_with("Cluster")
        && !kind.ends_with("Configuration")
        && ![CRD, "Namespace", "APIService"].contains(&kind)
    {
        object["metadata"]["namespace"] = "ops".into();
    }
    json_patch::merge(&mut object, &rest);
    object
}

pub fn workload(kind: &str, name: &str, pod: Value) -> Value {
    object("apps/v1", kind, name, json!({"spec": {"replicas": 1, "template": {"spec": pod}}}))
}

pub fn binding(name: &str, role: &str, accounts: &[&str]) -> Value {
    let subjects =
        Vec::from_iter(accounts.iter().map(|it| json!({"kind": "ServiceAccount", "namespace": "ops", "name": it})));
    object(
        RBAC_V1,
        "ClusterRoleBinding",
        name,
        json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects}),
    )
}

/// The CRD of the kind `Db`. The last version is stored.
pub fn crd(versions: &[&str], converts_through: Option<&str>) -> Value {
    let all = Vec::from_iter(
        versions.iter().map(|it| json!({"name": it, "served": true, "storage": versions.last() == Some(it)})),
    );
    let spec =
        json!({"group": "x.io", "scope": "Namespaced", "names": {"kind": "Db", "plural": "dbs"}, "versions": all});
    let status = json!({"conditions": [{"type": "Established", "status": "True"}]});
    let mut crd = object("apiextensions.k8s.io/v1", CRD, "dbs.x.io", json!({"spec": spec, "status": status}));
    if let Some(name) = converts_through {
        let client = json!({"service": {"namespace": "ops", "name": name}});
        crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"clientConfig": client}});
    }
    crd
}

pub fn desired(objects: &[Value]) -> Desired {
    let has_server = objects.iter().any(|object| object["metadata"]["name"] == "hooks");
    let service =
        WebhookService { service: "hooks".into(), secret: "hooks-cert".into(), deployment: "operator".into() };
    let webhook_services = Vec::from_iter(has_server.then_some(service));
    let rendering = Rendering { objects: objects.to_vec(), webhook_services, ..Rendering::default() };
    Desired::new(rendering, "db", "ops", &"1.1.0".parse().unwrap())
}

impl World {
    /// With these objects installed.
    pub fn of(objects: &[Value]) -> Self {
        let mut world = Self::default();
        world.add(object("v1", "Namespace", "ops", json!({})));
        world.step(objects);
        world
    }

    pub fn add(&mut self, mut object: Value) -> ObjectKey {
        let key = ObjectKey::of(&object);
        object["metadata"]["uid"] = key.to_string().into();
        if key.kind == DEPLOYMENT {
            let mut set =
                workload("ReplicaSet", &format!("{}-1", key.name), object["spec"]["template"]["spec"].clone());
            set["metadata"]["labels"] = json!({"pod-template-hash": "1"});
            set["status"] = json!({"replicas": 1});
            self.objects.insert(key.clone(), object);
            self.add_owned(set, &key);
        } else {
            self.objects.insert(key.clone(), object);
        }
        key
    }

    pub fn add_owned(&mut self, mut object: Value, owner: &ObjectKey) -> ObjectKey {
        let owner = &self.objects[owner];
        let metadata = &owner["metadata"];
        object["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true,
        }]);
        self.add(object)
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.objects.iter().find(|(key, _)| key.kind == kind && key.name == name).map(|(_, object)| object)
    }

    pub fn key(&self, kind: &str, name: &str) -> ObjectKey {
        ObjectKey::of(self.get(kind, name).unwrap())
    }

    /// A merge patch by someone else.
    pub fn edit(&mut self, kind: &str, name: &str, patch: Value) {
        let key = self.key(kind, name);
        json_patch::merge(self.objects.get_mut(&key).unwrap(), &patch);
    }

    fn answer(&self, question: &Question) -> Answer {
        match question {
            Question::Seen(key) => Answer::Seen(self.objects.get(key).map_or(Presence::Unseen, |live| {
                let stopped_at = live["metadata"]["annotations"][marks::STOPPED].as_str().map(|it| it.parse().unwrap());
                let is_rolled_out = self.rolled_out.contains(key);
                let scale =
                    live["spec"]["replicas"].as_i64().map(|replicas| Scale { replicas, stopped_at, is_rolled_out });
                Presence::Seen(Seen { scale, ..Seen::of(&metadata_of(live)) })
            })),
            Question::Metadata(key) => Answer::Metadata(self.objects.get(key).map(|live| Box::new(metadata_of(live)))),
            Question::Object(key) | Question::WholeCrd(key) => Answer::Object(self.objects.get(key).cloned()),
            Question::List(listing) if self.unlistable.contains(&listing.kind.kind.as_str()) => {
                Answer::Unknown("no list".into())
            }
            Question::List(listing) => {
                let is_listed = |key: &ObjectKey| {
                    key.kind == listing.kind.kind && ["", &key.namespace].contains(&&*listing.namespace)
                };
                let listed = self.objects.iter().filter(|(key, _)| is_listed(key));
                Answer::List(listed.filter_map(|(_, live)| listing.keep(live.clone())).take(listing.most).collect())
            }
            Question::Names(_) => Answer::Names(BTreeMap::new()),
            Question::Kinds(group) => {
                let kind = Gvk { group: group.clone(), version: "v1".into(), kind: "Db".into() };
                Answer::Kinds([("dbs".to_owned(), kind)].into())
            }
            Question::OwnerKinds(crd) => {
                let objects = self.objects.iter().filter(|(key, _)| crd.name.ends_with(&format!("s.{}", key.group)));
                let owners = objects.flat_map(|(_, live)| metadata_of(live).owner_references.unwrap_or_default());
                Answer::OwnerKinds(owners.map(|owner| owner.kind).collect())
            }
            Question::Crds => {
                let crds = self.objects.iter().filter(|(key, _)| key.kind == CRD).map(|(key, live)| SeenCrd {
                    key: key.clone(),
                    written: metadata_of(live).creation_timestamp.map_or(Timestamp::MIN, |time| time.0),
                    is_shared: Seen::of(&metadata_of(live)).is_shared,
                    kept_for: live["metadata"]["annotations"][marks::KEPT_FOR].as_str().map(str::to_owned),
                });
                Answer::Crds(crds.collect())
            }
            Question::Heir(key) => Answer::Heir(self.heirs.contains(key).then(|| "other".to_owned())),
            Question::DeclaredBy(_) => Answer::Declared(None),
            Question::MissingRights => Answer::MissingRights(None),
            Question::DryRun(key, attempt) => {
                let exists = (*attempt != Attempt::Update && self.objects.contains_key(key))
                    .then(|| Failure::new(FailureKind::Conflict, ""));
                let failure = self.refusals.get(&(key.clone(), *attempt)).cloned().or(exists);
                Answer::DryRun(Tried { undeclared: self.undeclared.clone(), failure })
            }
            Question::CrdSafety(..) | Question::StorageSafety(..) => Answer::CrdSafety(CrdCheck::default()),
        }
    }

    pub fn decide(&self, goal: &Goal, is_preview: bool) -> Result<ChangeSet, Problem> {
        let context = Context {
            owner: Owner { extension: "db", package: "db" },
            inventory: &self.inventory,
            history: &History::default(),
            has_account: false,
            now: Timestamp::UNIX_EPOCH,
            is_overdue: false,
            is_preview,
        };
        let mut facts = Facts::default();
        for ((key, attempt), failure) in self.refusals.iter().filter(|_| matches!(goal, Goal::Apply(_))) {
            if self.objects.contains_key(key) == (*attempt == Attempt::Update) {
                facts.note_failure(key, *attempt, failure.clone());
            }
        }
        loop {
            match decide(goal, &context, &facts) {
                Ok(set) => return Ok(set),
                Err(Halt::Refuse(problem)) => return Err(*problem),
                Err(Halt::Ask(asks)) => {
                    asks.into_iter().for_each(|ask| facts.learn(ask.question.clone(), self.answer(&ask.question)))
                }
            }
        }
    }

    /// Decides and writes until nothing is left to write. After each write, `is_killed` may end the round.
    pub fn pursue(&mut self, goal: &Goal, mut is_killed: impl FnMut() -> bool) -> Result<ChangeSet, Problem> {
        'rounds: for _ in 0..500 {
            let set = self.decide(goal, false)?;
            let before = self.objects.clone();
            for stage in &set.stages {
                for change in &stage.changes {
                    for write in &change.writes {
                        self.write(write);
                        if is_killed() {
                            continue 'rounds;
                        }
                    }
                    if let (Effect::InPlace { .. }, Some(live)) = (&change.effect, self.objects.get(&change.key)) {
                        let seen = Seen::of(&metadata_of(live));
                        self.inventory.stamp(&change.key, seen.stamp, seen.uid);
                    }
                }
                if stage.changes.iter().any(Change::stops) {
                    break;
                }
            }
            if self.objects == before {
                return Ok(set);
            }
        }
        panic!("it never comes to rest");
    }

    fn write(&mut self, Write { key, op, .. }: &Write) {
        match op {
            Op::Apply(body) | Op::ReplaceCrd { body, .. } => {
                let mut body = body.whole();
                object::remove(&mut body, "/metadata", "resourceVersion");
                match self.objects.get_mut(key) {
                    Some(live) => json_patch::merge(live, &body),
                    None => drop(self.add(body)),
                }
            }
            Op::Create(body) => drop(self.add(body.clone())),
            Op::Patch(patch @ Value::Array(_)) => {
                let patch: json_patch::Patch = serde_json::from_value(patch.clone()).unwrap();
                json_patch::patch(self.objects.get_mut(key).unwrap(), &patch[1..]).unwrap();
            }
            Op::Patch(patch) => {
                json_patch::merge(self.objects.get_mut(key).unwrap(), patch);
                if patch["spec"]["replicas"] == 0 {
                    self.edit(
                        "ReplicaSet",
                        &format!("{}-1", key.name),
                        json!({"spec": {"replicas": 0}, "status": {"replicas": 0}}),
                    );
                }
            }
            Op::Delete { cascades, .. } => self.delete(key, *cascades),
            Op::PassOn => {
                self.edit(&key.kind, &key.name, json!({"metadata": {"labels": {marks::OWNER_NAME: "other"}}}))
            }
            Op::Disown { kind, owner } => self.disown(owner, |key| key.kind == kind.kind),
            Op::DeleteObjects { kind, namespace } => {
                self.objects.retain(|key, _| key.kind != kind.kind || !["", &key.namespace].contains(&&**namespace));
            }
            Op::Migrate { .. } | Op::MoveStorage { .. } => {}
        }
    }

    fn disown(&mut self, owner: &ObjectKey, is_known: impl Fn(&ObjectKey) -> bool) {
        for (_, live) in self.objects.iter_mut().filter(|(key, _)| is_known(key)) {
            if let Some(patch) = ownership::without_owners(std::slice::from_ref(owner), &metadata_of(live)) {
                json_patch::merge(live, &patch);
            }
        }
    }

    /// As Kubernetes does it, with a garbage collector that has yet to learn of the kind `Db`.
    fn delete(&mut self, key: &ObjectKey, cascades: bool) {
        let Some(gone) = self.objects.remove(key) else { return };
        let orphans = if key.kind == CRD { gone["metadata"]["finalizers"] == json!(["orphan"]) } else { !cascades };
        if orphans {
            self.disown(key, |key| key.kind != "Db");
        }
        let hangs_on_it = |(other, live): &(&ObjectKey, &Value)| {
            let is_its_object = key.kind == CRD && other.kind == "Db";
            is_its_object || ownership::without_owners(std::slice::from_ref(key), &metadata_of(live)).is_some()
        };
        for dependent in Vec::from_iter(self.objects.iter().filter(hangs_on_it).map(|(key, _)| key.clone())) {
            self.delete(&dependent, true);
        }
    }

    /// Applies these objects as a pending step does, or as a repair.
    pub fn apply(&mut self, objects: &[Value], is_stepping: bool, held_crds: &[String]) -> ChangeSet {
        let desired = &desired(objects);
        self.inventory.aim_at(desired.keys());
        let apply = Apply {
            watch: "",
            role_basis: &crate::decide::record::RoleBasis { version: desired.version.clone(), patches: String::new() },
            desired,
            is_stepping,
            held_crds,
            holders: &Holders::new(),
            safety: &Default::default(),
            except: &BTreeSet::new(),
        };
        self.pursue(&Goal::Apply(apply), || false).unwrap()
    }

    /// A whole step: its writes, and its pruning.
    pub fn step(&mut self, objects: &[Value]) {
        self.apply(objects, true, &[]);
        let stale = Vec::from_iter(self.inventory.stale().cloned());
        self.pursue(&Goal::Remove(&stale, Removal::Prune), || false).unwrap();
        self.inventory = Inventory::from(Vec::from_iter(self.inventory.wanted().cloned()));
    }

    pub fn uninstall(&mut self, removal: Removal, is_killed: impl FnMut() -> bool) -> Result<ChangeSet, Problem> {
        let keys = Vec::from_iter(self.inventory.keys().cloned());
        self.pursue(&Goal::Remove(&keys, removal), is_killed)
    }

    /// The checks of a step to these objects, under a spec with these fields.
    pub fn check(&self, objects: &[Value], mut spec: Value) -> Result<ChangeSet, Problem> {
        json_patch::merge(
            &mut spec,
            &json!({"namespace": "ops", "source": {"sourceType": "Catalog", "catalog": {"packageName": "db"}}}),
        );
        let spec: &ClusterExtensionSpec = &serde_json::from_value(spec).unwrap();
        let release = &Release {
            config: spec.inline_config().cloned(),
            ..Release::new("db.v1.1.0", "1.1.0".parse().unwrap(), "new")
        };
        let record = &Record { inventory: self.inventory.clone(), ..installed("1.0.0") };
        let secret = &ObjectKey::new("", "Secret", "ratline-system", "record");
        let step = Step {
            desired: &desired(objects),
            release,
            spec,
            record,
            holders: &Holders::new(),
            is_return: false,
            is_later: false,
            coming_namespaces: &[],
            leaves_helm: None,
            secret,
        };
        self.decide(&Goal::Step(step), true)
    }
}

pub const KEEP_DATA: Removal =
    Removal::KeepData { operator: Uninstalled { last_ran: None, watched: None }, may_rewrite: true };

pub fn lines(set: &ChangeSet) -> Vec<String> {
    set.shown().iter().map(|change| change.to_string().split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}
