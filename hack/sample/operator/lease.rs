//! Leader election, by a Lease in the pod's namespace whose holder is the pod's name and a random suffix.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};

const NAME: &str = "widget-leader";

struct Candidate {
    leases: Api<Lease>,
    identity: String,
    duration: Duration,
    /// The Lease as it was last read, and since when it has been so.
    seen: (Option<LeaseSpec>, Instant),
}

/// Runs `work` whenever this process holds the Lease.
pub async fn lead<Work: Future<Output = ()>>(client: &Client, seconds: u64, work: impl Fn() -> Work) {
    let mut candidate = Candidate {
        leases: Api::default_namespaced(client.clone()),
        identity: format!("{}_{:08x}", std::env::var("HOSTNAME").unwrap_or_default(), fastrand::u32(..)),
        duration: Duration::from_secs(seconds),
        seen: (None, Instant::now()),
    };
    loop {
        candidate.campaign_until(true).await;
        println!("leading as {}", candidate.identity);
        tokio::select! {
            () = candidate.campaign_until(false) => println!("no longer leading"),
            () = work() => {}
        }
    }
}

impl Candidate {
    async fn campaign_until(&mut self, leading: bool) {
        while self.claim().await.inspect_err(|error| eprintln!("cannot hold the Lease: {error}")).unwrap_or(false)
            != leading
        {
            tokio::time::sleep(if leading { Duration::from_millis(500) } else { self.duration / 3 }).await;
        }
    }

    /// Takes or renews the Lease, unless someone else has renewed it within its duration.
    async fn claim(&mut self) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: self.duration.as_secs().try_into().ok(),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases.get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
            return self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await.map(|_| true);
        };
        if self.seen.0 != lease.spec {
            self.seen = (lease.spec.clone(), Instant::now());
        }
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
        if holder.is_some_and(|holder| *holder != self.identity) && self.seen.1.elapsed() < self.duration {
            return Ok(false);
        }
        self.leases.replace(NAME, &PostParams::default(), &Lease { spec, ..lease }).await.map(|_| true)
    }
}
