//! The `format` of a string, as the API server reads it.

use std::net::{IpAddr, Ipv6Addr};

use crate::decide::base::pattern::Patterns;
use crate::decide::base::{cel, names};

/// Whether `text` has the format, or `None` if ratline cannot check it. The API server ignores unknown formats.
pub(super) fn has_format(patterns: &mut Patterns, format: &str, text: &str) -> Option<bool> {
    let uuid = |version: &str, variant: &str| {
        format!("(?i)^[0-9a-f]{{8}}-?[0-9a-f]{{4}}-?{version}[0-9a-f]{{3}}-?{variant}[0-9a-f]{{3}}-?[0-9a-f]{{12}}$")
    };
    let pattern = match format.replace('-', "").as_str() {
        "ipv4" => return Some(text.contains('.') && text.parse::<IpAddr>().is_ok()),
        "ipv6" => return Some(text.parse::<Ipv6Addr>().is_ok()),
        "cidr" => return Some(is_cidr(text)),
        "date" => return Some(is_date(text)),
        "datetime" if !text.get(..10).is_some_and(is_date) => return Some(false),
        "datetime" => r"(?i)^.{10}t([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)$",
        "duration" => return Some(cel::schema_duration(text).is_some()),
        "byte" => "^([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(==|[A-Za-z0-9+/][A-Za-z0-9+/=])$",
        "uri" => return cel::is_url(text),
        "email" if !text.contains('@') => return Some(false),
        "email" => {
            // Mail addresses have many more forms, such as comments and quoted names.
            let words = r"[\w+%-]+(\.[\w+%-]+)*";
            let plain = format!(r"^({words}@{words}|[\w ]*<{words}@{words}>)$");
            return patterns.matches(&plain, text).filter(|is_plain| *is_plain);
        }
        "hostname" if text.len() > 255 || text.split('.').any(|label| label.len() > names::MAX_LABEL) => {
            return Some(false);
        }
        "hostname" => {
            r"^[\pL\pS\d](-?[\pL\pS\d]*|(([\pL\pS\d-]*[\pL\pS\d])?\.[\pL\pS\d])*?([\pL\pS\d-]*[\pL\pS\d])?\.\pL\pL+)$"
        }
        "k8sshortname" => return Some(names::is_label(text)),
        "k8slongname" => return Some(names::is_subdomain(text)),
        "mac" => return Some(is_mac(text)),
        "uuid" => &uuid("[0-9a-f]", "[0-9a-f]"),
        "uuid3" => &uuid("3", "[0-9a-f]"),
        "uuid4" => &uuid("4", "[89ab]"),
        "uuid5" => &uuid("5", "[89ab]"),
        "bsonobjectid" | "isbn" | "isbn10" | "isbn13" | "creditcard" | "ssn" | "hexcolor" | "rgbcolor" => {
            return None;
        }
        _ => return Some(true),
    };
    patterns.matches(pattern, text)
}

fn is_cidr(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or_default();
    match (address.parse::<IpAddr>(), bits.parse::<u8>()) {
        (Ok(address), Ok(length)) => !bits.starts_with('+') && length <= if address.is_ipv4() { 32 } else { 128 },
        _ => false,
    }
}

/// 6, 8 or 20 bytes, in groups of one size with one separator.
fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, size)| {
        let is_group = |group: &str| group.len() == size && group.bytes().all(|byte| byte.is_ascii_hexdigit());
        text.split(separator).all(is_group) && [12, 16, 40].contains(&(text.split(separator).count() * size))
    })
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.contains('-') && text.parse::<k8s_openapi::jiff::civil::Date>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_tell_good_from_bad() {
        for (format, good, bad) in [
            ("date-time", "2024-02-29T23:59:59.5+01:00", "2023-02-29T00:00:00Z"),
            ("date", "2024-01-31", "20240131"),
            ("duration", "1h30m", "90"),
            ("duration", "3 days", "3 years"),
            ("byte", "YQ==", "YQ="),
            ("uri", "https://example.com/a", "example.com"),
            ("email", "A <a@example.com>", "a"),
            ("hostname", "db-1.eu.example.com", "db_1"),
            ("ipv4", "10.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("cidr", "10.0.0.0/8", "10.0.0.0/33"),
            ("mac", "00:00:5e:00:53:01", "00:00"),
            ("uuid4", "1b4e28ba-2fa1-41d2-883f-0016d3cca427", "1b4e28ba-2fa1-11d2-883f-0016d3cca427"),
            ("k8s-short-name", "a-b", "a.b"),
        ] {
            let mut patterns = Patterns::default();
            assert_eq!(
                (has_format(&mut patterns, format, good), has_format(&mut patterns, format, bad)),
                (Some(true), Some(false)),
                "{format}"
            );
        }
    }
}
