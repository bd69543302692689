//! `ratline check`: a catalog's faults, for its authors. It fails on one that strands a user.

use std::io;
use std::process::ExitCode;

use serde::Serialize;

use super::Error;
use super::cache::CacheArgs;
use super::output::{self, Colour, Format, count};
use super::pull::{self, Pull};
use crate::decide::base::text;
use crate::decide::resolve::audit::{self, Fault, Finding, Severity};

#[derive(clap::Args)]
pub struct Args {
    /// The catalog to check
    #[arg(value_name = "DIR|IMAGE")]
    catalog: String,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    pull: Pull,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(Default, Serialize)]
struct Report {
    packages: usize,
    channels: usize,
    bundles: usize,
    findings: Vec<Finding>,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let (catalog, _) = args.pull.catalog(&args.catalog, &args.cache).await?;
    let mut report = Report::default();
    for name in catalog.packages() {
        report.packages += 1;
        match catalog.package(name) {
            Ok(None) => {}
            Ok(Some(package)) => {
                report.channels += package.channels.len();
                report.bundles += package.bundles.len();
                report.findings.extend(audit::audit(&package));
                for document in pull::documents(&catalog, "olm.bundle", name)? {
                    report.findings.extend(audit::misfiled(name, &document?));
                }
            }
            Err(error) => report.findings.push(Finding::new(Fault::Malformed, name, None, text::causes(&error))),
        }
    }
    if report.packages == 0 {
        return Err(format!("{} holds no package; is it a File-Based Catalog?", args.catalog).into());
    }
    report.findings.sort_by_key(|finding| finding.severity);
    args.output.print(&report, describe)?;
    let failed = report.findings.iter().any(|finding| args.strict || finding.severity == Severity::Error);
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(Report { packages, channels, bundles, findings }: &Report) -> io::Result<String> {
    let mut out = String::new();
    for Finding { severity, package, channel, message, .. } in findings {
        let label = match severity {
            Severity::Error => output::paint(Colour::Red, "error"),
            Severity::Warning => output::paint(Colour::Yellow, "warning"),
        };
        let channel = channel.as_ref().map(|name| format!(", channel {name}")).unwrap_or_default();
        out += &format!("{label}: {}\n", text::printable(&format!("{package}{channel}: {message}")));
    }
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let size = [count(*packages, "package"), count(*channels, "channel"), count(*bundles, "bundle")];
    Ok(format!("{out}{}: {}, {}\n", size.join(", "), count(errors, "error"), count(findings.len() - errors, "warning")))
}
