//! `ClusterExtension`: an operator that the user wants installed.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::extension_status::ClusterExtensionStatus;
use super::rules::{self, rule};
use crate::decide::base::version::{self, Range, Version};

/// The operator to install, and how to upgrade and remove it.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(
    group = "olm.operatorframework.io",
    version = "v1",
    kind = "ClusterExtension",
    status = "ClusterExtensionStatus",
    doc = "An operator that ratline installs from a catalog and keeps upgraded.",
    validation = rules::short_name(),
    printcolumn(name = "Installed Bundle", type_ = "string", json_path = ".status.install.bundle.name"),
    printcolumn(name = "Version", type_ = "string", json_path = ".status.install.bundle.version"),
    printcolumn(name = "Installed", type_ = "string", json_path = ".status.conditions[?(@.type=='Installed')].status"),
    printcolumn(
        name = "Progressing",
        type_ = "string",
        json_path = ".status.conditions[?(@.type=='Progressing')].status"
    ),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type=='Ready')].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Upgrade",
        type_ = "string",
        priority = 1,
        json_path = ".status.conditions[?(@.type=='UpgradeAvailable')].reason"
    )
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterExtensionSpec {
    /// The namespace that the operator runs in. It must exist; ratline never creates it.
    #[schemars(length(max = 63))]
    #[x_kube(validation = rules::immutable("namespace"), validation = rules::dns_label("namespace"))]
    pub namespace: String,
    /// A ServiceAccount in that namespace whose rights bound the install. Without one, ratline uses its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<ServiceAccountReference>,
    /// Where the operator comes from.
    pub source: SourceConfig,
    /// Checks that run before each step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<InstallConfig>,
    /// The namespace to watch, and changes to the operator's Deployments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config: Option<ExtensionConfig>,
    /// A step that is not healthy after this long has failed. Absent, only the Deployments' own deadlines count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 10, max = 720))]
    pub progress_deadline_minutes: Option<i32>,
    /// Change and repair nothing. ratline still reports, renews certificates and uninstalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// When to upgrade, and what to do when a step fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<UpgradeConfig>,
    /// What deleting this extension removes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<UninstallConfig>,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServiceAccountReference {
    /// The account's name. It can be removed, but not changed.
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = rules::immutable("name"), validation = rules::dns_subdomain("name"))]
    pub name: String,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule("has(self.catalog)", "catalog is required when sourceType is Catalog"))]
#[serde(rename_all = "camelCase")]
pub struct SourceConfig {
    /// Always `Catalog`.
    pub source_type: SourceType,
    /// The package, and which of its bundles may be installed.
    #[schemars(with = "Option<CatalogFilter>")]
    pub catalog: CatalogFilter,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SourceType {
    #[default]
    Catalog,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CatalogFilter {
    /// The package to install.
    #[schemars(length(max = 253))]
    #[x_kube(validation = rules::immutable("packageName"), validation = rules::dns_subdomain("packageName"))]
    pub package_name: String,
    /// A version, such as `1.2.3`, or a range, such as `>=1.2 <2`. Absent, any version.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    #[x_kube(validation = rules::version_range())]
    pub version: Option<String>,
    /// The channels to install and upgrade from. Absent, all of them, but an upgrade aims for the default channel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1)))]
    pub channels: Vec<String>,
    /// The ClusterCatalogs to look in, by label. Absent, all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// By version, the digest of its bundle's image. A step to such a version pulls that digest, whatever the tag says.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "digests_by_version")]
    pub digests: BTreeMap<String, String>,
    /// `CatalogProvided` follows the catalog's upgrade edges. `SelfCertified` goes straight to the best bundle in
    /// range, even a lower one.
    #[serde(default)]
    pub upgrade_constraint_policy: UpgradeConstraintPolicy,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum UpgradeConstraintPolicy {
    #[default]
    CatalogProvided,
    SelfCertified,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule(
    "has(self.preflight) || has(self.takeOver) || has(self.allowSubjects)",
    "at least one of [preflight] are required when install is specified, unless takeOver or allowSubjects is set"
))]
#[serde(rename_all = "camelCase")]
pub struct InstallConfig {
    /// Checks that run before anything is written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preflight: Option<PreflightConfig>,
    /// In a step to an exact version, adopt the existing `CRDs`, or `All` existing objects, that no other extension
    /// holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub take_over: Option<TakeOver>,
    /// The users, groups and accounts of other namespaces to whom the bundle's bindings may give powerful rights. Any
    /// other is left out of such a binding.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub allow_subjects: Vec<RbacSubject>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RbacSubject {
    /// `User`, `Group` or `ServiceAccount`.
    #[schemars(extend("enum" = ["User", "Group", "ServiceAccount"]))]
    pub kind: String,
    /// Its name, as the binding has it.
    #[schemars(length(min = 1, max = 1024))]
    pub name: String,
    /// The namespace of a ServiceAccount.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub namespace: Option<String>,
}

impl fmt::Display for RbacSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace}"))
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TakeOver {
    #[serde(rename = "CRDs")]
    Crds,
    All,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule(
    "has(self.crdUpgradeSafety)",
    "at least one of [crdUpgradeSafety] are required when preflight is specified"
))]
#[serde(rename_all = "camelCase")]
pub struct PreflightConfig {
    /// Whether a change to a CRD would hurt the objects in this cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crd_upgrade_safety: Option<CrdUpgradeSafety>,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CrdUpgradeSafety {
    /// `Strict` refuses a step that would hurt live objects. `None` refuses only what the API server would: a change
    /// of scope, or dropping a stored version.
    #[serde(default)]
    pub enforcement: Enforcement,
    /// Findings to excuse.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waive: Vec<Waiver>,
}

impl CrdUpgradeSafety {
    /// The paths that are excused in one CRD, in the step to this version. With `enforcement: None` that is the root,
    /// and so everything.
    pub fn waived(&self, crd: &str, step: &Version) -> Vec<&str> {
        let applies = |waiver: &&Waiver| waiver.crd == crd && waiver.holds_for(step);
        match self.enforcement {
            Enforcement::None => vec!["^"],
            Enforcement::Strict => self.waive.iter().filter(applies).map(|waiver| waiver.path.as_str()).collect(),
        }
    }
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Enforcement {
    None,
    #[default]
    Strict,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    /// The CRD's name.
    #[schemars(length(min = 1))]
    pub crd: String,
    /// Findings at or under this path are excused, such as `.spec.legacy`.
    #[schemars(length(min = 1))]
    pub path: String,
    /// The waiver holds only for the step to this version. Absent, it holds for every step.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = format!("^{}$", rules::version_pattern())))]
    pub version: Option<String>,
}

impl Waiver {
    /// A version that does not parse names no step.
    fn holds_for(&self, step: &Version) -> bool {
        let names_step = |text: &str| text.parse().is_ok_and(|named| version::compare(&named, step).is_eq());
        self.version.as_deref().is_none_or(names_step)
    }
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = rule("has(self.inline)", "inline is required when configType is Inline"))]
#[serde(rename_all = "camelCase")]
pub struct ExtensionConfig {
    /// Always `Inline`.
    pub config_type: ConfigType,
    /// `watchNamespace`, `deploymentConfig`, `patches` and other settings. ratline checks them against the bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub inline: Option<Value>,
}

fn digests_by_version(_: &mut SchemaGenerator) -> Schema {
    let digest = json_schema!({"type": "string", "pattern": "^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$"});
    json_schema!({"type": "object", "maxProperties": 1000, "additionalProperties": digest})
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "minProperties": 1, "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ConfigType {
    #[default]
    Inline,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpgradeConfig {
    /// `Manual` approves no upgrade while there is no `approvedVersion`.
    #[serde(default)]
    pub approval: Approval,
    /// No hop goes above this version, whatever `approval` is. A first install that is pinned to an exact version
    /// needs no approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = rules::exact_version("approvedVersion"))]
    pub approved_version: Option<String>,
    /// If `version` allows this version and rules out the running one, go straight down to it. It permits no other jump.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    #[x_kube(validation = rules::exact_version("allowDowngradeTo"))]
    pub allow_downgrade_to: Option<String>,
    /// When a step fails, `Hold` waits for health, `Rollback` puts the installed bundle back, and `Continue` goes on
    /// to the next hop if there is one.
    #[serde(default)]
    pub on_failure: OnFailure,
    /// How long a hop must stay healthy before the next one starts.
    #[serde(default)]
    #[schemars(range(min = 0, max = 2147483647))]
    pub settle_seconds: i32,
    /// If there are any, a hop begins only inside one of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub windows: Vec<Window>,
    /// The operator's objects that must be ready again before a step ends, if they were when it began. Absent, the
    /// objects of all the bundle's kinds hold back the next hop up, by their condition `Ready`. An empty list judges none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub operands: Option<Vec<Operand>>,
    /// Jobs to run around each hop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,
}

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hooks {
    /// A CronJob in `spec.namespace`. A Job from its template must complete before each hop begins.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 52))]
    #[x_kube(validation = rules::dns_subdomain("before"))]
    pub before: Option<String>,
    /// A CronJob in `spec.namespace`. A Job from its template must complete before each hop ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 52))]
    #[x_kube(validation = rules::dns_subdomain("after"))]
    pub after: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens, as in a CronJob, such as `0 2 * * SAT`.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// How long it stays open.
    #[schemars(range(min = 1, max = 2147483647))]
    pub duration_minutes: i32,
    /// The schedule's time zone, such as `Europe/Berlin`. Absent, UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub time_zone: Option<String>,
}

#[derive(JsonSchema, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Operand {
    /// A kind that the bundle defines.
    #[schemars(length(min = 1, max = 253))]
    pub kind: String,
    /// A CEL expression on `self` that is true of a ready object. Absent, its condition `Ready` must be `True`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 4096))]
    pub ready: Option<String>,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OnFailure {
    #[default]
    Hold,
    Rollback,
    Continue,
}

#[derive(JsonSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UninstallConfig {
    /// `KeepData` removes the operator but keeps each CRD that has objects. `DeleteAll` deletes those objects too.
    /// `Orphan` removes nothing.
    #[serde(default)]
    pub policy: UninstallPolicy,
}

#[derive(JsonSchema, Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum UninstallPolicy {
    #[default]
    KeepData,
    DeleteAll,
    Orphan,
}

impl ClusterExtensionSpec {
    pub fn package(&self) -> &str {
        &self.source.catalog.package_name
    }

    pub fn account(&self) -> Option<&str> {
        self.service_account.as_ref().map(|account| account.name.as_str())
    }

    pub fn inline_config(&self) -> Option<&Value> {
        self.config.as_ref()?.inline.as_ref()
    }

    /// The one version that `spec.source.catalog.version` allows, if it is that narrow.
    pub fn pin(&self) -> Option<Version> {
        self.source.catalog.version.as_deref()?.parse::<Range>().ok()?.exact()
    }

    pub fn take_over(&self) -> Option<TakeOver> {
        self.install.as_ref()?.take_over
    }

    /// A version that does not parse allows nothing.
    pub fn allowed_downgrade(&self) -> Option<Version> {
        self.upgrade.as_ref()?.allow_downgrade_to.as_ref()?.parse().ok()
    }

    /// Whether a step between these versions is the downgrade that the spec allows.
    pub fn allows_downgrade(&self, from: &Version, to: &Version) -> bool {
        version::compare(to, from).is_lt()
            && self.allowed_downgrade().is_some_and(|allowed| version::names(&allowed, to))
    }

    pub fn allowed_subjects(&self) -> &[RbacSubject] {
        self.install.as_ref().map_or(&[], |install| &install.allow_subjects)
    }

    /// Those that `spec.upgrade.operands` lists.
    pub fn operands(&self) -> &[Operand] {
        self.upgrade.as_ref().and_then(|upgrade| upgrade.operands.as_deref()).unwrap_or_default()
    }

    pub fn has_default_operands(&self) -> bool {
        self.upgrade.as_ref().is_none_or(|upgrade| upgrade.operands.is_none())
    }

    pub fn hooks(&self) -> Hooks {
        self.upgrade.as_ref().and_then(|upgrade| upgrade.hooks.clone()).unwrap_or_default()
    }

    pub fn is_paused(&self) -> bool {
        self.paused == Some(true)
    }

    pub fn upgrade(&self) -> UpgradeConfig {
        self.upgrade.clone().unwrap_or_default()
    }

    pub fn crd_safety(&self) -> CrdUpgradeSafety {
        let preflight = self.install.as_ref().and_then(|install| install.preflight.as_ref());
        preflight.and_then(|preflight| preflight.crd_upgrade_safety.clone()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_waiver_with_a_version_holds_only_for_the_step_to_it() {
        let waive = json!([
            {"crd": "a", "path": "always"},
            {"crd": "a", "path": "once", "version": "1.1.0"},
            {"crd": "a", "path": "never", "version": "1.1"},
            {"crd": "b", "path": "elsewhere", "version": "1.1.0"},
        ]);
        let safety: CrdUpgradeSafety = serde_json::from_value(json!({"waive": waive})).unwrap();
        assert_eq!(safety.waived("a", &Version::new(1, 1, 0)), ["always", "once"]);
        assert_eq!(safety.waived("a", &Version::new(1, 2, 0)), ["always"]);
    }
}
