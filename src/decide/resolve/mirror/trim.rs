//! Cuts a package down to some of its bundles. Documents stay untyped, so every field that is kept is unchanged.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::place::Heading;
use crate::decide::base::object;
use crate::decide::fbc::{Bundle, Package, PackageBuilder};
use crate::decide::resolve::audit::{self, Fault};

/// The label that names a catalog's folder in its image.
pub const CATALOG_LABEL: &str = "operators.operatorframework.io.index.configs.v1";

/// A catalog for the mirror.
pub struct Trimmed {
    pub heading: Heading,
    /// One JSON document on each line.
    pub lines: String,
    /// In the same form, the source's channels and deprecations, for all its packages. A mirror may hold any of them.
    pub graph: String,
}

/// The documents of `package` for just these `bundles`, and the package that they make.
///
/// Without the bundles between them, two entries of a channel may have no way from one to the other, which `check`
/// calls an error. The first remedy that still `serves` the extensions is taken: to leave the channel out, to leave its
/// lower entries out, or to give those a channel each. No edge is ever added.
///
/// If the default channel is left out, the one with the highest bundle takes its place. An upgrade that names no channel
/// aims for the default one, so where that would not serve, the package goes on naming the channel that it lacks.
pub fn trim(
    package: &Package,
    documents: &[Value],
    bundles: &BTreeSet<String>,
    serves: &dyn Fn(&Package) -> bool,
) -> Option<(String, Package)> {
    let mut listed = Listed::new();
    for (name, channel) in &package.channels {
        let kept = channel.entries.iter().filter(|entry| bundles.contains(&entry.name));
        listed.extend(kept.map(|entry| ((name, &entry.name), name.clone())));
    }
    let cut = |listed: &Listed<'_>| {
        let with_default = |channel| assemble(package, documents, bundles, listed, channel);
        if listed.values().any(|channel| Some(channel) == package.default_channel.as_ref()) {
            return with_default(None);
        }
        let rank = |bundle: &String| package.bundles.iter().position(|it| it.name == *bundle);
        let highest = listed.iter().rev().max_by_key(|((_, bundle), _)| rank(bundle)).map(|(_, channel)| channel);
        with_default(highest).filter(|(_, trimmed)| serves(trimmed)).or_else(|| with_default(None))
    };
    let is_faulty = |trimmed: &Package, channel: &String| {
        audit::audit(trimmed).iter().any(|it| it.fault == Fault::NoWayToHead && it.channel.as_ref() == Some(channel))
    };
    let mut best = cut(&listed)?;
    for channel in package.channels.keys() {
        let rising = || package.bundles.iter().filter(|bundle| bundles.contains(&bundle.name));
        let remedies = [Remedy::DropChannel].into_iter().chain(rising().map(|bundle| Remedy::Drop(bundle)));
        for remedy in remedies.chain(rising().map(|bundle| Remedy::SetApart(bundle))) {
            if !is_faulty(&best.1, channel) {
                break;
            }
            let mut other = listed.clone();
            match remedy {
                Remedy::DropChannel => other.retain(|(name, _), _| *name != channel),
                Remedy::Drop(bundle) => _ = other.remove(&(channel, &bundle.name)),
                Remedy::SetApart(bundle) => {
                    other
                        .entry((channel, &bundle.name))
                        .and_modify(|name| *name = format!("{name}-{}", bundle.version));
                }
            }
            let loses_bundle = listed.keys().any(|(_, bundle)| other.keys().all(|(_, kept)| kept != bundle));
            let names_lost_channel = |trimmed: &Package| !has_default(trimmed) && has_default(&best.1);
            let is_sound = |trimmed: &Package| !loses_bundle && !names_lost_channel(trimmed) && serves(trimmed);
            if let Some(mended) = cut(&other).filter(|(_, trimmed)| is_sound(trimmed)) {
                listed = other;
                best = mended;
            }
        }
    }
    Some(best)
}

fn has_default(package: &Package) -> bool {
    package.default_channel.as_ref().is_some_and(|name| package.channels.contains_key(name))
}

enum Remedy<'a> {
    DropChannel,
    Drop(&'a Bundle),
    SetApart(&'a Bundle),
}

/// For each entry that is kept, by its channel and its bundle: the channel that lists it now.
type Listed<'a> = BTreeMap<(&'a String, &'a String), String>;

/// `None` if the documents do not make a package, which the caller reports.
fn assemble(
    package: &Package,
    documents: &[Value],
    bundles: &BTreeSet<String>,
    listed: &Listed<'_>,
    new_default: Option<&String>,
) -> Option<(String, Package)> {
    let channels = BTreeSet::from_iter(listed.values());
    let has_channel = |name: &Value| channels.iter().any(|channel| name == *channel);
    let has_bundle = |name: &Value| name.as_str().is_some_and(|name| bundles.contains(name));
    let of_schema = |schema: &'static str| documents.iter().filter(move |document| document["schema"] == schema);
    let mut kept = Vec::from_iter(of_schema("olm.package").cloned());
    if let Some(channel) = new_default {
        kept.iter_mut().for_each(|document| document["defaultChannel"] = json!(channel));
    }
    for name in &channels {
        let original = of_schema("olm.channel").rfind(|document| document["name"] == **name).cloned();
        let mut channel =
            original.unwrap_or_else(|| json!({"schema": "olm.channel", "package": package.name, "name": name}));
        channel["entries"] = entries(package, name, listed);
        kept.push(channel);
    }
    kept.extend(of_schema("olm.bundle").filter(|document| has_bundle(&document["name"])).cloned());
    for document in of_schema("olm.deprecations") {
        let notes = Vec::from_iter(object::items(document, "/entries").iter().filter(|note| {
            let Value::Object(about) = &note["reference"] else { return false };
            about.get("name").is_none_or(|name| name == "" || has_channel(name) || has_bundle(name))
        }));
        if !notes.is_empty() {
            kept.push(json!({"schema": "olm.deprecations", "package": package.name, "entries": notes}));
        }
    }
    let (mut builder, mut lines) = (PackageBuilder::new(&package.name), String::new());
    for line in kept.iter().map(|document| format!("{document}\n")) {
        builder.add(line.as_bytes()).ok()?;
        lines += &line;
    }
    Some((lines, builder.finish().ok()?))
}

/// Every edge stays, also one from a bundle that is left out, since a cluster may run that. A `replaces` of such a
/// bundle becomes one of the `skips`, which is the same edge but may name what is not there.
fn entries(package: &Package, channel: &str, listed: &Listed<'_>) -> Value {
    let is_here = |from: &String, bundle: &String| listed.get(&(from, bundle)).is_some_and(|name| name == channel);
    let all =
        package.channels.iter().flat_map(|(name, channel)| channel.entries.iter().map(move |entry| (name, entry)));
    let written = all.filter(|(from, entry)| is_here(from, &entry.name)).map(|(from, entry)| {
        let (replaces, gone): (Vec<_>, Vec<_>) = entry.replaces.iter().partition(|older| is_here(from, older));
        let skips = Vec::from_iter(entry.skips.iter().chain(gone.into_iter().filter(|it| !entry.skips.contains(it))));
        let range = entry.skip_range.iter().flatten().next();
        let fields = [
            Some(("name", json!(entry.name))),
            replaces.first().map(|older| ("replaces", json!(older))),
            (!skips.is_empty()).then(|| ("skips", json!(skips))),
            range.map(|range| ("skipRange", json!(range.to_string()))),
        ];
        Value::from_iter(fields.into_iter().flatten())
    });
    written.collect()
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::decide::resolve::mirror::Journey;
    use crate::decide::resolve::{Installed, Request, Source};

    /// Three channels that are each sound, over twelve versions, with edges of every kind.
    pub fn generate(rng: &mut fastrand::Rng) -> Vec<Value> {
        let name = |minor: &usize| format!("op.v1.{minor}.0");
        let mut documents = vec![json!({"schema": "olm.package", "name": "op", "defaultChannel": "c", "icon": "kept"})];
        for channel in ["a", "b", "c"] {
            let members = Vec::from_iter((0..12).filter(|minor| *minor == 5 || rng.bool()));
            let entries = members.iter().enumerate().map(|(at, minor)| {
                let skips = Vec::from_iter(members[..at].iter().filter(|_| rng.u8(..6) == 0).map(name));
                let range = (rng.u8(..5) == 0).then(|| format!(">=1.{}.0 <1.{minor}.0", rng.usize(..=*minor)));
                json!({"name": name(minor), "replaces": members[..at].last().map(name), "skips": skips, "skipRange": range})
            });
            documents.push(json!({"schema": "olm.channel", "name": channel, "entries": Vec::from_iter(entries)}));
        }
        documents.extend((0..12).map(|minor| {
            let properties = json!([{"type": "olm.package", "value": {"version": format!("1.{minor}.0")}}]);
            json!({"schema": "olm.bundle", "name": name(&minor), "image": "a.test/op:1", "properties": properties})
        }));
        documents
    }

    #[test]
    fn a_trimmed_package_has_just_the_path_gives_it_again_and_strands_nobody() {
        let (mut rng, mut judged) = (fastrand::Rng::with_seed(16), 0);
        for _ in 0..400 {
            let (documents, mut builder) = (generate(&mut rng), PackageBuilder::new("op"));
            documents.iter().for_each(|document| builder.add(document.to_string().as_bytes()).unwrap());
            let package = Arc::new(builder.finish().unwrap());
            let start = &package.bundles[rng.usize(..8)];
            let request = Request {
                package: "op".to_owned(),
                channels: ["a", "b", "c"].into_iter().filter(|_| rng.bool()).map(str::to_owned).collect(),
                installed: Some(Installed { name: start.name.clone(), version: start.version.clone(), catalog: None }),
                ..Request::default()
            };
            let source = Source { catalog: "x".to_owned(), priority: 0, package: package.clone() };
            let Some(journey) = Journey::plan(request, &[source]).filter(|it| !it.hops.is_empty()) else { continue };
            let bundles = journey.hops.iter().map(|hop| &hop.bundle).chain([start]).map(|it| it.name.clone()).collect();
            let (lines, trimmed) = trim(&package, &documents, &bundles, &|it| journey.is_kept_by("x", it)).unwrap();
            assert!(journey.is_kept_by("x", &trimmed) && lines.contains(r#""icon":"kept""#), "{lines}");
            assert_eq!(BTreeSet::from_iter(trimmed.bundles.iter().map(|it| it.name.clone())), bundles);
            let errors =
                Vec::from_iter(audit::audit(&trimmed).into_iter().filter(|it| it.severity == audit::Severity::Error));
            // A path that leaves a channel and comes back to it can be mended only if the extension names no channels.
            let channels = &journey.request.channels;
            assert!(errors.is_empty() || channels.len() > 1, "{channels:?}: {errors:?}\n{lines}");
            judged += 1;
        }
        assert!(judged > 200, "{judged}");
    }
}
