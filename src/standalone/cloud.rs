//! The cloud that a file and the hosts' reports describe, before any claim.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use uuid::Uuid;

use crate::catalog::Catalog;
use crate::model::{
    Aggregate, Cell, Census, FlavorUse, HostInstances, Labels, Member, Name, Node, Provider, Service, Tree, Versions,
    same_in_any_case,
};

#[derive(Clone, Debug, Default)]
pub struct Cloud {
    /// The same for files that say the same, whatever their comments and layout.
    pub digest: Uuid,
    pub captured: Option<crate::model::Timestamp>,
    pub versions: Versions,
    pub cells: Vec<Cell>,
    /// If not, a host may name any.
    pub lists_cells: bool,
    pub aggregates: Arc<Vec<Aggregate>>,
    pub hosts: IndexMap<Name, Host, foldhash::fast::RandomState>,
    pub nodes: IndexMap<Uuid, NodeSlot, foldhash::fast::RandomState>,
    /// The trees that the file writes out, by root.
    pub exact_trees: HashMap<Uuid, Tree>,
    /// The root of every provider in those trees.
    pub exact_roots: HashMap<Uuid, Uuid>,
    /// Where the instances that the file lists are.
    pub residents: HashMap<Uuid, Vec<Member>>,
    /// Those of them that the file describes, and its other allocations.
    pub listed: Arc<Census>,
    pub flavors: Vec<FlavorUse>,
    pub catalog: Arc<Catalog>,
}

#[derive(Clone, Debug)]
pub struct Host {
    pub facts: Arc<HostFacts>,
    /// Never empty.
    pub nodes: smallvec::SmallVec<[Uuid; 1]>,
}

/// Shared by the hosts of one entry.
#[derive(Debug, Default)]
pub struct HostFacts {
    pub service: Service,
    pub aggregate_ids: Vec<i64>,
    pub instances: HostInstances,
    pub is_reported: bool,
}

#[derive(Clone, Debug)]
pub struct NodeSlot {
    pub host: Name,
    pub pattern: Arc<Pattern>,
}

/// Shared by the nodes of one entry, so that 100,000 identical nodes take little more memory than their names.
#[derive(Debug)]
pub struct Pattern {
    /// If its name is empty, each node is named after its host.
    pub node: Node,
    /// The root and its children, which get their UUIDs from the node's. Empty if the file writes the tree out.
    pub providers: Vec<Provider>,
}

/// Makes one of `child_providers` a certain node's.
pub fn adopt(child: &mut Provider, root: Uuid, host: &str) {
    child.uuid = Uuid::new_v5(&root, child.name.as_bytes());
    child.name = format!("{host}_{}", child.name).into();
    child.parent = Some(root);
}

/// As with the host that a request names, case does not matter, unless two hosts differ only in that.
pub fn spelling_in<'a>(clouds: &[&'a Cloud], host: &'a Name) -> &'a Name {
    if clouds.iter().any(|cloud| cloud.hosts.contains_key(host)) {
        return host;
    }
    let mut alike = clouds.iter().flat_map(|cloud| cloud.hosts.keys()).filter(|known| same_in_any_case(known, host));
    alike.next().filter(|first| alike.all(|other| other == *first)).unwrap_or(host)
}

impl Cloud {
    /// All that a host's description can refer to.
    pub fn without_hosts(&self) -> Self {
        let (cells, aggregates, catalog) = (self.cells.clone(), self.aggregates.clone(), self.catalog.clone());
        Self { cells, lists_cells: self.lists_cells, aggregates, catalog, ..Self::default() }
    }

    pub fn labels_of(&self, host: &str) -> Option<&Labels> {
        Some(&self.nodes.get(self.hosts.get(host)?.nodes.first()?)?.pattern.node.labels)
    }

    /// In order of id.
    pub fn aggregates_of<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a Aggregate> + use<'a> {
        let ids = self.hosts.get(host).into_iter().flat_map(|host| &host.facts.aggregate_ids);
        // The ids count from 1, without gaps.
        ids.filter_map(|id| self.aggregates.get(*id as usize - 1))
    }

    pub fn node(&self, uuid: Uuid) -> Option<Node> {
        let NodeSlot { host, pattern } = self.nodes.get(&uuid)?;
        let name = if pattern.node.name.is_empty() { host } else { &pattern.node.name };
        Some(Node { uuid, host: host.clone(), name: name.clone(), ..pattern.node.clone() })
    }

    pub fn tree(&self, root: Uuid) -> Option<Tree> {
        let Some(slot) = self.nodes.get(&root).filter(|slot| !slot.pattern.providers.is_empty()) else {
            return self.exact_trees.get(&root).cloned();
        };
        let mut providers = slot.pattern.providers.clone();
        (providers[0].uuid, providers[0].name) = (root, slot.host.clone());
        providers[1..].iter_mut().for_each(|child| adopt(child, root, &slot.host));
        Some(Tree { providers })
    }

    /// The tree to report when a node's or a provider's usage changes. A derived child changes with its node.
    pub fn root_of(&self, uuid: Uuid) -> Option<Uuid> {
        self.nodes.contains_key(&uuid).then_some(uuid).or_else(|| self.exact_roots.get(&uuid).copied())
    }

    pub fn roots(&self) -> impl Iterator<Item = Uuid> {
        self.nodes.keys().chain(self.exact_trees.keys().filter(|root| !self.nodes.contains_key(*root))).copied()
    }
}
