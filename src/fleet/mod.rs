//! The cloud in memory: what sources have read, its indexes, and the claims in flight. No I/O.
//!
//! Changes are made in place and cost in proportion to their size, so a claim counts in the very next decision.
//! A clone shares all the bulky parts, and serves as a snapshot for slow work.

mod aggregates;
mod apply;
mod flavors;
mod host_state;
mod in_flight;
mod providers;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use smallvec::SmallVec;
use uuid::Uuid;

pub use self::aggregates::{Aggregates, ClassId, Membership};
pub use self::host_state::{HostState, NodeIndex, NodeSummary, WeigherInput};
pub use self::in_flight::Ticket;
pub use self::providers::{Headroom, Index, Providers, TreeHeadroom, TreeId, TreeSet};
use crate::model::{
    Aggregate, Cell, Claim, FlavorUse, HostInstances, Name, Node, ProviderAllocation, Service, Timestamp, Tree,
    Versions, sorted,
};

/// Adds a claim to a node's usage. The engine supplies it, since it takes NUMA and PCI fitting.
pub type Occupy = Arc<dyn Fn(&mut Node, &Claim) + Send + Sync>;

/// What all the nodes of one host have in common. It may be read before any of them is.
#[derive(Clone, Debug, Default, PartialEq)]
struct HostFacts {
    service: Option<Service>,
    instances: Arc<HostInstances>,
    aggregate_ids: Vec<i64>,
    nodes: SmallVec<[Uuid; 1]>,
}

#[derive(Clone)]
pub struct Fleet {
    versions: Versions,
    cells: Vec<Cell>,
    aggregates: Aggregates,
    providers: Providers,
    hosts: Vec<HostState>,
    summaries: Vec<NodeSummary>,
    weigher_inputs: [Vec<f64>; WeigherInput::ALL.len()],
    id_of_node: HashMap<Uuid, NodeIndex>,
    facts: HashMap<Name, HostFacts>,
    flavors: Arc<Vec<FlavorUse>>,
    in_flight: in_flight::InFlight,
    occupy: Occupy,
    /// When the newest read of each thing began.
    read_at: HashMap<apply::Subject, Instant>,
    revision: u64,
    /// The revisions at which Nova's version and the aggregates last changed.
    versions_revised: u64,
    aggregates_revised: u64,
    /// By provider in a tree that is no node's, the revision and time at which its tree last changed.
    shared_revised: HashMap<Uuid, (u64, Instant)>,
}

impl Fleet {
    pub fn new(occupy: Occupy) -> Self {
        Self {
            versions: Versions::default(),
            cells: Vec::new(),
            aggregates: Aggregates::default(),
            providers: Providers::default(),
            hosts: Vec::new(),
            summaries: Vec::new(),
            weigher_inputs: Default::default(),
            id_of_node: HashMap::default(),
            facts: HashMap::default(),
            flavors: Arc::default(),
            in_flight: in_flight::InFlight::default(),
            occupy,
            read_at: HashMap::default(),
            revision: 0,
            versions_revised: 0,
            aggregates_revised: 0,
            shared_revised: HashMap::default(),
        }
    }

    pub fn versions(&self) -> Versions {
        self.versions
    }

    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    pub fn aggregates(&self) -> &Aggregates {
        &self.aggregates
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    pub fn hosts(&self) -> &[HostState] {
        &self.hosts
    }

    pub fn summaries(&self) -> &[NodeSummary] {
        &self.summaries
    }

    pub fn weigher_input(&self, weigher_input: WeigherInput) -> &[f64] {
        &self.weigher_inputs[weigher_input as usize]
    }

    pub fn host(&self, id: NodeIndex) -> &HostState {
        &self.hosts[id as usize]
    }

    pub fn membership(&self, id: NodeIndex) -> &Membership {
        &self.aggregates.classes()[self.summaries[id as usize].class as usize]
    }

    /// The node's providers, their usage including claims in flight.
    pub fn tree_of(&self, id: NodeIndex) -> Option<&Tree> {
        self.providers.tree(self.summaries[id as usize].tree?)
    }

    pub fn is_up(&self, id: NodeIndex, now: Timestamp, down_time: Duration) -> bool {
        self.host(id).service.as_ref().is_some_and(|service| service.is_up(now, down_time))
    }

    /// Up and enabled.
    pub fn is_in_service(&self, id: NodeIndex, now: Timestamp, down_time: Duration) -> bool {
        self.summaries[id as usize].enabled && self.is_up(id, now, down_time)
    }

    pub fn id_of(&self, node: Uuid) -> Option<NodeIndex> {
        self.id_of_node.get(&node).copied()
    }

    /// The nodes of the host with exactly this name.
    pub fn nodes_of(&self, host: &str) -> impl Iterator<Item = NodeIndex> {
        self.facts.get(host).into_iter().flat_map(|facts| &facts.nodes).filter_map(|node| self.id_of(*node))
    }

    /// The aggregates of the host with exactly this name, in order of id, even if none of its nodes is known.
    pub fn aggregates_of<'a>(&'a self, host: &str) -> impl Iterator<Item = &'a Aggregate> + use<'a> {
        let ids = self.facts.get(host).into_iter().flat_map(|facts| &facts.aggregate_ids);
        ids.filter_map(|&id| self.aggregates.get(id))
    }

    /// The hosts that are in an aggregate and have no node.
    pub fn members_without_nodes(&self) -> impl Iterator<Item = &Name> {
        let members = self.facts.iter().filter(|(_, facts)| !facts.aggregate_ids.is_empty()).map(|(host, _)| host);
        members.filter(|host| self.nodes_of(host).next().is_none())
    }

    /// Grows with every update.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether an update since that revision has changed anything that a rule can see of this node.
    pub fn node_revised_since(&self, node: Uuid, revision: u64) -> bool {
        self.versions_revised > revision || self.id_of(node).is_none_or(|id| self.host(id).revised > revision)
    }

    pub fn shared_provider_revised_since(&self, provider: Uuid, revision: u64) -> bool {
        self.shared_revised.get(&provider).is_some_and(|(revised, _)| *revised > revision)
            || self.node_of_tree_with(provider).is_some_and(|id| self.host(id).revised > revision)
    }

    pub fn aggregates_revised_since(&self, revision: u64) -> bool {
        self.aggregates_revised > revision
    }

    /// Puts an instance on a node, or with a `sign` of -1 takes it off, as if its compute and Placement had reported
    /// that. It is for copies of the fleet on which moves and traces are played. `edit` changes the node's usage.
    pub fn count_instance(
        &mut self,
        id: NodeIndex,
        instance: Uuid,
        by_provider: &BTreeMap<Uuid, ProviderAllocation>,
        sign: i64,
        edit: impl FnOnce(&mut Node),
    ) {
        self.providers.charge(by_provider, sign);
        let host = &mut self.hosts[id as usize];
        edit(Arc::make_mut(&mut host.reported));
        let Some(facts) = self.facts.get_mut(&host.reported.host) else { return };
        sorted::count(&mut Arc::make_mut(&mut facts.instances).uuids, instance, sign);
        for node in facts.nodes.clone() {
            self.id_of(node).map(|id| self.derive(id));
        }
    }

    /// A sharing provider can lie in another node's tree.
    fn node_of_tree_with(&self, provider: Uuid) -> Option<NodeIndex> {
        self.id_of(self.providers.tree(self.providers.tree_of(provider)?)?.root())
    }

    /// Rebuilds all that is derived for one node. Returns whether a rule could see a difference.
    fn derive(&mut self, id: NodeIndex) -> bool {
        let index = id as usize;
        let reported = self.hosts[index].reported.clone();
        let no_facts = HostFacts::default();
        let facts = self.facts.get(&reported.host).unwrap_or(&no_facts);

        let mut node = reported.clone();
        let mut expected = BTreeSet::new();
        for claim in self.in_flight.weighing_on(reported.uuid) {
            if expected.insert(claim.instance) {
                (self.occupy)(Arc::make_mut(&mut node), claim);
            }
        }

        let service = facts.service.as_ref();
        let summary = NodeSummary {
            last_seen_ms: service
                .and_then(|s| s.last_seen)
                .map_or(NodeSummary::ALWAYS_UP, |seen| seen.timestamp_millis()),
            class: self.aggregates.class_of(&facts.aggregate_ids),
            tree: self.providers.tree_of(reported.uuid),
            cell: service.and(self.cells.iter().position(|cell| cell.uuid == reported.cell)).map(|cell| cell as u16),
            enabled: service.is_some_and(|service| !service.disabled && !service.forced_down),
        };

        let old_summary = std::mem::replace(&mut self.summaries[index], summary);
        let host = &mut self.hosts[index];
        let same_node = Arc::ptr_eq(&host.node, &node) || host.node == node;
        let changed = !same_node || host.instances != facts.instances || !old_summary.continues_as(&summary);
        host.node = node;
        host.expected = expected;
        host.service = facts.service.clone();
        host.instances = facts.instances.clone();
        self.derive_weigher_inputs(id);
        changed
    }

    /// Adds a node's newest claim to its usage. Deriving the node again would fit all its earlier claims anew.
    fn add_claim(&mut self, claim: &Claim) {
        let Some(id) = self.id_of(claim.node) else { return };
        let host = &mut self.hosts[id as usize];
        if host.expected.insert(claim.instance) {
            (self.occupy)(Arc::make_mut(&mut host.node), claim);
            self.derive_weigher_inputs(id);
        }
    }

    fn derive_weigher_inputs(&mut self, id: NodeIndex) {
        for input in WeigherInput::ALL {
            self.weigher_inputs[input as usize][id as usize] = input.read(&self.hosts[id as usize].node);
        }
    }
}
