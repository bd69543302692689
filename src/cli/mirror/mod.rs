//! `ratline mirror`: copies what some extensions need to a registry or a folder, and from such a folder to a registry.

mod out;
mod report;
mod selection;
mod sources;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{self, Format};
use super::query::Query;
use super::{Error, pull};
use crate::decide::base::reference::Reference;
use crate::decide::resolve::mirror::{Exclusion, Inventory};
use crate::registry::image::Destination;
use crate::registry::image::copy::{Cargo, Copier};
use report::Report;
use selection::Selection;

#[derive(clap::Args)]
#[command(mut_arg("extension", |flag| flag.hide(true)))]
pub struct Args {
    /// Copy what the ClusterExtensions in these files need, or those on stdin for -
    #[arg(long = "filename", short, value_name = "FILE", num_args = 1.., required_unless_present_any = ["from", "images"])]
    files: Vec<PathBuf>,
    /// Copy what an earlier run has put in this folder
    #[arg(long, value_name = "oci:DIR", value_parser = folder, conflicts_with_all = ["files", "places", "extension", "images", "exclusions"])]
    from: Option<PathBuf>,
    /// Where to copy it
    #[arg(long, value_name = "REGISTRY[/PREFIX]|oci:DIR", value_parser = destination, conflicts_with = "extension")]
    to: Destination,
    /// The folder for catalogs.yaml, inventory.json and the nodes' configuration, when copying to a registry
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Leave out what the mirror has, by the inventory.json from its --out
    #[arg(long, value_name = "FILE")]
    have: Option<PathBuf>,
    /// Copy this image too (repeatable)
    #[arg(long = "image", value_name = "REF")]
    images: Vec<Reference>,
    /// Leave out the images that match, but never a bundle; * matches any text (repeatable)
    #[arg(long = "exclude-image", value_name = "GLOB")]
    exclusions: Vec<Exclusion>,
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

fn destination(text: &str) -> Result<Destination, String> {
    if text.starts_with("oci:") {
        folder(text).map(Destination::Layout)
    } else {
        text.parse().map(Destination::Registry)
    }
}

fn folder(text: &str) -> Result<PathBuf, String> {
    text.strip_prefix("oci:").filter(|path| !path.is_empty()).map(PathBuf::from).ok_or("expected oci:DIR".to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    // All this is checked first, so that it does not fail after hours of copying.
    let mirror = if let Destination::Registry(mirror) = &args.to { Some(mirror) } else { None };
    let mut have = Inventory::default();
    if mirror.is_some() && !args.dry_run {
        have = out::prepare(
            args.out.as_ref().ok_or("name a folder for catalogs.yaml and registries.conf with --out DIR")?,
        )?;
    }
    if let Some(file) = &args.have {
        have.extend(out::read_inventory(file)?);
    }
    let copier = Copier::new(args.query.catalogs.pull.puller(), &args.to, args.parallel.into())?;

    let mut cargo = gather(&args, &copier).await?;
    have.extend(std::mem::take(&mut cargo.have));
    cargo.have = have;
    if mirror.is_none() {
        cargo.leave_out_held();
    }
    let mut repositories = BTreeSet::new();
    let mut counts = None;
    if args.dry_run {
        repositories = copier.rehearse(&mut cargo).await?;
    } else {
        let bar = pull::progress_bar().with_message(format!("copying {} images", cargo.images().len()));
        bar.set_length(cargo.bytes());
        let (blobs, published) = copier.copy(&mut cargo, &|bytes| bar.set_position(bytes)).await?;
        bar.finish_and_clear();
        counts = Some(blobs);
        match (mirror, &args.out, published) {
            (Some(mirror), Some(out), Some(published)) => {
                out::write(out, mirror, copier.access(mirror)?, published, &cargo)?
            }
            (Some(_), ..) => output::note("note", "not everything has arrived, so --out is left as it was"),
            _ if !cargo.failures.is_empty() => {}
            _ => output::note("note", "on the far side, run: ratline mirror --from oci:DIR --to REGISTRY --out DIR"),
        }
    }
    args.output.print(&Report::of(&cargo, mirror, counts, repositories), Report::describe)?;
    cargo.warnings.iter().for_each(|warning| output::note("warning", warning));
    cargo.failures.iter().for_each(|failure| output::note("error", &failure.message));
    Ok(if cargo.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn gather(args: &Args, copier: &Copier) -> Result<Cargo, Error> {
    if let Some(folder) = &args.from {
        let mut cargo = copier.gather_from(folder).await?;
        cargo.purposes.insert(format!("the folder {}", folder.display()));
        return Ok(cargo);
    }
    let mut selection =
        if args.files.is_empty() { Selection::default() } else { Selection::of(&args.files, &args.query).await? };
    let excluded = selection.exclude(&args.exclusions);
    selection.images.extend(args.images.iter().map(Reference::to_string));
    let Selection { images, catalogs, mut purposes, failures, .. } = selection;
    if purposes.is_empty() {
        purposes.clone_from(&images);
    }
    let mut cargo = copier.gather(&images, catalogs).await?;
    cargo.excluded = excluded;
    cargo.purposes = purposes;
    // A bundle that could not be read has usually failed in `gather` too. One error for it is enough.
    let surveyed = BTreeSet::from_iter(cargo.failures.iter().map(|failure| failure.image.clone()));
    cargo.failures.extend(failures.into_iter().filter(|failure| !surveyed.contains(&failure.image)));
    Ok(cargo)
}
