//! `ratline run`: the controller.

use std::process::ExitCode;
use std::time::Duration;

use tokio::runtime::Builder;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, fmt};

use super::Error;
use super::connect::Connection;
use crate::controller;
use crate::registry::image::Puller;

/// The async threads only wait on the network; parsing and unpacking have threads of their own.
const ASYNC_THREADS: usize = 2;

#[derive(clap::Args)]
pub struct Args {
    /// The form of the log, on stderr
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    /// The least severe level that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[command(flatten)]
    options: controller::Options,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<ExitCode, Error> {
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines: Box<dyn Layer<_> + Send + Sync> = match args.log_format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // The libraries' lines are left out: some quote whole replies, and a reply can be a Secret.
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("ratline", args.log_level))
        .try_init()?;

    let runtime = Builder::new_multi_thread().worker_threads(ASYNC_THREADS).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let puller = Puller::new(&args.options.images, args.options.limits)?;
        Ok(controller::run(args.options, puller, args.connection.config().await?).await?)
    });
    // An unpack that is under way is abandoned; the next start clears away what it left.
    runtime.shutdown_timeout(Duration::ZERO);
    outcome.map(|()| ExitCode::SUCCESS)
}
