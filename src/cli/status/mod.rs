//! `ratline status`: what is installed, where it is going and, when it is stuck, why and what would free it.
//!
//! It reads the resources and the records and pulls nothing, so it works when the registry is the problem.

mod summary;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::Error;
use super::connect::Connection;
use super::live::{self, Records};
use super::output::{self, Format};
use crate::cluster::{Cluster, observe};
use crate::decide::api::ClusterExtension;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text::{causes, list};
use summary::{Listing, STALE, Summary, Unreachable};

/// The holder of the Lease renews it every three seconds.
const RENEWAL_WAIT: Duration = Duration::from_secs(4);
/// How long one of several clusters may take to answer at all.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// The ClusterExtension to show in full [default: a line for each]
    name: Option<String>,
    /// Show the images that each extension's pods run
    #[arg(long)]
    images: bool,
    /// Exit with 1 if any extension that is shown is not ready, or a cluster is unreachable
    #[arg(long)]
    strict: bool,
    /// Output format
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    kubeconfig: Option<PathBuf>,
    /// A kubeconfig context (repeatable) [default: the current one]
    #[arg(long = "context", value_name = "NAME", help_heading = "Cluster")]
    contexts: Vec<String>,
    /// Every context of the kubeconfig
    #[arg(long, conflicts_with = "contexts", help_heading = "Cluster")]
    all_contexts: bool,
    #[command(flatten)]
    records: Records,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let is_one_cluster = !args.all_contexts && args.contexts.len() <= 1;
    let listing = if is_one_cluster { args.one_cluster().await? } else { args.several_clusters().await? };
    match (&args.name, &listing.extensions[..]) {
        (Some(_), [one]) if is_one_cluster => args.output.print(one, text::describe)?,
        _ => args.output.print(&listing, text::overview)?,
    }
    let unready = listing.extensions.iter().filter(|it| !it.ready).map(|it| &it.name);
    let unready = list(unready.chain(listing.unreachable.iter().map(|it| &it.context)), ", ", 20);
    if args.strict && !unready.is_empty() {
        return Err(format!("not ready: {unready}").into());
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn connection(&self, context: Option<&String>) -> Connection {
        Connection { kubeconfig: self.kubeconfig.clone(), context: context.cloned() }
    }

    async fn one_cluster(&self) -> Result<Listing, Error> {
        let cluster = self.connection(self.contexts.first()).cluster().await?;
        let extensions = match &self.name {
            Some(name) => vec![live::extension(&cluster, name).await?],
            None => live::all(&cluster).await?,
        };
        Ok(Listing { extensions: self.summarize(&cluster, extensions, None).await?, ..Listing::default() })
    }

    async fn several_clusters(&self) -> Result<Listing, Error> {
        let contexts = if self.all_contexts { self.connection(None).contexts()? } else { self.contexts.clone() };
        let read = async |context: &String| {
            let reach = async {
                let cluster = self.connection(Some(context)).cluster().await?;
                Ok::<_, Error>((live::all::<ClusterExtension>(&cluster).await?, cluster))
            };
            let answer = tokio::time::timeout(PATIENCE, reach).await;
            let (mut extensions, cluster) = answer.map_err(|_| format!("no answer in {} s", PATIENCE.as_secs()))??;
            extensions.retain(|it| self.name.as_ref().is_none_or(|name| *name == it.name_any()));
            self.summarize(&cluster, extensions, Some(context)).await
        };
        let mut listing = Listing::default();
        for (found, context) in join_all(contexts.iter().map(read)).await.into_iter().zip(&contexts) {
            match found {
                Ok(extensions) => listing.extensions.extend(extensions),
                Err(error) => {
                    listing.unreachable.push(Unreachable { context: context.clone(), error: causes(&*error) })
                }
            }
        }
        Ok(listing)
    }

    async fn summarize(
        &self,
        cluster: &Cluster,
        extensions: Vec<ClusterExtension>,
        context: Option<&String>,
    ) -> Result<Vec<Summary>, Error> {
        let warn = |message: &str| {
            output::note("warning", &context.map_or(message.to_owned(), |it| format!("{it}: {message}")))
        };
        let stale = !has_leader(cluster, &self.records.controller_namespace).await;
        if stale {
            warn(STALE);
        }
        let summary = async |extension: ClusterExtension| -> Result<Summary, Error> {
            // Someone who may not read Secrets still gets all but the history.
            let record = self.records.of(cluster, &extension).await.unwrap_or_else(|error| {
                warn(&causes(&*error));
                None
            });
            let mut summary = Summary { context: context.cloned(), ..Summary::new(extension, record, stale) };
            if self.images {
                summary.images = Some(observe::running_images(cluster, &summary.name, &summary.namespace).await?);
            }
            Ok(summary)
        };
        try_join_all(extensions.into_iter().map(summary)).await
    }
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
