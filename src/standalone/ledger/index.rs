//! A worker's copy of the ledger, indexed by node, provider and server group.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::numa::GuestNuma;
use crate::model::pci::PciPool;
use crate::model::{Name, Provider, ProviderAllocation, Resources};

/// All that the ledger knows of one instance. This and [`LedgerAllocation`] are the ledger's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// At most one on any node. An instance that is being moved has two.
    #[serde(rename = "stays")]
    pub allocations: Vec<LedgerAllocation>,
    /// The allocations as they were before the last claim, for undoing it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<LedgerAllocation>,
}

/// An instance on a node. One that is known only from a cast takes no resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LedgerAllocation {
    pub host: Name,
    pub node: Uuid,
    /// False if it is known only from a cast.
    pub claimed: bool,
    #[serde(rename = "allocations")]
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
    pub vcpus: i64,
    pub memory_mb: i64,
    pub disk_gb: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_group: Option<Uuid>,
    /// As it was fitted, so that every worker sees the same CPUs pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa: Option<GuestNuma>,
    /// How many devices it has of each pool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<PciPool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_properties: Vec<(Name, Name)>,
}

/// What these allocations take together, by provider.
pub fn total_by_provider(allocations: &[LedgerAllocation]) -> BTreeMap<Uuid, ProviderAllocation> {
    let mut total = BTreeMap::<Uuid, ProviderAllocation>::new();
    for (provider, amounts) in allocations.iter().flat_map(|allocation| &allocation.by_provider) {
        add(&mut total.entry(*provider).or_default().resources, &amounts.resources, 1);
    }
    total
}

fn add(total: &mut Resources, amounts: &Resources, sign: i64) {
    for (class, amount) in amounts {
        let sum = total.entry(class.clone()).or_default();
        *sum = sum.saturating_add(amount.saturating_mul(sign));
    }
}

#[derive(Debug, Default)]
struct ProviderUsage {
    used: Resources,
    consumers: BTreeSet<Uuid>,
}

#[derive(Debug, Default)]
pub struct Index {
    records: HashMap<Uuid, Record>,
    on_node: HashMap<Uuid, BTreeSet<Uuid>>,
    in_group: HashMap<Uuid, BTreeSet<Uuid>>,
    usage: HashMap<Uuid, ProviderUsage>,
    /// The nodes and providers whose usage has changed since the last [`Index::take_touched`].
    touched: HashSet<Uuid>,
}

impl Index {
    pub fn allocations(&self, instance: Uuid) -> &[LedgerAllocation] {
        self.record(instance).map_or(&[], |record| &record.allocations)
    }

    pub fn record(&self, instance: Uuid) -> Option<&Record> {
        self.records.get(&instance)
    }

    /// In the order of the instances' UUIDs.
    pub fn allocations_on(&self, node: Uuid) -> impl Iterator<Item = (Uuid, &LedgerAllocation)> {
        let instances = self.on_node.get(&node).into_iter().flatten();
        instances.filter_map(move |&instance| {
            Some((instance, self.allocations(instance).iter().find(|allocation| allocation.node == node)?))
        })
    }

    pub fn occupied_nodes(&self) -> impl Iterator<Item = Uuid> {
        self.on_node.keys().copied()
    }

    pub fn members(&self, group: Uuid) -> impl Iterator<Item = Uuid> {
        self.in_group.get(&group).into_iter().flatten().copied()
    }

    pub fn used(&self, provider: Uuid, class: &str) -> i64 {
        self.usage.get(&provider).and_then(|usage| usage.used.get(class)).copied().unwrap_or(0)
    }

    /// Adds the ledger's claims to what the file says of a provider.
    pub fn charge(&self, provider: &mut Provider) {
        let Some(usage) = self.usage.get(&provider.uuid) else { return };
        for inventory in &mut provider.inventories {
            inventory.used = inventory.used.saturating_add(usage.used.get(&inventory.class).copied().unwrap_or(0));
        }
        provider.consumers.extend(&usage.consumers);
        provider.consumers.sort();
        provider.consumers.dedup();
    }

    /// Replaces an instance's record, and returns the old one. An empty record stands for none.
    pub fn put(&mut self, instance: Uuid, record: Record) -> Record {
        let old = self.records.remove(&instance).unwrap_or_default();
        for allocation in &old.allocations {
            leave(&mut self.on_node, allocation.node, instance);
            allocation.server_group.into_iter().for_each(|group| leave(&mut self.in_group, group, instance));
            self.touched.insert(allocation.node);
        }
        for (provider, amounts) in total_by_provider(&old.allocations) {
            let usage = self.usage.entry(provider).or_default();
            add(&mut usage.used, &amounts.resources, -1);
            usage.consumers.remove(&instance);
            if usage.consumers.is_empty() {
                self.usage.remove(&provider);
            }
            self.touched.insert(provider);
        }
        for allocation in &record.allocations {
            self.on_node.entry(allocation.node).or_default().insert(instance);
            if let Some(group) = allocation.server_group {
                self.in_group.entry(group).or_default().insert(instance);
            }
            self.touched.insert(allocation.node);
        }
        for (provider, amounts) in total_by_provider(&record.allocations) {
            let usage = self.usage.entry(provider).or_default();
            add(&mut usage.used, &amounts.resources, 1);
            usage.consumers.insert(instance);
            self.touched.insert(provider);
        }
        if !record.allocations.is_empty() {
            self.records.insert(instance, record);
        }
        old
    }

    pub fn clear(&mut self) {
        let mut touched = std::mem::take(&mut self.touched);
        touched.extend(self.on_node.keys().chain(self.usage.keys()));
        *self = Self { touched, ..Self::default() };
    }

    pub fn take_touched(&mut self) -> HashSet<Uuid> {
        std::mem::take(&mut self.touched)
    }
}

fn leave(sets: &mut HashMap<Uuid, BTreeSet<Uuid>>, key: Uuid, instance: Uuid) {
    if sets.get_mut(&key).is_some_and(|instances| instances.remove(&instance) && instances.is_empty()) {
        sets.remove(&key);
    }
}
