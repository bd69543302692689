//! Where the catalogs lead from a record, in the terms that a step needs. It is worked out afresh for each decision.

use crate::api::{self, CatalogFilter, ClusterExtensionSpec, UpgradeConfig, UpgradeConstraintPolicy};
use crate::record::{Record, Release};
use crate::resolve::{self, Approval, Hop, Installed, Path, Request, Source};
use crate::version::{self, Range};

/// The selected catalogs' views of the package, or why there are none.
#[derive(Clone, Debug)]
pub enum Catalogs {
    Read(Vec<Source>),
    NoneSelected(String),
    Unreadable(String),
}

#[derive(Clone, Debug, Default)]
pub struct Route {
    /// What the resolver found, if it found anything.
    pub path: Option<Path>,
    /// The hops from the installed bundle. `None` if there is no telling.
    pub hops: Option<Vec<Hop>>,
    /// Why the spec cannot be reached by these hops.
    pub obstacle: Option<String>,
    /// The next hop succeeds the pending bundle as well as the installed one.
    pub succeeds_pending: bool,
    /// The hop that would follow if the pending bundle were installed.
    pub beyond_pending: Option<String>,
    /// The next hop's image by digest, where a step needs to know it.
    pub next_image: Option<String>,
}

/// What the resolver is asked for this spec, starting from `installed`.
pub fn request(spec: &ClusterExtensionSpec, installed: Option<&Release>) -> Result<Request, version::Error> {
    let (filter, upgrade): (&CatalogFilter, UpgradeConfig) = (&spec.source.catalog, spec.upgrade());
    Ok(Request {
        package: filter.package_name.clone(),
        range: filter.version.as_deref().map(str::parse::<Range>).transpose()?,
        channels: filter.channels.clone(),
        self_certified: filter.upgrade_constraint_policy == UpgradeConstraintPolicy::SelfCertified,
        approval: match upgrade.approval {
            api::Approval::Automatic => Approval::Automatic,
            api::Approval::Manual => Approval::Manual(upgrade.approved_version.and_then(|text| text.parse().ok())),
        },
        installed: installed.map(origin),
        ..Request::default()
    })
}

fn origin(release: &Release) -> Installed {
    Installed { name: release.name.clone(), version: release.version.clone(), catalog: release.catalog.clone() }
}

impl Route {
    /// `request` starts from the record's installed bundle.
    pub fn of(request: &Request, record: &Record, catalogs: &Catalogs) -> Self {
        let installed = record.installed.as_ref().map(|release| &release.version);
        let pin = request.range.as_ref().and_then(Range::exact);
        let pinned_here = pin.zip(installed).is_some_and(|(pin, installed)| pin.cmp_precedence(installed).is_eq());
        let unresolved = |obstacle: String| -> Self {
            // A pin to the installed version calls off a pending step without any catalog.
            let hops = (pinned_here && record.pending.is_some()).then(Vec::new);
            Self { hops, obstacle: Some(obstacle), ..Self::default() }
        };
        let at_rest = installed.is_some() && record.pending.is_none();
        match catalogs {
            Catalogs::NoneSelected(_) if pinned_here || (at_rest && request.range.is_none()) => {
                Self { hops: Some(Vec::new()), ..Self::default() }
            }
            Catalogs::NoneSelected(why) | Catalogs::Unreadable(why) => unresolved(why.clone()),
            Catalogs::Read(sources) => match resolve::resolve(request, sources) {
                Ok(path) => Self::along(path, request, record, sources),
                Err(refusal) => unresolved(refusal.to_string()),
            },
        }
    }

    fn along(path: Path, request: &Request, record: &Record, sources: &[Source]) -> Self {
        let mut route = Self { hops: Some(path.hops.clone()), ..Self::default() };
        if let (Some(wanted), Some(range), Some(installed)) =
            (&path.awaiting_approval, &request.range, &record.installed)
            && !range.matches(&installed.version)
        {
            route.obstacle = Some(format!(
                "{} is installed, which is outside {:?}; to approve the upgrade, set spec.upgrade.approvedVersion to {}",
                installed.version,
                range.to_string(),
                wanted.version
            ));
        }
        if let Some(step) = &record.pending {
            let pending = origin(&step.release);
            route.succeeds_pending = route.next().is_some_and(|hop| {
                request.self_certified || resolve::succeeds(request, sources, &hop.bundle.name, &pending)
            });
            let onward = resolve::resolve(&Request { installed: Some(pending), ..request.clone() }, sources).ok();
            let higher = |hop: &&Hop| version::compare(&hop.bundle.version, &step.release.version).is_gt();
            route.beyond_pending = onward.and_then(|path| Some(path.hops.first().filter(higher)?.bundle.name.clone()));
        }
        Self { path: Some(path), ..route }
    }

    pub fn next(&self) -> Option<&Hop> {
        self.hops.as_ref()?.first()
    }

    pub(super) fn leads_through(&self, release: &Release) -> bool {
        self.hops.iter().flatten().any(|hop| hop.bundle.name == release.name)
    }

    /// Whether the next hop is the bundle `name`, with other content than `image` had.
    pub(super) fn is_republished(&self, name: &str, image: &str) -> bool {
        let differs = |next: &String| next.rsplit('@').next() != image.rsplit('@').next();
        self.next().is_some_and(|hop| hop.bundle.name == name) && self.next_image.as_ref().is_some_and(differs)
    }
}
