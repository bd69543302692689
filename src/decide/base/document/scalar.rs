//! What a YAML scalar means to Kubernetes: YAML 1.1 without base 60, and timestamps left as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// The value of a scalar. `tag` is the name of a `!!` tag, or "str" for any other.
pub(super) fn resolve(text: String, plain: bool, tag: Option<&str>) -> Result<Value, String> {
    match tag {
        Some("binary") => {
            let packed: String = text.split_whitespace().collect();
            let bytes = STANDARD.decode(packed).map_err(|error| format!("a !!binary value: {error}"))?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some(tag @ ("bool" | "int" | "float" | "null")) => match (tag, implicit(text)?) {
            ("bool", value @ Value::Bool(_))
            | ("int" | "float", value @ Value::Number(_))
            | ("null", value @ Value::Null) => Ok(value),
            _ => Err(format!("the value is no !!{tag}")),
        },
        None if plain => implicit(text),
        _ => Ok(Value::String(text)),
    }
}

fn implicit(text: String) -> Result<Value, String> {
    Ok(literal(&text)?.unwrap_or(Value::String(text)))
}

/// The value of a scalar without quotes or a tag, unless that is its own text.
pub(super) fn literal(text: &str) -> Result<Option<Value>, String> {
    Ok(Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Value::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Value::Bool(false),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Err(format!("{text} has no JSON form; quote it")),
        other => return Ok(number(other)),
    }))
}

fn number(text: &str) -> Option<Value> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '+' | '-' | '.')) || text.starts_with("._") {
        return None;
    }
    let text = text.replace('_', "");
    // Rust also parses "-inf" and "+nan", which are text here, as is a number too large for a float.
    integer(&text).or_else(|| text.parse::<f64>().ok().filter(|number| number.is_finite()).map(float))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let size = u64::from_str_radix(digits, radix).ok()?;
    if text.starts_with('-') { 0i64.checked_sub_unsigned(size).map(Value::from) } else { Some(size.into()) }
}

/// Go writes a whole float without a fraction, so `replicas: 1.0` reaches the API server as an integer.
pub(super) fn float(number: f64) -> Value {
    if number.fract() == 0.0 && number.abs() < i64::MAX as f64 { Value::from(number as i64) } else { number.into() }
}
