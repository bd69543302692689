//! The forms that Kubernetes demands of names, keys and label values.

pub const MAX_LABEL: usize = 63;
pub const MAX_SUBDOMAIN: usize = 253;

/// Whether this is a DNS label, as a namespace's name must be.
pub fn is_label(name: &str) -> bool {
    name.len() <= MAX_LABEL && is_segment(name)
}

/// A DNS label by RFC 1035, which also demands that it begins with a letter.
pub fn is_strict_label(name: &str) -> bool {
    is_label(name) && name.starts_with(|first: char| first.is_ascii_lowercase())
}

pub fn is_subdomain(name: &str) -> bool {
    name.len() <= MAX_SUBDOMAIN && name.split('.').all(is_segment)
}

/// Whether this may be a label's key or a finalizer, such as `example.com/name`.
pub fn is_qualified(name: &str) -> bool {
    let (has_valid_prefix, rest) = match name.split_once('/') {
        Some((prefix, rest)) => (is_subdomain(prefix), rest),
        None => (true, name),
    };
    has_valid_prefix && !rest.is_empty() && is_label_value(rest)
}

pub fn is_label_value(value: &str) -> bool {
    let marks = ['-', '_', '.'];
    value.len() <= MAX_LABEL
        && value.trim_matches(marks) == value
        && value.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(&c))
}

fn is_segment(name: &str) -> bool {
    !name.is_empty()
        && name.trim_matches('-') == name
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}
