//! What the other holders of a shared object declare of it, by their stored bundles.

use serde_json::Value;

use crate::cluster::{Applier, records};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::bundle::desired::{Desired, Manifest};
use crate::decide::change::{Declaration, Declarations, Step};
use crate::decide::check::{Problem, crd};
use crate::decide::plan::{self, RenderInput};
use crate::decide::record::{Record, Release};

/// The first version or field that `new` would take from a holder of the `live` CRD. One whose bundle cannot be read
/// counts as declaring all of it.
pub(super) async fn first_taken(applier: &Applier<'_>, step: &Step<'_>, live: &Value, new: &Value) -> Option<String> {
    let key = ObjectKey::of(new);
    let holders = step.holders.get(&key)?;
    let dropped = crd::first_dropped(live, new)?;
    // Holders that all ask for this hop take it together.
    for holder in holders.iter().filter(|holder| holder.asks_for.as_ref() != Some(&step.release.version)) {
        let Some(declared) = declared_by(applier, &step.secret.namespace, &holder.name, &key).await else {
            return Some(dropped);
        };
        if let Some(taken) = declared.iter().find_map(|declared| crd::first_taken(live, new, declared)) {
            return Some(taken);
        }
    }
    None
}

/// Another extension's cluster-wide objects as its running release has them; `None` if that cannot be told. What
/// a pending step drops is as the installed release has it.
pub(super) async fn declarations(applier: &Applier<'_>, extension: &str) -> Result<Option<Declarations>, Problem> {
    let Some(home) = applier.home() else { return Ok(None) };
    let Some(record) = record_of(applier, home, extension).await? else { return Ok(None) };
    let mut all = Declarations::new();
    for release in record.releases() {
        let desired = render(applier, home, extension, &record, release).await?;
        // The installed release's files are deleted as soon as the step has ended.
        if desired.is_none() && record.running() == Some(release) {
            return Ok(None);
        }
        let manifests = desired.into_iter().flat_map(|desired| desired.manifests);
        for Manifest { key, object, digest, .. } in manifests.filter(|it| it.key.namespace.is_empty()) {
            all.insert(key, Declaration { digest, rules: object::items(&object, "/rules").to_vec() });
        }
    }
    Ok(Some(all))
}

/// The CRD as the extension's installed and pending releases have it; `None` if that cannot be told.
async fn declared_by(applier: &Applier<'_>, home: &str, extension: &str, crd: &ObjectKey) -> Option<Vec<Value>> {
    let record = record_of(applier, home, extension).await.ok()??;
    let mut declared = Vec::new();
    for release in record.releases() {
        let desired = render(applier, home, extension, &record, release).await.ok()??;
        declared.extend(desired.get(crd).map(Manifest::whole));
    }
    Some(declared)
}

/// `None` if it is absent or damaged.
async fn record_of(applier: &Applier<'_>, home: &str, extension: &str) -> Result<Option<Record>, Problem> {
    Ok(records::read(applier.reader, home, extension).await?.and_then(|found| found.record.ok()))
}

/// `None` if the release's files are lost or do not render. That is a fault of their extension, and not of this one.
async fn render(
    applier: &Applier<'_>,
    home: &str,
    extension: &str,
    record: &Record,
    release: &Release,
) -> Result<Option<Desired>, Problem> {
    let archive = records::fetch(applier.reader, home, extension, &release.files).await?;
    let input = RenderInput { namespace: record.namespace.clone(), ..RenderInput::of(release, applier.spec) };
    let rendered = archive.and_then(|it| plan::render_packed(&it.unpack().ok()?, &input, &Limits::DEFAULT).ok());
    Ok(rendered.map(|rendered| plan::desired(rendered.rendering, release, extension, &record.namespace)))
}
