//! Well-known causes that the fleet does not show: devices in use, and leaked allocations.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use uuid::Uuid;

use super::remedy::Change;
use super::some_of;
use crate::fleet::{Fleet, HostState, NodeIndex};
use crate::model::pci::{PciPool, PciRequest};
use crate::model::{Fault, FleetUpdate, HostInstances, Name, Provider, ProviderAllocation, Request, counted};
use crate::openstack::Cloud;

/// The most nodes whose allocations are gone through.
const MOST_SUSPECTS: usize = 20;

/// Tells the fleet of all its hosts' PCI devices, so that a host that never had one is not taken to be full.
pub(super) async fn learn_devices(cloud: &Cloud, fleet: &mut Fleet, requests: &[PciRequest]) -> Result<(), Fault> {
    let mut update = FleetUpdate::default();
    for cell in fleet.cells().iter().filter(|cell| cell.reachable) {
        let mut taken = cloud.taken_devices(cell.uuid).await?;
        // What a claim in flight takes is in neither the node's pools nor the table.
        let is_known = |host: &&HostState| host.expected.is_empty() && fleet.nodes_of(&host.node.host).nth(1).is_none();
        for host in fleet.hosts().iter().filter(|host| host.node.cell == cell.uuid).filter(is_known) {
            let taken = taken.remove(&host.node.uuid).into_iter().flatten().map(|pool| as_wanted(pool, requests));
            let all_devices = Some(host.node.pci_pools.iter().cloned().chain(taken).collect::<Vec<_>>().into());
            let instances = HostInstances { all_devices, ..HostInstances::clone(&host.instances) };
            update.instances.push((host.node.host.clone(), instances));
        }
    }
    fleet.apply(update, Instant::now());
    Ok(())
}

/// Not all tags of a device in use are known, so it is given those that a request for such a device wants.
fn as_wanted(mut pool: PciPool, requests: &[PciRequest]) -> PciPool {
    let agrees = |(tag, wanted): (&String, &Option<String>)| {
        pool.tags.get(tag).zip(wanted.as_ref()).is_none_or(|(found, wanted)| found.eq_ignore_ascii_case(wanted))
    };
    let spec = requests.iter().flat_map(|request| &request.specs).find(|spec| spec.iter().all(agrees));
    pool.tags.extend(spec.into_iter().flatten().filter_map(|(tag, wanted)| Some((tag.clone(), wanted.clone()?))));
    pool
}

/// Allocations on a host that belong to none of its instances.
pub(super) struct Leak {
    pub host: Name,
    consumers: Vec<Uuid>,
    /// By provider. Empty for a cloud file, which does not say who holds how much.
    shares: BTreeMap<Uuid, ProviderAllocation>,
}

impl Leak {
    pub fn note(&self) -> String {
        let (host, count) = (&self.host, counted(self.consumers.len(), "allocation"));
        let found = format!("{host} has {count} belonging to no instance there: {}.", some_of(&self.consumers));
        match self.shares.is_empty() {
            true => format!("{found} A migration that was under way would look the same in a file."),
            false => format!("{found} See `nova-manage placement audit --verbose`, and its `--delete`."),
        }
    }

    pub fn mending(&self, request: &Request) -> Change {
        let advice = format!("delete the allocations on {} that belong to no instance there", self.host);
        Change::freeing(advice, request, self.shares.clone())
    }
}

/// Looks on the likeliest of `nodes`.
pub(super) async fn leaks(cloud: Option<&Cloud>, fleet: &Fleet, nodes: &[NodeIndex]) -> Result<Vec<Leak>, Fault> {
    let strangers = |id| -> Vec<Uuid> {
        let consumers = providers(fleet, id).iter().flat_map(|provider| &provider.consumers).copied();
        consumers
            .filter(|&consumer| fleet.host(id).is_stranger(consumer))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    };
    let mut suspects: Vec<NodeIndex> = nodes.iter().copied().filter(|&id| !strangers(id).is_empty()).collect();
    suspects.sort_by_cached_key(|&id| Reverse(unreported_memory(fleet, id)));
    let mut leaks = Vec::new();
    for id in suspects.into_iter().take(MOST_SUSPECTS) {
        leaks.push(match cloud {
            Some(cloud) => leak_on(cloud, fleet, id).await?,
            None => Leak { host: fleet.host(id).node.host.clone(), consumers: strangers(id), shares: BTreeMap::new() },
        });
    }
    leaks.retain(|leak| !leak.consumers.is_empty());
    Ok(leaks)
}

async fn leak_on(cloud: &Cloud, fleet: &Fleet, id: NodeIndex) -> Result<Leak, Fault> {
    let (host, mut held) = (fleet.host(id), Vec::new());
    for provider in providers(fleet, id).iter().filter(|provider| provider.inventories.iter().any(|it| it.used > 0)) {
        let consumers = cloud.consumers_of(provider.uuid).await?.into_iter();
        held.extend(consumers.filter(|it| host.is_stranger(it.0)).map(|(consumer, it)| (consumer, provider.uuid, it)));
    }
    let strangers: BTreeSet<Uuid> = held.iter().map(|(consumer, ..)| *consumer).collect();
    let consumers = cloud.strays(&host.node.host, &Vec::from_iter(strangers)).await?;
    let mut shares = BTreeMap::<Uuid, ProviderAllocation>::new();
    for (_, provider, resources) in held.into_iter().filter(|(consumer, ..)| consumers.contains(consumer)) {
        for (class, amount) in resources {
            *shares.entry(provider).or_default().resources.entry(class).or_default() += amount;
        }
    }
    Ok(Leak { host: host.node.host.clone(), consumers, shares })
}

fn providers(fleet: &Fleet, id: NodeIndex) -> &[Provider] {
    fleet.tree_of(id).map_or(&[], |tree| &tree.providers)
}

/// How much more memory is allocated on a node than its compute says is in use.
fn unreported_memory(fleet: &Fleet, id: NodeIndex) -> i64 {
    let inventories = providers(fleet, id).iter().flat_map(|provider| &provider.inventories);
    let allocated = inventories.filter(|it| &*it.class == "MEMORY_MB").map(|it| it.used).fold(0, i64::saturating_add);
    let node = &fleet.host(id).node;
    allocated.saturating_sub(node.memory_mb.saturating_sub(node.free_ram_mb))
}
