//! The form of `policy.json`, and which of its rules applies to an image. As in containers/image, a field that is
//! unknown, repeated or at odds with another makes the whole file malformed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::identity::Identity;
use super::strict::{self, Base64};
use crate::decide::base::reference::{Reference, SCOPE_FORMS, covering, is_scope};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    default: Vec<Requirement>,
    #[serde(default)]
    transports: BTreeMap<String, BTreeMap<String, Vec<Requirement>>>,
}

/// The requirements of one scope. An image must meet all of them.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    /// `None` for the default.
    scope: Option<&'a str>,
    pub(super) requirements: &'a [Requirement],
}

// The variants have braces because serde lets unknown fields through on those that have none.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub(super) enum Requirement {
    InsecureAcceptAnything {},
    Reject {},
    SignedBy(SignedBy),
    SigstoreSigned(Box<SigstoreSigned>),
    /// containers/image reads it, and lets no image meet it.
    SignedBaseLayer {
        base_layer_identity: Identity,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SignedBy {
    pub(super) key_type: KeyType,
    key_path: Option<PathBuf>,
    key_paths: Option<Vec<PathBuf>>,
    key_data: Option<Base64>,
    #[serde(default)]
    pub(super) signed_identity: Identity,
}

#[derive(Deserialize)]
pub(super) enum KeyType {
    #[serde(rename = "GPGKeys")]
    GpgKeys,
    /// containers/image reads these, and lets no image meet them.
    #[serde(rename = "signedByGPGKeys", alias = "X509Certificates", alias = "signedByX509CAs")]
    Reserved,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SigstoreSigned {
    key_path: Option<PathBuf>,
    key_paths: Option<Vec<PathBuf>>,
    key_data: Option<Base64>,
    key_datas: Option<Vec<Base64>>,
    pub(super) fulcio: Option<Fulcio>,
    pub(super) pki: Option<Pki>,
    rekor_public_key_path: Option<PathBuf>,
    rekor_public_key_paths: Option<Vec<PathBuf>>,
    rekor_public_key_data: Option<Base64>,
    rekor_public_key_datas: Option<Vec<Base64>>,
    #[serde(default)]
    pub(super) signed_identity: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Fulcio {
    ca_path: Option<PathBuf>,
    ca_data: Option<Base64>,
    pub(super) oidc_issuer: String,
    pub(super) subject_email: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Pki {
    ca_roots_path: Option<PathBuf>,
    ca_roots_data: Option<Base64>,
    ca_intermediates_path: Option<PathBuf>,
    ca_intermediates_data: Option<Base64>,
    pub(super) subject_email: Option<String>,
    pub(super) subject_hostname: Option<String>,
}

/// Keys or certificates, from the family of fields that can give them: `…Path`, `…Paths`, `…Data` and `…Datas`.
#[derive(Default)]
pub(super) struct Sources<'a> {
    pub(super) paths: Vec<&'a Path>,
    pub(super) inline: Vec<&'a [u8]>,
    /// How many of the fields are set.
    fields: usize,
}

impl<'a> Sources<'a> {
    fn one(path: Option<&'a PathBuf>, data: Option<&'a Base64>) -> Self {
        Self::default().and(path.map(std::slice::from_ref), data.map(std::slice::from_ref))
    }

    fn and(mut self, paths: Option<&'a [PathBuf]>, datas: Option<&'a [Base64]>) -> Self {
        self.fields += usize::from(paths.is_some()) + usize::from(datas.is_some());
        self.paths.extend(paths.into_iter().flatten().map(PathBuf::as_path));
        self.inline.extend(datas.into_iter().flatten().map(|data| data.0.as_slice()));
        self
    }

    fn is_empty_list(&self) -> bool {
        self.fields > 0 && self.paths.is_empty() && self.inline.is_empty()
    }
}

impl SignedBy {
    pub(super) fn keys(&self) -> Sources<'_> {
        Sources::one(self.key_path.as_ref(), self.key_data.as_ref()).and(self.key_paths.as_deref(), None)
    }
}

impl Fulcio {
    pub(super) fn roots(&self) -> Sources<'_> {
        Sources::one(self.ca_path.as_ref(), self.ca_data.as_ref())
    }
}

impl Pki {
    pub(super) fn roots(&self) -> Sources<'_> {
        Sources::one(self.ca_roots_path.as_ref(), self.ca_roots_data.as_ref())
    }

    pub(super) fn intermediates(&self) -> Sources<'_> {
        Sources::one(self.ca_intermediates_path.as_ref(), self.ca_intermediates_data.as_ref())
    }
}

impl SigstoreSigned {
    pub(super) fn keys(&self) -> Sources<'_> {
        Sources::one(self.key_path.as_ref(), self.key_data.as_ref())
            .and(self.key_paths.as_deref(), self.key_datas.as_deref())
    }

    pub(super) fn logs(&self) -> Sources<'_> {
        Sources::one(self.rekor_public_key_path.as_ref(), self.rekor_public_key_data.as_ref())
            .and(self.rekor_public_key_paths.as_deref(), self.rekor_public_key_datas.as_deref())
    }

    fn validate(&self) -> Result<(), String> {
        let (keys, logs) = (self.keys(), self.logs());
        let signers = keys.fields + usize::from(self.fulcio.is_some()) + usize::from(self.pki.is_some());
        ensure(signers == 1, "give exactly one of keyPath, keyPaths, keyData, keyDatas, fulcio and pki")?;
        ensure(logs.fields <= 1, "give at most one of the rekorPublicKey fields")?;
        ensure(!keys.is_empty_list() && !logs.is_empty_list(), "a list of keys is empty")?;
        if let Some(fulcio) = &self.fulcio {
            ensure(fulcio.roots().fields == 1, "fulcio needs exactly one of caPath and caData")?;
            ensure(!fulcio.oidc_issuer.is_empty() && !fulcio.subject_email.is_empty(), "a field of fulcio is empty")?;
            ensure(logs.fields == 1, "fulcio needs one of the rekorPublicKey fields")?;
        }
        if let Some(pki) = &self.pki {
            ensure(pki.roots().fields == 1, "pki needs exactly one of caRootsPath and caRootsData")?;
            ensure(pki.intermediates().fields <= 1, "give only one of caIntermediatesPath and caIntermediatesData")?;
            ensure(pki.subject_email.is_some() || pki.subject_hostname.is_some(), "pki needs a subject")?;
            ensure(logs.fields == 0, "pki takes none of the rekorPublicKey fields")?;
        }
        self.signed_identity.validate()
    }
}

impl Requirement {
    fn validate(&self) -> Result<(), String> {
        match self {
            Self::InsecureAcceptAnything {} | Self::Reject {} => Ok(()),
            Self::SignedBy(by) => {
                ensure(by.keys().fields == 1, "give exactly one of keyPath, keyPaths and keyData")?;
                by.signed_identity.validate()
            }
            Self::SigstoreSigned(signed) => signed.validate(),
            Self::SignedBaseLayer { base_layer_identity } => base_layer_identity.validate(),
        }
    }

    fn sources(&self) -> Vec<Sources<'_>> {
        match self {
            Self::SignedBy(by) => vec![by.keys()],
            Self::SigstoreSigned(signed) => {
                let pki = signed.pki.iter().flat_map(|pki| [pki.roots(), pki.intermediates()]);
                pki.chain(signed.fulcio.iter().map(Fulcio::roots)).chain([signed.keys(), signed.logs()]).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.to_owned())
}

impl Policy {
    /// What holds where there is no policy file.
    pub fn accept_anything() -> Self {
        Self { default: vec![Requirement::InsecureAcceptAnything {}], transports: BTreeMap::new() }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let policy: Self = strict::parse(text.as_bytes())?;
        for rule in policy.rules() {
            ensure(!rule.requirements.is_empty(), "the list of requirements is empty")
                .and_then(|()| rule.requirements.iter().try_for_each(Requirement::validate))
                .map_err(|cause| format!("{rule}: {cause}"))?;
        }
        // containers/image passes over a scope that covers nothing, and so admits what its author meant to keep out.
        for (scope, requirements) in policy.transports.get("docker").into_iter().flatten() {
            let restricts = requirements.iter().any(|it| !matches!(it, Requirement::InsecureAcceptAnything {}));
            if restricts && !scope.is_empty() && !is_scope(scope) {
                return Err(format!("the scope {scope:?} can match no image; {SCOPE_FORMS}"));
            }
        }
        Ok(policy)
    }

    /// The rule of the most specific scope that covers `image`.
    pub fn rule(&self, image: &Reference) -> Rule<'_> {
        let scopes = self.transports.get("docker");
        let scoped = scopes.and_then(|scopes| covering(scopes, image).next().or(scopes.get_key_value("")));
        scoped.map_or(Rule { scope: None, requirements: &self.default }, Rule::scoped)
    }

    /// The key files that the policy names.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.rules().flat_map(|rule| rule.requirements).flat_map(Requirement::sources).flat_map(|source| source.paths)
    }

    fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        self.transports.values().flatten().map(Rule::scoped).chain([Rule { scope: None, requirements: &self.default }])
    }
}

impl<'a> Rule<'a> {
    fn scoped((scope, requirements): (&'a String, &'a Vec<Requirement>)) -> Self {
        Self { scope: Some(scope), requirements }
    }

    /// Whether no signature could help, so that the registry need not be asked.
    pub fn rejects(self) -> bool {
        self.requirements.iter().any(|it| matches!(it, Requirement::Reject {} | Requirement::SignedBaseLayer { .. }))
    }

    pub fn needs_open_pgp(self) -> bool {
        self.requirements.iter().any(|it| matches!(it, Requirement::SignedBy(_)))
    }

    pub fn needs_sigstore(self) -> bool {
        self.requirements.iter().any(|it| matches!(it, Requirement::SigstoreSigned(_)))
    }
}

impl fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope {
            Some(scope) => write!(f, "the rule for {scope:?}"),
            None => f.write_str("the default rule"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_most_specific_scope_decides() {
        let scopes = ["", "*.io", "*.a.io", "b.a.io", "b.a.io/x", "b.a.io/x/y", "b.a.io/x/y:1"];
        let docker = BTreeMap::from(scopes.map(|scope| (scope, json!([{"type": "reject"}]))));
        let policy = json!({"default": [{"type": "reject"}], "transports": {"docker": docker, "dir": docker}});
        let policy = Policy::parse(&policy.to_string()).unwrap();
        let images = ["c.org/x", "a.io/x", "b.a.io:5000/x", "b.a.io/xy", "b.a.io/x/z", "b.a.io/x/y:11", "b.a.io/x/y:1"];
        assert_eq!(images.map(|image| policy.rule(&image.parse().unwrap()).scope.unwrap()), scopes);
    }

    #[test]
    fn a_malformed_policy_says_where() {
        let fault = |text: &str| Policy::parse(text).err().unwrap();
        assert!(fault(r#"{"default": [{"type": "reject"},]}"#).contains("line 1 column 33"));
        assert!(fault(r#"{"default": [], "default": []}"#).contains(r#""default" is given twice"#));
        for scope in ["a.io/", "a.io/*", "https://a.io"] {
            let reject = json!([{"type": "reject"}]);
            let policy = json!({"default": reject, "transports": {"docker": {scope: reject}}});
            assert!(fault(&policy.to_string()).starts_with(&format!("the scope {scope:?} can match no image")));
        }
        assert_eq!(fault(r#"{"default": []}"#), "the default rule: the list of requirements is empty");
        assert!(fault(r#"{"default": [{"type": "reject", "keyPath": "k"}]}"#).starts_with("default[0]: unknown field"));
    }
}
