//! `ratline status`: what is installed, where it is going and, when it is stuck, why and what would free it.
//!
//! It reads the resources and the records and pulls nothing, so it works when the registry is the problem.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;

use super::Error;
use super::connect::Connection;
use super::live::{self, Records};
use super::output::{self, Colour, Format};
use crate::cluster::Cluster;
use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{BundleId, ClusterExtension, UpgradeStatus, WayOut};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::plan;
use crate::decide::record::{PastStep, Record, Release};

const STALE: &str = "no controller holds the Lease, so these facts are stale: nothing is watched, repaired or upgraded";
/// The holder of the Lease renews it every three seconds.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);
const GATES: [Reason; 4] =
    [Reason::AwaitingApproval, Reason::AwaitingWindow, Reason::HeldByOperator, Reason::HeldByDependent];

#[derive(clap::Args)]
pub struct Args {
    /// The ClusterExtension to show in full [default: a line for each]
    name: Option<String>,
    /// Exit with 1 if any extension that is shown is not ready
    #[arg(long)]
    strict: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    records: Records,
}

#[derive(Serialize)]
struct Listing {
    extensions: Vec<Summary>,
}

#[derive(Serialize)]
struct Summary {
    name: String,
    package: String,
    namespace: String,
    /// `Ready` is true for the present spec, and a controller is running to keep that up to date.
    ready: bool,
    /// Only a person can free it.
    stalled: bool,
    deprecated: bool,
    installed: Option<BundleId>,
    /// The bundle that is being rolled out.
    pending: Option<BundleId>,
    upgrade: Option<UpgradeStatus>,
    conditions: Vec<Condition>,
    history: Vec<PastStep>,
    stuck: Option<Stuck>,
    /// No controller holds the Lease, so all of this is as it was when the last one stopped.
    stale: bool,
}

#[derive(Serialize)]
struct Stuck {
    /// Often with the way out in words.
    why: String,
    /// Any one of these frees it.
    edits: Vec<Edit>,
    /// Nothing is wrong: the next hop is behind a gate, such as an approval.
    waiting: bool,
}

#[derive(Serialize)]
struct Edit {
    to: String,
    /// A merge patch for the ClusterExtension.
    patch: Value,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let stale = !has_leader(&cluster, &args.records.controller_namespace).await;
    if stale {
        output::note("warning", STALE);
    }
    let summary = async |extension: ClusterExtension| -> Summary {
        // Someone who may not read Secrets still gets all but the history.
        let record = args.records.of(&cluster, &extension).await.unwrap_or_else(|error| {
            output::note("warning", &text::causes(&*error));
            None
        });
        Summary::new(extension, record, stale)
    };
    let extensions = match &args.name {
        Some(name) => vec![live::extension(&cluster, name).await?],
        None => live::all(&cluster).await?,
    };
    let listing = Listing { extensions: futures::future::join_all(extensions.into_iter().map(summary)).await };
    match (&args.name, &listing.extensions[..]) {
        (Some(_), [one]) => args.output.print(one, describe)?,
        _ => args.output.print(&listing, overview)?,
    }
    let unready = text::list(listing.extensions.iter().filter(|it| !it.ready).map(|it| &it.name), ", ", 20);
    if args.strict && !unready.is_empty() {
        return Err(format!("not ready: {unready}").into());
    }
    Ok(ExitCode::SUCCESS)
}

/// The holder's clock may differ from ours, so a Lease that seems to have run out is watched for one more renewal.
/// If the Lease may not be read, a controller is assumed to run.
async fn has_leader(cluster: &Cluster, namespace: &str) -> bool {
    let key = ObjectKey::new("coordination.k8s.io", "Lease", namespace, "ratline");
    let read = async || cluster.get::<Lease>(&key).await.map(|lease| lease.and_then(|lease| lease.spec));
    let Ok(lease) = read().await else { return true };
    let Some(lease) = lease.filter(|lease| lease.holder_identity.as_ref().is_some_and(|it| !it.is_empty())) else {
        return false;
    };
    let age = lease.renew_time.as_ref().map(|renewed| Timestamp::now().duration_since(renewed.0).as_secs());
    if age.is_some_and(|age| age < lease.lease_duration_seconds.unwrap_or_default().into()) {
        return true;
    }
    tokio::time::sleep(RENEWAL_WAIT).await;
    read().await.map_or(true, |later| later.is_some_and(|later| later.renew_time != lease.renew_time))
}

impl Summary {
    fn new(extension: ClusterExtension, record: Option<Record>, stale: bool) -> Self {
        let status = extension.status.clone().unwrap_or_default();
        let holding = |kind: Type| kind.find(&status.conditions).filter(|condition| condition.status == "True");
        let mut summary = Self {
            ready: !stale
                && holding(Type::Ready).is_some_and(|it| it.observed_generation == extension.metadata.generation),
            stalled: holding(Type::Stalled).is_some(),
            deprecated: holding(Type::Deprecated).is_some(),
            name: extension.name_any(),
            package: extension.spec.package().to_owned(),
            namespace: extension.spec.namespace.clone(),
            installed: match &record {
                Some(record) => record.installed.as_ref().map(Release::id),
                None => status.install.map(|install| install.bundle),
            },
            pending: record.as_ref().and_then(|record| Some(record.pending.as_ref()?.release.id())),
            upgrade: status.upgrade,
            conditions: status.conditions,
            history: record.map(|record| record.history).unwrap_or_default(),
            stuck: None,
            stale,
        };
        summary.stuck = summary.obstacle(&extension, status.ways_out);
        summary
    }

    fn obstacle(&self, extension: &ClusterExtension, ways_out: Vec<WayOut>) -> Option<Stuck> {
        let find = |kind: Type| kind.find(&self.conditions);
        let Some(progress) =
            find(Type::Progressing).filter(|it| it.observed_generation == extension.metadata.generation)
        else {
            let why = "the controller has not seen this spec yet; if that lasts, check that it is running".to_owned();
            return Some(Stuck { why, edits: Vec::new(), waiting: false });
        };
        // ratline wrote these patches, so one that does not parse has been tampered with, and is not offered.
        let edit = |WayOut { to, patch }: WayOut| Some(Edit { to, patch: serde_json::from_str(&patch).ok()? });
        let edits: Vec<Edit> = ways_out.into_iter().filter_map(edit).collect();
        let gate = find(Type::UpgradeAvailable).filter(|it| GATES.iter().any(|reason| reason.is_of(it)));
        let unhealthy = find(Type::Available).filter(|it| Reason::ProbeFailure.is_of(it));
        let (cause, waiting) = match (gate, unhealthy) {
            _ if Reason::RollingOut.is_of(progress) && edits.is_empty() => return None,
            (_, Some(unhealthy)) if Reason::Succeeded.is_of(progress) => (unhealthy, false),
            (gate, None) if Reason::Succeeded.is_of(progress) => (gate?, true),
            // An extension that is outside its range says `Retrying` even if it only waits behind a gate.
            (Some(_), None) if Reason::Retrying.is_of(progress) => {
                (progress, !self.stalled && plan::tells_only_of_gate(&progress.message))
            }
            _ => (progress, false),
        };
        Some(Stuck { why: cause.message.clone(), edits, waiting })
    }

    fn reason(&self, kind: Type) -> String {
        kind.find(&self.conditions).map_or_else(|| "-".to_owned(), |condition| condition.reason.clone())
    }

    fn health(&self) -> &str {
        match Type::Available.find(&self.conditions).map(|condition| condition.status.as_str()) {
            _ if self.stale => "Stale",
            Some("True") => "Healthy",
            Some("False") => "Unhealthy",
            _ => "Unknown",
        }
    }

    fn advice(&self) -> String {
        let Some(Stuck { why, edits, waiting }) = &self.stuck else { return String::new() };
        let title = format!("{} is {}:", self.name, if *waiting { "waiting" } else { "stuck" });
        let mut out = format!("\n{}\n", output::paint(Colour::Yellow, &title));
        out.extend(why.lines().map(|line| format!("  {}\n", text::printable(line))));
        for Edit { to, patch } in edits {
            let patch = text::escape_json(&patch.to_string()).replace('\'', r"'\''");
            let command = format!("kubectl patch clusterextension {} --type merge -p '{patch}'", self.name);
            out += &format!("To {}:\n  {}\n", text::printable(to), text::printable(&command));
        }
        out
    }
}

fn version(bundle: Option<&BundleId>) -> String {
    bundle.map_or_else(|| "-".to_owned(), |bundle| bundle.version.clone())
}

fn overview(Listing { extensions }: &Listing) -> io::Result<String> {
    let rows = extensions.iter().map(|it| {
        let target = version(it.upgrade.as_ref().map(|upgrade| &upgrade.target));
        let (progress, outlook) = (it.reason(Type::Progressing), it.reason(Type::UpgradeAvailable));
        [
            it.name.clone(),
            it.package.clone(),
            version(it.installed.as_ref()),
            target,
            it.health().to_owned(),
            progress,
            outlook,
            if it.deprecated { "deprecated" } else { "" }.to_owned(),
        ]
    });
    let notice = if extensions.iter().any(|it| it.deprecated) { "NOTICE" } else { "" };
    let table =
        output::table(["NAME", "PACKAGE", "INSTALLED", "TARGET", "HEALTH", "PROGRESS", "UPGRADE", notice], rows)?;
    Ok(table + &extensions.iter().map(Summary::advice).collect::<String>())
}

fn describe(it: &Summary) -> io::Result<String> {
    let said = |kind: Type| -> Option<String> {
        let condition = kind.find(&it.conditions)?;
        let word = if kind == Type::Available { it.health() } else { &condition.reason };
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
        ("Health:", said(Type::Available)),
        ("Progress:", said(Type::Progressing)),
        ("Upgrade:", said(Type::UpgradeAvailable)),
        ("Notice:", said(Type::Deprecated).filter(|_| it.deprecated)),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    // An extension that is stuck shows the whole message below.
    let is_stuck = it.stuck.as_ref().is_some_and(|stuck| !stuck.waiting);
    let progress = if is_stuck { None } else { Type::Progressing.find(&it.conditions) };
    let notes = progress.into_iter().flat_map(|progress| progress.message.lines().skip(1));
    let facts = facts.chain(notes.map(|note| ["Note:".to_owned(), note.to_owned()]));
    let mut out = output::table(["Name:", &it.name], facts)?;
    if !it.history.is_empty() {
        let steps = it.history.iter().map(|PastStep { kind, version, began, ended, outcome, .. }| {
            let took = format!("{}s", ended.duration_since(*began).as_secs());
            [format!("{ended:.0}"), format!("{kind:?}"), version.to_string(), format!("{outcome:?}"), took]
        });
        out += &format!("\n{}", output::table(["ENDED", "STEP", "VERSION", "OUTCOME", "TOOK"], steps)?);
    }
    Ok(out + &it.advice())
}
