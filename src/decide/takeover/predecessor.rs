//! What a survey of OLM's install has found.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::olm_release::OlmBundle;
use crate::decide::base::object::{DEPLOYMENT, ObjectKey};
use crate::decide::bundle::desired::Desired;
use crate::decide::record::{Origin, PodAnnotations};

/// What OLM has installed for one extension.
#[derive(Debug)]
pub struct Predecessor {
    pub origin: Origin,
    pub installed: Option<OlmBundle>,
    /// A bundle that OLM had begun to apply.
    pub pending: Option<OlmBundle>,
    /// The image of a bundle that renders as the installed one does.
    pub spare_image: Option<String>,
    /// Empty for all namespaces.
    pub watch: Option<String>,
    pub objects: BTreeSet<ObjectKey>,
    /// The live annotations of each pod template that is not to change.
    pub pods: BTreeMap<String, Value>,
}

impl Predecessor {
    /// How the running pods' annotations differ from the rendering's, as OLM's releases differ in those. The ones
    /// that `config` asks for are left to take effect.
    pub fn pod_annotations(&self, desired: &Desired, config: Option<&Value>) -> PodAnnotations {
        let is_configured =
            |name: &str| config.is_some_and(|config| !config["deploymentConfig"]["annotations"][name].is_null());
        let deployments = desired.manifests.iter().filter(|manifest| manifest.key.kind == DEPLOYMENT);
        let differences = deployments.filter_map(|manifest| {
            let live = self.pods.get(&manifest.key.name)?;
            let rendered = manifest.object["spec"]["template"]["metadata"]["annotations"].as_object()?;
            let differing = rendered.iter().filter(|(name, value)| live[name] != **value && !is_configured(name));
            let patch: BTreeMap<String, Option<String>> =
                differing.map(|(name, _)| (name.clone(), live[name].as_str().map(str::to_owned))).collect();
            (!patch.is_empty()).then(|| (manifest.key.name.clone(), patch))
        });
        differences.collect()
    }
}
