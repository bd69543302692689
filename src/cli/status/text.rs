//! The status for people.

use std::io;

use super::summary::{Edit, Listing, STALE, Stuck, Summary, Unreachable};
use crate::cli::output::{self, Colour};
use crate::decide::api::conditions::Type;
use crate::decide::api::{BundleId, UpgradeStatus};
use crate::decide::base::text;
use crate::decide::record::PastStep;

fn reason(it: &Summary, kind: Type) -> String {
    kind.find(&it.conditions).map_or_else(|| "-".to_owned(), |condition| condition.reason.clone())
}

fn health(it: &Summary) -> &str {
    match Type::Available.find(&it.conditions).map(|condition| condition.status.as_str()) {
        _ if it.stale => "Stale",
        Some("True") => "Healthy",
        Some("False") => "Unhealthy",
        _ => "Unknown",
    }
}

fn advice(it: &Summary) -> String {
    let Some(Stuck { why, edits, waiting }) = &it.stuck else { return String::new() };
    let place = it.context.as_ref().map(|context| format!(" in {context}")).unwrap_or_default();
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let context = it.context.as_ref().map(|context| format!(" --context {}", quote(context))).unwrap_or_default();
    let title = format!("{}{place} is {}:", it.name, if *waiting { "waiting" } else { "stuck" });
    let mut out = format!("\n{}\n", output::paint(Colour::Yellow, &title));
    out.extend(why.lines().map(|line| format!("  {}\n", text::printable(line))));
    for Edit { to, patch } in edits {
        let patch = quote(&text::escape_json(&patch.to_string()));
        let command = format!("kubectl{context} patch clusterextension {} --type merge -p {patch}", it.name);
        out += &format!("To {}:\n  {}\n", text::printable(to), text::printable(&command));
    }
    out
}

fn version(bundle: Option<&BundleId>) -> String {
    bundle.map_or_else(|| "-".to_owned(), |bundle| bundle.version.clone())
}

pub fn overview(Listing { extensions, unreachable }: &Listing) -> io::Result<String> {
    let of_extension = |it: &Summary| {
        [
            it.context.clone().unwrap_or_default(),
            it.name.clone(),
            it.package.clone(),
            version(it.installed.as_ref()),
            version(it.upgrade.as_ref().map(|upgrade| &upgrade.target)),
            health(it).to_owned(),
            reason(it, Type::Progressing),
            reason(it, Type::UpgradeAvailable),
            if it.deprecated { "deprecated" } else { "" }.to_owned(),
            text::list(it.images.iter().flatten(), ",", usize::MAX),
        ]
    };
    let of_cluster = |it: &Unreachable| {
        [it.context.as_str(), "-", "-", "-", "-", "Unreachable", "-", "-", "", ""].map(str::to_owned)
    };
    let mut rows = Vec::from_iter(extensions.iter().map(of_extension).chain(unreachable.iter().map(of_cluster)));
    rows.sort();
    let header =
        ["CONTEXT", "NAME", "PACKAGE", "INSTALLED", "TARGET", "HEALTH", "PROGRESS", "UPGRADE", "NOTICE", "IMAGES"];
    let table = output::table_without(&["CONTEXT", "NOTICE", "IMAGES"], header, rows)?;
    let why = |Unreachable { context, error }: &Unreachable| {
        format!(
            "\n{}\n  {}\n",
            output::paint(Colour::Red, &format!("{context} is unreachable:")),
            text::printable(error)
        )
    };
    Ok(table + &String::from_iter(extensions.iter().map(advice).chain(unreachable.iter().map(why))))
}

pub fn describe(it: &Summary) -> io::Result<String> {
    let state = |kind: Type| -> Option<String> {
        let condition = kind.find(&it.conditions)?;
        let word = if kind == Type::Available { health(it) } else { &condition.reason };
        let first_line = condition.message.lines().next().unwrap_or_default();
        Some(if first_line.is_empty() {
            word.to_owned()
        } else {
            format!("{word}: {}", text::shorten(first_line, 200))
        })
    };
    let bundle = |BundleId { name, version }: &BundleId| -> String { format!("{version} ({name})") };
    let path = |upgrade: &UpgradeStatus| -> String {
        let more =
            if usize::try_from(upgrade.hops).is_ok_and(|hops| hops > upgrade.path.len()) { " -> ..." } else { "" };
        text::list(upgrade.path.iter().map(|hop| &hop.version), " -> ", usize::MAX) + more
    };
    let facts = [
        ("Stale:", it.stale.then(|| STALE.to_owned())),
        ("Package:", Some(it.package.clone())),
        ("Namespace:", Some(it.namespace.clone())),
        ("Installed:", Some(it.installed.as_ref().map_or_else(|| "nothing".to_owned(), bundle))),
        ("Pending:", it.pending.as_ref().map(bundle)),
        ("Target:", it.upgrade.as_ref().map(|upgrade| bundle(&upgrade.target))),
        ("Path:", it.upgrade.as_ref().map(path)),
        ("Health:", state(Type::Available)),
        ("Progress:", state(Type::Progressing)),
        ("Upgrade:", state(Type::UpgradeAvailable)),
        ("Notice:", if it.deprecated { state(Type::Deprecated) } else { None }),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    // An extension that is stuck shows the whole message below.
    let is_stuck = it.stuck.as_ref().is_some_and(|stuck| !stuck.waiting);
    let progress = if is_stuck { None } else { Type::Progressing.find(&it.conditions) };
    let notes = progress.into_iter().flat_map(|progress| progress.message.lines().skip(1));
    let facts = facts.chain(notes.map(|note| ["Note:".to_owned(), note.to_owned()]));
    let facts = facts.chain(it.images.iter().flatten().map(|image| ["Image:".to_owned(), image.clone()]));
    let mut out = output::table(["Name:", &it.name], facts)?;
    if !it.history.is_empty() {
        let steps = it.history.iter().map(|PastStep { kind, from, version, digest, began, ended, outcome, .. }| {
            [
                format!("{ended:.0}"),
                format!("{kind:?}"),
                from.as_ref().map_or("-".to_owned(), ToString::to_string),
                version.to_string(),
                format!("{outcome:?}"),
                format!("{}s", ended.duration_since(*began).as_secs()),
                digest.clone().unwrap_or("-".to_owned()),
            ]
        });
        out +=
            &format!("\n{}", output::table(["ENDED", "STEP", "FROM", "VERSION", "OUTCOME", "TOOK", "DIGEST"], steps)?);
    }
    Ok(out + &advice(it))
}
