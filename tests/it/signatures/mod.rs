//! `policy.json`, on images that cosign and skopeo have signed. skopeo's verdict is the reference.

mod chains;
mod finding;

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ratline::decide::base::limits::Limits;
use ratline::decide::check::trust::{self, Evidence, Policy, Signature, Signed};
use ratline::registry::image::{Options, Puller};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, ExtendedKeyUsagePurpose};
use rcgen::{IsCa, KeyPair, SanType, SigningKey};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::catalog_api::{all, point, shows};
use crate::rig::signing::{Cosign, Gpg, isolated, policy};
use crate::rig::{self, Cluster, Controller, Fault, Image, Layer, Proxy, Registry, Scene, block_on};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// A folder with a policy, a `registries.d` and a lookaside, and images in the shared registry.
struct Bench {
    dir: TempDir,
    registry: Registry,
}

impl Bench {
    fn new() -> Self {
        let this = Self { dir: tempfile::tempdir().unwrap(), registry: Cluster::shared().registry.clone() };
        this.configure(&format!("lookaside: file://{}", this.path("lookaside").display()));
        this
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn configure(&self, setting: &str) {
        let yaml = format!(
            "# test\ndefault-docker:\n  use-sigstore-attachments: true\ndocker:\n  {}:\n    {setting}\n",
            self.registry.address
        );
        rig::write_files(&self.path("registries.d"), &[("a.yaml".to_owned(), yaml.into())].into());
    }

    fn name(&self, image: &str) -> String {
        format!("{}/{image}", self.registry.address)
    }

    /// Pushes an image like no other as `REPOSITORY:1`, and returns its manifest.
    fn push(&self, repository: &str) -> Value {
        let manifest =
            self.registry.push_blobs(repository, &Image::default().layer(Layer::of([("manifests/a", repository)])));
        self.registry.push_manifest(&format!("{repository}:1"), &manifest);
        manifest
    }

    fn manifest(&self, repository: &str, reference: &str) -> Value {
        let url = format!("http://{}/v2/{repository}/manifests/{reference}", self.registry.address);
        serde_json::from_str(&rig::fetch(&url).unwrap().1).unwrap()
    }

    /// Stores a signature as cosign 2 does.
    fn attach(&self, repository: &str, manifest: &Value, payload: &str, annotations: Value) {
        let mut image = self.registry.push_blobs(repository, &Image::default());
        let kind = "application/vnd.dev.cosign.simplesigning.v1+json";
        image["layers"] = json!([self.registry.push_blob(repository, kind, payload.to_owned().into())]);
        image["layers"][0]["annotations"] = annotations;
        self.registry.push_manifest(&format!("{repository}:{}.sig", tag_of(manifest)), &image);
    }

    /// The payload and annotations of the signature that cosign 2 made.
    fn attachment(&self, repository: &str, manifest: &Value) -> (String, Value) {
        let layer = &self.manifest(repository, &format!("{}.sig", tag_of(manifest)))["layers"][0];
        let url = format!("http://{}/v2/{repository}/blobs/{}", self.registry.address, rig::text(&layer["digest"]));
        (rig::fetch(&url).unwrap().1, layer["annotations"].clone())
    }

    /// Stores a bundle as cosign 3 does in a registry with no referrers API.
    fn refer(&self, repository: &str, manifest: &Value, bundle: &Value) {
        let mut referrer = self.registry.push_blobs(repository, &Image::default());
        let kind = "application/vnd.dev.sigstore.bundle.v0.3+json";
        referrer["layers"] = json!([self.registry.push_blob(repository, kind, bundle.to_string().into())]);
        self.registry.push_manifest(&format!("{repository}:bundle"), &referrer);
        self.registry.push_manifest(&format!("{repository}:{}", tag_of(manifest)), &index_of(&referrer));
    }

    fn ratline(&self, policy: &str, image: &str) -> Result<(), String> {
        fs::write(self.path("policy.json"), policy).unwrap();
        let options = Options {
            plain_http: vec![image.split('/').next().unwrap().to_owned()],
            signature_policy: Some(self.path("policy.json")),
            registries_d: Some(self.path("registries.d")),
            ..Options::default()
        };
        let pulled = Puller::new(&options, Limits::DEFAULT).and_then(|puller| block_on(puller.bundle(image)));
        pulled.map(drop).map_err(|error| error.to_string())
    }

    /// `y` if both ratline and skopeo accept the image, and `-` if both refuse it.
    #[track_caller]
    fn verdict(&self, policy: &str, image: &str) -> char {
        let ours = self.ratline(policy, &self.name(image));
        let mut skopeo = isolated("skopeo", self.dir.path());
        skopeo.args([
            "--policy=policy.json",
            "--registries.d=registries.d",
            "copy",
            "--quiet",
            "--src-tls-verify=false",
        ]);
        let theirs = skopeo.arg(format!("docker://{}", self.name(image))).arg("dir:copy").output().unwrap();
        let said = String::from_utf8_lossy(&theirs.stderr);
        assert_eq!(ours.is_ok(), theirs.status.success(), "{image} under {policy}\nratline: {ours:?}\nskopeo: {said}");
        if ours.is_ok() { 'y' } else { '-' }
    }

    #[track_caller]
    fn verdicts(&self, policy: &str, images: &[&str]) -> String {
        images.iter().map(|image| self.verdict(policy, image)).collect()
    }

    #[track_caller]
    fn refuses(&self, requirement: &Value, image: &str, words: &str) {
        let message = self.ratline(&policy(&[requirement]), &self.name(image)).unwrap_err();
        assert!(message.contains(words), "{message}");
    }
}

fn digest_of(manifest: &Value) -> String {
    rig::digest(manifest.to_string().as_bytes())
}

fn tag_of(manifest: &Value) -> String {
    digest_of(manifest).replace(':', "-")
}

fn index_of(manifest: &Value) -> Value {
    let entry = json!({"mediaType": MANIFEST, "digest": digest_of(manifest), "size": manifest.to_string().len()});
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [entry]})
}

fn with(requirement: &Value, patch: Value) -> Value {
    let mut changed = requirement.clone();
    rig::merge(&mut changed, patch);
    changed
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

#[test]
fn cosign_2_signatures_get_skopeos_verdict() {
    let (bench, ours, theirs) = (Bench::new(), Cosign::generate(), Cosign::generate());
    let [good, _, both, _, moved, edited] =
        ["good", "stranger", "both", "unsigned", "moved", "edited"].map(|name| bench.push(&format!("c2/{name}")));
    ours.sign(2, &bench.name("c2/good:1"), &[]);
    theirs.sign(2, &bench.name("c2/stranger:1"), &[]);
    theirs.sign(2, &bench.name("c2/both:1"), &[]);
    ours.sign(2, &bench.name("c2/both:1"), &["--sign-container-identity", &bench.name("c2/both:1")]);
    let (payload, annotations) = bench.attachment("c2/good", &good);
    bench.attach("c2/moved", &moved, &payload, annotations.clone());
    bench.attach("c2/edited", &edited, &payload.replace(&digest_of(&good), &digest_of(&edited)), annotations);

    let by_digest = format!("c2/both@{}", digest_of(&both));
    let images = ["c2/good:1", "c2/stranger:1", "c2/both:1", &by_digest, "c2/unsigned:1", "c2/moved:1", "c2/edited:1"];
    let (key, other) = (ours.requirement(), theirs.requirement());
    let identity = |identity: Value| policy(&[&with(&key, json!({"signedIdentity": identity}))]);
    let either =
        json!({"keyPath": null, "keyDatas": ([&ours, &theirs].map(|it| encode(fs::read(it.public_key()).unwrap())))});
    let scopes = json!({bench.name("c2"): [key], bench.name("c2/unsigned"): [{"type": "insecureAcceptAnything"}], bench.name("c2/both:1"): [{"type": "reject"}]});
    for (policy, expected) in [
        (policy(&[&key]), "y-yy---"),
        (policy(&[&key, &other]), "--yy---"),
        (policy(&[&with(&key, either)]), "yyyy---"),
        (identity(json!(null)), "--yy---"),
        (identity(json!({"type": "exactRepository", "dockerRepository": bench.name("c2/good")})), "y------"),
        (json!({"default": [{"type": "reject"}], "transports": {"docker": scopes}}).to_string(), "y--yy--"),
    ] {
        assert_eq!(bench.verdicts(&policy, &images), expected, "{policy}");
    }
    let logged = with(&key, json!({"rekorPublicKeyPath": theirs.public_key()}));
    assert_eq!(bench.verdict(&policy(&[&logged]), "c2/good:1"), '-');
    bench.refuses(&key, "c2/moved:1", "the default rule requires sigstoreSigned, but a signature is for another image");
    bench.refuses(&with(&key, json!({"keyPath": "/absent"})), "c2/good:1", "/absent cannot be read");
    bench.configure("use-sigstore-attachments: false");
    assert_eq!(bench.verdict(&policy(&[&key]), "c2/good:1"), '-');
}

#[test]
fn cosign_3_bundles_verify_and_a_signature_on_the_index_counts() {
    let (bench, cosign) = (Bench::new(), Cosign::generate());
    let (key, [good, other, inner]) =
        (cosign.requirement(), ["c3/good", "c3/other", "c3/index"].map(|it| bench.push(it)));
    let accepts = |image: &str| assert_eq!(bench.ratline(&policy(&[&key]), image), Ok(()));
    cosign.sign(3, &bench.name("c3/good:1"), &[]);
    accepts(&bench.name("c3/good:1"));
    bench.refuses(&Cosign::generate().requirement(), "c3/good:1", "was not made by a trusted key");
    bench.refuses(&with(&key, json!({"signedIdentity": null})), "c3/good:1", "needs matchRepository");

    // A registry that has the referrers API has no tag for them.
    let (proxy, referrers) =
        (Proxy::to(&format!("http://{}", bench.registry.address)), bench.manifest("c3/good", &tag_of(&good)));
    let referrer = bench.manifest("c3/good", &rig::text(&referrers["manifests"][0]["digest"]));
    proxy.inject(&format!("/v2/c3/good/manifests/{}", tag_of(&good)), |_| Fault::Status(404));
    proxy.inject("/v2/c3/good/referrers/", move |_| Fault::Answer(http::Response::new(referrers.to_string().into())));
    accepts(&format!("{}/c3/good:1", proxy.address));

    let url =
        format!("http://{}/v2/c3/good/blobs/{}", bench.registry.address, rig::text(&referrer["layers"][0]["digest"]));
    bench.refer("c3/other", &other, &serde_json::from_str(&rig::fetch(&url).unwrap().1).unwrap());
    bench.refuses(&key, "c3/other:1", "is for another image");

    bench.registry.push_manifest("c3/index:all", &index_of(&inner));
    bench.refuses(&key, "c3/index:all", "no such signature was found");
    cosign.sign(2, &bench.name("c3/index:all"), &[]);
    accepts(&bench.name("c3/index:all"));
    bench.refuses(&key, "c3/index:1", "no such signature was found");
    bench.registry.push_manifest("c3/good:all", &index_of(&good));
    accepts(&bench.name("c3/good:all"));
}

#[test]
fn gpg_signatures_get_skopeos_verdict_under_every_kind_of_identity() {
    let (bench, gpg) = (Bench::new(), Gpg::start());
    let [rsa, stranger] =
        [("rsa", "rsa2048"), ("stranger", "nistp256")].map(|(name, kind)| gpg.generate(name, kind, "sign"));
    let sign = |key: &str, repository: &str, identity: &str| {
        gpg.sign(key, &bench.push(repository), identity, &bench.path("lookaside"), repository)
    };
    let good = sign(&rsa, "gpg/good", &bench.name("gpg/good:1"));
    sign(&stranger, "gpg/retagged", &bench.name("gpg/retagged:1"));
    sign(&rsa, "gpg/retagged", &bench.name("gpg/retagged:2"));
    sign(&rsa, "gpg/mirrored", "vendor.example/mirrored:1");
    fs::copy(&good, sign(&rsa, "gpg/moved", &bench.name("gpg/moved:1"))).unwrap();
    let cut = sign(&rsa, "gpg/cut", &bench.name("gpg/cut:1"));
    fs::write(&cut, &fs::read(&cut).unwrap()[..300]).unwrap();

    let key = gpg.requirement(&[&rsa]);
    let by_digest = format!("gpg/retagged@{}", digest_of(&bench.push("gpg/retagged")));
    let images = ["gpg/good:1", "gpg/retagged:1", &by_digest, "gpg/mirrored:1"];
    for (identity, expected) in [
        (json!(null), "y-y-"),
        (json!({"type": "matchExact"}), "y---"),
        (json!({"type": "matchRepository"}), "yyy-"),
        (json!({"type": "exactReference", "dockerReference": bench.name("gpg/retagged:2")}), "-yy-"),
        (json!({"type": "exactRepository", "dockerRepository": "vendor.example/mirrored"}), "---y"),
        (json!({"type": "remapIdentity", "prefix": bench.name("gpg"), "signedPrefix": "vendor.example"}), "---y"),
    ] {
        assert_eq!(
            bench.verdicts(&policy(&[&with(&key, json!({"signedIdentity": identity}))]), &images),
            expected,
            "{identity}"
        );
    }
    let all_keys = policy(&[&gpg.requirement(&[])]);
    assert_eq!(bench.verdicts(&all_keys, &["gpg/retagged:1", "gpg/moved:1", "gpg/cut:1"]), "y--");
    // This build of skopeo reads no armour.
    assert_eq!(bench.ratline(&policy(&[&gpg.requirement(&["--armor"])]), &bench.name("gpg/good:1")), Ok(()));

    let (web, lookaside) = (Proxy::to(&format!("http://{}", bench.registry.address)), bench.path("lookaside"));
    web.inject("", move |request| match fs::read(lookaside.join(request.path.trim_start_matches("/sigs/"))) {
        Ok(signature) => Fault::Answer(http::Response::new(signature.into())),
        Err(_) => Fault::Status(404),
    });
    bench.configure(&format!("sigstore: http://{}/sigs", web.address));
    assert_eq!(bench.verdicts(&policy(&[&key]), &images), "y-y-");
    gpg.revoke(&rsa);
    let revoked = gpg.requirement(&[&rsa]);
    assert_eq!(bench.verdict(&policy(&[&revoked]), "gpg/good:1"), '-');
    bench.refuses(&revoked, "gpg/good:1", "revoked");
}

#[test]
fn openpgp_keys_of_each_kind_verify_until_they_expire_and_damage_never_changes_what_is_signed() {
    let (dir, gpg, manifest) = (tempfile::tempdir().unwrap(), Gpg::start(), json!({"schemaVersion": 2}));
    let mut keys =
        Vec::from(["ed25519", "nistp256", "nistp384", "nistp521"].map(|kind| gpg.generate(kind, kind, "sign")));
    keys.push(gpg.generate("with a subkey", "ed25519", "cert"));
    gpg.run(&["--quick-add-key", &keys[4], "rsa2048", "sign"]);
    let policy = Policy::parse(&policy(&[&gpg.requirement(&[])])).unwrap();
    let now = k8s_openapi::jiff::Timestamp::now().as_second();
    let judge = |message: &[u8], digest: &Value, time: i64| {
        let (name, digest) = ("a.test/x:1".parse().unwrap(), digest_of(digest).try_into().unwrap());
        let signed = Signed { digest, signature: Signature::open_pgp(message.to_vec()) };
        let evidence = Evidence { name, digest: signed.digest.clone(), signatures: vec![signed] };
        trust::judge(policy.rule(&evidence.name), &evidence, &|path: &Path| Ok(fs::read(path).unwrap()), time)
    };
    let mut rng = fastrand::Rng::with_seed(16);
    for key in &keys {
        let message = fs::read(gpg.sign(key, &manifest, "a.test/x:1", dir.path(), "x")).unwrap();
        assert_eq!(judge(&message, &manifest, now), Ok(()));
        assert!(judge(&message, &manifest, now + 400 * 86_400).unwrap_err().ends_with("a key that has expired"));
        for _ in 0..40 {
            let mut damaged = message.clone();
            damaged[rng.usize(..message.len())] ^= 1 << rng.u8(..8);
            // Some bits are outside what is signed, so the signature may still verify, but only with its own payload.
            let refusal = judge(&damaged, &json!({}), now).unwrap_err();
            assert!(!refusal.contains("another image") || refusal.ends_with(&digest_of(&manifest)), "{refusal}");
        }
    }
}

/// A Fulcio and a Rekor of the test's own.
struct Sigstore {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
    log: KeyPair,
}

/// Noon on 1 January 2020. The certificates are valid for that day only.
const SIGNED_AT: i64 = 1_577_880_000;

impl Sigstore {
    fn new() -> Self {
        let authority = |name: &str| {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let root = CertifiedIssuer::self_signed(authority("root"), new_key()).unwrap();
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let intermediate = CertifiedIssuer::signed_by(authority("intermediate"), key, &root).unwrap();
        Self { root, intermediate, log: new_key() }
    }

    fn issue(&self, email: &str, issuer: &str, last_year: i32) -> (KeyPair, rcgen::Certificate) {
        let (key, mut params) = (new_key(), CertificateParams::default());
        (params.not_before, params.not_after) =
            (rcgen::date_time_ymd(2020, 1, 1), rcgen::date_time_ymd(last_year, 1, 2));
        params.distinguished_name = rcgen::DistinguishedName::new();
        params.subject_alt_names = vec![SanType::Rfc822Name(email.try_into().unwrap())];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        let text = [&[0x0c, issuer.len() as u8], issuer.as_bytes()].concat();
        params.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, 8], text)];
        let certificate = params.signed_by(&key, &self.intermediate).unwrap();
        (key, certificate)
    }

    /// An entry, and the log's signature of it.
    fn record(&self, kind: &str, spec: Value, time: i64) -> (Value, String) {
        let body = encode(json!({"apiVersion": "0.0.1", "kind": kind, "spec": spec}).to_string());
        let entry = json!({"body": body, "integratedTime": time, "logID": "c0ffee", "logIndex": 7});
        let signature = encode(self.log.sign(entry.to_string().as_bytes()).unwrap());
        (entry, signature)
    }

    /// The annotations of a signature on `payload`, logged by `log` at `time`.
    fn sign(&self, (key, leaf): &(KeyPair, rcgen::Certificate), payload: &str, log: &Self, time: i64) -> Value {
        let signature = encode(key.sign(payload.as_bytes()).unwrap());
        let spec = json!({
            "data": {"hash": hash_of(payload)},
            "signature": {"content": signature, "publicKey": {"content": encode(leaf.pem())}},
        });
        let (entry, promise) = log.record("hashedrekord", spec, time);
        json!({
            "dev.cosignproject.cosign/signature": signature,
            "dev.sigstore.cosign/certificate": leaf.pem(),
            "dev.sigstore.cosign/chain": self.intermediate.pem() + &self.root.pem(),
            "dev.sigstore.cosign/bundle": json!({"SignedEntryTimestamp": promise, "Payload": entry}).to_string(),
        })
    }

    fn requirement(&self) -> Value {
        let roots = encode(self.root.pem() + &self.intermediate.pem());
        json!({
            "type": "sigstoreSigned", "signedIdentity": {"type": "matchRepository"},
            "fulcio": {"caData": roots, "oidcIssuer": "https://login.test", "subjectEmail": "ci@a.test"},
            "rekorPublicKeyData": encode(self.log.public_key_pem()),
        })
    }
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn hash_of(payload: &str) -> Value {
    json!({"algorithm": "sha256", "value": rig::digest(payload.as_bytes())[7..]})
}

#[test]
fn keyless_signatures_get_skopeos_verdict() {
    let (bench, ours, theirs) = (Bench::new(), Sigstore::new(), Sigstore::new());
    let attach = |name: &str, sign: &dyn Fn(&str) -> Value| {
        let repository = format!("keyless/{name}");
        let manifest = bench.push(&repository);
        let critical = json!({
            "type": "cosign container image signature", "identity": {"docker-reference": bench.name(&repository)},
            "image": {"docker-manifest-digest": digest_of(&manifest)},
        });
        let payload = json!({"critical": critical, "optional": null}).to_string();
        bench.attach(&repository, &manifest, &payload, sign(&payload));
        format!("{repository}:1")
    };
    let issue = |by: &Sigstore, email, issuer| by.issue(email, issuer, 2020);
    let signer = issue(&ours, "ci@a.test", "https://login.test");
    let good = |payload: &str| ours.sign(&signer, payload, &ours, SIGNED_AT);
    let proof = "dev.sigstore.cosign/bundle";
    let images = [
        attach("good", &good),
        attach("email", &|it| ours.sign(&issue(&ours, "eve@a.test", "https://login.test"), it, &ours, SIGNED_AT)),
        attach("issuer", &|it| ours.sign(&issue(&ours, "ci@a.test", "https://other.test"), it, &ours, SIGNED_AT)),
        attach("ca", &|it| theirs.sign(&issue(&theirs, "ci@a.test", "https://login.test"), it, &ours, SIGNED_AT)),
        attach("log", &|it| ours.sign(&signer, it, &theirs, SIGNED_AT)),
        attach("late", &|it| ours.sign(&signer, it, &ours, SIGNED_AT + 86_400)),
        attach("unlogged", &|it| with(&good(it), json!({proof: null}))),
        attach("borrowed", &|it| with(&good(it), json!({proof: good("another payload")[proof]}))),
        attach("lasting", &|it| ours.sign(&ours.issue("ci@a.test", "x", 2200), it, &theirs, 0)),
    ];
    let (images, requirement) = (images.each_ref().map(String::as_str), ours.requirement());
    let only_root = with(&requirement, json!({"fulcio": {"caData": encode(ours.root.pem())}}));
    assert_eq!(bench.verdicts(&policy(&[&only_root]), &images), "y--------");
    let pki = json!({"fulcio": null, "rekorPublicKeyData": null, "pki": {"caRootsData": encode(ours.root.pem()), "subjectEmail": "ci@a.test"}});
    assert_eq!(bench.verdicts(&policy(&[&with(&requirement, pki)]), &[images[0], images[8]]), "-y");

    // The same as a bundle, which skopeo does not read.
    let manifest = bench.push("keyless/bundle");
    let refer = |predicate: &str, time: i64| {
        let subject = json!({"digest": {"sha256": digest_of(&manifest)[7..]}});
        let payload = json!({"subject": [subject], "predicateType": predicate}).to_string();
        let message = format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len());
        let signature = encode(signer.0.sign(message.as_bytes()).unwrap());
        let signatures = json!([{"signature": signature, "verifier": encode(signer.1.pem())}]);
        let (entry, promise) =
            ours.record("dsse", json!({"payloadHash": hash_of(&payload), "signatures": signatures}), time);
        let entry = json!({
            "logIndex": "7", "logId": {"keyId": encode([0xc0, 0xff, 0xee])}, "integratedTime": time.to_string(),
            "inclusionPromise": {"signedEntryTimestamp": promise}, "canonicalizedBody": entry["body"],
        });
        bench.refer("keyless/bundle", &manifest, &json!({
            "verificationMaterial": {"certificate": {"rawBytes": encode(signer.1.der())}, "tlogEntries": [entry]},
            "dsseEnvelope": {"payload": encode(payload), "payloadType": "application/vnd.in-toto+json", "signatures": [{"sig": signature}]},
        }));
    };
    refer("https://sigstore.dev/cosign/sign/v1", SIGNED_AT);
    assert_eq!(bench.ratline(&policy(&[&requirement]), &bench.name("keyless/bundle:1")), Ok(()));
    bench.refuses(&theirs.requirement(), "keyless/bundle:1", "a Rekor proof that no trusted log made");
    refer("https://sigstore.dev/cosign/sign/v1", SIGNED_AT + 86_400);
    bench.refuses(&requirement, "keyless/bundle:1", "a certificate that had expired");
    refer("https://slsa.dev/provenance/v1", SIGNED_AT);
    bench.refuses(&requirement, "keyless/bundle:1", "is an attestation");
}

#[test]
fn a_policy_is_malformed_exactly_when_skopeo_says_so() {
    let bench = Bench::new();
    bench.push("form/any");
    let accept = r#"[{"type": "insecureAcceptAnything"}]"#;
    let beside =
        |rule: &str| format!(r#"{{"default": {accept}, "transports": {{"docker": {{"other.test": [{rule}]}}}}}}"#);
    let by_key = |more: &str| beside(&format!(r#"{{"type": "sigstoreSigned", "keyPath": "/absent"{more}}}"#));
    let sound = [by_key(""), beside(r#"{"type": "signedBy", "keyType": "X509Certificates", "keyData": "AA=="}"#)];
    let malformed = [
        format!(r#"{{"default": {accept},}}"#),
        format!(r#"{{"default": {accept}, "default": {accept}}}"#),
        format!(r#"{{"default": {accept}, "transport": {{}}}}"#),
        format!(r#"{{"transports": {{"docker": {{"": {accept}}}}}}}"#),
        String::new(),
        beside(""),
        beside(r#"{"type": "sigstoresigned"}"#),
        beside(r#"{"type": "reject", "keyPath": "/k"}"#),
        beside(r#"{"type": "signedBy", "keyPath": "/k"}"#),
        beside(r#"{"type": "sigstoreSigned", "fulcio": {"caPath": "/c", "oidcIssuer": "i", "subjectEmail": "e"}}"#),
        by_key(r#", "keyData": "AA==""#),
        by_key(r#", "rekorPublicKeyPaths": []"#),
        by_key(r#", "signedIdentity": {"type": "exactReference", "dockerReference": "a.test/x"}"#),
        by_key(r#", "signedIdentity": {"type": "remapIdentity", "prefix": "a.test/x:1", "signedPrefix": "b.test"}"#),
    ];
    for policy in &sound {
        assert_eq!(bench.verdict(policy, "form/any:1"), 'y', "{policy}");
    }
    assert_eq!(bench.ratline(&format!("\u{feff}{}\r\n", sound[0]), &bench.name("form/any:1")), Ok(()));
    for policy in &malformed {
        assert_eq!(bench.verdict(policy, "form/any:1"), '-', "{policy}");
    }
    let run = rig::ratline().arg("run").arg("--signature-policy").arg(bench.path("policy.json")).output().unwrap();
    let said = String::from_utf8_lossy(&run.stderr);
    assert!(!run.status.success() && said.contains("policy.json: the signature policy is malformed"), "{said}");
}

#[test]
fn the_controller_uses_only_what_the_policy_admits_now() {
    let (cluster, cosign, dir) = (Cluster::private(), Cosign::generate(), tempfile::tempdir().unwrap());
    let (scene, file) = (Scene::on(&cluster), dir.path().join("policy.json"));
    let (prefix, package) = (scene.image_prefix(), scene.name.clone());
    let require = |requirement: &Value| {
        let policy = json!({"default": [{"type": "reject"}], "transports": {"docker": {&prefix: [requirement]}}});
        fs::write(file.with_extension("new"), policy.to_string()).unwrap();
        fs::rename(file.with_extension("new"), &file).unwrap();
    };
    // Signed in the registry itself, under the name that it has behind the proxy.
    let sign = |pulled_as: &str, version: u8| {
        let direct = pulled_as.replace(&cluster.registry_proxy.address, &cluster.registry.address);
        let identity = format!("--sign-container-identity={pulled_as}");
        cosign.sign(version, &direct, Vec::from_iter((version == 2).then_some(identity.as_str())).as_slice());
    };
    let bundle = |version: &str| format!("{prefix}/{package}-bundle:v{version}");
    let rule = format!("the rule for {prefix:?} requires sigstoreSigned");
    require(&json!({"type": "insecureAcceptAnything"}));
    let controller = Controller::on(&cluster).args(["--signature-policy".as_ref(), file.as_os_str()]).start();
    let scene = scene.under(&controller);
    let api = json!({"group": "awaited.example.com", "version": "v1", "kind": "Widget"});
    let waiting = scene.bundle("1.1.0").replaces("1.0.0").property("olm.gvk.required", api);
    let first = scene.push([scene.bundle("1.0.0"), waiting]);
    point(&scene, &first);
    let extension = scene.install_at("1.0.0");

    // A stricter policy applies to what is loaded, and to what is in the cache.
    require(&cosign.requirement());
    for restart in [false, true] {
        if restart {
            controller.restart();
        }
        shows(&scene, "Progressing", "True/Retrying", &rule);
        shows(&scene, "Serving", "False/Unavailable", "");
        assert_ne!(all(&scene).0, 200);
    }
    scene.delete("Deployment", &scene.within(&scene.name));
    rig::until("repair from the stored bundle", || scene.deployment().is_some());
    sign(&first, 2);
    scene.serves(&scene.name, &first);

    extension.pin("1.1.0");
    let refusal = extension.says("Progressing", &rule).message;
    assert!(refusal.contains(&bundle("1.1.0")) && scene.deployed().unwrap() == "1.0.0", "{refusal}");
    sign(&bundle("1.1.0"), 3);

    // It also applies to a bundle that is pulled already, and waits for something else.
    extension.says("Progressing", "awaited.example.com");
    let scopes = json!({bundle("1.1.0"): [{"type": "reject"}]});
    fs::write(&file, json!({"default": [cosign.requirement()], "transports": {"docker": scopes}}).to_string()).unwrap();
    extension.says("Progressing", "rejects it");
    require(&cosign.requirement());
    scene.define(&rig::Bundle::sample("awaited", "1.0.0").crd);
    extension.reaches("1.1.0");

    // The old content serves on, even through a restart with no registry.
    let (served, second) = (all(&scene), scene.push(scene.chain(&["1.0.0", "1.1.0", "1.2.0"])));
    point(&scene, &second);
    shows(&scene, "Progressing", "True/Retrying", &second);
    scene.registry_down();
    controller.restart();
    assert!(served.0 == 200 && all(&scene) == served);
}
