//! What the other holders of a shared object declare of it, by their stored bundles.

use serde_json::Value;

use crate::cluster::{Applier, records};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::change::Step;
use crate::decide::check::{Problem, crd};
use crate::decide::plan::{self, RenderInput};

/// The first version or field that `new` would take from a holder of the `live` CRD. One whose bundle cannot be read
/// counts as declaring all of it.
pub(super) async fn first_taken(applier: &Applier<'_>, step: &Step<'_>, live: &Value, new: &Value) -> Option<String> {
    let key = ObjectKey::of(new);
    let holders = step.holders.get(&key)?;
    let dropped = crd::first_dropped(live, new)?;
    // Holders that all ask for this hop take it together.
    for holder in holders.iter().filter(|holder| holder.asks_for.as_ref() != Some(&step.release.version)) {
        let Ok(Some(declared)) = declared_by(applier, &step.secret.namespace, &holder.name, &key).await else {
            return Some(dropped);
        };
        if let Some(taken) = declared.iter().find_map(|declared| crd::first_taken(live, new, declared)) {
            return Some(taken);
        }
    }
    None
}

/// The rules that another extension's releases give a role; `None` if that cannot be told.
pub(super) async fn rules_of(applier: &Applier<'_>, role: &ObjectKey, extension: &str) -> Option<Vec<Value>> {
    let declared = declared_by(applier, applier.home()?, extension, role).await.ok()??;
    Some(declared.iter().flat_map(|role| object::items(role, "/rules")).cloned().collect())
}

/// The object as the extension's installed and pending releases have it; `None` if one of them is not stored.
async fn declared_by(
    applier: &Applier<'_>,
    home: &str,
    extension: &str,
    key: &ObjectKey,
) -> Result<Option<Vec<Value>>, Problem> {
    let Some(Ok(record)) = records::read(applier.reader, home, extension).await?.map(|found| found.record) else {
        return Ok(None);
    };
    let mut declared = Vec::new();
    for release in record.releases() {
        let Some(archive) = records::fetch(applier.reader, home, extension, &release.files).await? else {
            return Ok(None);
        };
        let input = RenderInput { namespace: record.namespace.clone(), ..RenderInput::of(release, applier.spec) };
        let rendered = plan::render_packed(&archive.unpack().map_err(Problem::fault)?, &input, &Limits::DEFAULT)?;
        declared.extend(
            plan::desired(rendered.rendering, release, extension, &record.namespace).get(key).map(|crd| crd.whole()),
        );
    }
    Ok(Some(declared))
}
