//! The containers `policy.json`. `reject` is enforced. Signatures are not verified, so a demand for them is never met.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::reference::{Reference, specificity, strip_scope};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Policy {
    default: Vec<Rule>,
    transports: Transports,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Transports {
    docker: BTreeMap<String, Vec<Rule>>,
}

/// In rising order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum Rule {
    InsecureAcceptAnything,
    Reject,
    #[serde(other)]
    Signed,
}

impl Policy {
    /// As in OLM v1, a policy that cannot be parsed accepts anything, but here not if it speaks of signatures.
    pub(super) fn parse(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_else(|error| {
            tracing::warn!(%error, "the signature policy cannot be parsed");
            let signed = text.contains("signedBy") || text.contains("sigstoreSigned");
            Self { default: Vec::from_iter(signed.then_some(Rule::Signed)), ..Self::default() }
        })
    }

    pub(super) fn demands_signatures(&self) -> bool {
        self.transports.docker.values().chain([&self.default]).any(|rules| rules.contains(&Rule::Signed))
    }

    /// The severest rule of the most specific scope that covers `image`.
    pub(super) fn rule(&self, image: &Reference) -> Rule {
        let name = image.to_string();
        let scopes: &BTreeMap<String, Vec<Rule>> = &self.transports.docker;
        let covering = scopes.iter().filter(|(scope, _)| strip_scope(&name, scope).is_some());
        let scoped = covering.max_by_key(|(scope, _)| specificity(scope)).map(|(_, rules)| rules);
        let rules = scoped.or(scopes.get("")).unwrap_or(&self.default);
        rules.iter().copied().max().unwrap_or(Rule::InsecureAcceptAnything)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_scope_decides() {
        let policy = Policy::parse(
            r#"{"default": [{"type": "reject"}], "transports": {"docker": {
                "a.io": [{"type": "insecureAcceptAnything"}],
                "a.io/signed": [{"type": "insecureAcceptAnything"}, {"type": "sigstoreSigned", "keyPath": "/k"}]}}}"#,
        );
        let rule = |image: &str| policy.rule(&image.parse().unwrap());
        assert_eq!(rule("a.io/x"), Rule::InsecureAcceptAnything);
        assert_eq!(rule("a.io/signed/x"), Rule::Signed);
        assert_eq!(rule("b.io/x"), Rule::Reject);
        assert!(policy.demands_signatures());
    }

    #[test]
    fn only_registries_and_the_default_can_demand_signatures() {
        assert!(!Policy::parse(r#"{"transports": {"atomic": {"": [{"type": "signedBy"}]}}}"#).demands_signatures());
        assert!(!Policy::parse("not JSON").demands_signatures());
        assert!(Policy::parse(r#"{"default": [{"type": "signedBy"},]}"#).demands_signatures());
    }
}
