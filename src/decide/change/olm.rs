//! Ending OLM's hold on the objects that a record lists.
//!
//! Deleting OLM v0's ClusterServiceVersion is destructive in three ways, each of which is disarmed first: the garbage
//! collector takes what it owns, OLM deletes cluster-scoped objects by their `olm.owner` labels, and OLM switches off
//! the conversion of its CRDs.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::certificates::{ca_at, client_configs};
use super::claim;
use super::facts::{Facts, Halt, Listed, Listing, gather};
use super::goal::Context;
use super::set::{Action, Change, ChangeSet, Effect, Op, Rights, Write};
use crate::decide::api::marks;
use crate::decide::base::object::{self, CRD, ObjectKey, RBAC};
use crate::decide::bundle::certs::{self, Material};
use crate::decide::bundle::{OPERATOR_CONDITION, Phase, is_certificate_of};
use crate::decide::check::Problem;
use crate::decide::fleet::ownership::{self, annotation, label};
use crate::decide::record::{Origin, Record};

pub const GROUP: &str = "operators.coreos.com";
pub const CSV: &str = "ClusterServiceVersion";
/// The kinds through which OLM v1 gets webhook certificates.
pub const ISSUANCE: [(&str, &str); 2] = [("cert-manager.io", "Certificate"), ("cert-manager.io", "Issuer")];
/// Holds a deleted CSV, on which OLM no longer acts, until it is safe to let it go.
const FINALIZER: &str = "ratline/adopt";
/// What OLM v0 makes from a CSV, as opposed to what a bundle brings or an operator creates.
const GENERATED: [(&str, &str); 7] = [
    ("apps", "Deployment"),
    (RBAC, "Role"),
    (RBAC, "RoleBinding"),
    (RBAC, "ClusterRole"),
    (RBAC, "ClusterRoleBinding"),
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"),
];

/// The key of one of OLM v0's own objects.
pub fn key(kind: &str, namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(GROUP, kind, namespace, name)
}

/// Whether the ClusterServiceVersion of this name is among an object's owners.
pub fn owns(csv: &str, metadata: &ObjectMeta) -> bool {
    metadata.owner_references.iter().flatten().any(|owner| owner.kind == CSV && owner.name == csv)
}

/// Where to find what OLM v0 has generated from a CSV.
pub fn generated(csv: &ObjectKey) -> [Listing; 7] {
    let labels = format!("olm.owner={},olm.owner.namespace={}", csv.name, csv.namespace);
    GENERATED.map(|(group, kind)| Listing { labels: labels.clone(), ..Listing::of(group, kind, "") })
}

/// Where to find the CSVs that [`check_settled`] needs.
pub fn neighbours(csv: &ObjectKey) -> Listing {
    Listing { parts: &["/spec/replaces"], ..Listing::of(GROUP, CSV, &csv.namespace) }
}

/// Fails if OLM v0 is between two versions, of which the CSV is one.
pub fn check_settled(csv: &ObjectKey, replaces: Option<&str>, neighbours: &[Listed]) -> Result<(), Problem> {
    let is_adjacent = |other: &&Listed| {
        let is_copy = label(&other.metadata, "olm.copiedFrom").is_some();
        !is_copy && (other.parts["spec"]["replaces"] == *csv.name || Some(other.key.name.as_str()) == replaces)
    };
    let Some(other) = neighbours.iter().find(is_adjacent) else { return Ok(()) };
    let advice = "Let it finish, or delete the one that has failed";
    Err(Problem::fault(format!("OLM v0 is upgrading: {csv} stands beside {}. {advice}", other.key.name)))
}

/// The `spec` of a new OperatorCondition that says what this one does. Older operators write into the status.
pub fn statements(condition: &Value) -> Value {
    let [overrides, own, older] =
        ["/spec/overrides", "/spec/conditions", "/status/conditions"].map(|list| object::items(condition, list));
    json!({"overrides": overrides, "conditions": if own.is_empty() { older } else { own }})
}

/// Whether an object that the bundle renders was made by the OLM that the record is being taken over from.
pub(super) fn has_made(key: &ObjectKey, live: &ObjectMeta, record: &Record) -> bool {
    match &record.taking_over {
        _ if ownership::extension(live).is_some() => false,
        None => false,
        Some(Origin::OlmV0 { csv, .. }) => is_made_for(csv, key, live),
        // OLM v1 has made it, or the issuer of its certificates.
        Some(Origin::OlmV1) => {
            let certificate = ObjectKey::new(ISSUANCE[0].0, ISSUANCE[0].1, &key.namespace, &key.name);
            let issuers = ["cert-manager.io/certificate-name", "service.beta.openshift.io/originating-service-name"];
            let is_issued =
                record.inventory.get(&certificate).is_some() || issuers.iter().any(|it| annotation(live, it).is_some());
            record.inventory.get(key).is_some() || (key.kind == "Secret" && is_issued)
        }
    }
}

/// Whether OLM v0 made an object, and made it for no other CSV.
fn is_made_for(csv: &str, key: &ObjectKey, live: &ObjectMeta) -> bool {
    let is_mark = |name: &String| {
        name == "olm.managed" || name.starts_with("olm.opgroup.") || name.starts_with("operators.coreos.com/")
    };
    let of_other_csv = live.owner_references.iter().flatten().any(|owner| owner.kind == CSV && owner.name != csv);
    let is_csvs = label(live, "olm.owner.kind").is_none_or(|kind| kind == CSV);
    match label(live, "olm.owner") {
        Some(owner) if is_csvs => owner == csv,
        _ if of_other_csv => false,
        _ if key.kind == CRD => annotation(live, "meta.helm.sh/release-name").is_none(),
        _ => owns(csv, live) || live.labels.iter().flatten().any(|(name, _)| is_mark(name)),
    }
}

pub(super) fn changes(namespace: &str, origin: &Origin, context: &Context, facts: &Facts) -> Result<ChangeSet, Halt> {
    let mut set = ChangeSet::default();
    let has_to_wait = match origin {
        Origin::OlmV0 { subscription, csv, condition_spec } => {
            let csv = &key(CSV, namespace, csv);
            // Without the Subscription, OLM begins no upgrade.
            set.then(awaited(delete_olms(&[key("Subscription", namespace, subscription)], Rights::Own, facts)?))
                || check_settled(csv, None, facts.list(neighbours(csv))?).map(|()| false)?
                || set.then(claims(|key| key.namespace.is_empty() && key.kind != CRD, context, facts)?)
                || set.then(Vec::from_iter(retire(csv, facts)?))
                || set.then(Vec::from_iter(keep_condition(csv, condition_spec.as_deref(), context, facts)?))
                || set.then(awaited(claims(|_| true, context, facts)?))
                || set.then(sweep(csv, context, facts)?)
        }
        Origin::OlmV1 => {
            set.then(awaited(claims(|_| true, context, facts)?)) || set.then(end_issuance(context, facts)?)
        }
    };
    if !has_to_wait {
        set.then(hand_over_trust(context, facts)?);
    }
    Ok(set)
}

/// What follows these changes is decided only once they have been made.
fn awaited(changes: Vec<Change>) -> Vec<Change> {
    let wait =
        |change: Change| Change { effect: Effect::Unfinished(format!("{} keeps changing", change.key)), ..change };
    changes.into_iter().map(wait).collect()
}

/// Deletes objects that only OLM's own machinery hangs on, such as InstallPlans, which go with them.
fn delete_olms(keys: &[ObjectKey], rights: Rights, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let delete = |key: &ObjectKey| {
        let uid =
            facts.metadata(key)?.filter(|live| live.deletion_timestamp.is_none()).and_then(|live| live.uid.clone());
        let write = uid.map(|uid| Write::new(key, Op::delete(uid, key.group != RBAC)).by(rights));
        Ok(write.map(|write| Change::new(Action::Delete, key, Effect::Done).writing([write])))
    };
    Ok(gather(keys.iter().map(delete))?.into_iter().flatten().collect())
}

fn claims(selected: fn(&ObjectKey) -> bool, context: &Context, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let extension = context.owner.extension;
    let claim = |key: &ObjectKey| {
        let Some(live) = facts.metadata(key)? else { return Ok(None) };
        let is_doomed = key.kind != CRD && context.inventory.get(key).is_some_and(|item| item.stale);
        let is_settled = match ownership::extension(live) {
            // An object that is about to be pruned needs only our labels. If it has them it is not patched, so the
            // account needs no right to do that.
            Some(owner) => owner != extension || is_doomed,
            None => annotation(live, marks::KEPT_FOR).is_some(),
        };
        let patch = if is_settled { None } else { claim::patch(&key.kind, live, extension) };
        Ok(patch.map(|patch| Change::new(Action::Take, key, Effect::Done).writing([Write::patch(key, patch)])))
    };
    Ok(gather(context.inventory.keys().filter(|key| selected(key)).map(claim))?.into_iter().flatten().collect())
}

/// The next write that ends the CSV, whose cluster-scoped objects must have lost OLM's labels.
fn retire(csv: &ObjectKey, facts: &Facts) -> Result<Option<Change>, Halt> {
    let Some(live) = facts.object(csv)? else { return Ok(None) };
    let change = Change::unfinished(Action::Delete, csv, format!("waiting for the finalizers of {csv}"));
    let mut finalizers = Vec::from_iter(object::items(live, "/metadata/finalizers").iter().filter_map(Value::as_str));
    let mut patch = json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}});
    match (finalizers.contains(&FINALIZER), live["metadata"]["deletionTimestamp"].is_string()) {
        (false, false) => finalizers.push(FINALIZER),
        (true, false) => {
            let orphaning = Op::delete(object::text(live, "/metadata/uid"), false);
            return Ok(Some(change.writing([Write::new(csv, orphaning).by(Rights::Own)])));
        }
        // OLM cleans up by the last stored CSV, and the write that drops the last finalizer is not stored. So the
        // webhooks are removed in a write of their own.
        (true, true) if !live["spec"]["webhookdefinitions"].is_null() => {
            object::set(&mut patch, &["spec", "webhookdefinitions"], Value::Null);
        }
        (true, true) => finalizers.retain(|name| *name != FINALIZER && *name != "operators.coreos.com/csv-cleanup"),
        (false, true) => return Ok(Some(change)),
    }
    object::set(&mut patch, &["metadata", "finalizers"], finalizers);
    Ok(Some(change.writing([Write::patch(csv, patch).by(Rights::Own)])))
}

/// Replaces OLM's OperatorCondition with one that says the same. OLM makes the CSV its owner again for as long as that
/// exists, so the garbage collector may have taken it, or be about to. Only OLM's lists `serviceAccounts`.
fn keep_condition(
    csv: &ObjectKey,
    condition_spec: Option<&Value>,
    context: &Context,
    facts: &Facts,
) -> Result<Option<Change>, Halt> {
    let key = key(OPERATOR_CONDITION, &csv.namespace, &csv.name);
    if context.inventory.get(&key).is_none() {
        return Ok(None);
    }
    let live = facts.object(&key)?;
    let is_replaced = live.is_some_and(|live| live["spec"]["serviceAccounts"].is_null());
    let (Some(spec), false) = (live.map(statements).or(condition_spec.cloned()), is_replaced) else { return Ok(None) };
    let labels = json!({marks::OWNER_KIND: "ClusterExtension", marks::OWNER_NAME: context.owner.extension});
    let metadata = json!({"namespace": key.namespace, "name": key.name, "labels": labels});
    let condition = json!({"apiVersion": format!("{GROUP}/v2"), "kind": key.kind, "metadata": metadata, "spec": spec});
    let delete = live.map(|live| Op::delete(object::text(live, "/metadata/uid"), true));
    let writes = delete.into_iter().chain([Op::Create(condition)]).map(|op| Write::new(&key, op).by(Rights::Own));
    Ok(Some(Change::unfinished(Action::Recreate, &key, format!("{key} keeps changing")).writing(writes)))
}

/// Deletes OLM's notes on the operator, and any role or webhook configuration that it made anew on missing its own.
fn sweep(csv: &ObjectKey, context: &Context, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let operator = format!("{}.{}", context.owner.package, csv.namespace);
    let notes = [key(OPERATOR_CONDITION, &csv.namespace, &csv.name), key("Operator", "", &operator)];
    let remade =
        facts.list_all(generated(csv))?.into_iter().map(|it| it.key.clone()).filter(|it| it.namespace.is_empty());
    let leftovers = remade.chain(notes.into_iter().filter(|key| context.inventory.get(key).is_none()));
    delete_olms(&Vec::from_iter(leftovers), Rights::Own, facts)
}

/// These go before pruning does. Otherwise cert-manager could overwrite a certificate of ours.
fn end_issuance(context: &Context, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let issuers = context.inventory.keys().filter(|key| ISSUANCE.contains(&(&key.group, &key.kind)));
    let own = |key: &ObjectKey| {
        Ok((facts.metadata(key)?.and_then(ownership::extension) == Some(context.owner.extension)).then(|| key.clone()))
    };
    delete_olms(&Vec::from_iter(gather(issuers.map(own))?.into_iter().flatten()), Rights::Account, facts)
}

/// Leaves each client with a CA bundle that ratline may maintain: the one in the Service's Secret, or none. Any other
/// would be taken for the operator's own. Certificates that can be read stay in use, so no call fails meanwhile.
fn hand_over_trust(context: &Context, facts: &Facts) -> Result<Vec<Change>, Halt> {
    let wanted = || context.inventory.wanted().map(|item| &item.key);
    let update = |key: &ObjectKey, patch: Value| {
        Change::new(Action::Update, key, Effect::Done).writing([Write::patch(key, patch)])
    };
    let (mut changes, mut trusted) = (Vec::new(), Vec::new());
    for key in wanted().filter(|key| key.kind == "Secret" && key.name.ends_with("-cert")) {
        // A Secret without data has no certificate, and gets a new one.
        let data =
            facts.object(key)?.and_then(|secret| BTreeMap::<String, ByteString>::deserialize(&secret["data"]).ok());
        let mut data = data.unwrap_or_default();
        // In spite of its name, OLM v0's key holds the CA's certificate.
        if let (Some(ca), false) = (data.get("olmCAKey").cloned(), data.contains_key("ca.crt")) {
            changes.push(update(key, json!({"data": {"ca.crt": ca}})));
            data.insert("ca.crt".to_owned(), ca);
        }
        trusted.push((key, Material::read(&data).map(|material| material.trusted).unwrap_or_default()));
    }
    let clients =
        wanted().filter(|key| !trusted.is_empty() && (key.kind == CRD || Phase::of(&key.kind) == Phase::Webhooks));
    for live in gather(clients.map(|key| facts.object(key)))?.into_iter().flatten() {
        let is_foreign = |at: &String| {
            let [namespace, service, ca] = ["service/namespace", "service/name", "caBundle"]
                .map(|field| object::text(live, &format!("{at}/{field}")));
            let own = trusted
                .iter()
                .find(|(secret, _)| secret.namespace == namespace && is_certificate_of(&secret.name, service));
            !ca.is_empty() && own.is_some_and(|(_, own)| !certs::may_replace(&ca_at(live, at), own))
        };
        let patch = Vec::from_iter(
            client_configs(live).filter(is_foreign).map(|at| json!({"op": "remove", "path": at + "/caBundle"})),
        );
        changes.extend((!patch.is_empty()).then(|| update(&ObjectKey::of(live), patch.into())));
    }
    Ok(changes)
}
