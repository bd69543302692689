//! Fields that the cluster does not know.
//!
//! OLM drops them in silence, so published bundles have them; server-side apply refuses the whole object. Only the API
//! server can tell a typo from a field newer than this program, so they are removed when it names them.

use serde_json::Value;

/// What the API server says after the path of such a field.
pub const UNDECLARED: &str = ": field not declared in schema";

/// Removes the fields that an API server's refusal calls undeclared, and returns their paths. The list is empty
/// if the refusal has another cause.
///
/// The server names only the first in each map, so the next attempt may bring more.
pub fn drop_undeclared(object: &mut Value, api_server_message: &str) -> Vec<String> {
    api_server_message
        .lines()
        .filter_map(|line| line.trim().strip_suffix(UNDECLARED))
        .map(|line| if line.starts_with('.') { line } else { line.split_once("): ").map_or("", |(_, path)| path) })
        .filter(|path| remove(object, path))
        .map(str::to_owned)
        .collect()
}

/// Follows a path such as `.spec.containers[name="a"].x`. Keys may hold dots, so the object decides where each ends.
fn remove(value: &mut Value, path: &str) -> bool {
    match (value, path.strip_prefix('.')) {
        (Value::Object(fields), Some(path)) => {
            fields
                .iter_mut()
                .any(|(key, field)| path.strip_prefix(key.as_str()).is_some_and(|rest| remove(field, rest)))
                || fields.remove(path).is_some()
        }
        // All items of a list have one schema, so what is undeclared in one is undeclared in all.
        (Value::Array(items), None) => past_selector(path)
            .is_some_and(|rest| items.iter_mut().map(|item| usize::from(remove(item, rest))).sum::<usize>() > 0),
        _ => false,
    }
}

/// What follows a leading `[0]` or `[key="value"]`.
fn past_selector(path: &str) -> Option<&str> {
    let mut rest = path.strip_prefix('[')?.chars();
    let mut quoted = false;
    loop {
        match rest.next()? {
            '\\' => drop(rest.next()),
            '"' => quoted = !quoted,
            ']' if !quoted => return Some(rest.as_str()),
            _ => {}
        }
    }
}
