//! Fleets with providers, for unit tests.

use crate::engine::Policy;
use crate::engine::fixtures::{Cloud, NOW, node};
use crate::model::{Inventory, Node, Provider, Tree};
use crate::scheduler::sandbox::Sandbox;

pub fn inventory(class: &str, total: i64, allocation_ratio: f64, used: i64) -> Inventory {
    let class = class.into();
    Inventory { class, total, reserved: 0, min_unit: 1, max_unit: total, step_size: 1, allocation_ratio, used }
}

/// Gives each node the provider that its compute would report, in the aggregates that its host is in so far.
pub fn with_providers(mut cloud: Cloud) -> Cloud {
    let update = &mut cloud.0;
    for node in update.nodes.iter().flat_map(|(_, node)| node) {
        let inventories = vec![
            inventory("DISK_GB", node.disk_gb, 1.0, 0),
            inventory("MEMORY_MB", node.memory_mb, 1.0, node.memory_mb - node.free_ram_mb),
            inventory("VCPU", node.vcpus, node.cpu_allocation_ratio, node.vcpus_used),
        ];
        let ids = update.memberships.iter().filter(|(host, _)| *host == node.host).flat_map(|(_, ids)| ids);
        let all = update.aggregates.clone().unwrap_or_default();
        let mut aggregates: Vec<_> = ids.map(|&id| all[id as usize - 1].uuid).collect();
        aggregates.sort_unstable();
        let provider = Provider { uuid: node.uuid, inventories, aggregates, ..Provider::default() };
        update.trees.push((node.uuid, Some(Tree { providers: vec![provider] })));
    }
    cloud
}

/// Hosts of 64 GiB, each with so many MiB free.
pub fn with_free_memory(hosts: &[(&str, i64)]) -> Cloud {
    Cloud::of(hosts.iter().map(|&(name, free_ram_mb)| Node { free_ram_mb, ..node(name) }))
}

pub fn sandbox(cloud: Cloud) -> Sandbox {
    Sandbox::new(with_providers(cloud).fleet(), &Policy::default(), NOW)
}
