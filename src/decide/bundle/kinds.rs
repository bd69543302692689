//! The kinds that ratline knows, in the order that they are applied. A plain bundle may hold any other too.

use crate::decide::base::object::{CRD, DEPLOYMENT, JOB, NAMESPACE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Definitions,
    Identity,
    Configuration,
    Workloads,
    Webhooks,
    /// The objects of a plain bundle's own CRDs.
    Data,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// Built into Kubernetes, and allowed among a bundle's manifests.
    Core,
    /// Allowed among the manifests, and served only by some clusters.
    Addon,
    /// Made from the ClusterServiceVersion, or in a plain bundle.
    Generated,
    /// Built into Kubernetes, and only in a plain bundle.
    Plain,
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
const FLOW_CONTROL: &str = "flowcontrol.apiserver.k8s.io/v1";
const CONSOLE: &str = "console.openshift.io/v1";

const KINDS: [Kind; 47] = {
    use Origin::{Addon, Core, Generated, Plain};
    use Phase::{Configuration, Definitions, Identity, Webhooks, Workloads};
    const fn namespaced(name: &'static str, api_version: &'static str, origin: Origin, phase: Phase) -> Kind {
        Kind { name, api_version, namespaced: true, origin, phase }
    }
    const fn global(name: &'static str, api_version: &'static str, origin: Origin, phase: Phase) -> Kind {
        Kind { name, api_version, namespaced: false, origin, phase }
    }
    [
        global(CRD, "apiextensions.k8s.io/v1", Core, Definitions),
        global(NAMESPACE, "v1", Plain, Definitions),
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
        namespaced("ResourceQuota", "v1", Plain, Configuration),
        namespaced("LimitRange", "v1", Plain, Configuration),
        namespaced("Endpoints", "v1", Plain, Configuration),
        global("PersistentVolume", "v1", Plain, Configuration),
        namespaced("PersistentVolumeClaim", "v1", Plain, Configuration),
        global("StorageClass", "storage.k8s.io/v1", Plain, Configuration),
        global("CSIDriver", "storage.k8s.io/v1", Plain, Configuration),
        global("RuntimeClass", "node.k8s.io/v1", Plain, Configuration),
        global("IngressClass", "networking.k8s.io/v1", Plain, Configuration),
        namespaced("Ingress", "networking.k8s.io/v1", Plain, Configuration),
        namespaced("HorizontalPodAutoscaler", "autoscaling/v2", Plain, Configuration),
        global("FlowSchema", FLOW_CONTROL, Plain, Configuration),
        global("PriorityLevelConfiguration", FLOW_CONTROL, Plain, Configuration),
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
        namespaced("StatefulSet", "apps/v1", Plain, Workloads),
        namespaced("DaemonSet", "apps/v1", Plain, Workloads),
        namespaced(JOB, "batch/v1", Plain, Workloads),
        namespaced("CronJob", "batch/v1", Plain, Workloads),
        namespaced("Pod", "v1", Plain, Workloads),
        global("APIService", "apiregistration.k8s.io/v1", Plain, Webhooks),
        global("ValidatingAdmissionPolicy", ADMISSION, Plain, Webhooks),
        global("ValidatingAdmissionPolicyBinding", ADMISSION, Plain, Webhooks),
        global("MutatingWebhookConfiguration", ADMISSION, Generated, Webhooks),
        global("ValidatingWebhookConfiguration", ADMISSION, Generated, Webhooks),
    ]
};

impl Kind {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        KINDS.get(rank(name))
    }

    pub(super) fn of(group: &str, name: &str) -> Option<&'static Self> {
        Self::named(name).filter(|kind| kind.group() == group)
    }

    /// Whether ratline has rules of its own for this kind, which it tells by the name alone.
    pub(super) fn has_rules(&self) -> bool {
        self.phase != Phase::Configuration || self.group().is_empty()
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

/// The group and name of every kind that ratline knows.
pub fn known_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    KINDS.iter().map(|kind| (kind.group(), kind.name))
}

/// Those that a bundle with a ClusterServiceVersion may render to.
pub fn olm_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    KINDS.iter().filter(|kind| kind.origin != Origin::Plain).map(|kind| (kind.group(), kind.name))
}

/// A kind's place in the order of applying.
pub(super) fn rank(kind: &str) -> usize {
    KINDS.iter().position(|known| known.name == kind).unwrap_or(KINDS.len())
}
