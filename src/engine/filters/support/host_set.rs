//! A filter whose verdicts are known from a list of host names.

use fixedbitset::FixedBitSet;

use crate::engine::filters::Filter;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Fault, Mappings, Reason};

pub struct HostSet {
    nodes: FixedBitSet,
    members_pass: bool,
    reason: Reason,
}

impl HostSet {
    pub fn only<'a>(fleet: &Fleet, hosts: impl IntoIterator<Item = &'a str>, reason: Reason) -> Self {
        let mut nodes = FixedBitSet::with_capacity(fleet.hosts().len());
        nodes.extend(hosts.into_iter().flat_map(|host| fleet.nodes_of(host)).map(|id| id as usize));
        Self { nodes, members_pass: true, reason }
    }

    pub fn except<'a>(fleet: &Fleet, hosts: impl IntoIterator<Item = &'a str>, reason: Reason) -> Self {
        Self { members_pass: false, ..Self::only(fleet, hosts, reason) }
    }
}

impl Filter for HostSet {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.nodes.contains(id as usize) == self.members_pass)
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        self.reason.clone()
    }

    fn is_a_scope(&self) -> bool {
        true
    }
}
