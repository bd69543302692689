//! A plan for people.

use std::io;

use super::examine::Depth;
use super::listing::{Listing, Needed, Plan, Step};
use crate::cli::output::{self, Colour};
use crate::decide::base::text;
use crate::decide::record::StepKind;

pub fn describe(plans: &[Plan], listing: &Listing, depth: Depth, with_names: bool) -> io::Result<String> {
    let images: String = listing.images.iter().flatten().map(|image| text::printable(image) + "\n").collect();
    if depth.images && !depth.diff {
        return Ok(images);
    }
    let mut parts: Vec<String> = Vec::new();
    for plan in plans {
        let title =
            if with_names { format!("ClusterExtension {}\n", text::printable(&plan.name)) } else { String::new() };
        parts.push(title + &one(plan)?);
    }
    parts.extend(depth.images.then_some(images));
    Ok(parts.join("\n"))
}

fn one(plan: &Plan) -> io::Result<String> {
    let mut hops = 0_usize;
    let mut number = |step: &Step| {
        hops += usize::from(step.edge.is_some());
        step.edge.map(|_| hops)
    };
    let numbered: Vec<(Option<usize>, &Step)> = plan.steps.iter().map(|step| (number(step), step)).collect();
    let rows: Vec<[String; 5]> = numbered.iter().map(|(number, step)| row(*number, step)).collect();
    let note = if rows.iter().any(|[.., note]| !note.is_empty()) { "NOTE" } else { "" };
    let mut out = match &plan.installed {
        _ if rows.is_empty() && plan.obstacle.is_some() => String::new(),
        Some(installed) if plan.steps.iter().all(|step| step.needs_edit) => {
            let gated = if rows.is_empty() { String::new() } else { output::table(header(note), rows)? };
            format!("Nothing to do: {installed} stays installed.\n{gated}")
        }
        _ => output::table(header(note), rows)?,
    };
    out.extend(plan.outlook.iter().map(|outlook| text::printable(outlook) + "\n"));
    out.extend(plan.obstacle.iter().map(|obstacle| labelled(Colour::Red, "no route", obstacle)));
    for (number, step) in numbered {
        let details = details(step);
        if !details.is_empty() {
            let title = number.map_or_else(|| format!("{}, on", kind(step)), |number| format!("Hop {number}, to"));
            out +=
                &format!("\n{title} {}{}\n{details}", step.version, if step.gate.is_some() { " (gated)" } else { "" });
        }
    }
    Ok(out)
}

fn header(note: &str) -> [&str; 5] {
    ["HOP", "VERSION", "EDGE", "BUNDLE", note]
}

fn kind(step: &Step) -> &'static str {
    if step.kind == Some(StepKind::Return) { "Way back" } else { "New config" }
}

/// What is particular about a step, in a few words.
pub fn notes(step: &Step) -> String {
    let notes = [
        step.kind.map(|_| kind(step).to_lowercase()),
        step.downgrade.then(|| "downgrade".to_owned()),
        step.pending.then(|| "under way".to_owned()),
        step.refused.as_ref().map(|_| "refused".to_owned()),
        step.gate.as_ref().map(|gate| format!("gated: {}", gate.reason)),
        step.deprecated.as_ref().map(|_| "deprecated".to_owned()),
        step.catalog.as_ref().map(|catalog| format!("from {catalog}")),
        step.leaves_default_channel.as_ref().map(|channel| format!("not in the default channel, {channel}")),
    ];
    text::list(notes.into_iter().flatten(), "; ", usize::MAX)
}

fn row(number: Option<usize>, step: &Step) -> [String; 5] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
    [
        or_dash(number.map(|number| number.to_string())),
        step.version.to_string(),
        or_dash(step.edge.map(|edge| edge.to_string())),
        step.bundle.clone(),
        notes(step),
    ]
}

fn details(step: &Step) -> String {
    let mut out = String::new();
    out.extend(step.refused.iter().map(|why| labelled(Colour::Red, "refused", why)));
    if !step.needs_edit {
        out.extend(step.gate.iter().map(|gate| labelled(Colour::Yellow, "gated", &gate.message)));
    }
    out.extend(step.deprecated.iter().map(|why| labelled(Colour::Yellow, "deprecated", why)));
    for Needed { requirement, met } in &step.requirements {
        out += &match met {
            Some(true) => labelled(Colour::Green, "requires", &format!("{requirement} (met)")),
            Some(false) => labelled(Colour::Red, "requires", &format!("{requirement} (not met)")),
            None => labelled(Colour::Yellow, "requires", requirement),
        };
    }
    out.extend(step.diff.iter().map(ToString::to_string));
    if let Some(changes) = &step.change_set {
        out += "  On this cluster:\n";
        out.extend(changes.iter().map(|change| format!("    {}\n", text::printable(&change.to_string()))));
    }
    out
}

fn labelled(colour: Colour, label: &str, message: &str) -> String {
    format!(
        "  {}: {}\n",
        output::paint(colour, label),
        text::list(message.lines().map(text::printable), "\n    ", usize::MAX)
    )
}
