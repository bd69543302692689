//! What `mirror` prints.

use std::collections::BTreeSet;
use std::io;

use indicatif::HumanBytes;
use serde::Serialize;

use crate::cli::output;
use crate::decide::base::text;
use crate::decide::resolve::mirror::Mirror;
use crate::registry::image::copy::{Cargo, Counts, Failure, Listed};

#[derive(Serialize)]
pub struct Report<'a> {
    images: Vec<Listed>,
    /// Of the images, their signatures and the catalogs, with each blob counted once.
    bytes: u64,
    catalogs: Vec<NewCatalog>,
    /// `None` in a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    blobs: Option<Counts>,
    /// In a dry run: those that the copy would write to, and that the registry does not say it has.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    repositories: BTreeSet<String>,
    failures: &'a [Failure],
}

#[derive(Serialize)]
struct NewCatalog {
    name: String,
    /// In a registry, the reference by digest. In a folder, the digest alone.
    image: String,
}

impl<'a> Report<'a> {
    pub fn of(
        cargo: &'a Cargo,
        mirror: Option<&Mirror>,
        blobs: Option<Counts>,
        repositories: BTreeSet<String>,
    ) -> Self {
        let catalogs = cargo.catalogs().map(|(heading, digest)| NewCatalog {
            image: mirror.map_or(digest.to_string(), |mirror| mirror.catalog(heading).at(digest.clone()).to_string()),
            name: heading.name.clone(),
        });
        Self {
            images: cargo.images(),
            bytes: cargo.bytes(),
            catalogs: catalogs.collect(),
            blobs,
            repositories,
            failures: &cargo.failures,
        }
    }

    pub fn describe(&self) -> io::Result<String> {
        let rows = self.images.iter().map(|listed| [listed.image.to_string(), HumanBytes(listed.bytes).to_string()]);
        let mut out = output::table(["IMAGE", "SIZE"], rows)?;
        out += &format!(
            "\n{}, {} ({} bytes)",
            output::count(self.images.len(), "image"),
            HumanBytes(self.bytes),
            self.bytes
        );
        out += &match self.blobs {
            Some(Counts { copied, bytes, mounted }) => {
                format!("; blobs copied: {copied} ({}), mounted: {mounted}\n", HumanBytes(bytes))
            }
            None => "; nothing was copied\n".to_owned(),
        };
        for NewCatalog { name, image } in &self.catalogs {
            out += &format!("catalog {}, for you to sign: {image}\n", text::printable(name));
        }
        if !self.repositories.is_empty() {
            out += "\nRepositories to create, if the registry makes none on a push:\n";
            out.extend(self.repositories.iter().map(|repository| format!("{repository}\n")));
        }
        Ok(out)
    }
}
