//! The cloud as it would be with every host empty and in service.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::{Policy, pci};
use crate::fleet::Fleet;
use crate::model::{COMPUTE_STATUS_DISABLED, Cell, FleetUpdate, Inventory, Node, Service, Tree};
use crate::scheduler::empty_fleet;

/// The hosts keep their positions.
pub fn emptied(fleet: &Fleet, policy: &Policy) -> Fleet {
    let open = |cell: &Cell| Cell { disabled: false, reachable: true, ..cell.clone() };
    let mut update = FleetUpdate {
        versions: Some(fleet.versions()),
        cells: Some(fleet.cells().iter().map(open).collect()),
        aggregates: Some(Arc::new(fleet.aggregates().all().to_vec())),
        trees: fleet.providers().trees().map(|tree| (tree.root(), Some(emptied_tree(tree)))).collect(),
        ..FleetUpdate::default()
    };
    for host in fleet.hosts() {
        let (name, pci_pools) = (&host.node.host, pci::all_devices(host).unwrap_or(&host.node.pci_pools).to_vec());
        update.nodes.push((host.node.uuid, Some(Node { pci_pools, ..host.node.emptied() })));
        update.services.push((name.clone(), Some(Service::default())));
        update.memberships.push((name.clone(), fleet.aggregates_of(name).map(|aggregate| aggregate.id).collect()));
    }
    let mut emptied = empty_fleet(policy);
    emptied.apply(update, Instant::now());
    emptied
}

fn emptied_tree(tree: &Tree) -> Tree {
    let mut tree = tree.clone();
    for provider in &mut tree.providers {
        provider.inventories = provider.inventories.iter().map(Inventory::emptied).collect();
        provider.traits.retain(|name| &**name != COMPUTE_STATUS_DISABLED);
        provider.consumers.clear();
    }
    tree
}
