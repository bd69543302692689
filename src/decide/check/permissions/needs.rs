//! The rights that an account needs to install a bundle, and those that an upgrade gains.
//!
//! The API server lets an account write a role or a binding if it holds every right that this grants, or if it may
//! `escalate` or `bind` the role. We ask for the rights themselves, because either verb lets an account gain any right.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::{Value, json};

use super::rights::{Right, Rights, Rule};
use crate::decide::api::RbacSubject;
use crate::decide::base::object::{self, CRD, JOB, ObjectKey, RBAC, WORKLOADS};
use crate::decide::bundle::{self, WebhookService};
use crate::decide::check::crd::Crd;

/// To write a role or a binding, an account must also hold either all of `rights`, or `instead`.
#[derive(Debug)]
pub struct Grant {
    pub role: ObjectKey,
    /// `None` if they cannot be read from the bundle: the role is aggregated, or is not the bundle's.
    pub rights: Option<Rights>,
    /// Where the rights are granted; empty for everywhere.
    pub namespace: String,
    /// `escalate` or `bind`.
    pub instead: Right,
}

impl Grant {
    /// The rights themselves if they are known, and else the verb that stands in for them.
    fn into_needed(self) -> BTreeSet<Right> {
        self.rights.map_or_else(|| BTreeSet::from([self.instead]), |granted| granted.0)
    }
}

/// By group and kind, the resource names that cannot be guessed.
pub type Plurals = BTreeMap<(String, String), String>;

/// Those that the CRDs among `objects` declare.
pub fn plurals(objects: &[Value]) -> Plurals {
    let of_crd = |crd: &Value| {
        let [group, kind, plural] =
            ["/spec/group", "/spec/names/kind", "/spec/names/plural"].map(|at| object::text(crd, at).to_owned());
        ((group, kind), plural)
    };
    objects.iter().filter(|object| object["kind"] == CRD).map(of_crd).collect()
}

/// The rights to create, change and delete `objects`, and to prune `old`.
pub fn writes(objects: impl Iterator<Item = ObjectKey>, old: &[ObjectKey], plurals: &Plurals) -> Rights {
    let on = |key: &ObjectKey, verb: &str| match plurals.get(&(key.group.clone(), key.kind.clone())) {
        Some(plural) => Right { resource: plural.clone(), ..Right::on(key, verb) },
        None => Right::on(key, verb),
    };
    let mut rights: BTreeSet<Right> = BTreeSet::new();
    for key in objects {
        rights.extend([on(&key, "create").unnamed(), on(&key, "patch"), on(&key, "delete")]);
    }
    rights.extend(old.iter().map(|key| on(key, "delete")));
    let is_patched_first = |key: &&ObjectKey| key.kind == CRD || WORKLOADS.contains(&key.kind.as_str());
    rights.extend(old.iter().filter(is_patched_first).map(|key| on(key, "patch")));
    Rights(rights)
}

/// One grant for each role and each binding among `objects`, in their order.
pub fn grants(objects: &[Value]) -> Vec<Grant> {
    let rbac = objects.iter().map(|object| (ObjectKey::of(object), object)).filter(|(key, _)| key.group == RBAC);
    let by_key: HashMap<ObjectKey, &Value> = rbac.clone().collect();
    let grant = |(key, object): (ObjectKey, &Value)| {
        let (role, instead) = if key.kind.ends_with("Binding") {
            let kind = object::text(object, "/roleRef/kind");
            let namespace = if kind == "Role" { &key.namespace } else { "" };
            let role = ObjectKey::new(RBAC, kind, namespace, object::text(object, "/roleRef/name"));
            let bind = Right { namespace: key.namespace.clone(), ..Right::on(&role, "bind") };
            (role, bind)
        } else {
            (key.clone(), Right::on(&key, "escalate"))
        };
        let known = by_key.get(&role).filter(|role| role["aggregationRule"].is_null());
        let rights = known.map(|role| Rights::granted_by(object::items(role, "/rules"), &key.namespace));
        Grant { role, rights, namespace: key.namespace, instead }
    };
    rbac.map(grant).collect()
}

/// The namespaces in which the bindings among `objects` let someone watch this resource; "" stands for all.
pub fn watchable_in(objects: &[Value], group: &str, resource: &str) -> BTreeSet<String> {
    let allows = |Grant { role, rights, namespace, .. }: &Grant| {
        let group = Some(group.to_owned());
        let watch = Right {
            namespace: namespace.clone(),
            group,
            resource: resource.to_owned(),
            name: None,
            verb: "watch".to_owned(),
        };
        rights.as_ref().map_or(role.name == "cluster-admin", |rights| rights.covers(&watch))
    };
    grants(objects)
        .into_iter()
        .filter(|grant| grant.instead.verb == "bind" && allows(grant))
        .map(|grant| grant.namespace)
        .collect()
}

/// The least that an account needs to install `objects`, repair them, and remove them under any policy.
pub fn least(objects: &[Value], services: &[WebhookService], namespace: &str) -> Rights {
    let certificates = services.iter().map(|service| ObjectKey::new("", "Secret", namespace, &service.secret));
    let Rights(mut rights) = writes(objects.iter().map(ObjectKey::of).chain(certificates), &[], &plurals(objects));
    for grant in grants(objects) {
        rights.extend(grant.into_needed());
    }
    for crd in objects.iter().filter(|object| object["kind"] == CRD) {
        let custom = |verb: &str| Right {
            group: Some(object::text(crd, "/spec/group").to_owned()),
            resource: object::text(crd, "/spec/names/plural").to_owned(),
            verb: verb.to_owned(),
            ..Right::default()
        };
        rights.insert(custom("delete"));
        // Before its webhook goes, a CRD that is kept has its objects rewritten and its stored versions trimmed.
        if Crd(crd).converts() {
            let trim = Right::on(&ObjectKey::of(crd), "update");
            rights.extend([custom("update"), Right { resource: format!("{}/status", trim.resource), ..trim }]);
        }
    }
    Rights(rights)
}

/// What an account needs beside, if the extension has hooks.
pub fn for_hooks(namespace: &str) -> Rights {
    Rights([Right::on(&ObjectKey::new("batch", JOB, namespace, ""), "create").unnamed()].into())
}

/// What one subject gains.
#[derive(Debug, PartialEq, Serialize)]
pub struct Gain {
    /// `None` for roles that no binding names, or that are aggregated into others. Anyone may come to hold those.
    pub subject: Option<RbacSubject>,
    pub rules: Vec<Rule>,
}

/// What the roles and bindings of `after` give each subject beyond those of `before`, whatever they are named; and all
/// those gains together. A binding to a role that the bundle does not spell out shows as `bind` on that role.
pub fn gained(before: &[Value], after: &[Value]) -> (Vec<Gain>, Vec<Rule>) {
    let mut held = by_subject(before);
    let mut gains: Vec<Gain> = Vec::new();
    let mut all = Rights::default();
    for (subject, rights) in by_subject(after) {
        let new = rights.without(&held.remove(&subject).unwrap_or_default());
        if !new.0.is_empty() {
            gains.push(Gain { subject, rules: new.rules() });
            all.0.extend(new.0);
        }
    }
    (gains, all.rules())
}

fn by_subject(objects: &[Value]) -> BTreeMap<Option<RbacSubject>, Rights> {
    let rbac = objects.iter().filter(|object| object::group_version(object).0 == RBAC);
    let (bindings, roles): (Vec<_>, Vec<_>) =
        rbac.zip(grants(objects)).partition(|(_, grant)| grant.instead.verb == "bind");
    let bound: BTreeSet<ObjectKey> = bindings.iter().map(|(_, grant)| grant.role.clone()).collect();
    let mut held: BTreeMap<Option<RbacSubject>, Rights> = BTreeMap::new();
    for (role, grant) in roles {
        let mut labels = role["metadata"]["labels"].as_object().into_iter().flatten();
        if !bound.contains(&grant.role) || labels.any(|(key, _)| key.contains("aggregate-to")) {
            held.entry(None).or_default().0.extend(grant.rights.into_iter().flat_map(|rights| rights.0));
        }
    }
    for (binding, grant) in bindings {
        let rights = grant.into_needed();
        for subject in bundle::subjects_of(binding) {
            held.entry(Some(subject)).or_default().0.extend(rights.iter().cloned());
        }
    }
    held
}

/// A ServiceAccount, with the roles and bindings that give it `rights`.
pub fn manifests(rights: &Rights, namespace: &str, account: &str) -> Vec<Value> {
    let mut scopes: BTreeMap<String, Vec<Rule>> = BTreeMap::new();
    for mut rule in rights.rules() {
        scopes.entry(std::mem::take(&mut rule.namespace)).or_default().push(rule);
    }
    let api_version = format!("{RBAC}/v1");
    let name = format!("ratline:{namespace}:{account}");
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": namespace}}),
    ];
    for (scope, rules) in scopes {
        let (kind, metadata) = match scope.as_str() {
            "" => ("ClusterRole", json!({"name": name})),
            _ => ("Role", json!({"name": name, "namespace": scope})),
        };
        objects.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}));
        objects.push(json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
        }));
    }
    objects
}
