//! Reads a stream of JSON documents.

use serde_json::de::SliceRead;
use serde_json::{Deserializer, StreamDeserializer, Value};

use super::budget::{Budget, MAPPING_NODES};
use super::error::{Cause, Error, line_at};
use super::scalar;

/// Charges for the nodes of `bytes` before any is built. Each but the first follows a bracket, a colon or a comma.
fn charge(bytes: &[u8], budget: &mut Budget<'_>) -> Result<(), Error> {
    let mut in_string = false;
    let mut escaped = false;
    let mut depth = 0_usize;
    for (offset, byte) in bytes.iter().enumerate() {
        let nodes = match (in_string, byte) {
            (false, b'{') => MAPPING_NODES,
            (false, b'[' | b':' | b',') => 1,
            _ => 0,
        };
        depth = match (in_string, byte) {
            (false, b'{' | b'[') => depth + 1,
            (false, b'}' | b']') => depth.saturating_sub(1),
            _ => depth,
        };
        in_string ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && !escaped;
        let most = budget.limits.max_depth;
        let spent = budget.spend(nodes).map_err(|cause| if depth > most { Cause::Depth(most) } else { cause });
        spent.map_err(|cause| Error { line: line_at(bytes, offset), cause })?;
    }
    Ok(())
}

pub(super) fn parse(bytes: &[u8], budget: &mut Budget<'_>, documents: &mut Vec<Value>) -> Result<(), Error> {
    charge(bytes, budget)?;
    let limits = budget.limits;
    let most = usize::try_from(limits.max_document_bytes).unwrap_or(usize::MAX);
    let mut rest = bytes.trim_ascii_start();
    loop {
        let fail = |line: usize, cause: Cause| Error { line: line_at(bytes, bytes.len() - rest.len()) + line, cause };
        let window = rest.get(..most).unwrap_or(rest);
        let mut stream: StreamDeserializer<'_, SliceRead<'_>, Value> = Deserializer::from_slice(window).into_iter();
        match stream.next() {
            None => return Ok(()),
            Some(Ok(Value::Null)) => {}
            Some(Ok(mut value)) => {
                if !settle(&mut value, limits.max_depth) {
                    return Err(fail(0, Cause::Depth(limits.max_depth)));
                }
                documents.push(value);
            }
            Some(Err(error)) if error.is_eof() && window.len() < rest.len() => {
                return Err(fail(0, Cause::Size(limits.max_document_bytes)));
            }
            // Read as YAML, such a comment would silently become a part of the next key.
            Some(Err(error)) if at_error(window, &error).starts_with(b"//") => {
                return Err(fail(error.line().saturating_sub(1), Cause::SlashComment));
            }
            Some(Err(error)) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                return Err(fail(error.line().saturating_sub(1), Cause::Json(cause.to_owned())));
            }
        }
        rest = rest.get(stream.byte_offset()..).unwrap_or_default().trim_ascii_start();
    }
}

/// The rest of the line from where the parser stopped.
fn at_error<'a>(json: &'a [u8], error: &serde_json::Error) -> &'a [u8] {
    let line = json.split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1));
    line.and_then(|line| line.get(error.column().saturating_sub(1)..)).unwrap_or_default()
}

/// Turns whole floats into integers. False if the value is nested deeper than `depth`.
fn settle(value: &mut Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth > 0 && items.iter_mut().all(|item| settle(item, depth - 1)),
        Value::Object(fields) => depth > 0 && fields.values_mut().all(|field| settle(field, depth - 1)),
        Value::Number(number) if number.is_f64() => {
            *value = number.as_f64().map_or(Value::Null, scalar::float);
            true
        }
        _ => true,
    }
}
