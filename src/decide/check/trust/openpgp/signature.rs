//! A signature packet, on a document or on a key.

use aws_lc_rs::digest;

use super::packet::Input;
use crate::decide::check::trust::key::{Hash, PublicKey};

pub(super) struct Signature {
    pub(super) class: u8,
    pub(super) hash: Hash,
    /// In Unix seconds.
    pub(super) created: i64,
    /// Seconds after which the signature expires, or zero.
    pub(super) lifetime: i64,
    /// Seconds after its own creation at which the signed key expires, or zero.
    pub(super) key_lifetime: i64,
    /// False if the signed key is marked as not for signing data.
    pub(super) key_signs: bool,
    /// What is hashed after the signed data.
    trailer: Vec<u8>,
    /// The integers that are the signature itself.
    value: Vec<u8>,
}

impl Signature {
    pub(super) fn read(body: &[u8]) -> Option<Self> {
        let mut input = Input(body);
        let (class, hash, created, subpackets, trailer) = match input.byte()? {
            3 => {
                let trailer = input.counted(1).filter(|hashed| hashed.len() == 5)?;
                // The key's ID and its algorithm come before the hash.
                let hash = *input.take(10)?.last()?;
                (trailer[0], hash, Input(&trailer[1..]).number(4)?, &[][..], trailer.to_vec())
            }
            4 => {
                let &[class, _, hash] = input.take(3)? else { return None };
                let subpackets = input.counted(2)?;
                let hashed = &body[..body.len() - input.0.len()];
                input.counted(2)?;
                (class, hash, 0, subpackets, [hashed, &[4, 0xff], &(hashed.len() as u32).to_be_bytes()].concat())
            }
            _ => return None,
        };
        let hash = match hash {
            2 => Hash::Sha1,
            8 => Hash::Sha256,
            9 => Hash::Sha384,
            10 => Hash::Sha512,
            _ => return None,
        };
        // Two bytes of the digest come first, as a quick check that is not needed here.
        let value = input.0.get(2..)?.to_vec();
        let created = created.into();
        Self { class, hash, created, lifetime: 0, key_lifetime: 0, key_signs: true, trailer, value }.with(subpackets)
    }

    /// Applies the subpackets that the signature covers. One that is marked critical must be understood.
    fn with(mut self, subpackets: &[u8]) -> Option<Self> {
        let mut input = Input(subpackets);
        while !input.0.is_empty() {
            let (kind, value) = input.sized()?.split_first()?;
            let seconds = || Input(value).number(4).map(i64::from);
            match kind & 0x7f {
                2 => self.created = seconds()?,
                3 => self.lifetime = seconds()?,
                9 => self.key_lifetime = seconds()?,
                27 => self.key_signs = value.first().is_some_and(|flags| flags & 2 != 0),
                // Who signed, what they prefer and why they revoked change nothing here.
                11 | 16 | 21..=23 | 25 | 28..=30 | 32 | 33 => {}
                _ if kind & 0x80 != 0 => return None,
                _ => {}
            }
        }
        Some(self)
    }

    pub(super) fn is_by(&self, key: &PublicKey, data: &[u8]) -> bool {
        let message = [data, &self.trailer].concat();
        let Some(value) = self.value_for(key) else { return false };
        if !matches!(key, PublicKey::Ed25519(_)) {
            return key.verifies(self.hash, &message, &value);
        }
        // OpenPGP gives Ed25519 the digest to sign, not the message.
        let algorithm = match self.hash {
            Hash::Sha1 => return false,
            Hash::Sha256 => &digest::SHA256,
            Hash::Sha384 => &digest::SHA384,
            Hash::Sha512 => &digest::SHA512,
        };
        key.verifies(self.hash, digest::digest(algorithm, &message).as_ref(), &value)
    }

    /// The signature in the form that `key` verifies.
    fn value_for(&self, key: &PublicKey) -> Option<Vec<u8>> {
        let mut input = Input(&self.value);
        let padded = |number: &[u8], width: usize| Some([&vec![0; width.checked_sub(number.len())?], number].concat());
        match key {
            PublicKey::Rsa { modulus, .. } => padded(input.integer()?, modulus.len()),
            PublicKey::Ed25519(_) => Some([padded(input.integer()?, 32)?, padded(input.integer()?, 32)?].concat()),
            PublicKey::Ecdsa(..) => {
                let integer =
                    |number: &[u8]| der(2, &padded(number, number.len() + usize::from(*number.first()? >> 7))?);
                der(0x30, &[integer(input.integer()?)?, integer(input.integer()?)?].concat())
            }
        }
    }
}

/// An ASN.1 value of under 256 bytes.
fn der(tag: u8, content: &[u8]) -> Option<Vec<u8>> {
    let length = u8::try_from(content.len()).ok()?;
    let header: &[u8] = if length < 0x80 { &[tag, length] } else { &[tag, 0x81, length] };
    Some([header, content].concat())
}
