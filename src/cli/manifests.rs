//! Files of Kubernetes objects, read and printed as kubectl does.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Error, output};
use crate::decide::base::limits::Limits;
use crate::decide::base::names;
use crate::decide::base::{document, object, text};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub(super) enum Format {
    #[default]
    Yaml,
    Json,
}

impl Format {
    pub(super) fn print(self, objects: Vec<Value>) -> Result<(), Error> {
        match self {
            Self::Yaml => {
                for object in &objects {
                    output::print(&format!("---\n{}", document::to_yaml(object)?))?;
                }
            }
            Self::Json => {
                let mut list = json!({"apiVersion": "v1", "kind": "List"});
                object::set(&mut list, &["items"], objects);
                output::print(&(text::escape_json(&serde_json::to_string_pretty(&list)?) + "\n"))?;
            }
        }
        Ok(())
    }
}

/// The named files, and the YAML and JSON files under the named folders, each once. Hidden ones are passed over, and
/// so are links to folders.
pub(super) fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut found: Vec<PathBuf> = Vec::new();
    let mut waiting: Vec<PathBuf> = paths.iter().rev().cloned().collect();
    while let Some(path) = waiting.pop() {
        if path == Path::new("-") || !path.is_dir() {
            if !found.contains(&path) {
                found.push(path);
            }
            continue;
        }
        let list = || path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>();
        let mut entries = list().map_err(|error| format!("{}: {error}", path.display()))?;
        entries.retain(|entry| is_wanted(entry));
        entries.sort_by(|a, b| b.cmp(a));
        waiting.extend(entries);
    }
    Ok(found)
}

fn is_wanted(entry: &Path) -> bool {
    let is_hidden = entry.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let ends_in = |suffix: &&str| entry.extension().is_some_and(|own| own.eq_ignore_ascii_case(suffix));
    !is_hidden && if entry.is_dir() { !entry.is_symlink() } else { ["yaml", "yml", "json"].iter().any(ends_in) }
}

/// The documents in a file, or on stdin if that is `-`, with each List replaced by its items.
pub(super) fn read(file: &Path, limits: &Limits) -> Result<Vec<Value>, Error> {
    let read = || -> Result<Vec<Value>, Error> {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
        let mut bytes: Vec<u8> = Vec::new();
        let most: u64 = limits.max_document_bytes;
        if source.take(most.saturating_add(1)).read_to_end(&mut bytes)? as u64 > most {
            return Err(document::Cause::Size(most).into());
        }
        let documents = document::parse_objects(&bytes, limits)
            .map_err(|error| format!("{error}{}", template_hint(&bytes, error.line)))?;
        Ok(documents.into_iter().flat_map(document::unlist).collect())
    };
    read().map_err(|error| format!("{}: {error}", file.display()).into())
}

/// Names the last `{{` up to the line at which a file could not be read.
fn template_hint(bytes: &[u8], line: usize) -> String {
    let lines = bytes.split(|byte| *byte == b'\n').zip(1..=line);
    let last = lines.filter(|(text, _)| memchr::memmem::find(text, b"{{").is_some()).last();
    last.map(|(_, line)| format!(". Line {line} has {{{{ }}}}: if this is a template, render it first"))
        .unwrap_or_default()
}

/// Parses a `--namespace` flag.
pub(super) fn namespace(name: &str) -> Result<String, &'static str> {
    let advice = "a namespace has at most 63 lower-case letters, digits and inner dashes";
    names::is_label(name).then(|| name.to_owned()).ok_or(advice)
}
