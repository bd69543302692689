//! The dialect of `spec.source.catalog.version`, which is that of Go's Masterminds/semver.
//!
//! Its oddities (`~0.0.0` is any version, `<=*` only 0.0.x) are kept: a spec must select what it did under OLM v1.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use super::{Error, Version};

/// Alternatives joined by `||`, each a list of terms that must all hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Range {
    text: String,
    groups: Vec<Vec<Term>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    operator: Operator,
    /// The version as written, with zeros for what was left open.
    base: Version,
    given: Given,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    Equal,
    NotEqual,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

/// The last number that a term spells out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Given {
    Nothing,
    Major,
    Minor,
    Patch,
}

/// Longer spellings come first, so that `>=` is not read as `>`.
const OPERATORS: [(&str, Operator); 11] = [
    ("!=", Operator::NotEqual),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    ("=", Operator::Equal),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
];

impl Range {
    /// A pre-release matches only an alternative in which some term has a pre-release.
    pub fn matches(&self, version: &Version) -> bool {
        self.groups.iter().any(|terms| {
            (version.pre.is_empty() || terms.iter().any(|term| !term.base.pre.is_empty()))
                && terms.iter().all(|term| term.holds(version))
        })
    }

    /// Whether a `!=` names `version` and no alternative lets it back in. An upgrade never passes through these.
    pub fn excludes(&self, version: &Version) -> bool {
        let names = |term: &Term| -> bool {
            // `!=1.2` is meant for 1.2.0-rc.1 too, though the dialect only drops that for being a pre-release.
            let whole_minor = term.given == Given::Minor && term.base.pre.is_empty();
            !term.holds(version) || (whole_minor && term.cmp_minor(version).is_eq())
        };
        self.groups.iter().flatten().any(|term| term.operator == Operator::NotEqual && names(term))
            && !self.matches(version)
    }

    /// The version, if the range is a pin.
    pub fn exact(&self) -> Option<Version> {
        let [terms] = self.groups.as_array()?;
        let [term] = terms.as_array()?;
        (term.operator == Operator::Equal && term.given == Given::Patch).then(|| term.base.clone())
    }
}

impl Term {
    fn holds(&self, version: &Version) -> bool {
        let base: &Version = &self.base;
        let whole = version.cmp_precedence(base);
        let major = version.major.cmp(&base.major);
        let minor = self.cmp_minor(version);
        let zero = (base.major, base.minor, base.patch) == (0, 0, 0);
        match (self.operator, self.given) {
            (Operator::AtLeast, _) => whole.is_ge(),
            (Operator::Below, _) => whole.is_lt(),

            (Operator::Above, Given::Major) => major.is_gt(),
            (Operator::Above, Given::Minor) => minor.is_gt(),
            (Operator::Above, _) => whole.is_gt(),

            (Operator::AtMost, Given::Major) => major.is_le(),
            (Operator::AtMost, Given::Patch) => whole.is_le(),
            (Operator::AtMost, _) => minor.is_le(),

            (Operator::NotEqual, Given::Major) => major.is_ne(),
            (Operator::NotEqual, Given::Minor) => minor.is_ne() || version.pre != base.pre,
            (Operator::NotEqual, _) => whole.is_ne(),

            (Operator::Equal, Given::Patch) => whole.is_eq(),
            (Operator::Equal | Operator::Tilde | Operator::Caret, Given::Major) => whole.is_ge() && major.is_eq(),
            (Operator::Equal | Operator::Tilde, Given::Nothing | Given::Patch) if zero => whole.is_ge(),
            (Operator::Equal | Operator::Tilde, _) => whole.is_ge() && minor.is_eq(),

            (Operator::Caret, _) if base.major > 0 => whole.is_ge() && major.is_eq(),
            (Operator::Caret, given) if base.minor > 0 || given == Given::Minor => whole.is_ge() && minor.is_eq(),
            (Operator::Caret, _) => whole.is_ge() && minor.is_eq() && version.patch == base.patch,
        }
    }

    fn cmp_minor(&self, version: &Version) -> Ordering {
        (version.major, version.minor).cmp(&(self.base.major, self.base.minor))
    }

    fn parse(operator: Operator, word: &str) -> Option<Self> {
        let word = word.strip_prefix('v').unwrap_or(word);
        let (word, build) = split_suffix(word, '+')?;
        let (word, pre) = split_suffix(word, '-')?;
        let mut numbers = [0; 3];
        let mut given = Given::Nothing;
        let mut open = false;
        let mut parts = word.split('.');
        for ((number, level), part) in
            numbers.iter_mut().zip([Given::Major, Given::Minor, Given::Patch]).zip(&mut parts)
        {
            if matches!(part, "x" | "X" | "*") {
                open = true;
                continue;
            }
            let value: u64 = part.parse().ok()?;
            if !open {
                *number = value;
                given = level;
            }
        }
        let [major, minor, patch] = numbers;
        parts.next().is_none().then_some(Self { operator, base: Version { major, minor, patch, pre, build }, given })
    }
}

/// What stands before `mark` and, parsed, what follows it. A mark with nothing after it is an error.
fn split_suffix<T: FromStr + Default>(word: &str, mark: char) -> Option<(&str, T)> {
    match word.split_once(mark) {
        None => Some((word, T::default())),
        Some((_, "")) => None,
        Some((before, suffix)) => Some((before, suffix.parse().ok()?)),
    }
}

fn parse_group(group: &str) -> Result<Vec<Term>, String> {
    let mut terms: Vec<Term> = Vec::new();
    for clause in group.split(',') {
        let mut rest = clause.trim();
        if rest.is_empty() {
            return Err("a version is missing".to_owned());
        }
        while !rest.is_empty() {
            let (mut operator, after) = OPERATORS
                .iter()
                .find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?)))
                .unwrap_or((Operator::Equal, rest));
            let mut word: &str;
            (word, rest) = next_word(after);
            if let (Operator::Equal, ("-", after)) = (operator, next_word(rest)) {
                terms.push(parse_term(Operator::AtLeast, word)?);
                operator = Operator::AtMost;
                (word, rest) = next_word(after);
            }
            terms.push(parse_term(operator, word)?);
        }
    }
    Ok(terms)
}

fn parse_term(operator: Operator, word: &str) -> Result<Term, String> {
    Term::parse(operator, word).ok_or_else(|| format!("expected a version such as 1.2.3, 1.2 or 1.x, found {word:?}"))
}

fn next_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

impl FromStr for Range {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split("||").map(parse_group).collect() {
            Ok(groups) => Ok(Self { text: text.to_owned(), groups }),
            Err(cause) => Err(Error { range: text.to_owned(), cause }),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
