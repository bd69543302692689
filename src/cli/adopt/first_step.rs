//! The step by which an extension that does not exist yet would take an operator over.

use crate::cluster::{Applier, Cluster, observe, pursue, records};
use crate::decide::api::ClusterExtensionSpec;
use crate::decide::base::limits::Limits;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::version::Version;
use crate::decide::bundle::Files;
use crate::decide::bundle::desired::Desired;
use crate::decide::change::{ChangeSet, Goal, Step};
use crate::decide::check::Problem;
use crate::decide::fleet::Fleet;
use crate::decide::fleet::ownership::Chart;
use crate::decide::fleet::sharing::Holders;
use crate::decide::plan::{self, RenderInput};
use crate::decide::record::{Outsiders, Record, Release};

pub struct FirstStep {
    pub release: Release,
    pub desired: Desired,
    /// With nothing installed.
    pub record: Record,
    holders: Holders,
    extension: String,
}

impl FirstStep {
    pub async fn render(
        cluster: &Cluster,
        (bundle, version): (&str, &Version),
        files: &Files,
        (extension, spec): (&str, &ClusterExtensionSpec),
        fleet: &Fleet,
        limits: &Limits,
    ) -> Result<Self, Problem> {
        let outsiders = Some(Outsiders::allowed_by(spec));
        let mut release =
            Release { config: spec.inline_config().cloned(), outsiders, ..Release::new(bundle, version.clone(), "") };
        let mut rendered =
            plan::render_packed(files, &RenderInput { kept_scope: None, ..RenderInput::of(&release, spec) }, limits)?;
        observe::settle_scopes(cluster, &mut rendered.rendering).await?;
        let record = Record::new(spec.package(), &spec.namespace);
        plan::choose_names(&mut release, &rendered, &record, |key| fleet.others(extension, key).next().is_some());
        release.watch_namespace = rendered.watch_namespace;
        let desired = plan::desired(rendered.rendering, &release, extension, &spec.namespace);
        let holders = fleet.holders(extension, desired.keys().iter().chain(&release.suffixed));
        Ok(Self { release, desired, record, holders, extension: extension.to_owned() })
    }

    /// Makes the controller's checks, dry run included.
    pub async fn preview(
        &self,
        applier: &Applier<'_>,
        spec: &ClusterExtensionSpec,
        record: &Record,
        leaves_helm: Option<(&Chart, &[ObjectKey])>,
        controller_namespace: &str,
    ) -> Result<ChangeSet, Problem> {
        let Self { release, desired, holders, .. } = self;
        plan::refuse_own_namespace(&spec.namespace, &release.watch_namespace, controller_namespace)?;
        plan::refuse_objects_in(
            controller_namespace,
            &Vec::from_iter(desired.manifests.iter().map(|it| it.object.clone())),
        )?;
        let secret = &records::record_key(controller_namespace, &self.extension);
        let step = Step {
            desired,
            release,
            spec,
            record,
            holders,
            is_return: false,
            is_later: false,
            coming_namespaces: &[],
            leaves_helm,
            secret,
        };
        pursue::look(applier, &Goal::Step(step), &record.inventory, true).await
    }
}
