//! Keeps the puller's credentials equal to the global pull secret and those of the controller's ServiceAccount.
//! Each is watched by name, so no other Secret is ever read. Any of them may be absent.
//!
//! It also notices a change to the signature policy, after which images must be judged again.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream, SelectAll};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::ResourceExt;
use tokio::sync::oneshot;

use super::{Shared, follow};
use crate::registry::image::Keyring;

/// Without the right to read a Secret, images that need none can still be pulled.
const FIRST_READ_DEADLINE: Duration = Duration::from_secs(5);

const POLICY_INTERVAL: Duration = Duration::from_secs(2);

/// Namespace and name.
type Name = (String, String);

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Registries")]
pub struct Options {
    /// A Secret with credentials for all pulls
    #[arg(long, value_name = "NS/NAME", value_parser = parse_name)]
    pub global_pull_secret: Option<Name>,
    /// The controller's own ServiceAccount, whose imagePullSecrets are used too
    #[arg(long, value_name = "NAME", default_value = "ratline")]
    pub service_account: String,
}

fn parse_name(text: &str) -> Result<Name, &'static str> {
    match text.split('/').collect::<Vec<&str>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok((namespace.to_owned(), name.to_owned())),
        _ => Err("expected NAMESPACE/NAME"),
    }
}

/// Returns once the Secrets have been read, so that the first pull has them. Calls `changed` after each change.
pub(super) async fn start(options: Options, shared: &Shared, changed: impl Fn() + Send + 'static) {
    let (read, is_read): (oneshot::Sender<()>, oneshot::Receiver<()>) = oneshot::channel();
    tokio::spawn(keep_current(options, shared.clone(), changed, read));
    // Past the deadline, a pull that needs a Secret is denied, and tried again once that has been read.
    _ = tokio::time::timeout(FIRST_READ_DEADLINE, is_read).await;
}

async fn keep_current(options: Options, shared: Shared, changed: impl Fn(), read: oneshot::Sender<()>) {
    let mut accounts = pin!(follow::<ServiceAccount>(&shared, &shared.namespace, &options.service_account));
    let mut watched: Watched = Watched::new(&shared, options.global_pull_secret.iter().cloned().collect(), None);
    let mut read = Some(read);
    let mut account_is_read = false;
    let mut policy = shared.puller.policy_stamp();
    let mut ticks = tokio::time::interval(POLICY_INTERVAL);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                if std::mem::replace(&mut policy, shared.puller.policy_stamp()) != policy {
                    changed();
                }
                continue;
            }
            Some(account) = accounts.next() => {
                let listed = account.and_then(|account| account.image_pull_secrets).into_iter().flatten();
                let own = listed.map(|secret| (shared.namespace.clone(), secret.name));
                let names: Vec<Name> = options.global_pull_secret.iter().cloned().chain(own).collect();
                if names != watched.names {
                    watched = Watched::new(&shared, names, Some(watched));
                }
                account_is_read = true;
            }
            Some((place, secret)) = watched.events.next() => watched.secrets[place] = Some(secret),
        }
        if shared.puller.set_credentials(keyring(watched.secrets.iter().flatten().flatten())) {
            changed();
        }
        if account_is_read && watched.secrets.iter().all(Option::is_some) {
            // Nobody listens once the deadline has passed.
            _ = read.take().map(|read| read.send(()));
        }
    }
}

struct Watched {
    names: Vec<Name>,
    /// For each name: nothing until it has been read, then the Secret if it exists.
    secrets: Vec<Option<Option<Secret>>>,
    events: SelectAll<BoxStream<'static, (usize, Option<Secret>)>>,
}

impl Watched {
    /// What `old` had read stays in use until it has been read again.
    fn new(shared: &Shared, names: Vec<Name>, old: Option<Self>) -> Self {
        let known = |name: &Name| {
            let old = old.as_ref()?;
            old.names.iter().zip(&old.secrets).find(|(held, _)| *held == name)?.1.clone()
        };
        let watch = |(place, (namespace, name)): (usize, &Name)| {
            follow::<Secret>(shared, namespace, name).map(move |secret| (place, secret)).boxed()
        };
        let events = stream::select_all(names.iter().enumerate().map(watch));
        Self { secrets: names.iter().map(known).collect(), names, events }
    }
}

/// A Secret that cannot be read is left out, so that the others still work. A pull that needs it is denied.
fn keyring<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Keyring {
    let mut keyring = Keyring::default();
    for secret in secrets {
        let config = secret.data.as_ref().and_then(|data| data.get(".dockerconfigjson").or(data.get(".dockercfg")));
        let added = match config {
            Some(config) => keyring.add(&config.0).map_err(|error| error.to_string()),
            None => Err("it has neither .dockerconfigjson nor .dockercfg".to_owned()),
        };
        added.unwrap_or_else(|cause| tracing::warn!(secret = secret.name_any(), "ignoring a pull secret: {cause}"));
    }
    keyring
}
