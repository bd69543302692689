//! Decoding what the API server sends, however deep it is nested.
//!
//! The server stores objects that are nested deeper than serde_json reads. One of them would fail the whole list or
//! watch that it is in. So what lies too deep is read as null. Never write back an object that was read this way.

use std::borrow::Cow;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Well below serde_json's limit of 128, so that what was read can be stored inside another document.
const MAX_DEPTH: usize = 100;

/// For `#[serde(deserialize_with)]`, with serde_json's deserializers.
pub fn shallow<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let raw: Box<RawValue> = Deserialize::deserialize(deserializer)?;
    serde_json::from_str(&clip(raw.get())).map_err(D::Error::custom)
}

/// `json`, which is well formed, with null for each list or map that lies too deep.
fn clip(json: &str) -> Cow<'_, str> {
    let mut clipped = String::new();
    // All before this offset has been copied or passed over.
    let mut done: usize = 0;
    let mut depth: usize = 0;
    let mut in_string = false;
    let mut escaped = false;
    for (at, byte) in json.bytes().enumerate() {
        match (in_string, byte) {
            (false, b'{' | b'[') => {
                if depth == MAX_DEPTH {
                    clipped.extend([&json[done..at], "null"]);
                }
                depth += 1;
            }
            (false, b'}' | b']') => {
                depth = depth.saturating_sub(1);
                if depth == MAX_DEPTH {
                    done = at + 1;
                }
            }
            _ => {}
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
    if done == 0 { Cow::Borrowed(json) } else { Cow::Owned(clipped + &json[done..]) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_what_lies_too_deep_is_lost() {
        let deep = format!("{}1{}", r#"{"]\"":["#.repeat(5000), "]}".repeat(5000));
        let text = format!(r#"{{"a": {deep}, "b": "{{\\", "c": {deep}, "d": [2]}}"#);
        let value: Value = shallow(&mut serde_json::Deserializer::from_str(&text)).unwrap();
        assert_eq!((&value["b"], &value["d"], &value["a"]), (&json!("{\\"), &json!([2]), &value["c"]));
        assert_eq!(value["a"].to_string().matches(['{', '[']).count(), MAX_DEPTH - 1);
    }
}
