//! A read-only view of a structural schema. Bundles hold `null` where they mean "absent", and so does this view.
//!
//! A keyword of the wrong type reads as absent too. That excuses nothing, because the API server rejects such a CRD.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Schema<'a>(pub(super) &'a Value);

impl<'a> Schema<'a> {
    /// Declares no field and demands nothing.
    pub(super) const EMPTY: Schema<'static> = Schema(&Value::Null);

    pub(super) fn get(self, keyword: &str) -> Option<&'a Value> {
        self.0.get(keyword).filter(|value| !value.is_null())
    }

    pub(super) fn flag(self, keyword: &str) -> bool {
        self.0[keyword] == true
    }

    pub(super) fn text(self, keyword: &str) -> &'a str {
        self.0[keyword].as_str().unwrap_or_default()
    }

    pub(super) fn number(self, keyword: &str) -> Option<f64> {
        self.0[keyword].as_f64()
    }

    pub(super) fn list(self, keyword: &str) -> &'a [Value] {
        self.0[keyword].as_array().map_or(&[], Vec::as_slice)
    }

    pub(super) fn names(self, keyword: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.list(keyword).iter().filter_map(Value::as_str)
    }

    pub(super) fn properties(self) -> impl Iterator<Item = (&'a str, Self)> {
        let properties = self.0["properties"].as_object();
        properties.into_iter().flatten().map(|(name, schema)| (name.as_str(), Self(schema)))
    }

    pub(super) fn property(self, name: &str) -> Option<Self> {
        self.0["properties"].get(name).map(Self)
    }

    /// The schema of a map's values. `additionalProperties: true` keeps each key, yet declares nothing below it.
    pub(super) fn values(self) -> Option<Self> {
        self.get("additionalProperties").map(Self)
    }

    pub(super) fn items(self) -> Self {
        Self(&self.0["items"])
    }

    /// There is no schema here, as for a list without `items` or under `additionalProperties: true`.
    pub(super) fn is_blank(self) -> bool {
        !self.0.is_object()
    }

    pub(super) fn allows(self, kind: &str) -> bool {
        self.types().is_empty() || self.types().contains(&kind)
    }

    pub(super) fn is_scalar(self) -> bool {
        !self.allows("object") && !self.allows("array")
    }

    pub(super) fn has_unique_items(self) -> bool {
        matches!(self.text("x-kubernetes-list-type"), "set" | "map")
    }

    pub(super) fn is_embedded(self) -> bool {
        self.flag("x-kubernetes-embedded-resource")
    }

    /// The types that a value may have. None means any.
    pub(super) fn types(self) -> &'static [&'static str] {
        match self.text("type") {
            _ if self.flag("x-kubernetes-int-or-string") => &["integer", "string"],
            "object" => &["object"],
            "array" => &["array"],
            "string" => &["string"],
            "boolean" => &["boolean"],
            "integer" => &["integer"],
            "number" => &["number", "integer"],
            _ => &[],
        }
    }
}

/// Equality, for which `1` and `1.0` are the same number.
pub(super) fn is_same(a: &Value, b: &Value) -> bool {
    a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64())
}
