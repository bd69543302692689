//! The rules of resolving, case by case.

use super::*;

const CHAIN: &str = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0; 2.0.0 r=1.2.0";

#[test]
fn a_first_install_takes_the_best_bundle_of_any_channel() {
    let channels = ["stable: 1.0.0; 1.1.0; 1.2.0 deprecated", "beta: 2.0.0-rc.1"];
    check(
        &channels,
        &[
            ("", "2.0.0-rc.1"),
            ("to >=1", "1.1.0"),
            ("in stable", "1.1.0"),
            ("to 1.2.0", "1.2.0"),
            ("in stable nightly; approve", "1.1.0"),
            ("in beta; to 1.x", "refused"),
        ],
    );
    let outside = |settings| {
        resolve(&request(settings), &[source("main", 0, &channels)]).unwrap().hops.remove(0).leaves_default_channel
    };
    assert_eq!((outside(""), outside("to 1.x")), (Some("stable".to_owned()), None));
}

#[test]
fn a_pin_is_reached_through_hops_outside_the_range() {
    check(
        &[CHAIN],
        &[
            ("from 1.0.0; to 2.0.0", "1.1.0 1.2.0 2.0.0"),
            ("from 1.0.0; to <2", "1.1.0 1.2.0"),
            ("from 1.1.0; to 1.1.0", ""),
            ("from 1.2.0; to 1.0.0", "refused"),
            ("from 1.0.0; to 3.0.0", "refused"),
        ],
    );
    check(&["stable: 1.0.0; 2.0.0-rc.1 r=1.0.0; 2.0.0 r=2.0.0-rc.1"], &[("from 1.0.0; to *", "2.0.0-rc.1 2.0.0")]);
}

#[test]
fn a_higher_dead_end_does_not_hide_the_target() {
    check(&["stable: 1.0.0; 1.1.0 r=1.0.0; 1.9.0 r=1.0.0; 2.0.0 r=1.1.0"], &[("from 1.0.0", "1.1.0 2.0.0")]);
}

#[test]
fn the_path_is_shortest_then_not_deprecated_then_highest() {
    let diamond = |b, c| format!("stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.0.0 {b}; 2.0.0 r=1.1.0 s=1.2.0 {c}");
    check(&[&diamond("", "")], &[("from 1.0.0", "1.2.0 2.0.0")]);
    check(&[&diamond("deprecated", "")], &[("from 1.0.0", "1.1.0 2.0.0")]);
    check(&[&diamond("", "[<2.0.0]")], &[("from 1.0.0", "2.0.0")]);
    check(&[&diamond("", "deprecated")], &[("from 1.0.0", "1.2.0"), ("from 1.1.0", ""), ("from 1.1.0; to 2", "2.0.0")]);
}

#[test]
fn the_most_specific_edge_is_named() {
    let sources = [source("main", 0, &["stable: 2.0.0 r=1.2.0 s=1.1.0 s=1.2.0 [<2.0.0]"])];
    let edge = |settings| resolve(&request(settings), &sources).unwrap().hops[0].edge.to_string();
    assert_eq!(["", "from 1.2.0", "from 1.1.0", "from 1.0.0"].map(edge), ["install", "replaces", "skips", "skipRange"]);
}

#[test]
fn versions_excluded_by_not_equal_are_never_passed_through() {
    check(&[CHAIN], &[("from 1.0.0; to !=1.2.0", "1.1.0"), ("from 1.0.0; to 2.0.0 !=1.1", "refused")]);
    check(&[CHAIN], &[("from 1.1.0; to !=1.1.0", "1.2.0 2.0.0")]);
}

#[test]
fn the_installed_bundle_may_have_left_the_catalog() {
    check(
        &["stable: 1.1.0 r=1.0.0; 1.2.0 r=1.1.0"],
        &[
            ("from 1.0.0; in stable", "1.1.0 1.2.0"),
            ("from 1.0.0; in stable; to 1.0.0", ""),
            ("from 0.9.0", ""),
            ("from 0.9.0; in stable", "refused"),
            ("from 0.9.0; to 1.2.0", "refused"),
        ],
    );
}

#[test]
fn a_skip_range_that_holds_its_own_bundle_rests() {
    check(
        &["stable: 1.3.0-pre.stable [>=1.0.0 <=99.0.0]", "tnoppc: 1.3.0-pre.tnoppc [>=1.0.0 <=99.0.0]"],
        &[
            ("in stable", "1.3.0-pre.stable"),
            ("from 1.3.0-pre.stable; in stable", ""),
            ("from 1.3.0-pre.tnoppc; in tnoppc", ""),
            ("from 1.3.0-pre.tnoppc", ""),
            ("from 1.3.0-pre.stable; in tnoppc", "1.3.0-pre.tnoppc"),
            ("from 1.3.0-pre.tnoppc; in stable", "1.3.0-pre.stable"),
            ("from 1.3.0-pre.tnoppc; in stable tnoppc", ""),
        ],
    );
}

#[test]
fn a_bundle_never_succeeds_its_own_name_even_under_another_version() {
    let mut request = request("from 1.0.0");
    request.installed.as_mut().unwrap().version = version_of("0.9.0");
    assert_eq!(resolve(&request, &[source("main", 0, &["stable: 1.0.0 r=1.0.0 [<2.0.0]"])]).unwrap().hops, []);
}

#[test]
fn a_renamed_bundle_stands_in_for_the_installed_one() {
    check(&[CHAIN], &[("from 1.2.0@old; in stable", "2.0.0"), ("from 2.0.0@old; in stable", "")]);
    check(
        &["stable: 1.0.0@a; 1.0.0@b r=1.0.0@a"],
        &[("", "1.0.0@a"), ("from 1.0.0@a", ""), ("from 1.0.0@b; certified", "")],
    );
}

#[test]
fn a_higher_release_needs_an_edge_and_meets_the_same_pin() {
    check(
        &["stable: 1.0.0; 1.0.0+2 r=1.0.0; 1.0.0+10 r=1.0.0+2; 1.0.0+11"],
        &[
            ("to 1.0.0", "1.0.0+11"),
            ("from 1.0.0; to 1.0.0", "1.0.0+2 1.0.0+10"),
            ("from 1.0.0; approve 1.0.0", "wait 1.0.0+10"),
        ],
    );
}

#[test]
fn an_edge_down_is_taken_only_directly_and_when_asked_for() {
    check(
        &["stable: 1.0.0 r=1.1.0; 1.1.0 s=2.0.0; 1.2.0 r=1.1.0", "fast: 2.0.0"],
        &[
            ("from 2.0.0", ""),
            ("from 2.0.0; to 1.1.0", "1.1.0"),
            ("from 2.0.0; to 1.0.0", "refused"),
            ("from 2.0.0; to 1.2.0", "refused"),
            ("from 2.0.0; in stable", "1.1.0 1.2.0"),
            ("from 2.0.0; in stable; to 2.0.0", ""),
            ("from 2.0.0; in stable; approve", "wait 1.1.0"),
        ],
    );
    // Neither a deprecation nor a catalog that drops the installed bundle is the user's wish.
    check(
        &["stable: 1.0.0 [<9.0.0]; 2.0.0 deprecated"],
        &[("from 2.0.0; in stable", ""), ("from 3.0.0; in stable", "")],
    );
}

#[test]
fn a_switch_of_channel_goes_up_if_it_can() {
    check(
        &["stable: 1.0.0 [<9.0.0]; 3.0.0 r=2.0.0 deprecated", "fast: 2.0.0", "other: 4.0.0"],
        &[
            ("from 2.0.0; in stable", "3.0.0"),
            ("from 2.0.0; in stable; approve 2.0.0", "wait 3.0.0"),
            ("from 2.0.0; in other", "refused"),
        ],
    );
}

#[test]
fn only_the_selected_channels_give_edges() {
    check(
        &["a: 1.0.0; 2.0.0", "b: 2.0.0 r=1.0.0; 3.0.0", "c: 3.0.0 r=2.0.0"],
        &[("from 1.0.0; in a", ""), ("from 1.0.0; in b", "2.0.0"), ("from 1.0.0; in b c", "2.0.0 3.0.0")],
    );
}

#[test]
fn manual_approval_bounds_the_target() {
    check(
        &[CHAIN],
        &[
            ("approve", "2.0.0"),
            ("from 1.0.0; approve", "wait 2.0.0"),
            ("from 1.0.0; approve 1.2.0", "1.1.0 1.2.0 wait 2.0.0"),
            ("from 1.0.0; approve 9.0.0", "1.1.0 1.2.0 2.0.0"),
            ("from 1.2.0; approve 1.0.0", "wait 2.0.0"),
            ("from 2.0.0; approve", ""),
            ("from 1.0.0; to 2.0.0; approve 1.1.5", "1.1.0 wait 2.0.0"),
            ("from 1.0.0; to 2.0.0; approve", "wait 2.0.0"),
            ("from 1.0.0; to 3.0.0; approve 3.0.0", "refused"),
        ],
    );
    let fork = "stable: 1.0.0; 1.1.0 r=1.0.0; 1.9.0 r=1.0.0; 2.0.0 r=1.1.0";
    check(&[fork], &[("from 1.0.0; to 2.0.0; approve 1.9.0", "1.1.0 wait 2.0.0")]);
}

#[test]
fn self_certified_goes_straight_but_no_further_than_approved() {
    check(
        &[CHAIN],
        &[
            ("from 1.0.0; certified", "2.0.0"),
            ("from 2.0.0; certified", ""),
            ("from 2.0.0; to 1.0.0; certified", "1.0.0"),
            ("from 1.0.0; certified; approve 1.2.0", "1.2.0 wait 2.0.0"),
            ("from 1.2.0; certified; approve 1.0.0", "wait 2.0.0"),
            ("from 1.5.0; certified; approve 1.2.0", "wait 2.0.0"),
            ("from 1.0.0; to 2.0.0; certified; approve 1.2.0", "wait 2.0.0"),
            ("from 2.0.0; to 1.0.0; certified; approve", "wait 1.0.0"),
        ],
    );
}

#[test]
fn catalogs_are_chosen_by_deprecation_then_priority_then_the_record() {
    let (short, long) = ("stable: 1.0.0; 1.1.0 r=1.0.0", "stable: 1.0.0; 2.0.0 r=1.0.0");
    check_all(
        &[source("a", 1, &[short]), source("b", 0, &[long])],
        &[("", "a/1.1.0"), ("from 1.0.0 b", "a/1.1.0"), ("from 1.0.0 a; to 2", "b/2.0.0")],
    );
    check_all(
        &[source("a", 0, &[short]), source("b", 0, &[long])],
        &[
            ("", "refused"),
            ("from 1.0.0", "refused"),
            ("from 1.0.0 a", "a/1.1.0"),
            ("from 1.0.0 b; certified", "b/2.0.0"),
        ],
    );
    check_all(
        &[source("a", 1, &["stable: 1.0.0 deprecated; 3.0.0 r=1.0.0 deprecated"]), source("b", 0, &[long])],
        &[("", "b/2.0.0"), ("from 1.0.0 a", "b/2.0.0")],
    );
}

#[test]
fn a_catalog_with_nothing_in_range_does_not_block_another() {
    let sources = [source("a", 1, &["stable: 3.0.0 [<3.0.0]"]), source("b", 0, &[CHAIN])];
    check_all(&sources, &[("from 1.0.0 b; to 1.x", "b/1.1.0 b/1.2.0")]);
}

#[test]
fn a_path_that_another_catalog_takes_over_is_announced_whole() {
    let sources = [source("a", 1, &["stable: 1.5.0 r=1.1.0"]), source("b", 0, &[CHAIN])];
    check_all(&sources, &[("from 1.0.0 b", "b/1.1.0 a/1.5.0")]);
}

#[test]
fn a_faulty_entry_costs_only_itself() {
    check(
        &["stable: 1.0.0; 1.1.0 r=1.0.0 dangling; 1.2.0 r=1.1.0 s=1.0.0 [nonsense]; 1.3.0 r=1.2.0 broken"],
        &[("", "1.2.0"), ("from 1.0.0", "1.2.0"), ("from 1.1.0; in stable", "1.2.0"), ("to 1.3.0", "refused")],
    );
}

#[test]
fn ten_thousand_hops_need_no_stack() {
    let entries: String = (1..=10_000).map(|n| format!("1.{n}.0 [>=1.{}.0 <1.{n}.0];", n - 1)).collect();
    let sources = [source("main", 0, &[&format!("stable: {entries}")])];
    let small = std::thread::Builder::new().stack_size(128 << 10);
    let path = small.spawn(move || resolve(&request("from 1.0.0"), &sources)).unwrap().join().unwrap().unwrap();
    assert!(path.hops.iter().map(|hop| hop.bundle.version.minor).eq(1..=10_000));
}

#[test]
fn succession_is_by_the_selected_channels() {
    let sources = [source("main", 0, &["a: 2.0.0 r=1.0.0 [>=1.5.0]", "b: 2.0.0"])];
    let follows = |settings| {
        let request = request(settings);
        succeeds(&request, &sources, "op.v2.0.0", request.installed.as_ref().unwrap())
    };
    let requests = ["from 1.0.0", "from 1.6.0; in a", "from 1.0.0; in b", "from 1.1.0", "from 2.0.0"];
    assert_eq!(requests.map(follows), [true, true, false, false, false]);
}

#[test]
fn deprecations_come_from_the_winning_catalog() {
    let mut loud = package(&["a: 1.0.0 deprecated; 2.0.0 r=1.0.0", "b: 2.0.0", "c: 2.0.0"]);
    loud.deprecation = Some("package".to_owned());
    for (name, channel) in loud.channels.iter_mut().take(2) {
        channel.deprecation = Some(name.clone());
    }
    let sources =
        [Source { catalog: "loud".into(), priority: 1, package: loud.into() }, source("quiet", 0, &["a: 1.0.0"])];
    let messages = |settings| {
        let found = deprecations(&request(settings), &sources, &resolve(&request(settings), &sources).unwrap().catalog);
        [found.package, found.channel, found.bundle].map(Option::unwrap_or_default)
    };
    assert_eq!(messages("from 1.0.0"), ["package", "a\nb", "old"]);
    assert_eq!(messages("in c"), ["package", "", ""]);
    assert_eq!(messages("from 1.0.0; to 1.0.0"), ["", "", ""]);
}

#[test]
fn with_no_channel_an_upgrade_aims_for_the_default_one() {
    let channels = [
        "stable: 1.0.0; 1.1.0 r=1.0.0; 1.3.0 r=1.2.0",
        "preview: 1.2.0 r=1.1.0; 1.2.5 r=1.1.0; 2.0.0 [<2.0.0]; 2.1.0 r=2.0.0",
    ];
    check(
        &channels,
        &[
            ("", "2.1.0"),
            ("from 1.0.0", "1.1.0 1.2.0 1.3.0"),
            ("from 1.3.0", ""),
            ("from 1.0.0; to <1.3", "1.1.0"),
            ("from 1.3.0; to >=2", "2.0.0 2.1.0"),
            ("from 2.0.0", "2.1.0"),
            ("from 1.3.0; in stable preview", "2.0.0 2.1.0"),
            ("from 1.1.0; to >1.1; approve 1.2.5", "1.2.0 wait 1.3.0"),
            ("from 1.0.0; certified", "1.3.0"),
            ("from 2.0.0; certified", "2.1.0"),
        ],
    );
    let found = outlook(&request("from 1.3.0"), &[source("main", 0, &channels)]);
    assert_eq!(found.reason, OutlookReason::OtherChannel);
    assert_eq!(found.message, "2.1.0 is reached if you select channel \"preview\"");
}

#[test]
fn an_allowed_downgrade_permits_no_other_jump() {
    check(
        &["stable: 1.0.0; 1.1.0 r=1.0.0; 1.2.0 r=1.1.0; 1.3.0 r=1.2.0; 3.0.0"],
        &[
            ("from 1.3.0; to 1.0.0; down 1.0.0", "1.0.0"),
            ("from 1.3.0; to <1.3; down 1.0.0", "1.0.0 1.1.0 1.2.0"),
            ("from 1.3.0; to 1.0.0; down 1.0.0; approve", "1.0.0"),
            ("from 1.3.0; to 1.1.0; down 1.1.0; approve 1.0.0", "refused"),
            ("from 1.3.0; to 1.1.0; down 1.0.0", "refused"),
            ("from 1.3.0; down 1.0.0", ""),
            ("from 1.0.0; to 1.3.0; down 1.0.0", "1.1.0 1.2.0 1.3.0"),
            ("from 1.0.0; to 3.0.0; down 3.0.0", "refused"),
        ],
    );
}
