//! The registry of the Distribution project, which has TLS, passwords, mounts and storage on disk.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

/// Debian's registry on the storage in a folder. It is killed on drop.
pub struct Distribution {
    pub address: String,
    process: Child,
}

impl Distribution {
    pub fn start(dir: &Path, settings: Value) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let storage = json!({"filesystem": {"rootdirectory": dir.join("storage")}});
        let mut config = json!({"version": 0.1, "storage": storage, "http": {"addr": address}});
        super::merge(&mut config, settings);
        let address = super::text(&config["http"]["addr"]);
        let mut command = Command::new("docker-registry");
        super::write_files(dir, &[("config.yaml".to_owned(), config.to_string().into())].into());
        command.arg("serve").arg(dir.join("config.yaml"));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("docker-registry on PATH");
        let registry = Self { address, process };
        super::until("docker-registry to listen", || TcpStream::connect(&registry.address).is_ok());
        registry
    }
}

impl Drop for Distribution {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
