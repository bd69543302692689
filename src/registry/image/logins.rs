//! What `podman login` and `docker login` have stored, searched as containers-auth.json(5) says. The first login that is
//! found counts. No message quotes a file or a helper's output.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use docker_credential::{CredentialRetrievalError, DockerCredential};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::credentials::{Credential, Entry, Malformed, split_key};
use super::error::Error;
use crate::decide::base::reference::{DOCKER_HUB, Reference};

/// In the `credential-helpers` of `registries.conf`, this name stands for the files.
pub(super) const FILES: &str = "containers-auth.json";

/// The helpers that have been asked, by their name and the server that they were asked about.
#[derive(Default)]
pub(super) struct Logins(Mutex<HashMap<(String, String), Arc<Helper>>>);

#[derive(Clone)]
pub(super) enum Login {
    Stored(Credential),
    Helper(Arc<Helper>),
    /// None was found. A public image needs none, so a place that could not be asked is named only if a pull is denied.
    Absent {
        trouble: Option<String>,
    },
}

/// A `docker-credential-*` program, with its last answer about one server.
pub(super) struct Helper {
    name: String,
    server: String,
    answer: Mutex<Result<Option<Credential>, String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuthFile {
    auths: Option<BTreeMap<String, Entry>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

impl Logins {
    /// The login for `image`, from the first of `stores` that has one. This may run a helper.
    pub(super) fn find(&self, image: &Reference, stores: &[String]) -> Result<Login, Error> {
        let mut trouble = None;
        let mut is_found = |login: &Login| {
            trouble = trouble.take().or_else(|| login.trouble());
            login.credential().is_some()
        };
        for store in stores {
            if store != FILES {
                let login = self.ask(store, &image.registry);
                if is_found(&login) {
                    return Ok(login);
                }
                continue;
            }
            for path in files() {
                let login = self.in_file(&path, image)?;
                if is_found(&login) {
                    return Ok(login);
                }
            }
        }
        Ok(Login::Absent { trouble })
    }

    fn in_file(&self, path: &Path, image: &Reference) -> Result<Login, Error> {
        let text = match fs::read_to_string(path) {
            Ok(text) => text,
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) => return Ok(Login::Absent { trouble: Some(format!("{}: {error}", path.display())) }),
        };
        let file = AuthFile::parse(&text, path.ends_with(".dockercfg"));
        let file = file.map_err(|cause| Error::configuration(path, cause))?;
        let host = image.registry.to_ascii_lowercase();
        let mut helpers = file.cred_helpers.iter().flatten();
        if let Some((server, name)) = helpers.find(|(server, name)| split_key(server).0 == host && !name.is_empty()) {
            return Ok(self.ask(name, server));
        }
        if let Some(credential) = file.stored(image) {
            return Ok(Login::Stored(credential));
        }
        let server = if host == DOCKER_HUB { "https://index.docker.io/v1/" } else { &image.registry };
        Ok(match file.creds_store.filter(|name| !name.is_empty()) {
            Some(name) => self.ask(&name, server),
            None => Login::Absent { trouble: None },
        })
    }

    fn ask(&self, name: &str, server: &str) -> Login {
        let mut helpers = self.0.lock();
        let helper = helpers.entry((name.to_owned(), server.to_owned())).or_insert_with(|| {
            Arc::new(Helper { name: name.to_owned(), server: server.to_owned(), answer: Mutex::new(run(name, server)) })
        });
        Login::Helper(helper.clone())
    }
}

impl Login {
    pub(super) fn credential(&self) -> Option<Credential> {
        match self {
            Self::Stored(credential) => Some(credential.clone()),
            // A failure is told by `trouble`.
            Self::Helper(helper) => helper.answer().ok().flatten(),
            Self::Absent { .. } => None,
        }
    }

    /// Why there may be a login that could not be had.
    pub(super) fn trouble(&self) -> Option<String> {
        match self {
            Self::Stored(_) => None,
            Self::Helper(helper) => helper.answer().err(),
            Self::Absent { trouble } => trouble.clone(),
        }
    }

    /// Whether there is now another credential than those that were `refused`. A helper is asked again for it, since
    /// its passwords expire.
    pub(super) fn renew(&self, refused: &[Credential]) -> bool {
        let Self::Helper(helper) = self else { return false };
        let mut answer = helper.answer.lock();
        let is_new =
            |answer: &Result<Option<Credential>, String>| matches!(answer, Ok(Some(it)) if !refused.contains(it));
        // Another request may have asked already.
        if !is_new(&answer) {
            *answer = run(&helper.name, &helper.server);
        }
        is_new(&answer)
    }
}

impl Helper {
    fn answer(&self) -> Result<Option<Credential>, String> {
        self.answer.lock().clone()
    }
}

impl AuthFile {
    /// A file in the `legacy` form is what others have under `auths`.
    fn parse(text: &str, legacy: bool) -> Result<Self, Malformed> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        Ok(if legacy {
            Self { auths: serde_json::from_str(text)?, ..Self::default() }
        } else {
            serde_json::from_str(text)?
        })
    }

    /// The entry for the image's repository, else for the nearest namespace above it, else for its registry.
    fn stored(&self, image: &Reference) -> Option<Credential> {
        let repository = format!("{}/", image.repository);
        let covering = self.auths.iter().flatten().filter_map(|(key, entry)| {
            let (host, path) = split_key(key);
            // A URL, as older tools wrote, stands for its whole host.
            let is_url = key.contains("://");
            let path = if is_url { "" } else { &path };
            let covers = host.eq_ignore_ascii_case(&image.registry) && repository.starts_with(path);
            covers.then_some(((path.len(), !is_url), entry))
        });
        covering.max_by_key(|(rank, _)| *rank)?.1.clone().credential()
    }
}

/// In the order in which they are searched.
fn files() -> Vec<PathBuf> {
    let named = |variable: &str| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let at_home = |name: &str| env::home_dir().map(|home| home.join(name));
    // Without /proc there is no telling the user, and Podman does not run.
    let of_user = || Some(format!("/run/containers/{}/auth.json", fs::metadata("/proc/self").ok()?.uid()).into());
    let of_session = || named("XDG_RUNTIME_DIR").map(|dir| dir.join("containers/auth.json")).or_else(of_user);
    let files = [
        named("REGISTRY_AUTH_FILE").or_else(of_session),
        named("XDG_CONFIG_HOME").or_else(|| at_home(".config")).map(|dir| dir.join("containers/auth.json")),
        named("DOCKER_CONFIG").or_else(|| at_home(".docker")).map(|dir| dir.join("config.json")),
        at_home(".dockercfg"),
    ];
    files.into_iter().flatten().collect()
}

fn run(helper: &str, server: &str) -> Result<Option<Credential>, String> {
    // The crate runs a helper only for a config that names it.
    let config = json!({"credsStore": helper}).to_string();
    match docker_credential::get_credential_from_reader(config.as_bytes(), server) {
        Ok(DockerCredential::IdentityToken(token)) => Ok(Some(Credential::IdentityToken(token))),
        Ok(DockerCredential::UsernamePassword(_, password)) if password.is_empty() => Ok(None),
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(Some(Credential::Password { user, password })),
        Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        Err(_) => Err(format!("docker-credential-{helper} is missing, or failed for {server}")),
    }
}
