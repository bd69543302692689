//! `spec.upgrade.operands`: which of an operator's objects are ready.

use serde_json::Value;

use crate::decide::api::Operand;
use crate::decide::api::WayOut;
use crate::decide::base::cel::{self, Expression};
use crate::decide::base::object::{self, CRD};
use crate::decide::base::text;
use crate::decide::check::{Problem, ProblemKind};

/// The record lists each operand that is ready when a step begins, and must fit in a Secret.
pub const MAX_READY: usize = 30_000;
/// The last 48 bits of a UID, all of them random.
const ID_LENGTH: usize = 12;
/// How many unready operands a message names.
const NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Invalid {
    #[error(
        "invalid spec.upgrade.operands: the ready expression for {kind:?} cannot be used: {cause}; correct or remove it"
    )]
    Expression { kind: String, cause: String },
    #[error("invalid spec.upgrade.operands: the bundle defines no kind {kind:?}; {advice}")]
    Kind { kind: String, advice: String },
}

impl From<Invalid> for Problem {
    fn from(error: Invalid) -> Self {
        let way_out = WayOut::new("judge no operands", serde_json::json!({"upgrade": {"operands": []}}));
        Self::new(ProblemKind::InvalidConfiguration, error).with_way_out(way_out)
    }
}

/// Tells whether an object of one kind is ready. All entries for the kind must agree.
pub struct Readiness(Vec<Option<Expression>>);

/// The operands that were ready and no longer are.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unready {
    count: usize,
    first: Vec<String>,
}

impl Readiness {
    pub fn of(kind: &str, operands: &[Operand]) -> Result<Self, Invalid> {
        let compile = |operand: &Operand| operand.ready.as_deref().map(Expression::compile).transpose();
        let tests: Result<_, _> = operands.iter().filter(|operand| operand.kind == kind).map(compile).collect();
        tests.map(Self).map_err(|error| Invalid::Expression { kind: kind.to_owned(), cause: error.to_string() })
    }

    /// An expression that fails on an object, as on one that has no status yet, finds it not ready.
    pub fn holds(&self, object: &Value) -> bool {
        self.0.iter().all(|test| match test {
            Some(expression) => expression.holds(object).unwrap_or(false),
            None => object::holds(&object["status"], "Ready"),
        })
    }

    /// Refuses an expression that gives something other than true or false for this object.
    pub fn check_on(&self, object: &Value) -> Result<(), Invalid> {
        let is_lasting = |error: &cel::Error| *error == cel::Error::Failed(cel::NO_VERDICT);
        let fault = self.0.iter().flatten().find_map(|it| it.holds(object).err().filter(is_lasting));
        let kind = object::text(object, "/kind").to_owned();
        fault.map_or(Ok(()), |error| Err(Invalid::Expression { kind, cause: error.to_string() }))
    }
}

impl Unready {
    pub fn add(&mut self, object: &Value) {
        self.count += 1;
        if self.first.len() < NAMED {
            self.first.push(object::ObjectKey::of(object).to_string());
        }
    }

    pub fn cause(&self) -> Option<String> {
        let more = if self.count > NAMED { format!(" and {} more", self.count - NAMED) } else { String::new() };
        let names = self.first.join(", ");
        (self.count > 0).then(|| format!("these were ready before the step and are not now: {names}{more}"))
    }
}

/// How the record names an object; `None` for one that is being deleted, which does not count.
pub fn id(object: &Value) -> Option<&str> {
    let uid = object::text(object, "/metadata/uid");
    if object["metadata"]["deletionTimestamp"].is_null() {
        uid.get(uid.len().saturating_sub(ID_LENGTH)..)
    } else {
        None
    }
}

/// The group and kind of each CRD among a bundle's objects.
pub fn defined<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Vec<(String, String)> {
    let name = |crd: &Value| ["/spec/group", "/spec/names/kind"].map(|it| object::text(crd, it).to_owned()).into();
    objects.into_iter().filter(|object| object["kind"] == CRD).map(name).collect()
}

/// Whether an object has a condition `Ready`, whatever its status.
pub fn reports_ready(object: &Value) -> bool {
    object::items(object, "/status/conditions").iter().any(|condition| condition["type"] == "Ready")
}

/// Whether the API server would keep a condition in an object of this CRD.
pub fn may_have_conditions(crd: &Value) -> bool {
    let keeps = |schema: &Value, field: &str| {
        schema["properties"].get(field).is_none()
            && (schema["x-kubernetes-preserve-unknown-fields"] == true || schema.get("additionalProperties").is_some())
    };
    object::items(crd, "/spec/versions").iter().map(|version| &version["schema"]["openAPIV3Schema"]).any(|root| {
        let status = &root["properties"]["status"];
        keeps(root, "status") || keeps(status, "conditions") || status["properties"].get("conditions").is_some()
    })
}

/// Checks each entry against the groups and kinds that the bundle has `defined`.
pub fn check(operands: &[Operand], defined: &[(String, String)]) -> Result<(), Invalid> {
    for Operand { kind, .. } in operands {
        Readiness::of(kind, operands)?;
        if !defined.iter().any(|(_, defined)| defined == kind) {
            let kinds = text::list(defined.iter().map(|(_, kind)| kind), ", ", 20);
            let advice = if kinds.is_empty() { "remove the entry".to_owned() } else { format!("name one of {kinds}") };
            return Err(Invalid::Kind { kind: kind.clone(), advice });
        }
    }
    Ok(())
}
