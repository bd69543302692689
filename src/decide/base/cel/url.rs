//! URLs as Kubernetes reads them, which is as Go reads the target of an HTTP request.
//!
//! Browsers, and so the `url` crate, accept far more. Go's own releases differ on unusual hosts, which stay undecided.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use regex::Regex;

use crate::decide::base::pattern;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Url {
    pub(super) scheme: String,
    /// With the port, and the brackets of an IPv6 address.
    pub(super) host: String,
    pub(super) hostname: String,
    pub(super) port: String,
    /// What follows the host.
    rest: String,
}

pub(super) enum Parsed {
    Valid(Url),
    Invalid,
    Undecided,
}

/// `None` if ratline cannot tell.
pub fn is_url(text: &str) -> Option<bool> {
    match parse(text) {
        Parsed::Valid(_) => Some(true),
        Parsed::Invalid => Some(false),
        Parsed::Undecided => None,
    }
}

pub(super) fn parse(text: &str) -> Parsed {
    static PARTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"(?s)^((?:[A-Za-z][A-Za-z0-9+.-]*:)?)((?://[^/?]*)?)(.*)$",
            r"^//(?:[A-Za-z0-9._~:!$&'()*+,;=-]*@)?(([A-Za-z0-9._~!$&'()*+,;=-]*|\[[0-9A-Fa-f:]+\]):?)$",
            r"%([^0-9A-Fa-f]|[0-9A-Fa-f][^0-9A-Fa-f]|[0-9A-Fa-f]?$)",
        ]
        .map(pattern::constant)
    });
    let [whole, plain_authority, bad_escape] = &*PARTS;
    let Some((_, [scheme, authority, rest])) = whole.captures(text).map(|parts| parts.extract()) else {
        return Parsed::Undecided;
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_opaque = authority.is_empty() && !path.starts_with('/');
    if text == "*" || (scheme.is_empty() && !authority.is_empty()) {
        return Parsed::Undecided;
    }
    if text.contains(|c: char| c.is_ascii_control())
        || authority.contains(' ')
        || (is_opaque && scheme.is_empty())
        || (!is_opaque && bad_escape.is_match(path))
    {
        return Parsed::Invalid;
    }
    // `isURL()` takes a fragment for part of what precedes it, and `url()` does not.
    if text.contains('#') && (bad_escape.is_match(path) || bad_escape.is_match(query)) {
        return Parsed::Undecided;
    }
    let url =
        Url { scheme: scheme.trim_end_matches(':').to_ascii_lowercase(), rest: rest.to_owned(), ..Url::default() };
    if authority.is_empty() {
        return Parsed::Valid(url);
    }
    let port = authority.rsplit_once(':').map_or("", |(_, port)| port);
    let port = if port.bytes().all(|byte| byte.is_ascii_digit()) { port } else { "" };
    let Some(parts) = plain_authority.captures(&authority[..authority.len() - port.len()]) else {
        return Parsed::Undecided;
    };
    let (_, [host, bracketed]) = parts.extract();
    let hostname = bracketed.trim_matches(['[', ']']);
    if hostname != bracketed && hostname.parse::<Ipv6Addr>().is_err() {
        return Parsed::Undecided;
    }
    Parsed::Valid(Url { host: format!("{host}{port}"), hostname: hostname.to_owned(), port: port.to_owned(), ..url })
}
