//! NUMATopologyFilter: the guest's NUMA cells, pinned CPUs, pages and devices fit the host's cells.

use std::cell::RefCell;

use super::pci_passthrough::{or_any_candidate, placement_allots_devices};
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::numa::{self, PciAsk};
use crate::engine::{RuleContext, pci};
use crate::fleet::{Fleet, HostState, NodeIndex};
use crate::model::numa::{GuestNuma, HostNuma, NumaLimits};
use crate::model::{Cause, Fault, Mappings, Misfit, Node, Reason, Request};

struct NumaTopology<'a> {
    fleet: &'a Fleet,
    request: &'a Request,
    guest: Option<&'a GuestNuma>,
    needs_threads: bool,
    pack: bool,
    reads_mappings: bool,
    /// Takes each host's ratios in turn, so that the networks are not copied for every host.
    limits: RefCell<NumaLimits>,
}

enum Refusal {
    NoTopology,
    NoThreads,
    Misfit(Misfit),
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let request = context.request;
    let asks = |spec: &str, property: &str, value: &str| {
        request.flavor.extra_specs.get(spec).is_some_and(|given| given == value)
            || request.image.properties.get(property).is_some_and(|given| given == value)
    };
    let needs_threads = asks("hw:cpu_policy", "hw_cpu_policy", "dedicated")
        && asks("hw:cpu_thread_policy", "hw_cpu_thread_policy", "require");
    let guest = request.numa.as_ref().filter(|guest| !guest.cells.is_empty());
    if guest.is_none() && !needs_threads {
        return Ok(None);
    }
    let network_metadata = request.network_metadata.clone();
    ready(NumaTopology {
        fleet: context.fleet,
        request,
        guest,
        needs_threads,
        pack: context.shared.pack_numa_cells,
        reads_mappings: guest.is_some() && placement_allots_devices(context),
        limits: RefCell::new(NumaLimits { cpu_allocation_ratio: 1.0, ram_allocation_ratio: 1.0, network_metadata }),
    })
}

impl NumaTopology<'_> {
    fn check(&self, node: &Node, mappings: Option<&Mappings>) -> Result<(), Refusal> {
        let Some(host) = node.numa.as_deref().filter(|host| !host.cells.is_empty()) else {
            return self.guest.map_or(Ok(()), |_| Err(Refusal::NoTopology));
        };
        if self.needs_threads && !host.has_threads() {
            return Err(Refusal::NoThreads);
        }
        let mappings = Some(or_any_candidate(mappings));
        let pci = PciAsk { pools: &node.pci_pools, requests: &self.request.pci_requests, mappings };
        self.fit(node, host, Some(pci)).map_err(Refusal::Misfit)
    }

    fn fit(&self, node: &Node, host: &HostNuma, pci: Option<PciAsk<'_>>) -> Result<(), Misfit> {
        let Some(guest) = self.guest else { return Ok(()) };
        let mut limits = self.limits.borrow_mut();
        limits.cpu_allocation_ratio = node.cpu_allocation_ratio;
        limits.ram_allocation_ratio = node.ram_allocation_ratio;
        numa::fits(host, guest, Some(&limits), pci, self.pack)
    }

    /// Devices are left out where those in use are not known.
    fn would_fit_if_empty(&self, host: &HostState) -> bool {
        let (requests, mappings) = (&self.request.pci_requests, Some(or_any_candidate(None)));
        let pci = pci::all_devices(host).map(|pools| PciAsk { pools, requests, mappings });
        host.node.numa.as_ref().is_some_and(|numa| self.fit(&host.node, &numa.emptied(), pci).is_ok())
    }
}

impl Filter for NumaTopology<'_> {
    fn passes(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.check(&self.fleet.host(id).node, mappings).is_ok())
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let host = self.fleet.host(id);
        match self.check(&host.node, None) {
            Ok(()) => Reason::for_now(Cause::OfferedDevicesNotNear),
            Err(Refusal::NoTopology) => Reason::never(Cause::NoNumaTopology),
            Err(Refusal::NoThreads) => Reason::never(Cause::NoHardwareThreads),
            Err(Refusal::Misfit(Misfit::TooFewCells { wanted, present })) => {
                Reason::never(Cause::TooFewNumaCells).short(wanted as i64, present as i64)
            }
            Err(Refusal::Misfit(misfit)) if self.would_fit_if_empty(host) => Reason::for_now(Cause::Numa(misfit)),
            Err(Refusal::Misfit(misfit)) => Reason::never(Cause::Numa(misfit)),
        }
    }

    fn reads_mappings(&self) -> bool {
        self.reads_mappings
    }

    fn limits(&self, id: NodeIndex) -> Option<NumaLimits> {
        let node = &self.fleet.host(id).node;
        self.guest.map(|_| NumaLimits {
            cpu_allocation_ratio: node.cpu_allocation_ratio,
            ram_allocation_ratio: node.ram_allocation_ratio,
            network_metadata: self.request.network_metadata.clone(),
        })
    }
}
