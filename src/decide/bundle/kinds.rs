//! The kinds that a rendering may hold, in the order that they are applied.

use crate::decide::base::object::{CRD, DEPLOYMENT};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Definitions,
    Identity,
    Configuration,
    Workloads,
    Webhooks,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// Built into Kubernetes, and allowed among a bundle's manifests.
    Core,
    /// Allowed among the manifests, and served only by some clusters.
    Addon,
    /// Only ever made from the ClusterServiceVersion.
    Generated,
}

pub(super) struct Kind {
    pub(super) name: &'static str,
    pub(super) api_version: &'static str,
    pub(super) namespaced: bool,
    pub(super) origin: Origin,
    phase: Phase,
}

pub const OPERATOR_CONDITION: &str = "OperatorCondition";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub(super) const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const MONITORING: &str = "monitoring.coreos.com/v1";
const CONSOLE: &str = "console.openshift.io/v1";

const KINDS: [Kind; 25] = {
    use Origin::{Addon, Core, Generated};
    use Phase::{Configuration, Definitions, Identity, Webhooks, Workloads};
    const fn namespaced(name: &'static str, api_version: &'static str, origin: Origin, phase: Phase) -> Kind {
        Kind { name, api_version, namespaced: true, origin, phase }
    }
    const fn global(name: &'static str, api_version: &'static str, origin: Origin, phase: Phase) -> Kind {
        Kind { name, api_version, namespaced: false, origin, phase }
    }
    [
        global(CRD, "apiextensions.k8s.io/v1", Core, Definitions),
        namespaced("ServiceAccount", "v1", Core, Identity),
        global("ClusterRole", RBAC, Core, Identity),
        namespaced("Role", RBAC, Core, Identity),
        global("ClusterRoleBinding", RBAC, Core, Identity),
        namespaced("RoleBinding", RBAC, Core, Identity),
        global("PriorityClass", "scheduling.k8s.io/v1", Core, Configuration),
        namespaced("NetworkPolicy", "networking.k8s.io/v1", Core, Configuration),
        namespaced("Secret", "v1", Core, Configuration),
        namespaced("ConfigMap", "v1", Core, Configuration),
        namespaced("Service", "v1", Core, Configuration),
        namespaced("PodDisruptionBudget", "policy/v1", Core, Configuration),
        namespaced("PrometheusRule", MONITORING, Addon, Configuration),
        namespaced("ServiceMonitor", MONITORING, Addon, Configuration),
        namespaced("PodMonitor", MONITORING, Addon, Configuration),
        namespaced("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", Addon, Configuration),
        global("ConsoleYAMLSample", CONSOLE, Addon, Configuration),
        global("ConsoleQuickStart", CONSOLE, Addon, Configuration),
        global("ConsoleCLIDownload", CONSOLE, Addon, Configuration),
        global("ConsoleLink", CONSOLE, Addon, Configuration),
        global("ConsolePlugin", CONSOLE, Addon, Configuration),
        namespaced(OPERATOR_CONDITION, "operators.coreos.com/v2", Generated, Configuration),
        namespaced(DEPLOYMENT, "apps/v1", Generated, Workloads),
        global("MutatingWebhookConfiguration", ADMISSION, Generated, Webhooks),
        global("ValidatingWebhookConfiguration", ADMISSION, Generated, Webhooks),
    ]
};

impl Kind {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        KINDS.get(rank(name))
    }

    pub(super) fn group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl Phase {
    pub fn of(kind: &str) -> Self {
        Kind::named(kind).map_or(Self::Configuration, |kind| kind.phase)
    }
}

/// Whether an operator runs as well without objects of this kind: monitoring, autoscaling and console.
pub fn is_optional(kind: &str) -> bool {
    Kind::named(kind).is_some_and(|kind| kind.origin == Origin::Addon)
}

/// The group and name of every kind that a rendering may hold.
pub fn applied_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    KINDS.iter().map(|kind| (kind.group(), kind.name))
}

/// A kind's place in the order of applying.
pub(super) fn rank(kind: &str) -> usize {
    KINDS.iter().position(|known| known.name == kind).unwrap_or(KINDS.len())
}
