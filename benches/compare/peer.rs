//! OLM v1's two processes, run as a cluster-admin on ratline's CRDs, without leader election.
//!
//! Both empty their cache folder as they start, and by default that is /var/cache and they listen on every
//! interface. So every folder and address is named here.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::rig::{self, Cluster, Registry};

const PROGRAMS: [&str; 2] = ["catalogd", "operator-controller"];
const NAMESPACE: &str = "olmv1-system";

pub struct Peer {
    processes: [Process; 2],
    pub catalog_address: String,
    /// Trusts its certificate.
    pub client: reqwest::Client,
}

struct Process {
    command: Command,
    probe_address: String,
    log: PathBuf,
    child: Option<Child>,
}

/// Checks that `dir` holds both programs.
pub fn locate(dir: &Path) -> PathBuf {
    for program in PROGRAMS {
        assert!(dir.join(program).is_file(), "--peer {} holds no {program}", dir.display());
    }
    dir.canonicalize().unwrap()
}

impl Peer {
    /// Everything that it writes goes into `folder`.
    pub fn start(binaries: &Path, folder: &Path, cluster: &Cluster, registry: &Registry) -> Self {
        furnish(folder, cluster, registry);
        let listeners = [(); 5].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [catalog_address, metrics, webhook, probes @ ..] = listeners.map(|free| free.local_addr().unwrap());
        let [mut catalogd, mut controller] = [0, 1].map(|index| {
            let mut command = Command::new(binaries.join(PROGRAMS[index]));
            command.current_dir(folder).env_clear().env("HOME", folder).env("TMPDIR", folder.join("tmp"));
            command.env("KUBECONFIG", cluster.kubeconfig()).env("PEER_TOKEN_FILE", folder.join("token"));
            command.env("CONTAINERS_REGISTRIES_CONF", folder.join("registries.conf"));
            let probe_address = probes[index].to_string();
            command.args(["--system-namespace", NAMESPACE, "--health-probe-bind-address", &probe_address]);
            Process { command, probe_address, log: folder.join(format!("{}.log", PROGRAMS[index])), child: None }
        });
        let catalog_address = catalog_address.to_string();
        let command = &mut catalogd.command;
        command.arg("--cache-dir").arg(folder.join("catalogs"));
        command.args(["--tls-cert", "trust/tls.crt", "--tls-key", "tls.key"]);
        command.args(["--catalogs-server-addr", &catalog_address, "--external-address", &catalog_address]);
        command.args(["--metrics-bind-address", &metrics.to_string()]);
        command.args(["--webhook-server-port", &webhook.port().to_string()]);
        let command = &mut controller.command;
        command.arg("--cache-path").arg(folder.join("bundles")).arg("--catalogd-cas-dir").arg(folder.join("trust"));

        let trusted = reqwest::Certificate::from_pem(&fs::read(folder.join("trust/tls.crt")).unwrap()).unwrap();
        let client = rig::http().tls_certs_only([trusted]).build().unwrap();
        let mut peer = Self { processes: [catalogd, controller], catalog_address, client };
        peer.restart();
        peer
    }

    pub fn restart(&mut self) {
        self.processes.iter_mut().for_each(Process::respawn);
        self.processes.iter_mut().for_each(Process::await_ready);
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().flat_map(|process| &process.child).map(Child::id).collect()
    }

    /// Each program's name and log.
    pub fn logs(&self) -> Vec<(&'static str, String)> {
        let logs = self.processes.iter().map(|process| fs::read_to_string(&process.log).unwrap_or_default());
        PROGRAMS.into_iter().zip(logs).collect()
    }
}

/// What its pods would have been given: a certificate, a ServiceAccount's token and the registry's settings.
fn furnish(folder: &Path, cluster: &Cluster, registry: &Registry) {
    cluster.create_namespace(NAMESPACE);
    let account = json!({"name": "peer", "namespace": NAMESPACE});
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}));
    let key: rcgen::CertifiedKey<rcgen::KeyPair> = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let files = [
        ("trust/tls.crt", key.cert.pem()),
        ("tls.key", key.signing_key.serialize_pem()),
        ("token", cluster.kubectl(&["--namespace", NAMESPACE, "create", "token", "peer"]).trim().to_owned()),
        ("registries.conf", format!("[[registry]]\nlocation = \"{}\"\ninsecure = true\n", registry.address)),
    ];
    rig::write_files(folder, &files.map(|(path, content)| (path.to_owned(), content.into_bytes())).into());
    fs::create_dir(folder.join("tmp")).unwrap();
}

impl Process {
    fn respawn(&mut self) {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        self.command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(self.command.spawn().unwrap());
    }

    fn await_ready(&mut self) {
        rig::until("the peer to be ready", || {
            let exited = self.child.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!exited, "the peer exited:\n{}", fs::read_to_string(&self.log).unwrap());
            rig::fetch(&format!("http://{}/readyz", self.probe_address)).is_some_and(|(code, _)| code == 200)
        });
    }

    fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
