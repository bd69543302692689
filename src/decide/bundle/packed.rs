//! A CRD's versions as JSON text.
//!
//! Their schemas are most of a real bundle, and as text they take about a tenth of the memory that a tree does. Few
//! things look into a schema, so a CRD is packed as soon as it is read, and most are sent without being unpacked.

use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::decide::base::object::{self, CRD};
use crate::decide::bundle::customize::ignore;

/// serde_json reads 127 levels, and the list is one of them.
const MAX_DEPTH: usize = 126;

/// The whole `spec.versions` of a CRD that lists them without their schemas meanwhile.
#[derive(Clone, Debug)]
pub struct Packed(Arc<RawValue>);

impl Packed {
    /// Takes the schemas out of `object`, if it is a CRD whose text gives them back exactly. One with ignored fields
    /// stays whole, since such a field may lie in a schema.
    pub fn take(object: &mut Value) -> Option<Self> {
        if object["kind"] != CRD || ignore::has_paths(object) {
            return None;
        }
        let versions = object.pointer_mut("/spec/versions")?.as_array_mut()?;
        if !versions.iter().all(|version| reads_back(version, MAX_DEPTH)) {
            return None;
        }
        let text = to_raw_value(versions).ok()?;
        versions.iter_mut().for_each(|version| object::remove(version, "", "schema"));
        Some(Self(text.into()))
    }

    pub fn put_back(&self, crd: &mut Value) {
        if let Ok(versions) = serde_json::from_str::<Value>(self.0.get()) {
            object::set(crd, &["spec", "versions"], versions);
        }
    }

    /// The text that `crd` would print as once its schemas were put back.
    pub fn json(&self, crd: &Value) -> String {
        let whole = With(crd, "spec", With(&crd["spec"], "versions", &self.0));
        let mut json = Vec::with_capacity(self.0.get().len() + crd.to_string().len());
        // Writing to memory cannot fail, and serde_json writes only UTF-8.
        _ = serde_json::to_writer(&mut json, &whole);
        String::from_utf8(json).unwrap_or_default()
    }
}

impl PartialEq for Packed {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Whether the value would come back from its text as it is. serde_json may misread the last digit of a long fraction.
fn reads_back(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter().all(|item| reads_back(item, depth - 1)),
        Value::Object(fields) => depth > 0 && fields.values().all(|field| reads_back(field, depth - 1)),
        Value::Number(number) if number.is_f64() => number.to_string().parse().ok().as_ref() == Some(value),
        _ => true,
    }
}

/// A map, with another value for one of its fields.
struct With<'a, T>(&'a Value, &'static str, T);

#[derive(Serialize)]
#[serde(untagged)]
enum Field<'a, T> {
    Own(&'a Value),
    Other(&'a T),
}

impl<T: Serialize> Serialize for With<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(map, replaced, other) = self;
        let fields = map.as_object().into_iter().flatten();
        serializer.collect_map(
            fields.map(|(name, own)| (name, if name == replaced { Field::Other(other) } else { Field::Own(own) })),
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(schema: Value) -> Value {
        let versions = json!([{"name": "v1", "schema": schema, "served": true}, {"name": "v2"}, 7]);
        json!({"kind": CRD, "spec": {"group": "é\"", "versions": versions, "z": 1}, "z": null})
    }

    #[test]
    fn a_packed_crd_prints_and_unpacks_as_it_was() {
        let whole = crd(json!({"enum": [0.5, u64::MAX, -1], "default": null, "description": "a\n\u{2028}"}));
        let mut slim = whole.clone();
        let packed = Packed::take(&mut slim).unwrap();
        assert_eq!(slim["spec"]["versions"][0], json!({"name": "v1", "served": true}));
        assert_eq!(packed.json(&slim), whole.to_string());
        packed.put_back(&mut slim);
        assert_eq!(slim, whole);
    }

    #[test]
    fn no_depth_and_no_number_is_lost() {
        let mut random = fastrand::Rng::with_seed(1);
        let deep = (120..135).map(|depth| (0..depth).fold(json!(1), |inner, _| json!([inner])));
        for whole in deep.chain((0..2000).map(|_| json!(f64::from_bits(random.u64(..))))).map(crd) {
            let mut slim = whole.clone();
            Packed::take(&mut slim).inspect(|packed| packed.put_back(&mut slim));
            assert_eq!(slim, whole);
        }
    }
}
