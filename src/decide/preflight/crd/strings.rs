//! `pattern` and `format`, as the API server reads them.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use regex::Regex;

/// Compiles each pattern once.
#[derive(Debug, Default)]
pub(super) struct Patterns(HashMap<String, Option<Regex>>);

impl Patterns {
    /// Whether `text` matches, or `None` if the pattern is beyond us.
    pub(super) fn matches(&mut self, pattern: &str, text: &str) -> Option<bool> {
        if !self.0.contains_key(pattern) {
            self.0.insert(pattern.to_owned(), Regex::new(&from_go(pattern)).ok());
        }
        self.0.get(pattern)?.as_ref().map(|regex| regex.is_match(text))
    }

    /// Whether `text` has the format, or `None` if the format is beyond us. The API server ignores unknown formats.
    pub(super) fn has_format(&mut self, format: &str, text: &str) -> Option<bool> {
        let uuid = |version: &str, variant: &str| {
            format!(
                "(?i)^[0-9a-f]{{8}}-?[0-9a-f]{{4}}-?{version}[0-9a-f]{{3}}-?{variant}[0-9a-f]{{3}}-?[0-9a-f]{{12}}$"
            )
        };
        let pattern = match format.replace('-', "").as_str() {
            "ipv4" => return Some(text.contains('.') && text.parse::<IpAddr>().is_ok()),
            "ipv6" => return Some(text.parse::<Ipv6Addr>().is_ok()),
            "cidr" => return Some(is_cidr(text)),
            "date" => return Some(is_date(text)),
            "datetime" if !text.get(..10).is_some_and(is_date) => return Some(false),
            "datetime" => r"(?i)^.{10}t([01]\d|2[0-3]):[0-5]\d:[0-5]\d(.\d+)?(z|[+-]\d\d:\d\d)$",
            "duration" => {
                r"(?i)^[+-]?0$|\d\.?\s*((ns|us|µs|ms|s|m|h|hr|d|w|wk)([^a-zµ]|$)|nano|micro|milli|sec|min|hour|day|week)"
            }
            "byte" => "^([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(==|[A-Za-z0-9+/][A-Za-z0-9+/=])$",
            "uri" => r"^(\*|(/|[A-Za-z][A-Za-z0-9+.-]*:)[^[:cntrl:]]*)$",
            "email" => r"^([^@<>]*<)?[^@<>\s]+@[^@<>\s]+>?$",
            "hostname" | "k8slongname" if text.len() > 253 => return Some(false),
            "hostname" => {
                r"^[\pL\pS\d](-?[\pL\pS\d]*|(([\pL\pS\d-]*[\pL\pS\d])?\.[\pL\pS\d])*?([\pL\pS\d-]*[\pL\pS\d])?\.\pL\pL+)$"
            }
            "k8sshortname" => "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$",
            "k8slongname" => r"^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$",
            "mac" => r"(?i)^([0-9a-f]{2}([:-][0-9a-f]{2}){5,19}|[0-9a-f]{4}(\.[0-9a-f]{4}){2,9})$",
            "uuid" => &uuid("[0-9a-f]", "[0-9a-f]"),
            "uuid3" => &uuid("3", "[0-9a-f]"),
            "uuid4" => &uuid("4", "[89ab]"),
            "uuid5" => &uuid("5", "[89ab]"),
            "bsonobjectid" | "isbn" | "isbn10" | "isbn13" | "creditcard" | "ssn" | "hexcolor" | "rgbcolor" => {
                return None;
            }
            _ => return Some(true),
        };
        self.matches(pattern, text)
    }
}

fn is_cidr(text: &str) -> bool {
    let (address, bits) = text.split_once('/').unwrap_or_default();
    match (address.parse::<IpAddr>(), bits.parse::<u8>()) {
        (Ok(address), Ok(bits)) => bits <= if address.is_ipv4() { 32 } else { 128 },
        _ => false,
    }
}

fn is_date(text: &str) -> bool {
    text.len() == 10 && text.contains('-') && text.parse::<k8s_openapi::jiff::civil::Date>().is_ok()
}

/// Go's dialect in Rust's. In Go `\d`, `\s`, `\w` and `\b` are ASCII, classes neither nest nor combine, a brace that
/// opens no count is a brace, and `\Q…\E` quotes.
fn from_go(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut chars = pattern.chars();
    let mut in_class = false;
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let mut copy_through = |end: &str, out: &mut String| {
            let (inside, after) = rest.split_once(end).unwrap_or((rest, ""));
            out.extend([c.encode_utf8(&mut [0; 4]), inside, end]);
            chars = after.chars();
        };
        match c {
            '\\' if ["p{", "P{", "x{"].iter().any(|open| rest.starts_with(open)) => copy_through("}", &mut out),
            '[' if in_class && rest.starts_with(':') && rest.contains(":]") => copy_through(":]", &mut out),
            '\\' => match chars.next() {
                Some('d') => out.push_str("[0-9]"),
                Some('D') => out.push_str("[^0-9]"),
                Some('w') => out.push_str("[0-9A-Za-z_]"),
                Some('W') => out.push_str("[^0-9A-Za-z_]"),
                Some('s') => out.push_str(r"[\t\n\f\r ]"),
                Some('S') => out.push_str(r"[^\t\n\f\r ]"),
                Some('b') => out.push_str(r"(?-u:\b)"),
                Some(angle @ ('<' | '>')) => out.push(angle),
                Some('Q') => {
                    let (quoted, after) = chars.as_str().split_once(r"\E").unwrap_or((chars.as_str(), ""));
                    out.push_str(&regex::escape(quoted));
                    chars = after.chars();
                }
                other => out.extend(std::iter::once(c).chain(other)),
            },
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '-' if in_class && out.ends_with('-') => out.push_str(r"\-"),
            '[' if rest.starts_with(']') || rest.starts_with("^]") => {
                copy_through("]", &mut out);
                in_class = true;
            }
            '[' | ']' => {
                out.push(c);
                in_class = c == '[';
            }
            '{' if !opens_count(rest) => out.push_str(r"\{"),
            _ => out.push(c),
        }
    }
    out
}

fn opens_count(rest: &str) -> bool {
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    rest.starts_with(|c: char| c.is_ascii_digit()) && after.starts_with('}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, good, bad) in [
            (r"^\d+$", "12", "١٢"),
            (r"^[\w-.]+$", "a-b.c", "é"),
            (r"^[a[b]+$", "a[b", "c"),
            (r"^[]a]+$", "]a", "b"),
            (r"^[a&&b]+$", "a&b", "c"),
            (r"^[+--]$", ",", "a"),
            (r"^{{.*}}$", "{{x}}", "x"),
            (r"^a{,2}$", "a{,2}", "aa"),
            (r"^a{1,2}$", "aa", "aaa"),
            (r"^\Q.*\E\<$", ".*<", "a<"),
            (r"^[[:alpha:]]\p{Greek}$", "aα", "éα"),
        ] {
            let mut patterns = Patterns::default();
            assert_eq!(
                (patterns.matches(pattern, good), patterns.matches(pattern, bad)),
                (Some(true), Some(false)),
                "{pattern}"
            );
        }
    }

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
                (patterns.has_format(format, good), patterns.has_format(format, bad)),
                (Some(true), Some(false)),
                "{format}"
            );
        }
    }
}
