//! Whether a set of host cells is near the instance's devices and networks. Which guest cell is where does not matter.

use smallvec::SmallVec;

use super::PciAsk;
use crate::engine::cell_set::{CellSet, Quota, cells_where};
use crate::engine::pci::DeviceAllocator;
use crate::model::Misfit;
use crate::model::numa::{HostCell, NetworkMetadata};

pub(super) struct Affinity<'a> {
    devices: Option<DeviceAllocator<'a>>,
    /// For each of the guest's networks, the cells attached to it. A network on no cell is equally near to all.
    networks: SmallVec<[CellSet; 4]>,
}

impl<'a> Affinity<'a> {
    pub fn new(cells: &[&HostCell], pci: Option<PciAsk<'a>>, wanted: Option<&NetworkMetadata>) -> Self {
        let mut networks = SmallVec::<[CellSet; 4]>::new();
        if let Some(wanted) = wanted {
            let physnets = wanted.physnets.iter();
            let physnets = physnets.map(|name| cells_where(cells, |cell| cell.networks.physnets.contains(name)));
            let tunnel = wanted.tunneled.then(|| cells_where(cells, |cell| cell.networks.tunneled));
            networks.extend(physnets.chain(tunnel).filter(|&attached| attached != 0));
        }
        Self {
            devices: pci.filter(|ask| !ask.requests.is_empty()).map(|ask| DeviceAllocator::new(ask, cells)),
            networks,
        }
    }

    pub fn check(&self, occupied: CellSet) -> Result<(), Misfit> {
        if self.networks.iter().any(|attached| attached & occupied == 0) {
            return Err(Misfit::NetworkAffinity);
        }
        match &self.devices {
            Some(allocator) if allocator.draw(Some(occupied)).is_err() => Err(Misfit::PciAffinity),
            _ => Ok(()),
        }
    }

    /// The only cells that matter to [`Self::check`].
    pub fn deciding_cells(&self) -> CellSet {
        let for_devices = self.devices.as_ref().map_or(0, DeviceAllocator::deciding_cells);
        self.networks.iter().fold(for_devices, |cells, attached| cells | attached)
    }

    /// Conditions that follow from [`Self::check`], each with the refusal that it stands for.
    pub fn quotas(&self) -> impl Iterator<Item = (Quota, Misfit)> {
        let networks = self.networks.iter().map(|&attached| {
            let mut quota = Quota::of(1);
            quota.supply(Some(attached), 1);
            (quota, Misfit::NetworkAffinity)
        });
        networks.chain(self.devices.iter().flat_map(DeviceAllocator::quotas).map(|quota| (quota, Misfit::PciAffinity)))
    }

    /// The refusal when each quota can be met, but no set of cells passes the whole check.
    pub fn joint_misfit(&self) -> Misfit {
        match (&self.devices, self.networks.is_empty()) {
            (None, _) => Misfit::NetworkAffinity,
            (Some(_), true) => Misfit::PciAffinity,
            (Some(_), false) => Misfit::PciAndNetworkAffinity,
        }
    }
}
