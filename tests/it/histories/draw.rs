//! A history as a value: a package's releases, and what people, operators and failures then do.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::{Bundle, merge};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct History {
    pub tenants: usize,
    /// Its bundles are plain manifests.
    pub is_plain: bool,
    /// Each extension names a `serviceAccount`.
    pub has_installer: bool,
    /// What each release changes. The first is `1.0.0`, and changes nothing.
    pub releases: Vec<Vec<Change>>,
    /// Each with the tenant that it happens to.
    pub actions: Vec<(usize, Action)>,
}

/// All but `Version` and `Crash` switch something on or off.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Field(u8),
    /// Serves `v2`, then stores it, then drops `v1`.
    Version,
    Conversion,
    NoCrd,
    Selector,
    Rules,
    /// A rule in a ClusterRole that tenants share.
    SharedRole,
    Account,
    /// A binding that lets a group read Secrets.
    Outsider,
    NoSecret,
    Webhook,
    Sidecar,
    /// It needs the package of [`Action::Provider`].
    Requirement,
    /// A plain bundle's StatefulSet, Job and own Widget.
    Extras,
    Crash,
}

/// Unless it says otherwise, a number is the minor version of a release.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Action {
    Pin(usize),
    /// No version, and so the head of the default channel.
    Unpin,
    Approve(Option<usize>),
    Downgrade(usize),
    /// `digests` for every release.
    Lock,
    /// The image of the `before` hook; with none, there are no hooks.
    Hooks(Option<String>),
    OnFailure(String),
    Pause(bool),
    Config(u8),
    Ignore,
    /// A patch that adds the tenant's own rule to the shared role, in place of any other patch; or none.
    PatchRole(bool),
    /// One that takes `field0` out of the CRD.
    PatchCrd,
    /// Its own namespace, or all.
    Watch(bool),
    /// `stable`, or none.
    Channels(bool),
    Settle(u8),
    /// One that is closed, or none.
    Window(bool),
    /// The default operands, or none.
    Operands(bool),
    AllowSubjects(bool),
    /// The number chooses among those that are offered.
    PasteWayOut(usize),
    /// With this policy, and then pinned to this release.
    Reinstall(String, usize),
    /// The objects are left running with no marks, and are taken over again.
    TakeOver,
    Kill,
    Restore,
    /// The release Secret is deleted.
    LoseRecord,
    /// The catalog has only the releases from the one to the other.
    Republish(usize, usize),
    /// Each release's tag gets other content.
    MoveTags,
    /// A package that releases may require is installed or uninstalled.
    Provider(bool),
    /// The same for another package with the first release's CRD.
    Twin(bool),
    /// These are owned by one of the extension's objects of this kind.
    Widget(String),
    Claim(String),
    /// The operator sets the condition `Ready` of all Widgets.
    WidgetsReady(bool),
    FillSecret,
    Database,
}

pub fn version(minor: usize) -> String {
    format!("1.{minor}.0")
}

/// The name of an enum's variant.
fn feature(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").split('(').next().unwrap().to_owned()
}

impl History {
    /// Each feature is left out of half of the histories, so that the others meet more often. Those that are named in
    /// `without` are left out of all.
    pub fn draw(seed: u64, without: &str) -> Self {
        let (random, salt) = (&mut Rng::with_seed(seed), seed.to_string());
        let is_on = |name: &str| {
            let is_drawn =
                crate::rig::digest(format!("{name}{salt}").as_bytes()).bytes().last().unwrap().is_multiple_of(2);
            (is_drawn || ["Pin", "Widget"].contains(&name)) && !without.split(',').any(|it| it == name)
        };
        let tenants = if is_on("Tenants") { random.usize(2..4) } else { 1 };
        let is_plain = tenants == 1 && is_on("Plain");
        let fits = |change: &Change| match change {
            Change::Conversion => tenants == 1 && !is_plain,
            Change::Extras => is_plain,
            _ => true,
        };
        let mut releases = vec![Vec::new()];
        for _ in 0..random.usize(3..7) {
            releases.push((0..5).map(|_| draw_change(random)).filter(|it| is_on(&feature(it)) && fits(it)).collect());
        }
        let count = random.usize(10..=40);
        let mut pins = vec![0; tenants];
        let draws = std::iter::repeat_with(|| {
            let tenant = random.usize(..tenants);
            (tenant, draw_action(random, &mut pins[tenant], releases.len() - 1))
        });
        let fits = |action: &Action| match action {
            Action::Watch(_) => tenants == 1 && !is_plain,
            // The patch names the first version.
            Action::PatchCrd => !releases.iter().flatten().any(|change| *change == Change::Version),
            _ => true,
        };
        let actions = draws.filter(|(_, action)| is_on(&feature(action)) && fits(action)).take(count).collect();
        Self { tenants, is_plain, has_installer: is_on("Installer"), releases, actions }
    }

    pub fn features(&self) -> BTreeSet<String> {
        let changes = self.releases.iter().flatten().map(feature);
        let whole = [("Tenants", self.tenants > 1), ("Plain", self.is_plain), ("Installer", self.has_installer)];
        changes
            .chain(self.actions.iter().map(|(_, action)| feature(action)))
            .chain(whole.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| name.into()))
            .collect()
    }

    /// The histories with less in them, those that lack most first.
    pub fn smaller(&self) -> Vec<Self> {
        let mut all = Vec::new();
        let sizes =
            std::iter::successors(Some(self.actions.len() / 2), |size| Some(size / 2)).take_while(|size| *size > 0);
        for (size, start) in
            sizes.flat_map(|size| (0..self.actions.len()).step_by(size).map(move |start| (size, start)))
        {
            let mut less = self.clone();
            less.actions.drain(start..self.actions.len().min(start + size));
            all.push(less);
        }
        for (minor, at) in
            self.releases.iter().enumerate().flat_map(|(minor, it)| (0..it.len()).map(move |at| (minor, at)))
        {
            let mut less = self.clone();
            less.releases[minor].remove(at);
            all.push(less);
        }
        all
    }

    fn count(&self, minor: usize, change: Change) -> usize {
        self.releases[..=minor].iter().filter(|changes| changes.contains(&change)).count()
    }

    pub fn has(&self, minor: usize, change: Change) -> bool {
        self.count(minor, change) % 2 == 1
    }

    pub fn fields(&self, minor: usize) -> Vec<String> {
        (0..4)
            .filter(|number| self.has(minor, Change::Field(*number)) == (*number > 1))
            .map(|number| format!("field{number}"))
            .collect()
    }

    /// The account that the operator's databases run as.
    pub fn account(&self, minor: usize) -> String {
        format!("database-{}", self.count(minor, Change::Account))
    }

    pub fn bundle(&self, package: &str, minor: usize) -> Bundle {
        let has = |change| self.has(minor, change);
        let versions: &[&str] =
            [&["v1"][..], &["v2", "v1"], &["v1", "v2"], &["v2"]][self.count(minor, Change::Version).min(3)];
        let schema = Value::from_iter(self.fields(minor).into_iter().map(|name| (name, json!({"type": "string"}))));
        let mut bundle = Bundle::sample(package, &version(minor)).spec_schema(schema).crd_versions(versions);
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        for version in bundle.crd["spec"]["versions"].as_array_mut().unwrap() {
            version["schema"]["openAPIV3Schema"]["properties"]["status"] = status.clone();
        }
        bundle = bundle.install_modes(&["AllNamespaces", "OwnNamespace"]).edit_deployment(|spec| {
            if has(Change::Selector) {
                spec["selector"]["matchLabels"]["tier"] = json!("new");
                spec["template"]["metadata"]["labels"]["tier"] = json!("new");
            }
            let sidecar = has(Change::Sidecar).then(|| json!({"name": "sidecar", "image": "example.com/sidecar"}));
            spec["template"]["spec"]["containers"].as_array_mut().unwrap().extend(sidecar);
        });
        bundle = bundle.edit_csv(|csv| {
            let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", if has(Change::Rules) { "get" } else { "watch" }]}]);
            let permissions = csv["spec"]["install"]["spec"]["clusterPermissions"].as_array_mut().unwrap();
            permissions.push(json!({"serviceAccountName": self.account(minor), "rules": rules}));
            if has(Change::NoCrd) {
                permissions[0]["rules"] = rules;
            }
        });
        if has(Change::NoCrd) {
            bundle = bundle.without_crd();
        }
        if has(Change::Webhook) {
            bundle = bundle.webhook("validate");
        }
        if has(Change::Conversion) && !has(Change::NoCrd) {
            bundle = bundle.webhook("convert");
        }
        if has(Change::Requirement) {
            bundle = bundle.property(
                "olm.package.required",
                json!({"packageName": format!("{package}-provider"), "versionRange": ">=1.0.0"}),
            );
        }
        bundle = self.manifests(package, minor).into_iter().fold(bundle, Bundle::manifest);
        if !has(Change::NoSecret) {
            bundle = crate::sparing::with_login(bundle);
        }
        if self.releases[minor].contains(&Change::Crash) {
            bundle = bundle.crashing(2);
        }
        minor.checked_sub(1).map_or(bundle.clone(), |before| bundle.replaces(&version(before)))
    }

    /// The path that a release's shared role lets its holders get.
    pub fn shared_path(&self, minor: usize) -> String {
        format!("/{}", self.count(minor, Change::SharedRole))
    }

    fn manifests(&self, package: &str, minor: usize) -> Vec<Value> {
        let object = |api_version: &str, kind: &str, name: &str, mut rest: Value| {
            merge(&mut rest, json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}));
            rest
        };
        let rbac = "rbac.authorization.k8s.io/v1";
        let rules = json!({"rules": [{"nonResourceURLs": [self.shared_path(minor)], "verbs": ["get"]}]});
        let mut objects = vec![object(rbac, "ClusterRole", &format!("{package}-shared"), rules)];
        if self.has(minor, Change::Outsider) {
            let rules = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]});
            let binding = json!({"roleRef": {"kind": "Role", "name": "reader"}, "subjects": [{"kind": "Group", "name": "outsiders"}]});
            objects.extend([object(rbac, "Role", "reader", rules), object(rbac, "RoleBinding", "reader", binding)]);
        }
        if self.has(minor, Change::Extras) {
            let labels = json!({"app": "store", "tier": self.count(minor, Change::Selector).to_string()});
            let pod = json!({"containers": [{"name": "main", "image": format!("example.com/extra:{}", minor / 2)}]});
            let mut store = json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}});
            if self.releases[minor].contains(&Change::Crash) {
                store["spec"]["template"]["spec"]["containers"][0]["image"] = json!("example.com/never-ready");
            }
            let job =
                json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": pod["containers"]}}}});
            objects
                .extend([object("apps/v1", "StatefulSet", "store", store), object("batch/v1", "Job", "migrate", job)]);
            if !self.has(minor, Change::NoCrd) {
                let api_version =
                    format!("{package}.example.com/v{}", 1 + usize::from(self.count(minor, Change::Version) > 0));
                objects.push(object(&api_version, "Widget", "own", json!({})));
            }
        }
        objects
    }
}

fn draw_change(random: &mut Rng) -> Change {
    use Change::*;
    let field = Field(random.u8(..4));
    let usual =
        [field, field, Version, Version, Version, Conversion, Conversion, Extras, Extras, Selector, Rules, SharedRole];
    let others = [NoCrd, Account, Outsider, NoSecret, Webhook, Sidecar, Requirement, Crash];
    random.choice([&usual[..], &others].concat()).unwrap()
}

fn draw_action(random: &mut Rng, pin: &mut usize, last: usize) -> Action {
    let mut one_of = |all: &[&str]| (*random.choice(all).unwrap()).to_owned();
    let owner = one_of(&["Deployment", "ClusterRole", "ServiceAccount", "Secret"]);
    let on_failure = one_of(&["Hold", "Rollback", "Continue"]);
    let policy = one_of(&["KeepData", "KeepData", "DeleteAll"]);
    let hook = one_of(&["backup", "backup", "failing", ""]);
    let mostly = random.u8(..3) > 0;
    match random.u8(..48) {
        0..6 => {
            *pin = (*pin + random.usize(..4)).saturating_sub(1).min(last);
            Action::Pin(*pin)
        }
        6..8 => Action::OnFailure(on_failure),
        8 => Action::Pause(!mostly),
        9 => Action::Config(random.u8(..3)),
        10 => Action::Ignore,
        11..14 => Action::PasteWayOut(random.usize(..6)),
        14..16 => {
            *pin = (*pin + random.usize(..3)).min(last);
            Action::Reinstall(policy, *pin)
        }
        16..19 => Action::Kill,
        19 => Action::Restore,
        20..22 => Action::Widget(owner),
        22 => Action::Claim(owner),
        23 => Action::FillSecret,
        24 => Action::Database,
        25 => Action::Unpin,
        26 => Action::Approve(mostly.then(|| random.usize(..=last))),
        27 => {
            *pin = random.usize(..=*pin);
            Action::Downgrade(*pin)
        }
        28 => Action::Lock,
        29..31 => Action::Hooks((!hook.is_empty()).then_some(hook)),
        31 => Action::Operands(mostly),
        32 => Action::AllowSubjects(mostly),
        33 => Action::TakeOver,
        34 => Action::Republish(random.usize(..2), last - random.usize(..2)),
        35 => Action::MoveTags,
        36..38 => Action::Provider(mostly),
        38 => Action::Twin(random.bool()),
        39..41 => Action::PatchRole(mostly),
        41 => Action::PatchCrd,
        42 => Action::Watch(mostly),
        43 => Action::Channels(mostly),
        44 => Action::Settle(random.u8(..2)),
        45 => Action::Window(random.bool()),
        46 => Action::LoseRecord,
        _ => Action::WidgetsReady(random.bool()),
    }
}
