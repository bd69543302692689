//! The repository of a catalog that ratline writes. Every catalog that was published there keeps a tag of its own, so that a cluster
//! which names it by digest can still pull it. `latest` follows the newest, where the registry lets a tag move.

use std::rc::Rc;

use http::Method;
use serde::Deserialize;

use super::catalog::Catalog;
use super::parcel::{Parcel, Role};
use super::push::{self, Pusher};
use super::retry::retry;
use super::source::Source;
use crate::decide::base::limits::Limits;
use crate::decide::base::reference::Target;
use crate::decide::resolve::mirror::{Edition, Heading};
use crate::registry::image::error::Fault;
use crate::registry::image::manifest::{self, Manifest};
use crate::registry::image::pages::{self, MAX_PAGES};
use crate::registry::image::session::{Request, Session};

pub(super) struct Editions {
    /// For the tag `latest`.
    session: Session,
    /// `None` if the registry does not list its tags.
    listed: Option<Vec<Edition>>,
    latest: Option<Manifest>,
    /// What the next catalog must add to: as a rule one, and more only after two runs at once.
    pub(super) newest: Vec<Catalog>,
}

impl Editions {
    pub(super) async fn read(session: &Session, heading: &Heading, limits: &Limits) -> Result<Self, Fault> {
        let session = session.renewed();
        let fetch = async |target: &Target| retry(1, async |_| Manifest::fetch(&session, target).await).await;
        let (tags, latest) = futures::join!(retry(1, async |_| tags(&session).await), fetch(&session.reference.target));
        let tags = match tags {
            Err(Fault::NotFound(_)) if latest.is_err() => Some(Vec::new()),
            Err(Fault::NotFound(_) | Fault::Denied { .. }) => None,
            Err(Fault::Status(status)) if matches!(status.as_u16(), 400 | 405 | 501) => None,
            tags => Some(tags?),
        };
        let latest = match latest {
            Err(Fault::NotFound(_)) => None,
            // Some registries deny a tag that they do not have.
            Err(Fault::Denied { .. }) if tags.as_ref().is_some_and(|tags| tags.iter().all(|tag| tag != "latest")) => {
                None
            }
            latest => Some(latest?),
        };
        let listed = tags.map(|tags| Vec::from_iter(tags.iter().filter_map(|tag| Edition::of_tag(tag))));
        let mut this = Self { session: session.clone(), listed, latest, newest: Vec::new() };
        let mut manifests = Vec::new();
        for edition in this.highest() {
            manifests.push(fetch(&Target::Tag(edition.to_string())).await?);
        }
        manifests.extend(this.untagged().cloned());
        let source = Rc::new(Source::Registry(vec![session.clone()]));
        for top in manifests {
            let role = Role::Catalog(heading.clone());
            let parcel =
                Parcel { name: session.reference.clone(), role, top, below: Vec::new(), source: source.clone() };
            this.newest.push(Catalog::open(heading.clone(), parcel, limits).await?);
        }
        Ok(this)
    }

    /// Gives `catalog` its own tag, and then `latest`. Returns the registry's refusal if it did not let that move.
    pub(super) async fn publish(&self, catalog: &Parcel, pusher: &Pusher<'_>) -> Result<Option<Fault>, Fault> {
        let digest = &catalog.top.digest;
        if let Some(earlier) = self.untagged() {
            push::keep(&self.session, Edition::new(0, &earlier.digest).to_string(), earlier).await?;
        }
        let highest = self.highest();
        let edition = match (&self.listed, &highest[..]) {
            (None, _) => Edition::new(0, digest),
            (_, [only]) if only.names(digest) && self.untagged().is_none() => (*only).clone(),
            _ => Edition::new(highest.first().map_or(1, |edition| edition.number.saturating_add(1)), digest),
        };
        let mut session = self.session.renewed();
        session.reference.target = Target::Tag(edition.to_string());
        if pusher.look(&session, catalog).await?.is_none() {
            pusher.push(&session, catalog, None).await?;
        }
        if self.latest.as_ref().is_some_and(|latest| latest.digest == *digest) {
            return Ok(None);
        }
        match push::put(&self.session, &self.session.reference.target, &catalog.top).await {
            // Without a list of tags, the next run could not find this catalog.
            Err(refusal) if push::is_refusal(&refusal) && self.listed.is_some() => Ok(Some(refusal)),
            outcome => outcome.map(|()| None),
        }
    }

    /// Whether this catalog is the only newest one, and `latest` stands for it.
    pub(super) fn is_settled_on(&self, lines: &str) -> bool {
        let is_latest =
            |catalog: &Catalog| self.latest.as_ref().is_some_and(|it| it.digest == catalog.parcel.top.digest);
        matches!(&self.newest[..], [only] if only.lines == lines && is_latest(only))
    }

    fn highest(&self) -> Vec<&Edition> {
        let all = || self.listed.iter().flatten();
        let number = all().map(|edition| edition.number).max();
        all().filter(|edition| Some(edition.number) == number).collect()
    }

    /// `latest`, if it has no tag of its own, as when an older release wrote it.
    fn untagged(&self) -> Option<&Manifest> {
        self.latest.as_ref().filter(|latest| !self.listed.iter().flatten().any(|edition| edition.names(&latest.digest)))
    }
}

async fn tags(session: &Session) -> Result<Vec<String>, Fault> {
    #[derive(Deserialize)]
    struct List {
        tags: Option<Vec<String>>,
    }
    let mut tags = Vec::new();
    let mut path = "tags/list".to_owned();
    for _ in 0..MAX_PAGES {
        let (body, next) = pages::read(session, &Request::new(Method::GET, path)).await?;
        tags.extend(manifest::json::<List>(&body, "the list of tags")?.tags.into_iter().flatten());
        let Some(next) = next else { return Ok(tags) };
        path = next;
    }
    Err(Fault::Protocol(format!("the list of tags has over {MAX_PAGES} pages")))
}
