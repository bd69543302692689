//! Packets and ASCII armour. Each function gives `None` for input that is cut short or malformed.

use std::io::Read;

use flate2::bufread::{DeflateDecoder, ZlibDecoder};

use crate::decide::check::trust::strict::Base64;

pub(super) const SIGNATURE: u8 = 2;
pub(super) const ONE_PASS_SIGNATURE: u8 = 4;
pub(super) const PUBLIC_KEY: u8 = 6;
const COMPRESSED: u8 = 8;
pub(super) const LITERAL: u8 = 11;
pub(super) const USER_ID: u8 = 13;
pub(super) const PUBLIC_SUBKEY: u8 = 14;

/// An image's signature inflates to about a kilobyte.
const MAX_INFLATED_BYTES: u64 = 1 << 20;

pub(super) struct Packet {
    pub(super) tag: u8,
    pub(super) body: Vec<u8>,
}

/// The bytes that are still to be read.
pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A big-endian number of at most four bytes.
    pub(super) fn number(&mut self, bytes: usize) -> Option<u32> {
        Some(self.take(bytes)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
    }

    /// Bytes that follow their count, which is a number of `width` bytes.
    pub(super) fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let count = self.number(width)?;
        self.take(count as usize)
    }

    /// A multiprecision integer, which follows its count of bits.
    pub(super) fn integer(&mut self) -> Option<&'a [u8]> {
        let bits = self.number(2)?;
        self.take(bits.div_ceil(8) as usize)
    }

    /// Bytes that follow a length of one, two or five bytes.
    pub(super) fn sized(&mut self) -> Option<&'a [u8]> {
        match usize::from(self.byte()?) {
            short @ ..192 => self.take(short),
            255 => self.counted(4),
            high => {
                let low = usize::from(self.byte()?);
                self.take(((high - 192) << 8) + low + 192)
            }
        }
    }

    fn packet(&mut self) -> Option<Packet> {
        let header = self.byte().filter(|header| header & 0x80 != 0)?;
        if header & 0x40 == 0 {
            // The legacy format. Its last kind of length means "all that follows".
            let body = match header & 3 {
                3 => self.take(self.0.len())?,
                kind => self.counted(1 << kind)?,
            };
            return Some(Packet { tag: header >> 2 & 0xf, body: body.to_vec() });
        }
        let mut body = Vec::new();
        while let Some(partial @ 224..=254) = self.0.first().copied() {
            self.byte()?;
            body.extend_from_slice(self.take(1 << (partial & 0x1f))?);
        }
        body.extend_from_slice(self.sized()?);
        Some(Packet { tag: header & 0x3f, body })
    }
}

fn packets(bytes: &[u8]) -> Option<Vec<Packet>> {
    let mut input = Input(bytes);
    std::iter::from_fn(|| (!input.0.is_empty()).then(|| input.packet())).collect()
}

/// The packets of a message, which may be compressed as a whole.
pub(super) fn of_message(bytes: &[u8]) -> Option<Vec<Packet>> {
    let outer = packets(bytes)?;
    let [Packet { tag: COMPRESSED, body }] = &outer[..] else { return Some(outer) };
    let inflate: Box<dyn Read> = match body.split_first()? {
        (0, plain) => Box::new(plain),
        (1, deflated) => Box::new(DeflateDecoder::new(deflated)),
        (2, deflated) => Box::new(ZlibDecoder::new(deflated)),
        _ => return None,
    };
    let mut inflated = Vec::new();
    inflate.take(MAX_INFLATED_BYTES).read_to_end(&mut inflated).ok()?;
    packets(&inflated)
}

/// The packets of a key file, which is binary or has any number of armoured blocks.
pub(super) fn of_key_file(bytes: &[u8]) -> Option<Vec<Packet>> {
    if bytes.first()? & 0x80 != 0 {
        return packets(bytes);
    }
    let mut binary = Vec::new();
    for block in String::from_utf8_lossy(bytes).split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1) {
        let lines = block.split("-----END").next()?.lines().map(str::trim);
        // Headers have a colon, and the checksum is an equals sign and four characters.
        let data = lines.filter(|line| !(line.contains(':') || line.starts_with('=') && line.len() == 5));
        binary.extend(Base64::decode(&String::from_iter(data))?);
    }
    packets(&binary)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_length_gives_the_same_packet() {
        let body = vec![7; 200];
        let partial = [&[0xcb, 224 + 7], &body[..128], &[72], &body[128..]].concat();
        let headers: [&[u8]; 6] = [
            &[0xac, 200],
            &[0xad, 0, 200],
            &[0xae, 0, 0, 0, 200],
            &[0xaf],
            &[0xcb, 192, 8],
            &[0xcb, 255, 0, 0, 0, 200],
        ];
        for bytes in headers.map(|header| [header, &body].concat()).into_iter().chain([partial]) {
            let read = packets(&bytes).unwrap();
            assert!(matches!(&read[..], [packet] if packet.tag == LITERAL && packet.body == body), "{:?}", &bytes[..2]);
            assert!(bytes[0] == 0xaf || packets(&bytes[..bytes.len() - 1]).is_none());
        }
    }
}
