//! Certificate chains and kinds of key, beside skopeo.

use rcgen::ExtendedKeyUsagePurpose::{Any, CodeSigning, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType, IsCa, KeyUsagePurpose};
use rcgen::{KeyPair, SanType, SigningKey};
use serde_json::{Value, json};

use super::{Bench, digest_of, encode, new_key};
use crate::rig::signing::{Cosign, policy};

/// What to make of a sound root, intermediate and leaf.
type Edit = fn(&mut [CertificateParams; 3]);

#[test]
fn a_chain_gets_skopeos_verdict() {
    let bench = Bench::new();
    let manifest = bench.push("chains/a");
    let payload = payload(&bench, "chains/a", &manifest);
    // The trusted certificate and those that come with the signature are given by their place in the chain.
    let verdict = |edit: Edit, trusted: usize, offered: &[usize]| {
        let mut chain = ["root", "intermediate", "leaf"].map(|name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = if name == "leaf" { IsCa::ExplicitNoCa } else { IsCa::Ca(BasicConstraints::Unconstrained) };
            params
        });
        chain[2].subject_alt_names = vec![SanType::Rfc822Name("ci@a.test".try_into().unwrap())];
        chain[2].extended_key_usages = vec![CodeSigning];
        edit(&mut chain);
        let [root, intermediate, leaf] = chain;
        let root = CertifiedIssuer::self_signed(root, new_key()).unwrap();
        let intermediate = CertifiedIssuer::signed_by(intermediate, new_key(), &root).unwrap();
        let key = new_key();
        let pems = [root.pem(), intermediate.pem(), leaf.signed_by(&key, &intermediate).unwrap().pem()];
        let annotations = json!({
            "dev.cosignproject.cosign/signature": encode(key.sign(payload.as_bytes()).unwrap()),
            "dev.sigstore.cosign/certificate": pems[2],
            "dev.sigstore.cosign/chain": String::from_iter(offered.iter().map(|place| pems[*place].as_str())),
        });
        bench.attach("chains/a", &manifest, &payload, annotations);
        let pki = json!({"caRootsData": encode(&pems[trusted]), "subjectEmail": "ci@a.test"});
        let rule = json!({"type": "sigstoreSigned", "pki": pki, "signedIdentity": {"type": "matchRepository"}});
        bench.verdict(&policy(&[&rule]), "chains/a:1")
    };
    let cases: [(&str, Edit, char); 16] = [
        ("sound", |_| {}, 'y'),
        ("expired root", |it| it[0].not_after = rcgen::date_time_ymd(2020, 1, 1), '-'),
        ("future root", |it| it[0].not_before = rcgen::date_time_ymd(3000, 1, 1), '-'),
        ("root for TLS", |it| it[0].extended_key_usages = vec![ServerAuth], '-'),
        ("root that is no CA", |it| it[0].is_ca = IsCa::ExplicitNoCa, '-'),
        ("root with no constraints", |it| it[0].is_ca = IsCa::NoCa, '-'),
        ("root that may not sign", |it| it[0].key_usages = vec![KeyUsagePurpose::CrlSign], '-'),
        ("root for leaves only", |it| it[0].is_ca = IsCa::Ca(BasicConstraints::Constrained(0)), '-'),
        ("root for one CA", |it| it[0].is_ca = IsCa::Ca(BasicConstraints::Constrained(1)), 'y'),
        ("root with an unknown demand", |it| it[0].custom_extensions = vec![unknown_demand()], '-'),
        ("issuer that may not sign", |it| it[1].key_usages = vec![KeyUsagePurpose::DigitalSignature], '-'),
        ("issuer that may", |it| it[1].key_usages = vec![KeyUsagePurpose::KeyCertSign], 'y'),
        ("issuer for TLS", |it| it[1].extended_key_usages = vec![ServerAuth], '-'),
        ("expired issuer", |it| it[1].not_after = rcgen::date_time_ymd(2020, 1, 1), '-'),
        ("leaf for TLS", |it| it[2].extended_key_usages = vec![ServerAuth], '-'),
        ("all for anything", |it| it.iter_mut().for_each(|params| params.extended_key_usages = vec![Any]), 'y'),
    ];
    for (name, edit, expected) in cases {
        assert_eq!(verdict(edit, 0, &[1, 0]), expected, "{name}");
    }
    assert_eq!([verdict(|_| {}, 1, &[]), verdict(|_| {}, 2, &[]), verdict(|_| {}, 0, &[1])], ['y', 'y', '-']);
}

fn payload(bench: &Bench, repository: &str, manifest: &Value) -> String {
    let critical = json!({
        "type": "cosign container image signature", "identity": {"docker-reference": bench.name(repository)},
        "image": {"docker-manifest-digest": digest_of(manifest)},
    });
    json!({"critical": critical, "optional": null}).to_string()
}

fn unknown_demand() -> CustomExtension {
    let mut extension = CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32473, 1], vec![5, 0]);
    extension.set_criticality(true);
    extension
}

#[test]
fn ed25519_and_rsa_keys_of_cosign_get_skopeos_verdict() {
    let bench = Bench::new();
    let verdicts = ["ed25519", "rsa"].map(|algorithm| {
        let cosign = Cosign::import(algorithm);
        let rule = policy(&[&cosign.requirement()]);
        let [attached, bundled] = [2, 3].map(|version| {
            let repository = format!("kinds/{algorithm}-{version}");
            bench.push(&repository);
            cosign.sign(version, &bench.name(&format!("{repository}:1")), &[]);
            format!("{repository}:1")
        });
        // skopeo reads no bundles.
        (
            bench.verdict(&rule, &attached),
            bench.ratline(&rule, &bench.name(&bundled)).map_err(|it| it.contains("use an ECDSA")),
        )
    });
    assert_eq!(verdicts, [('-', Err(true)), ('y', Ok(()))]);

    // A plain Ed25519 signature, which other tools make, does verify.
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let manifest = bench.push("kinds/plain");
    let payload = payload(&bench, "kinds/plain", &manifest);
    let signature = encode(key.sign(payload.as_bytes()).unwrap());
    bench.attach("kinds/plain", &manifest, &payload, json!({"dev.cosignproject.cosign/signature": signature}));
    let rule = json!({"type": "sigstoreSigned", "keyData": encode(key.public_key_pem()), "signedIdentity": {"type": "matchRepository"}});
    assert_eq!(bench.verdict(&policy(&[&rule]), "kinds/plain:1"), 'y');
}
