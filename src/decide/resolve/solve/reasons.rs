//! Why choices failed, kept as a graph and printed as an indented chain.

use std::collections::BTreeSet;

use crate::decide::base::text;
use crate::decide::base::version::Version;

const MAX_LINES: usize = 30;
const VERSIONS_SHOWN: usize = 3;

/// A place in [`Reasons`].
pub(super) type ReasonId = usize;

struct Reason<'a> {
    /// The package and version that the sentence is about, if it is about one.
    subject: Option<(&'a str, &'a Version)>,
    says: String,
    causes: Vec<ReasonId>,
}

#[derive(Default)]
pub(super) struct Reasons<'a>(Vec<Reason<'a>>);

impl<'a> Reasons<'a> {
    pub fn add(&mut self, subject: Option<(&'a str, &'a Version)>, says: String, causes: Vec<ReasonId>) -> ReasonId {
        self.0.push(Reason { subject, says, causes });
        self.0.len() - 1
    }

    pub fn explain(&self, reasons: &[ReasonId]) -> String {
        let mut lines = Vec::new();
        self.write(reasons, 0, &mut lines);
        if lines.len() > MAX_LINES {
            lines[MAX_LINES] = "and more".to_owned();
        }
        lines.join("\n")
    }

    /// Versions of one package of which the same is said share a line.
    fn write(&self, reasons: &[ReasonId], depth: usize, lines: &mut Vec<String>) {
        let mut seen = BTreeSet::new();
        let mut left: Vec<&Reason> = reasons.iter().filter(|id| seen.insert(**id)).map(|id| &self.0[*id]).collect();
        while lines.len() <= MAX_LINES
            && let Some(&first) = left.first()
        {
            let package = |reason: &Reason<'a>| reason.subject.map(|(package, _)| package);
            let alike: Vec<&Reason> =
                left.extract_if(.., |reason| package(reason) == package(first) && reason.says == first.says).collect();
            let versions: BTreeSet<&Version> = alike.iter().filter_map(|reason| Some(reason.subject?.1)).collect();
            let listed = text::list(versions.iter().rev(), ", ", VERSIONS_SHOWN);
            let subject = match package(first) {
                Some(package) if versions.len() > 1 => format!("{package} ({listed}) "),
                Some(package) => format!("{package} {listed} "),
                None => String::new(),
            };
            lines.push("  ".repeat(depth) + &text::printable(&(subject + &first.says)));
            let causes = Vec::from_iter(alike.iter().flat_map(|reason| &reason.causes).copied());
            self.write(&causes, depth + 1, lines);
        }
    }
}
