//! Reads requirements from the properties of a bundle and of its catalog entry.

use std::collections::{BTreeSet, HashSet};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Need, Requirement};
use crate::decide::base::text;
use crate::decide::base::version::SkipRange;
use crate::decide::bundle::Bundle;
use crate::decide::fbc::{self, Gvk, Property};

const ENTRY: &str = "the catalog entry";

/// The requirements that cannot be evaluated, each with where it was declared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unsupported requirement: {}", text::list(.0.iter().map(|fault| text::printable(fault)), "; ", 20))]
pub struct Error(Vec<String>);

/// The requirements in a bundle's files and in its catalog entry, each once, without those it meets by itself.
pub fn collect(bundle: &Bundle, catalog_properties: &[Property]) -> Result<Vec<Requirement>, Error> {
    let kubernetes = bundle.min_kube_version().map(|version| Need::Kubernetes(version.clone()).into());
    let properties = bundle.properties().chain(catalog_properties.iter().map(|it| (ENTRY, it)));
    read(&Own { package: bundle.package(), apis: bundle.apis() }, kubernetes, properties)
}

/// The requirements that a catalog entry shows, without a pull of the bundle.
pub fn of_entry(package: &str, entry: &fbc::Bundle) -> Result<Vec<Requirement>, Error> {
    let kubernetes = entry.min_kubernetes.clone().map(|version| Need::Kubernetes(version).into());
    if entry.requires.is_empty() {
        return Ok(Vec::from_iter(kubernetes));
    }
    let own = Own { package, apis: entry.provides.iter().map(|api| Gvk::clone(api)).collect() };
    read(&own, kubernetes, entry.requires.iter().map(|it| (ENTRY, it)))
}

/// Each property comes with where it was declared.
fn read<'a>(
    own: &Own,
    kubernetes: Option<Requirement>,
    properties: impl Iterator<Item = (&'a str, &'a Property)>,
) -> Result<Vec<Requirement>, Error> {
    let mut found = Vec::from_iter(kubernetes);
    let mut faults = Vec::new();
    for (place, property) in properties {
        let read = match property.kind.as_str() {
            "olm.gvk.required" => api(&property.value).map(Requirement::from),
            "olm.package.required" => package(&property.value).map(Requirement::from),
            "olm.constraint" => constraint(&property.value),
            "olm.label.required" => {
                Err("a dependency on a label is not supported; name a package or an API".to_owned())
            }
            _ => continue,
        };
        match read {
            Ok(requirement) => own.leave_out(requirement, false).into_iter().for_each(|it| split(it, &mut found)),
            Err(cause) => faults.push(format!("{place}: {}: {}", property.kind, text::shorten(&cause, 500))),
        }
    }
    let mut seen: HashSet<Need> = HashSet::new();
    found.retain(|requirement| seen.insert(requirement.need.clone()));
    if faults.is_empty() { Ok(found) } else { Err(Error(faults)) }
}

/// Takes an outer `all` apart, so that the status names just the parts that are missing.
fn split(whole: Requirement, into: &mut Vec<Requirement>) {
    let Need::All(parts) = whole.need else { return into.push(whole) };
    for part in parts {
        split(Requirement { need: part.need, message: part.message.or_else(|| whole.message.clone()) }, into);
    }
}

/// What the bundle itself brings. Waiting for that, or for its absence, would never end.
struct Own<'a> {
    package: &'a str,
    apis: BTreeSet<Gvk>,
}

impl Own<'_> {
    /// `None` if nothing is left to wait for. Under an odd number of `not`s, `all` and `any` change roles.
    fn leave_out(&self, Requirement { need, message }: Requirement, negated: bool) -> Option<Requirement> {
        let rest = |parts: Vec<Requirement>, negated: bool, one_settles: bool| {
            let count = parts.len();
            let rest: Vec<Requirement> = parts.into_iter().filter_map(|part| self.leave_out(part, negated)).collect();
            (rest.len() == count || !(one_settles || rest.is_empty())).then_some(rest)
        };
        let need = match need {
            Need::Api(api) if self.apis.contains(&api) => return None,
            Need::Package { name, .. } if name == self.package => return None,
            Need::All(parts) => Need::All(rest(parts, negated, negated)?),
            Need::Any(parts) => Need::Any(rest(parts, negated, !negated)?),
            Need::Not(parts) => Need::Not(rest(parts, !negated, negated)?),
            other => other,
        };
        Some(Requirement { need, message })
    }
}

fn constraint(value: &Value) -> Result<Requirement, String> {
    let mut given =
        value.as_object().into_iter().flatten().filter(|(key, it)| *key != "failureMessage" && !it.is_null());
    let (Some((kind, body)), None) = (given.next(), given.next()) else {
        return Err("a constraint needs exactly one of package, gvk, all, any and not".to_owned());
    };
    let parts = || match body["constraints"].as_array().filter(|parts| !parts.is_empty()) {
        Some(parts) => parts.iter().map(constraint).collect::<Result<Vec<Requirement>, String>>(),
        None => Err(format!("{kind} needs a list of constraints")),
    };
    let need = match kind.as_str() {
        "gvk" => api(body)?,
        "package" => package(body)?,
        "all" => Need::All(parts()?),
        "any" => Need::Any(parts()?),
        "not" => Need::Not(parts()?),
        _ => return Err(format!("a {kind} constraint is not supported; use package, gvk, all, any or not")),
    };
    let message = value["failureMessage"].as_str().filter(|message| !message.is_empty());
    Ok(Requirement { need, message: message.map(|message| text::shorten(message, 500)) })
}

fn api(value: &Value) -> Result<Need, String> {
    let api: Gvk = typed(value)?;
    if api.version.is_empty() || api.kind.is_empty() {
        return Err(format!("{value} needs a version and a kind"));
    }
    Ok(Need::Api(api))
}

fn package(value: &Value) -> Result<Need, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Written {
        // OLM's own examples of constraints say `name`.
        #[serde(alias = "name")]
        package_name: String,
        version_range: String,
    }
    let Written { package_name: name, version_range: range }: Written = typed(value)?;
    range.parse::<SkipRange>().map_err(|error| format!("package {name}: {error}"))?;
    Ok(Need::Package { name, range })
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("{error} in {value}"))
}
