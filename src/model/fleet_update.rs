//! What a source has read about the cloud.

use std::sync::Arc;

use uuid::Uuid;

use super::{Aggregate, Cell, Claim, FlavorUse, HostInstances, Name, Node, Service, Tree, Versions};

/// News for the fleet. What is not mentioned stays as it was; a key with `None` is gone.
#[derive(Clone, Debug, Default)]
pub struct FleetUpdate {
    pub versions: Option<Versions>,
    /// All cells.
    pub cells: Option<Vec<Cell>>,
    /// All aggregates. Hand over the same `Arc` while they are unchanged, and they are not even compared.
    pub aggregates: Option<Arc<Vec<Aggregate>>>,
    /// By host, the ids of all its aggregates.
    pub memberships: Vec<(Name, Vec<i64>)>,
    pub services: Vec<(Name, Option<Service>)>,
    /// By host. Must be read no earlier than the host's nodes, or an instance that has just landed counts twice.
    pub instances: Vec<(Name, HostInstances)>,
    pub nodes: Vec<(Uuid, Option<Node>)>,
    /// By root provider.
    pub trees: Vec<(Uuid, Option<Tree>)>,
    /// Instances that are new on nodes that this update does not replace. Counting them in is cheaper than
    /// replacing the nodes, but right only if the fleet gets all of the source's updates, in the order of their reads.
    pub arrivals: Vec<Arrival>,
    /// By node, every consumer that has an allocation in its tree, where `trees` does not tell.
    pub consumers: Vec<(Uuid, Vec<Uuid>)>,
    /// Recent claims, whoever made them, of instances that are neither on nor arriving at their node's host.
    pub unreported: Vec<Claim>,
    /// All flavors that have instances. A source reads them only for the packing strategy.
    pub flavors: Option<Vec<FlavorUse>>,
}

/// An instance that takes only the usual resources of its node's root provider, and has no NUMA cells, devices or image
/// properties.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub instance: Uuid,
    pub node: Uuid,
    pub vcpus: i64,
    pub memory_mb: i64,
    pub disk_gb: i64,
    /// Of each of the [`USUAL_CLASSES`](super::USUAL_CLASSES).
    pub amounts: [i64; 3],
}

/// Names a node to a source.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeRef {
    pub uuid: Uuid,
    pub host: Name,
    pub cell: Uuid,
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self { uuid: node.uuid, host: node.host.clone(), cell: node.cell }
    }
}
