//! Random graphs, with cycles, downward edges and deprecations, against a model that tries every path.

use std::cmp::Reverse;

use fastrand::Rng;

use super::*;

const VERSIONS: [&str; 9] = ["1.0.0", "1.0.0+2", "1.1.0", "1.2.0", "2.0.0-rc.1", "2.0.0", "2.1.0", "3.0.0", "3.1.0"];

fn any(rng: &mut Rng) -> &'static str {
    rng.choice(VERSIONS).unwrap()
}

fn any_source(rng: &mut Rng, catalog: &str, versions: &[&str]) -> Source {
    let mut channel = |name: &str| {
        let mut text = format!("{name}:");
        for (at, version) in versions.iter().enumerate() {
            let near = versions[at.saturating_sub(rng.usize(1..3))];
            let parts = [
                (70, format!(" r={near}")),
                (20, format!(" s={}", any(rng))),
                (10, " deprecated".to_owned()),
                (15, format!(" [>={} <={} !={}]", any(rng), any(rng), any(rng))),
            ];
            let entry: String =
                parts.into_iter().filter(|(odds, _)| rng.u8(..100) < *odds).map(|part| part.1).collect();
            if rng.u8(..10) < 7 {
                text += &format!("{version}{entry};");
            }
        }
        text
    };
    let channels = [channel("a"), channel("b")];
    source(catalog, rng.i32(0..2), &[&channels[0], &channels[1]])
}

fn any_settings(rng: &mut Rng) -> String {
    let (a, b) = (any(rng), any(rng));
    let ranges =
        [String::new(), format!("to {a}"), format!("to <={a}"), format!("to >={a} !={b}"), format!("to !={a}")];
    format!("from {} x; {}; {}", any(rng), rng.choice(ranges).unwrap(), rng.choice(["", "in a", "in a b"]).unwrap())
}

/// The rules of `docs/resolving.md` for one catalog, with no regard for time.
fn model(request: &Request, package: &Package, start: &str, first: bool) -> Option<Vec<String>> {
    let version = |name: &str| version_of(&name["op.v".len()..]);
    let order = |name: &str| VERSIONS.iter().position(|known| version_of(known) == version(name));
    let deprecated = |name: &str| package.bundle_deprecation(name).is_some();
    let entries = || package.selected(&request.channels).flat_map(|(_, channel)| &channel.entries);
    let successors = |from: &str| -> Vec<String> {
        let leads = |entry: &&Entry| {
            entry.replaces.iter().chain(&entry.skips).any(|name| name == from)
                || matches!(&entry.skip_range, Some(Ok(range)) if range.matches(&version(from)))
        };
        entries().filter(leads).map(|entry| entry.name.clone()).filter(|name| name != from).collect()
    };
    let listed = entries().any(|entry| entry.name == start);
    if !request.channels.is_empty() && !listed && successors(start).is_empty() {
        return None;
    }
    let switched = first && !listed && package.bundle(start).is_some();
    let in_range = |name: &str| request.allows(&version(name));

    let mut paths = vec![vec![start.to_owned()]];
    let mut done = 0;
    while let Some(path) = paths.get(done).cloned() {
        let last = path.last().unwrap();
        let onward = successors(last).into_iter().filter(|to| order(to) > order(last) && !request.avoids(&version(to)));
        paths.extend(onward.map(|to| [&path[..], &[to]].concat()));
        done += 1;
    }
    paths.retain(|path| in_range(path.last().unwrap()) && !(switched && path.len() == 1));
    let best = paths.into_iter().min_by_key(|path| {
        let last = path.last().unwrap();
        let heights: Vec<_> = path.iter().map(|name| order(name)).collect();
        (
            request.channels.is_empty() && !package.channels_of(last).contains(&"a"),
            deprecated(last),
            Reverse(order(last)),
            path.len(),
            path.iter().filter(|n| deprecated(n)).count(),
            Reverse(heights),
        )
    });
    if let Some(path) = best {
        return Some(path[1..].to_vec());
    }
    let lower = successors(start).into_iter().filter(|to| order(to) < order(start) && in_range(to));
    match lower.max_by_key(|to| (!deprecated(to), order(to))) {
        Some(to) => Some([vec![to.clone()], model(request, package, &to, false)?].concat()),
        None => in_range(start).then(Vec::new),
    }
}

#[test]
fn one_catalog_resolves_as_the_model_does() {
    let mut rng = Rng::with_seed(3);
    let (mut long, mut down, mut refused) = (0, 0, 0);
    for _ in 0..400 {
        let sources = [any_source(&mut rng, "x", &VERSIONS)];
        for _ in 0..10 {
            let request = request(&any_settings(&mut rng));
            let start = request.installed.as_ref().unwrap();
            let hops = walk(&request, &sources).ok().map(|path| path.hops);
            let names = hops.as_ref().map(|hops| hops.iter().map(|hop| hop.bundle.name.clone()).collect());
            assert_eq!(names, model(&request, &sources[0].package, &start.name, true), "{request:?} {sources:#?}");
            long += usize::from(hops.as_ref().is_some_and(|hops| hops.len() > 2));
            down += hops.iter().flatten().filter(|hop| hop.bundle.version < start.version).count();
            refused += usize::from(hops.is_none());
        }
    }
    assert!(long > 50 && down > 50 && refused > 50, "the cases are too tame: {long} {down} {refused}");
}

#[test]
fn with_several_catalogs_and_approval_a_walk_is_as_announced_and_never_goes_down_unasked() {
    let mut rng = Rng::with_seed(4);
    let mut crossings = 0;
    for _ in 0..400 {
        let twins = ["1.0.0@b", "1.1.0", "1.2.0", "1.2.0@b", "2.0.0", "2.1.0@b", "3.0.0"];
        let sources = [
            any_source(&mut rng, "x", &VERSIONS),
            any_source(&mut rng, "y", &VERSIONS[3..]),
            any_source(&mut rng, "z", &twins),
        ];
        for _ in 0..10 {
            let approval = [String::new(), "approve".to_owned(), format!("approve {}", any(&mut rng))];
            let certified = rng.choice(["", "", "", "certified"]).unwrap();
            let request =
                request(&format!("{}; {}; {certified}", any_settings(&mut rng), rng.choice(approval).unwrap()));
            let start = request.installed.as_ref().unwrap();
            let Ok(path) = walk(&request, &sources) else { continue };
            let versions: Vec<_> = path.hops.iter().map(|hop| &hop.bundle.version).collect();
            let context = || format!("{request:?} {sources:#?}");

            assert!(versions.is_sorted_by(|a, b| version::compare(a, b).is_lt()), "{}", context());
            assert!(
                versions.iter().all(|version| request.approves(version) && !request.avoids(version)),
                "{}",
                context()
            );
            let end = versions.last().copied().unwrap_or(&start.version);
            assert!(request.allows(end) || path.awaiting_approval.is_some(), "{}", context());
            if !request.self_certified
                && versions.first().is_some_and(|first| version::compare(first, &start.version).is_le())
            {
                let homes: Vec<_> = sources.iter().flat_map(|source| source.package.channels_of(&start.name)).collect();
                let switched = request.channels == ["a"] && homes.contains(&"b") && !homes.contains(&"a");
                assert!(switched || !request.allows(&start.version), "{}", context());
            }
            assert_eq!(outlook(&request, &sources).reason == OutlookReason::Upgrading, !versions.is_empty());
            crossings += usize::from(path.hops.iter().any(|hop| hop.catalog != path.catalog));
        }
    }
    assert!(crossings > 10, "too few paths changed catalog: {crossings}");
}
