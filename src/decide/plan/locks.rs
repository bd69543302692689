//! `spec.source.catalog.digests`: the content that each version's bundle must have, whatever its tag says by now.

use std::sync::Arc;

use serde_json::json;

use super::{Route, Situation};
use crate::decide::api::{ClusterExtensionSpec, WayOut};
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::base::version::{self, Version};
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::fbc::Bundle;
use crate::decide::record::Release;
use crate::decide::resolve::Hop;

fn invalid(cause: String) -> Problem {
    Problem::new(ProblemKind::InvalidConfiguration, format!("invalid spec.source.catalog.digests: {cause}"))
}

/// Fails if any entry cannot be read, since that may be the one that was meant.
fn digest_of(spec: &ClusterExtensionSpec, version: &Version) -> Result<Option<Digest>, Problem> {
    let mut found: Option<Digest> = None;
    for (key, digest) in &spec.source.catalog.digests {
        let listed: Version =
            key.parse().map_err(|_| invalid(format!("{key:?} is no exact version, such as 1.2.3")))?;
        let digest = Digest::try_from(digest.clone()).map_err(|error| invalid(format!("{key}: {error}")))?;
        if version::compare(&listed, version).is_eq() {
            found = Some(digest);
        }
    }
    Ok(found)
}

/// Gives the hop's image the listed digest.
fn lock(hop: &mut Hop, spec: &ClusterExtensionSpec) -> Result<(), Problem> {
    let Bundle { name, version, image, .. } = &*hop.bundle;
    let Some(digest) = digest_of(spec, version)? else { return Ok(()) };
    // The pull refuses a reference that does not parse.
    let Ok(reference) = image.parse::<Reference>() else { return Ok(()) };
    if let Some(other) = reference.digest().filter(|named| **named != digest) {
        let cause = format!(
            "the catalog names the digest {other}, but spec.source.catalog.digests has {digest}. If the bundle was \
             meant to change, list the catalog's digest"
        );
        let way_out =
            WayOut::of_filter("accept the catalog's digest", json!({"digests": {version.to_string(): other}}));
        return Err(Problem::stall(cause).about(name, version).with_way_out(way_out));
    }
    Arc::make_mut(&mut hop.bundle).image = reference.at(digest).to_string();
    Ok(())
}

/// The route with its images by the listed digests. It ends before a hop whose catalog entry names another.
pub(super) fn apply(mut route: Route, Situation { spec, record, .. }: &Situation) -> Route {
    if let (Some(hop), Some(pending)) = (&mut route.under_way, &record.pending)
        && digest_of(spec, &pending.release.version) != Ok(None)
    {
        // It has begun, so neither a moved tag nor another entry replaces it.
        Arc::make_mut(&mut hop.bundle).image.clone_from(&pending.release.image);
    }
    let held = route.hold.iter_mut().flat_map(|hold| &mut hold.hops);
    for hop in held.chain(&mut route.unapproved) {
        // These are only shown. One that conflicts is refused when its turn comes.
        _ = lock(hop, spec);
    }
    let refused = route.hops.iter_mut().enumerate().find_map(|(at, hop)| Some((at, lock(hop, spec).err()?)));
    let Some((at, problem)) = refused else { return route };
    route.hops.truncate(at);
    let turn = if at == 0 { route.turn.without_hops() } else { route.turn };
    Route { turn, hold: None, unapproved: Vec::new(), obstacle: Some(problem), ..route }
}

/// Says so if a release that is on the cluster has another digest than the listed one.
pub fn difference(spec: &ClusterExtensionSpec, release: &Release) -> Option<String> {
    let listed = match digest_of(spec, &release.version) {
        Ok(listed) => listed?,
        Err(problem) => return Some(problem.cause),
    };
    let (_, running) = release.image.rsplit_once('@')?;
    (running != listed.to_string()).then(|| {
        format!(
            "{} runs with the digest {running}, but spec.source.catalog.digests has {listed}; it is not replaced",
            release.name
        )
    })
}
