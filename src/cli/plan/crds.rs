//! What each hop does to the CRDs. Stored versions add up from hop to hop, as they would on a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::Error;
use crate::cli::case::{Case, Live};
use crate::cli::output::Colour;
use crate::cluster::observe::crd_safety;
use crate::decide::base::object::{self, CRD, ObjectKey};
use crate::decide::base::version::Version;
use crate::decide::check::crd::{self, Crd, Finding, Severity, Verdict, Waivers};

/// What a finding means for the upgrade.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    Refused,
    /// On the objects that the cluster has by then.
    Depends,
    Allowed,
}

impl Effect {
    pub fn label(self) -> (Colour, &'static str) {
        match self {
            Self::Refused => (Colour::Red, "refused"),
            Self::Depends => (Colour::Yellow, "depends"),
            Self::Allowed => (Colour::Green, "allowed"),
        }
    }
}

#[derive(Serialize)]
pub struct Judged {
    pub effect: Effect,
    #[serde(flatten)]
    pub finding: Finding,
}

pub struct Crds<'a> {
    case: &'a Case,
    /// As the hops so far leave them.
    current: BTreeMap<String, Value>,
    /// Of those looked up on the cluster, the versions at which objects can be read today.
    readable: BTreeMap<String, BTreeSet<String>>,
}

fn definitions(objects: &[Value]) -> impl Iterator<Item = (&str, &Value)> {
    objects.iter().filter(|object| object::text(object, "/kind") == CRD).map(|crd| (Crd(crd).name(), crd))
}

impl<'a> Crds<'a> {
    pub fn new(case: &'a Case) -> Self {
        Self { case, current: BTreeMap::new(), readable: BTreeMap::new() }
    }

    /// Takes the CRDs among these objects to be in place, unless the cluster shows otherwise.
    pub fn assume(&mut self, objects: &[Value]) {
        self.current.extend(definitions(objects).map(|(name, crd)| (name.to_owned(), crd.clone())));
    }

    fn live(&self) -> Option<&'a Live> {
        self.case.live.as_ref()
    }

    /// The findings of the hop to `objects`, worst first.
    pub async fn advance(&mut self, objects: &[Value], step: &Version) -> Result<Vec<Judged>, Error> {
        let mut judged: Vec<Judged> = Vec::new();
        for (name, new) in definitions(objects) {
            self.look_up(name).await?;
            let mut next = new.clone();
            if let Some(old) = self.current.get(name) {
                judged.extend(self.judge(name, old, new, step).await);
                // A version can only be dropped once it has been migrated away.
                let kept =
                    |version: &&str| object::items(new, "/spec/versions").iter().any(|it| it["name"] == *version);
                let stored: BTreeSet<&str> =
                    Crd(old).stored().into_iter().filter(kept).chain(Crd(new).storage()).collect();
                object::set(&mut next, &["status", "storedVersions"], json!(stored));
            }
            self.current.insert(name.to_owned(), next);
        }
        judged.sort_by_key(|judged| judged.effect as u8);
        Ok(judged)
    }

    async fn look_up(&mut self, name: &str) -> Result<(), Error> {
        let Some(live) = self.live() else { return Ok(()) };
        if self.readable.contains_key(name) {
            return Ok(());
        }
        let found: Option<Value> = live.cluster.get(&ObjectKey::crd(name)).await?;
        self.readable
            .insert(name.to_owned(), found.iter().flat_map(|crd| Crd(crd).served()).map(str::to_owned).collect());
        self.current.extend(found.map(|crd| (name.to_owned(), crd)));
        Ok(())
    }

    async fn judge(&self, name: &str, old: &Value, new: &Value, step: &Version) -> Vec<Judged> {
        let safety = self.case.spec.crd_safety();
        let waived = safety.waived(name, step);
        let readable = |version: &str| self.readable.get(name).is_some_and(|served| served.contains(version));
        if Crd(old).served().into_iter().all(readable)
            && let Some(live) = self.live()
        {
            let Verdict { refusals, notes } = crd_safety::check(&live.cluster, old, new, &waived).await;
            let refusals = refusals.into_iter().map(|finding| Judged { effect: Effect::Refused, finding });
            return refusals
                .chain(notes.into_iter().map(|finding| Judged { effect: Effect::Allowed, finding }))
                .collect();
        }
        let effect = |finding: &Finding| match finding.severity {
            Severity::Note => Effect::Allowed,
            Severity::Suspect if Waivers::new(&waived).covers(&finding.path) => Effect::Allowed,
            Severity::Suspect => Effect::Depends,
            _ => Effect::Refused,
        };
        crd::compare(old, new)
            .findings()
            .into_iter()
            .map(|finding| Judged { effect: effect(&finding), finding })
            .collect()
    }
}
