//! The commands. Each is a module with its `Args` and a `run`, over the same functions that the controller uses.
//!
//! Results go to stdout; progress, warnings and errors to stderr. The exit code is 0, 1 for a failure or a refusal,
//! and 2 for wrong usage.

mod adopt;
mod cache;
mod case;
mod catalogs;
mod check;
mod completion;
pub mod connect;
mod convert;
mod crds;
mod error;
mod graph;
mod install;
mod live;
mod manifests;
mod migrate;
mod mirror;
pub mod output;
mod permissions;
mod plan;
mod publish;
mod pull;
mod query;
mod rehearsal;
mod render;
mod resources;
mod run;
mod search;
mod solving;
mod status;
mod uninstall;
mod update;
mod wait;

use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::decide::base::text;
pub use error::Error;

/// Installs and upgrades Kubernetes operators from File-Based Catalogs
#[derive(Parser)]
#[command(name = "ratline", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value, for the life of the process")]
enum Command {
    /// List packages, channels and versions, and which can be installed
    Search(search::Args),
    /// Show a package's upgrade graph
    Graph(graph::Args),
    /// Show the hops of an install or upgrade, what they change, and the images they need
    Plan(plan::Args),
    /// Raise the versions in files of ClusterExtensions, and change nothing else in them
    Update(update::Args),
    /// Install a package and all that it requires
    Install(install::Args),
    /// Show what deleting an extension deletes and keeps, and delete it
    Uninstall(uninstall::Args),
    /// Show what is installed and, if it is stuck, why
    Status(status::Args),
    /// Copy what extensions need to a registry, or across an air gap in a folder
    Mirror(mirror::Args),
    /// Push an operator's manifests as a bundle, and add it to your own catalog
    Publish(publish::Args),
    /// Find the faults in a catalog
    Check(check::Args),
    /// Print the objects that the controller would apply for a bundle
    Render(render::Args),
    /// Translate OLM v0 and v1alpha1 resources into v1
    Convert(convert::Args),
    /// Run the controller
    Run(run::Args),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print the least RBAC that spec.serviceAccount needs for a bundle or a whole path
    Permissions(permissions::Args),
    /// Rewrite a CRD's objects at its storage version, so that older versions can be dropped
    Migrate(migrate::Args),
    /// Hand an operator that OLM v0 or Helm installed over to a new extension
    Adopt(adopt::Args),
    /// Print a completion script for a shell
    Completion(completion::Args),
}

impl Command {
    /// No runtime exists yet, so a command that runs for long can build the one that suits it.
    fn run(self) -> Result<ExitCode, Error> {
        match self {
            Self::Search(args) => block_on(search::run(args)),
            Self::Graph(args) => block_on(graph::run(args)),
            Self::Plan(args) => block_on(plan::run(args)),
            Self::Update(args) => block_on(update::run(args)),
            Self::Install(args) => block_on(install::run(args)),
            Self::Uninstall(args) => block_on(uninstall::run(args)),
            Self::Status(args) => block_on(status::run(args)),
            Self::Mirror(args) => block_on(mirror::run(args)),
            Self::Publish(args) => block_on(publish::run(args)),
            Self::Check(args) => block_on(check::run(args)),
            Self::Render(args) => block_on(render::run(args)),
            Self::Convert(args) => convert::run(&args),
            Self::Run(args) => run::run(args),
            Self::Crds => crds::run(),
            Self::Permissions(args) => block_on(permissions::run(args)),
            Self::Migrate(args) => block_on(migrate::run(args)),
            Self::Adopt(args) => block_on(adopt::run(args)),
            Self::Completion(args) => completion::run(&args, Cli::command()),
        }
    }
}

/// Runs a short-lived command.
fn block_on(command: impl Future<Output = Result<ExitCode, Error>>) -> Result<ExitCode, Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command)
}

pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let plugin = Path::new(&program).file_stem().is_some_and(|name| name == "kubectl-ratline");
    let command = Cli::command().bin_name(if plugin { "kubectl ratline" } else { "ratline" });
    let cli = Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    cli.command.run().unwrap_or_else(|error| {
        output::note("error", &text::causes(&*error));
        ExitCode::FAILURE
    })
}
