//! The dialect of a catalog's `skipRange` and `versionRange`, which is that of Go's blang/semver.
//!
//! Published catalogs depend on its oddities, so they are kept: words of one character are dropped, and a term with
//! an `x` anywhere is a wildcard. Every term is a plain comparison, so a range covers a few spans of a sorted list.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{Error, Version};

/// Alternatives joined by ` || `, each a list of comparisons that must all hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SkipRange {
    text: String,
    groups: Vec<Vec<(Operator, Version)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
}

impl SkipRange {
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, version: &Version) -> bool {
        self.groups.iter().any(|terms| {
            terms.iter().all(|(operator, base)| {
                let order = version.cmp_precedence(base);
                match operator {
                    Operator::Equal => order.is_eq(),
                    Operator::NotEqual => order.is_ne(),
                    Operator::Above => order.is_gt(),
                    Operator::AtLeast => order.is_ge(),
                    Operator::Below => order.is_lt(),
                    Operator::AtMost => order.is_le(),
                }
            })
        })
    }

    /// The positions in `rising` that match, less `holes`, as spans that may overlap. Found by bisection, so a wide
    /// range costs no more than a narrow one.
    pub(crate) fn spans(&self, rising: &[&Version], holes: &[usize]) -> Vec<Range<usize>> {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for terms in &self.groups {
            let mut start: usize = 0;
            let mut end: usize = rising.len();
            let mut gaps: Vec<(usize, usize)> = holes.iter().map(|&hole| (hole, hole + 1)).collect();
            for (operator, base) in terms {
                let first = || -> usize { rising.partition_point(|version| version.cmp_precedence(base).is_lt()) };
                let past = || -> usize { rising.partition_point(|version| version.cmp_precedence(base).is_le()) };
                match operator {
                    Operator::Equal => (start, end) = (start.max(first()), end.min(past())),
                    Operator::NotEqual => gaps.push((first(), past())),
                    Operator::Above => start = start.max(past()),
                    Operator::AtLeast => start = start.max(first()),
                    Operator::Below => end = end.min(first()),
                    Operator::AtMost => end = end.min(past()),
                }
            }
            gaps.sort_unstable();
            for (from, to) in gaps.into_iter().chain([(end, end)]) {
                spans.extend(Some(start..from.min(end)).filter(|span| !span.is_empty()));
                start = start.max(to);
            }
        }
        spans
    }
}

/// Splits at spaces, except after an operator.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in text.split(' ') {
        match words.last_mut() {
            Some(last) if last.ends_with(['<', '>', '=']) => last.push_str(piece),
            _ => words.push(piece.to_owned()),
        }
    }
    words.retain(|word| word.len() > 1);
    words
}

fn parse_term(word: &str) -> Option<Vec<(Operator, Version)>> {
    let (sign, number) = word.split_at_checked(word.find(|c: char| c.is_ascii_digit())?)?;
    let operator = match sign.trim() {
        "" | "=" | "==" => Some(Operator::Equal),
        "!" | "!=" => Some(Operator::NotEqual),
        ">" => Some(Operator::Above),
        ">=" => Some(Operator::AtLeast),
        "<" => Some(Operator::Below),
        "<=" => Some(Operator::AtMost),
        _ => None,
    };
    if !word.contains('x') {
        return Some(vec![(operator?, number.parse().ok()?)]);
    }

    let mut flat = number.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if flat.split('.').count() == 2 {
        flat.push_str(".0");
    }
    let floor: Version = flat.parse().ok()?;
    let ceiling = match number.split('.').collect::<Vec<&str>>().as_slice() {
        [_, "x"] => floor.major.checked_add(1).map(|major| Version { major, ..floor.clone() }),
        [_, _, "x"] => floor.minor.checked_add(1).map(|minor| Version { minor, ..floor.clone() }),
        _ => None,
    };
    Some(match operator {
        None => vec![(Operator::Equal, floor)],
        Some(Operator::Equal) => vec![(Operator::AtLeast, floor), (Operator::Below, ceiling?)],
        Some(Operator::NotEqual) => vec![(Operator::Below, floor), (Operator::AtLeast, ceiling?)],
        Some(Operator::Above) => vec![(Operator::AtLeast, ceiling?)],
        Some(Operator::AtMost) => vec![(Operator::Below, ceiling?)],
        Some(operator @ (Operator::AtLeast | Operator::Below)) => vec![(operator, floor)],
    })
}

fn parse_group(words: &[String]) -> Result<Vec<(Operator, Version)>, String> {
    if words.is_empty() {
        return Err("a version is missing".to_owned());
    }
    let mut terms: Vec<(Operator, Version)> = Vec::new();
    for word in words {
        terms.extend(
            parse_term(word)
                .ok_or_else(|| format!("expected a comparison such as >=1.2.3 or 1.2.x, found {word:?}"))?,
        );
    }
    Ok(terms)
}

impl FromStr for SkipRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match words(text).split(|word| word == "||").map(parse_group).collect() {
            Ok(groups) => Ok(Self { text: text.to_owned(), groups }),
            Err(cause) => Err(Error { range: text.to_owned(), cause }),
        }
    }
}

impl fmt::Display for SkipRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
