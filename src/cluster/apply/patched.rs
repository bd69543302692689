//! A dry run of the objects that patches have changed.
//!
//! A field of a bundle that the cluster does not know is left out when it is applied. One that an admin has typed must
//! not be, or a typo would pass for a setting that took effect. Only the API server can tell a typo from a new field.

use serde::de::IgnoredAny;

use super::Applier;
use crate::cluster;
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::bundle::{self, Config};
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::Release;

/// Any other failure of a dry run, such as a missing right, is left for the real write to find.
pub(super) async fn check(applier: &Applier<'_>, desired: &Desired, release: &Release) -> Result<(), Problem> {
    let (config, cluster) = (Config::parse(release.config.as_ref())?, applier.writer.dry_run());
    let is_invalid =
        |error: &cluster::Error| error.status().is_some_and(|it| it.code == 422 && !it.message.contains(" denied "));
    for Manifest { key, object, .. } in desired.manifests.iter().filter(|manifest| !manifest.is_crd()) {
        let Some(last) = config.patches.last_with(key, "") else { continue };
        let refuse = |index: usize, cause: &str| {
            let message =
                format!("spec.config.inline.patches[{index}] does not apply to {}: {key}: {cause}", release.name);
            Err(Problem::new(ProblemKind::InvalidConfiguration, message))
        };
        let mut object = object.clone();
        // Each turn takes a field out of the object, or is the last.
        while let Err(error) = cluster.apply::<IgnoredAny>(&object).await {
            let message = error.status().map_or("", |status| &status.message);
            let unknown = bundle::drop_undeclared(&mut object, message);
            for path in &unknown {
                if let Some(index) = config.patches.last_with(key, path.rsplit('.').next().unwrap_or_default()) {
                    return refuse(index, &format!("the cluster knows no field {path}; correct the patch"));
                }
            }
            if !unknown.is_empty() {
                continue;
            }
            if message.starts_with("failed to create typed patch object") {
                return refuse(last, message.split_once("): ").map_or(message, |(_, cause)| cause));
            }
            // An object that is invalid only as an update is recreated.
            if is_invalid(&error) && cluster.create::<IgnoredAny>(&object).await.is_err_and(|error| is_invalid(&error))
            {
                return refuse(last, message);
            }
            break;
        }
    }
    Ok(())
}
