//! The cloud as its computes would report it if every instance in the ledger had been built.

use std::sync::Arc;

use foldhash::HashSet;
use uuid::Uuid;

use super::index::{Index, LedgerAllocation};
use crate::engine::{add_instance, numa};
use crate::model::{FleetUpdate, HostInstances, Member, Node, ServerGroup, Tree};
use crate::standalone::cloud::Cloud;

#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub cloud: &'a Cloud,
    pub index: &'a Index,
}

impl Usage<'_> {
    pub fn node(self, uuid: Uuid) -> Option<Node> {
        self.node_without(uuid, |_| false)
    }

    /// The node as if some instances were not on it.
    pub fn node_without(self, uuid: Uuid, is_left_out: impl Fn(Uuid) -> bool) -> Option<Node> {
        let mut node = self.cloud.node(uuid)?;
        for (_, allocation) in self.index.allocations_on(uuid).filter(|(instance, _)| !is_left_out(*instance)) {
            add_allocation(&mut node, allocation);
        }
        Some(node)
    }

    fn tree(self, root: Uuid) -> Option<Tree> {
        let mut tree = self.cloud.tree(root)?;
        tree.providers.iter_mut().for_each(|provider| self.index.charge(provider));
        Some(tree)
    }

    /// Adds all about some trees, their nodes and those nodes' hosts. What the cloud lacks is reported as gone.
    pub fn report(self, roots: impl IntoIterator<Item = Uuid>, update: &mut FleetUpdate) {
        let mut hosts_done = HashSet::default();
        for root in roots {
            update.trees.push((root, self.tree(root)));
            update.nodes.push((root, self.node(root)));
            let host = self.cloud.nodes.get(&root).and_then(|slot| self.cloud.hosts.get_key_value(&slot.host));
            let Some((name, host)) = host.filter(|(name, host)| host.nodes.len() == 1 || hosts_done.insert(*name))
            else {
                continue;
            };
            let mut instances = HostInstances::clone(&host.facts.instances);
            for (instance, allocation) in host.nodes.iter().flat_map(|node| self.index.allocations_on(*node)) {
                instances.uuids.push(instance);
                for property in &allocation.image_properties {
                    let count = instances.image_properties.entry(property.clone()).or_default();
                    *count = count.saturating_add(1);
                }
            }
            instances.uuids.sort();
            instances.uuids.dedup();
            update.instances.push((name.clone(), instances));
            update.services.push((name.clone(), Some(host.facts.service.clone())));
            update.memberships.push((name.clone(), host.facts.aggregate_ids.clone()));
        }
    }

    pub fn members(self, group: &ServerGroup) -> Vec<Member> {
        let defined = self.cloud.catalog.server_groups.values().filter(|defined| Some(defined.uuid) == group.uuid);
        let mut instances = group.members.clone();
        instances.extend(defined.flat_map(|defined| &defined.members));
        instances.extend(group.uuid.into_iter().flat_map(|uuid| self.index.members(uuid)));
        instances.sort();
        instances.dedup();
        let mut members = Vec::with_capacity(instances.len());
        for instance in instances {
            let allocations = self.index.allocations(instance).iter();
            members.extend(allocations.map(|allocation| Member::settled(instance, allocation.host.clone())));
            members.extend(self.cloud.residents.get(&instance).into_iter().flatten().cloned());
        }
        members
    }
}

/// Adds an instance that has been built, with the very CPUs and devices that it was given when it was claimed.
fn add_allocation(node: &mut Node, allocation: &LedgerAllocation) {
    add_instance(node, allocation.vcpus, allocation.memory_mb, allocation.disk_gb);
    node.disk_used_mb = node.disk_used_mb.saturating_add(allocation.disk_gb.saturating_mul(1024));
    if let (Some(host), Some(guest)) = (&mut node.numa, &allocation.numa) {
        numa::consume(Arc::make_mut(host), guest);
    }
    if !allocation.devices.is_empty() {
        for taken in &allocation.devices {
            let mut owed = taken.count;
            for pool in
                node.pci_pools.iter_mut().filter(|pool| pool.numa_node == taken.numa_node && pool.tags == taken.tags)
            {
                let paid = owed.min(pool.count);
                (pool.count, owed) = (pool.count - paid, owed - paid);
            }
        }
        // A compute does not report an empty pool.
        node.pci_pools.retain(|pool| pool.count > 0);
    }
}
