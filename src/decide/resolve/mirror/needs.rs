//! The bundles that a mirror holds, and those that it must gain for their requirements.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use crate::decide::base::version;
use crate::decide::check::requirements::{ClusterFacts, Need, Requirement};
use crate::decide::fbc::{Bundle, Package, PackageBuilder};
use crate::decide::resolve::solve::{self, Pick, Present, Universe};
use crate::decide::resolve::{self, Hop, Installed, Request, Source};

/// A bundle to copy.
#[derive(Clone, Debug)]
pub struct Stop {
    pub package: String,
    /// `None` for a running bundle that has left the catalogs.
    pub catalog: Option<String>,
    pub bundle: Arc<Bundle>,
}

impl Stop {
    pub fn of_hop(package: &str, hop: &Hop) -> Self {
        Self { package: package.to_owned(), catalog: Some(hop.catalog.clone()), bundle: hop.bundle.clone() }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.package, &self.catalog, &self.bundle.name) == (&other.package, &other.catalog, &other.bundle.name)
    }
}

/// A question to the resolver that the mirror's catalog must answer as the original does.
pub struct Journey {
    pub request: Request,
    pub hops: Vec<Hop>,
    /// The default channel and the target, if the one leads to the other. A mirror keeps the target there, or else the
    /// bundles of a later run could become a better one.
    aim: Option<(String, String)>,
}

impl Journey {
    /// `None` if there is no path, and so none to keep.
    pub fn plan(request: Request, sources: &[Source]) -> Option<Self> {
        let hops = resolve::resolve(&request, sources).ok()?.hops;
        let upgraded = if request.channels.is_empty() { request.installed.as_ref() } else { None };
        let target = upgraded.map(|installed| hops.last().map_or(&installed.name, |hop| &hop.bundle.name));
        let mut packages = sources.iter().filter(|source| hops.iter().all(|hop| hop.catalog == source.catalog));
        let aim = packages.find_map(|Source { package, .. }| {
            let channel = package.default_channel.as_ref()?;
            package.channels_of(target?).contains(&channel.as_str()).then_some((channel.clone(), target?.clone()))
        });
        Some(Self { request, hops, aim })
    }

    /// The upgrade from one version of a required package to a higher one, which a later hop of its dependent needs.
    pub fn between(from: &Stop, to: &Stop, sources: &[Source]) -> Option<Self> {
        let Bundle { name, version, .. } = &*from.bundle;
        let installed = Some(Installed { name: name.clone(), version: version.clone(), catalog: from.catalog.clone() });
        let range = Some(to.bundle.version.to_string().parse().ok()?);
        let own = Vec::from_iter(sources.iter().filter(|source| source.package.name == to.package).cloned());
        Self::plan(Request { package: to.package.clone(), range, installed, ..Request::default() }, &own)
    }

    /// Whether `package`, as `catalog` would have it, gives the same hops. A path through several catalogs is not judged.
    pub fn is_kept_by(&self, catalog: &str, package: &Package) -> bool {
        if self.request.package != package.name || self.hops.iter().any(|hop| hop.catalog != catalog) {
            return true;
        }
        if let Some((channel, target)) = &self.aim
            && package.bundle(target).is_some()
            && !package.channels_of(target).contains(&channel.as_str())
        {
            return false;
        }
        let source = Source { catalog: catalog.to_owned(), priority: 0, package: Arc::new(package.clone()) };
        let names = |hops: &[Hop]| Vec::from_iter(hops.iter().map(|hop| hop.bundle.name.clone()));
        resolve::resolve(&self.request, &[source]).is_ok_and(|path| names(&path.hops) == names(&self.hops))
    }
}

/// The `requirements` that none of the `held` bundles meets. What must be absent, and Kubernetes, cannot be mirrored.
pub fn lacking(requirements: &[Requirement], held: &[Stop]) -> Vec<Requirement> {
    let facts = ClusterFacts {
        apis: held.iter().flat_map(|stop| &stop.bundle.provides).map(|api| (**api).clone()).collect(),
        packages: held.iter().map(|stop| (stop.package.clone(), stop.bundle.version.clone())).collect(),
        ..ClusterFacts::default()
    };
    let can_be_mirrored =
        |requirement: &&Requirement| !matches!(requirement.need(), Need::Kubernetes(_) | Need::Not(_));
    requirements.iter().filter(can_be_mirrored).filter(|requirement| !requirement.holds(&facts)).cloned().collect()
}

/// What `ratline install` would pick for the `lacking` requirements of `stop`, and each that nothing meets, with why.
pub fn providers(
    stop: &Stop,
    lacking: &[Requirement],
    held: &[Stop],
    catalogs: &Universe,
) -> (Vec<Pick>, Vec<(Requirement, String)>) {
    let mut universe = catalogs.clone();
    universe.sources.retain(|source| source.package.name != stop.package);
    universe.sources.extend(alone(stop));
    let mut highest: BTreeMap<&String, &Stop> = BTreeMap::new();
    for other in held.iter().filter(|other| other.package != stop.package) {
        let known = highest.entry(&other.package).or_insert(other);
        *known = std::cmp::max_by(*known, other, |a, b| version::compare(&a.bundle.version, &b.bundle.version));
    }
    let present = Vec::from_iter(highest.into_values().map(|Stop { package, bundle, .. }| Present {
        extension: package.clone(),
        package: package.clone(),
        version: bundle.version.clone(),
    }));
    let request = Request { package: stop.package.clone(), ..Request::default() };
    let mut solve = |requirements: &[Requirement]| {
        universe.read.insert(stop.bundle.image.clone(), requirements.to_vec());
        // Build on what is held if that can be done. An older hop may need an older provider than the target does.
        universe.present.clone_from(&present);
        let picks = solve::solve(&request, &universe).or_else(|_| {
            universe.present.clear();
            solve::solve(&request, &universe)
        });
        picks.map(|picks| Vec::from_iter(picks.into_iter().filter(|pick| pick.because.is_some())))
    };
    if let Ok(picks) = solve(lacking) {
        return (picks, Vec::new());
    }
    let (mut picks, mut unmet) = (Vec::new(), Vec::new());
    for requirement in lacking {
        match solve(std::slice::from_ref(requirement)) {
            Ok(found) => picks.extend(found),
            Err(why) => unmet.push((requirement.clone(), why.to_string())),
        }
    }
    (picks, unmet)
}

/// A package of this bundle alone, so that the solver starts from it even if it has left its catalog. Without it,
/// the solver reports every requirement as unmet.
fn alone(Stop { package, bundle, .. }: &Stop) -> Option<Source> {
    let apis = bundle.provides.iter().map(|api| json!({"type": "olm.gvk", "value": api}));
    let properties = Vec::from_iter(apis.chain([json!({"type": "olm.package", "value": {"version": bundle.version}})]));
    let mut builder = PackageBuilder::new(package);
    for document in [
        json!({"schema": "olm.package", "name": package, "defaultChannel": "only"}),
        json!({"schema": "olm.channel", "name": "only", "entries": [{"name": bundle.name}]}),
        json!({"schema": "olm.bundle", "name": bundle.name, "image": bundle.image, "properties": properties}),
    ] {
        builder.add(document.to_string().as_bytes()).ok()?;
    }
    Some(Source { catalog: String::new(), priority: 0, package: Arc::new(builder.finish().ok()?) })
}
