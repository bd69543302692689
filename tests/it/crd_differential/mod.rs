//! CRD safety against the API server: draws a schema, objects and a change, asks ratline, makes the change, and looks.
//!
//! A change is harmless if each object reads as before, and can be labelled, lose its finalizer and take a server-side
//! apply. CRDs are costly, so a batch of cases shares one, each in a field of its own. ratline is asked about each alone.
//! `CRD_CASES` and `FUZZ_SEED` lengthen and vary the run; `hack/fuzz` sets them. `CRD_FIRST_BATCH` skips to a batch
//! that failed.

mod draw;
mod libraries;

use std::sync::Arc;

use fastrand::Rng;
use ratline::decide::check::crd::{Verdict, Waivers, compare};
use regex::Regex;
use reqwest::Method;
use serde_json::{Value, json};

use crate::crd_safety::holds;
use crate::rig::{Cluster, Refused, eventually, items, merge, text, until};

const CASES_PER_BATCH: usize = 40;
/// An API server grows with each CRD, so a long run starts a new one this often.
const BATCHES_PER_CLUSTER: u64 = 100;

const QUICK_BATCHES: u64 = 7;

/// The schemas of a case, in order: objects are created, a release may add defaults, and then comes the change.
const FIRST: usize = 0;
const OLD: usize = 1;
const NEW: usize = 2;

struct Case {
    /// The name of its field, and the beginning of its objects' names.
    field: String,
    /// `spec` or `status`.
    place: &'static str,
    schemas: [Value; 3],
    /// A rule at the root that comes with the change.
    root_rule: Option<String>,
    /// The value of its one object, unless its objects are drawn.
    given: Option<Value>,
}

/// What the change does to the CRD's versions. Before it, `v1` is stored and `v1alpha1` is served.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Versions {
    DropAlpha,
    UnserveAlpha,
    /// `v1` keeps the old schema, and `v2` is stored with the new one.
    AddV2,
}

#[derive(Default)]
struct Tally {
    cases: usize,
    harmful: usize,
    /// Refused although harmless, but an object could not be created again as it is.
    refused_as_invalid: usize,
    /// Refused although harmless, because ratline cannot evaluate a rule.
    refused_as_unknown: usize,
    /// Refused for no reason that the API server shows.
    false_alarms: usize,
    /// Called safe, though without ratcheting the object takes no write until the operator renews its status.
    awaiting_status: usize,
    wrongly_safe: Vec<String>,
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { cases, harmful, refused_as_invalid, refused_as_unknown, false_alarms, awaiting_status, .. } = self;
        write!(f, "{cases} cases, {harmful} harmful, {} wrongly safe, ", self.wrongly_safe.len())?;
        write!(f, "{false_alarms} false alarms, {refused_as_invalid} refused as invalid, ")?;
        write!(f, "{refused_as_unknown} refused as unknown, {awaiting_status} awaiting a status")
    }
}

impl Case {
    fn draw(rng: &mut Rng, number: usize) -> Self {
        let (field, place) = (format!("f{number}"), if rng.u8(..5) == 0 { "status" } else { "spec" });
        let old = draw::schema(rng, 2);
        let (mut first, mut new) = (old.clone(), old.clone());
        for at in draw::nodes(&old, "").iter().filter(|_| rng.bool()) {
            merge(first.pointer_mut(at).unwrap(), json!({"default": null}));
        }
        (0..rng.u8(1..3)).for_each(|_| draw::change(rng, &mut new));
        let rule = text(&new[draw::RULES][0]["rule"]);
        let root_rule = (!rule.is_empty() && !rule.contains("hasValue") && rng.u8(..3) == 0).then(|| {
            let own = format!(".{place}.{field}.x");
            let rule = rule.replace("self", &format!("self{own}")).replace("oldSelf", &format!("oldSelf{own}"));
            format!("!has(self.{place}.{field}) || !has(self{own}) || ({rule})")
        });
        if root_rule.is_some() {
            merge(&mut new, json!({draw::RULES: null}));
        }
        Self { field, place, schemas: [first, old, new], root_rule, given: None }
    }

    fn owns(&self, object: &Value) -> bool {
        text(&object["metadata"]["name"]).split('-').next() == Some(&self.field)
    }
}

/// A resource's metadata, or a field in it, means the same if it is empty as if it is absent.
fn without_empty_metadata(value: &Value) -> Value {
    let is_empty = |value: &Value| [json!(null), json!(""), json!([]), json!({})].contains(value);
    let mut value = match value {
        Value::Array(items) => return items.iter().map(without_empty_metadata).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name, without_empty_metadata(field))).collect(),
        _ => value.clone(),
    };
    if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
        metadata.retain(|_, field| !is_empty(field));
    }
    if [json!(null), json!({})].contains(&value["metadata"]) {
        value.as_object_mut().map(|fields| fields.remove("metadata"));
    }
    value
}

struct Batch<'a> {
    cluster: &'a Cluster,
    group: String,
    versions: Versions,
}

impl Batch<'_> {
    /// The schema of these cases at a stage. Its `stage1` and `stage2` have defaults, which show when it is in force.
    fn schema(cases: &[&Case], stage: usize, marks: usize) -> Value {
        let mut root =
            json!({"type": "object", "properties": {"spec": {"type": "object"}, "status": {"type": "object"}}});
        for case in cases {
            let own = json!({"type": "object", "properties": {"x": case.schemas[stage]}});
            root["properties"][case.place]["properties"][&case.field] = own;
        }
        for mark in 1..=marks {
            root["properties"][format!("stage{mark}")] = json!({"type": "boolean", "default": true});
        }
        if stage == NEW {
            root[draw::RULES] =
                cases.iter().filter_map(|case| Some(json!({"rule": case.root_rule.as_ref()?}))).collect();
        }
        root
    }

    fn crd_with(&self, versions: &[(&str, bool, Value)]) -> Value {
        let version = |(at, (name, served, schema)): (usize, &(&str, bool, Value))| json!({"name": name, "served": served, "storage": at == 0, "schema": {"openAPIV3Schema": schema}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("cases.{}", self.group)},
            "spec": {
                "group": self.group, "scope": "Cluster", "names": {"kind": "Case", "plural": "cases"},
                "versions": versions.iter().enumerate().map(version).collect::<Value>(),
            },
        })
    }

    fn crd(&self, cases: &[&Case], stage: usize, marks: usize) -> Value {
        let schema = Self::schema(cases, stage, marks);
        let alpha =
            |served| ("v1alpha1", served, json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
        self.crd_with(&match (stage, self.versions) {
            (NEW, Versions::DropAlpha) => vec![("v1", true, schema)],
            (NEW, Versions::UnserveAlpha) => vec![("v1", true, schema), alpha(false)],
            (NEW, Versions::AddV2) => vec![("v2", true, schema), ("v1", true, Self::schema(cases, OLD, marks))],
            _ => vec![("v1", true, schema), alpha(true)],
        })
    }

    /// Drops the cases whose schemas the API server rejects.
    fn keep_valid(&self, cases: &mut Vec<&Case>) {
        let named = Regex::new(r"properties\[(f\d+)\]|openAPIV3Schema\.x-kubernetes-validations\[(\d+)\]").unwrap();
        let refusal = |cases: &[&Case]| {
            let stages = [("a", FIRST), ("b", OLD), ("c", NEW)];
            let crd = self.crd_with(&stages.map(|(name, stage)| (name, true, Self::schema(cases, stage, 0))));
            let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions?dryRun=All";
            self.cluster.request(Method::POST, path, Some(("application/json", &crd))).err()
        };
        while let Some(refused) = refusal(cases) {
            // Some rules make the API server panic. It then closes the connection, and so names no field.
            if refused.code == 0 {
                let count = cases.len();
                cases.retain(|case| refusal(&[case]).is_none());
                assert!((1..count).contains(&cases.len()), "{refused:?}");
                continue;
            }
            let at_root: Vec<&str> =
                cases.iter().filter(|case| case.root_rule.is_some()).map(|case| &*case.field).collect();
            let field = |found: regex::Captures| match found.get(2) {
                Some(rule) => at_root[rule.as_str().parse::<usize>().unwrap()].to_owned(),
                None => found[1].to_owned(),
            };
            let rejected: Vec<String> = named.captures_iter(&refused.message).map(field).collect();
            assert!(!rejected.is_empty(), "{refused:?}");
            cases.retain(|case| !rejected.contains(&case.field));
        }
    }

    fn path(&self, version: &str, name: &str) -> String {
        format!("/apis/{}/{version}/cases/{name}", self.group)
    }

    fn apply(&self, version: &str, name: &str, query: &str, mut object: Value) -> Result<Value, Refused> {
        merge(
            &mut object,
            json!({"apiVersion": format!("{}/{version}", self.group), "kind": "Case", "metadata": {"name": name}}),
        );
        let path = format!("{}?force=true&{query}", self.path(version, name));
        self.cluster.request(Method::PATCH, &path, Some(("application/apply-patch+yaml", &object)))
    }

    /// Replaces the CRD, and returns those objects that can be read under it. `known` has them all, if any may not be.
    fn advance(&self, crd: &Value, stage: usize, known: &[Value]) -> Vec<Value> {
        let path = self.cluster.path("CustomResourceDefinition", &text(&crd["metadata"]["name"])).unwrap();
        let patch = json!([{"op": "replace", "path": "/spec/versions", "value": crd["spec"]["versions"]}]);
        self.cluster.request(Method::PATCH, &path, Some(("application/json-patch+json", &patch))).unwrap();
        let version = text(&crd["spec"]["versions"][0]["name"]);
        let get = |name: &str| self.cluster.request(Method::GET, self.path(&version, name).trim_end_matches('/'), None);
        until("the new schema to be in force", || get("a").is_ok_and(|object| object[format!("stage{stage}")] == true));
        match get("") {
            Ok(list) => items(&list["items"]).to_vec(),
            // One object that cannot be read fails the whole list.
            Err(refused) => {
                assert!(!known.is_empty(), "{refused:?}");
                known.iter().filter_map(|object| get(&text(&object["metadata"]["name"])).ok()).collect()
            }
        }
    }

    /// Writes once more the objects that the new CRD would leave stale, as a step does.
    fn refresh(&self, live: &Value, new: &Value) {
        let Some(staleness) = ratline::decide::check::crd::Staleness::of(live, new) else { return };
        let version = ratline::decide::check::crd::Crd(live).readable().unwrap();
        let list =
            self.cluster.request(Method::GET, self.path(version, "").trim_end_matches('/'), None).unwrap_or_default();
        for object in items(&list["items"]).iter().filter_map(|object| staleness.refresh(object.clone())) {
            let path = self.path(version, &text(&object["metadata"]["name"]));
            self.cluster.request(Method::PUT, &path, Some(("application/json", &object))).ok();
        }
    }

    fn create_objects(&self, rng: &mut Rng, case: &Case) {
        let mut wanted = if rng.u8(..5) == 0 && case.given.is_none() { 2 } else { 1 };
        for number in 0..3 {
            let name = format!("{}-{number}", case.field);
            let mut object = json!({"metadata": {"finalizers": ["example.com/hold"]}, "spec": {}, "status": {}});
            object[case.place][&case.field] = match &case.given {
                Some(value) => json!({"x": value}),
                None if rng.u8(..8) == 0 => json!({}),
                None => json!({"x": draw::value(rng, &case.schemas[FIRST])}),
            };
            if wanted == 0 || self.apply("v1", &name, "fieldManager=user", object).is_err() {
                continue;
            }
            wanted -= 1;
            if rng.u8(..16) == 0 {
                let label = json!({"metadata": {"labels": {"old": "yes"}}});
                self.apply("v1alpha1", &name, "fieldManager=old-client", label).ok();
            }
        }
    }

    /// Why the object can no longer be labelled, lose its finalizer or take an apply, if it cannot.
    fn stuck(&self, object: &Value) -> Option<String> {
        let (version, name) =
            (ratline::decide::base::object::group_version(object).1, text(&object["metadata"]["name"]));
        let edit = json!({"metadata": {"labels": {"new": "yes"}, "finalizers": null}});
        let path = self.path(version, &name) + "?dryRun=All";
        let edited = self.cluster.request(Method::PATCH, &path, Some(("application/merge-patch+json", &edit)));
        let manifest = json!({"metadata": {"labels": {"new": "yes"}}, "spec": object["spec"]});
        edited
            .and_then(|_| self.apply(version, &name, "fieldManager=other&dryRun=All", manifest))
            .err()
            .map(|it| it.message)
    }

    fn can_be_created(&self, object: &Value) -> bool {
        let copy = json!({"spec": object["spec"], "status": object["status"]});
        self.apply(ratline::decide::base::object::group_version(object).1, "copy", "fieldManager=user&dryRun=All", copy)
            .is_ok()
    }

    fn ask(&self, case: &Case, objects: &[&Value]) -> Verdict {
        let (live, new) = (self.crd(&[case], OLD, 1), self.crd(&[case], NEW, 1));
        let mut changes = compare(&live, &new);
        for probe in &mut changes.probes {
            objects.iter().for_each(|object| probe.inspect(object));
        }
        changes.verdict(&Waivers::new(&[]))
    }

    fn run(&self, drawn: &[Case], rng: &mut Rng, tally: &mut Tally) {
        let ratchets = self.cluster.minor_version() >= 30;
        let mut cases: Vec<&Case> = drawn.iter().collect();
        self.keep_valid(&mut cases);
        self.cluster.define(&self.crd(&cases, FIRST, 0));
        let empty = || json!({"spec": {}, "status": {}});
        eventually("the kind to be served", || self.apply("v1", "a", "fieldManager=user", empty()).ok());
        cases.iter().for_each(|case| self.create_objects(rng, case));

        let (live, new) = (self.crd(&cases, OLD, 1), self.crd(&cases, NEW, 2));
        let mut before = self.advance(&live, OLD, &[]);
        // An object may be stuck already: by a default, which no apply has carried, or by a rule on `oldSelf`.
        let is_doubtful =
            |case: &Case| ["default", "oldSelf"].iter().any(|word| case.schemas[OLD].to_string().contains(word));
        let doubtful: Vec<&Case> = cases.iter().copied().filter(|case| is_doubtful(case)).collect();
        before.retain(|object| !doubtful.iter().any(|case| case.owns(object)) || self.stuck(object).is_none());
        // Those cannot be rewritten either. Whether all the others were shows below.
        self.refresh(&live, &new);
        let after = self.advance(&new, NEW, &before);

        for case in cases {
            let objects: Vec<&Value> = before.iter().filter(|object| case.owns(object)).collect();
            if objects.is_empty() {
                continue;
            }
            let now = |old: &Value| after.iter().find(|it| it["metadata"]["uid"] == old["metadata"]["uid"]);
            let harm = objects.iter().find_map(|old| match now(old) {
                Some(now) if holds(&now["spec"], &without_empty_metadata(&old["spec"])) => self.stuck(now),
                Some(now) => Some(format!("it reads as {}", now["spec"])),
                None => Some("it cannot be read".to_owned()),
            });
            let refusals = self.ask(case, &objects).refusals;
            let story = |outcome: &str| {
                let values: Vec<&Value> = objects.iter().map(|object| &object[case.place][&case.field]).collect();
                let [first, old, new] = &case.schemas;
                let (Self { group, versions, .. }, Case { place, root_rule, .. }) = (self, case);
                format!(
                    "{group} {versions:?} {place} {root_rule:?}\n first {first}\n old {old}\n new {new}\n values {}\n {outcome}",
                    json!(values)
                )
            };
            tally.cases += 1;
            tally.harmful += usize::from(harm.is_some());
            match (harm, refusals.first()) {
                (Some(harm), None) if !ratchets && case.place == "status" && harm.contains("is invalid") => {
                    tally.awaiting_status += 1
                }
                (Some(harm), None) => tally.wrongly_safe.push(story(&harm)),
                (None, Some(_)) if !objects.iter().all(|old| self.can_be_created(now(old).unwrap())) => {
                    tally.refused_as_invalid += 1
                }
                (None, Some(refusal)) if refusal.message.contains("ratline cannot") => tally.refused_as_unknown += 1,
                (None, Some(refusal)) => {
                    println!("false alarm: {}", story(&refusal.to_string()));
                    tally.false_alarms += 1;
                }
                _ => {}
            }
        }
    }
}

#[test]
fn a_preserved_field_may_become_an_embedded_resource_only_if_its_metadata_survives() {
    let open = json!({"type": "object", draw::OPEN: true});
    let embedded = json!({"type": "object", draw::OPEN: true, draw::EMBEDDED: true});
    let case = |(number, manifest): (usize, Value)| Case {
        field: format!("f{number}"),
        place: "spec",
        schemas: [open.clone(), open.clone(), embedded.clone()],
        root_rule: None,
        given: Some(manifest),
    };
    let cases: Vec<Case> = draw::manifests(&open).into_iter().enumerate().map(case).collect();
    let cluster = Cluster::shared();
    let batch = Batch { cluster: &cluster, group: "embedded.example.com".to_owned(), versions: Versions::DropAlpha };
    let mut tally = Tally::default();
    batch.run(&cases, &mut Rng::with_seed(1), &mut tally);
    println!("{tally}");
    assert_eq!(tally.wrongly_safe, [""; 0]);
    assert_eq!((tally.cases, tally.false_alarms + tally.refused_as_invalid), (cases.len(), 0), "{tally}");
}

#[test]
fn no_change_that_the_api_server_shows_to_be_harmful_is_called_safe() {
    let setting = |name: &str| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let (wanted, seed) = (setting("CRD_CASES"), setting("FUZZ_SEED").unwrap_or(7));
    let mut tally = Tally::default();
    let mut cluster: Option<Arc<Cluster>> = None;
    let first = setting("CRD_FIRST_BATCH").unwrap_or(0);
    for number in first..first + wanted.unwrap_or(QUICK_BATCHES) {
        if wanted.is_some_and(|cases| tally.cases as u64 >= cases) {
            break;
        }
        if cluster.is_none() || number % BATCHES_PER_CLUSTER == 0 {
            cluster = Some(if wanted.is_some() { Cluster::start(&[]) } else { Cluster::shared() });
        }
        let cluster = cluster.as_ref().unwrap();
        let versions = [Versions::DropAlpha, Versions::AddV2, Versions::UnserveAlpha][number as usize % 3];
        let batch = Batch { cluster, group: format!("seed{seed}-{number}.example.com"), versions };
        let known = tally.wrongly_safe.len();
        let mut rng = Rng::with_seed(seed << 20 | number);
        let cases: Vec<Case> = (0..CASES_PER_BATCH * 3 / 2).map(|number| Case::draw(&mut rng, number)).collect();
        batch.run(&cases, &mut rng, &mut tally);
        tally.wrongly_safe[known..].iter().for_each(|story| println!("wrongly safe: {story}"));
        println!("batch {number}: {tally}");
    }
    assert!(tally.wrongly_safe.is_empty(), "changes were wrongly called safe; each is printed above");
    assert!(tally.harmful * 10 > tally.cases && tally.false_alarms * 10 < tally.cases, "{tally}");
}
