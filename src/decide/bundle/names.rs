//! The names of generated objects. They are OLM v1's, byte for byte, wherever the API server accepts those.

use serde::Serialize;
use sha2::{Digest, Sha224};

use crate::decide::base::names::MAX_LABEL;

/// `base-suffix`, with `base` cut to fit. OLM does not count the dash when it decides whether to cut, so the
/// result may have 64 bytes.
pub(super) fn join(base: &str, suffix: &str) -> String {
    if base.len() + suffix.len() > MAX_LABEL { join_within_label(base, suffix) } else { format!("{base}-{suffix}") }
}

fn join_within_label(base: &str, suffix: &str) -> String {
    let end = base.floor_char_boundary(MAX_LABEL.saturating_sub(suffix.len() + 1));
    format!("{}-{suffix}", &base[..end])
}

/// A Service's name must be a DNS label, so here the 64th byte is cut too.
pub(super) fn service(deployment: &str) -> String {
    join_within_label(&deployment.replace('.', "-"), "service")
}

pub(super) fn certificate(service: &str) -> String {
    join(service, "cert")
}

/// Whether a Secret is named for this Service's certificate: by OLM v1, which cuts a long name, or by OLM v0, which does not.
pub(crate) fn is_certificate_of(secret: &str, service: &str) -> bool {
    secret == certificate(service) || secret.strip_suffix("-cert") == Some(service)
}

/// Compact JSON as Go writes it, which escapes what HTML and JavaScript would misread.
pub(super) fn go_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(json, |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))))
}

/// The SHA-224 of a value's line of JSON, in base 36.
pub(super) fn hash(value: &impl Serialize) -> String {
    let mut number: [u8; 28] = Sha224::digest(go_json(value) + "\n").into();
    let mut digits: Vec<char> = Vec::new();
    while number != [0; 28] {
        let mut remainder: u32 = 0;
        for byte in &mut number {
            let part = remainder << 8 | u32::from(*byte);
            *byte = (part / 36) as u8;
            remainder = part % 36;
        }
        digits.extend(char::from_digit(remainder, 36));
    }
    digits.into_iter().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_belongs_to_one_service_even_if_another_name_begins_alike() {
        assert!(is_certificate_of("db-service-cert", "db-service"));
        assert!(!is_certificate_of("db-service-cert", "db-service-2-service"));
        let long = service(&"d".repeat(70));
        assert!(is_certificate_of(&format!("{}-cert", &long[..58]), &long));
        assert!(is_certificate_of(&format!("{long}-cert"), &long));
    }
}
