//! Instances that have been built, as opposed to claims in flight: what they hold, and their coming and going.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::numa;
use super::occupy::take_hardware;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::numa::GuestNuma;
use crate::model::pci::PciPool;
use crate::model::{Allocation, Claim, Flavor, Held, Node, Request};

/// What an instance would hold on a node with this allocation. `None` if the node's compute would refuse it.
pub fn fit(node: &Node, request: &Request, allocation: Allocation, pack_numa_cells: bool) -> Option<Held> {
    if request.numa.is_none() && request.pci_requests.is_empty() {
        return Some(Held { by_provider: allocation.by_provider, ..Held::default() });
    }
    let (mut after, claim) = (
        node.clone(),
        Claim { allocation: allocation.into(), footprint: Arc::new(request.into()), ..Claim::default() },
    );
    let hardware = take_hardware(&mut after, &claim, pack_numa_cells);
    let devices = devices_taken(&node.pci_pools, &after.pci_pools);
    hardware.fits.then_some(Held {
        by_provider: Arc::unwrap_or_clone(claim.allocation).by_provider,
        numa: hardware.numa,
        devices,
    })
}

pub fn arrive(fleet: &mut Fleet, id: NodeIndex, instance: Uuid, flavor: &Flavor, held: &Held) {
    fleet.count_instance(id, instance, &held.by_provider, 1, |node| add(node, flavor, held));
}

pub fn leave(fleet: &mut Fleet, id: NodeIndex, instance: Uuid, flavor: &Flavor, held: &Held) {
    let all_devices = fleet.host(id).instances.all_devices.clone();
    fleet.count_instance(id, instance, &held.by_provider, -1, |node| {
        subtract(node, flavor, held);
        // Requests draw on the pools in their order, so one that had run out goes back to its place.
        if let Some(all) = all_devices.filter(|_| !held.devices.is_empty()) {
            node.pci_pools.sort_by_key(|pool| all.iter().position(|other| is_same_kind(pool, other)));
        }
    });
}

pub fn add(node: &mut Node, flavor: &Flavor, held: &Held) {
    node.add_sizes(1, flavor.vcpus, flavor.memory_mb, flavor.root_gb.saturating_add(flavor.ephemeral_gb));
    add_hardware(node, held.numa.as_ref(), &held.devices);
}

pub fn subtract(node: &mut Node, flavor: &Flavor, held: &Held) {
    node.add_sizes(-1, -flavor.vcpus, -flavor.memory_mb, -flavor.root_gb.saturating_add(flavor.ephemeral_gb));
    if let (Some(host), Some(guest)) = (&mut node.numa, &held.numa) {
        numa::release(Arc::make_mut(host), guest);
    }
    for freed in &held.devices {
        match node.pci_pools.iter_mut().find(|pool| is_same_kind(pool, freed)) {
            Some(pool) => pool.count = pool.count.saturating_add(freed.count),
            None => node.pci_pools.push(freed.clone()),
        }
    }
}

/// Takes the very CPUs and devices that an instance was given.
pub fn add_hardware(node: &mut Node, fitted: Option<&GuestNuma>, devices: &[PciPool]) {
    if let (Some(host), Some(guest)) = (&mut node.numa, fitted) {
        numa::consume(Arc::make_mut(host), guest);
    }
    if !devices.is_empty() {
        for taken in devices {
            let mut owed = taken.count;
            for pool in node.pci_pools.iter_mut().filter(|pool| is_same_kind(pool, taken)) {
                let paid = owed.min(pool.count);
                (pool.count, owed) = (pool.count - paid, owed - paid);
            }
        }
        // A compute does not report an empty pool.
        node.pci_pools.retain(|pool| pool.count > 0);
    }
}

/// The devices that have gone from each kind of pool.
pub fn devices_taken(before: &[PciPool], after: &[PciPool]) -> Vec<PciPool> {
    let mut counts = BTreeMap::<_, i64>::new();
    for (pools, sign) in [(before, 1), (after, -1)] {
        for pool in pools {
            *counts.entry((pool.numa_node, &pool.tags)).or_default() += sign * i64::from(pool.count);
        }
    }
    let pool = |((numa_node, tags), count): ((_, &BTreeMap<_, _>), i64)| {
        Some(PciPool { count: u32::try_from(count).ok().filter(|&count| count > 0)?, numa_node, tags: tags.clone() })
    };
    counts.into_iter().filter_map(pool).collect()
}

fn is_same_kind(one: &PciPool, other: &PciPool) -> bool {
    one.numa_node == other.numa_node && one.tags == other.tags
}
