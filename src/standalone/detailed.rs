//! One host in the short form with all its details, as snapshots write it, and the long form that it stands for.

use uuid::Uuid;

use super::file::{At, ComputeEntry, HostEntry, OtherUsage, Problem, Ratios, Reserved, Whole};
use super::hardware;
use crate::catalog::{Catalog, derive_uuid};
use crate::engine::resident;
use crate::model::{COMPUTE_STATUS_DISABLED, Instance, Inventory, Name, Node, Provider, Size};

impl HostEntry {
    pub(super) fn is_detailed(&self) -> bool {
        self.nodes.is_empty()
            && (self.compute.is_some() || !self.instances.is_empty() || !self.other_allocations.is_empty())
    }
}

/// The node and its providers before any instance is counted. `aggregates` are those that the host is in.
pub fn describe(entry: &HostEntry, catalog: &Catalog, aggregates: &[Uuid]) -> Result<(Node, Vec<Provider>), Problem> {
    if entry.count.is_some() {
        return Err(entry.name.problem("`instances` and `compute` are one host's; they do not go with `count`"));
    }
    let (mut node, mut providers) = hardware::describe(entry, catalog)?;
    (node.uuid, node.name) = (entry.uuid.unwrap_or_else(|| derive_uuid("node", &entry.name)), Name::clone(&entry.name));
    providers[0].aggregates = aggregates.to_vec();
    if let Some(compute) = &entry.compute {
        if compute.numa.is_some() && entry.numa.is_some() || !compute.pci_pools.is_empty() && !entry.devices.is_empty()
        {
            return Err(entry
                .name
                .problem("give NUMA cells and devices either under `compute` or beside it, not both"));
        }
        add_details(&mut node, &mut providers[0], compute);
    }
    providers[0].aggregates.sort_unstable();
    providers[0].aggregates.dedup();
    (providers[0].uuid, providers[0].name) = (node.uuid, node.name.clone());
    providers[1..].iter_mut().for_each(|child| super::cloud::adopt(child, node.uuid, &entry.name));
    Ok((node, providers))
}

fn add_details(node: &mut Node, root: &mut Provider, compute: &ComputeEntry) {
    let ComputeEntry { address, io_ops, failed_builds, other_usage: other, .. } = *compute;
    (node.address, node.io_ops, node.failed_builds) = (address, io_ops, failed_builds);
    (node.stats, node.metrics) = (compute.stats.clone(), compute.metrics.clone());
    node.name = compute.node.clone().unwrap_or(node.name.clone());
    node.platform = compute.platform.clone().unwrap_or(node.platform.clone());
    node.numa = compute.numa.clone().or(node.numa.take());
    node.pci_pools.extend(compute.pci_pools.iter().cloned());
    node.add_sizes(other.instances, other.vcpus, other.memory_mb, 0);
    node.disk_used_mb = node.disk_used_mb.saturating_add(other.disk_mb);
    node.free_disk_mb = node.free_disk_mb.saturating_sub(other.disk_mb).saturating_sub(other.missing_disk_mb);
    root.aggregates.extend(&compute.provider_aggregates);
    root.inventories.retain(|inventory| !compute.shared_disk || &*inventory.class != "DISK_GB");
}

/// The short form of a host that is written with one node. `None` if it could not say the same, as when Nova and
/// Placement disagree about the host. `aggregates` are those that the host is in.
pub fn condense(long: &HostEntry, root: &Provider, instances: &[&Instance], aggregates: &[Uuid]) -> Option<HostEntry> {
    let [reported] = &long.nodes[..] else { return None };
    let mut empty = Node::clone(reported);
    instances.iter().for_each(|instance| resident::subtract(&mut empty, &instance.request.flavor, &instance.held));
    let mut short = by_sizes(long, &empty, root, aggregates)?;
    let describe = |entry: &HostEntry| describe(entry, &Catalog::default(), aggregates).ok();
    let (plain, _) = describe(&short)?;
    let compute = short.compute.as_mut()?;
    let disk_mb = empty.disk_used_mb.checked_sub(plain.disk_used_mb)?;
    compute.other_usage = OtherUsage {
        instances: empty.num_instances,
        vcpus: empty.vcpus_used.checked_sub(plain.vcpus_used)?,
        memory_mb: plain.free_ram_mb.checked_sub(empty.free_ram_mb)?,
        disk_mb,
        missing_disk_mb: plain.free_disk_mb.checked_sub(empty.free_disk_mb)?.checked_sub(disk_mb)?,
    };
    compute.platform = (empty.platform != plain.platform).then_some(empty.platform);

    let (mut node, providers) = describe(&short)?;
    instances.iter().for_each(|instance| resident::add(&mut node, &instance.request.flavor, &instance.held));
    let node = Node { cell: reported.cell, host: reported.host.clone(), labels: reported.labels.clone(), ..node };
    (node == **reported && outline(&providers[0]) == outline(root)).then_some(short)
}

fn by_sizes(long: &HostEntry, empty: &Node, root: &Provider, aggregates: &[Uuid]) -> Option<HostEntry> {
    const SIZES: [&str; 3] = ["VCPU", "MEMORY_MB", "DISK_GB"];
    let [vcpus, memory, disk] = SIZES.map(|class| root.inventory(class).map_or(0, |inventory| inventory.reserved));
    let gib = |gib: i64| Size::from_mib(gib.saturating_mul(1024));
    let others = root.inventories.iter().filter(|inventory| !SIZES.contains(&&*inventory.class));
    let resource = |it: &Inventory| Some((it.class.clone(), Whole(it.total.try_into().ok()?).into()));
    let traits = root.traits.iter().filter(|name| &***name != COMPUTE_STATUS_DISABLED);
    let compute = ComputeEntry {
        node: Some(empty.name.clone()).filter(|name| *name != *long.name),
        address: empty.address,
        io_ops: empty.io_ops,
        failed_builds: empty.failed_builds,
        shared_disk: empty.disk_gb > 0 && root.inventory("DISK_GB").is_none(),
        provider_aggregates: root.aggregates.iter().copied().filter(|it| !aggregates.contains(it)).collect(),
        stats: empty.stats.clone(),
        metrics: empty.metrics.clone(),
        numa: empty.numa.clone(),
        pci_pools: empty.pci_pools.clone(),
        ..ComputeEntry::default()
    };
    Some(HostEntry {
        uuid: Some(empty.uuid),
        vcpus: Some(empty.vcpus.try_into().ok()?),
        memory: Some(Size::from_mib(empty.memory_mb)),
        disk: Some(gib(empty.disk_gb)),
        reserved: Reserved { vcpus: vcpus.try_into().ok()?, memory: Size::from_mib(memory), disk: gib(disk) },
        allocation_ratios: Ratios {
            vcpus: empty.cpu_allocation_ratio,
            memory: empty.ram_allocation_ratio,
            disk: empty.disk_allocation_ratio,
        },
        traits: traits.cloned().map(At::from).collect(),
        resources: others.map(resource).collect::<Option<_>>()?,
        compute: Some(Box::new(compute)),
        ..long.clone().without_hardware()
    })
}

/// Without its usage, which follows from the allocations.
fn outline(provider: &Provider) -> Provider {
    let mut inventories: Vec<_> = provider.inventories.iter().map(|it| Inventory { used: 0, ..it.clone() }).collect();
    inventories.sort_by(|a, b| a.class.cmp(&b.class));
    Provider { inventories, consumers: Vec::new(), generation: 0, saved: None, ..provider.clone() }
}
