//! Trusted keys. A subkey counts only if its primary key has bound it, and either may have expired or been revoked.

use super::packet::{self, Input, Packet};
use super::signature::Signature;
use crate::decide::check::trust::key::{Curve, Hash, PublicKey, UNTRUSTED};

/// The object identifier 1.3.6.1.4.1.11591.15.1.
const ED25519: &[u8] = &[0x2b, 6, 1, 4, 1, 0xda, 0x47, 15, 1];

const BINARY_DOCUMENT: u8 = 0x00;
const KEY_REVOCATION: u8 = 0x20;
const SUBKEY_REVOCATION: u8 = 0x28;

pub struct Keyring(Vec<Key>);

struct Key {
    public: PublicKey,
    signs: bool,
    /// In Unix seconds.
    expires: i64,
    revoked: bool,
}

impl Keyring {
    /// `None` unless the file holds a key that can be used.
    pub fn read(file: &[u8]) -> Option<Self> {
        let packets = packet::of_key_file(file)?;
        let certificates = packets.chunk_by(|_, next| next.tag != packet::PUBLIC_KEY);
        let keys = Vec::from_iter(certificates.filter_map(keys_of).flatten());
        (!keys.is_empty()).then_some(Self(keys))
    }

    pub fn join(keyrings: Vec<Self>) -> Self {
        Self(keyrings.into_iter().flat_map(|keyring| keyring.0).collect())
    }

    /// The content of a signed message, if one of the keys signed it and both are good at `now`.
    pub fn verify(&self, message: &[u8], now: i64) -> Result<Vec<u8>, String> {
        let (content, signature) = signed_content(message).ok_or("is not a signed OpenPGP message that can be read")?;
        // A key may be in the keyring twice, and only one copy revoked.
        let signers = Vec::from_iter(self.0.iter().filter(|key| key.signs && signature.is_by(&key.public, &content)));
        let refusal = if signers.is_empty() {
            UNTRUSTED
        } else if signature.hash == Hash::Sha1 {
            "uses SHA-1"
        } else if signers.iter().any(|key| key.revoked) {
            "was made by a key that is revoked"
        } else if signers.iter().all(|key| key.expires <= now) {
            "was made by a key that has expired"
        } else if end(signature.created, signature.lifetime) <= now {
            "has expired"
        } else {
            return Ok(content);
        };
        Err(refusal.to_owned())
    }
}

fn end(start: i64, lifetime: i64) -> i64 {
    if lifetime == 0 { i64::MAX } else { start + lifetime }
}

/// A message must be exactly one document with one signature, so that nothing unsigned can ride along.
fn signed_content(message: &[u8]) -> Option<(Vec<u8>, Signature)> {
    let packets = packet::of_message(message)?;
    let (literal, signature) = match Vec::from_iter(packets.iter().map(|packet| packet.tag))[..] {
        [packet::ONE_PASS_SIGNATURE, packet::LITERAL, packet::SIGNATURE] => (&packets[1], &packets[2]),
        [packet::SIGNATURE, packet::LITERAL] => (&packets[1], &packets[0]),
        _ => return None,
    };
    // A format, a file name and a date come before the content.
    let mut input = Input(&literal.body);
    input.byte()?;
    input.counted(1)?;
    input.take(4)?;
    Some((input.0.to_vec(), Signature::read(&signature.body).filter(|signature| signature.class == BINARY_DOCUMENT)?))
}

/// The keys of one certificate: a primary key, then its user IDs and subkeys, each followed by its signatures.
fn keys_of(certificate: &[Packet]) -> Option<Vec<Key>> {
    let first = certificate.first().filter(|first| first.tag == packet::PUBLIC_KEY)?;
    let (primary, created) = public_key(&first.body)?;
    let (mut own, mut subkeys) = (Vec::new(), Vec::new());
    for part in certificate.chunk_by(|_, next| !matches!(next.tag, packet::USER_ID | packet::PUBLIC_SUBKEY)) {
        let (subject, signatures) = part.split_first()?;
        let data =
            if subject.tag == packet::PUBLIC_KEY { framed(first) } else { [first, subject].map(framed).concat() };
        let signatures = signatures.iter().filter(|packet| packet.tag == packet::SIGNATURE);
        let signatures = signatures.filter_map(|packet| Signature::read(&packet.body));
        // A revocation of the whole key covers the key alone, wherever in the file it was appended.
        let (revocations, others): (Vec<_>, Vec<_>) = signatures.partition(|it| it.class == KEY_REVOCATION);
        own.extend(revocations.into_iter().filter(|signature| signature.is_by(&primary, &framed(first))));
        let verified = others.into_iter().filter(|signature| signature.is_by(&primary, &data));
        if subject.tag == packet::PUBLIC_SUBKEY {
            subkeys.extend(public_key(&subject.body).and_then(|(key, created)| bind(key, created, verified.collect())));
        } else {
            own.extend(verified);
        }
    }
    let primary = bind(primary, created, own)?;
    for subkey in &mut subkeys {
        subkey.expires = subkey.expires.min(primary.expires);
        subkey.revoked |= primary.revoked;
    }
    subkeys.push(primary);
    Some(subkeys)
}

/// A key as the newest of its primary key's signatures describes it. `None` if there is none.
fn bind(public: PublicKey, created: i64, signatures: Vec<Signature>) -> Option<Key> {
    let revoked = signatures.iter().any(|signature| matches!(signature.class, KEY_REVOCATION | SUBKEY_REVOCATION));
    // Certifications of a user ID and subkey bindings carry the key's terms.
    let bindings = signatures.into_iter().filter(|signature| matches!(signature.class, 0x10..=0x13 | 0x18));
    let newest = bindings.max_by_key(|signature| signature.created)?;
    Some(Key { public, signs: newest.key_signs, expires: end(created, newest.key_lifetime), revoked })
}

/// A key or a user ID as a signature covers it.
fn framed(packet: &Packet) -> Vec<u8> {
    let length = (packet.body.len() as u32).to_be_bytes();
    let (mark, length) = if packet.tag == packet::USER_ID { (0xb4, &length[..]) } else { (0x99, &length[2..]) };
    [&[mark], length, &packet.body].concat()
}

/// The key in a key packet, and when it was made.
fn public_key(body: &[u8]) -> Option<(PublicKey, i64)> {
    let mut input = Input(body);
    input.byte().filter(|version| *version == 4)?;
    let created = input.number(4)?.into();
    let key = match input.byte()? {
        1 | 3 => PublicKey::rsa(input.integer()?, input.integer()?),
        19 => PublicKey::Ecdsa(Curve::named(input.counted(1)?)?, input.integer()?.to_vec()),
        22 if input.counted(1)? == ED25519 => PublicKey::Ed25519(input.integer()?.strip_prefix(&[0x40])?.to_vec()),
        _ => return None,
    };
    Some((key, created))
}
