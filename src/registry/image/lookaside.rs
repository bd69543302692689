//! `registries.d`: where an image's signatures are kept.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use crate::decide::base::document;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::{Digest, Reference, covering};

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Stores {
    default_docker: Option<Settings>,
    docker: Option<BTreeMap<String, Option<Settings>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Settings {
    lookaside: Option<String>,
    /// The older name of `lookaside`.
    sigstore: Option<String>,
    use_sigstore_attachments: Option<bool>,
}

impl Stores {
    /// Adds one file. As in containers/image, two files may not configure the same scope.
    pub(super) fn add(&mut self, yaml: &str) -> Result<(), String> {
        let documents = document::parse(yaml.as_bytes(), &Limits::DEFAULT).map_err(|error| error.to_string())?;
        for document in documents {
            let file: Self = serde_path_to_error::deserialize(document).map_err(|error| error.to_string())?;
            let twice = |scope: &str| Err(format!("{scope:?} is configured in another file too"));
            if file.default_docker.and_then(|settings| self.default_docker.replace(settings)).is_some() {
                return twice("default-docker");
            }
            for (scope, settings) in file.docker.unwrap_or_default() {
                if self.docker.get_or_insert_default().insert(scope.clone(), settings).is_some() {
                    return twice(&scope);
                }
            }
        }
        Ok(())
    }

    /// Whether to look for signatures in the registry. Unlike in containers/image, the default is yes.
    pub(super) fn uses_attachments(&self, image: &Reference) -> bool {
        self.settings(image).find_map(|settings| settings.use_sigstore_attachments).unwrap_or(true)
    }

    /// The lookasides that may hold the image's signatures: the configured one, or else those that skopeo writes to
    /// by default, as a user and as root.
    pub(super) fn lookasides(&self, image: &Reference) -> Result<Vec<Url>, String> {
        let written = self.settings(image).flat_map(|settings| [&settings.lookaside, &settings.sigstore]);
        let Some(written) = written.flatten().find(|url| !url.is_empty()) else {
            let users = std::env::home_dir().map(|home| home.join(".local/share/containers/sigstore"));
            let folders = users.into_iter().chain(["/var/lib/containers/sigstore".into()]);
            return Ok(folders
                .filter(|folder| folder.is_dir())
                .filter_map(|folder| Url::from_file_path(folder).ok())
                .collect());
        };
        let url = Url::parse(written).ok().filter(|url| matches!(url.scheme(), "file" | "http" | "https"));
        Ok(vec![url.ok_or_else(|| format!("the lookaside of {} is no file, http or https URL", image.name()))?])
    }

    /// The most specific first.
    fn settings<'a>(&'a self, image: &Reference) -> impl Iterator<Item = &'a Settings> {
        let scoped = self.docker.iter().flat_map(|scopes| covering(scopes, image));
        scoped.filter_map(|(_, settings)| settings.as_ref()).chain(&self.default_docker)
    }
}

/// Where a lookaside keeps a signature. They are numbered from one.
pub(super) fn path(repository: &str, digest: &Digest, number: usize) -> String {
    format!("{repository}@{}/signature-{number}", digest.to_string().replace(':', "="))
}
