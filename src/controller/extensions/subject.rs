//! The extension that one reconcile is about, as it was when that began.

use std::sync::Arc;

use super::context::Context;
use super::events;
use super::fetch::{Fetched, Fetcher};
use super::render::{Occasion, Occupant, Room};
use crate::cluster::records::{self, RecordHandle};
use crate::cluster::{Applier, Cluster, observe};
use crate::controller::inbox::Inbox;
use crate::decide::api::{ClusterExtension, ClusterExtensionSpec, InstallStatus};
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::bundle::{self, Installer};
use crate::decide::change::{Action, Change};
use crate::decide::check::Problem;
use crate::decide::check::requirements::Requirement;
use crate::decide::fleet;
use crate::decide::fleet::neighbours::Neighbours;
use crate::decide::fleet::sharing::Holders;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::{RenderInput, Rendered, Sources};
use crate::decide::record::Release;

pub struct Subject<'a> {
    pub context: &'a Context,
    pub inbox: &'a Arc<Inbox<ClusterExtension>>,
    pub extension: &'a ClusterExtension,
    pub name: &'a str,
    pub spec: &'a ClusterExtensionSpec,
    pub applier: Applier<'a>,
    occupant: &'a Occupant,
}

impl<'a> Subject<'a> {
    /// `lane` is the cluster with request slots that no other extension uses.
    pub fn new(
        context: &'a Context,
        lane: &'a Cluster,
        inbox: &'a Arc<Inbox<ClusterExtension>>,
        extension: &'a ClusterExtension,
        occupant: &'a Occupant,
    ) -> Self {
        let name = extension.metadata.name.as_deref().unwrap_or_default();
        let spec = &extension.spec;
        let applier = Applier::of_controller(lane, &context.watches, &context.store, name, spec);
        Self { context, inbox, extension, name, spec, applier, occupant }
    }

    /// What the status says is installed.
    pub fn reported(&self) -> Option<&'a InstallStatus> {
        self.extension.status.as_ref()?.install.as_ref()
    }

    /// Whether the watch has shown another spec since this reconcile began.
    pub fn is_outdated(&self) -> bool {
        self.inbox.latest().is_none_or(|latest| latest.metadata.generation != self.extension.metadata.generation)
    }

    pub fn secret(&self) -> ObjectKey {
        records::record_key(&self.context.shared.namespace, self.name)
    }

    pub fn tell(&self, notice: Notice) {
        events::publish(&self.context.shared.cluster, &self.extension.metadata, notice);
    }

    /// Tells of each object that a removal has left in place.
    pub fn tell_of_kept(&self, written: &[Change]) {
        for Change { key, reason, .. } in written.iter().filter(|change| change.action == Action::Release) {
            self.tell(Notice::normal("Kept", format!("{key} is kept: {reason}")));
        }
    }

    /// The other extensions. If neither their requirements nor its `own` make them matter, none is given, so that a
    /// reconcile costs no more in a larger fleet.
    pub fn neighbours(&self, own: &[Requirement]) -> Neighbours {
        let fleet = self.context.fleet();
        if fleet.has_ties(self.name, own) { fleet.neighbours_of(self.name) } else { Neighbours::default() }
    }

    /// The packages that are installed by other extensions, if these requirements could ask for one.
    pub fn packages_for(&self, requirements: &[Requirement]) -> Vec<(String, Version)> {
        let fleet = self.context.fleet();
        let is_asked = !requirements.is_empty() && fleet.has_ties(self.name, requirements);
        if is_asked { fleet.packages_beside(self.name) } else { Vec::new() }
    }

    pub async fn sources(&self) -> Sources {
        self.context.catalogs.sources(self.spec.source.catalog.selector.as_ref(), self.spec.package()).await
    }

    /// Renders a bundle, with webhooks that let the requests of ratline and of the extension's account through.
    pub async fn render(
        &self,
        files: Arc<Fetched>,
        input: RenderInput,
        occasion: Occasion,
    ) -> Result<(Rendered, Room), Problem> {
        let (mut rendered, room) = self.context.renderer.render(files, input, occasion, self.occupant).await?;
        let rendering = &mut rendered.rendering;
        observe::settle_scopes(self.applier.reader(), rendering).await?;
        if bundle::guards_other_kinds(rendering) {
            let account =
                self.spec.account().map(|name| format!("system:serviceaccount:{}:{name}", self.spec.namespace));
            let users = [self.context.user().await?].into_iter().chain(account).collect();
            bundle::exempt_installer(rendering, &Installer { users, namespace: self.context.shared.namespace.clone() });
        }
        Ok((rendered, room))
    }

    pub async fn pull(&self, fetcher: &mut Fetcher, reference: &str) -> Result<Arc<Fetched>, Problem> {
        fetcher.get(&self.context.shared, self.inbox, reference).await
    }

    /// A release's files from their Secrets or, if those were lost, from the registry by digest.
    pub async fn stored_files(
        &self,
        release: &Release,
        record: &mut RecordHandle,
        fetcher: &mut Fetcher,
    ) -> Result<Arc<Fetched>, Problem> {
        if let Some(archive) = self.context.store.fetch(self.name, &release.files).await? {
            return Ok(Arc::new(Fetched { image: release.image.clone(), archive }));
        }
        let files = self.pull(fetcher, &release.image).await?;
        self.context.store.store(self.name, &files.image, &files.archive).await?;
        let mut mended = record.clone();
        let of_image = mended.releases_mut().filter(|kept| kept.image == release.image);
        of_image.for_each(|kept| kept.files = files.archive.stored());
        if mended != **record {
            record.save(mended).await?;
        }
        Ok(files)
    }

    /// Claims objects in the fleet, which must precede their first write.
    pub fn claim(&self, objects: &[ObjectKey], sharing: &Holders) -> Result<(), Problem> {
        self.context.fleet().claim(self.name, objects, sharing).map_err(|(key, holder)| fleet::held_by(key, &holder))
    }
}
