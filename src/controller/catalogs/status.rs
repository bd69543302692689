//! A ClusterCatalog's status, as a function of what was found.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use crate::decide::api::conditions::{Reason, Statement, Status, Type};
use crate::decide::api::{
    CatalogSourceType, CatalogUrls, ClusterCatalog, ClusterCatalogStatus, ResolvedImage, ResolvedSource,
};
use crate::registry::image::Reference;

/// Why the spec's image is not being served.
#[derive(Clone)]
pub(super) struct Failure {
    pub(super) message: String,
    /// Only a change of spec can help.
    pub(super) blocked: bool,
}

/// The content that is being served.
pub(super) struct Content {
    pub(super) reference: Reference,
    pub(super) unpacked: Timestamp,
    pub(super) malformed: Option<String>,
    pub(super) url: String,
}

pub(super) enum Finding {
    Deleting,
    Unavailable,
    Available(Option<Content>, Option<Failure>),
}

/// The image that the status says is being served.
pub(super) fn resolved(object: &ClusterCatalog) -> Option<Reference> {
    let reference: Reference = object.status.as_ref()?.resolved_source.as_ref()?.image.reference.parse().ok()?;
    reference.digest().is_some().then_some(reference)
}

/// When `reference` counts as unpacked. New content is always later than the old by a whole second at least, which
/// is all that `If-Modified-Since` can tell apart.
pub(super) fn unpacked(object: &ClusterCatalog, reference: &Reference, now: Timestamp) -> Timestamp {
    let old = object.status.as_ref().and_then(|status| Some(status.last_unpacked.as_ref()?.0.as_second()));
    let same = resolved(object).is_some_and(|resolved| resolved.digest() == reference.digest());
    let second = old.map_or(now.as_second(), |old| if same { old } else { now.as_second().max(old + 1) });
    Timestamp::from_second(second.max(0)).unwrap_or(now)
}

pub(super) fn of(object: &ClusterCatalog, finding: Finding, now: Timestamp) -> ClusterCatalogStatus {
    let old = object.status.clone().unwrap_or_default();
    let state = |statement: Statement| statement.condition(&old.conditions, object.metadata.generation, now);
    let progressing = |failure: Option<Failure>| {
        state(match failure {
            None => Type::Progressing.is(Status::True, Reason::Succeeded, "The spec is reached"),
            Some(Failure { message, blocked: true }) => Type::Progressing.is(Status::False, Reason::Blocked, message),
            Some(Failure { message, .. }) => Type::Progressing.is(Status::True, Reason::Retrying, message),
        })
    };
    let not_serving = |reason: Reason, message: &str| state(Type::Serving.is(Status::False, reason, message));
    let only = |conditions: Vec<Condition>| ClusterCatalogStatus { conditions, ..ClusterCatalogStatus::default() };
    match finding {
        Finding::Deleting => {
            let unchanged = Type::Progressing.find(&old.conditions).cloned().into_iter();
            only(unchanged.chain([not_serving(Reason::Unavailable, "The catalog is being deleted")]).collect())
        }
        Finding::Unavailable => only(vec![
            progressing(None),
            not_serving(Reason::UserSpecifiedUnavailable, "spec.availabilityMode is Unavailable"),
        ]),
        // The old digest stays in the status, so that it is pulled again and other replicas go on serving it.
        Finding::Available(None, failure) => {
            let lost = Type::Serving
                .find(&old.conditions)
                .map(|_| not_serving(Reason::Unavailable, "No content is loaded; see the Progressing condition"));
            ClusterCatalogStatus { conditions: [progressing(failure)].into_iter().chain(lost).collect(), ..old.clone() }
        }
        Finding::Available(Some(Content { reference, unpacked, malformed, url }), failure) => {
            let message = match malformed {
                None => "Serving the content of the resolved source".to_owned(),
                Some(faults) => format!("Serving the content of the resolved source, in which {faults}"),
            };
            let image = ResolvedImage { reference: reference.to_string() };
            ClusterCatalogStatus {
                conditions: vec![
                    progressing(failure),
                    state(Type::Serving.is(Status::True, Reason::Available, message)),
                ],
                resolved_source: Some(ResolvedSource { kind: CatalogSourceType::Image, image }),
                urls: Some(CatalogUrls { base: url }),
                last_unpacked: Some(Time(unpacked)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_content_is_dated_after_the_old_even_within_a_second() {
        let image = |digit: &str| format!("a.io/c@sha256:{}", digit.repeat(64)).parse::<Reference>().unwrap();
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut object = ClusterCatalog::new("c", Default::default());
        let content = Content { reference: image("1"), unpacked: at(100), malformed: None, url: String::new() };
        object.status = Some(of(&object, Finding::Available(Some(content), None), at(100)));
        assert_eq!(unpacked(&object, &image("1"), at(500)), at(100));
        assert_eq!(unpacked(&object, &image("2"), at(100)), at(101));
        assert_eq!(unpacked(&object, &image("2"), at(500)), at(500));
    }
}
