//! What to do when the record is missing, damaged, someone else's or older than the cluster.
//!
//! A lost record never reads as "nothing installed" while the status or labelled objects say otherwise, since that
//! would jump to the newest version. Nor is an old one applied over a newer cluster, since that would be a downgrade.

use crate::decide::api::{ClusterExtensionSpec, InstallStatus, UpgradeConstraintPolicy};
use crate::decide::base::object::{self, ObjectKey};
use crate::decide::base::version::{self, Version};
use crate::decide::check::{Problem, ProblemKind};
use crate::decide::record::{self, Outsiders, Receipt, Record, Release, Stored, Unreadable};

/// A record's Secret as it was read.
#[derive(Clone, Debug)]
pub struct Found {
    /// Its resource version, which the next write must name.
    pub version: String,
    pub record: Result<Record, Unreadable>,
    /// The Secret's plain keys, which repeat parts of the record for people and scripts, agree with it.
    pub consistent: bool,
    /// The plain key `packageName`, which may outlive damage to the record.
    pub package: Option<String>,
    pub receipt: Option<Receipt>,
}

/// What the cluster shows of an extension, apart from its record.
#[derive(Clone)]
pub struct Evidence<'a> {
    /// The record's Secret, for messages.
    pub secret: ObjectKey,
    pub spec: &'a ClusterExtensionSpec,
    pub reported: Option<&'a InstallStatus>,
    /// The stored bundle that came from the reported image.
    pub reported_files: Option<Stored>,
    /// The Deployments that are labelled as the extension's, each with the version of its bundle.
    pub deployments: Vec<(ObjectKey, Option<Version>)>,
}

#[derive(Debug, PartialEq)]
pub enum Recovery {
    /// The record is as it is stored, or there is none because nothing was ever installed.
    Use(Record),
    /// Store this one first: the stored one has an older format, or its plain keys are wrong.
    Rewrite(Record),
    /// Store this one, which was made from the status, and tell the user why.
    Rebuild(Record, String),
    /// The user has said which version is to run. This record names no bundle, and needs the labelled objects added.
    InstallOver(Record),
}

/// A stored record that this extension must leave untouched.
#[derive(Debug, PartialEq)]
pub enum Untouchable {
    NewerFormat(Problem),
    OtherInstall(Problem),
}

pub fn untouchable(found: &Found, spec: &ClusterExtensionSpec, secret: &ObjectKey) -> Option<Untouchable> {
    let (package, namespace) = match &found.record {
        Err(newer @ Unreadable::Newer(_)) => {
            let cause = format!("{secret} {newer}. It is left untouched: run the newer ratline");
            return Some(Untouchable::NewerFormat(Problem::new(ProblemKind::UnusableRecord, cause)));
        }
        Err(Unreadable::Damaged(_)) => (found.package.as_ref()?, &spec.namespace),
        Ok(record) => (&record.package, &record.namespace),
    };
    (package != spec.package() || *namespace != spec.namespace).then(|| {
        Untouchable::OtherInstall(Problem::stall(format!(
            "{secret} records package {package:?} in namespace {namespace:?}, which this extension does not install. \
             It is left untouched: give the extension another name, or delete the Secret if that operator is gone"
        )))
    })
}

impl From<Untouchable> for Problem {
    fn from((Untouchable::NewerFormat(problem) | Untouchable::OtherInstall(problem)): Untouchable) -> Self {
        problem
    }
}

pub fn recover(found: Option<&Found>, evidence: &Evidence) -> Result<Recovery, Problem> {
    let spec = evidence.spec;
    if let Some(untouchable) = found.and_then(|found| untouchable(found, spec, &evidence.secret)) {
        return Err(untouchable.into());
    }
    let empty = Record::new(spec.package(), &spec.namespace);
    let fault = match found {
        Some(Found { record: Ok(record), consistent, .. }) => {
            let migrated = record.clone().migrated(spec);
            return match evidence.newer_than(record) {
                None if *consistent && migrated == *record => Ok(Recovery::Use(migrated)),
                None => Ok(Recovery::Rewrite(migrated)),
                Some(sign) => {
                    let known = Record { inventory: migrated.inventory, ..empty };
                    evidence.install_over(known, &format!("is older than the cluster: {sign}"))
                }
            };
        }
        Some(Found { record: Err(damage), .. }) => damage.to_string(),
        None => "is missing".to_owned(),
    };
    let rebuilt = evidence.rebuild();
    match (evidence.newer_than(rebuilt.as_ref().unwrap_or(&empty)), rebuilt) {
        (Some(sign), _) => evidence.install_over(empty, &format!("{fault}, and {sign}")),
        (None, Some(record)) => {
            Ok(Recovery::Rebuild(record, format!("{} {fault}; it was rebuilt from the status", evidence.secret)))
        }
        (None, None) if found.is_some() || is_certified(spec) => evidence.install_over(empty, &fault),
        (None, None) => Ok(Recovery::Use(empty)),
    }
}

/// The spec's config for a release that watches `watched`. If the spec asks for another scope, that is a step of its
/// own, with its checks.
pub fn config_for_scope(spec: &ClusterExtensionSpec, watched: &str) -> Option<serde_json::Value> {
    let mut config = spec.inline_config()?.clone();
    let configured = match (config.get("watchNamespace"), object::items(&config, "/watchNamespaces")) {
        (None, []) => return Some(config),
        (Some(one), _) => vec![one.clone()],
        (None, several) => several.to_vec(),
    };
    let names: Vec<&str> = watched.split(',').collect();
    if configured.len() != names.len() || !names.iter().all(|name| configured.iter().any(|it| it == name)) {
        ["watchNamespace", "watchNamespaces"].iter().for_each(|field| object::remove(&mut config, "", field));
        match names[..] {
            [one] => object::set(&mut config, &["watchNamespace"], one),
            _ => object::set(&mut config, &["watchNamespaces"], names),
        }
    }
    Some(config)
}

/// Whether the user has said which version is to run: an exact one, with `SelfCertified`.
fn is_certified(spec: &ClusterExtensionSpec) -> bool {
    spec.pin().is_some() && spec.source.catalog.upgrade_constraint_policy == UpgradeConstraintPolicy::SelfCertified
}

impl Evidence<'_> {
    /// What shows that the cluster has moved past `record`, if anything does.
    pub fn newer_than(&self, record: &Record) -> Option<String> {
        let is_empty = record.running().is_none();
        let of_deployment = self.deployments.iter().find_map(|(key, version)| match version {
            Some(version) => record.is_behind(version).then(|| format!("{key} is of version {version}")),
            None => is_empty.then(|| format!("{key} is of this extension")),
        });
        // The status trails the record, so after a step down it may still name a version that the history knows.
        let is_unknown = |text: &&String| match text.parse::<Version>() {
            Ok(version) => record.is_behind(&version) && record.history.iter().all(|past| past.version != version),
            Err(_) => is_empty,
        };
        let reported = self.reported.map(|install| &install.bundle.version).filter(is_unknown);
        of_deployment.or(reported.map(|version| format!("the status says that {version} is installed")))
    }

    /// A record of what the status names. Its inventory is empty, so nothing will be pruned.
    fn rebuild(&self) -> Option<Record> {
        let InstallStatus { bundle, image, watch_namespace } = self.reported?;
        let mut release = Release::new(&bundle.name, bundle.version.parse().ok()?, image.as_ref()?);
        release.files = self.reported_files.clone().unwrap_or_default();
        release.watch_namespace = watch_namespace.clone().unwrap_or_default();
        release.config = config_for_scope(self.spec, &release.watch_namespace);
        // Whether an outsider was bound already is not known, so only those that the spec names are.
        release.outsiders = Some(Outsiders::allowed_by(self.spec));
        let record = Record { installed: Some(release), ..Record::new(self.spec.package(), &self.spec.namespace) };
        Some(record.migrated(self.spec))
    }

    /// Goes on only if the user has said which version is to run. That one is then installed over what is there.
    fn install_over(&self, known: Record, fault: &str) -> Result<Recovery, Problem> {
        let reported = self.reported.and_then(|install| install.bundle.version.parse().ok());
        let seen: Vec<Version> = self.deployments.iter().filter_map(|(_, it)| it.clone()).chain(reported).collect();
        if !is_certified(self.spec) {
            return Err(record::unusable(&self.secret, fault, seen.iter().max_by(|a, b| version::compare(a, b))));
        }
        Ok(Recovery::InstallOver(Record { unpruned_versions: seen, ..known }))
    }
}
