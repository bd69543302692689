use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::decide::base::version::Version;
use crate::decide::bundle::tests::{Sample, yaml};
use crate::decide::fbc::{Gvk, Property};

const A: &str = "{gvk: {group: a.io, version: v1, kind: A}}";
const P: &str = "{package: {packageName: p, versionRange: '>=1.0.0 <2.0.0'}}";
const OWN: &str = "{gvk: {group: example.com, version: v1, kind: Db}}";

fn of(operator: &str, parts: &[&str]) -> String {
    format!("{{{operator}: {{constraints: [{}]}}}}", parts.join(","))
}

fn constrained(constraint: &str) -> Result<Vec<Requirement>, Error> {
    collect(&Sample::new().parse().unwrap(), &[Property { kind: "olm.constraint".to_owned(), value: yaml(constraint) }])
}

fn facts(api: bool, package: &str) -> ClusterFacts {
    ClusterFacts {
        kubernetes: "v1.34.0-gke.1".to_owned(),
        apis: api.then(|| Gvk::deserialize(&yaml(A)["gvk"]).unwrap()).into_iter().collect(),
        packages: vec![("p".to_owned(), package.parse().unwrap()), ("q".to_owned(), Version::new(1, 0, 0))],
    }
}

fn shown(requirements: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    requirements.into_iter().map(|requirement| requirement.to_string()).collect()
}

#[test]
fn requirements_come_from_every_place_each_once() {
    let spec = "
        minKubeVersion: v1.35-0
        nativeAPIs: [{version: v1, kind: Pod}]
        apiservicedefinitions: {required: [{group: m.io, version: v1, kind: M}]}";
    let crds = "required: [{name: as.a.io, version: v1, kind: A}, {name: dbs.example.com, version: v1, kind: Db}]";
    let annotation =
        r#"olm.properties: '[{"type": "olm.gvk.required", "value": {"group": "b.io", "version": "v1", "kind": "B"}}]'"#;
    let sample = Sample::new()
        .with("/spec", spec)
        .with("/spec/customresourcedefinitions", crds)
        .with("/metadata/annotations", annotation)
        .file("metadata/any.yaml", "dependencies: [{type: olm.package, value: {packageName: p, version: '>1.0.0'}}]")
        .file(
            "metadata/properties.yaml",
            &format!("properties: [{{type: other}}, {{type: olm.constraint, value: {A}}}]"),
        );
    let again =
        Property { kind: "olm.package.required".to_owned(), value: yaml("{packageName: p, versionRange: '>1.0.0'}") };
    let found = collect(&sample.parse().unwrap(), &[again]).unwrap();
    assert_eq!(
        shown(&found).join(", "),
        "Kubernetes 1.35.0 or later, package p >1.0.0, API a.io/v1 A, API b.io/v1 B, API v1 Pod, API m.io/v1 M"
    );
    assert_eq!(apis(&found).len(), 4);
    assert_eq!(unmet(&found[..3], &facts(true, "1.0.1")), [&found[0]]);
    assert!(
        unmet(&found[..1], &ClusterFacts { kubernetes: "v1.35.0-gke.1".to_owned(), ..ClusterFacts::default() })
            .is_empty()
    );
}

#[test]
fn compound_constraints_follow_their_truth_tables() {
    let cases = [(false, "2.0.0"), (true, "2.0.0"), (false, "1.5.0"), (true, "1.5.0")];
    for (constraint, expected) in [
        (of("all", &[A, P]), [false, false, false, true]),
        (of("any", &[A, P]), [false, true, true, true]),
        (of("not", &[A, P]), [true, false, false, false]),
        (of("any", &[A, &of("not", &[P])]), [true, true, false, true]),
        (of("any", &[A, OWN]), [true; 4]),
        (of("all", &[A, OWN]), [false, true, false, true]),
        (of("not", &[A, OWN]), [true, false, true, false]),
        (of("not", &[&of("any", &[A, OWN])]), [true, false, true, false]),
    ] {
        let found = constrained(&constraint).unwrap();
        assert_eq!(
            cases.map(|(api, version)| unmet(&found, &facts(api, version)).is_empty()),
            expected,
            "{constraint}"
        );
    }
}

#[test]
fn only_what_is_missing_is_named_with_the_authors_words() {
    let found = constrained(&format!("{{failureMessage: for TLS, all: {{constraints: [{A}, {P}]}}}}")).unwrap();
    assert_eq!(shown(unmet(&found, &facts(false, "1.0.0"))), ["API a.io/v1 A (for TLS)"]);
    assert_eq!(explain::missing(&found[0], &facts(false, "1.0.0")), [found[0].need()]);
    assert!(explain::missing(&constrained(&of("not", &[A])).unwrap()[0], &facts(true, "1.0.0")).is_empty());
}

#[test]
fn what_cannot_be_evaluated_is_refused_by_name() {
    for (constraint, words) in [
        (
            of("any", &[A, "{cel: {rule: 'true'}}"]),
            "the catalog entry: olm.constraint: a cel constraint is not supported",
        ),
        (P.replace("1.0.0", "1.0"), "package p: "),
        (of("any", &[]), "any needs a list"),
        ("{gvk: {}, package: {}}".to_owned(), "exactly one of"),
    ] {
        let message = constrained(&constraint).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn the_stored_form_stays_readable() {
    let stored = json!([
        {"kubernetes": "1.30.0"},
        {"message": "why", "any": [
            {"api": {"group": "a.io", "version": "v1", "kind": "A"}},
            {"not": [{"all": [{"package": {"name": "p", "range": "1.0.0"}}]}]},
        ]},
    ]);
    let read = Vec::<Requirement>::deserialize(&stored).unwrap();
    assert_eq!(read[1].to_string(), "one of (API a.io/v1 A, none of (all of (package p 1.0.0))) (why)");
    assert_eq!(json!(read), stored);
}
