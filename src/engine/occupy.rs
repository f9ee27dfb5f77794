//! What a claim will add to its node's report.

use std::sync::Arc;

use super::pci::PciAsk;
use super::{numa, pci};
use crate::model::numa::NumaLimits;
use crate::model::{Claim, Node};

/// Adds an instance to a node's usage, in the cells and pools where its compute will put it. A topology or device that
/// no longer fits takes nothing, since the compute will refuse it too.
pub fn occupy(node: &mut Node, claim: &Claim, pack_numa_cells: bool) {
    let footprint = &claim.footprint;
    node.vcpus_used = node.vcpus_used.saturating_add(footprint.vcpus);
    node.free_ram_mb = node.free_ram_mb.saturating_sub(footprint.memory_mb);
    node.free_disk_mb = node.free_disk_mb.saturating_sub(footprint.disk_gb.saturating_mul(1024));
    node.num_instances = node.num_instances.saturating_add(1);
    node.io_ops = node.io_ops.saturating_add(1);

    let mappings = Some(&claim.allocation.mappings).filter(|mappings| !mappings.is_empty());
    let limits = NumaLimits {
        cpu_allocation_ratio: node.cpu_allocation_ratio,
        ram_allocation_ratio: node.ram_allocation_ratio,
        network_metadata: footprint.network_metadata.clone(),
    };
    let devices = PciAsk { pools: &node.pci_pools, requests: &footprint.pci_requests, mappings };
    let fitted = (node.numa.as_deref().zip(footprint.numa.as_ref()))
        .and_then(|(host, guest)| numa::fit(host, guest, Some(&limits), Some(devices), pack_numa_cells).ok());
    if !footprint.pci_requests.is_empty() {
        let seat = node.numa.as_deref().zip(fitted.as_ref());
        let _ = pci::consume(&mut node.pci_pools, &footprint.pci_requests, mappings, seat);
    }
    if let Some((host, guest)) = node.numa.as_mut().zip(fitted) {
        numa::consume(Arc::make_mut(host), &guest);
    }
}
