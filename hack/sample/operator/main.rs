//! The sample operator. One program plays every version; its arguments say which.
//!
//! It is ready as soon as it serves its webhooks, but only the holder of its Lease looks after Widgets.

mod hooks;
mod lease;
mod webhooks;
mod widgets;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    release: widgets::Release,
    /// Where to answer probes
    #[arg(long, default_value = "127.0.0.1:0")]
    health: SocketAddr,
    /// Where to serve the webhooks
    #[arg(long, requires = "certificates")]
    webhooks: Option<SocketAddr>,
    /// The folder with tls.crt and tls.key
    #[arg(long)]
    certificates: Option<PathBuf>,
    /// How long the Lease lasts; 0 turns leader election off
    #[arg(long, default_value_t = 3)]
    lease_seconds: u64,
    /// Be the server of a Widget, and not the operator
    #[arg(long)]
    operand: bool,
    /// Be a hook, and not the operator
    #[arg(long, value_enum)]
    hook: Option<hooks::Hook>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kube::Client::try_default().await?;
    if let Some(hook) = args.hook {
        return hooks::run(hook, &client, &args.release.group).await;
    }
    if args.operand {
        widgets::require_gadgets(&client, &args.release.group).await?;
    }
    if let (Some(address), Some(certificates)) = (args.webhooks, &args.certificates) {
        webhooks::serve(address, certificates).await?;
    }
    let health = axum::Router::new().fallback(async || "ok");
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind(args.health).await?, health).into_future());

    let work = async {
        match (args.operand, args.lease_seconds) {
            (true, _) => std::future::pending().await,
            (false, 0) => widgets::look_after(&client, &args.release).await,
            (false, seconds) => lease::lead(&client, seconds, || widgets::look_after(&client, &args.release)).await,
        }
    };
    // As most operators do, it leaves its Lease to run out.
    tokio::select! {
        () = work => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}
