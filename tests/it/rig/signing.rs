//! Signing with the real tools, and `policy.json`. The tools reach loopback only: no transparency log is used.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Fault, Proxy, output};

/// A tool that has `home` as its home, and sees no proxy, login or Sigstore setting.
pub fn isolated(program: &str, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).current_dir(home);
    command
}

/// A policy whose default has these requirements.
pub fn policy(requirements: &[&Value]) -> String {
    json!({"default": requirements}).to_string()
}

/// A cosign key pair.
pub struct Cosign(TempDir);

impl Cosign {
    pub fn generate() -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        output(this.command(2).arg("generate-key-pair"));
        this
    }

    /// A key of a kind that `openssl genpkey -algorithm` knows.
    pub fn import(algorithm: &str) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        output(isolated("openssl", this.0.path()).args(["genpkey", "-algorithm", algorithm, "-out", "key.pem"]));
        output(this.command(2).args(["import-key-pair", "--key=key.pem", "--output-key-prefix=cosign"]));
        this
    }

    pub fn public_key(&self) -> PathBuf {
        self.0.path().join("cosign.pub")
    }

    /// The requirement that this key's signatures meet.
    pub fn requirement(&self) -> Value {
        json!({"type": "sigstoreSigned", "keyPath": self.public_key(), "signedIdentity": {"type": "matchRepository"}})
    }

    /// Signs with cosign 2 or 3.
    pub fn sign(&self, version: u8, image: &str, flags: &[&str]) {
        let mut command = self.command(version);
        command.args(["sign", "--yes", "--key=cosign.key", "--tlog-upload=false"]);
        output(command.args((version == 3).then_some("--use-signing-config=false")).args(flags).arg(image));
    }

    fn command(&self, version: u8) -> Command {
        let mut command = isolated(&format!("cosign{version}"), self.0.path());
        // cosign asks Sigstore's TUF mirror even when it uploads nothing.
        static NO_TUF: LazyLock<Proxy> = LazyLock::new(|| {
            let server = Proxy::to("");
            server.inject("", |_| Fault::Status(404));
            server
        });
        command.env("COSIGN_PASSWORD", "").env("TUF_MIRROR", format!("http://{}", NO_TUF.address));
        command
    }
}

/// A GnuPG home. Its agent is stopped on drop.
pub struct Gpg(TempDir);

impl Gpg {
    pub fn start() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        output(isolated("gpg", self.0.path()).args(["--batch", "--yes", "--passphrase", ""]).args(arguments))
    }

    /// Makes a key, and returns its fingerprint.
    pub fn generate(&self, name: &str, algorithm: &str, usage: &str) -> String {
        self.run(&["--quick-generate-key", name, algorithm, usage, "1y"]);
        let listing = self.run(&["--list-keys", "--with-colons", &format!("={name}")]);
        listing.lines().find_map(|line| line.strip_prefix("fpr:")).unwrap().replace(':', "")
    }

    /// The requirement that the keys meet as they are now. Each call writes a keyring of its own.
    pub fn requirement(&self, flags: &[&str]) -> Value {
        let path = self.0.path().join(format!("keyring-{}", fastrand::u64(..)));
        self.run(&[&["--output", path.to_str().unwrap(), "--export"], flags].concat());
        json!({"type": "signedBy", "keyType": "GPGKeys", "keyPath": path})
    }

    /// Imports the revocation that GnuPG prepared with the key.
    pub fn revoke(&self, fingerprint: &str) {
        let path = self.0.path().join(format!(".gnupg/openpgp-revocs.d/{fingerprint}.rev"));
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(":-----BEGIN", "-----BEGIN")).unwrap();
        self.run(&["--import", path.to_str().unwrap()]);
    }

    /// Has skopeo sign `manifest` as `identity`, and returns the file that it writes in `lookaside`.
    pub fn sign(&self, key: &str, manifest: &Value, identity: &str, lookaside: &Path, repository: &str) -> PathBuf {
        let digest = super::digest(manifest.to_string().as_bytes()).replace(':', "=");
        let folder = lookaside.join(format!("{repository}@{digest}"));
        fs::create_dir_all(&folder).unwrap();
        let file = folder.join(format!("signature-{}", fs::read_dir(&folder).unwrap().count() + 1));
        fs::write(self.0.path().join("manifest"), manifest.to_string()).unwrap();
        let mut skopeo = isolated("skopeo-gpgme", self.0.path());
        output(skopeo.args(["standalone-sign", "manifest", identity, key, "--output"]).arg(&file));
        file
    }
}

impl Drop for Gpg {
    fn drop(&mut self) {
        isolated("gpgconf", self.0.path()).args(["--kill", "gpg-agent"]).status().ok();
    }
}
