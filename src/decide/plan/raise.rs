//! How far the version that a spec names can be raised.

use super::route;
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::version::{self, Version};
use crate::decide::check::Problem;
use crate::decide::resolve::{self, Approval, Hop, Installed, Request, Source};

/// The field that keeps an extension at its version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Pin,
    Approval,
}

#[derive(Debug)]
pub struct Raise {
    pub limit: Limit,
    pub from: Version,
    /// `from`, if nothing higher can be reached.
    pub to: Version,
    /// The bundles that lead there. If there are none, the one that it stays at, if a catalog has that.
    pub bundles: Vec<Hop>,
}

/// `None` if the spec has neither an exact `version` nor an `approvedVersion`, and so moves by itself.
pub fn raise(
    spec: &ClusterExtensionSpec,
    sources: &[Source],
    wanted: Option<&Version>,
) -> Result<Option<Raise>, Problem> {
    let mut request = Request { allowed_downgrade: None, ..route::request(spec, None)? };
    let (limit, from) = match (spec.pin(), std::mem::take(&mut request.approval)) {
        (Some(pin), _) => (Limit::Pin, pin),
        (None, Approval::Manual(Some(approved))) => (Limit::Approval, approved),
        (None, _) => return Ok(None),
    };
    if limit == Limit::Pin {
        request.range = None;
    }
    let exactly = |version: &Version| {
        Ok::<_, Problem>(Request { range: Some(version::pin(version).parse()?), ..request.clone() })
    };
    // What a first install of that version would pick, which is its highest release.
    let present = resolve::resolve(&exactly(&from)?, sources).ok().and_then(|mut path| path.hops.pop());
    let present = present.filter(|hop| limit == Limit::Pin || hop.bundle.version == from);
    let unlisted = || Installed { name: format!("{}.v{from}", spec.package()), version: from.clone(), catalog: None };
    let start = present.as_ref().map_or_else(unlisted, Hop::arrival);

    let goal = match wanted {
        Some(wanted) if wanted.cmp_precedence(&from).is_lt() => {
            return Err(Problem::stall(format!(
                "{wanted} is lower than {from}; for that, see spec.upgrade.allowDowngradeTo"
            )));
        }
        Some(wanted) if !request.allows(wanted) => {
            return Err(Problem::stall(format!("{wanted} is outside spec.source.catalog.version")));
        }
        Some(wanted) => exactly(wanted)?,
        None => request.clone(),
    };
    let hops_for = |request: Request| {
        let path = resolve::resolve(&Request { installed: Some(start.clone()), ..request }, sources);
        path.map(|path| path.hops).map_err(Problem::stall)
    };
    let target = hops_for(goal)?.pop().map(|hop| hop.bundle.version.clone());
    let Some(to) = target.filter(|target| version::compare(target, &start.version).is_gt()) else {
        return Ok(Some(Raise { limit, to: from.clone(), from, bundles: Vec::from_iter(present) }));
    };
    // The hops are those that the controller takes once the field says so.
    let bundles = hops_for(match limit {
        Limit::Pin => exactly(&to)?,
        Limit::Approval => Request { approval: Approval::Manual(Some(to.clone())), ..request.clone() },
    })?;
    Ok(Some(Raise { limit, from, to, bundles }))
}
