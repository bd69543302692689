//! The parsers that were written by hand, fed mutated input and judged by an oracle each.
//!
//! As tests they run a fixed number of inputs from a fixed seed. `hack/fuzz` sets `FUZZ_SECONDS` and `FUZZ_SEED`.

use std::io::BufRead;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use fastrand::Rng;
use ratline::decide::base::limits::Limits;
use ratline::decide::base::version::{Range, SkipRange, Version};
use ratline::registry::catalog::scan::{Scanner, Stop};
use ratline::registry::catalog::{Catalog, Filter};
use ratline::registry::image::Reference;
use regex::Regex;
use serde::de::IgnoredAny;
use serde_json::Value;

const QUICK_RUNS: u64 = 5_000;
const POOL: usize = 500;

/// `check` says whether the parser accepted an input. Those that it did are mutated further, so inputs stay close to
/// the edge of the grammar.
fn fuzz(target: &str, seeds: &[&str], tokens: &str, mut check: impl FnMut(&[u8]) -> bool) {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (seconds, seed) = (setting("FUZZ_SECONDS"), setting("FUZZ_SEED").unwrap_or(1));
    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
    let tokens: Vec<_> = tokens.split('¦').collect();
    let mut pool: Vec<Vec<u8>> = seeds.iter().cycle().take(POOL).map(|seed| seed.as_bytes().to_vec()).collect();
    let (mut runs, mut accepted) = (0, 0);
    while seconds.map_or(runs < QUICK_RUNS, |seconds| start.elapsed().as_secs() < seconds) {
        let mut input = pool[rng.usize(..POOL)].clone();
        for _ in 0..rng.usize(1..=3) {
            let other = &pool[rng.usize(..POOL)];
            mutate(&mut rng, &mut input, other, &tokens);
        }
        let verdict = catch_unwind(AssertUnwindSafe(|| check(&input)));
        runs += 1;
        if verdict.unwrap_or_else(|_| panic!("{target}, seed {seed}, failed on \"{}\"", input.escape_ascii())) {
            accepted += 1;
            if input.len() < 600 {
                pool[rng.usize(seeds.len() * 20..POOL)] = input;
            }
        }
    }
    println!("{target}: {runs} inputs, {accepted} accepted, seed {seed}");
    assert!(accepted > runs / 100 && accepted < runs, "the inputs miss the edge of the grammar");
}

fn mutate(rng: &mut Rng, input: &mut Vec<u8>, other: &[u8], tokens: &[&str]) {
    let mut span = |length: usize, most: usize| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.usize(..=most))
    };
    let (removed, borrowed) = (span(input.len(), 4), span(other.len(), 40));
    let removed = if rng.bool() { removed } else { removed.start..removed.start };
    let inserted = match rng.u8(..8) {
        0 => vec![rng.u8(..)],
        1 => Vec::new(),
        2 | 3 => other[borrowed].to_vec(),
        _ => tokens[rng.usize(..tokens.len())].as_bytes().to_vec(),
    };
    input.splice(removed, inserted);
}

#[test]
fn ranges() {
    let seeds = [">=1.0.0 <2.0.0", "~1.2, !=1.2.3", "^0.2.x || 1.2.3-rc.1", "1.0.0 - 2", ">1.x || =1.2.3+7"];
    let tokens = "0¦1¦2¦.¦x¦*¦ ¦,¦ || ¦>¦<¦=¦!¦~¦^¦v¦-rc.1¦+2¦ - ¦18446744073709551615¦18446744073709551616¦é";
    let versions = ["0.0.0", "0.2.5", "1.0.0", "1.2.3-rc.1", "1.2.3", "2.0.0", "18446744073709551615.0.0"];
    let versions = versions.map(|text| [text, &format!("{text}+9")].map(|text| text.parse::<Version>().unwrap()));
    let extra = Version::new(2, 0, 0);
    fuzz("ranges", &seeds, tokens, |input| {
        let text = String::from_utf8_lossy(input);
        let (range, skip_range) = (text.parse::<Range>().ok(), text.parse::<SkipRange>().ok());
        // In either dialect a release is ignored, and one more alternative adds just what it matches.
        let widened = format!("=2.0.0 || {text}");
        let (wider, wider_skip) = (widened.parse::<Range>().ok(), widened.parse::<SkipRange>().ok());
        for [version, release] in &versions {
            if let Some(range) = &range {
                assert_eq!(range.matches(version), range.matches(release));
                assert!(!(range.matches(version) && range.excludes(version)));
                let expected = range.matches(version) || *version == extra;
                assert!(wider.as_ref().is_none_or(|wider| wider.matches(version) == expected));
            }
            if let Some(range) = &skip_range {
                assert_eq!(range.matches(version), range.matches(release));
                let expected = range.matches(version) || *version == extra;
                assert!(wider_skip.as_ref().is_none_or(|wider| wider.matches(version) == expected));
            }
        }
        if let Some(range) = &range {
            assert_eq!(range.to_string(), text);
            assert!(range.exact().is_none_or(|version| range.matches(&version)));
        }
        range.is_some() || skip_range.is_some()
    });
}

/// The oracle is the grammar of the distribution project, as a regular expression.
#[test]
fn references() {
    let (label, part) = ("[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?", "[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*");
    let (host, tag) = (format!(r"{label}(\.{label})*|\[[0-9a-fA-F:.]+\]"), "[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}");
    let digest = "sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}";
    let grammar = Regex::new(&format!("^(({host})(:[0-9]+)?/)?{part}(/{part})*(:{tag})?(@({digest}))?$")).unwrap();
    // What the grammar allows and no registry has: a long name or port, a bad address, a host with an underscore.
    let unreal = Regex::new(r"^.{240}|:[0-9]{5,}/|\[|^[^/]*_[^/]*/").unwrap();
    let pinned = format!("quay.io/a/b:v1@sha256:{}", "0f".repeat(32));
    let seeds = ["busybox", "localhost:5000/a_b/c--d:1.0", "[::1]:80/x", "index.docker.io/a.b", &pinned];
    fuzz("references", &seeds, "a¦Z¦0¦/¦.¦..¦:¦@¦-¦_¦?¦#¦%2f¦ ¦\n¦docker.io/¦:65536¦é", |input| {
        let text = String::from_utf8_lossy(input);
        let Ok(reference) = text.parse::<Reference>() else {
            assert!(!grammar.is_match(&text) || unreal.is_match(&text));
            return false;
        };
        assert!(grammar.is_match(&text));
        assert_eq!(reference.to_string().parse(), Ok(reference));
        true
    });
}

/// The oracle is serde_json for one document, and the reader of whole files for a catalog.
#[test]
fn fbc() {
    let seeds = [
        r#"{"schema":"olm.package","name":"p","defaultChannel":"s"} {"schema":"olm.channel","package":"p","entries":[{"name":"a","skips":[]}]}"#,
        r#"{"schema":"olm.bundle","package":"p","properties":[{"value":{"b":1,"a":[]},"type":"olm.csv.metadata"},{"type":"olm.package","value":{"version":"1.0.0"}}]}"#,
        "{\n        \"z\": [-0.5e+3, true, null, {\"b\": {}, \"\\u0061\": \"é\\n\\ud83d\\ude00\", \"a\": false}],\r\n\t\"name\": \"\"\n}",
        "---\nschema: olm.package\nname: p\n---\nschema: olm.channel\npackage: p\nentries:\n- name: a\n  note: |\n    text\n",
    ];
    let tokens =
        "{¦}¦[¦]¦\"¦,¦:¦\\¦\\u00¦\"a\":1,¦\"Name\":\"n\",¦\"name\":0,¦{\"b\":0,\"a\":0}¦0¦-¦.¦e¦null¦ ¦\n¦\n---\n¦é";
    let (mut scanner, dir, mut turn) = (Scanner::default(), tempfile::tempdir().unwrap(), 0);
    fuzz("fbc", &seeds, tokens, |input| {
        turn += 1;
        if turn % 16 == 0 {
            check_catalog(&dir.path().join("catalog"), input);
        }
        check_document(&mut scanner, input)
    });
}

fn check_document(scanner: &mut Scanner, input: &[u8]) -> bool {
    let mut stream = serde_json::Deserializer::from_slice(input).into_iter::<IgnoredAny>();
    let well_formed = matches!(stream.next(), Some(Ok(_))) && input.trim_ascii_start().starts_with(b"{");
    let length = match scanner.scan(input, 100) {
        Ok(length) => length,
        Err(Stop::NotAString(_) | Stop::KeysCollide) => {
            assert!(well_formed);
            return false;
        }
        Err(stop) => {
            assert!(!well_formed || stop == Stop::Depth(100), "{stop}");
            return false;
        }
    };
    assert!(well_formed && length == stream.byte_offset());
    let line = String::from_utf8(scanner.line.clone()).unwrap();
    assert!(!line.contains('\n'));
    serde_json::from_slice::<IgnoredAny>(&scanner.outline).unwrap();
    // serde_json builds no value of a huge number, half a surrogate pair or broken UTF-8.
    if let Ok(value) = serde_json::from_slice::<Value>(&input[..length]) {
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), value);
        assert!(is_sorted(&serde_json::from_str(&line).unwrap()), "{line}");
        let head = &scanner.head;
        for (key, found) in [("schema", &head.schema), ("package", &head.package), ("name", &head.name)] {
            let field = value.as_object().unwrap().iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
            assert_eq!(field.map_or("", |(_, value)| value.as_str().unwrap()), found);
        }
    }
    // Where a buffer ends must not matter.
    assert_eq!(scanner.scan(&input[..length / 2], 100), Err(Stop::Incomplete));
    true
}

/// A YAML value keeps the order of its keys, and refuses duplicates. Keys are ordered as they are spelled.
fn is_sorted(value: &serde_yaml::Value) -> bool {
    let spelling = |key| serde_json::to_string(key).map(|quoted| quoted[..quoted.len() - 1].to_owned()).unwrap();
    match value {
        serde_yaml::Value::Mapping(fields) => fields.keys().map(spelling).is_sorted() && fields.values().all(is_sorted),
        serde_yaml::Value::Sequence(items) => items.iter().all(is_sorted),
        _ => true,
    }
}

fn check_catalog(path: &std::path::Path, input: &[u8]) {
    std::fs::write(path, input).unwrap();
    let Ok(catalog) = Catalog::from_dir(path, &Limits::DEFAULT) else { return };
    catalog.packages().for_each(|name| drop(catalog.package(name)));
    let spans = catalog.select(&Filter::default()).unwrap();
    let lines: Vec<_> = spans.into_iter().flat_map(|span| catalog.read(span).lines()).map(Result::unwrap).collect();
    let read = |bytes| ratline::decide::base::document::parse(bytes, &Limits::DEFAULT);
    if let (Ok(whole), Ok(served)) = (read(input), read(lines.join("\n").as_bytes())) {
        assert_eq!(served, whole);
    }
}
