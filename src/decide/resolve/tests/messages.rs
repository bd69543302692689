//! What refusals and outlooks say.

use super::*;

const CHANNELS: [&str; 4] =
    ["alpha: 0.1.0; 0.2.0 r=0.1.0; 0.3.0 r=0.2.0", "beta: 1.0.0 r=0.3.0", "gamma: 2.0.0 r=1.0.0", "island: 5.0.0"];

fn refusal(settings: &str, sources: &[Source]) -> String {
    resolve(&request(settings), sources).unwrap_err().to_string()
}

#[test]
fn a_refusal_opens_as_olm_does_and_then_gives_the_way_out() {
    assert_eq!(
        refusal("from 0.2.0; in alpha; to 1.0.0", &[source("main", 0, &CHANNELS)]),
        "error upgrading from currently installed version \"0.2.0\": no bundles found for package \"op\" matching \
         version \"1.0.0\" in channels [alpha]: op.v0.2.0 is installed, and the furthest reachable version is 0.3.0; \
         1.0.0 is reached if you select channels \"alpha\", \"beta\""
    );
}

#[test]
fn each_refusal_names_its_own_way_out() {
    let rows = [
        ("from 0.3.0; in alpha; to 1.0.0", "1.0.0 is reached if you select channel \"beta\""),
        ("in alpha; to 2", "2.0.0 is reached if you select channel \"gamma\""),
        ("in alfa", "the package has no channel \"alfa\", only \"alpha\", \"beta\", \"gamma\", \"island\""),
        ("to 9", "the versions to choose from are 5.0.0, 2.0.0, 1.0.0, 0.3.0, 0.2.0, 0.1.0"),
        (
            "from 0.3.0; to 0.1.0",
            "0.1.0 would be a downgrade: to go there anyway, set spec.upgrade.allowDowngradeTo to 0.1.0",
        ),
        (
            "from 0.1.0; to 5",
            "furthest reachable version is 2.0.0; 5.0.0 exists, but no chain of upward edges leads to it",
        ),
        ("from 0.1.0; in alpha; to 5", "anyway, select channel \"island\" and set upgradeConstraintPolicy"),
        ("from 0.1.0; to 0.3 !=0.2", "the way to 0.3.0 leads through 0.2.0, which the range excludes"),
        ("from 2.0.0; in island", "to stay, select channel \"gamma\"; to go to 5.0.0 with no edge, set upgrade"),
        ("from 0.3.0; in island", "to go to 5.0.0 with no edge, set upgrade"),
    ];
    for (settings, part) in rows {
        let message = refusal(settings, &[source("main", 0, &CHANNELS)]);
        assert!(message.contains(part), "{settings}: {message}");
    }
    assert_eq!(refusal("", &[]), "no bundles found for package \"op\": no selected catalog has this package");
    assert!(refusal("to 1", &[source("main", 0, &["a: 1.0.0-rc.1"])]).contains("pre-releases only if it names one"));
}

#[test]
fn a_refusal_names_the_faulty_bundles() {
    let message = refusal("to 2", &[source("main", 0, &["a: 1.0.0; 2.0.0 broken; 2.1.0 dangling"])]);
    assert!(message.contains("bundle \"op.v2.0.0\" has version \"v1\", which is not semver"), "{message}");
    assert!(message.contains("entry \"op.v2.1.0\" has no bundle"), "{message}");
}

#[test]
fn a_tie_names_the_catalogs_that_are_in_it() {
    let sources = [source("b", 1, &CHANNELS), source("low", 0, &CHANNELS), source("a", 1, &CHANNELS)];
    let opening = "found bundles for package \"op\" in multiple catalogs with the same priority [a b]: raise";
    assert!(refusal("", &sources).starts_with(opening));
}

#[test]
fn the_outlook_names_the_nearest_obstacle_with_version_and_channel() {
    use OutlookReason::*;
    let rows = [
        ("from 0.1.0; in alpha", Upgrading, "0.3.0 in channel \"alpha\", 2 hops away"),
        ("from 0.1.0; approve 0.2.0", Upgrading, "1 hop away; 0.3.0 in channel \"alpha\" awaits approval"),
        ("from 0.2.0; in alpha; approve", AwaitingApproval, "set spec.upgrade.approvedVersion to 0.3.0"),
        ("from 0.1.0; in alpha; to 0.1.0; approve", OutsideRange, "0.3.0 in channel \"alpha\" is outside the range"),
        (
            "from 0.1.0; in alpha; to !=0.2.0",
            OutsideRange,
            "leads through a version that the range \"!=0.2.0\" excludes",
        ),
        ("from 1.0.0; in beta", OtherChannel, "2.0.0 is reached if you select channel \"gamma\""),
        ("from 1.0.0; in beta; to 1", OtherChannel, "\"gamma\" and change spec.source.catalog.version"),
        ("from 2.0.0; in gamma", NoPath, "from 2.0.0 to 5.0.0 in channel \"island\""),
        ("from 5.0.0", UpToDate, "no newer version"),
    ];
    for (settings, reason, part) in rows {
        let found = outlook(&request(settings), &[source("main", 0, &CHANNELS)]);
        assert!(found.reason == reason && found.message.contains(part), "{settings}: {found:?}");
    }
}

#[test]
fn the_outlook_passes_over_deprecated_bundles_and_names_a_losing_catalog() {
    let from_a = request("from 1.0.0 a");
    let deprecated = [source("a", 0, &["s: 1.0.0; 2.0.0 r=1.0.0 deprecated"])];
    assert_eq!(outlook(&from_a, &deprecated).reason, OutlookReason::UpToDate);
    let found = outlook(&from_a, &[source("a", 1, &["s: 1.0.0"]), source("b", 0, &["s: 2.0.0 r=1.0.0"])]);
    assert!(found.message.starts_with("2.0.0 in channel \"s\" is in catalog \"b\""), "{found:?}");
}
