//! RBAC as sets of single rights: what an installing account needs, what it holds, and what an upgrade gains.
//!
//! The API server lets an account write a role or a binding if it holds every right that this grants, or else may
//! `escalate` or `bind` the role. The first is what we ask for, since either verb is a way to any right at all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::crd::Crd;
use crate::bundle::WebhookService;
use crate::object::{self, CRD, ObjectKey, RBAC};

/// One verb on one resource, or on one URL.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// Empty for the whole cluster.
    pub namespace: String,
    /// `None` if `resource` is a non-resource URL.
    pub group: Option<String>,
    pub resource: String,
    /// `None` for every name.
    pub name: Option<String>,
    pub verb: String,
}

impl Right {
    fn on(key: &ObjectKey, verb: &str) -> Self {
        Self {
            namespace: key.namespace.clone(),
            group: Some(key.group.clone()),
            resource: plural(&key.kind),
            name: Some(key.name.clone()),
            verb: verb.to_owned(),
        }
    }

    /// A request to create names no object, so RBAC cannot narrow it to one.
    fn unnamed(self) -> Self {
        Self { name: None, ..self }
    }

    /// Every right that implies this one, itself included.
    fn widenings(&self) -> Vec<Self> {
        let mut resources = vec![self.resource.clone(), "*".to_owned()];
        match (&self.group, self.resource.split_once('/')) {
            (None, _) => resources.extend(
                self.resource
                    .char_indices()
                    .filter_map(|(at, c)| Some(format!("{}*", self.resource.get(..at + c.len_utf8())?))),
            ),
            (Some(_), Some((_, subresource))) => resources.push(format!("*/{subresource}")),
            (Some(_), None) => {}
        }
        let mut all: Vec<Self> = resources.into_iter().map(|resource| Self { resource, ..self.clone() }).collect();
        let widen: [fn(&mut Self) -> bool; 4] = [
            |right| !std::mem::take(&mut right.namespace).is_empty(),
            |right| right.name.take().is_some(),
            |right| std::mem::replace(&mut right.verb, "*".to_owned()) != "*",
            |right| right.group.as_mut().is_some_and(|group| std::mem::replace(group, "*".to_owned()) != "*"),
        ];
        for widen in widen {
            let wider: Vec<Self> =
                all.iter().cloned().filter_map(|mut right| widen(&mut right).then_some(right)).collect();
            all.extend(wider);
        }
        all
    }
}

/// The resource of a kind that a bundle may hold.
fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights(pub BTreeSet<Right>);

impl Rights {
    /// What a list of PolicyRules grants in a namespace or, if that is empty, everywhere.
    pub fn granted_by(rules: &[Value], namespace: &str) -> Self {
        let mut rights: BTreeSet<Right> = BTreeSet::new();
        for rule in rules {
            let each = |field: &str| object::items(rule, field).iter().filter_map(Value::as_str).map(str::to_owned);
            let mut names: Vec<Option<String>> = each("/resourceNames").map(Some).collect();
            if names.is_empty() {
                names.push(None);
            }
            for verb in each("/verbs") {
                let base = Right { verb, ..Right::default() };
                rights.extend(each("/nonResourceURLs").map(|resource| Right { resource, ..base.clone() }));
                for (group, resource) in
                    each("/apiGroups").flat_map(|g| each("/resources").map(move |r| (g.clone(), r)))
                {
                    let base = Right { namespace: namespace.to_owned(), group: Some(group), resource, ..base.clone() };
                    rights.extend(names.iter().map(|name| Right { name: name.clone(), ..base.clone() }));
                }
            }
        }
        Self(rights)
    }

    pub fn covers(&self, right: &Right) -> bool {
        self.0.contains(right) || right.widenings().iter().any(|wider| self.0.contains(wider))
    }

    /// These rights, but for those that `held` covers.
    pub fn without(mut self, held: &Self) -> Self {
        self.0.retain(|right| !held.covers(right));
        self
    }

    /// The same rights in few rules, none of which repeats another.
    pub fn rules(&self) -> Vec<Rule> {
        let is_implied = |right: &Right| right.widenings().iter().any(|wider| wider != right && self.0.contains(wider));
        let mut rules: Vec<Rule> = self.0.iter().filter(|right| !is_implied(right)).map(Rule::from).collect();
        let fields: [fn(&mut Rule) -> &mut Vec<String>; 4] =
            [|r| &mut r.verbs, |r| &mut r.resource_names, |r| &mut r.resources, |r| &mut r.urls];
        for field in fields {
            // An empty list means "any name", or "another kind of rule": it merges with no other.
            let mut merged: BTreeMap<(Rule, bool), Vec<String>> = BTreeMap::new();
            for mut rule in rules {
                let values = std::mem::take(field(&mut rule));
                merged.entry((rule, values.is_empty())).or_default().extend(values);
            }
            let fill = |((mut rule, _), values): ((Rule, bool), Vec<String>)| {
                *field(&mut rule) = values;
                rule
            };
            rules = merged.into_iter().map(fill).collect();
        }
        rules.sort();
        rules
    }
}

/// A PolicyRule, and where it holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    urls: Vec<String>,
    verbs: Vec<String>,
}

impl From<&Right> for Rule {
    fn from(right: &Right) -> Self {
        let Right { namespace, group, resource, name, verb } = right.clone();
        let (resources, urls): (Vec<String>, Vec<String>) = [resource].into_iter().partition(|_| group.is_some());
        Self {
            namespace,
            api_groups: Vec::from_iter(group),
            resources,
            resource_names: Vec::from_iter(name),
            urls,
            verbs: vec![verb],
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix: String =
            self.api_groups.iter().filter(|g| !g.is_empty()).map(|group| format!(".{group}")).collect();
        let targets: Vec<String> =
            self.resources.iter().chain(&self.urls).map(|target| format!("{target}{suffix}")).collect();
        let mut line = format!("{} on {}", self.verbs.join(", "), targets.join(", "));
        if !self.resource_names.is_empty() {
            line = format!("{line} named {}", self.resource_names.join(", "));
        }
        if !self.namespace.is_empty() {
            line = format!("{line} in namespace {}", self.namespace);
        }
        f.write_str(&crate::text::printable(&line))
    }
}

/// What writing one role or binding takes beyond the write itself: the rights that it grants, or else one verb.
#[derive(Debug)]
pub struct Grant {
    pub role: ObjectKey,
    /// `None` if the bundle does not tell: the role is aggregated, or is not the bundle's.
    pub rights: Option<Rights>,
    /// Where the rights are granted; empty for everywhere.
    pub namespace: String,
    /// `escalate` or `bind`.
    pub instead: Right,
}

/// The rights to create, change and delete `objects`, and to prune `old`.
pub fn writes(objects: impl Iterator<Item = ObjectKey>, old: &[ObjectKey]) -> Rights {
    let mut rights: BTreeSet<Right> = BTreeSet::new();
    for key in objects {
        rights.extend([Right::on(&key, "create").unnamed(), Right::on(&key, "patch"), Right::on(&key, "delete")]);
    }
    rights.extend(old.iter().map(|key| Right::on(key, "delete")));
    rights.extend(old.iter().filter(|key| key.kind == CRD).map(|key| Right::on(key, "patch")));
    Rights(rights)
}

/// One grant for each role and each binding among `objects`.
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

/// The least that an account needs to install `objects`, repair them, and remove them under any policy.
pub fn least(objects: &[Value], services: &[WebhookService], namespace: &str) -> Rights {
    let certificates = services.iter().map(|service| ObjectKey::new("", "Secret", namespace, &service.secret));
    let Rights(mut rights) = writes(objects.iter().map(ObjectKey::of).chain(certificates), &[]);
    for grant in grants(objects) {
        rights.extend(grant.rights.map_or_else(|| BTreeSet::from([grant.instead]), |granted| granted.0));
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

/// What the roles and bindings of `after` grant beyond those of `before`, whatever they are named. A binding to a
/// role that the bundle does not spell out shows as `bind` on that role.
pub fn gained(before: &[Value], after: &[Value]) -> Vec<Rule> {
    let granted = |objects: &[Value]| {
        let (bindings, mut roles): (Vec<Grant>, Vec<Grant>) =
            grants(objects).into_iter().partition(|grant| grant.instead.verb == "bind");
        // A bound role holds where it is bound. One that is not may still reach users, by aggregation.
        let bound: BTreeSet<&ObjectKey> = bindings.iter().map(|binding| &binding.role).collect();
        roles.retain(|role| !bound.contains(&role.role) && role.rights.is_some());
        let rights = |grant: Grant| grant.rights.map_or_else(|| BTreeSet::from([grant.instead]), |granted| granted.0);
        Rights(bindings.into_iter().chain(roles).flat_map(rights).collect())
    };
    granted(after).without(&granted(before)).rules()
}

/// A ServiceAccount, with the roles and bindings that give it `rights`.
pub fn manifests(rights: &Rights, namespace: &str, account: &str) -> Vec<Value> {
    let mut scopes: BTreeMap<String, Vec<Rule>> = BTreeMap::new();
    for mut rule in rights.rules() {
        scopes.entry(std::mem::take(&mut rule.namespace)).or_default().push(rule);
    }
    let (api_version, name) = (format!("{RBAC}/v1"), format!("ratline:{namespace}:{account}"));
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

#[cfg(test)]
mod tests;
