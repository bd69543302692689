//! `ratline publish`: makes a bundle of an operator's manifests, pushes it, and adds it to a catalog of one's own.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use serde::Serialize;

use super::output::{self, Format};
use super::pull::{self, Pull};
use super::{Error, manifests};
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::base::version::{self, SkipRange, Version};
use crate::decide::base::{names, text};
use crate::decide::bundle::Bundle;
use crate::decide::bundle::assemble::{self, Assembled};
use crate::decide::plan::{self, RenderInput};
use crate::decide::resolve::mirror::Mirror;
use crate::decide::resolve::publish::{self, Addition, Entry};
use crate::registry::image::copy::{Publication, Publisher};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub struct Args {
    /// The manifests: files, folders, or - for stdin
    #[arg(long = "filename", short, value_name = "PATH", num_args = 1.., group = "input")]
    files: Vec<PathBuf>,
    /// Publish this folder, with manifests/ and metadata/, as it is
    #[arg(long, value_name = "DIR", group = "input")]
    bundle: Option<PathBuf>,
    /// The package's name
    #[arg(long, value_name = "NAME", value_parser = package)]
    package: String,
    /// The bundle's version
    #[arg(long, value_parser = version)]
    version: Version,
    /// Where the bundles and PREFIX/catalog:latest are
    #[arg(long, value_name = "REGISTRY/PREFIX")]
    to: Mirror,
    /// The channel to add it to
    #[arg(long, value_name = "NAME", default_value = "stable", value_parser = channel)]
    channel: String,
    /// The version that it replaces [default: the channel's highest lower one]
    #[arg(long, value_name = "VERSION")]
    replaces: Option<String>,
    /// Versions that upgrade straight to it (repeatable)
    #[arg(long, value_name = "VERSION", value_delimiter = ',')]
    skips: Vec<String>,
    /// A range of such versions
    #[arg(long, value_name = "RANGE")]
    skip_range: Option<SkipRange>,
    /// Let this Secret have values (repeatable)
    #[arg(long = "allow-secret", value_name = "NAME", value_delimiter = ',', conflicts_with = "bundle")]
    allowed_secrets: Vec<String>,
    /// Make every check, and push nothing
    #[arg(long)]
    dry_run: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    pull: Pull,
}

fn package(name: &str) -> Result<String, &'static str> {
    names::is_label(name).then(|| name.to_owned()).ok_or("use at most 63 lower-case letters, digits and inner dashes")
}

fn channel(name: &str) -> Result<String, &'static str> {
    names::is_subdomain(name).then(|| name.to_owned()).ok_or("use lower-case letters, digits, dots and inner dashes")
}

fn version(text: &str) -> Result<Version, String> {
    text.strip_prefix('v').unwrap_or(text).parse().map_err(|error| format!("{error}; write it as in 1.2.3"))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    entry: Entry,
    channel: String,
    image: Reference,
    /// The only one that it installs in.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    catalog: Reference,
    catalog_digest: Digest,
    outcome: &'static str,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let Assembled { files, bundle, left_out } = read(&args)?;
    for what in left_out.iter().chain(bundle.left_out()) {
        output::note("note", &format!("left out {what}"));
    }
    let limits = &args.pull.limits;
    // What cannot be installed is not published.
    let rendered = plan::render_packed(&files, &RenderInput { any_scope: true, ..RenderInput::default() }, limits)?;
    rendered.requirements?;

    let publisher =
        Publisher::new(args.pull.puller(), &args.to, (&args.package, &args.version), &files, bundle.annotations())?;
    let image = publisher.image();
    let document = publish::document(&bundle, &files, &rendered.rendering.objects, &args.version, &image, limits);
    let Args { package, version, channel, replaces, skips, skip_range, dry_run, .. } = args;
    let addition = Addition { package, version, document, channel, replaces, skips, skip_range };
    let Publication { entry, catalog, digest, is_repeated } = publisher.publish(&addition, dry_run).await?;
    let outcome = match (is_repeated, dry_run) {
        (true, _) => "is already in",
        (false, true) => "would be added to",
        (false, false) => "was added to",
    };
    let namespace = bundle.home().map(str::to_owned);
    let report =
        Report { entry, channel: addition.channel, image, namespace, catalog, catalog_digest: digest, outcome };
    args.output.print(&report, describe)?;
    Ok(ExitCode::SUCCESS)
}

fn read(Args { files, bundle, package, version, allowed_secrets, pull, .. }: &Args) -> Result<Assembled, Error> {
    let Some(folder) = bundle else {
        let mut objects = Vec::new();
        for file in manifests::files(files)? {
            let name = if file == *"-" { "stdin".to_owned() } else { file.display().to_string() };
            objects.extend(manifests::read(&file, &pull.limits)?.into_iter().map(|object| (name.clone(), object)));
        }
        return Ok(assemble::assemble(objects, (package, version), allowed_secrets, &pull.limits)?);
    };
    let files = pull::read_bundle(folder, &pull.limits)?;
    let bundle = Bundle::parse(&files, &pull.limits)?;
    if bundle.package() != package {
        return Err(format!("{} holds the package {:?}; correct --package", folder.display(), bundle.package()).into());
    }
    if let Some(declared) = bundle.version().filter(|declared| !version::names(declared, version)) {
        return Err(format!("{} holds version {declared}; correct --version", folder.display()).into());
    }
    Ok(Assembled { files, bundle, left_out: Vec::new() })
}

fn describe(
    Report { entry, channel, image, namespace, catalog, catalog_digest, outcome }: &Report,
) -> io::Result<String> {
    let rows = [
        ("bundle", Some(image.to_string())),
        ("replaces", entry.replaces.clone()),
        ("skips", (!entry.skips.is_empty()).then(|| text::list(&entry.skips, ", ", 20))),
        ("skip range", entry.skip_range.clone()),
        ("namespace", namespace.clone()),
        ("catalog", Some(catalog.at(catalog_digest.clone()).to_string())),
    ];
    let row = |(name, value): (&str, Option<String>)| Some(format!("  {name:<11}{}\n", text::printable(&value?)));
    Ok(format!(
        "{} {outcome} the channel {channel} of {catalog}\n{}",
        entry.name,
        String::from_iter(rows.into_iter().filter_map(row))
    ))
}
