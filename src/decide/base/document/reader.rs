//! Tells JSON from YAML, and reads either.

use serde_json::Value;

use super::budget::Budget;
use super::error::{Cause, Error, line_at};
use super::json;
use super::yaml::{self, TopKeys};
use crate::decide::base::limits::Limits;
use crate::decide::base::text;

/// The documents of a JSON stream or a YAML file, without the empty ones.
pub fn parse(bytes: &[u8], limits: &Limits) -> Result<Vec<Value>, Error> {
    Reader::new(limits).parse(bytes)
}

/// [`parse`] for files that people write, in which a missing `---` would let one object silently replace another.
pub fn parse_objects(bytes: &[u8], limits: &Limits) -> Result<Vec<Value>, Error> {
    Reader { top_keys: TopKeys::Unique, ..Reader::new(limits) }.parse(bytes)
}

/// One YAML document, quoted so that YAML 1.1 and 1.2 readers agree on it.
pub fn to_yaml(value: &Value) -> Result<String, Error> {
    let yaml =
        serde_saphyr::to_string(value).map_err(|error| Error { line: 1, cause: Cause::Yaml(error.to_string()) })?;
    // Outside of quotes YAML has no escapes. JSON has, and is YAML too.
    let is_printable = !yaml.contains(|c: char| c != '\n' && text::steers_terminal(c));
    Ok(if is_printable { yaml } else { text::escape_json(&format!("{value:#}\n")) })
}

/// Reads several files on one budget, so that many small ones cannot together take more memory than one may.
pub(crate) struct Reader<'a> {
    budget: Budget<'a>,
    top_keys: TopKeys,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(limits: &'a Limits) -> Self {
        Self { budget: Budget::new(limits), top_keys: TopKeys::LastWins }
    }

    pub(crate) fn parse(&mut self, bytes: &[u8]) -> Result<Vec<Value>, Error> {
        let text = str::from_utf8(bytes)
            .map_err(|error| Error { line: line_at(bytes, error.valid_up_to()), cause: Cause::Encoding })?;
        let text = text.trim_start_matches('\u{feff}');
        self.parse_text(text).map_err(|error| explain(error, text))
    }

    fn parse_text(&mut self, text: &str) -> Result<Vec<Value>, Error> {
        if !text.trim_start().starts_with('{') {
            return yaml::parse(text, &mut self.budget, self.top_keys);
        }
        let mut documents: Vec<Value> = Vec::new();
        match json::parse(text.as_bytes(), &mut self.budget, &mut documents) {
            Ok(()) => Ok(documents),
            // YAML in flow style opens with a brace too. Whichever reader got further knows best what is wrong.
            Err(json @ Error { cause: Cause::Json(_), .. }) if documents.len() < 2 => {
                yaml::parse(text, &mut self.budget, self.top_keys).map_err(|yaml| {
                    if matches!(yaml.cause, Cause::Yaml(_)) && yaml.line <= json.line { json } else { yaml }
                })
            }
            Err(error) => Err(error),
        }
    }
}

/// Names a `//` comment or a no-break space near the error. Parsers fail a line or two after these, and never mention them.
fn explain(error: Error, text: &str) -> Error {
    let nearby = (1..).zip(text.lines()).take(error.line).skip(error.line.saturating_sub(3));
    let mut causes = nearby.filter_map(|(line, text): (usize, &str)| match text.trim_ascii_start() {
        text if text.starts_with("//") => Some(Error { line, cause: Cause::SlashComment }),
        text if text.starts_with('\u{a0}') || text.contains(":\u{a0}") => {
            Some(Error { line, cause: Cause::NoBreakSpace })
        }
        _ => None,
    });
    if matches!(error.cause, Cause::Json(_) | Cause::Yaml(_)) { causes.next().unwrap_or(error) } else { error }
}
