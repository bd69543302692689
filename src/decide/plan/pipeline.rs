//! From a bundle's files to the objects of a release: parse, scope, render and mark. Everything that renders, renders here.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Draft;
use super::notice::Notice;
use crate::decide::api::{ClusterExtensionSpec, RbacSubject};
use crate::decide::base::limits::Limits;
use crate::decide::base::object::{self, DEPLOYMENT, NAMESPACE, ObjectKey};
use crate::decide::base::{text, version};
use crate::decide::bundle::desired::Desired;
use crate::decide::bundle::{self, Bundle, Config, Files, OutsideGrant, Rendering};
use crate::decide::check::requirements::{self, Requirement};
use crate::decide::check::{Flaw, Problem, ProblemKind};
use crate::decide::fbc::Property;
use crate::decide::fleet::sharing;
use crate::decide::plan::program::operands;
use crate::decide::record::{Declared, PodAnnotations, Record, Release, StepKind};

/// All that a rendering depends on, beside the bundle's files.
#[derive(Clone, Debug, Default)]
pub struct RenderInput {
    pub namespace: String,
    pub config: Option<Value>,
    /// The namespaces to watch if the config names none.
    pub kept_scope: Option<String>,
    /// Take any scope that the bundle supports if the config names none, as when only its images are wanted.
    pub any_scope: bool,
    /// Nobody has chosen `namespace`, so a plain bundle's own may take its place.
    pub any_namespace: bool,
    /// What the catalog says that the bundle requires.
    pub requires: Vec<Property>,
    pub pod_annotations: PodAnnotations,
    /// The outsiders who may get powerful rights.
    pub allowed_subjects: BTreeSet<RbacSubject>,
    /// Leave no outsider out, since all are bound already.
    pub keeps_outsiders: bool,
}

pub struct Rendered {
    pub rendering: Rendering,
    pub declared: Declared,
    /// Empty for all namespaces.
    pub watch_namespace: String,
    /// An error here refuses only a hop, and not the repair of a bundle that runs.
    pub requirements: Result<Vec<Requirement>, requirements::Error>,
    pub related_images: Vec<String>,
    /// The manifests that are not installed, each with the reason.
    pub left_out: Vec<String>,
    pub left_out_subjects: Vec<OutsideGrant>,
}

/// A step whose bundle has been read, and has passed every check that needs no cluster.
pub struct Prepared {
    pub draft: Draft,
    pub desired: Desired,
    pub related_images: Vec<String>,
    pub notices: Vec<Notice>,
}

impl Prepared {
    /// The objects that another extension may hold: the step's own, and the names that it avoided with a suffix.
    pub fn contested(&self) -> Vec<ObjectKey> {
        self.desired.keys().into_iter().chain(self.draft.step.release.suffixed.iter().cloned()).collect()
    }
}

impl RenderInput {
    /// For a release as it is recorded. Only `ignore` is the spec's present one, since others may rely on it already.
    pub fn of(release: &Release, spec: &ClusterExtensionSpec) -> Self {
        Self {
            namespace: spec.namespace.clone(),
            config: with_present_ignore(release.config.clone(), spec),
            kept_scope: Some(release.watch_namespace.clone()),
            pod_annotations: release.pod_annotations.clone(),
            allowed_subjects: release.outsiders.iter().flat_map(|outsiders| outsiders.allowed.clone()).collect(),
            keeps_outsiders: release.outsiders.is_none(),
            ..Self::default()
        }
    }

    /// For a step that is about to begin.
    pub fn of_step(draft: &Draft, spec: &ClusterExtensionSpec) -> Self {
        let requires = draft.hop().map(|hop| hop.bundle.requires.clone()).unwrap_or_default();
        Self { kept_scope: draft.kept_scope.clone(), requires, ..Self::of(&draft.step.release, spec) }
    }
}

/// If the spec's `ignore` is invalid, the recorded one stays, so that repair goes on.
fn with_present_ignore(recorded: Option<Value>, spec: &ClusterExtensionSpec) -> Option<Value> {
    let present = spec.inline_config().and_then(|config| config.get("ignore"));
    let is_invalid = |ignore: &Value| Config::parse(Some(&json!({"ignore": ignore}))).is_err();
    if present == recorded.as_ref().and_then(|config| config.get("ignore")) || present.is_some_and(is_invalid) {
        return recorded;
    }
    let mut config = recorded.unwrap_or_default();
    object::set(&mut config, &["ignore"], present.cloned().unwrap_or(json!([])));
    Some(config)
}

pub fn render(files: &Files, input: &RenderInput, limits: &Limits) -> Result<Rendered, Problem> {
    render_packed(files, input, limits).map(|it| Rendered { rendering: it.rendering.unpacked(), ..it })
}

/// [`render`] with the CRDs left [packed](crate::decide::bundle::Packed), for a process that holds many bundles at once.
pub fn render_packed(files: &Files, input: &RenderInput, limits: &Limits) -> Result<Rendered, Problem> {
    let config = Config::parse(input.config.as_ref())?;
    let bundle = Bundle::parse(files, limits)?;
    let namespace = match bundle.home() {
        Some(home) if input.namespace.is_empty() || input.any_namespace => home,
        _ if input.namespace.is_empty() => bundle.package(),
        _ => &input.namespace,
    }
    .to_owned();
    bundle.check_namespace(&namespace)?;
    let scope = |kept: Option<&str>| bundle.watch_scope(&config, &namespace, kept);
    let watch_namespace = match scope(input.kept_scope.as_deref()) {
        Err(_) if input.any_scope => scope(None).or_else(|_| scope(Some(&format!("not-{namespace}"))))?,
        chosen => chosen.map_err(|error| Problem::from(error).flawed(Flaw::InBundle))?,
    };
    let declared = Declared {
        package: bundle.package().to_owned(),
        version: bundle.version().cloned(),
        apis: bundle.served_apis(),
        ceiling: bundle.ceiling(),
        namespace_labels: bundle.namespace_labels(&namespace),
    };
    let requirements = requirements::collect(&bundle, &input.requires);
    let (related_images, left_out) = (bundle.related_images().to_vec(), bundle.left_out().to_vec());
    let mut rendering = bundle.render_packed(&namespace, &watch_namespace, &config)?;
    keep_pod_annotations(&mut rendering.objects, &input.pod_annotations);
    let left_out_subjects = match input.keeps_outsiders {
        true => Vec::new(),
        false => bundle::leave_out_outsiders(&mut rendering.objects, &namespace, &input.allowed_subjects),
    };
    Ok(Rendered { rendering, declared, watch_namespace, requirements, related_images, left_out, left_out_subjects })
}

/// Completes a draft from its rendered bundle. `own_namespace` is where ratline keeps its records.
pub fn prepare(
    mut draft: Draft,
    rendered: Rendered,
    (extension, spec): (&str, &ClusterExtensionSpec),
    record: &Record,
    own_namespace: &str,
) -> Result<Prepared, Problem> {
    refuse_own_namespace(&spec.namespace, &rendered.watch_namespace, own_namespace)?;
    refuse_objects_in(own_namespace, &rendered.rendering.objects)?;
    if draft.step.kind != StepKind::Return {
        operands::check(spec.operands(), &operands::defined(&rendered.rendering.objects))?;
    }
    if let Some(outsiders) = &mut draft.step.release.outsiders {
        outsiders.left_out = rendered.left_out_subjects;
    }
    let mut notices = Vec::from_iter(Notice::of_left_out_subjects(&draft.step.release));
    if let Some(hop) = draft.hop() {
        let bundle = &hop.bundle.name;
        notices.extend(check_contents(&draft.step.release, &rendered.declared, record)?);
        notices.extend(Notice::of_default_channel(hop));
        notices.extend(Notice::of_kept_data(record, hop));
        notices.extend(Notice::of_outsiders(bundle, &rendered.rendering.objects, &spec.namespace));
        if !rendered.left_out.is_empty() {
            let message = format!("not installed from {bundle}: {}", text::list(&rendered.left_out, "; ", 5));
            notices.push(Notice::normal("ManifestsLeftOut", message));
        }
        draft.step.release.requirements = rendered.requirements?;
    }
    let release = &mut draft.step.release;
    release.watch_namespace = rendered.watch_namespace;
    release.declared = Some(rendered.declared);
    let desired = desired(rendered.rendering, release, extension, &spec.namespace);
    Ok(Prepared { draft, desired, related_images: rendered.related_images, notices })
}

/// The objects of a release, under the names that were chosen for it.
pub fn desired(rendering: Rendering, release: &Release, extension: &str, namespace: &str) -> Desired {
    let rendering = rendering.with_suffix(&release.suffixed, &sharing::suffix(extension));
    Desired::new(rendering, extension, namespace, &release.version)
}

/// Gives a suffix to each generated name that another extension holds, or that had one in an earlier step.
pub fn choose_names(release: &mut Release, rendered: &Rendered, record: &Record, is_held: impl Fn(&ObjectKey) -> bool) {
    let needs_suffix = |key: &&ObjectKey| {
        record.releases().any(|release| release.suffixed.contains(key))
            || (record.inventory.get(key).is_none() && is_held(key))
    };
    release.suffixed = rendered.rendering.renamable.iter().filter(needs_suffix).cloned().collect();
}

/// Whether the image of a hop holds what its catalog entry says. A first install is only warned, as OLM v1 installs it.
pub fn check_contents(release: &Release, found: &Declared, record: &Record) -> Result<Option<Notice>, Problem> {
    let advice = "the catalog entry must be corrected, or the image pushed again";
    let (wanted, running) = (&record.package, record.running());
    // A first install that was never healthy gives way to any other pick, but not to other content under its own name.
    let before = running.filter(|running| record.installed.is_some() || running.name == release.name);
    let other_package =
        (found.package != *wanted).then(|| format!("its image holds package {:?}, not {wanted:?}", found.package));
    if let Some(before) = before {
        let declared = before.declared.as_ref();
        if declared.is_none_or(|it| it.package != found.package)
            && let Some(cause) = other_package.as_ref()
        {
            return Err(Problem::stall(format!("{cause}; {advice}")).flawed(Flaw::InBundle));
        }
        let runs = declared.and_then(|declared| declared.version.as_ref()).unwrap_or(&before.version);
        if let Some(holds) = found.version.as_ref().filter(|holds| holds.cmp_precedence(runs).is_lt())
            && version::compare(&release.version, &before.version).is_ge()
        {
            let cause = format!("its image holds version {holds}, which is lower than the running {runs}");
            return Err(Problem::stall(format!("{cause}; {advice}")).flawed(Flaw::InBundle));
        }
    }
    let other_version = (found.version.as_ref())
        .filter(|holds| holds.cmp_precedence(&release.version).is_ne())
        .map(|holds| format!("its image holds version {holds}, not {}", release.version));
    let mismatch = other_package.or(other_version);
    Ok(mismatch.map(|cause| Notice::warning("BundleMismatch", format!("{}: {cause}", release.name))))
}

/// An operator in ratline's own namespace, or with rights there, could rewrite the records.
pub fn refuse_own_namespace(namespace: &str, watched: &str, own: &str) -> Result<(), Problem> {
    let (kind, field) = match () {
        () if namespace == own => (ProblemKind::Blocked, "spec.namespace"),
        () if watched.split(',').any(|name| name == own) => (ProblemKind::InvalidConfiguration, "watchNamespace"),
        () => return Ok(()),
    };
    Err(Problem::new(kind, format!("{field} is {own:?}, where ratline keeps its records; choose another namespace")))
}

/// The same for a plain bundle, whose objects may name any namespace.
pub fn refuse_objects_in(own: &str, objects: &[Value]) -> Result<(), Problem> {
    let is_there = |key: &ObjectKey| key.namespace == own || (key.kind == NAMESPACE && key.name == own);
    let Some(key) = objects.iter().map(ObjectKey::of).find(is_there) else { return Ok(()) };
    Err(Problem::stall(format!("it has {key}, where ratline keeps its records; delete that object with a patch")))
}

/// Gives the Deployments the pod annotations that OLM had rendered, so that a takeover restarts no pod.
fn keep_pod_annotations(objects: &mut [Value], kept: &PodAnnotations) {
    for deployment in objects.iter_mut().filter(|object| object["kind"] == DEPLOYMENT) {
        for (name, value) in kept.get(object::text(deployment, "/metadata/name")).into_iter().flatten() {
            match value {
                Some(value) => {
                    object::set(deployment, &["spec", "template", "metadata", "annotations", name], value.as_str())
                }
                None => object::remove(deployment, "/spec/template/metadata/annotations", name),
            }
        }
    }
}
