//! Applies the policy to an image: fetches the kinds of signature that its rule asks for, and has them judged.

use std::path::{Path, PathBuf};

use k8s_openapi::jiff::Timestamp;

use super::error::{Error, Fault};
use super::lookaside::Stores;
use super::manifest::{Descriptor, Manifest};
use super::options::Options;
use super::session::Session;
use super::signatures::{self, Attached, Gaps};
use crate::decide::base::reference::{Digest, Reference};
use crate::decide::check::trust::{self, Evidence, Policy, Signature, Signed};

/// The policy as it is now, for one image.
pub(super) struct Admission {
    name: Reference,
    path: PathBuf,
    policy: Policy,
    stores: Stores,
}

impl Admission {
    /// Fails if the image is rejected whatever its signatures.
    pub(super) fn new(options: &Options, name: &Reference) -> Result<Self, Error> {
        let (path, policy) = options.policy()?;
        let mut this = Self { name: name.clone(), path, policy, stores: Stores::default() };
        let rule = this.policy.rule(name);
        if rule.rejects() {
            return Err(Error::Rejected { reference: name.to_string(), rule: rule.to_string(), path: this.path });
        }
        if this.needs_signatures() {
            this.stores = options.stores()?;
        }
        Ok(this)
    }

    pub(super) fn needs_signatures(&self) -> bool {
        let rule = self.policy.rule(&self.name);
        rule.needs_open_pgp() || rule.needs_sigstore()
    }

    pub(super) fn judge(&self, evidence: &Evidence) -> Result<(), Fault> {
        let read = |path: &Path| std::fs::read(path).map_err(|error| error.to_string());
        trust::judge(self.policy.rule(&self.name), evidence, &read, Timestamp::now().as_second())
            .map_err(|cause| Fault::Untrusted { path: self.path.clone(), cause })
    }

    /// Admits the image `digest`, for which a signature on any of `signable` counts. They are fetched one by one until
    /// the rule is met.
    pub(super) async fn admit(
        &self,
        session: &Session,
        digest: &Digest,
        signable: &[Digest],
    ) -> Result<Evidence, Fault> {
        let mut evidence = Evidence { name: self.name.clone(), digest: digest.clone(), signatures: Vec::new() };
        let mut verdict = self.judge(&evidence);
        let mut gaps = Gaps::default();
        for digest in signable {
            if verdict.is_ok() {
                break;
            }
            let found = self.fetch(session, digest, &mut gaps).await;
            evidence.signatures.extend(found.into_iter().map(|signature| Signed { digest: digest.clone(), signature }));
            verdict = self.judge(&evidence);
        }
        verdict.map(|()| evidence).map_err(|refusal| gaps.explain(refusal))
    }

    /// Admits every platform of an image, each on its own signatures and those of the indexes that lead to it. Each of
    /// the `manifests` comes before any index that lists it.
    pub(super) fn judge_all(&self, manifests: &[&Manifest], signatures: &[Signed]) -> Result<(), Fault> {
        for platform in manifests.iter().filter(|manifest| manifest.entries.as_ref().is_none_or(Vec::is_empty)) {
            let mut signable = vec![&platform.digest];
            for index in manifests {
                if index.entries.iter().flatten().any(|entry| signable.contains(&&entry.digest)) {
                    signable.push(&index.digest);
                }
            }
            let signatures = signatures.iter().filter(|signed| signable.contains(&&signed.digest)).cloned().collect();
            let digest = &platform.digest;
            match self.judge(&Evidence { name: self.name.clone(), digest: digest.clone(), signatures }) {
                Err(Fault::Untrusted { path, cause }) if manifests.len() > 1 => {
                    return Err(Fault::Untrusted { path, cause: format!("for its platform {digest}, {cause}") });
                }
                verdict => verdict?,
            }
        }
        Ok(())
    }

    async fn fetch(&self, session: &Session, digest: &Digest, gaps: &mut Gaps) -> Vec<Signature> {
        let rule = self.policy.rule(&self.name);
        let mut found = Vec::new();
        if rule.needs_sigstore() && self.stores.uses_attachments(&session.reference) {
            let read = async |layer: &Descriptor| layer.read(session).await;
            found = Attached::find(session, digest, gaps).await.read(read, gaps).await;
        }
        if rule.needs_open_pgp() {
            let messages = signatures::in_lookaside(session, &self.stores, &self.name, digest, gaps).await;
            found.extend(messages.into_iter().map(Signature::open_pgp));
        }
        found
    }
}
