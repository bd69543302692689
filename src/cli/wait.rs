//! Waits for extensions to be ready, and shows what each is doing meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Error, output};
use crate::cluster::Cluster;
use crate::decide::api::conditions::{Reason, Type};
use crate::decide::api::{self, ClusterExtension};

pub const POLL: Duration = Duration::from_millis(250);
pub const UNSEEN: &str = "no controller has looked at it; is `ratline run` running?";
/// How long an extension may go without a status before the user is told. A running controller is quicker.
const SILENCE: Duration = Duration::from_secs(5);
/// Reasons of `Progressing` that waiting does not end.
const FINAL: [Reason; 5] = [
    Reason::Blocked,
    Reason::InvalidConfiguration,
    Reason::RolledBack,
    Reason::ProgressDeadlineExceeded,
    Reason::Paused,
];

enum Progress {
    Unseen,
    Working(String),
    Stopped(String),
    Ready(String),
}

fn progress(extension: &ClusterExtension) -> Progress {
    let current = extension.status.as_ref().filter(|it| it.observed_generation == extension.metadata.generation);
    let Some(status) = current else { return Progress::Unseen };
    let [ready, progressing] = [Type::Ready, Type::Progressing].map(|kind| kind.find(&status.conditions));
    match (ready, progressing, &status.install) {
        (Some(ready), _, Some(install)) if ready.status == "True" => Progress::Ready(install.bundle.version.clone()),
        (_, Some(it), _) if FINAL.iter().any(|reason| reason.is_of(it)) => Progress::Stopped(it.message.clone()),
        _ => ready.or(progressing).map_or(Progress::Unseen, |it| Progress::Working(it.message.clone())),
    }
}

/// Fails if one is deleted, needs the user, or is not ready in time.
pub async fn until_ready(cluster: &Cluster, names: &[String], patience: Duration) -> Result<(), Error> {
    let start = Instant::now();
    let mut left = names.to_vec();
    let mut shown = BTreeMap::new();
    loop {
        for name in std::mem::take(&mut left) {
            let key = api::extension_key(&name);
            let message = match progress(&cluster.get(&key).await?.ok_or_else(|| format!("{key} was deleted"))?) {
                Progress::Ready(version) => {
                    output::note("ready", &format!("{name} {version}"));
                    continue;
                }
                Progress::Stopped(why) => return Err(format!("{key} cannot go on: {why}").into()),
                Progress::Working(message) => Some(message),
                Progress::Unseen => (start.elapsed() > SILENCE).then(|| UNSEEN.to_owned()),
            };
            if let Some(message) = message.filter(|message| shown.get(&name) != Some(message)) {
                output::note("waiting", &format!("{name}: {message}"));
                shown.insert(name.clone(), message);
            }
            left.push(name);
        }
        let Some(first) = left.first() else { return Ok(()) };
        if start.elapsed() >= patience {
            let why = shown.get(first).map_or(UNSEEN, String::as_str);
            return Err(format!("ClusterExtension {first} is not ready yet, and keeps trying: {why}").into());
        }
        tokio::time::sleep(POLL).await;
    }
}

/// The extension, once a controller has answered for its present spec.
pub async fn until_seen(cluster: &Cluster, name: &str, patience: Duration) -> Result<ClusterExtension, Error> {
    let start = Instant::now();
    let key = api::extension_key(name);
    while start.elapsed() < patience {
        let extension = cluster.get(&key).await?.ok_or_else(|| format!("{key} was deleted"))?;
        if !matches!(progress(&extension), Progress::Unseen) {
            return Ok(extension);
        }
        tokio::time::sleep(POLL).await;
    }
    Err(format!("{key}: {UNSEEN}").into())
}
