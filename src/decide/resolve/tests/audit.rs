//! The faults that an audit finds in a package.

use super::*;
use crate::decide::resolve::audit::audit;

fn findings(channels: &[&str]) -> Vec<String> {
    audit(&package(channels)).iter().map(|found| format!("{:?}: {}", found.severity, found.message)).collect()
}

#[test]
fn a_sound_package_has_no_findings_even_when_pruned() {
    assert_eq!(findings(&["a: 1.1.0 r=1.0.0; 1.2.0 s=1.1.0; 2.0.0 [<2.0.0]", "b: 2.0.0"]), [""; 0]);
}

#[test]
fn each_fault_is_reported_once() {
    let rows: [(&str, &[&str]); 9] = [
        ("1.0.0; 1.1.0 r=1.0.0; 2.0.0", &["Error: no way to the head, 2.0.0, from 1.1.0, 1.0.0"]),
        ("1.0.0; 2.0.0 dangling", &["Error: entry op.v2.0.0 is dangling: there is no such bundle"]),
        (
            "1.0.0; 1.0.1 r=1.0.0; 1.0.1-1 r=1.0.1",
            &[
                "Warning: an edge points down from op.v1.0.1 to op.v1.0.1-1",
                "Error: no way to the head, 1.0.1-1, from 1.0.0",
            ],
        ),
        ("1.0.0; 2.0.0 r=2.0.0 [<2.0.0]", &["Error: cycle: op.v2.0.0 -> op.v2.0.0"]),
        (
            "1.0.0 s=3.0.0; 2.0.0 r=1.0.0; 3.0.0 r=2.0.0",
            &[
                "Error: cycle: op.v1.0.0 -> op.v2.0.0 -> op.v3.0.0 -> op.v1.0.0",
                "Warning: an edge points down from op.v3.0.0 to op.v1.0.0",
            ],
        ),
        (
            "1.3.0-pre.stable [>=1.0.0 <=99.0.0]",
            &["Warning: the skipRange \">=1.0.0 <=99.0.0\" of op.v1.3.0-pre.stable holds its own version"],
        ),
        ("1.0.0; 2.0.0 r=1.5.0 s=1.0.0", &["Warning: op.v2.0.0 replaces op.v1.5.0, which is not in the catalog"]),
        ("1.0.0@a; 1.0.0@b", &["Warning: op.v1.0.0@a, op.v1.0.0@b all have version 1.0.0"]),
        (
            "1.0.0 [<1.0]",
            &[
                "Warning: the skipRange of op.v1.0.0 is ignored: version range \"<1.0\" is invalid: expected a comparison \
               such as >=1.2.3 or 1.2.x, found \"<1.0\"",
            ],
        ),
    ];
    for (entries, expected) in rows {
        assert_eq!(findings(&[&format!("a: {entries}")]), expected, "{entries}");
    }
}
