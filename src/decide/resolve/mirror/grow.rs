//! Adds a run's catalog to the one that a mirror has. No bundle is lost, and no entry unless the source has moved it to
//! another channel. Where the source speaks of a bundle or a channel, its present edges and deprecations count.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::trim::trim;
use crate::decide::base::object;
use crate::decide::fbc::{Package, PackageBuilder};

/// All three have one JSON document on each line. The `graph` is the source's channels and deprecations.
pub fn grow(earlier: &str, later: &str, graph: &str) -> Result<String, String> {
    let earlier = by_package(earlier)?;
    let later = by_package(later)?;
    let graph = by_package(graph)?;
    let mut grown = String::new();
    for name in BTreeSet::from_iter(earlier.keys().chain(later.keys())) {
        let [old, new, source] = [&earlier, &later, &graph].map(|all| all.get(name).map_or("", String::as_str));
        if old.is_empty() || old == new {
            grown += new;
        } else if new.is_empty() && (source.is_empty() || Parsed::of(name, source).is_err()) {
            // The source has dropped or broken a package that this run is not about.
            grown += old;
        } else {
            grown += &merge(name, old, new, source).map_err(|cause| format!("package {name}: {cause}"))?;
        }
    }
    Ok(grown)
}

/// The bundles' own images and their related ones, as a catalog lists them.
pub fn listed_images(lines: &str) -> Result<BTreeSet<String>, String> {
    let mut images = BTreeSet::new();
    for (name, lines) in by_package(lines)? {
        for bundle in Parsed::of(&name, &lines)?.package.bundles {
            images.extend(bundle.related_images.iter().chain([&bundle.image]).filter(|it| !it.is_empty()).cloned());
        }
    }
    Ok(images)
}

fn by_package(lines: &str) -> Result<BTreeMap<String, String>, String> {
    let mut packages: BTreeMap<String, String> = BTreeMap::new();
    for line in lines.lines() {
        let document: Value = serde_json::from_str(line).map_err(|error| error.to_string())?;
        let name = object::text(&document, if document["schema"] == "olm.package" { "/name" } else { "/package" });
        packages.entry(name.to_owned()).or_default().extend([line, "\n"]);
    }
    Ok(packages)
}

/// One package's documents, and what they make.
struct Parsed {
    documents: Vec<Value>,
    package: Package,
}

impl Parsed {
    fn of(name: &str, lines: &str) -> Result<Self, String> {
        let mut builder = PackageBuilder::new(name);
        let mut documents = Vec::new();
        for line in lines.lines() {
            builder.add(line.as_bytes()).map_err(|error| error.to_string())?;
            documents.push(serde_json::from_str(line).map_err(|error| error.to_string())?);
        }
        Ok(Self { documents, package: builder.finish().map_err(|error| error.to_string())? })
    }

    fn of_schema(&self, schema: &'static str) -> impl Iterator<Item = &Value> {
        self.documents.iter().filter(move |document| document["schema"] == schema)
    }

    fn notes(&self) -> impl Iterator<Item = &Value> {
        self.of_schema("olm.deprecations").flat_map(|document| object::items(document, "/entries"))
    }

    /// Whether this has the subject of a deprecation, and so says whether that is deprecated.
    fn knows_subject(&self, note: &Value) -> bool {
        let name = object::text(note, "/reference/name");
        match object::text(note, "/reference/schema") {
            "olm.bundle" => !self.package.channels_of(name).is_empty(),
            "olm.channel" => self.package.channels.contains_key(name),
            _ => true,
        }
    }
}

fn merge(name: &str, old: &str, new: &str, graph: &str) -> Result<String, String> {
    // A folder of an older release has no graph. Its catalog has the source's edges, but not every entry.
    let source = Parsed::of(name, if graph.is_empty() { new } else { graph })?;
    let old = Parsed::of(name, old)?;
    let new = Parsed::of(name, new)?;
    let documents = documents(&old, &new, &source);
    let mut whole = Parsed::of(name, &String::from_iter(documents.iter().map(|it| format!("{it}\n"))))?.package;
    whole.channels.clone_from(&source.package.channels);

    // Clusters may rely on any entry that either catalog has, and nothing records which they do.
    let mut relied_on = Vec::new();
    for (channel, held) in new.package.channels.iter().chain(&old.package.channels) {
        for entry in &held.entries {
            let homes = source.package.channels_of(&entry.name);
            let has_moved = !homes.is_empty() && !homes.contains(&channel.as_str());
            if has_moved && !graph.is_empty() && source.package.channels.contains_key(channel) {
                continue;
            }
            let entries = &mut whole.channels.entry(channel.clone()).or_default().entries;
            if entries.iter().all(|listed| listed.name != entry.name) {
                entries.push(entry.clone());
            }
            relied_on.push((channel.as_str(), &entry.name));
        }
    }
    let keeps_entries =
        |cut: &Package| relied_on.iter().all(|(channel, bundle)| cut.channels_of(bundle).contains(channel));
    // Another default channel could change where an upgrade ends, unless it lists everything or has served these bundles.
    let keeps_aims = |cut: &Package| {
        let lists_all = cut
            .default_channel
            .iter()
            .filter_map(|name| cut.channels.get(name))
            .any(|it| it.entries.len() == cut.bundles.len());
        let has_served =
            cut.default_channel == old.package.default_channel && cut.bundles.len() == old.package.bundles.len();
        cut.default_channel == whole.default_channel || lists_all || has_served
    };
    let serves = |cut: &Package| keeps_entries(cut) && keeps_aims(cut);
    let bundles = whole.bundles.iter().map(|bundle| bundle.name.clone()).collect();
    Ok(trim(&whole, &documents, &bundles, &serves).ok_or("it cannot be rewritten")?.0)
}

/// The merged package's documents. Their channels' entries are still to be replaced.
fn documents(old: &Parsed, new: &Parsed, source: &Parsed) -> Vec<Value> {
    let mut documents =
        Vec::from_iter(new.of_schema("olm.package").chain(old.of_schema("olm.package")).next().cloned());
    if let (Some(document), Some(channel)) = (documents.first_mut(), &source.package.default_channel) {
        object::set(document, &["defaultChannel"], channel.as_str());
    }
    documents.extend([old, new, source].into_iter().flat_map(|from| from.of_schema("olm.channel")).cloned());

    let mut bundles = Vec::from_iter(old.of_schema("olm.bundle"));
    for bundle in new.of_schema("olm.bundle") {
        match bundles.iter_mut().find(|held| held["name"] == bundle["name"]) {
            Some(held) => *held = bundle,
            None => bundles.push(bundle),
        }
    }
    documents.extend(bundles.into_iter().cloned());

    let mut notes = Vec::from_iter(source.notes());
    for note in new.notes().chain(old.notes()).filter(|note| !source.knows_subject(note)) {
        if notes.iter().all(|kept| kept["reference"] != note["reference"]) {
            notes.push(note);
        }
    }
    documents.push(json!({"schema": "olm.deprecations", "entries": notes}));
    documents
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::decide::resolve::mirror::Journey;
    use crate::decide::resolve::mirror::trim::tests::generate;
    use crate::decide::resolve::{Installed, Request, Source};

    fn lines(documents: &[Value]) -> String {
        let with_package = |document: &Value| {
            let mut document = document.clone();
            document["package"] = json!("op");
            format!("{document}\n")
        };
        documents.iter().map(with_package).collect()
    }

    /// A source with these entries in `stable` and in `fast`, and these bundles deprecated.
    fn source(stable: Value, fast: Value, deprecated: &[&str]) -> String {
        let notes = deprecated
            .iter()
            .map(|name| json!({"reference": {"schema": "olm.bundle", "name": name}, "message": "old"}));
        let mut documents = vec![
            json!({"schema": "olm.package", "name": "op", "defaultChannel": "stable"}),
            json!({"schema": "olm.channel", "name": "stable", "entries": stable}),
            json!({"schema": "olm.channel", "name": "fast", "entries": fast}),
            json!({"schema": "olm.deprecations", "entries": Vec::from_iter(notes)}),
        ];
        documents.extend(["1", "2", "3"].map(|name| {
            let properties = json!([{"type": "olm.package", "value": {"version": format!("{name}.0.0")}}]);
            json!({"schema": "olm.bundle", "name": name, "image": "a.test/op:1", "properties": properties})
        }));
        lines(&documents)
    }

    fn cut(source: &str, bundles: &[&str]) -> String {
        let Parsed { documents, package } = Parsed::of("op", source).unwrap();
        trim(&package, &documents, &bundles.iter().map(|it| it.to_string()).collect(), &|_| true).unwrap().0
    }

    /// Each entry as `CHANNEL:FROM>NAME`, with `!` if it is deprecated.
    fn summary(lines: &str) -> String {
        let package = Parsed::of("op", lines).unwrap().package;
        let mut entries = Vec::new();
        for (name, channel) in &package.channels {
            for entry in &channel.entries {
                let from = String::from_iter(entry.replaces.iter().chain(&entry.skips).map(String::as_str));
                let mark = if package.bundle(&entry.name).unwrap().deprecation.is_some() { "!" } else { "" };
                entries.push(format!("{name}:{from}>{}{mark}", entry.name));
            }
        }
        entries.sort();
        entries.join(" ")
    }

    #[test]
    fn the_source_wins_where_it_speaks_and_the_rest_stays() {
        let [one, two, three] =
            [json!({"name": "1"}), json!({"name": "2", "replaces": "1"}), json!({"name": "3", "replaces": "2"})];
        let earlier = cut(&source(json!([one, two]), json!([]), &["1"]), &["1", "2"]);
        let rewired = json!([one, {"name": "2"}, {"name": "3", "replaces": "2", "skips": ["1"]}]);
        for (now, expected) in [
            (source(json!([one, two, three]), json!([]), &["2"]), "stable:1>2! stable:2>3 stable:>1"),
            (source(json!([three]), json!([]), &[]), "stable:1>2 stable:2>3 stable:>1!"),
            (source(rewired, json!([]), &[]), "stable:21>3 stable:>1 stable:>2"),
            (source(json!([one, {"name": "3", "replaces": "1"}]), json!([two]), &[]), "fast:1>2 stable:1>3 stable:>1"),
        ] {
            assert_eq!(summary(&grow(&earlier, &cut(&now, &["3"]), &now).unwrap()), expected);
        }
        let deprecated = source(json!([one, two]), json!([]), &["2"]);
        assert_eq!(summary(&grow(&earlier, "", &deprecated).unwrap()), "stable:1>2! stable:>1");
        assert_eq!(grow(&earlier, "", ""), Ok(earlier));
    }

    #[test]
    fn after_several_runs_each_cluster_still_has_its_path_and_a_repeat_changes_nothing() {
        let mut rng = fastrand::Rng::with_seed(25);
        let mut judged = 0;
        for _ in 0..120 {
            let graph = lines(&generate(&mut rng));
            let Parsed { documents, package } = Parsed::of("op", &graph).unwrap();
            let sources = [Source { catalog: "x".to_owned(), priority: 0, package: Arc::new(package.clone()) }];
            let mut mirror = String::new();
            let mut journeys = Vec::new();
            for _ in 0..3 {
                let start = &package.bundles[rng.usize(..8)];
                let request = Request {
                    package: "op".to_owned(),
                    channels: ["a", "b", "c"].into_iter().filter(|_| rng.bool()).map(str::to_owned).collect(),
                    range: Some(format!("<1.{}.0", rng.usize(8..13)).parse().unwrap()),
                    installed: Some(Installed {
                        name: start.name.clone(),
                        version: start.version.clone(),
                        catalog: None,
                    }),
                    ..Request::default()
                };
                let Some(journey) = Journey::plan(request, &sources).filter(|it| !it.hops.is_empty()) else { continue };
                let bundles =
                    journey.hops.iter().map(|hop| &hop.bundle).chain([start]).map(|it| it.name.clone()).collect();
                let (later, _) = trim(&package, &documents, &bundles, &|it| journey.is_kept_by("x", it)).unwrap();
                mirror = grow(&mirror, &later, &graph).unwrap();
                assert_eq!(grow(&mirror, &later, &graph).unwrap(), mirror);
                journeys.push(journey);
                let grown = Parsed::of("op", &mirror).unwrap().package;
                for journey in &journeys {
                    assert!(journey.is_kept_by("x", &grown), "{:?}\n{graph}\n{mirror}", journey.request);
                    judged += 1;
                }
            }
        }
        assert!(judged > 200, "{judged}");
    }
}
