//! Taking an instance's PCI devices from a host's pools, as Nova's `PciDeviceStats` does.

mod allocator;
mod diagnosis;
mod matching;
#[cfg(test)]
pub(super) mod tests;

pub(super) use allocator::DeviceAllocator;
pub use diagnosis::{all_devices, mismatch};
pub use matching::matches;
use smallvec::SmallVec;

use super::cell_set::cells_where;
use crate::model::Mappings;
use crate::model::numa::{GuestNuma, HostCell, HostNuma, MAX_CELLS};
use crate::model::pci::{PciPool, PciRequest};

/// A host's pools and what an instance wants of them.
#[derive(Clone, Copy, Debug)]
pub struct PciAsk<'a> {
    pub pools: &'a [PciPool],
    pub requests: &'a [PciRequest],
    /// The providers that an allocation candidate gives to each request group.
    pub mappings: Option<&'a Mappings>,
}

/// Why a host's pools cannot serve the requests. `request` is a position in the instance's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shortage {
    Devices { request: usize, wanted: u32, free: u64 },
    SplitProvider,
}

/// Whether the pools can serve all the requests together, wherever the guest's cells may be.
pub fn supports(pools: &[PciPool], requests: &[PciRequest], mappings: Option<&Mappings>) -> Result<(), Shortage> {
    DeviceAllocator::new(PciAsk { pools, requests, mappings }, &[]).draw(None).map(drop)
}

/// Takes the requested devices out of the pools, near the cells of the fitted guest if it has any.
/// On a shortage the pools stay as they were.
pub fn consume(
    pools: &mut Vec<PciPool>,
    requests: &[PciRequest],
    mappings: Option<&Mappings>,
    fitted: Option<(&HostNuma, &GuestNuma)>,
) -> Result<(), Shortage> {
    let fitted = fitted.filter(|(_, guest)| !guest.cells.is_empty());
    let cells: SmallVec<[&HostCell; 8]> = fitted.iter().flat_map(|(host, _)| &host.cells).take(MAX_CELLS).collect();
    let occupied = fitted.map(|(_, guest)| {
        cells_where(&cells, |host_cell| guest.cells.iter().any(|cell| cell.id == Some(host_cell.id)))
    });
    let mut left = DeviceAllocator::new(PciAsk { pools, requests, mappings }, &cells).draw(occupied)?.into_iter();
    pools.retain_mut(|pool| left.next().flatten().map(|count| pool.count = count).is_some());
    Ok(())
}
