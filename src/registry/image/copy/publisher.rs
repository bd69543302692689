//! Pushes a bundle, and adds it to the catalog beside it.
//!
//! A registry cannot compare and swap a tag. So a publisher reads the catalog again after each write, and joins what
//! others have written meanwhile, until one catalog has it all and `latest` stands for that.

use std::time::Duration;

use flate2::Compression;
use serde_json::{Map, Value, json};

use super::catalog;
use super::editions::Editions;
use super::pack::Image;
use super::parcel::{Parcel, Role};
use super::push::Pusher;
use super::registry::describe;
use super::tally::Tally;
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::base::version::Version;
use crate::decide::bundle::Files;
use crate::decide::resolve::mirror::{Heading, Mirror};
use crate::decide::resolve::publish::{Addition, Catalog, Entry};
use crate::registry::image::puller::Puller;
use crate::registry::image::session::Session;

const MAX_ROUNDS: u32 = 10;
/// A bundle has a config and a layer.
const BLOBS_AT_ONCE: usize = 2;

/// How a compressor packs may depend on its version and on the processor, and a digest must not.
const STORED: Compression = Compression::none();

pub struct Publisher {
    puller: Puller,
    bundle: Parcel,
    catalog: Reference,
}

pub struct Publication {
    pub entry: Entry,
    pub catalog: Reference,
    pub digest: Digest,
    /// The catalog had the entry already.
    pub is_repeated: bool,
}

impl Publisher {
    /// Packs the bundle, and sends nothing.
    pub fn new(
        puller: Puller,
        to: &Mirror,
        (package, version): (&str, &Version),
        files: &Files,
        annotations: &Map<String, Value>,
    ) -> Result<Self, String> {
        let labels =
            annotations.iter().filter(|(_, value)| value.is_string()).map(|(name, it)| (name, it.clone())).collect();
        let files = files.iter().map(|(path, bytes)| (path.as_str(), bytes.as_slice())).collect();
        let name = to.at(&format!("{package}-bundle"), format!("v{version}").replace('+', "_"));
        let image = Image { files, labels, annotations: json!({}), compression: STORED };
        let bundle = image.pack(name, Role::Image).map_err(|fault| fault.to_string())?;
        Ok(Self { puller, bundle, catalog: to.at("catalog", "latest".to_owned()) })
    }

    /// The bundle, by its digest.
    pub fn image(&self) -> Reference {
        self.bundle.name.at(self.bundle.top.digest.clone())
    }

    /// A dry run only reads the catalog.
    pub async fn publish(&self, addition: &Addition, is_dry: bool) -> Result<Publication, String> {
        let session = |name: &Reference| self.puller.client().push_session(name.clone()).map_err(|it| it.to_string());
        let of_bundle = session(&self.bundle.name)?;
        let of_catalog = session(&self.catalog)?;
        let tally = Tally::new(&|_| {});
        let pusher = Pusher::new(&tally, BLOBS_AT_ONCE);
        let mut written: Option<Digest> = None;
        for round in 0..MAX_ROUNDS {
            let (editions, mut catalog) = self.read(&of_catalog, written.as_ref()).await?;
            let added = catalog.add(addition);
            let lines = catalog.lines();
            let image = catalog::image_of(&lines, json!({}), STORED);
            let parcel = image.pack(self.catalog.clone(), Role::Image).map_err(|fault| fault.to_string())?;
            let digest = parcel.top.digest.clone();
            let is_settled = editions.is_settled_on(&lines);
            if round == 0 {
                added.clone()?;
                if !is_dry {
                    self.push_bundle(&of_bundle, &pusher).await?;
                }
            }
            // One who has lost a race for a version still joins the catalogs, since it has written one of them.
            if is_dry || is_settled {
                let is_repeated = is_settled && round == 0;
                return Ok(Publication { entry: added?, catalog: self.catalog.clone(), digest, is_repeated });
            }
            if let Some(refusal) =
                editions.publish(&parcel, &pusher).await.map_err(|fault| describe(fault, &of_catalog))?
            {
                return Err(format!(
                    "the registry does not let {} move ({refusal}); allow that, and run this again",
                    self.catalog
                ));
            }
            written = Some(digest);
            tokio::time::sleep(Duration::from_millis(20) * round).await;
        }
        Err(format!("others keep changing {}; try again", self.catalog))
    }

    async fn push_bundle(&self, session: &Session, pusher: &Pusher<'_>) -> Result<(), String> {
        let push = async {
            match pusher.look(session, &self.bundle).await? {
                Some(found) if found == self.bundle.top.digest => Ok(()),
                found => pusher.push(session, &self.bundle, found).await,
            }
        };
        push.await.map_err(|fault| describe(fault, session))
    }

    /// The newest catalogs, joined. Where they differ, the one that was `written` here gives way.
    async fn read(&self, session: &Session, written: Option<&Digest>) -> Result<(Editions, Catalog), String> {
        let editions = Editions::read(session, &Heading::default(), &self.puller.limits()).await;
        let editions = editions.map_err(|fault| describe(fault, session))?;
        let mut newest = Vec::from_iter(&editions.newest);
        newest.sort_by_key(|catalog| Some(&catalog.parcel.top.digest) == written);
        let mut joined = Catalog::default();
        for catalog in newest {
            joined = joined.join(Catalog::parse(&catalog.lines).map_err(|cause| format!("{}: {cause}", self.catalog))?);
        }
        Ok((editions, joined))
    }
}
