//! The cloud as it would be with every host empty and in service, on which "ever" is judged for a batch.

use std::sync::Arc;
use std::time::Instant;

use crate::engine::{self, Detail, pci};
use crate::fleet::Fleet;
use crate::model::{
    COMPUTE_STATUS_DISABLED, Cell, Fault, FleetUpdate, GroupRule, Inventory, Node, Request, Service, Tree,
};
use crate::scheduler::sandbox::Sandbox;

/// The most of a request's instances that the emptied cloud would take, unless it may take them all. Whatever is not
/// known is settled in the request's favour.
pub(super) fn room(sandbox: &Sandbox, request: &Request) -> Option<usize> {
    let (fleet, mut request) = (&sandbox.fleet, Request { wants_alternates: false, ..request.clone() });
    // The instances of this hint could come to be anywhere.
    request.hints.remove("same_host");
    // Devices that are in use do not tell their providers.
    if sandbox.policy.pci_in_placement || fleet.hosts().iter().any(|host| pci::all_devices(host).is_none()) {
        request.pci_requests.clear();
    }
    // An affinity group might have begun on any host.
    let homes = match request.group.as_ref().map(|group| group.policy) {
        Some(GroupRule::Affinity) => fleet.hosts().iter().map(|host| vec![host.node.host.clone()]).collect(),
        _ => vec![Vec::new()],
    };
    let (policy, network) = (sandbox.policy.clone(), sandbox.network.clone());
    let fleet = emptied(fleet, policy.pack_numa_cells);
    let mut sandbox = Sandbox { fleet, policy, network, members: Vec::new(), now: sandbox.now };
    homes.into_iter().try_fold(0, |most: usize, hosts| {
        if let Some(group) = &mut request.group {
            group.hosts = hosts;
        }
        let (result, report) = sandbox.decide(&request, None, Detail::Counts);
        matches!(result, Err(Fault::NoValidHost(_))).then_some(most.max(report.instance_index))
    })
}

fn emptied(fleet: &Fleet, pack_numa_cells: bool) -> Fleet {
    let open = |cell: &Cell| Cell { disabled: false, reachable: true, ..cell.clone() };
    let mut update = FleetUpdate {
        versions: Some(fleet.versions()),
        cells: Some(fleet.cells().iter().map(open).collect()),
        aggregates: Some(Arc::new(fleet.aggregates().all().to_vec())),
        trees: fleet.providers().trees().map(|tree| (tree.root(), Some(emptied_tree(tree)))).collect(),
        ..FleetUpdate::default()
    };
    for host in fleet.hosts() {
        let (name, pci_pools) = (&host.node.host, pci::all_devices(host).unwrap_or_default().to_vec());
        update.nodes.push((host.node.uuid, Some(Node { pci_pools, ..host.node.emptied() })));
        update.services.push((name.clone(), Some(Service::default())));
        update.memberships.push((name.clone(), fleet.aggregates_of(name).map(|aggregate| aggregate.id).collect()));
    }
    let mut emptied = Fleet::new(Arc::new(move |node, claim| engine::occupy(node, claim, pack_numa_cells)));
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
