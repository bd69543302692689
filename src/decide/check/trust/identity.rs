//! `signedIdentity`: which name a signature must give the image.

use std::fmt;

use serde::Deserialize;

use crate::decide::base::reference::{Invalid, Reference, Target};

/// A reference as a signature or a policy spells it. It may have no tag and no digest, or both.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name {
    repository: String,
    /// `:tag`, `@digest`, both or nothing.
    suffix: String,
}

impl Name {
    /// The repository of `image`, with no tag or digest.
    pub(super) fn repository_of(image: &Reference) -> Self {
        Self { repository: image.name(), suffix: String::new() }
    }

    fn of(image: &Reference) -> Self {
        let suffix = match &image.target {
            Target::Tag(tag) => format!(":{tag}"),
            Target::Digest(digest) => format!("@{digest}"),
        };
        Self { repository: image.name(), suffix }
    }

    fn matches_tag_or_repository(&self, signed: &Self) -> bool {
        let by_digest = self.suffix.starts_with('@');
        self == signed || by_digest && self.repository == signed.repository && !signed.suffix.is_empty()
    }
}

impl TryFrom<String> for Name {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        let repository = text.parse::<Reference>()?.name();
        let last = text.rsplit('/').next().unwrap_or_default();
        Ok(Self { repository, suffix: last[last.find([':', '@']).unwrap_or(last.len())..].to_owned() })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.repository, self.suffix)
    }
}

// The variants have braces because serde lets unknown fields through on those that have none.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(super) enum Identity {
    MatchExact {},
    MatchRepoDigestOrExact {},
    MatchRepository {},
    ExactReference {
        docker_reference: Name,
    },
    ExactRepository {
        docker_repository: Name,
    },
    #[serde(rename = "remapIdentity")]
    Remap {
        prefix: String,
        signed_prefix: String,
    },
}

impl Default for Identity {
    fn default() -> Self {
        Self::MatchRepoDigestOrExact {}
    }
}

impl Identity {
    pub(super) fn validate(&self) -> Result<(), String> {
        // A prefix is a host or a repository, so it is still a repository once a path is added.
        let is_prefix = |prefix: &str| format!("{prefix}/a").parse::<Reference>().is_ok();
        match self {
            Self::ExactReference { docker_reference } if docker_reference.suffix.is_empty() => {
                Err(format!("dockerReference {docker_reference} needs a tag or a digest"))
            }
            Self::Remap { prefix, signed_prefix } if !is_prefix(prefix) || !is_prefix(signed_prefix) => {
                Err("prefix and signedPrefix must each be a host, a namespace or a repository".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// Whether a signature that names `signed` counts for `image`.
    pub(super) fn check(&self, image: &Reference, signed: &Name) -> Result<(), String> {
        let mut requested = Name::of(image);
        let accepted = match self {
            Self::MatchExact {} => requested == *signed,
            Self::MatchRepoDigestOrExact {} => requested.matches_tag_or_repository(signed),
            Self::MatchRepository {} => requested.repository == signed.repository,
            Self::ExactReference { docker_reference } => docker_reference == signed,
            Self::ExactRepository { docker_repository } => docker_repository.repository == signed.repository,
            Self::Remap { prefix, signed_prefix } => {
                let rest = requested.repository.strip_prefix(prefix.as_str());
                if let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
                    requested.repository = format!("{signed_prefix}{rest}");
                }
                requested.matches_tag_or_repository(signed)
            }
        };
        let needs_tag = !matches!(self, Self::MatchRepository {} | Self::ExactRepository { .. });
        let hint = if needs_tag && signed.suffix.is_empty() { " (one with no tag needs matchRepository)" } else { "" };
        accepted.then_some(()).ok_or_else(|| format!("names {signed}, which signedIdentity does not accept{hint}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_accepts_its_own_names() {
        let by_digest = format!("a.io/x@sha256:{}", "0".repeat(64));
        let signed = ["a.io/x:1", "a.io/x:2", "a.io/x", &by_digest, "b.io/ns/x:1"];
        let remap = |prefix| json!({"type": "remapIdentity", "prefix": prefix, "signedPrefix": "b.io/ns"});
        for (identity, for_tag, for_digest) in [
            (json!({"type": "matchExact"}), "y----", "---y-"),
            (json!({"type": "matchRepoDigestOrExact"}), "y----", "yy-y-"),
            (json!({"type": "matchRepository"}), "yyyy-", "yyyy-"),
            (json!({"type": "exactReference", "dockerReference": "a.io/x:2"}), "-y---", "-y---"),
            (json!({"type": "exactRepository", "dockerRepository": "b.io/ns/x"}), "----y", "----y"),
            (remap("a.io"), "----y", "----y"),
            (remap("a.i"), "y----", "yy-y-"),
        ] {
            let parsed = Identity::deserialize(&identity).unwrap();
            let verdicts = |image: &str| {
                let check = |name: &str| parsed.check(&image.parse().unwrap(), &name.to_owned().try_into().unwrap());
                String::from_iter(signed.map(|name| if check(name).is_ok() { 'y' } else { '-' }))
            };
            assert_eq!([verdicts("a.io/x:1"), verdicts(&by_digest)], [for_tag, for_digest], "{identity}");
        }
    }
}
