//! Taking an extension over from OLM. It comes before the record is opened, and before an uninstall.
//!
//! OLM's marks on the extension are removed last, so they say whether there is anything to do here.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::attachment::Attachment;
use super::fetch::{Fetched, Fetcher};
use super::render::Occasion;
use super::subject::Subject;
use crate::cluster::pursue;
use crate::cluster::records::RecordHandle;
use crate::cluster::takeover::{self, v0, v1};
use crate::controller::Shared;
use crate::decide::api::marks;
use crate::decide::base::object::ObjectKey;
use crate::decide::bundle::desired::Desired;
use crate::decide::change::{self, ChangeSet, Goal};
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::fleet::ownership;
use crate::decide::fleet::sharing::Holders;
use crate::decide::plan::notice::Notice;
use crate::decide::plan::recovery::{self, Found};
use crate::decide::plan::{self, NoSources, RenderInput, Sources};
use crate::decide::record::{Origin, Record, Release, Step, StepKind};
use crate::decide::takeover::olm_release::OlmBundle;
use crate::decide::takeover::predecessor::Predecessor;

/// A bundle as OLM ran it.
struct Inherited {
    release: Release,
    files: Arc<Fetched>,
    desired: Desired,
}

fn has_olms_finalizers(attachment: &Attachment) -> bool {
    attachment.finalizers().iter().any(|name| v1::is_finalizer(name))
}

/// Helm's Secrets are no sign, because they stay and soon name an old version. Only OLM reports an install with no image.
pub fn is_due(subject: &Subject, attachment: &Attachment) -> bool {
    has_olms_finalizers(attachment)
        || ownership::annotation(&attachment.metadata, marks::ADOPT).is_some()
        || subject.reported().is_some_and(|install| install.image.is_none())
}

pub async fn take_over(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    fetcher: &mut Fetcher,
) -> Result<(), Problem> {
    let (Shared { cluster, olm_namespaces, limits, .. }, spec) = (&subject.context.shared, subject.spec);
    let subscription = ownership::annotation(&attachment.metadata, marks::ADOPT).map(str::to_owned);
    if subscription.is_none() || has_olms_finalizers(attachment) {
        v1::check_stopped(cluster, olm_namespaces, subject.name, Timestamp::now()).await?;
    }
    let found = subject.context.store.load(subject.name).await?;
    if let Some(untouchable) = found.as_ref().and_then(|found| recovery::untouchable(found, spec, &subject.secret())) {
        return Err(untouchable.into());
    }
    let (version, stored) = found.map(|Found { version, record, .. }| (version, record.ok())).unzip();
    let predecessor = match &subscription {
        _ if matches!(stored, Some(Some(_))) => None,
        Some(_) if attachment.is_deleting() => None,
        Some(name) => Some(v0::Install::read(cluster, &spec.namespace, name).await?.predecessor(cluster).await?),
        None => v1::survey(cluster, olm_namespaces, subject.name, spec, subject.reported(), limits).await?,
    };
    let stored = stored.flatten().unwrap_or_else(|| Record::new(spec.package(), &spec.namespace));
    let mut record = RecordHandle::new(&subject.context.store, subject.name, stored, version);
    match predecessor {
        Some(predecessor) if attachment.is_deleting() => record.save(for_uninstall(subject, predecessor)).await?,
        Some(predecessor) => record.save(inherit(subject, attachment, fetcher, &predecessor).await?).await?,
        None => {}
    }
    finish(subject, attachment, &mut record).await?;
    if !attachment.is_deleting() && (subscription.is_some() || has_olms_finalizers(attachment)) {
        let finalizers: Vec<&String> = attachment.finalizers().iter().filter(|name| !v1::is_finalizer(name)).collect();
        attachment.patch(json!({"finalizers": finalizers, "annotations": {marks::ADOPT: null}})).await?;
    }
    Ok(())
}

/// Undoes OLM's hold on the record's objects, if it still has one.
pub async fn finish(
    subject: &Subject<'_>,
    attachment: &Attachment<'_>,
    record: &mut RecordHandle,
) -> Result<(), Problem> {
    // Finalizers beside a finished record mean that OLM v1 has run again, and may have taken the objects back.
    let again = has_olms_finalizers(attachment).then_some(Origin::OlmV1);
    let Some(origin) = record.taking_over.clone().or(again) else { return Ok(()) };
    let has_lost_account = attachment.is_deleting() && subject.applier.has_lost_account().await?;
    let goal = Goal::LeaveOlm { namespace: &record.namespace, origin: &origin };
    let outcome = pursue::reach(&subject.applier.with_rights(!has_lost_account), &goal, &record.inventory, false).await;
    if let Some(waiting) = outcome.result()? {
        return Err(Problem::fault(waiting));
    }
    if record.taking_over.is_some() {
        record.save(Record { taking_over: None, ..record.clone() }).await?;
        let from = if origin == Origin::OlmV1 { "OLM v1" } else { "OLM v0" };
        subject.tell(Notice::normal("TakenOver", format!("took the operator over from {from}")));
    }
    Ok(())
}

/// An uninstall needs the inventory but no bundle, so it waits for no registry.
fn for_uninstall(subject: &Subject, predecessor: Predecessor) -> Record {
    let known = predecessor.installed.or(predecessor.pending);
    let mut record = Record::new(subject.spec.package(), &subject.spec.namespace);
    record.installed = known.map(|known| Release::new(&known.name, known.version, &known.image.unwrap_or_default()));
    record.taking_over = Some(predecessor.origin);
    record.inventory.aim_at(predecessor.objects);
    record
}

/// Makes every check, and only then stores the bundles. Returns the record to write.
///
/// The installed bundle gets no step, so it is applied as in a repair, which leaves the CRDs' schemas alone.
async fn inherit(
    subject: &Subject<'_>,
    attachment: &mut Attachment<'_>,
    fetcher: &mut Fetcher,
    predecessor: &Predecessor,
) -> Result<Record, Problem> {
    let spec = subject.spec;
    plan::refuse_own_namespace(&spec.namespace, "", &subject.context.shared.namespace)?;
    let sources = subject.sources().await;
    let mut record = Record::new(spec.package(), &spec.namespace);
    record.taking_over = Some(predecessor.origin.clone());
    record.inventory.aim_at(predecessor.objects.iter().cloned());
    let mut bundles: Vec<Arc<Fetched>> = Vec::new();
    if let Some(known) = &predecessor.installed {
        let mut inherited = read_bundle(subject, fetcher, known, predecessor, &sources).await?;
        if predecessor.pending.is_none() {
            let installed = Some(inherited.release.clone());
            check(subject, &Record { installed, ..record.clone() }, &inherited).await?;
            let Inherited { release, desired, .. } = &mut inherited;
            release.pod_annotations = predecessor.pod_annotations(desired, release.config.as_ref());
            record.inventory.aim_at(desired.keys());
        }
        record.installed = Some(inherited.release);
        bundles.push(inherited.files);
    }
    if let Some(known) = &predecessor.pending {
        let inherited = read_bundle(subject, fetcher, known, predecessor, &sources).await?;
        let one_way = check(subject, &record, &inherited).await?.is_one_way;
        let Inherited { release, files, desired } = inherited;
        let kind = if record.installed.is_some() { StepKind::Upgrade } else { StepKind::Install };
        // What was asked of OLM is not known, so the step stays only if the present spec does not rule it out.
        let step = Step { one_way, ..Step::new(kind, release, Timestamp::now(), String::new()) };
        record = record.begin(step, desired.keys());
        bundles.push(files);
    }
    // A status that OLM had yet to rewrite is no sign that this record is out of date.
    let reported = subject.reported().and_then(|install| install.bundle.version.parse().ok());
    record.unpruned_versions.extend(reported.filter(|version| record.is_behind(version)));

    subject.claim(&record.inventory.keys().cloned().collect::<Vec<ObjectKey>>(), &Default::default())?;
    attachment.attach().await?;
    for files in bundles {
        subject.context.store.store(subject.name, &files.image, &files.archive).await?;
    }
    Ok(record.migrated(spec))
}

/// The checks of any step, before OLM is made to let go of anything.
async fn check(
    subject: &Subject<'_>,
    record: &Record,
    Inherited { release, desired, .. }: &Inherited,
) -> Result<ChangeSet, Problem> {
    plan::refuse_own_namespace(&subject.spec.namespace, &release.watch_namespace, &subject.context.shared.namespace)?;
    let secret = &subject.secret();
    let step = change::Step {
        desired,
        release,
        spec: subject.spec,
        record,
        holders: &Holders::new(),
        is_return: false,
        is_later: false,
        coming_namespaces: &[],
        leaves_helm: None,
        secret,
    };
    pursue::look(&subject.applier, &Goal::Step(step), &record.inventory, false).await
}

async fn read_bundle(
    subject: &Subject<'_>,
    fetcher: &mut Fetcher,
    known: &OlmBundle,
    predecessor: &Predecessor,
    sources: &Sources,
) -> Result<Inherited, Problem> {
    let listed = sources.iter().flatten().find_map(|source| Some((source, source.package.bundle(&known.name)?)));
    let is_unlisted = listed.is_none() && matches!(sources, Ok(_) | Err(NoSources::NoneSelected));
    let spare = if is_unlisted && known.image.is_none() { predecessor.spare_image.as_ref() } else { None };
    let mut pulled: Result<Arc<Fetched>, Problem> = Err(takeover::Error::NoImage(known.name.clone()).into());
    for image in [known.image.as_ref(), listed.map(|(_, bundle)| &bundle.image), spare].into_iter().flatten() {
        pulled = subject.pull(fetcher, image).await;
        if pulled.as_ref().err().is_none_or(|problem| problem.kind == ProblemKind::Pulling) {
            break;
        }
    }
    let files = pulled?;
    let spec = subject.spec;
    let mut release = Release::new(&known.name, known.version.clone(), &files.image);
    release.catalog = listed.map(|(source, _)| source.catalog.clone());
    release.files = files.archive.stored();
    release.config = match &predecessor.watch {
        Some(watched) => recovery::config_for_scope(spec, watched),
        None => spec.inline_config().cloned(),
    };
    let input = RenderInput { kept_scope: predecessor.watch.clone(), ..RenderInput::of(&release, spec) };
    let (rendered, _) = subject
        .render(files.clone(), input, Occasion::NewStep)
        .await
        .map_err(|it| it.about(&release.name, &release.version))?;
    release.watch_namespace = rendered.watch_namespace;
    release.declared = Some(rendered.declared);
    release.requirements = rendered.requirements.unwrap_or_default();
    let desired = Desired::new(rendered.rendering, subject.name, &spec.namespace, &release.version);
    Ok(Inherited { release, files, desired })
}
