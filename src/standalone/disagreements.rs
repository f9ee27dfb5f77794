//! The long form of a host gives some facts twice: as Nova has them, and as Placement does. An edit of only one of the
//! two would seem to be ignored, so each difference is named.

use super::cloud::Cloud;
use crate::model::{COMPUTE_STATUS_DISABLED, Name, Node, Provider};

const MOST_NAMED: usize = 10;

pub fn warn(cloud: &Cloud) {
    let found = find(cloud);
    found.iter().take(MOST_NAMED).for_each(|disagreement| tracing::warn!("{disagreement}"));
    if found.len() > MOST_NAMED {
        tracing::warn!("the cloud file has {} more such disagreements", found.len() - MOST_NAMED);
    }
}

pub fn find(cloud: &Cloud) -> Vec<String> {
    let mut found = Vec::new();
    for (uuid, slot) in cloud.nodes.iter().filter(|_| !cloud.exact_trees.is_empty()) {
        let Some(root) = cloud.exact_trees.get(uuid).map(|tree| &tree.providers[0]) else { continue };
        let all = of_host(cloud, &slot.host, root).chain(of_node(&slot.pattern.node, root));
        found.extend(all.map(|what| format!("host {:?} {what}; change both", slot.host)));
    }
    found
}

fn of_host<'a>(cloud: &'a Cloud, host: &'a Name, root: &'a Provider) -> impl Iterator<Item = String> + 'a {
    let is_disabled = cloud.hosts[host].facts.service.disabled;
    let status = (is_disabled != root.traits.iter().any(|name| &**name == COMPUTE_STATUS_DISABLED)).then(|| {
        let (state, has) = if is_disabled { ("disabled", "lacks") } else { ("enabled", "has") };
        format!("is {state}, but its provider {has} the trait {COMPUTE_STATUS_DISABLED}")
    });
    // Nova does not put bare-metal nodes into their host's aggregates.
    let is_mirrored = cloud.hosts[host].nodes.len() == 1 && root.inventory("MEMORY_MB").is_some();
    let own: Vec<_> = cloud.aggregates_of(host).collect();
    let missing = own.iter().filter(|aggregate| !root.aggregates.contains(&aggregate.uuid));
    let missing = missing.map(|it| format!("is in aggregate {:?}, but its provider is not in {}", it.name, it.uuid));
    let foreign = root.aggregates.iter().filter(|uuid| own.iter().all(|aggregate| aggregate.uuid != **uuid));
    let foreign = foreign.filter_map(|uuid| cloud.aggregates.iter().find(|aggregate| aggregate.uuid == *uuid));
    let foreign = foreign.map(|it| format!("is not in aggregate {:?}, but its provider is in {}", it.name, it.uuid));
    status.into_iter().chain(missing.chain(foreign).filter(|_| is_mirrored).collect::<Vec<_>>())
}

fn of_node(node: &Node, root: &Provider) -> Vec<String> {
    let mut found = Vec::new();
    let pinnable = root.inventory("PCPU").map_or(0, |inventory| inventory.total);
    for (class, key, total, ratio_key, ratio) in [
        ("VCPU", "vcpus", node.vcpus, "cpu_allocation_ratio", node.cpu_allocation_ratio),
        ("MEMORY_MB", "memory_mb", node.memory_mb, "ram_allocation_ratio", node.ram_allocation_ratio),
        ("DISK_GB", "disk_gb", node.disk_gb, "disk_allocation_ratio", node.disk_allocation_ratio),
    ] {
        let Some(inventory) = root.inventory(class) else { continue };
        // Some drivers count the CPUs for pinning among a node's vCPUs.
        if total != inventory.total && (class != "VCPU" || total != inventory.total + pinnable) {
            found.push(format!("has {key} {total}, but its provider's total of {class} is {}", inventory.total));
        }
        if ratio as f32 != inventory.allocation_ratio as f32 {
            found.push(format!(
                "has {ratio_key} {ratio}, but its provider's for {class} is {}",
                inventory.allocation_ratio
            ));
        }
    }
    let in_cells = node.numa.iter().flat_map(|numa| &numa.cells).map(|cell| cell.memory_mb as f64).sum::<f64>();
    // A kernel keeps a little memory out of the cells.
    if in_cells > 0.0 && !(0.9..1.1).contains(&(node.memory_mb as f64 / in_cells)) {
        found.push(format!("has {} MiB of memory, but its NUMA cells have {in_cells}", node.memory_mb));
    }
    found
}
