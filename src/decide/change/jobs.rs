//! The Jobs of a plain bundle. Each runs once in a step that brings or changes it, and is never repaired.
//!
//! A Job's stamp in the inventory is the digest of the manifest that it has completed with.

use super::goal::{Apply, Context};
use super::seen::Seen;
use crate::decide::bundle::desired::Manifest;

pub(super) enum Due {
    Nothing,
    /// It has just completed, and is to be stamped as this.
    Stamp(Seen),
    Wait,
    /// A Job cannot be updated, and would not run again if it were.
    Replace,
    /// It is created or taken over, like any other object.
    Write,
}

/// `seen` is the Job if it is the extension's.
pub(super) fn due(job: &Manifest, seen: Option<&Seen>, apply: &Apply, context: &Context) -> Due {
    let has_run = context.inventory.get(&job.key).is_some_and(|item| item.stamp.as_ref() == Some(&job.digest));
    match seen {
        _ if !apply.is_stepping => Due::Nothing,
        None if has_run => Due::Nothing,
        None => Due::Write,
        // It has been taken over, and has yet to be applied.
        Some(seen) if seen.manifest.is_empty() => Due::Write,
        Some(seen) if seen.manifest != job.digest => Due::Replace,
        Some(seen) if seen.is_rolled_out() => Due::Stamp(Seen { stamp: job.digest.clone(), ..seen.clone() }),
        Some(_) => Due::Wait,
    }
}
