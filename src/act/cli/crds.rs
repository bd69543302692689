//! `ratline crds`: the two CustomResourceDefinitions, as they are in `crds/`.

use std::process::ExitCode;

use super::{Error, output};
use crate::{api, document};

pub fn run() -> Result<ExitCode, Error> {
    for definition in api::definitions()? {
        output::print(&format!("---\n{}", document::to_yaml(&definition)?))?;
    }
    Ok(ExitCode::SUCCESS)
}
