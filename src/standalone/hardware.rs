//! Works out what a compute node would report, from the short form of a host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::{At, ChildEntry, DeviceEntry, HostEntry, NumaEntry, Problem, Whole};
use crate::catalog::Catalog;
use crate::model::cpu_set::MAX_CPUS;
use crate::model::numa::{HostCell, HostNuma, MAX_CELLS, PagePool};
use crate::model::pci::PciPool;
use crate::model::suggest::unknown;
use crate::model::{COMPUTE_STATUS_DISABLED, Inventory, MAX_AMOUNT, Name, Node, Platform, Provider, Size};

const MAX_CHILD_PROVIDERS: u64 = 256;
const SMALL_PAGE_KB: u64 = 4;
/// Every libvirt compute reports these, and Nova may require them without the flavor naming them.
const NODE_TRAITS: [&str; 3] = ["COMPUTE_NODE", "COMPUTE_SOCKET_PCI_NUMA_AFFINITY", "OWNER_NOVA"];

/// The node and its providers, root first, without their UUIDs or the host's name.
pub fn describe(entry: &HostEntry, catalog: &Catalog) -> Result<(Node, Vec<Provider>), Problem> {
    let missing = |key| entry.name.problem(format!("host {:?} needs `{key}`", *entry.name));
    let vcpus = i64::from(entry.vcpus.ok_or_else(|| missing("vcpus"))?);
    let memory_mb = entry.memory.ok_or_else(|| missing("memory"))?.mib();
    let disk_gb = entry.disk.ok_or_else(|| missing("disk"))?.gib();
    let (reserved, ratios) = (entry.reserved, entry.allocation_ratios);
    let numa = entry.numa.as_ref().map(|numa| topology(numa, vcpus, memory_mb).map_err(|why| numa.problem(why)));
    let numa = numa.transpose()?;
    let dedicated = entry.numa.as_ref().map_or(0, |numa| i64::from(numa.dedicated_cpus));

    let mut inventories = Vec::new();
    for (key, class, total, reserved, ratio) in [
        ("vcpus", "VCPU", vcpus - dedicated, i64::from(reserved.vcpus), ratios.vcpus),
        ("numa", "PCPU", dedicated, 0, 1.0),
        ("memory", "MEMORY_MB", memory_mb, reserved.memory.mib(), ratios.memory),
        ("disk", "DISK_GB", disk_gb, reserved.disk.gib(), ratios.disk),
    ] {
        let complaint = if total > MAX_AMOUNT {
            format!("`{key}` is more than Placement can count")
        } else if reserved > total {
            format!("`reserved` takes more {key} than the host has")
        } else if !(ratio > 0.0 && ratio <= 1e6) {
            format!("the allocation ratio of {key} must be above 0 and at most 1000000, not {ratio}")
        } else {
            inventories.extend((total > 0).then(|| Inventory {
                reserved,
                allocation_ratio: ratio,
                ..inventory(class.into(), total)
            }));
            continue;
        };
        return Err(entry.name.problem(complaint));
    }
    // A compute whose CPUs are all for pinning reports no vCPU.
    if vcpus == 0 && entry.compute.is_none() || memory_mb == 0 {
        return Err(entry.name.problem("a host needs at least 1 vCPU and 1MiB of memory"));
    }
    if let Some((class, amount)) =
        entry.resources.iter().find(|(class, _)| inventories.iter().any(|had| had.class == **class))
    {
        return Err(amount.problem(format!("{class} follows from the host's sizes; leave it out of `resources`")));
    }
    inventories.extend(checked_inventories(&entry.resources)?);

    let mut traits = entry.traits.clone();
    traits.extend(NODE_TRAITS.into_iter().filter(|_| entry.compute.is_none()).map(|name| Name::from(name).into()));
    traits.extend(entry.disabled.then(|| Name::from(COMPUTE_STATUS_DISABLED).into()));
    traits.extend(numa.as_ref().is_some_and(HostNuma::has_threads).then(|| Name::from("HW_CPU_HYPERTHREADING").into()));
    let mut providers = vec![Provider { inventories, traits: checked_traits(&traits)?, ..Provider::default() }];
    providers.extend(children(&entry.child_providers)?);

    let node = Node {
        // A libvirt compute counts only its shared CPUs here.
        vcpus: vcpus - dedicated,
        vcpus_used: reserved.vcpus.into(),
        memory_mb,
        free_ram_mb: memory_mb - reserved.memory.mib(),
        disk_gb,
        disk_used_mb: reserved.disk.gib() * 1024,
        free_disk_mb: (disk_gb - reserved.disk.gib()) * 1024,
        cpu_allocation_ratio: ratios.vcpus,
        ram_allocation_ratio: ratios.memory,
        disk_allocation_ratio: ratios.disk,
        platform: Arc::new(platform(entry.arch.as_deref().unwrap_or("x86_64"))),
        pci_pools: pools(&entry.devices, entry.numa.as_ref().map(|numa| numa.nodes), catalog)?,
        numa: numa.map(Arc::new),
        ..Node::default()
    };
    Ok((node, providers))
}

fn platform(arch: &str) -> Platform {
    Platform {
        hypervisor_type: "QEMU".into(),
        hypervisor_version: 10_000_000,
        cpu_info: serde_json::json!({ "arch": arch }),
        supported_instances: ["kvm", "qemu"].map(|hypervisor| [arch, hypervisor, "hvm"].map(String::from)).into(),
    }
}

fn inventory(class: Name, total: i64) -> Inventory {
    Inventory { class, total, reserved: 0, min_unit: 1, max_unit: total, step_size: 1, allocation_ratio: 1.0, used: 0 }
}

fn checked_inventories(resources: &BTreeMap<Name, At<Whole>>) -> Result<Vec<Inventory>, Problem> {
    let checked = |(class, total): (&Name, &At<Whole>)| {
        check_symbol("resource class", class).map_err(|why| total.problem(why))?;
        match i64::from(total.0) {
            total @ 1..=MAX_AMOUNT => Ok(inventory(class.clone(), total)),
            _ => Err(total.problem(format!("the amount of {class} must be from 1 to {MAX_AMOUNT}"))),
        }
    };
    resources.iter().map(checked).collect()
}

fn checked_traits(written: &[At<Name>]) -> Result<Vec<Name>, Problem> {
    written.iter().try_for_each(|name| check_symbol("trait", name).map_err(|why| name.problem(why)))?;
    let mut traits: Vec<Name> = written.iter().map(|name| Name::clone(name)).collect();
    traits.sort_unstable();
    traits.dedup();
    Ok(traits)
}

fn check_symbol(what: &str, name: &str) -> Result<(), String> {
    let proper = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match proper == name && !name.is_empty() {
        true => Ok(()),
        false => Err(format!("a {what} is made of capitals, digits and `_`; did you mean {proper:?} for {name:?}?")),
    }
}

fn children(entries: &[ChildEntry]) -> Result<Vec<Provider>, Problem> {
    let mut providers: Vec<Provider> = Vec::new();
    for entry in entries {
        if providers.len() as u64 + u64::from(entry.count) > MAX_CHILD_PROVIDERS {
            return Err(entry.name.problem(format!("a host may have {MAX_CHILD_PROVIDERS} child providers at most")));
        }
        let (inventories, traits) = (checked_inventories(&entry.resources)?, checked_traits(&entry.traits)?);
        for number in 1..=entry.count {
            let name = Name::from(format!("{}-{number}", *entry.name));
            if providers.iter().any(|other| other.name == name) {
                return Err(entry.name.problem(format!("child provider {:?} is defined twice", *entry.name)));
            }
            providers.push(Provider {
                name,
                inventories: inventories.clone(),
                traits: traits.clone(),
                ..Provider::default()
            });
        }
    }
    Ok(providers)
}

fn pools(devices: &[DeviceEntry], numa_nodes: Option<u32>, catalog: &Catalog) -> Result<Vec<PciPool>, Problem> {
    let mut pools: Vec<PciPool> = Vec::new();
    for device in devices {
        let alias = catalog.pci_aliases.get(&**device.alias).ok_or_else(|| {
            device.alias.problem(unknown("PCI alias", &device.alias, catalog.pci_aliases.keys().map(String::as_str)))
        })?;
        let by_provider: Vec<_> = match (device.numa_node, numa_nodes) {
            (None, None) => vec![(None, device.count)],
            (None, Some(nodes)) => (0..nodes)
                .map(|node| (Some(node), device.count / nodes + u32::from(node < device.count % nodes)))
                .collect(),
            (Some(node), Some(nodes)) if node < nodes => vec![(Some(node), device.count)],
            (Some(node), nodes) => {
                let nodes = nodes.unwrap_or(0);
                let why = format!("there is no NUMA node {node}: the host's `numa` gives it {nodes}, numbered from 0");
                return Err(device.alias.problem(why));
            }
        };
        let tags = alias.tags();
        for (numa_node, count) in by_provider.into_iter().filter(|share| share.1 > 0) {
            match pools.iter_mut().find(|pool| pool.numa_node == numa_node && pool.tags == tags) {
                Some(pool) => pool.count = pool.count.saturating_add(count),
                None => pools.push(PciPool { count, numa_node, tags: tags.clone() }),
            }
        }
    }
    Ok(pools)
}

fn topology(entry: &NumaEntry, vcpus: i64, memory_mb: i64) -> Result<HostNuma, String> {
    let [nodes, threads, dedicated] = [entry.nodes, entry.threads_per_core, entry.dedicated_cpus].map(u64::from);
    let (vcpus, memory_mb) = (vcpus as u64, memory_mb as u64);
    if !(1..=MAX_CELLS as u64).contains(&nodes) || !(1..=8).contains(&threads) {
        return Err(format!("`nodes` must be from 1 to {MAX_CELLS}, and `threads_per_core` from 1 to 8"));
    }
    if vcpus > MAX_CPUS.into() || dedicated > vcpus {
        return Err(format!("`dedicated_cpus` must be at most the host's `vcpus`, and those at most {MAX_CPUS}"));
    }
    for (key, cpus) in [("vcpus", vcpus), ("dedicated_cpus", dedicated)] {
        if cpus % (nodes * threads) != 0 {
            let step = nodes * threads;
            return Err(format!(
                "`{key}` must give each NUMA node the same whole cores; make {cpus} a multiple of {step}"
            ));
        }
    }
    let pages = page_pools(entry, memory_mb / nodes * 1024)?;
    let (per_node, shared) = ((vcpus / nodes) as u16, ((vcpus - dedicated) / nodes) as u16);
    let cell = |id: u32| {
        let first = id as u16 * per_node;
        HostCell {
            id,
            socket: Some(id),
            shared_cpus: (first..first + shared).collect(),
            dedicated_cpus: (first + shared..first + per_node).collect(),
            cores: (first..first + per_node)
                .step_by(threads as usize)
                .map(|cpu| (cpu..cpu + threads as u16).collect())
                .collect(),
            memory_mb: memory_mb / nodes,
            pages: pages.clone(),
            ..HostCell::default()
        }
    };
    Ok(HostNuma { cells: (0..entry.nodes).map(cell).collect() })
}

/// One NUMA node's pages, smallest first.
fn page_pools(entry: &NumaEntry, memory_kb: u64) -> Result<Vec<PagePool>, String> {
    let kib = |size: Size| size.kib() as u64;
    let mut pools = vec![PagePool { size_kb: SMALL_PAGE_KB, ..PagePool::default() }];
    let mut left_kb = memory_kb;
    for pages in &entry.huge_pages {
        let (size, total, nodes) = (pages.size, pages.total, u64::from(entry.nodes));
        if kib(size) <= SMALL_PAGE_KB || pools.iter().any(|pool| pool.size_kb == kib(size)) {
            return Err(format!("list each size of huge page once, such as 2MiB or 1GiB; {size} will not do"));
        }
        if kib(total) % (kib(size) * nodes) != 0 {
            return Err(format!("{total} does not split evenly into pages of {size} over {nodes} NUMA nodes"));
        }
        left_kb = left_kb.checked_sub(kib(total) / nodes).ok_or("`huge_pages` take more memory than the host has")?;
        pools.push(PagePool { size_kb: kib(size), total: kib(total) / nodes / kib(size), ..PagePool::default() });
    }
    pools[0].total = left_kb / SMALL_PAGE_KB;
    pools.sort_unstable_by_key(|pool| pool.size_kb);
    Ok(pools)
}
