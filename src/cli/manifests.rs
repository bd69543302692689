//! Files of Kubernetes objects, read and printed as kubectl does.

use std::io::{self, Read};
use std::path::Path;

use serde_json::{Value, json};

use super::{Error, output};
use crate::decide::base::limits::Limits;
use crate::decide::base::{document, object};
use crate::decide::bundle;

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
                output::print(&(serde_json::to_string_pretty(&list)? + "\n"))?;
            }
        }
        Ok(())
    }
}

/// The documents in a file, or on stdin if that is `-`, with each List replaced by its items.
pub(super) fn read(file: &Path, limits: &Limits) -> Result<Vec<Value>, Error> {
    let read = || -> Result<Vec<Value>, Error> {
        let source: Box<dyn Read> =
            if file == "-" { Box::new(io::stdin()) } else { Box::new(std::fs::File::open(file)?) };
        let (mut bytes, most): (Vec<u8>, u64) = (Vec::new(), limits.max_document_bytes);
        if source.take(most.saturating_add(1)).read_to_end(&mut bytes)? as u64 > most {
            return Err(document::Cause::Size(most).into());
        }
        Ok(document::parse(&bytes, limits)?.into_iter().flat_map(document::unlist).collect())
    };
    read().map_err(|error| format!("{}: {error}", file.display()).into())
}

/// Parses a `--namespace` flag.
pub(super) fn namespace(name: &str) -> Result<String, &'static str> {
    let advice = "a namespace has at most 63 lower-case letters, digits and inner dashes";
    bundle::is_label(name).then(|| name.to_owned()).ok_or(advice)
}
