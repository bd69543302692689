//! CEL rules that the API server checks before ratline sees a resource.

use kube::core::Rule;

const MAX_NAME: usize = 63;
pub(super) const LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const NUMBER: &str = "0|[1-9][0-9]*";
const IDENTIFIERS: &str = "[0-9A-Za-z-]+([.][0-9A-Za-z-]+)*";

pub(super) fn rule(expression: &str, message: &str) -> Rule {
    Rule::new(expression).message(message)
}

fn matches(pattern: &str, message: &str) -> Rule {
    rule(&format!("self.matches(r'^{pattern}$')"), message)
}

/// An extension's name is a label's value on each of its objects.
pub(super) fn short_name() -> Rule {
    rule(
        &format!("size(self.metadata.name) <= {MAX_NAME}"),
        &format!("the name must have at most {MAX_NAME} characters"),
    )
}

pub(super) fn immutable(field: &str) -> Rule {
    rule("self == oldSelf", &format!("{field} is immutable"))
}

pub(super) fn dns_label(field: &str) -> Rule {
    matches(LABEL, &format!("{field} must be a valid DNS1123 label"))
}

pub(super) fn dns_subdomain(field: &str) -> Rule {
    matches(&format!("{LABEL}([.]{LABEL})*"), &format!("{field} must be a valid DNS1123 subdomain"))
}

pub(super) fn version_pattern() -> String {
    let pre = format!("({NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)");
    format!("({NUMBER})([.]({NUMBER})){{2}}(-{pre}([.]{pre})*)?([+]{IDENTIFIERS})?")
}

pub(super) fn exact_version(field: &str) -> Rule {
    matches(&version_pattern(), &format!("{field} must be an exact version, such as 1.2.3"))
}

/// The ranges that OLM v1 admits, down to where it lets a `*` stand, so that a manifest is valid for both or neither.
pub(super) fn version_range() -> Rule {
    let term = |[major, minor, patch]: [&str; 3]| -> String {
        let core = format!("({NUMBER}|[{major}])([.]({NUMBER}|[{minor}]))?([.]({NUMBER}|[{patch}]))?");
        format!(r"(!=|[<>]=?|=[<>]?|~>?|\^)?\s*v?{core}(-{IDENTIFIERS})?([+]{IDENTIFIERS})?\s*")
    };
    let (first, later) = (term(["xX*", "xX", "xX*"]), term(["xX", "xX*", "xX"]));
    matches(&format!(r"\s*{first}((\s|,|[|][|])\s*{later})*"), "invalid version expression")
}

pub(super) fn image_domain() -> Rule {
    matches("[a-zA-Z0-9].*", "must start with a valid domain, such as quay.io")
}

pub(super) fn image_name() -> Rule {
    matches("[^/]+/(.*/)?[a-z0-9].*", "a valid name is required: a path in lower case after the domain")
}

pub(super) fn image_tag_or_digest() -> Rule {
    matches(
        r"([^@]*:\w[\w.-]{0,126}|.*@[A-Za-z][A-Za-z0-9]*([-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9A-Fa-f]{32,})",
        "must end with a digest or a tag: a tag has at most 127 word characters, dots and dashes; \
         a digest has an algorithm and at least 32 hex digits",
    )
}
