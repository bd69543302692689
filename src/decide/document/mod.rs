//! JSON and YAML files as values, read as kubectl reads them.
//!
//! Bundles are written for, and tested with, Go's YAML 1.1 reader: there `0644` is octal, `yes` is true and the last of
//! two equal keys wins. Reading them any other way would silently install something else. Size, depth and what aliases
//! expand to are bounded by [`Limits`], and every error has a line.

mod list;
mod scalar;
mod yaml;

use serde_json::de::SliceRead;
use serde_json::{Deserializer, StreamDeserializer, Value};

use crate::limits::Limits;
pub use list::unlist;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    /// Counted from 1, within the bytes that were given.
    pub line: usize,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("invalid YAML: {0}")]
    Yaml(String),
    #[error("neither JSON nor YAML has // comments; remove it")]
    SlashComment,
    #[error("a no-break space (U+00A0) is no white space in JSON or YAML; type a plain space")]
    NoBreakSpace,
    #[error("the document is larger than {0} bytes; raise --max-document-bytes")]
    Size(u64),
    #[error("the document is nested more than {0} deep; raise --max-depth")]
    Depth(usize),
    #[error("YAML aliases expand to more than {0} nodes; raise --max-alias-nodes")]
    Aliases(usize),
}

/// The documents of a JSON stream or a YAML file, without the empty ones.
pub fn parse(bytes: &[u8], limits: &Limits) -> Result<Vec<Value>, Error> {
    Reader::new(limits).parse(bytes)
}

/// One YAML document, quoted so that YAML 1.1 and 1.2 readers agree on it.
pub fn to_yaml(value: &Value) -> Result<String, Error> {
    serde_saphyr::to_string(value).map_err(|error| Error { line: 1, cause: Cause::Yaml(error.to_string()) })
}

/// Reads several files on one allowance for aliases, so that many small ones cannot add up to what one may not hold.
pub(crate) struct Reader<'a> {
    limits: &'a Limits,
    alias_nodes_left: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(limits: &'a Limits) -> Self {
        Self { limits, alias_nodes_left: limits.max_alias_nodes }
    }

    pub(crate) fn parse(&mut self, bytes: &[u8]) -> Result<Vec<Value>, Error> {
        let text = str::from_utf8(bytes)
            .map_err(|error| Error { line: line_at(bytes, error.valid_up_to()), cause: Cause::Encoding })?;
        let text = text.trim_start_matches('\u{feff}');
        self.parse_text(text).map_err(|error| explain(error, text))
    }

    fn parse_text(&mut self, text: &str) -> Result<Vec<Value>, Error> {
        if !text.trim_start().starts_with('{') {
            return yaml::parse(text, self);
        }
        let mut documents: Vec<Value> = Vec::new();
        match parse_json(text.as_bytes(), self.limits, &mut documents) {
            Ok(()) => Ok(documents),
            // YAML in flow style opens with a brace too. Whichever reader got further knows best what is wrong.
            Err(json @ Error { cause: Cause::Json(_), .. }) if documents.len() < 2 => {
                yaml::parse(text, self).map_err(|yaml| {
                    if matches!(yaml.cause, Cause::Yaml(_)) && yaml.line <= json.line { json } else { yaml }
                })
            }
            Err(error) => Err(error),
        }
    }
}

/// A parser stumbles only after these two, and its words give no hint of them.
fn explain(error: Error, text: &str) -> Error {
    let nearby = (1..).zip(text.lines()).take(error.line).skip(error.line.saturating_sub(3));
    let mut causes = nearby.filter_map(|(line, text): (usize, &str)| match text.trim_ascii_start() {
        text if text.starts_with("//") => Some(Error { line, cause: Cause::SlashComment }),
        text if text.starts_with('\u{a0}') || text.contains(":\u{a0}") => {
            Some(Error { line, cause: Cause::NoBreakSpace })
        }
        _ => None,
    });
    causes.next().filter(|_| matches!(error.cause, Cause::Json(_) | Cause::Yaml(_))).unwrap_or(error)
}

fn parse_json(bytes: &[u8], limits: &Limits, documents: &mut Vec<Value>) -> Result<(), Error> {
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

fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', bytes.get(..offset).unwrap_or(bytes)).count()
}

#[cfg(test)]
mod tests;
