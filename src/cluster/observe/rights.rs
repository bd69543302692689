//! Asks the API server what an account may do, so that every right it lacks is named before the first write.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::cluster::write::{Own, Review};
use crate::cluster::{self, Cluster};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::check::permissions::{self, Grant, Right, Rights};

/// A review of rules needs a namespace. In one that cannot exist, only the cluster-wide rules hold.
const NOWHERE: &str = "-";

/// What `account`, a cluster that impersonates it, lacks to apply `objects` and to prune `old`, a rule a line.
/// `cluster` reads the roles that the objects bind but do not bring.
pub async fn missing(
    cluster: &Cluster,
    account: &Cluster,
    objects: &[Value],
    old: &[ObjectKey],
) -> Result<Vec<String>, cluster::Error> {
    let mut plurals = permissions::plurals(objects);
    for ObjectKey { group, kind, .. } in objects.iter().map(ObjectKey::of).chain(old.iter().cloned()) {
        if let Some(served) = cluster.kind(&group, &kind).await? {
            plurals.insert((group, kind), served.plural.clone());
        }
    }
    let writes = permissions::writes(objects.iter().map(ObjectKey::of), old, &plurals);
    let held: Held = Held::review(account, writes.0.iter().map(|right| right.namespace.as_str()).collect()).await?;
    let allowed = try_join_all(writes.0.iter().map(|right| held.allows(right))).await?;
    let mut lacking: Rights =
        Rights(writes.0.into_iter().zip(allowed).filter(|(_, yes)| !yes).map(|(r, _)| r).collect());
    for grant in permissions::grants(objects) {
        let is_covered = |rights: &Rights| rights.0.iter().all(|right| held.rules.covers(right));
        if grant.rights.as_ref().is_some_and(is_covered) || held.allows(&grant.instead).await? {
            continue;
        }
        match grant.rights {
            Some(rights) => lacking.0.extend(rights.without(&held.rules).0),
            None if grant.instead.verb == "bind"
                && live_rights(cluster, &grant).await?.as_ref().is_some_and(is_covered) => {}
            None => lacking.0.extend([grant.instead]),
        }
    }
    Ok(lacking.rules().iter().map(ToString::to_string).collect())
}

async fn live_rights(cluster: &Cluster, grant: &Grant) -> Result<Option<Rights>, cluster::Error> {
    let role: Option<Value> = cluster.get(&grant.role).await?;
    Ok(role.map(|role| Rights::granted_by(object::items(&role, "/rules"), &grant.namespace)))
}

struct Held<'a> {
    account: &'a Cluster,
    rules: Rights,
    /// An authorizer that cannot list its rules, such as a webhook, may allow more.
    incomplete: bool,
}

impl<'a> Held<'a> {
    async fn review(account: &'a Cluster, mut namespaces: BTreeSet<&str>) -> Result<Self, cluster::Error> {
        let mut held = Self { account, rules: Rights::default(), incomplete: false };
        namespaces.insert("");
        for namespace in namespaces {
            let spec = json!({"namespace": if namespace.is_empty() { NOWHERE } else { namespace }});
            let status = held.ask(Review::SelfSubjectRules, spec).await?;
            held.incomplete |= status["incomplete"] == true;
            held.rules.0.extend(Rights::granted_by(object::items(&status, "/resourceRules"), namespace).0);
            if namespace.is_empty() {
                held.rules.0.extend(Rights::granted_by(object::items(&status, "/nonResourceRules"), "").0);
            }
        }
        Ok(held)
    }

    async fn allows(&self, right: &Right) -> Result<bool, cluster::Error> {
        let covered = self.rules.covers(right);
        if covered || !self.incomplete {
            return Ok(covered);
        }
        let Right { namespace, group, resource, name, verb } = right;
        let attributes =
            json!({"namespace": namespace, "group": group, "resource": resource, "name": name, "verb": verb});
        Ok(self.ask(Review::SelfSubjectAccess, json!({"resourceAttributes": attributes})).await?["allowed"] == true)
    }

    async fn ask(&self, kind: Review, spec: Value) -> Result<Value, cluster::Error> {
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": format!("{kind:?}Review"), "spec": spec});
        let mut answer: Value = Own::Review(kind).on(self.account).create(&review).await?;
        Ok(answer.get_mut("status").map(Value::take).unwrap_or_default())
    }
}
