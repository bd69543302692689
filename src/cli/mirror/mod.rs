//! `ratline mirror`: copies what some extensions need to a registry or a folder, and from such a folder to a registry.

mod report;
mod selection;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::str::FromStr;

use super::output::{self, Format};
use super::query::Query;
use super::{Error, pull};
use crate::decide::base::document;
use crate::decide::resolve::mirror::Mirror;
use crate::registry::image::copy::{Cargo, Copier};
use report::Report;
use selection::Selection;

#[derive(clap::Args)]
#[command(mut_arg("extension", |flag| flag.hide(true)))]
pub struct Args {
    /// Copy what the ClusterExtensions in these files need, or those on stdin for -
    #[arg(long = "filename", short, value_name = "FILE", num_args = 1.., required_unless_present = "from")]
    files: Vec<PathBuf>,
    /// Copy what an earlier run has put in this folder
    #[arg(long, value_name = "oci:DIR", value_parser = folder, conflicts_with_all = ["files", "places", "extension"])]
    from: Option<PathBuf>,
    /// Where to copy it
    #[arg(long, value_name = "REGISTRY[/PREFIX]|oci:DIR", conflicts_with = "extension")]
    to: Destination,
    /// The folder for catalogs.yaml, registries.conf and containerd's certs.d, when copying to a registry
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// List the images and their sizes, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Blobs to move at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=64))]
    parallel: u8,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    query: Query,
}

#[derive(Clone)]
enum Destination {
    Registry(Mirror),
    Layout(PathBuf),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("oci:") { folder(text).map(Self::Layout) } else { text.parse().map(Self::Registry) }
    }
}

fn folder(text: &str) -> Result<PathBuf, String> {
    text.strip_prefix("oci:").filter(|path| !path.is_empty()).map(PathBuf::from).ok_or("expected oci:DIR".to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    // Checked first, so that it does not fail after hours of copying.
    if matches!(args.to, Destination::Registry(_)) && !args.dry_run {
        let out = args.out.as_ref().ok_or("name a folder for catalogs.yaml and registries.conf with --out DIR")?;
        std::fs::create_dir_all(out).map_err(|error| format!("{}: {error}", out.display()))?;
    }
    let pull = &args.query.catalogs.pull;
    let copier = Copier::new(&pull.options, pull.limits, args.parallel.into());
    let mut cargo = match &args.from {
        Some(folder) => copier.gather_from(folder).await?,
        None => {
            let Selection { images, catalogs, failures } = Selection::of(&args.files, &args.query).await?;
            let mut cargo = copier.gather(&images, &catalogs).await?;
            // A bundle that could not be read has usually failed in `gather` too. One error for it is enough.
            let surveyed = BTreeSet::from_iter(cargo.failures.iter().map(|failure| failure.image.clone()));
            cargo.failures.extend(failures.into_iter().filter(|failure| !surveyed.contains(&failure.image)));
            cargo
        }
    };

    let bar = pull::progress_bar().with_message(format!("copying {} images", cargo.images().len()));
    bar.set_length(cargo.bytes());
    let progress = |bytes: u64| bar.set_position(bytes);
    let counts = match &args.to {
        _ if args.dry_run || cargo.bytes() == 0 => None,
        Destination::Layout(folder) => Some(copier.to_layout(&mut cargo, folder, &progress).await?),
        Destination::Registry(mirror) => Some(copier.to_registry(&mut cargo, mirror, &progress).await?),
    };
    bar.finish_and_clear();

    let mirror = if let Destination::Registry(mirror) = &args.to { Some(mirror) } else { None };
    match (mirror, &args.out) {
        _ if counts.is_none() => {}
        (Some(mirror), Some(out)) => configure(out, mirror, &cargo, &copier)?,
        _ => output::note("note", "on the far side, run: ratline mirror --from oci:DIR --to REGISTRY --out DIR"),
    }
    args.output.print(&Report::of(&cargo, mirror, counts), Report::describe)?;
    cargo.failures.iter().for_each(|failure| output::note("error", &failure.message));
    Ok(if cargo.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Writes what points a cluster at the mirror.
fn configure(out: &Path, mirror: &Mirror, cargo: &Cargo, copier: &Copier) -> Result<(), Error> {
    let write = |name: &str, text: &str| {
        let path = out.join(name);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, text));
        written.map_err(|error| format!("{}: {error}", path.display()))
    };
    let mut catalogs = String::new();
    for (heading, digest) in cargo.catalogs() {
        catalogs += &format!("---\n{}", document::to_yaml(&mirror.cluster_catalog(&heading, &digest))?);
    }
    write("catalogs.yaml", &catalogs)?;
    let (images, (plain_http, insecure)) = (cargo.images(), copier.security_of(mirror)?);
    let sources = BTreeSet::from_iter(images.iter().map(|listed| listed.image.registry.as_str()));
    write("registries.conf", &mirror.registries_conf(&sources, plain_http || insecure))?;
    for source in sources {
        write(&format!("certs.d/{source}/hosts.toml"), &mirror.hosts_toml(source, plain_http, insecure))?;
    }
    let lookaside = out.join("lookaside");
    if cargo.write_lookaside(&lookaside.join(&mirror.prefix))? {
        let advice =
            format!("serve the GPG signatures in {} as the lookaside of {}", lookaside.display(), mirror.registry);
        output::note("note", &advice);
    }
    Ok(())
}
