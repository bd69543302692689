//! Text for people: outside strings made harmless, and messages made to fit.

use std::collections::BTreeSet;
use std::fmt::Display;

/// What the layers of the HTTP clients say of themselves before they come to the cause.
const NOISE: [&str; 6] = [
    "ServiceError: ",
    "HyperError: ",
    "ApiError: ",
    "client error (Connect): ",
    "client error (SendRequest): ",
    "tcp connect error: ",
];

/// Whether it is a control character or a bidirectional override.
pub fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// JSON of the same meaning, in which no character [`steers_terminal`]. JSON itself escapes only those below a space.
pub fn escape_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        // A YAML reader would break a line at the first two of these, and refuse the others.
        let upsets_yaml = matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
        if c > ' ' && (steers_terminal(c) || upsets_yaml) {
            out += &format!("\\u{:04x}", u32::from(c));
        } else {
            out.push(c);
        }
    }
    out
}

/// `text` with each character that [`steers_terminal`] spelled out.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if steers_terminal(c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// `text` in at most `max_bytes` bytes, ending in an ellipsis if it was cut.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub('…'.len_utf8()));
    format!("{}…", &text[..end])
}

/// The first `most` items joined by `separator`, then how many were left out.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, separator: &str, most: usize) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        rest => shown.push(format!("and {rest} more")),
    }
    shown.join(separator)
}

/// `; did you mean "x"?` with the known names that are closest to a mistyped one, or "" if none is close.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 3;
    // Many packages end in this, and people leave it out or add it.
    let stem = |name: &str| name.to_lowercase().trim_end_matches("-operator").replace(['_', ' '], "-");
    let whole = typed.to_lowercase();
    let wanted = stem(typed);
    let allowed = (wanted.len() / 4).clamp(1, 3);
    let edits = |a: &str, b: &str| {
        let is_near = a.len().abs_diff(b.len()) <= allowed && a.len() <= 256;
        is_near.then(|| strsim::osa_distance(a, b)).filter(|edits| *edits <= allowed && *edits < a.len())
    };
    let distance = |name: &str| {
        let is_part = wanted.len() > 3 && name.contains(&wanted) && name.contains('-');
        let near = edits(&wanted, &stem(name)).into_iter().chain(edits(&whole, &name.to_lowercase())).min();
        near.or(is_part.then_some(allowed + 1))
    };
    let others = known.into_iter().filter(|name| *name != typed);
    let close: BTreeSet<(usize, &str)> = others.filter_map(|name| Some((distance(name)?, name))).collect();
    let Some((least, _)) = close.first() else { return String::new() };
    let closest = close.iter().filter(|(distance, _)| distance == least).take(MOST);
    format!("; did you mean {}?", list(closest.map(|(_, name)| format!("{name:?}")), " or ", MOST))
}

/// An error with each of its causes that its own message does not already hold, less the libraries' noise.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    let message = NOISE.iter().fold(message, |message, noise| message.replace(noise, ""));
    // The system's own words come before this number.
    match message.rsplit_once(" (os error ") {
        Some((words, number)) if number.trim_end_matches(')').parse::<i32>().is_ok() => words.to_owned(),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{202e}"), "é\\u{1b}[2J\\n\\u{202e}");
    }

    #[test]
    fn a_cut_falls_between_characters() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("ééééé", 10), "ééééé");
    }

    #[test]
    fn only_the_closest_names_are_suggested() {
        let known = ["argocd-operator", "cert-manager", "etcd", "keda", "strimzi-kafka-operator", "kafka-ui", "etcd"];
        for (typed, meant) in [
            ("cert-manger", "\"cert-manager\""),
            ("Cert_Manager", "\"cert-manager\""),
            ("argocd", "\"argocd-operator\""),
            ("argocd-operatr", "\"argocd-operator\""),
            ("ectd-operator", "\"etcd\""),
            ("kafka", "\"kafka-ui\" or \"strimzi-kafka-operator\""),
        ] {
            assert_eq!(suggestion(typed, known), format!("; did you mean {meant}?"));
        }
        for typed in ["", "etcd", "redis-operator", &"x".repeat(1 << 20)] {
            assert_eq!(suggestion(typed, known), "");
        }
    }

    #[test]
    fn a_cause_is_told_without_the_layers_around_it() {
        let layers = "ServiceError: client error (Connect): tcp connect error: Connection refused (os error 111)";
        assert_eq!(causes(&std::io::Error::other(layers)), "Connection refused");
    }

    #[test]
    fn a_long_list_counts_the_rest() {
        assert_eq!(list(1..=5, ", ", 2), "1, 2, and 3 more");
        assert_eq!(list(1..=2, ", ", 2), "1, 2");
    }
}
