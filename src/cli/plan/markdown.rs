//! A plan as a pull request's comment. Text from catalogs and bundles stands only in code, where it has no effect.

use super::diff::Diff;
use super::listing::{Plan, Step};
use super::text::notes;
use crate::decide::base::text;

/// GitHub takes 65,536 characters. The rest is for what a workflow adds.
const MOST_BYTES: usize = 64_000;
const MOST_LINE_BYTES: usize = 400;
/// How many lines each list may have, from the first choice to the last.
const LIST_LENGTHS: [usize; 6] = [500, 100, 30, 10, 3, 0];
const CUT: &str = "\nThe rest is left out to fit a comment. `ratline plan --diff` shows all.\n";

pub fn describe(plans: &[Plan]) -> String {
    let (mut moving, resting): (Vec<&Plan>, Vec<&Plan>) = plans.iter().partition(|plan| has_news(plan));
    moving.sort_by_key(|plan| plan.failure.is_none());
    let mut sections: Vec<String> = Vec::new();
    for most in LIST_LENGTHS {
        sections = moving.iter().map(|plan| section(plan, most)).collect();
        if !resting.is_empty() {
            sections.push(format!(
                "No change: {}.\n",
                text::list(resting.iter().map(|it| code(&it.name)), ", ", most.max(3))
            ));
        }
        if sections.iter().map(|section| section.len() + 1).sum::<usize>() <= MOST_BYTES {
            return sections.join("\n");
        }
    }
    let mut room = MOST_BYTES - CUT.len();
    let fits = |section: &String| room.checked_sub(section.len() + 1).map(|left| room = left).is_some();
    Vec::from_iter(sections.into_iter().take_while(fits)).join("\n") + CUT
}

fn has_news(plan: &Plan) -> bool {
    !plan.steps.is_empty() || plan.failure.is_some() || !plan.warnings.is_empty() || plan.outgrown.is_some()
}

fn section(plan: &Plan, most: usize) -> String {
    let end = plan.steps.iter().rfind(|step| !step.needs_edit).map(|step| code(&step.version.to_string()));
    let change = match (plan.installed.as_ref().map(|version| code(&version.to_string())), end) {
        (Some(from), Some(to)) => format!(": {from} to {to}"),
        (None, Some(to)) => format!(": first install of {to}"),
        (_, None) => String::new(),
    };
    let mut out = format!("### {}{change}\n", code(&plan.name));
    let refusals = plan.steps.iter().filter_map(|step| step.refused.as_ref());
    let mut stops = Vec::from_iter(plan.failure.iter().chain(&plan.obstacle).chain(refusals).cloned());
    stops.dedup();
    out += &list("Refused", stops, most.max(1));
    if !plan.steps.is_empty() {
        out += "\n| Version | Bundle | Edge | Note |\n|-|-|-|-|\n";
        out.extend(plan.steps.iter().take(most.max(3)).map(row));
        if let left @ 1.. = plan.steps.len().saturating_sub(most.max(3)) {
            out += &format!("| and {left} more | | | |\n");
        }
    }
    let of_steps = |lines: fn(&Diff) -> Vec<String>| -> Vec<String> {
        let each = plan.steps.iter().filter_map(|step| Some((&step.version, lines(step.diff.as_ref()?))));
        each.flat_map(|(version, lines)| lines.into_iter().map(move |line| format!("{version}: {line}"))).collect()
    };
    out += &list("Warnings", plan.outgrown.iter().chain(&plan.warnings).cloned().collect(), most);
    out += &list("Images", plan.images.iter().cloned().collect(), most);
    for (title, lines) in [("Rights gained", of_steps(Diff::rights)), ("CRD findings", of_steps(Diff::findings))] {
        // "None" is said only of what has been looked at.
        let is_known = !plan.steps.is_empty() && plan.steps.iter().all(|step| step.diff.is_some());
        out += &if lines.is_empty() && is_known { format!("\n**{title}:** none\n") } else { list(title, lines, most) };
    }
    out
}

fn row(step: &Step) -> String {
    let edge = step.edge.map(|edge| edge.to_string()).unwrap_or_default();
    let cells = [step.version.to_string(), step.bundle.clone(), edge, notes(step)];
    format!("| {} |\n", cells.map(|cell| if cell.is_empty() { cell } else { code(&cell) }).join(" | "))
}

/// A code span, which neither a backtick nor a table's bar can end.
fn code(text: &str) -> String {
    format!("`{}`", text::shorten(&text::printable(text), MOST_LINE_BYTES).replace('`', "'").replace('|', "\\|"))
}

/// An indented block. Unlike a fenced one, nothing in it can end it.
fn list(title: &str, lines: Vec<String>, most: usize) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let count = lines.len();
    let shown = lines.iter().map(|line| text::shorten(&text::printable(&line.replace('\n', " ")), MOST_LINE_BYTES * 3));
    format!("\n**{title}** ({count})\n\n    {}\n", text::list(shown, "\n    ", most))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_plan_fits_a_comment_and_outside_text_stays_in_code() {
        let plan = |number: usize| Plan {
            name: format!("op{number}"),
            steps: vec![Step::new("a`|@b", &"1.0.0".parse().unwrap())],
            images: (0..300).map(|at| format!("example.com/{}:{at}", "x".repeat(200))).collect(),
            warnings: vec!["```\n@everyone".to_owned()],
            ..Plan::default()
        };
        for count in [1, 20, 2000] {
            let comment = describe(&Vec::from_iter((0..count).map(plan)));
            assert!(comment.len() <= MOST_BYTES && comment.contains("`a'\\|@b`"), "{count}");
            assert!(comment.lines().filter(|line| line.contains("@everyone")).all(|line| line.starts_with("    ")));
            assert_eq!(comment.contains(&format!("`op{}`", count - 1)), count < 2000);
        }
    }
}
