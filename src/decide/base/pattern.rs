//! Regular expressions as Go, and so Kubernetes, reads them.

use std::collections::HashMap;

use regex::Regex;

/// Past this many compiled patterns, all are forgotten.
const CACHED: usize = 64;

/// Compiles each pattern once.
#[derive(Debug, Default)]
pub(crate) struct Patterns(HashMap<String, Option<Regex>>);

impl Patterns {
    /// Whether `text` matches, or `None` if the pattern cannot be compiled.
    pub(crate) fn matches(&mut self, pattern: &str, text: &str) -> Option<bool> {
        self.compiled(pattern).map(|regex| regex.is_match(text))
    }

    /// `None` if the pattern cannot be compiled, which does not say that Go could not compile it either.
    pub(crate) fn compiled(&mut self, pattern: &str) -> Option<&Regex> {
        if !self.0.contains_key(pattern) {
            if self.0.len() >= CACHED {
                self.0.clear();
            }
            self.0.insert(pattern.to_owned(), Regex::new(&from_go(pattern)).ok());
        }
        self.0.get(pattern)?.as_ref()
    }
}

/// Compiles one of ratline's own patterns, which is in Rust's dialect.
#[expect(clippy::expect_used, reason = "the pattern is no input, and the tests compile each")]
pub(crate) fn constant(pattern: &'static str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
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
                Some('B') => out.push_str(r"(?-u:\B)"),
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
            (r"a\B", "ab", "aé"),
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
}
