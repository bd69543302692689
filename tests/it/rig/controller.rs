//! A `ratline run` process. It is killed on drop, and with this process however that dies.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Cluster, Proxy, binary, eventually, fetch, output, until};

/// The controller's namespace, unless it is given another.
pub const NAMESPACE: &str = "ratline-system";

/// Becomes the command, and leaves a watcher that kills it if stdin closes before a line has come.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3 || kill -KILL $$) >/dev/null 2>&1 & exec "$@" 3<&- </dev/null"#;

/// How to start a controller.
pub struct Launch {
    cluster: Arc<Cluster>,
    arguments: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    cache_dir: Option<PathBuf>,
    binary: PathBuf,
}

pub struct Controller {
    pub cache_dir: PathBuf,
    /// `HOST:PORT` of the catalogs' HTTP API.
    pub catalog_address: String,
    /// `HOST:PORT` of `/metrics` and the probes.
    pub metrics_address: String,
    launch: Launch,
    log: PathBuf,
    process: Mutex<Option<Child>>,
}

impl Launch {
    /// Flags beside `--cache-dir`, the two `--*-listen`, and `--plain-http` for the cluster's registry and its proxy.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().to_owned()));
        self
    }

    /// Another build of ratline.
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = path.into();
        self
    }

    pub fn cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(dir.into());
        self
    }

    /// Reaches the API server through a proxy from [`Cluster::api_proxy`].
    pub fn through(self, proxy: &Proxy) -> Self {
        let kubeconfig = self.cluster.kubeconfig_through(proxy);
        self.env("KUBECONFIG", kubeconfig)
    }

    /// Starts it, and waits until it is ready.
    pub fn start(self) -> Arc<Controller> {
        let controller = self.spawn();
        controller.ready();
        controller
    }

    /// Starts it, and does not wait.
    pub fn spawn(self) -> Arc<Controller> {
        self.cluster.prepare();
        let dir = tempfile::tempdir_in(&self.cluster.dir).unwrap().keep();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [catalog_address, metrics_address] = listeners.map(|free| free.local_addr().unwrap().to_string());
        let controller = Controller {
            cache_dir: self.cache_dir.clone().unwrap_or_else(|| dir.join("cache")),
            catalog_address,
            metrics_address,
            launch: self,
            log: dir.join("log"),
            process: Mutex::default(),
        };
        controller.respawn();
        Arc::new(controller)
    }
}

impl Controller {
    pub fn on(cluster: &Arc<Cluster>) -> Launch {
        let environment = vec![("KUBECONFIG".into(), cluster.dir.join("ratline.kubeconfig").into())];
        Launch { cluster: cluster.clone(), arguments: Vec::new(), environment, cache_dir: None, binary: binary() }
    }

    /// Kills it if it runs, starts it on the same cache and ports, and waits until it is ready.
    pub fn restart(&self) {
        self.respawn();
        self.ready();
    }

    /// [`Self::restart`] without the wait.
    pub fn respawn(&self) {
        self.kill();
        let Launch { cluster, arguments, environment, .. } = &self.launch;
        let log = File::options().create(true).append(true).open(&self.log).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", TETHER, "sh"]).arg(&self.launch.binary).arg("run").arg("--cache-dir").arg(&self.cache_dir);
        command.args(["--catalog-listen", &self.catalog_address, "--metrics-listen", &self.metrics_address]);
        command.args(["--plain-http", &cluster.registry.address, "--plain-http", &cluster.registry_proxy.address]);
        command.args(arguments).envs(environment.iter().cloned());
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        *self.process.lock().unwrap() = Some(command.spawn().unwrap());
    }

    /// Waits for `/readyz`.
    pub fn ready(&self) {
        until("the controller to be ready", || {
            assert!(self.exit_status().is_none(), "the controller exited:\n{}", self.log());
            self.probe("/readyz") == Some(200)
        });
    }

    /// SIGKILL. The process is gone on return.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().unwrap_or_else(PoisonError::into_inner).take() {
            child.kill().ok();
            untether(&mut child);
            child.wait().ok();
        }
    }

    /// Sends `TERM`, `STOP`, `CONT` or the like.
    pub fn signal(&self, name: &str) {
        output(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.pid().to_string()]));
    }

    pub fn pid(&self) -> u32 {
        self.process.lock().unwrap().as_ref().expect("the controller was killed").id()
    }

    /// `None` until it exits by itself.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let mut process = self.process.lock().unwrap();
        let child = process.as_mut()?;
        child.try_wait().unwrap().inspect(|_| untether(child))
    }

    /// Waits for it to exit by itself.
    pub fn exited(&self) -> ExitStatus {
        eventually("the controller to exit", || self.exit_status())
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// The status code of a path on the metrics port; `None` if nothing answers.
    pub fn probe(&self, path: &str) -> Option<u16> {
        fetch(&format!("http://{}{path}", self.metrics_address)).map(|(status, _)| status)
    }

    pub fn extension_reconciles(&self) -> usize {
        let metrics = self.metrics();
        let counts =
            metrics.lines().filter(|line| line.starts_with(r#"ratline_reconciles_total{resource="extension""#));
        counts.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    pub fn metrics(&self) -> String {
        fetch(&format!("http://{}/metrics", self.metrics_address)).expect("/metrics answers").1
    }
}

/// Sends the watcher away, so that it never signals a process id that has been given out again.
fn untether(child: &mut Child) {
    if let Some(mut stdin) = child.stdin.take() {
        writeln!(stdin).ok();
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.kill();
    }
}
