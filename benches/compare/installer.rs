//! Either installer, started afresh with an empty cache, and what it spends.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::peer::Peer;
use crate::report::Cost;
use crate::rig::{self, Cluster, Controller, Registry, process};

/// Both report ready a moment before their watches and their Lease are in place.
const SETTLE: Duration = Duration::from_millis(500);
const LOG_LINES: usize = 40;

pub enum Side {
    Ratline,
    /// The folder of its binaries.
    Peer(PathBuf),
}

enum Processes {
    Ratline(Arc<Controller>),
    Peer(Box<Peer>),
}

/// Killed on drop.
pub struct Installer {
    processes: Processes,
    _folder: TempDir,
}

impl Installer {
    pub fn start(side: &Side, cluster: &Arc<Cluster>, registry: &Registry) -> Self {
        cluster.prepare();
        let folder = tempfile::tempdir_in(&cluster.dir).unwrap();
        let processes: Processes = match side {
            Side::Ratline => {
                // The run before was killed, and its Lease would have to expire first.
                for lease in cluster.list("Lease", rig::NAMESPACE, "") {
                    cluster.delete("Lease", &format!("{}/{}", rig::NAMESPACE, rig::text(&lease["metadata"]["name"])));
                }
                let launch = Controller::on(cluster).cache_dir(folder.path());
                Processes::Ratline(launch.args(["--plain-http", &registry.address]).start())
            }
            Side::Peer(binaries) => Processes::Peer(Peer::start(binaries, folder.path(), cluster, registry).into()),
        };
        std::thread::sleep(SETTLE);
        Self { processes, _folder: folder }
    }

    /// Kills it, and starts it on the same cache.
    pub fn restart(&mut self) {
        match &mut self.processes {
            Processes::Ratline(controller) => controller.restart(),
            Processes::Peer(peer) => peer.restart(),
        }
    }

    /// Whether its HTTP server has the catalog. The status can say so while the cache is still empty.
    pub fn serves(&self, catalog: &str) -> bool {
        let (client, base) = match &self.processes {
            Processes::Ratline(it) => (rig::http().build().unwrap(), format!("http://{}", it.catalog_address)),
            Processes::Peer(it) => (it.client.clone(), format!("https://{}", it.catalog_address)),
        };
        let request = client.head(format!("{base}/catalogs/{catalog}/api/v1/all"));
        rig::block_on(async { request.send().await }).is_ok_and(|response| response.status().is_success())
    }

    /// The time that `work` takes, the CPU time spent meanwhile, and the peak memory since the start.
    pub fn cost(&self, work: impl FnOnce()) -> Cost {
        let (cpu_before, start) = (self.cpu_time(), Instant::now());
        work();
        let (time, anonymous) = (start.elapsed(), self.pids().into_iter().map(process::peak_anonymous_memory).sum());
        Cost { time, cpu: self.cpu_time() - cpu_before, memory: self.peak_memory(), anonymous }
    }

    pub fn peak_memory(&self) -> f64 {
        self.memory("VmHWM")
    }

    /// The MiB of all its processes, by their name in `/proc/PID/status`.
    pub fn memory(&self, name: &str) -> f64 {
        self.pids().into_iter().map(|pid| process::memory(pid, name)).sum()
    }

    fn cpu_time(&self) -> Duration {
        self.pids().into_iter().map(process::cpu_time).sum()
    }

    fn pids(&self) -> Vec<u32> {
        match &self.processes {
            Processes::Ratline(controller) => vec![controller.pid()],
            Processes::Peer(peer) => peer.pids(),
        }
    }
}

impl Drop for Installer {
    /// When a turn fails, says whose it was and what that side logged last.
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let logs = match &self.processes {
            Processes::Ratline(controller) => vec![("ratline", controller.log())],
            Processes::Peer(peer) => peer.logs(),
        };
        for (program, log) in logs {
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("--- the end of {program}'s log\n{}", lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
        }
    }
}
