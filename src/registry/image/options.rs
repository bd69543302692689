//! The flags that govern pulls, and the files that they name. The files are read again for each pull, so that a
//! change to a mounted ConfigMap or Secret needs no restart.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::error::Error;
use super::lookaside::Stores;
use super::mirrors::{Location, Registries};
use super::transport::Certificates;
use crate::decide::base::reference::Reference;
use crate::decide::check::trust::Policy;

const SYSTEM: &str = "/etc/containers";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "pull")]
#[command(next_help_heading = "Registries")]
pub struct Options {
    /// Reach this registry without TLS (repeatable)
    #[arg(long, value_name = "HOST:PORT")]
    pub plain_http: Vec<String>,
    /// Folder of extra CAs (*.crt) and client certificates (*.cert with *.key)
    #[arg(long, value_name = "DIR")]
    pub pull_cas_dir: Option<PathBuf>,
    /// Mirrors and blocked registries [default: /etc/containers/registries.conf]
    #[arg(long, value_name = "FILE", env = "CONTAINERS_REGISTRIES_CONF")]
    pub registries_conf: Option<PathBuf>,
    /// Which images may be pulled, and who must have signed them [default: /etc/containers/policy.json]
    #[arg(long, value_name = "FILE")]
    pub signature_policy: Option<PathBuf>,
    /// Where signatures are kept [default: /etc/containers/registries.d]
    #[arg(long, value_name = "DIR")]
    pub registries_d: Option<PathBuf>,
    /// Give up on a registry that sends nothing for this long
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().pull_stall_seconds,
          value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub pull_stall_seconds: u64,
    /// Give up on an image that takes this long in all
    #[arg(long, value_name = "SECONDS", default_value_t = Self::default().pull_timeout_seconds,
          value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub pull_timeout_seconds: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            plain_http: Vec::new(),
            pull_cas_dir: None,
            registries_conf: None,
            signature_policy: None,
            registries_d: None,
            pull_stall_seconds: 20,
            pull_timeout_seconds: 1800,
        }
    }
}

impl Options {
    /// Refuses files that are malformed.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.policy()?;
        self.registries()?;
        self.certificates(None).map(drop)
    }

    /// The places that `image` may be pulled from, in order: at least one. `resolved` says that its digest is known.
    pub(super) fn locate(&self, image: &Reference, resolved: bool) -> Result<Vec<Location>, Error> {
        let (path, registries) = self.registries()?;
        match registries.locate(image, resolved) {
            Ok(locations) if locations.is_empty() => Err(Error::Forbidden { reference: image.to_string(), path }),
            Ok(locations) => Ok(locations),
            Err(cause) => Err(Error::configuration(path, format!("a location for {image} is invalid: {cause}"))),
        }
    }

    /// Those in `--pull-cas-dir`, and those in the folders that are named after the registry.
    pub(super) fn certificates(&self, registry: Option<&str>) -> Result<Certificates, Error> {
        let usual = [users("certs.d"), Some("/etc/containers/certs.d".into()), Some("/etc/docker/certs.d".into())];
        let parents = usual.iter().flatten().chain(&self.pull_cas_dir);
        // A folder that cannot be read, such as Docker's for anyone but root, only leaves a registry untrusted.
        let own = parents.filter_map(|parent| Some(parent.join(registry?))).filter(|dir| fs::read_dir(dir).is_ok());
        let mut certificates = Certificates::default();
        for dir in own.chain(self.pull_cas_dir.clone()) {
            for path in list(&dir, "crt")? {
                certificates.add_authorities(read(&path)?).map_err(|cause| Error::configuration(path, cause))?;
            }
            for path in list(&dir, "cert")? {
                let pair = format!("{}\n{}", read(&path)?, read(&path.with_extension("key"))?);
                certificates.add_identity(pair).map_err(|cause| Error::configuration(path, cause))?;
            }
        }
        Ok(certificates)
    }

    pub(super) fn policy(&self) -> Result<(PathBuf, Policy), Error> {
        let (path, present) = containers_path(self.signature_policy.as_deref(), "policy.json");
        let policy = if present { Policy::parse(&read(&path)?) } else { Ok(Policy::accept_anything()) };
        let malformed = |cause| Error::configuration(&path, format!("the signature policy is malformed: {cause}"));
        Ok((path.clone(), policy.map_err(malformed)?))
    }

    pub(super) fn stores(&self) -> Result<Stores, Error> {
        let (dir, present) = containers_path(self.registries_d.as_deref(), "registries.d");
        let mut stores = Stores::default();
        for file in if present { list(&dir, "yaml")? } else { Vec::new() } {
            stores.add(&read(&file)?).map_err(|cause| Error::configuration(file, cause))?;
        }
        Ok(stores)
    }

    pub(super) fn registries(&self) -> Result<(PathBuf, Registries), Error> {
        let (path, present) = containers_path(self.registries_conf.as_deref(), "registries.conf");
        // The user's own file shuts out the system's folder. Of two tables for a prefix, the one read later counts.
        let is_users = self.registries_conf.is_none() && users("registries.conf").is_some();
        let of_system = if is_users { None } else { Some(Path::new(SYSTEM).join("registries.conf.d")) };
        let beside = self.registries_conf.as_ref().map(|path| path.with_added_extension("d"));
        let folders = of_system.into_iter().chain(beside).filter(|folder| may_exist(folder));
        let mut drop_ins = Vec::new();
        for folder in folders.chain(users("registries.conf.d")) {
            drop_ins.extend(list(&folder, "conf")?);
        }
        let mut registries = Registries::default();
        for file in present.then_some(&path).into_iter().chain(&drop_ins) {
            registries.add(&read(file)?).map_err(|cause| Error::configuration(file, cause))?;
        }
        Ok((path, registries))
    }
}

/// The user's own file or folder, if there is one. A home that cannot be entered is another user's, as often in a
/// container, and has none.
fn users(name: &str) -> Option<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.join(".").is_dir())?;
    Some(home.join(".config/containers").join(name)).filter(|path| may_exist(path))
}

/// False only if it is known not to. Whatever else is wrong shows when it is read.
fn may_exist(path: &Path) -> bool {
    !path.symlink_metadata().is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

/// The path that a flag names, which must exist; else the user's or the system's, with whether it does.
fn containers_path(flag: Option<&Path>, name: &str) -> (PathBuf, bool) {
    let path = flag.map(Path::to_owned).or_else(|| users(name)).unwrap_or_else(|| Path::new(SYSTEM).join(name));
    let present = flag.is_some() || may_exist(&path);
    (path, present)
}

fn read(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).map_err(|cause| Error::configuration(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn list(dir: &Path, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|cause| Error::configuration(dir, cause))?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension) && !path.is_dir());
    paths.sort();
    Ok(paths)
}
