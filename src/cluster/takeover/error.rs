//! Why a takeover cannot go on.

use crate::cluster;
use crate::decide::base::object::ObjectKey;
use crate::decide::base::text;
use crate::decide::check::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error("waiting to take over from OLM v1: {1:?} still holds {0}; stop operator-controller")]
    Running(String, String),
    #[error(
        "cannot take over from OLM v1's experimental runtime: the objects belong to {}. Nothing is changed; \
         keep OLM v1 for this extension",
        text::list(.0, ", ", 10)
    )]
    ObjectSets(Vec<ObjectKey>),
    #[error("cannot read OLM v1's release in {0}: {1}. Restore that Secret, or delete it to go by the status alone")]
    Release(String, String),
    #[error("cannot take over {0}: no catalog lists it, and OLM left no note of its image; add a catalog that has it")]
    NoImage(String),
    #[error("cannot adopt {0}: {1}")]
    Refused(String, String),
    #[error(transparent)]
    Unsettled(#[from] Problem),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::fault(error)
    }
}
