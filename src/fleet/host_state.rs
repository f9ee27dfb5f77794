//! One node as the engine sees it: joined with its host's facts, and with claims in flight counted.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::{ClassId, TreeId};
use crate::model::{HostInstances, Node, Service};

/// A position in the fleet's columns. It holds only until the next update is applied.
pub type NodeIndex = u32;

#[derive(Clone, Debug)]
pub struct HostState {
    /// What the node will report once the claims in flight have landed.
    pub node: Arc<Node>,
    /// `None` leaves the node out of every decision.
    pub service: Option<Service>,
    pub instances: Arc<HostInstances>,
    /// Instances with a claim in flight here.
    pub expected: BTreeSet<Uuid>,
    pub(super) reported: Arc<Node>,
    /// The fleet's revision when an update last brought news of this node.
    pub(super) revised: u64,
}

impl HostState {
    /// Whether an instance is on this node's host, or on its way to this node.
    pub fn has_instance(&self, instance: Uuid) -> bool {
        self.instances.contains(instance) || self.expected.contains(&instance)
    }

    /// Whether a consumer in Placement is no instance that is here or on its way.
    pub fn is_stranger(&self, consumer: Uuid) -> bool {
        !self.has_instance(consumer) && !self.instances.arriving.contains(&consumer)
    }
}

/// The few facts that nearly every decision reads of every node, packed so that a pass over them stays in cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeSummary {
    /// Milliseconds since the epoch, or [`NodeSummary::ALWAYS_UP`].
    pub last_seen_ms: i64,
    pub class: ClassId,
    pub tree: Option<TreeId>,
    /// Indexes the fleet's cells. `None` for a node without a service or a known cell.
    pub cell: Option<u16>,
    /// Neither disabled nor forced down.
    pub enabled: bool,
}

impl NodeSummary {
    pub const ALWAYS_UP: i64 = i64::MIN;

    /// Whether the last heartbeat is near enough to now, on either side.
    #[inline]
    pub fn is_up(&self, now_ms: i64, down_time_ms: u64) -> bool {
        (self.last_seen_ms.abs_diff(now_ms) <= down_time_ms) | (self.last_seen_ms == Self::ALWAYS_UP)
    }

    /// Whether nothing has happened but, at most, ordinary heartbeats.
    pub(super) fn continues_as(&self, next: &Self) -> bool {
        const HEARTBEATS_MS: std::ops::RangeInclusive<i64> = 0..=30_000;
        (self.class, self.tree, self.cell, self.enabled) == (next.class, next.tree, next.cell, next.enabled)
            && HEARTBEATS_MS.contains(&next.last_seen_ms.saturating_sub(self.last_seen_ms))
    }
}

/// The weighers' inputs that the fleet keeps as columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WeigherInput {
    FreeRamMb,
    /// With the allocation ratio applied.
    FreeVcpus,
    FreeDiskMb,
    IoOps,
    Instances,
    FailedBuilds,
    HypervisorVersion,
    FreePciDevices,
}

impl WeigherInput {
    pub(super) const ALL: [Self; 8] = [
        Self::FreeRamMb,
        Self::FreeVcpus,
        Self::FreeDiskMb,
        Self::IoOps,
        Self::Instances,
        Self::FailedBuilds,
        Self::HypervisorVersion,
        Self::FreePciDevices,
    ];

    pub(super) fn read(self, node: &Node) -> f64 {
        match self {
            Self::FreeRamMb => node.free_ram_mb as f64,
            Self::FreeVcpus => node.vcpus as f64 * node.cpu_allocation_ratio - node.vcpus_used as f64,
            Self::FreeDiskMb => node.free_disk_mb as f64,
            Self::IoOps => node.io_ops as f64,
            Self::Instances => node.num_instances as f64,
            Self::FailedBuilds => node.failed_builds as f64,
            Self::HypervisorVersion => node.platform.hypervisor_version as f64,
            Self::FreePciDevices => node.pci_pools.iter().map(|pool| pool.count as f64).sum(),
        }
    }
}
