//! A history as a value: a package's releases, and what people, operators and failures then do.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::rig::Bundle;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct History {
    pub tenants: usize,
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
    NoCrd,
    Selector,
    Rules,
    Account,
    NoSecret,
    Webhook,
    Sidecar,
    Crash,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Action {
    Pin(usize),
    OnFailure(String),
    Pause(bool),
    Config(u8),
    Ignore,
    PasteWayOut,
    Reinstall(String),
    Kill,
    Restore,
    /// These are owned by one of the extension's objects of this kind.
    Widget(String),
    Claim(String),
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
    /// Each feature is left out of a third of the histories, so that the others meet more often.
    pub fn draw(seed: u64) -> Self {
        let (random, salt) = (&mut Rng::with_seed(seed), seed.to_string());
        let is_on = |name: String| {
            name == "Pin" || !crate::rig::digest((name + &salt).as_bytes()).bytes().last().unwrap().is_multiple_of(3)
        };
        let mut releases = vec![Vec::new()];
        for _ in 0..random.usize(3..7) {
            releases.push((0..3).map(|_| draw_change(random)).filter(|it| is_on(feature(it))).collect());
        }
        let (tenants, count) = (random.usize(1..3), random.usize(10..=40));
        let mut pins = vec![0; tenants];
        let draws = std::iter::repeat_with(|| {
            let tenant = random.usize(..tenants);
            (tenant, draw_action(random, &mut pins[tenant], releases.len() - 1))
        });
        let actions = draws.filter(|(_, action)| is_on(feature(action))).take(count).collect();
        Self { tenants, releases, actions }
    }

    pub fn features(&self) -> BTreeSet<String> {
        let changes = self.releases.iter().flatten().map(feature);
        changes
            .chain(self.actions.iter().map(|(_, action)| feature(action)))
            .chain((self.tenants > 1).then(|| "Tenants".to_owned()))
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
            // Nobody serves it.
            bundle = bundle
                .webhook("validate")
                .edit_csv(|csv| csv["spec"]["webhookdefinitions"][0]["failurePolicy"] = json!("Ignore"));
        }
        if !has(Change::NoSecret) {
            bundle = crate::sparing::with_login(bundle);
        }
        if self.releases[minor].contains(&Change::Crash) {
            bundle = bundle.crashing(2);
        }
        minor.checked_sub(1).map_or(bundle.clone(), |before| bundle.replaces(&version(before)))
    }
}

fn draw_change(random: &mut Rng) -> Change {
    use Change::*;
    let field = Field(random.u8(..4));
    random
        .choice([
            field, field, Version, Version, Version, NoCrd, Selector, Rules, Account, NoSecret, Webhook, Sidecar, Crash,
        ])
        .unwrap()
}

fn draw_action(random: &mut Rng, pin: &mut usize, last: usize) -> Action {
    let mut one_of = |all: &[&str]| (*random.choice(all).unwrap()).to_owned();
    let owner = one_of(&["Deployment", "ClusterRole", "ServiceAccount", "Secret"]);
    let (on_failure, policy) =
        (one_of(&["Hold", "Rollback", "Continue"]), one_of(&["KeepData", "KeepData", "DeleteAll"]));
    match random.u8(..24) {
        0..6 => {
            *pin = (*pin + random.usize(..4)).saturating_sub(1).min(last);
            Action::Pin(*pin)
        }
        6..8 => Action::OnFailure(on_failure),
        8 => Action::Pause(random.u8(..3) == 0),
        9 => Action::Config(random.u8(..3)),
        10 => Action::Ignore,
        11..13 => Action::PasteWayOut,
        13..15 => Action::Reinstall(policy),
        15 => Action::Kill,
        16 => Action::Restore,
        17..20 => Action::Widget(owner),
        20 => Action::Claim(owner),
        21 => Action::FillSecret,
        _ => Action::Database,
    }
}
