//! What was tried on the cluster, and why it failed.

use http::StatusCode;
use kube::core::Status;

use crate::decide::base::text;
use crate::decide::change::{Failure, FailureKind};
use crate::decide::check::Problem;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct Error {
    action: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the cluster does not serve {0}")]
    Unserved(String),
    #[error("the API server did not answer in time")]
    Deadline,
    #[error("the reply is too long")]
    TooLong,
    #[error("{}", text::causes(.0))]
    Transport(#[from] kube::Error),
    #[error("{0}")]
    Request(#[from] http::Error),
    #[error("the API server's reply cannot be read: {0}")]
    Json(#[from] serde_json::Error),
}

impl Cause {
    /// A reply that is no Status, such as a proxy's page, counts by its code.
    pub(super) fn refusal(code: StatusCode, reply: &[u8]) -> Self {
        let mut status: Status = serde_json::from_slice(reply).unwrap_or_default();
        status.code = code.as_u16();
        if status.message.is_empty() {
            status.message = format!("the API server answered {code}");
        }
        Self::Refused(Box::new(status))
    }
}

impl Error {
    pub(super) fn new(action: &str, cause: Cause) -> Self {
        Self { action: action.to_owned(), cause }
    }

    /// The API server's own answer, if it gave one.
    pub fn status(&self) -> Option<&Status> {
        match &self.cause {
            Cause::Refused(status) => Some(status),
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    /// A precondition did not hold, or the object exists already.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// What this error of a write means for a change set.
    pub fn failure(&self) -> Failure {
        let message = self.status().map_or("", |status| &status.message);
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let kind = match self.code().unwrap_or_default() {
            _ if says(&[" denied the request", " denied request"]) => FailureKind::Denied,
            _ if says(&["failed calling webhook"]) => FailureKind::Unanswered,
            409 => FailureKind::Conflict,
            400 | 413 | 422 => FailureKind::Invalid,
            // The API server gives these faults of the body as its own.
            500 if says(&["failed to create typed patch object", "request is too large"]) => FailureKind::Invalid,
            403 if says(&["because it is being terminated"]) => FailureKind::Passing,
            403 if says(&["\" cannot ", "is attempting to grant RBAC permissions", "cluster-admin privileges"]) => {
                FailureKind::Unauthorized
            }
            403 => FailureKind::Denied,
            _ => FailureKind::Passing,
        };
        let causes = self.status().and_then(|status| status.details.as_ref()).map_or(&[][..], |it| &it.causes);
        Failure { kind, message: self.to_string(), fields: causes.iter().map(|cause| cause.field.clone()).collect() }
    }

    pub(super) fn is_too_long(&self) -> bool {
        matches!(self.cause, Cause::TooLong)
    }

    pub(super) fn none_if_absent<T>(self) -> Result<Option<T>, Self> {
        if self.code() == Some(404) { Ok(None) } else { Err(self) }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::fault(error)
    }
}
