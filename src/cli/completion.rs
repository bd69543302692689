//! `ratline completion`: the script that teaches a shell the commands and flags.

use std::process::ExitCode;

use super::{Error, output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell to write the script for
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, mut commands: clap::Command) -> Result<ExitCode, Error> {
    // The generator panics if a write fails, so it writes to memory.
    let mut script: Vec<u8> = Vec::new();
    clap_complete::generate(args.shell, &mut commands, "ratline", &mut script);
    output::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
