//! `ratline status`: what is installed, where it is going and, when it is stuck, why and what would free it.
//!
//! It reads the resources and the records and pulls nothing, so it works when the registry is the problem.

use std::io;
use std::process::ExitCode;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::Error;
use super::connect::Connection;
use super::live::{self, Records};
use super::output::{self, Colour, Format};
use crate::api::conditions::{Reason, Type};
use crate::api::{BundleId, ClusterExtension, UpgradeStatus};
use crate::record::{Past, Record, Release};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// The ClusterExtension to show in full [default: a line for each]
    name: Option<String>,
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
    extensions: Vec<Standing>,
}

#[derive(Serialize)]
struct Standing {
    name: String,
    package: String,
    namespace: String,
    installed: Option<BundleId>,
    /// The bundle that is being rolled out.
    pending: Option<BundleId>,
    upgrade: Option<UpgradeStatus>,
    conditions: Vec<Condition>,
    history: Vec<Past>,
    stuck: Option<Stuck>,
}

#[derive(Serialize)]
struct Stuck {
    /// Often with the way out in words.
    why: String,
    /// Any one of these frees it.
    edits: Vec<Edit>,
}

#[derive(Serialize)]
struct Edit {
    to: String,
    /// A merge patch for the ClusterExtension.
    patch: Value,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.connection.cluster().await?;
    let standing = async |extension: ClusterExtension| -> Standing {
        // Someone who may not read Secrets still gets all but the history.
        let record = args.records.of(&cluster, &extension).await.unwrap_or_else(|error| {
            output::note("warning", &text::causes(&*error));
            None
        });
        Standing::new(extension, record)
    };
    match &args.name {
        Some(name) => args.output.print(&standing(live::extension(&cluster, name).await?).await, describe)?,
        None => {
            let all = live::all(&cluster).await?.into_iter().map(standing);
            args.output.print(&Listing { extensions: futures::future::join_all(all).await }, overview)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Standing {
    fn new(extension: ClusterExtension, record: Option<Record>) -> Self {
        let status = extension.status.clone().unwrap_or_default();
        let mut standing = Self {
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
        };
        standing.stuck = standing.obstacle(extension.metadata.generation);
        standing
    }

    fn obstacle(&self, generation: Option<i64>) -> Option<Stuck> {
        let find = |kind: Type| -> Option<&Condition> { kind.find(&self.conditions) };
        let stuck = |why: &str, edits: Vec<Edit>| -> Option<Stuck> { Some(Stuck { why: why.to_owned(), edits }) };
        let edit = |to: &str, spec: Value| -> Edit { Edit { to: to.to_owned(), patch: json!({"spec": spec}) } };
        let Some(progress) = find(Type::Progressing).filter(|it| it.observed_generation == generation) else {
            return stuck(
                "the controller has not seen this spec yet; if that lasts, check that it is running",
                Vec::new(),
            );
        };
        let waiting = find(Type::UpgradeAvailable).filter(|it| Reason::AwaitingApproval.is_of(it));
        let wanted = waiting.and_then(|it| it.message.rsplit(' ').next());
        let approve = wanted.map(|version| edit("approve it", json!({"upgrade": {"approvedVersion": version}})));
        let unhealthy = find(Type::Available).filter(|it| it.status == "False");
        let known = [
            Reason::RollingOut,
            Reason::Succeeded,
            Reason::Paused,
            Reason::ProgressDeadlineExceeded,
            Reason::RolledBack,
        ];
        match known.into_iter().find(|reason| reason.is_of(progress)) {
            Some(Reason::RollingOut) => None,
            Some(Reason::Succeeded) => match (unhealthy, waiting) {
                (Some(unhealthy), _) => stuck(&unhealthy.message, Vec::new()),
                (None, waiting) => stuck(&waiting?.message, Vec::from_iter(approve)),
            },
            Some(Reason::Paused) => stuck(&progress.message, vec![edit("resume", json!({"paused": false}))]),
            Some(Reason::ProgressDeadlineExceeded | Reason::RolledBack) => {
                let stay = self.installed.iter().map(|BundleId { version, .. }| {
                    let mut spec = json!({"source": {"catalog": {"version": version}}});
                    // A range cannot tell one build of a version from the next; an approval can.
                    if self.upgrade.as_ref().is_some_and(|upgrade| upgrade.target.version.contains('+')) {
                        spec["upgrade"] = json!({"approval": "Manual", "approvedVersion": version});
                    }
                    edit(&format!("stay on {version}"), spec)
                });
                let more_hops = self.upgrade.as_ref().is_some_and(|upgrade| upgrade.hops > 1);
                let go_on =
                    more_hops.then(|| edit("go on past this hop", json!({"upgrade": {"onFailure": "Continue"}})));
                stuck(&progress.message, stay.chain(go_on).collect())
            }
            _ => stuck(&progress.message, Vec::from_iter(approve)),
        }
    }

    fn reason(&self, kind: Type) -> String {
        kind.find(&self.conditions).map_or_else(|| "-".to_owned(), |condition| condition.reason.clone())
    }

    fn health(&self) -> &str {
        match Type::Available.find(&self.conditions).map(|condition| condition.status.as_str()) {
            Some("True") => "Healthy",
            Some("False") => "Unhealthy",
            _ => "Unknown",
        }
    }

    fn advice(&self) -> String {
        let Some(Stuck { why, edits }) = &self.stuck else { return String::new() };
        let mut out = format!("\n{}\n", output::paint(Colour::Yellow, &format!("{} is stuck:", self.name)));
        out.extend(why.lines().map(|line| format!("  {}\n", text::printable(line))));
        for Edit { to, patch } in edits {
            let patch = patch.to_string().replace('\'', r"'\''");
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
        ]
    });
    let table = output::table(["NAME", "PACKAGE", "INSTALLED", "TARGET", "HEALTH", "PROGRESS", "UPGRADE"], rows)?;
    Ok(table + &extensions.iter().map(Standing::advice).collect::<String>())
}

fn describe(it: &Standing) -> io::Result<String> {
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
    let deprecated = Type::Deprecated.find(&it.conditions).is_some_and(|condition| condition.status == "True");
    let facts = [
        ("Package:", Some(it.package.clone())),
        ("Namespace:", Some(it.namespace.clone())),
        ("Installed:", Some(it.installed.as_ref().map_or_else(|| "nothing".to_owned(), bundle))),
        ("Pending:", it.pending.as_ref().map(bundle)),
        ("Target:", it.upgrade.as_ref().map(|upgrade| bundle(&upgrade.target))),
        ("Path:", it.upgrade.as_ref().map(path)),
        ("Health:", said(Type::Available)),
        ("Progress:", said(Type::Progressing)),
        ("Upgrade:", said(Type::UpgradeAvailable)),
        ("Notice:", said(Type::Deprecated).filter(|_| deprecated)),
    ];
    let facts = facts.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]));
    let mut out = output::table(["Name:", &it.name], facts)?;
    if !it.history.is_empty() {
        let steps = it.history.iter().map(|Past { kind, version, began, ended, outcome, .. }| {
            let took = format!("{}s", ended.duration_since(*began).as_secs());
            [format!("{ended:.0}"), format!("{kind:?}"), version.to_string(), format!("{outcome:?}"), took]
        });
        out += &format!("\n{}", output::table(["ENDED", "STEP", "VERSION", "OUTCOME", "TOOK"], steps)?);
    }
    Ok(out + &it.advice())
}
