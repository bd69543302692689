//! The flags that govern pulls, and the files that they name. The files are read again for each pull, so that a
//! change to a mounted ConfigMap or Secret needs no restart.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Error;
use super::mirrors::{Location, Registries};
use super::policy::{Policy, Rule};
use super::reference::Reference;
use super::transport::Trust;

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
    /// Which images may be pulled [default: /etc/containers/policy.json]
    #[arg(long, value_name = "FILE")]
    pub signature_policy: Option<PathBuf>,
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
            pull_stall_seconds: 20,
            pull_timeout_seconds: 1800,
        }
    }
}

impl Options {
    /// Refuses files that are malformed, and a policy that demands signatures of any image.
    pub(super) fn check(&self) -> Result<(), Error> {
        let (path, policy) = self.policy()?;
        if policy.demands_signatures() {
            return Err(Error::Signatures(path));
        }
        self.registries()?;
        self.trust().map(drop)
    }

    /// The places that `image` may be pulled from, in order: at least one.
    pub(super) fn locate(&self, image: &Reference) -> Result<Vec<Location>, Error> {
        let forbidden = |path: PathBuf| Error::Forbidden { reference: image.to_string(), path };
        let (path, policy) = self.policy()?;
        match policy.rule(image) {
            Rule::InsecureAcceptAnything => {}
            Rule::Reject => return Err(forbidden(path)),
            Rule::Signed => return Err(Error::Signatures(path)),
        }
        let (path, registries) = self.registries()?;
        match registries.locate(image) {
            Ok(locations) if locations.is_empty() => Err(forbidden(path)),
            Ok(locations) => Ok(locations),
            Err(cause) => Err(Error::configuration(path, format!("a location for {image} is invalid: {cause}"))),
        }
    }

    pub(super) fn trust(&self) -> Result<Trust, Error> {
        let Some(dir) = &self.pull_cas_dir else { return Ok(Trust::default()) };
        let files = |extension: &str| list(dir, extension).map_err(|cause| Error::configuration(dir, cause));
        let mut trust = Trust::default();
        for path in files("crt")? {
            trust.add_authorities(read(&path)?).map_err(|cause| Error::configuration(path, cause))?;
        }
        for path in files("cert")? {
            let pair = format!("{}\n{}", read(&path)?, read(&path.with_extension("key"))?);
            trust.add_identity(pair).map_err(|cause| Error::configuration(path, cause))?;
        }
        Ok(trust)
    }

    fn policy(&self) -> Result<(PathBuf, Policy), Error> {
        let (path, text) = containers_file(self.signature_policy.as_deref(), "policy.json")?;
        Ok((path, text.as_deref().map(Policy::parse).unwrap_or_default()))
    }

    fn registries(&self) -> Result<(PathBuf, Registries), Error> {
        let (path, text) = containers_file(self.registries_conf.as_deref(), "registries.conf")?;
        let mut registries = Registries::default();
        registries.add(&text.unwrap_or_default()).map_err(|cause| Error::configuration(&path, cause))?;
        let drop_ins = path.with_added_extension("d");
        if drop_ins.is_dir() {
            for file in list(&drop_ins, "conf").map_err(|cause| Error::configuration(&drop_ins, cause))? {
                registries.add(&read(&file)?).map_err(|cause| Error::configuration(file, cause))?;
            }
        }
        Ok((path, registries))
    }
}

/// The file that a flag names, which must exist; else the user's or the system's, which need not.
fn containers_file(flag: Option<&Path>, name: &str) -> Result<(PathBuf, Option<String>), Error> {
    let users = || std::env::home_dir().map(|home| home.join(".config/containers").join(name));
    let path = flag
        .map(Path::to_owned)
        .or_else(|| users().filter(|path| path.exists()))
        .unwrap_or_else(|| Path::new("/etc/containers").join(name));
    let text = (flag.is_some() || path.exists()).then(|| read(&path)).transpose()?;
    Ok((path, text))
}

fn read(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).map_err(|cause| Error::configuration(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn list(dir: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
