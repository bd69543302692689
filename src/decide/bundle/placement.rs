//! Where an operator runs, and what it watches.

#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub(super) namespace: &'a str,
    /// "" for all namespaces; several are sorted and joined with commas.
    pub(super) watch: &'a str,
}

/// The namespaces in a watch scope. There are none in "", which stands for all.
pub fn watched(scope: &str) -> impl Iterator<Item = &str> {
    scope.split(',').filter(|name| !name.is_empty())
}
