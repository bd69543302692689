//! Random structural schemas, changes to them, and values that mostly suit them. The API server rejects the rest.

use fastrand::Rng;
use serde_json::{Value, json};

use super::libraries::{SUBJECTS, Subject};
use crate::rig::{items, merge};

pub const RULES: &str = "x-kubernetes-validations";
pub const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
pub const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const NAMES: [&str; 3] = ["a", "b", "c-d"];
const SCALARS: [&str; 8] = ["string", "string", "subject", "subject", "integer", "number", "boolean", "int-or-string"];
const OTHERS: [&str; 10] =
    ["object", "object", "object", "map", "array", "keyed", "embedded", "any", "manifest", "numbers"];

fn pick(rng: &mut Rng, options: Value) -> Value {
    rng.choice(items(&options)).unwrap().clone()
}

pub fn schema(rng: &mut Rng, depth: u8) -> Value {
    let kinds = if depth == 0 || rng.u8(..4) == 0 { &SCALARS[..] } else { &OTHERS[..] };
    let kind = match *rng.choice(kinds).unwrap() {
        "subject" => rng.choice(&SUBJECTS).unwrap().name,
        kind => kind,
    };
    schema_of(rng, kind, depth, 7)
}

/// Each keyword that the kind may have is there once in `rarity` times.
fn schema_of(rng: &mut Rng, kind: &str, depth: u8, rarity: u8) -> Value {
    let inner = |rng: &mut Rng| schema(rng, depth.saturating_sub(1));
    let fields = |rng: &mut Rng| NAMES[..rng.usize(1..=3)].iter().map(|name| (*name, inner(rng))).collect::<Value>();
    let mut schema = match kind {
        "int-or-string" => json!({"x-kubernetes-int-or-string": true}),
        "any" => json!({OPEN: true}),
        "object" => json!({"type": "object", "properties": fields(rng)}),
        "embedded" => json!({"type": "object", EMBEDDED: true, "properties": fields(rng)}),
        "map" => {
            json!({"type": "object", "additionalProperties": if rng.u8(..6) == 0 { json!(true) } else { inner(rng) }})
        }
        "array" => json!({"type": "array", "items": inner(rng)}),
        "keyed" => {
            let item =
                json!({"type": "object", "required": ["a"], "properties": {"a": {"type": "string"}, "b": inner(rng)}});
            json!({"type": "array", "items": item})
        }
        "manifest" => json!({"type": "object", OPEN: true, "description": kind}),
        "numbers" => json!({"type": "array", "maxItems": 9, "items": {"type": "integer"}, "description": kind}),
        scalar => Subject::named(scalar).map_or_else(|| json!({"type": scalar}), Subject::schema),
    };
    for options in items(&keywords(kind)) {
        if rng.u8(..rarity) == 0 {
            merge(&mut schema, pick(rng, options.clone()));
        }
    }
    if rng.u8(..rarity) == 0 && !rules(kind).is_empty() {
        let source = rng.choice(rules(kind)).unwrap();
        schema[RULES] = json!([{"rule": source}]);
        if source.contains("oldSelf.hasValue") {
            schema[RULES][0]["optionalOldSelf"] = json!(true);
        }
    }
    if rng.u8(..rarity + 2) == 0 {
        schema["nullable"] = json!(true);
    }
    if rng.u8(..rarity) == 0 {
        let default = value(rng, &schema);
        merge(&mut schema, json!({"default": default}));
    }
    schema
}

/// Groups of keywords that a kind may have. A schema takes at most one entry of each group.
#[rustfmt::skip]
fn keywords(kind: &str) -> Value {
    let sizes = |least: &str, most: &str| json!([{least: 1}, {least: 2}, {most: 1}, {most: 2}]);
    let either = json!([{"required": ["a"]}, {"required": ["b"]}]);
    match kind {
        "string" => json!([
            sizes("minLength", "maxLength"), [{"pattern": "^a"}, {"pattern": r"^\w*$"}], [{"enum": ["a", "ab"]}, {"enum": ["a", ""]}],
            [{"format": "date-time"}, {"format": "duration"}, {"format": "byte"}, {"format": "ipv4"}, {"format": "date"}],
        ]),
        "integer" | "number" => json!([
            [{"minimum": 1}, {"minimum": 0, "exclusiveMinimum": true}, {"maximum": 2}, {"maximum": 2, "exclusiveMaximum": true}],
            [{"multipleOf": 2}, {"enum": [0, 1, 2]}, {"format": "int32"}], [{"not": {"enum": [1]}}, {"anyOf": [{"maximum": 0}, {"minimum": 2}]}],
        ]),
        "int-or-string" => json!([[{"pattern": "^a"}, {"minimum": 1}]]),
        "manifest" => {
            let embedded = json!([{EMBEDDED: true}]);
            let labels = json!({"type": "object", "additionalProperties": {"type": "string"}, "default": {"a": "b"}});
            let metadata = json!([{"properties": {"metadata": {"type": "object", "properties": {"name": {"type": "string"}, "labels": labels}}}}]);
            json!([embedded, embedded, metadata])
        }
        "numbers" => json!([[{"x-kubernetes-list-type": "set"}]]),
        "object" | "embedded" => json!([
            [{"required": ["a"]}, {"required": ["b"]}], [{OPEN: true}], sizes("minProperties", "maxProperties"),
            [{"oneOf": either}, {"anyOf": either}, {"allOf": either}, {"not": {"required": ["b"]}}], [{"x-kubernetes-map-type": "atomic"}],
        ]),
        "map" => json!([sizes("minProperties", "maxProperties"), [{"x-kubernetes-map-type": "atomic"}, {"required": ["a"]}]]),
        "array" => json!([sizes("minItems", "maxItems"), [{"x-kubernetes-list-type": "set"}, {"x-kubernetes-list-type": "atomic"}], [{OPEN: true}]]),
        "keyed" => {
            let keyed = json!([{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["a"]}]);
            json!([sizes("minItems", "maxItems"), keyed, keyed, keyed])
        }
        _ => json!([]),
    }
}

#[rustfmt::skip]
fn rules(kind: &str) -> &'static [&'static str] {
    match kind {
        "string" => &["self.size() < 2", "self == oldSelf", "self.startsWith('a')", r"self.matches('^\\w+$')", "duration(self) < duration('2h')", "int(self) > 0"],
        "integer" => &["self < 2", "self >= oldSelf", "self > oldSelf", "6 / self > 2", "oldSelf.hasValue() || self > 0", "!oldSelf.hasValue() || self > 0"],
        "number" => &["self < 2", "self / 2.0 != 0.5", "self <= oldSelf && self > 0.0"],
        "boolean" => &["self", "self || !oldSelf", "self && oldSelf"],
        "int-or-string" => &["type(self) == int", "self > 0", "type(self) == string ? self != 'a' : self < 2"],
        "object" => &["has(self.a)", "has(self.a) != has(self.b)", "self.a == oldSelf.a", "has(self.a) == has(oldSelf.a)", "!has(self.c__dash__d)", "self.?b.hasValue()", "self == oldSelf"],
        "embedded" => &["self.kind == 'Job'", "has(self.metadata) && self.metadata.name != ''"],
        "map" => &["self.size() < 2", "'a' in self", "self.all(key, key != 'b')", "self['a'] == oldSelf['a']"],
        "array" => &["self.size() < 2", "self[0] == oldSelf[0]", "self == oldSelf"],
        "keyed" => &["self.exists(item, has(item.b))", "self.filter(item, has(item.b)).size() < 2", "self.size() > oldSelf.size()"],
        "numbers" => &["self.sum() < 3", "self.isSorted()", "self.max() > 0", "self != [2, 1]", "size(self + [1]) < 3", "sets.contains([0, 1, 2], self)"],
        _ => Subject::named(kind).map_or(&[], |subject| subject.rules),
    }
}

fn kind_of(schema: &Value) -> &str {
    match schema["description"].as_str().or(schema["type"].as_str()) {
        None if schema[OPEN] == true => "any",
        None => "int-or-string",
        Some("object") if schema[EMBEDDED] == true => "embedded",
        Some("object") if !schema["additionalProperties"].is_null() => "map",
        Some("array") if schema["items"]["required"][0] == "a" => "keyed",
        Some(kind) => kind,
    }
}

/// The JSON pointers of a schema and of each schema inside it.
pub fn nodes(schema: &Value, at: &str) -> Vec<String> {
    let fields = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| format!("/properties/{name}"));
    let steps = fields.chain(["/items".to_owned(), "/additionalProperties".to_owned()]);
    let inside = steps
        .filter_map(|step| Some(nodes(schema.pointer(&step).filter(|it| it.is_object())?, &format!("{at}{step}"))));
    inside.flatten().chain([at.to_owned()]).collect()
}

/// Changes one place in the schema.
pub fn change(rng: &mut Rng, whole: &mut Value) {
    let at = rng.choice(nodes(whole, "")).unwrap();
    let node = whole.pointer_mut(&at).unwrap();
    match rng.u8(..10) {
        0 => *node = schema(rng, 1),
        1 | 2 if node["properties"].is_object() => {
            let (name, added) = (rng.choice(NAMES).unwrap(), rng.bool().then(|| schema(rng, 1)));
            merge(node, json!({"properties": {name: null}}));
            merge(node, json!({"properties": {name: added}}));
        }
        3..=5 if kind_of(node) == "manifest" => {
            merge(node, json!({EMBEDDED: (node[EMBEDDED] != true).then_some(true)}))
        }
        3..=7 if let Some(subject) = Subject::named(kind_of(node)) => {
            node[RULES] = json!([{"rule": rng.choice(subject.rules)}]);
        }
        // Takes one keyword from a schema of the same kind that has many, or drops it if that one lacks it.
        _ => {
            let donor = schema_of(rng, kind_of(node), 1, 2);
            let keys = donor.as_object().unwrap().keys().chain(node.as_object().unwrap().keys());
            let keys: Vec<String> = keys
                .filter(|key| donor[*key] != node[*key] && (*key != "properties" || kind_of(node) == "manifest"))
                .cloned()
                .collect();
            let Some(key) = rng.choice(&keys) else { return *node = schema(rng, 1) };
            let together = |other: &&String| *other == key || [other, key].iter().all(|it| it.contains("-list-"));
            for key in keys.iter().filter(together) {
                merge(node, json!({key: null}));
                if key == "default" && !donor[key].is_null() {
                    let default = value(rng, node);
                    merge(node, json!({key: default}));
                } else {
                    merge(node, json!({key: donor[key]}));
                }
            }
        }
    }
}

/// Resources as people write them into a field that keeps anything. Kubernetes would not take them all.
#[rustfmt::skip]
pub fn manifests(schema: &Value) -> Vec<Value> {
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1"});
    let mut metadata = items(&json!([
        {"name": "p", "namespace": "prod"}, {"labels": {"a": "b"}, "annotations": {"A/b": "c d"}}, {"creationTimestamp": null}, {}, null,
        {"labels": {}, "name": ""}, {"finalizers": ["a/b"], "ownerReferences": [owner]}, {"creationTimestamp": "2024-02-29T10:00:00Z"},
        {"annotations": {"port": 9090, "a": "b"}}, {"labels": {"a": true}}, {"labels": {"a": "b c"}},
        {"annotations": {"a b": ""}}, {"name": 1}, {"name": "a/b"}, {"namespace": "Prod"}, {"generation": -1}, {"odd": "a"}, {"Name": "p"},
        {"finalizers": ["a", "a"]}, {"finalizers": "a"}, {"ownerReferences": [{"name": "p"}]}, {"ownerReferences": [owner, owner]},
        {"creationTimestamp": "today"}, {"managedFields": [{"manager": "a"}]}, "p", [],
    ])).to_vec();
    // In an embedded resource, an apply would store these as they are, and every read would show something else.
    if schema[EMBEDDED] != true {
        metadata.extend([json!({"labels": {"a": null}}), json!({"creationTimestamp": "2024-02-29T10:00:00.5+01:00"})]);
    }
    let mut all: Vec<Value> = metadata.iter().map(|it| json!({"apiVersion": "v1", "kind": "Pod", "metadata": it})).collect();
    for odd in items(&json!([1, "", null, "a/b/c", "a/v1", "My Pod"])) {
        all.extend([json!({"apiVersion": odd, "kind": "Pod"}), json!({"apiVersion": "v1", "kind": odd})]);
    }
    all
}

fn manifest(rng: &mut Rng, schema: &Value) -> Value {
    if rng.u8(..3) == 0 { json!({"apiVersion": "v1", "kind": "Pod"}) } else { rng.choice(manifests(schema)).unwrap() }
}

pub fn value(rng: &mut Rng, schema: &Value) -> Value {
    if schema["nullable"] == true && rng.u8(..3) == 0 {
        return Value::Null;
    }
    if schema["enum"].is_array() {
        return pick(rng, schema["enum"].clone());
    }
    if let Some(subject) = Subject::named(kind_of(schema)) {
        return json!(rng.choice(subject.all_values()));
    }
    let anything = |rng: &mut Rng| {
        pick(
            rng,
            json!([1, "a", true, {"a": "a"}, {"z": {"y": 1}}, ["a", "a"], [{"a": "a"}], null, {"a": null}, [null]]),
        )
    };
    match (if schema.is_object() { kind_of(schema) } else { "any" }, schema["format"].as_str()) {
        ("string", Some("date-time")) => json!("2024-02-29T10:00:00Z"),
        ("string", Some("date")) => json!("2024-02-29"),
        ("string", Some("duration")) => pick(rng, json!(["1h", "3h", "3d"])),
        ("string", Some("byte")) => json!("YQ=="),
        ("string", Some("ipv4")) => json!("10.0.0.1"),
        ("string", _) => pick(rng, json!(["a", "a", "ab", "", "é", "1", "1h", "5min", "b c"])),
        ("integer", _) => pick(rng, json!([0, 1, 1, 2, 2, -1, 4, 1_u64 << 32])),
        ("number", _) => pick(rng, json!([0, 1, 2, 1.5, 0.5])),
        ("boolean", _) => json!(rng.bool()),
        ("int-or-string", _) => pick(rng, json!([0, 2, "a", "5%"])),
        ("any", _) => anything(rng),
        ("manifest", _) => manifest(rng, schema),
        ("array" | "keyed" | "numbers", _) => (0..rng.u8(..3)).map(|_| value(rng, &schema["items"])).collect(),
        ("map", _) => {
            NAMES[..rng.usize(..3)].iter().map(|name| (*name, value(rng, &schema["additionalProperties"]))).collect()
        }
        (kind, _) => {
            let mut object = if kind == "embedded" { manifest(rng, schema) } else { json!({}) };
            for (name, own) in schema["properties"].as_object().into_iter().flatten() {
                if items(&schema["required"]).contains(&json!(name)) || rng.u8(..3) > 0 {
                    object[name] = value(rng, own);
                }
            }
            if schema[OPEN] == true && rng.bool() && schema["properties"]["c-d"].is_null() {
                object["c-d"] = anything(rng);
            }
            object
        }
    }
}
