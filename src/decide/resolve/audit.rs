//! The faults in a package that its author should hear of.
//!
//! An error leaves some user without a way forward. A warning is a likely slip that resolving gets around.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::graph::{Axis, Graph};
use crate::decide::base::reference::Reference;
use crate::decide::base::version::{self, SkipRange, Version};
use crate::decide::base::{object, text};
use crate::decide::fbc::{Bundle, Channel, Entry, Package};

const MOST_LISTED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    Malformed,
    InvalidImage,
    WrongPackage,
    InvalidRequirement,
    DanglingEntry,
    Cycle,
    NoWayToHead,
    SelfHoldingSkipRange,
    InvalidSkipRange,
    DownwardEdge,
    DanglingReplaces,
    Duplicate,
    Unlisted,
    NoDefaultChannel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub fault: Fault,
    pub package: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    pub message: String,
}

impl Finding {
    pub fn new(fault: Fault, package: &str, channel: Option<&str>, message: String) -> Self {
        let severity = match fault {
            Fault::Malformed
            | Fault::InvalidImage
            | Fault::WrongPackage
            | Fault::InvalidRequirement
            | Fault::DanglingEntry
            | Fault::Cycle
            | Fault::NoWayToHead => Severity::Error,
            Fault::SelfHoldingSkipRange
            | Fault::InvalidSkipRange
            | Fault::DownwardEdge
            | Fault::DanglingReplaces
            | Fault::Duplicate
            | Fault::Unlisted
            | Fault::NoDefaultChannel => Severity::Warning,
        };
        Self { severity, fault, package: package.to_owned(), channel: channel.map(str::to_owned), message }
    }
}

pub fn audit(package: &Package) -> Vec<Finding> {
    let whole = of_package(package).into_iter().map(|found| (None, found));
    let channels = package.channels.iter().flat_map(|(name, channel)| {
        let found =
            of_entries(package, channel).into_iter().chain(cycles(channel)).chain(of_graph(package, name, channel));
        found.map(|found| (Some(name.as_str()), found))
    });
    whole
        .chain(channels)
        .map(|(channel, (fault, message))| Finding::new(fault, &package.name, channel, message))
        .collect()
}

fn of_package(package: &Package) -> Vec<(Fault, String)> {
    let mut found: Vec<(Fault, String)> = Vec::new();
    found.extend(package.unusable.iter().map(|(name, fault)| (Fault::Malformed, format!("{name} {fault}"))));
    found.extend(
        package.duplicates.iter().map(|what| (Fault::Duplicate, format!("{what} is defined again; the last counts"))),
    );
    match &package.default_channel {
        Some(name) if package.channels.contains_key(name) => {}
        Some(name) => found.push((Fault::NoDefaultChannel, format!("the default channel {name:?} does not exist"))),
        None => found.push((Fault::NoDefaultChannel, "no default channel is named".to_owned())),
    }
    let listed: HashSet<&String> =
        package.channels.values().flat_map(|channel| &channel.entries).map(|entry| &entry.name).collect();
    for bundle in &package.bundles {
        if bundle.image.is_empty() {
            found.push((Fault::Malformed, format!("{} has no image", bundle.name)));
        }
        found.extend(of_bundle(bundle));
        if !listed.contains(&bundle.name) {
            found.push((Fault::Unlisted, format!("{} is in no channel", bundle.name)));
        }
    }
    for twins in package.bundles.chunk_by(|a, b| version::compare(&a.version, &b.version).is_eq()) {
        if let [first, _, ..] = twins {
            let names = text::list(twins.iter().rev().map(|bundle| &bundle.name), ", ", MOST_LISTED);
            found.push((Fault::Duplicate, format!("{names} all have version {}", first.version)));
        }
    }
    found
}

fn of_bundle(bundle: &Bundle) -> Vec<(Fault, String)> {
    let images = BTreeSet::from_iter([&bundle.image].into_iter().chain(&bundle.related_images));
    let images = images.into_iter().filter(|image| !image.is_empty()).filter_map(|image| {
        let cause = image.parse::<Reference>().err()?;
        let image = text::shorten(image, 300);
        Some((Fault::InvalidImage, format!("{} names the image {image:?}, which is invalid: {cause}", bundle.name)))
    });
    let ranges = bundle.requires.iter().flat_map(|property| required_ranges(&property.value)).filter_map(|range| {
        let cause = range.as_str().unwrap_or_default().parse::<SkipRange>().err()?;
        Some((Fault::InvalidRequirement, format!("a requirement of {} cannot be met: {cause}", bundle.name)))
    });
    images.chain(ranges).collect()
}

/// The range of each package that a requirement names, however deep in a constraint.
fn required_ranges(value: &Value) -> Vec<&Value> {
    match value {
        Value::Object(fields) if fields.contains_key("packageName") || fields.contains_key("versionRange") => {
            vec![&value["versionRange"]]
        }
        Value::Object(fields) => fields.values().flat_map(required_ranges).collect(),
        Value::Array(items) => items.iter().flat_map(required_ranges).collect(),
        _ => Vec::new(),
    }
}

/// A finding if this `olm.bundle` document, which is filed under `package`, says that it is of another.
pub fn misfiled(package: &str, document: &Value) -> Option<Finding> {
    let properties = object::items(document, "/properties").iter().filter(|property| property["type"] == "olm.package");
    let mut named = properties.filter_map(|property| property["value"]["packageName"].as_str());
    let other = named.find(|named| *named != package)?;
    let message = format!("{} is a bundle of another package, {other:?}", object::text(document, "/name"));
    Some(Finding::new(Fault::WrongPackage, package, None, message))
}

fn of_entries(package: &Package, channel: &Channel) -> Vec<(Fault, String)> {
    let version_of = |name: &str| -> Option<&Version> { package.bundle(name).map(|bundle| &bundle.version) };
    let lowest =
        channel.entries.iter().filter_map(|entry| version_of(&entry.name)).min_by(|a, b| version::compare(a, b));
    let mut found: Vec<(Fault, String)> = Vec::new();
    for Entry { name, replaces, skip_range, .. } in &channel.entries {
        let Some(own) = version_of(name) else {
            if !package.unusable.contains_key(name) {
                found.push((Fault::DanglingEntry, format!("entry {name} is dangling: there is no such bundle")));
            }
            continue;
        };
        match skip_range {
            Some(Ok(range)) if range.matches(own) => found.push((
                Fault::SelfHoldingSkipRange,
                format!("the skipRange \"{range}\" of {name} holds its own version"),
            )),
            Some(Err(error)) => {
                found.push((Fault::InvalidSkipRange, format!("the skipRange of {name} is ignored: {error}")))
            }
            _ => {}
        }
        // Pruning a channel leaves its lowest entry naming what has gone, which is how its users still get out.
        if let Some(gone) = replaces.as_ref().filter(|name| version_of(name).is_none() && Some(own) != lowest) {
            found.push((Fault::DanglingReplaces, format!("{name} replaces {gone}, which is not in the catalog")));
        }
    }
    found
}

/// Cycles of `replaces` and `skips`, none sharing an entry with another. One through a skipRange shows as a downward edge.
fn cycles(channel: &Channel) -> Vec<(Fault, String)> {
    let mut unvisited: HashMap<&str, Vec<&String>> = HashMap::new();
    for entry in &channel.entries {
        unvisited.entry(&entry.name).or_default().extend(entry.skips.iter().chain(&entry.replaces));
    }
    let mut found: Vec<(Fault, String)> = Vec::new();
    let mut trail: Vec<(&str, Vec<&String>)> = Vec::new();
    let mut depths: HashMap<&str, usize> = HashMap::new();
    // The search starts from an imagined entry that names all the others.
    let mut roots: Vec<&String> = channel.entries.iter().rev().map(|entry| &entry.name).collect();
    loop {
        let Some(name) = trail.last_mut().map_or(&mut roots, |(_, older)| older).pop() else {
            match trail.pop() {
                Some((done, _)) => _ = depths.remove(done),
                None => return found,
            }
            continue;
        };
        if let Some(&depth) = depths.get(name.as_str()) {
            let names: Vec<&str> = trail.drain(depth..).rev().map(|(name, _)| name).collect();
            names.iter().for_each(|name| _ = depths.remove(name));
            found.push((Fault::Cycle, format!("cycle: {name} -> {}", text::list(names, " -> ", MOST_LISTED))));
        } else if let Some(older) = unvisited.remove(name.as_str()) {
            depths.insert(name, trail.len());
            trail.push((name, older));
        }
    }
}

fn of_graph(package: &Package, name: &String, channel: &Channel) -> Vec<(Fault, String)> {
    let members = channel.entries.iter().filter_map(|entry| package.bundle(&entry.name));
    let axis = Axis::of(members.map(|bundle: &Arc<Bundle>| (bundle.name.as_str(), &bundle.version)));
    // The head as authors mean it: what no other entry names. That is not always the highest version.
    let named: HashSet<&str> = channel
        .entries
        .iter()
        .flat_map(|entry| entry.skips.iter().chain(&entry.replaces).filter(|older| **older != entry.name))
        .map(String::as_str)
        .collect();
    let unnamed = axis.names.iter().rposition(|name| !named.contains(name));
    let Some(head) = unnamed.or(axis.names.len().checked_sub(1)) else { return Vec::new() };
    let graph = Graph::new(&axis, package, std::slice::from_ref(name));
    let mut found: Vec<(Fault, String)> = Vec::new();

    for (at, node) in graph.nodes.iter().enumerate() {
        let highest = node.from.iter().map(|(span, _)| span.end - 1).max();
        if let Some(from) = highest.filter(|&from| axis.below(from) > at) {
            let message = format!("an edge points down from {} to {}", axis.names[from], axis.names[at]);
            found.push((Fault::DownwardEdge, message));
        }
    }

    let is_head = |at: usize| -> bool { version::compare(axis.versions[at], axis.versions[head]).is_eq() };
    let routes = graph.routes(|_| true, |at| is_head(at).then_some(0));
    // A direct edge down is a way too, for a user who pins the head.
    let stranded: Vec<usize> =
        (0..routes.len()).filter(|&at| routes[at].is_none() && graph.edge(at, head).is_none()).collect();
    if !stranded.is_empty() {
        let versions = text::list(stranded.iter().rev().map(|&at| axis.versions[at]), ", ", MOST_LISTED);
        found.push((Fault::NoWayToHead, format!("no way to the head, {}, from {versions}", axis.versions[head])));
    }
    found
}
