use fastrand::Rng;

use super::*;

fn v(text: &str) -> Version {
    text.parse().unwrap()
}

fn range(text: &str) -> Range {
    text.parse().unwrap()
}

#[test]
fn releases_order_like_pre_releases_with_none_lowest() {
    let rising = ["1.0.0-rc.1", "1.0.0-rc.1+5", "1.0.0", "1.0.0+2", "1.0.0+2.1", "1.0.0+10", "1.0.0+a", "1.0.1"];
    for pair in rising.windows(2) {
        assert_eq!(compare(&v(pair[0]), &v(pair[1])), Ordering::Less, "{pair:?}");
    }
}

#[test]
fn other_build_metadata_is_no_release() {
    assert_eq!(compare(&v("1.0.0+007"), &v("1.0.0")), Ordering::Equal);
    assert_eq!(compare(&v("1.0.0+123456789012345678901"), &v("1.0.0")), Ordering::Equal);
    assert_eq!(compare(&v("1.0.0+12345678901234567890"), &v("1.0.0")), Ordering::Greater);
}

#[test]
fn the_dialects_differ_as_their_libraries_do() {
    // `None`: the range is invalid.
    let rows = [
        ("1.2.3", "1.2.3+7", Some(true), Some(true)),
        ("1.2", "1.2.9", Some(true), None),
        (">1.2", "1.2.9", Some(false), None),
        ("1.x.x", "1.5.0", Some(true), Some(false)),
        (">=1.0.0", "1.1.0-rc.1", Some(false), Some(true)),
        (">=1.0.0, <2.0.0", "1.5.0", Some(true), None),
        ("1.0.0||2.0.0", "2.0.0", Some(true), None),
        ("1.0.0 - 2.0.0", "1.5.0", Some(true), Some(false)),
        ("!=1.x", "2.0.0", Some(true), Some(false)),
        ("!1.0.0", "2.0.0", None, Some(true)),
        ("==1.0.0", "1.0.0", None, Some(true)),
        ("~0.0.0", "9.0.0", Some(true), None),
        ("<=*", "0.1.0", Some(false), None),
        ("^*", "0.0.1", Some(false), None),
        ("v1.2.x", "1.2.1", Some(true), Some(false)),
        (">1.0.0-fix", "2.0.0", Some(true), None),
        (">= 1.0.0  < 2.0.0", "1.0.0", Some(true), Some(true)),
        ("", "1.0.0", None, None),
        ("1.0.0 ||", "1.0.0", None, None),
        (">=18446744073709551616.0.0", "1.0.0", None, None),
        (">18446744073709551615.x", "1.0.0", Some(false), None),
    ];
    for (text, version, spec, skip) in rows {
        assert_eq!(text.parse::<Range>().ok().map(|range| range.matches(&v(version))), spec, "spec {text}");
        assert_eq!(text.parse::<SkipRange>().ok().map(|range| range.matches(&v(version))), skip, "skipRange {text}");
    }
}

#[test]
fn only_not_equal_excludes() {
    let rows = [
        (">=2 !=1.2.3", "1.2.3+4", true),
        (">=2 !=1.2.3", "1.2.4", false),
        ("3.0.0 !=1.2", "1.2.7", true),
        ("3.0.0 !=1.2", "1.2.0-rc.1", true),
        ("3.0.0 !=1.2.0", "1.2.0-rc.1", false),
        ("!=1.x", "1.9.0", true),
        (">=2 !=1.2.3 || 1.2.3", "1.2.3", false),
        (">=2 !=1.2.3 || 5.0.0", "1.2.3", true),
        ("<1 || >2", "1.5.0", false),
    ];
    for (text, version, excluded) in rows {
        assert_eq!(range(text).excludes(&v(version)), excluded, "{text} on {version}");
    }
}

#[test]
fn a_pin_is_one_whole_version() {
    assert_eq!(range("= v1.2.3-a+4").exact(), Some(v("1.2.3-a+4")));
    for text in ["1.2", "1.2.x", ">=1.2.3", "1.2.3 || 1.2.4", "1.2.3 !=1.0.0"] {
        assert_eq!(range(text).exact(), None, "{text}");
    }
}

fn any_version(rng: &mut Rng) -> Version {
    let suffix = rng.choice(["", "", "", "-a", "-b.1", "+2"]).unwrap();
    v(&format!("{}.{}.{}{suffix}", rng.u8(..3), rng.u8(..3), rng.u8(..3)))
}

/// Whole versions and plain comparisons, which both dialects have.
fn any_comparisons(rng: &mut Rng) -> Vec<Vec<(&'static str, Version)>> {
    let term = |rng: &mut Rng| (rng.choice(["=", "!=", "<", "<=", ">", ">="]).unwrap(), any_version(rng));
    (0..rng.usize(1..4)).map(|_| (0..rng.usize(1..4)).map(|_| term(rng)).collect()).collect()
}

#[test]
fn plain_comparisons_mean_what_they_say_in_both_dialects() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let groups = any_comparisons(&mut rng);
        let write = |terms: &Vec<(&str, Version)>| -> String {
            terms.iter().map(|(sign, base)| format!("{sign}{}{base} ", " ".repeat(base.patch as usize))).collect()
        };
        let text = groups.iter().map(write).collect::<Vec<_>>().join("|| ");
        let (spec, skip) = (range(&text), text.parse::<SkipRange>().unwrap());
        assert_eq!((spec.to_string(), skip.to_string()), (text.clone(), text.clone()));

        let mut rising: Vec<Version> = (0..12).map(|_| any_version(&mut rng)).collect();
        rising.sort_by(compare);
        let hole = rng.usize(..12);
        let spans = skip.spans(&rising.iter().collect::<Vec<_>>(), &[hole]);
        for (at, version) in rising.iter().enumerate() {
            let holds = |(sign, base): &(&str, Version)| match version.cmp_precedence(base) {
                Ordering::Less => ["!=", "<", "<="].contains(sign),
                Ordering::Equal => ["=", "<=", ">="].contains(sign),
                Ordering::Greater => ["!=", ">", ">="].contains(sign),
            };
            let mut holding = groups.iter().filter(|terms| terms.iter().all(holds)).peekable();
            let any = holding.peek().is_some();
            let admitted =
                holding.any(|terms| version.pre.is_empty() || terms.iter().any(|term| !term.1.pre.is_empty()));
            assert_eq!(skip.matches(version), any, "{text} on {version}");
            assert_eq!(spec.matches(version), admitted, "{text} on {version}");
            assert_eq!(spans.iter().any(|span| span.contains(&at)), any && at != hole, "{text} on {version}");
        }
    }
}

#[test]
fn any_text_parses_or_is_named_in_the_error() {
    let pieces =
        ["1", "0", ".", ".", "x", "*", "-", "+", " ", ",", "||", ">", "=", "!", "~", "^", "v", "é", "1.2.3", "\0"];
    let mut rng = Rng::with_seed(2);
    let mut parsed = [0, 0];
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..7)).map(|_| rng.choice(pieces).unwrap()).collect();
        let version = any_version(&mut rng);
        match text.parse::<Range>() {
            Ok(range) => {
                parsed[0] += 1;
                assert!(!(range.matches(&version) && range.excludes(&version)), "{text}");
            }
            Err(error) => assert!(error.to_string().contains(&format!("{text:?}"))),
        }
        match text.parse::<SkipRange>() {
            Ok(range) => {
                parsed[1] += 1;
                assert_eq!(range.matches(&version), !range.spans(&[&version], &[]).is_empty(), "{text}");
            }
            Err(error) => assert!(error.to_string().contains(&format!("{text:?}"))),
        }
    }
    assert!(parsed.iter().all(|count| *count > 100), "too few texts parsed to show anything: {parsed:?}");
}
