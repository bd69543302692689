//! RBAC rules as sets of single rights, which can be compared, and those sets as rules again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::decide::base::object::{self, ObjectKey};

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
    pub(super) fn on(key: &ObjectKey, verb: &str) -> Self {
        Self {
            namespace: key.namespace.clone(),
            group: Some(key.group.clone()),
            resource: plural(&key.kind),
            name: Some(key.name.clone()),
            verb: verb.to_owned(),
        }
    }

    /// A request to create names no object, so RBAC cannot narrow it to one.
    pub(super) fn unnamed(self) -> Self {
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

/// The resource name of a kind. The guess is right for every kind that ratline knows.
fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind == "endpoints" => kind,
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

    /// The rights that `held` does not cover.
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
        f.write_str(&crate::decide::base::text::printable(&line))
    }
}
