//! The values that expressions are given.

use std::collections::{HashMap, HashSet};

use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use cel::common::types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString};
use cel::common::value::Val;
use serde_json::Value;

use super::time;
use super::typed::Typed;

/// A JSON value, with what its schema makes of it.
#[derive(Clone, Debug)]
pub enum Input<'a> {
    Json(&'a Value),
    Double(f64),
    Bytes(Vec<u8>),
    /// In nanoseconds.
    Duration(i64),
    /// In nanoseconds since 1970.
    Time(i128),
    /// A string that Kubernetes fails to turn into what its format says.
    Unreadable,
    List {
        items: Vec<Self>,
        is_ordered: bool,
    },
    /// An expression can read a field only by naming it.
    Object(Vec<(String, Self)>),
    Map(Vec<(String, Self)>),
}

impl Input<'_> {
    /// `None` if a string with this format is a plain string to CEL.
    pub fn formatted(format: &str, text: &str) -> Option<Self> {
        // Kubernetes validates bytes in the standard alphabet, and yet decodes them in the one for URLs.
        const BASE64: GeneralPurpose =
            GeneralPurpose::new(&alphabet::URL_SAFE, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));
        let read = match format {
            "byte" => BASE64.decode(text).ok().map(Self::Bytes),
            "duration" => time::schema_duration(text).map(Self::Duration),
            "date-time" => time::timestamp(text).map(Self::Time),
            "date" => time::timestamp(&format!("{text}T00:00:00Z")).map(Self::Time),
            _ => return None,
        };
        Some(read.unwrap_or(Self::Unreadable))
    }

    /// This value without the fields whose names are nowhere in an expression's `source`.
    pub fn named_in(&self, source: &str) -> Self {
        self.with_only(&source.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect())
    }

    fn with_only(&self, names: &HashSet<&str>) -> Self {
        let trimmed = |(name, field): &(String, Self)| (name.clone(), field.with_only(names));
        match self {
            Self::List { items, is_ordered } => {
                Self::List { items: items.iter().map(|item| item.with_only(names)).collect(), is_ordered: *is_ordered }
            }
            Self::Object(fields) => {
                Self::Object(fields.iter().filter(|(name, _)| names.contains(name.as_str())).map(trimmed).collect())
            }
            Self::Map(entries) => Self::Map(entries.iter().map(trimmed).collect()),
            other => other.clone(),
        }
    }

    /// Whether this value or one inside it passes the test.
    pub(super) fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::List { items, .. } => items.iter().any(|item| item.any(test)),
                Self::Object(fields) | Self::Map(fields) => fields.iter().any(|(_, field)| field.any(test)),
                _ => false,
            }
    }

    pub(super) fn to_cel(&self) -> Box<dyn Val + '_> {
        match self {
            Self::Json(value) => json_to_cel(value),
            Self::Double(number) => Box::new(CelDouble::from(*number)),
            Self::Bytes(bytes) => Box::new(CelBytes::from(bytes.as_slice())),
            Self::Duration(nanoseconds) => Box::new(Typed::Duration(*nanoseconds)),
            Self::Time(nanoseconds) => Box::new(Typed::Time(*nanoseconds)),
            Self::Unreadable => Box::new(Typed::Unreadable),
            Self::List { items, .. } => Box::new(CelList::from(items.iter().map(Self::to_cel).collect::<Vec<_>>())),
            Self::Object(fields) | Self::Map(fields) => map(fields.iter().map(|(name, field)| (name, field.to_cel()))),
        }
    }
}

fn json_to_cel(value: &Value) -> Box<dyn Val + '_> {
    match value {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => Box::new(CelInt::from(integer)),
            None => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => Box::new(CelList::from(items.iter().map(json_to_cel).collect::<Vec<_>>())),
        Value::Object(fields) => map(fields.iter().map(|(name, field)| (name, json_to_cel(field)))),
    }
}

fn map<'v>(entries: impl Iterator<Item = (&'v String, Box<dyn Val + 'v>)>) -> Box<dyn Val + 'v> {
    let entries = entries.map(|(name, value)| (CelMapKey::from(name.as_str()), value));
    Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
}
