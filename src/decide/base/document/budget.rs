//! How much more memory the values being read may take.

use super::Cause;
use crate::decide::base::limits::Limits;

/// What a mapping counts as, in nodes. As a value it takes about 640 bytes, and any other node about 64.
pub(super) const MAPPING_NODES: usize = 10;

#[derive(Clone, Copy)]
pub(super) struct Budget<'a> {
    pub(super) limits: &'a Limits,
    pub(super) nodes_left: usize,
    pub(super) alias_nodes_left: usize,
}

impl<'a> Budget<'a> {
    pub(super) fn new(limits: &'a Limits) -> Self {
        Self { limits, nodes_left: limits.max_nodes, alias_nodes_left: limits.max_alias_nodes }
    }

    pub(super) fn spend(&mut self, nodes: usize) -> Result<(), Cause> {
        self.nodes_left = self.nodes_left.checked_sub(nodes).ok_or(Cause::Nodes(self.limits.max_nodes))?;
        Ok(())
    }
}
