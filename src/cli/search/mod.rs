//! `ratline search`: the packages, channels and versions that exist, and which of them ratline can install.

mod survey;

use std::io;
use std::process::ExitCode;

use serde::Serialize;

use super::Error;
use super::catalogs::{CatalogArgs, Opened};
use super::output::{self, Format};
use crate::decide::base::text;
use crate::decide::fbc::relevance::{self, Relevance};
use survey::{Listed, Offering, Surveyed, survey};

#[derive(clap::Args)]
pub struct Args {
    /// Text to find in names, keywords and descriptions, in any case [default: all packages]
    word: Option<String>,
    /// List every version, as is done when one package matches
    #[arg(long)]
    versions: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    catalogs: CatalogArgs,
}

#[derive(Serialize)]
struct Found {
    packages: Vec<Listing>,
}

#[derive(Serialize)]
struct Listing {
    name: String,
    catalog: String,
    matched: Relevance,
    #[serde(flatten)]
    offering: Offering,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let word = args.word.as_deref().unwrap_or_default().to_lowercase();
    let catalogs = args.catalogs.open(None).await?;
    let mut packages: Vec<Listing> = Vec::new();
    for catalog in &catalogs {
        packages.extend(matches(catalog, &word)?);
    }
    if packages.is_empty() {
        let hint = text::suggestion(&word, catalogs.iter().flat_map(|catalog| catalog.content.packages()));
        return Err(format!("no package matches {word:?}{hint}").into());
    }
    packages.sort_by(|a, b| (a.matched, &a.name).cmp(&(b.matched, &b.name)));
    let by_name = packages.partition_point(|package| package.matched <= Relevance::DisplayName);
    let in_full = if args.versions { packages.len() } else { usize::from(by_name == 1 || packages.len() == 1) };
    args.output.print(&Found { packages }, |found| table(&found.packages, in_full))?;
    Ok(ExitCode::SUCCESS)
}

fn matches(Opened { name: catalog, content, cached, .. }: &Opened, word: &str) -> io::Result<Vec<Listing>> {
    let surveyed = match cached {
        // Every package, since the next search may be for another word.
        Some(entry) => entry.remember("search", || survey(content, ""))?,
        None => survey(content, word)?,
    };
    let mut found = Vec::new();
    for Surveyed { name, content } in surveyed {
        match content {
            Ok((about, offering)) => {
                let matched = relevance::judge(word, &name, &about);
                found.extend(matched.map(|matched| Listing { name, catalog: catalog.clone(), matched, offering }));
            }
            Err(fault) if name.to_lowercase().contains(word) => output::note("warning", &fault),
            // A broken package that was not searched for; `ratline check` names those.
            Err(_) => {}
        }
    }
    Ok(found)
}

fn verdict(package: &Offering, offer: &Listed) -> String {
    let word = offer.installable.map_or("unknown", |installable| if installable { "yes" } else { "no" });
    let deprecated = (package.deprecated || offer.deprecated).then_some("deprecated");
    text::list([word].into_iter().chain(deprecated).chain(offer.notes.iter().map(String::as_str)), ", ", 4)
}

fn channel_names(package: &Offering, names: &[String]) -> String {
    let is_default = |name: &&String| -> bool { Some(*name) == package.default_channel.as_ref() };
    let default = names.iter().filter(is_default).map(|name| format!("{name}*"));
    text::list(default.chain(names.iter().filter(|name| !is_default(name)).cloned()), ", ", 4)
}

/// A row for each version of the first `in_full` packages, and for each other the version that a first install takes.
fn table(packages: &[Listing], in_full: usize) -> io::Result<String> {
    let several_catalogs = packages.iter().any(|package| package.catalog != packages[0].catalog);
    let (full, brief) = packages.split_at(in_full);
    let full =
        full.iter().flat_map(|package| package.offering.versions.iter().map(move |it| (package, it, &it.channels)));
    let brief = brief.iter().filter_map(|package| {
        let best = package.offering.versions.iter().min_by_key(|offer| offer.deprecated)?;
        Some((package, best, &package.offering.channels))
    });
    let rows = full.chain(brief).map(|(package, offer, channels)| {
        let catalog = if several_catalogs { package.catalog.clone() } else { String::new() };
        [
            package.name.clone(),
            offer.version.to_string(),
            channel_names(&package.offering, channels),
            verdict(&package.offering, offer),
            catalog,
        ]
    });
    let version = if in_full == 0 { "LATEST" } else { "VERSION" };
    output::table(["PACKAGE", version, "CHANNELS", "INSTALLABLE", if several_catalogs { "CATALOG" } else { "" }], rows)
}
