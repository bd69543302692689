//! What can go wrong with an extension's objects, and what that means for the extension.

use serde_json::json;

use crate::cluster;
use crate::cluster::keys;
use crate::decide::api::WayOut;
use crate::decide::base::object::ObjectKey;
use crate::decide::check::{Problem, Topic};
use crate::decide::fleet::ownership;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("{0}")]
    Watch(String),
    #[error(transparent)]
    Certificate(#[from] keys::Error),
    #[error("{}", ownership::explain(.0))]
    Collision(Vec<ownership::Collision>),
    #[error("{0} is labelled as this extension's")]
    Unrecorded(ObjectKey),
    #[error("the cluster does not serve the kind of {0}")]
    Unserved(ObjectKey),
    #[error("namespace {0:?} {1}; ratline never creates one, and goes on once it is there")]
    Namespace(String, &'static str),
    #[error("{0} does not exist; create it, or remove spec.serviceAccount")]
    NoAccount(ObjectKey),
    #[error("{0} lacks these rights (`ratline permissions` prints the RBAC that grants them):\n{rights}", rights = .1.join("\n"))]
    Rights(ObjectKey, Vec<String>),
    #[error("cannot switch off conversion in CRD {0}: {1}")]
    Conversion(String, String),
    #[error(
        "something keeps giving {0} an owner that must be deleted, and it would go too; stop that, or scale the operator to zero"
    )]
    Dependent(ObjectKey),
    #[error("{0}")]
    StaleObjects(String),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let problem = match error {
            Error::Collision(_) | Error::Namespace(..) | Error::NoAccount(_) | Error::Rights(..) => Self::stall(&error),
            _ => Self::fault(&error),
        };
        match error {
            Error::NoAccount(_) => {
                problem.with_way_out(WayOut::new("use ratline's own rights", json!({"serviceAccount": null})))
            }
            Error::Unserved(key) => problem.waiting_for([Topic::ApiGroup(key.group)]),
            Error::Collision(collisions) => problem.waiting_for(collisions.iter().flat_map(|collision| {
                let holder = match &collision.holder {
                    ownership::Holder::Extension(name) => Some(name.clone()),
                    _ => None,
                };
                Topic::of_crd(&collision.key).into_iter().chain(holder.map(Topic::Extension))
            })),
            _ => problem,
        }
    }
}

impl From<cluster::Error> for Problem {
    fn from(error: cluster::Error) -> Self {
        Self::fault(error)
    }
}
