//! Adds an instance to its node's usage.

use std::sync::Arc;

use super::pci::PciAsk;
use super::{numa, pci};
use crate::model::numa::{GuestNuma, NumaLimits};
use crate::model::{Claim, Node};

/// What [`take_hardware`] found for an instance.
pub struct Hardware {
    /// The guest topology as it was fitted.
    pub numa: Option<GuestNuma>,
    /// Whether the node had all the NUMA cells and PCI devices that the instance needs.
    pub fits: bool,
}

/// Adds an instance that is being built to a node's usage. A topology or device that no longer fits takes nothing,
/// since the compute will refuse it too.
pub fn occupy(node: &mut Node, claim: &Claim, pack_numa_cells: bool) {
    let footprint = &claim.footprint;
    node.vcpus_used = node.vcpus_used.saturating_add(footprint.vcpus);
    node.free_ram_mb = node.free_ram_mb.saturating_sub(footprint.memory_mb);
    node.free_disk_mb = node.free_disk_mb.saturating_sub(footprint.disk_gb.saturating_mul(1024));
    node.num_instances = node.num_instances.saturating_add(1);
    node.io_ops = node.io_ops.saturating_add(1);
    take_hardware(node, claim, pack_numa_cells);
}

/// Takes from the NUMA cells and PCI pools that the node's compute will choose for this instance.
pub fn take_hardware(node: &mut Node, claim: &Claim, pack_numa_cells: bool) -> Hardware {
    let footprint = &claim.footprint;
    let mappings = Some(&claim.allocation.mappings).filter(|mappings| !mappings.is_empty());
    let guest = footprint.numa.as_ref().filter(|guest| !guest.cells.is_empty());
    let fitted = node.numa.as_deref().zip(guest).and_then(|(host, guest)| {
        let limits = NumaLimits {
            cpu_allocation_ratio: node.cpu_allocation_ratio,
            ram_allocation_ratio: node.ram_allocation_ratio,
            network_metadata: footprint.network_metadata.clone(),
        };
        let devices = PciAsk { pools: &node.pci_pools, requests: &footprint.pci_requests, mappings };
        numa::fit(host, guest, Some(&limits), Some(devices), pack_numa_cells).ok()
    });
    let near = node.numa.as_deref().zip(fitted.as_ref());
    let has_devices = footprint.pci_requests.is_empty()
        || pci::consume(&mut node.pci_pools, &footprint.pci_requests, mappings, near).is_ok();
    if let Some((host, guest)) = node.numa.as_mut().zip(fitted.as_ref()) {
        numa::consume(Arc::make_mut(host), guest);
    }
    Hardware { fits: has_devices && fitted.is_some() == guest.is_some(), numa: fitted }
}
