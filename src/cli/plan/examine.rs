//! From a preview to a plan: reading as many of its bundles, and making as many checks, as the flags ask for.

use std::sync::Arc;

use serde_json::Value;

use super::crds::{Crds, Effect};
use super::diff::{Diff, Setting};
use super::listing::{ClosedGate, Needed, Plan, Step};
use crate::cli::case::{Case, Live};
use crate::cli::output;
use crate::cli::pull::Pull;
use crate::cli::rehearsal::{Rehearsal, RenderArgs, Setback};
use crate::cluster::{admit, observe, records};
use crate::decide::base::{text, version};
use crate::decide::change;
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::fbc::{Bundle, Gvk};
use crate::decide::fleet::Fleet;
use crate::decide::plan::{self, Move, Prepared, Preview, Previewed, cautions, detour};
use crate::decide::record::{Release, StepKind};
use crate::decide::resolve::mirror;
use crate::decide::resolve::{self, Deprecations, Hop, Outlook, OutlookReason};

#[derive(Clone, Copy, clap::Args)]
pub struct Depth {
    /// Show for each step the objects and values that change, the RBAC that is gained, and the CRD findings
    #[arg(long)]
    pub diff: bool,
    /// List every image that the path needs, for mirroring
    #[arg(long)]
    pub images: bool,
    /// Make every check on every step, and exit with 1 if one would be refused
    #[arg(long)]
    pub strict: bool,
}

pub struct Examiner<'a> {
    depth: Depth,
    rendering: &'a RenderArgs,
    pull: &'a Pull,
    /// Read on first use. It gains the objects of each plan, so that two extensions in the files can collide.
    fleet: Option<Fleet>,
    /// The package and bundle at which each extension's plan ends, since one may be what another requires.
    coming: Vec<(String, Arc<Bundle>)>,
}

/// Which of the controller's checks on the cluster a step gets.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    /// All of them.
    First,
    /// All but the dry run and that of the live CRDs, which the steps before it will have changed.
    Later,
    Skip,
}

/// One extension's plan while it is being made.
struct Walk<'a> {
    case: &'a Case,
    rehearsal: Rehearsal<'a>,
    crds: Crds<'a>,
    /// The objects before the next step.
    before: Vec<Value>,
    plan: Plan,
}

impl<'a> Examiner<'a> {
    pub fn new(depth: Depth, rendering: &'a RenderArgs, pull: &'a Pull, all: &[(&Case, Preview)]) -> Self {
        let end = |(case, preview): &(&Case, Preview)| {
            let last = preview.steps.iter().rev().filter(|step| !step.needs_edit).find_map(Previewed::hop)?;
            Some((case.spec.package().to_owned(), last.bundle.clone()))
        };
        Self { depth, rendering, pull, fleet: None, coming: all.iter().filter_map(end).collect() }
    }

    pub async fn examine(&mut self, case: &Case, preview: &Preview) -> Plan {
        let mut plan = self.walk(case, preview).await;
        for catalog in &case.catalogs {
            // One of them is most likely an editor's backup, and which one counts depends on their names.
            let rivals = catalog.content.defined_in_several_files(case.spec.package());
            let causes = match rivals {
                Ok(rivals) => {
                    text::list(rivals.iter().map(|(what, files)| format!("{what} is defined in {files}")), "; ", 3)
                }
                Err(error) => error.to_string(),
            };
            if !causes.is_empty() {
                plan.lacks(format!("catalog {}: {causes}; keep one", catalog.name), self.depth.strict);
            }
        }
        plan
    }

    async fn walk(&mut self, case: &Case, preview: &Preview) -> Plan {
        let Depth { diff, images, strict } = self.depth;
        let mut rehearsal = Rehearsal::new(case, preview, self.rendering, self.pull);
        rehearsal.any_scope = !diff && !strict && case.live.is_none();
        let mut walk =
            Walk { case, rehearsal, crds: Crds::new(case), before: Vec::new(), plan: outline(case, preview) };
        if walk.plan.steps.is_empty() {
            // A record that was made up learns from the bundle what that supports.
            if let (Some(installed), true) = (&case.record.installed, case.is_assumed && (diff || strict))
                && walk.rehearsal.can_read(installed)
                && walk.recorded(installed).await.is_ok()
            {
                walk.note_ceiling();
            }
            return walk.plan;
        }
        if let Err(setback) = self.start(&mut walk, preview).await {
            walk.give_up(setback, None, true);
            return walk.plan;
        }
        let offset = usize::from(preview.under_way.is_some());
        for (number, step) in preview.steps.iter().enumerate() {
            // The first step of a live extension is always checked, since the controller may be refusing it now.
            let check = match number {
                0 if strict || case.live.is_some() => Check::First,
                _ if strict => Check::Later,
                _ => Check::Skip,
            };
            let is_needed = !step.needs_edit && (diff || images || strict);
            if !is_needed && !diff && check == Check::Skip {
                break;
            }
            let listed = offset + number;
            if let Err(setback) = self.rehearse(&mut walk, step, listed, check).await {
                if let Setback::Refused(problem) = &setback {
                    walk.plan.detour = walk.rehearsal.detour(problem);
                }
                walk.give_up(setback, Some(listed), is_needed);
                break;
            }
        }
        walk.note_ceiling();
        let mut plan = walk.plan;
        let refusal = plan.steps.iter().filter(|step| !step.needs_edit).find_map(|step| step.refused.clone());
        if strict {
            plan.failure = plan.failure.or(refusal);
        }
        plan
    }

    /// Reads the releases that are in the record, as far as they are needed.
    async fn start(&self, walk: &mut Walk<'_>, preview: &Preview) -> Result<(), Setback> {
        let (Depth { diff, images, strict }, record) = (self.depth, &walk.case.record);
        if (diff || strict)
            && let Some(installed) = record.installed.as_ref()
        {
            if walk.rehearsal.can_read(installed) {
                let (objects, _) = walk.recorded(installed).await?;
                walk.pass(&objects);
            } else {
                let name = &installed.name;
                let advice = "to compare them, pass --bundles, or give status.install.image in the file";
                walk.plan.lacks(
                    format!("no catalog has {name}, so the first hop is taken as a new install; {advice}"),
                    strict,
                );
            }
        }
        if !(diff || images || strict) {
            return Ok(());
        }
        let Some(pending) = &record.pending else { return Ok(()) };
        let (after, related_images) = walk.recorded(&pending.release).await?;
        match (&preview.under_way, walk.plan.steps.first_mut()) {
            (Some(hop), Some(step)) => {
                step.diff = diff.then(|| {
                    Diff::between(&walk.before, &after, Vec::new(), &Setting::of(walk.case, &pending.release))
                });
                walk.plan.images.extend(mirror::images(&hop.bundle, &after, &related_images));
                walk.pass(&after);
            }
            // The next step replaces this one, and prunes what either release has left.
            _ => walk.pass(&[walk.before.clone(), after].concat()),
        }
        Ok(())
    }

    /// Renders a step, checks it, and fills in the plan's entry number `listed`.
    async fn rehearse(
        &mut self,
        walk: &mut Walk<'_>,
        previewed: &Previewed,
        listed: usize,
        check: Check,
    ) -> Result<(), Setback> {
        let mut prepared = walk.rehearsal.prepare(&previewed.to).await?;
        let mut refused = None;
        let mut changes = None;
        let after = prepared.desired.objects();
        let mut needed: Vec<Needed> =
            requirements_of(&prepared).iter().map(|it| Needed { requirement: it.to_string(), met: None }).collect();
        if let Some(live) = &walk.case.live {
            let unmet = self.unmet(requirements_of(&prepared), walk.case, live).await?;
            for (needed, requirement) in needed.iter_mut().zip(requirements_of(&prepared)) {
                needed.met = Some(!unmet.contains(requirement));
            }
            if check != Check::Skip {
                // The controller's check sees only today's cluster, so it is spared what the other plans will meet.
                let all = std::mem::replace(&mut prepared.draft.step.release.requirements, unmet);
                let coming = Vec::from_iter(self.coming.iter().map(|(name, it)| (name.clone(), it.version.clone())));
                let depth = match check {
                    Check::First if self.depth.diff => admit::Depth::Preview,
                    Check::First => admit::Depth::Begin,
                    _ => admit::Depth::Later,
                };
                match walk.rehearsal.admit(&prepared, live, (self.fleet(live).await?, &coming), depth).await {
                    Ok(set) => {
                        walk.plan.warnings.extend(set.admitted.warning());
                        changes = Some(set.shown());
                    }
                    Err(problem) => {
                        walk.plan.detour = walk.rehearsal.detour(&problem);
                        refused = Some(problem);
                    }
                }
                prepared.draft.step.release.requirements = all;
            }
        }
        if !previewed.needs_edit
            && let Some(hop) = previewed.hop()
        {
            walk.plan.images.extend(mirror::images(&hop.bundle, &after, &prepared.related_images));
        }
        let version = &prepared.desired.version;
        let mut findings = Vec::new();
        if self.depth.diff || self.depth.strict {
            findings =
                walk.crds.advance(&after, version).await.map_err(|error| Setback::Unread(text::causes(&*error)))?;
        }
        // On a cluster, `admit` has judged the CRDs of the first step already. A step back is never refused for an
        // unsafe CRD: it leaves that CRD as it is.
        let is_way_back =
            walk.case.record.running().is_some_and(|it| walk.case.spec.allows_downgrade(&it.version, version));
        if previewed.hop().is_some() && !is_way_back && (check != Check::First || walk.case.live.is_none()) {
            let unsafe_ones = findings.iter().filter(|it| it.effect == Effect::Refused).map(|it| it.finding.clone());
            let problem = change::unsafe_crds(
                &Vec::from_iter(unsafe_ones),
                &walk.case.name,
                &walk.case.spec.crd_safety(),
                version,
            );
            refused = refused.or(problem.map(|problem| prepared.draft.explain(problem)));
        }
        let open = findings.iter().filter(|judged| judged.effect == Effect::Depends).count();
        if open > 0 && self.depth.strict {
            let count = output::count(open, "CRD change");
            walk.plan
                .warnings
                .push(format!("not checked: whether {count} of {version} would hurt the objects that exist by then"));
        }
        let warnings = prepared.notices.iter().filter(|it| it.is_warning && it.reason != "OutsideDefaultChannel");
        walk.plan.warnings.extend(warnings.map(|notice| notice.message.clone()));
        let Some(step) = walk.plan.steps.get_mut(listed) else { return Ok(()) };
        step.refused = step.refused.take().or(refused.map(|problem| problem.to_string()));
        step.requirements = needed;
        step.change_set = if self.depth.diff && check == Check::First { changes } else { None };
        step.diff = self.depth.diff.then(|| {
            Diff::between(&walk.before, &after, findings, &Setting::of(walk.case, &prepared.draft.step.release))
        });
        walk.rehearsal.finish(&prepared);
        walk.before = after;
        Ok(())
    }

    /// The requirements that the cluster would not meet even once the other extensions' plans had run.
    async fn unmet(&mut self, all: &[Requirement], case: &Case, live: &Live) -> Result<Vec<Requirement>, Setback> {
        let installed = self.fleet(live).await?.packages_beside(&case.name);
        let mut facts = observe::requirement_facts(&live.cluster, all, installed).await.map_err(unread)?;
        for (package, bundle) in self.coming.iter().filter(|(package, _)| package != case.spec.package()) {
            facts.packages.push((package.clone(), bundle.version.clone()));
            facts.apis.extend(bundle.provides.iter().map(|api| Gvk::clone(api)));
        }
        Ok(requirements::unmet(all, &facts).into_iter().cloned().collect())
    }

    async fn fleet(&mut self, live: &Live) -> Result<&mut Fleet, Setback> {
        let fleet = match self.fleet.take() {
            Some(fleet) => fleet,
            None => records::read_fleet(&live.cluster, &live.controller_namespace).await.map_err(unread)?,
        };
        Ok(self.fleet.insert(fleet))
    }
}

impl Walk<'_> {
    async fn recorded(&mut self, release: &Release) -> Result<(Vec<Value>, Vec<String>), Setback> {
        let recorded = self.rehearsal.recorded(release).await?;
        Ok((recorded.desired.objects(), recorded.related_images))
    }

    /// Adds what the bundle's own files say, if the rehearsal has reached the plan's end.
    fn note_ceiling(&mut self) {
        let end = self.plan.steps.iter().rfind(|step| !step.needs_edit);
        if let Some(reached) = self.rehearsal.running().filter(|it| end.is_none_or(|end| end.bundle == it.name)) {
            self.plan.outgrown =
                cautions::ceiling(reached, &self.case.sources).warning(&reached.name, &self.case.platform);
        }
    }

    /// Takes these objects to be on the cluster.
    fn pass(&mut self, objects: &[Value]) {
        self.crds.assume(objects);
        self.before = objects.to_vec();
    }

    /// Without this step's objects, nothing after it can be told. That fails the command if they were asked for.
    fn give_up(&mut self, setback: Setback, listed: Option<usize>, was_asked_for: bool) {
        let cause = match (setback, listed.and_then(|listed| self.plan.steps.get_mut(listed))) {
            (Setback::Refused(problem), Some(step)) => step.refused.insert(problem.to_string()).clone(),
            (Setback::Refused(problem), None) => problem.to_string(),
            (Setback::Unread(cause), _) if was_asked_for => cause,
            (Setback::Unread(cause), _) => return self.plan.warnings.push(format!("not checked: {cause}")),
        };
        self.plan.failure = was_asked_for.then_some(cause);
    }
}

fn unread(error: crate::cluster::Error) -> Setback {
    Setback::Unread(error.to_string())
}

fn requirements_of(prepared: &Prepared) -> &[Requirement] {
    if prepared.draft.hop().is_some() { &prepared.draft.step.release.requirements } else { &[] }
}

/// The plan as far as the catalogs alone tell it.
fn outline(case: &Case, preview: &Preview) -> Plan {
    let sources = case.sources.as_deref().unwrap_or_default();
    let under_way = preview.under_way.iter().map(|hop| Step { pending: true, ..of_hop(hop, sources.len() > 1) });
    let steps = preview.steps.iter().filter_map(|previewed| {
        let step = match &previewed.to {
            Move::Hop(hop) => of_hop(hop, sources.len() > 1),
            Move::Reconfigure => of_release(StepKind::Reconfigure, preview.start.running()?),
            Move::Back(_) => of_release(StepKind::Return, preview.start.installed.as_ref()?),
        };
        let gate = previewed.gate.as_ref().map(ClosedGate::from);
        let refused = previewed.refusal.as_ref();
        Some(Step { gate, refused: refused.map(ToString::to_string), needs_edit: previewed.needs_edit, ..step })
    });
    let mut steps: Vec<Step> = under_way.chain(steps).collect();
    let mut before = case.record.installed.as_ref().map(|installed| installed.version.clone());
    for step in &mut steps {
        let from = before.replace(step.version.clone());
        step.downgrade = step.edge.is_some() && version::goes_down(from.as_ref(), &step.version);
    }
    let obstacle = preview.obstacle.as_ref().map(ToString::to_string);
    let mut plan = Plan {
        name: case.name.clone(),
        installed: case.record.installed.as_ref().map(|installed| installed.version.clone()),
        steps,
        failure: obstacle.clone(),
        obstacle,
        ..Plan::default()
    };
    plan.warnings.extend(case.record.running().and_then(|release| plan::locks::difference(&case.spec, release)));
    plan.warnings.extend(case.record.detours.iter().map(detour::explain));
    let last = preview.steps.iter().filter(|step| !step.needs_edit).filter_map(Previewed::hop).next_back();
    plan.outgrown = match last {
        Some(hop) => hop.bundle.ceiling.warning(&hop.bundle.name, &case.platform),
        None => {
            case.record.running().and_then(|it| cautions::ceiling(it, &case.sources).warning(&it.name, &case.platform))
        }
    };
    let Ok(request) = plan::request_in(&case.situation(), case.record.running()) else { return plan };
    let hops = || preview.steps.iter().filter_map(Previewed::hop);
    if plan.obstacle.is_none() && (hops().next().is_none() || preview.steps.iter().any(|step| step.needs_edit)) {
        let Outlook { reason, message } = resolve::outlook(&request, sources);
        plan.outlook = (reason != OutlookReason::UpToDate).then(|| format!("{reason:?}: {message}"));
    }
    plan.warnings.extend(hops().filter_map(plan::notice::Notice::of_default_channel).map(|notice| notice.message));
    if let Some(catalog) = &preview.catalog {
        let Deprecations { package, channel, bundle } = resolve::deprecations(&request, sources, catalog);
        let deprecated = [("the package", package), ("a channel", channel), ("the running bundle", bundle)];
        let deprecated =
            deprecated.into_iter().filter_map(|(what, why)| Some(format!("{what} is deprecated: {}", why?)));
        plan.warnings.extend(deprecated);
    }
    plan
}

fn of_hop(hop: &Hop, names_catalog: bool) -> Step {
    Step {
        edge: Some(hop.edge),
        deprecated: hop.bundle.deprecation.clone(),
        leaves_default_channel: hop.leaves_default_channel.clone(),
        catalog: names_catalog.then(|| hop.catalog.clone()),
        ..Step::new(&hop.bundle.name, &hop.bundle.version)
    }
}

fn of_release(kind: StepKind, release: &Release) -> Step {
    Step { kind: Some(kind), ..Step::new(&release.name, &release.version) }
}
