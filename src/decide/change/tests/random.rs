//! Random releases, with random things that others have hung on them, are pruned or uninstalled with random kills.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::super::{Action, Goal, Removal};
use super::world::{KEEP_DATA, RBAC_V1, World, binding, crd, object, workload};
use crate::decide::base::object::{self, ObjectKey};

const NAMES: [&str; 3] = ["a", "b", "c"];

fn name(random: &mut Rng) -> &'static str {
    NAMES[random.usize(..NAMES.len())]
}

fn release(random: &mut Rng) -> Vec<Value> {
    let mut objects = vec![crd(&["v1"], None)];
    for own in NAMES {
        objects.extend([
            object("v1", "ServiceAccount", own, json!({})),
            object(RBAC_V1, "ClusterRole", own, json!({})),
            binding(own, name(random), &[name(random), name(random)]),
            object("v1", "Secret", own, json!({"data": {"key": ""}})),
            object("v1", "Service", own, json!({})),
            workload("Deployment", own, json!({"serviceAccountName": name(random)})),
        ]);
    }
    objects
}

/// Adds what others make, owned by anything, and returns those objects.
fn use_it(world: &mut World, random: &mut Rng) -> Vec<ObjectKey> {
    let add = |number: usize| {
        let own = &format!("theirs{number}");
        let theirs = match random.usize(..5) {
            0 => object("x.io/v1", "Db", own, json!({})),
            1 => workload("StatefulSet", own, json!({"serviceAccountName": name(random)})),
            2 => binding(own, name(random), &["someone"]),
            3 => object("v1", "PersistentVolumeClaim", own, json!({})),
            _ => {
                let filled = name(random);
                world.edit("Secret", filled, json!({"data": {"key": "bWluZQ=="}}));
                return world.key("Secret", filled);
            }
        };
        let owner = random.choice(world.objects.keys()).unwrap().clone();
        world.add_owned(theirs, &owner)
    };
    (0..6).map(add).collect()
}

/// The roles that exist and are bound to an account which exists.
fn roles_of(world: &World, account: &Value) -> BTreeSet<String> {
    let names_it = |it: &&Value| object::items(it, "/subjects").iter().any(|subject| subject["name"] == *account);
    let roles = world.objects.values().filter(names_it).map(|it| object::text(it, "/roleRef/name").to_owned());
    let exists = world.get("ServiceAccount", account.as_str().unwrap()).is_some();
    roles.filter(|role| exists && world.get("ClusterRole", role).is_some()).collect()
}

#[test]
fn nothing_of_others_is_lost_and_neither_a_kill_nor_the_preview_differs() {
    let mut released = 0;
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        let mut before = World::of(&release(random));
        let theirs = use_it(&mut before, random);
        let mut going = Vec::from_iter(before.inventory.keys().cloned());
        let removal = if random.bool() { KEEP_DATA } else { Removal::Prune };
        if let Removal::Prune = removal {
            // Accounts, roles and bindings name each other, so they stay or go together.
            let keeps_rights = random.bool();
            let (staying, dropped): (Vec<_>, _) =
                going.into_iter().partition(|key| match key.group == object::RBAC || key.kind == "ServiceAccount" {
                    true => keeps_rights,
                    false => random.bool(),
                });
            before.inventory.aim_at(staying);
            going = dropped;
        }
        let goal = Goal::Remove(&going, removal);
        let (mut after, mut killed) = (before.clone(), before.clone());
        after.pursue(&goal, || false).unwrap();
        killed.pursue(&goal, || random.bool()).unwrap();
        assert_eq!(killed.objects, after.objects, "seed {seed}");

        for key in &theirs {
            let kept = after.objects.get(key).unwrap_or_else(|| panic!("seed {seed} has lost {key}"));
            assert_eq!(kept["data"], before.objects[key]["data"], "seed {seed}");
            if let Some(account) = kept.pointer("/spec/template/spec/serviceAccountName") {
                assert!(after.get("ServiceAccount", account.as_str().unwrap()).is_some(), "seed {seed}");
                assert_eq!(roles_of(&after, account), roles_of(&before, account), "seed {seed}");
            }
            if let Some(role) = kept["roleRef"]["name"].as_str() {
                assert!(after.get("ClusterRole", role).is_some(), "seed {seed}");
            }
        }
        let preview = before.decide(&goal, true).unwrap().shown();
        assert_eq!(preview.len(), going.len(), "seed {seed}");
        for change in preview {
            assert_eq!(
                change.action == Action::Release,
                after.objects.contains_key(&change.key),
                "seed {seed}: {change}"
            );
            released += usize::from(change.action == Action::Release);
        }
        let sets = |world: &World, kind: &str| world.objects.keys().filter(|key| key.kind == kind).count();
        assert_eq!(sets(&after, "ReplicaSet"), sets(&after, "Deployment"), "seed {seed}");
    }
    assert!(released > 200, "only {released} objects were in use");
}
