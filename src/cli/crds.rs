//! `ratline crds`: the two CustomResourceDefinitions, as they are in `crds/`.

use std::process::ExitCode;

use super::Error;
use super::manifests::Format;
use crate::decide::api;

pub fn run() -> Result<ExitCode, Error> {
    Format::Yaml.print(api::definitions()?)?;
    Ok(ExitCode::SUCCESS)
}
