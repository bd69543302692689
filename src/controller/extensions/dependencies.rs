//! Dependencies after the install: reports a requirement that is lost, and uninstalls dependents before their provider.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::subject::Subject;
use crate::cluster::observe;
use crate::decide::api::conditions::Type;
use crate::decide::base::text;
use crate::decide::check::Topic;
use crate::decide::check::requirements::{self, ClusterFacts, Need, explain};
use crate::decide::fleet::neighbours::Member;
use crate::decide::plan::Maintained;
use crate::decide::plan::notice::Notice;
use crate::decide::record::Record;

/// One command deletes several extensions one after the other, so a deleted provider waits this long to see whether
/// its dependents are deleted too.
const SAME_COMMAND: SignedDuration = SignedDuration::from_secs(3);

/// Finds what the running release requires and no longer has.
pub async fn check_requirements(subject: &Subject<'_>, record: &Record, maintained: &mut Maintained) {
    let Some(running) = record.running() else { return };
    // A cluster's version does not go down.
    let mut needs = running.requirements.clone();
    needs.retain(|requirement| !matches!(requirement.need(), Need::Kubernetes(_)));
    if needs.is_empty() {
        maintained.unmet = Some(Vec::new());
        return;
    }
    maintained.wake.topics.extend(Topic::of_requirements(&needs));
    let Ok(apis) = observe::provided_apis(subject.applier.reader(), &needs).await else {
        return maintained.wake.within(super::maintain::WAIT_INTERVAL);
    };
    let facts = ClusterFacts { apis, ..subject.neighbours(&needs).facts() };
    let unmet: Vec<String> = requirements::unmet(&needs, &facts).iter().map(ToString::to_string).collect();
    let before = subject.extension.status.as_ref().and_then(|status| Type::RequirementsMet.find(&status.conditions));
    if !unmet.is_empty() && before.is_none_or(|before| before.status != "False") {
        subject.tell(Notice::warning("RequirementsNotMet", explain::lost(&running.name, &unmet)));
    }
    maintained.unmet = Some(unmet);
}

/// What a provider's uninstall waits for, if anything: dependents that are being deleted go first.
pub fn dependents_first(subject: &Subject<'_>, record: &Record) -> Option<String> {
    let provider = Member::of(subject.name, record)?;
    let neighbours = subject.neighbours(&[]);
    let deleted = subject.extension.metadata.deletion_timestamp.as_ref()?.0;
    let is_fresh = Timestamp::now().duration_since(deleted).abs() < SAME_COMMAND;
    let is_leaving = |dependent: &&Member| {
        let latest = subject.context.inboxes.get(&dependent.name).and_then(|inbox| inbox.latest());
        // Of two that need each other, neither waits.
        latest.is_some_and(|it| is_fresh || it.metadata.deletion_timestamp.is_some())
            && !neighbours.leads_to(&provider, dependent)
    };
    let names = text::list(neighbours.dependents(&provider).filter(is_leaving).map(|it| &it.name), ", ", 10);
    (!names.is_empty()).then(|| format!("its dependents go first if they are being deleted: {names}"))
}
