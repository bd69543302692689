//! Where an operator runs, and what it watches.

#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub(super) namespace: &'a str,
    /// "" for all namespaces.
    pub(super) watch: &'a str,
}
