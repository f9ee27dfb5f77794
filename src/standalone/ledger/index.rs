//! A worker's copy of the ledger, indexed by node, provider and server group.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::de::DeserializeOwned;
use smallvec::SmallVec;
use uuid::Uuid;

use super::record::{HostRecord, LedgerAllocation, Record, WorkerRecord};
use crate::model::{Arrival, FlavorUse, Name, Provider, Timestamp, sorted};
use crate::standalone::store::{Key, Kind, LedgerError, News};

/// Beyond this many, as when the whole ledger is read, their nodes count as touched.
const MOST_ARRIVALS: usize = 4096;

pub type Workers = Arc<HashMap<Uuid, WorkerRecord>>;

/// One record, or the lack of it, under its UUID.
#[derive(Debug)]
pub enum Entry {
    Instance(Uuid, Option<Arc<Record>>),
    Host(Uuid, Option<Arc<HostRecord>>),
    Worker(Uuid, Option<WorkerRecord>),
}

impl Entry {
    /// `None` for a guard, which has no record.
    pub fn read((kind, uuid): Key, json: Option<&str>) -> Result<Option<Self>, LedgerError> {
        fn parse<T: DeserializeOwned>(what: &str, uuid: Uuid, json: Option<&str>) -> Result<Option<T>, LedgerError> {
            json.map(serde_json::from_str)
                .transpose()
                .map_err(|error| LedgerError::damaged(format!("{what} {uuid}"), error))
        }
        // A list is read with room for four, and every worker keeps every record.
        let shrunk = |mut record: Record| {
            record.allocations.shrink_to_fit();
            record.before.shrink_to_fit();
            Arc::new(record)
        };
        Ok(match kind {
            Kind::Instance => Some(Self::Instance(uuid, parse("instance", uuid, json)?.map(shrunk))),
            Kind::Host => Some(Self::Host(uuid, parse("host", uuid, json)?.map(Arc::new))),
            Kind::Worker => Some(Self::Worker(uuid, parse("worker", uuid, json)?)),
            Kind::Room | Kind::Group => None,
        })
    }

    pub fn written(&self) -> (Key, Option<String>) {
        fn json(record: &Option<impl serde::Serialize>) -> Option<String> {
            record.as_ref().map(|record| serde_json::to_string(record).expect("a record's keys are strings"))
        }
        match self {
            Self::Instance(uuid, record) => ((Kind::Instance, *uuid), json(record)),
            Self::Host(uuid, record) => ((Kind::Host, *uuid), json(record)),
            Self::Worker(uuid, record) => ((Kind::Worker, *uuid), json(record)),
        }
    }
}

#[derive(Debug, Default)]
struct ProviderUsage {
    used: SmallVec<[(Name, i64); 3]>,
    /// Sorted.
    consumers: Vec<Uuid>,
}

impl ProviderUsage {
    fn add(&mut self, class: &Name, amount: i64) {
        match self.used.iter_mut().find(|(known, _)| known == class) {
            Some((_, used)) => *used = used.saturating_add(amount),
            None => self.used.push((class.clone(), amount)),
        }
    }

    fn of(&self, class: &str) -> i64 {
        self.used.iter().find(|(known, _)| &**known == class).map_or(0, |(_, used)| *used)
    }
}

/// What the instances on one node add up to, so that a claim costs the same however many there are.
#[derive(Debug, Default)]
pub struct NodeUsage {
    /// Sorted.
    pub instances: Vec<Uuid>,
    pub vcpus: i64,
    pub memory_mb: i64,
    pub disk_gb: i64,
    /// See [`LedgerAllocation::is_particular`].
    pub particular: BTreeSet<Uuid>,
}

#[derive(Debug, Default)]
pub struct Index {
    records: HashMap<Uuid, Arc<Record>>,
    on_node: HashMap<Uuid, NodeUsage>,
    in_group: HashMap<Uuid, BTreeSet<Uuid>>,
    usage: HashMap<Uuid, ProviderUsage>,
    hosts: HashMap<Name, Arc<HostRecord>>,
    host_names: HashMap<Uuid, Name>,
    /// The hosts that will be down unless they are reported again.
    deadlines: BTreeSet<(Timestamp, Name)>,
    workers: Workers,
    /// By key. Kept only when asked for, since it takes the parsing of every request.
    flavors: Option<HashMap<u64, FlavorUse>>,
    /// The nodes and providers whose usage has changed other than by `arrivals`, and the hosts whose records have
    /// changed, until someone takes them.
    pub touched: HashSet<Uuid>,
    pub touched_hosts: BTreeSet<Name>,
    /// The new instances whose whole effect an [`Arrival`] describes, until someone takes them.
    pub arrivals: Vec<Arrival>,
}

impl Index {
    pub fn allocations(&self, instance: Uuid) -> &[LedgerAllocation] {
        self.record(instance).map_or(&[], |record| &record.allocations)
    }

    pub fn allocation_on(&self, instance: Uuid, node: Uuid) -> Option<&LedgerAllocation> {
        self.allocations(instance).iter().find(|allocation| allocation.node == node)
    }

    pub fn record(&self, instance: Uuid) -> Option<&Arc<Record>> {
        self.records.get(&instance)
    }

    pub fn records(&self) -> impl Iterator<Item = (&Uuid, &Arc<Record>)> {
        self.records.iter()
    }

    pub fn node_usage(&self, node: Uuid) -> Option<&NodeUsage> {
        self.on_node.get(&node)
    }

    /// Sorted.
    pub fn instances_on(&self, node: Uuid) -> &[Uuid] {
        self.node_usage(node).map_or(&[], |usage| &usage.instances)
    }

    pub fn occupied_nodes(&self) -> impl Iterator<Item = Uuid> {
        self.on_node.keys().copied()
    }

    pub fn groups(&self) -> impl Iterator<Item = Uuid> {
        self.in_group.keys().copied()
    }

    pub fn members(&self, group: Uuid) -> impl Iterator<Item = Uuid> {
        self.in_group.get(&group).into_iter().flatten().copied()
    }

    pub fn used(&self, provider: Uuid, class: &str) -> i64 {
        self.usage.get(&provider).map_or(0, |usage| usage.of(class))
    }

    pub fn host(&self, name: &str) -> Option<&Arc<HostRecord>> {
        self.hosts.get(name)
    }

    pub fn host_names(&self) -> impl Iterator<Item = &Name> {
        self.hosts.keys()
    }

    pub fn workers(&self) -> &Workers {
        &self.workers
    }

    /// Adds the ledger's claims to what the file says of a provider.
    pub fn charge(&self, provider: &mut Provider) {
        let Some(usage) = self.usage.get(&provider.uuid) else { return };
        for inventory in &mut provider.inventories {
            inventory.used = inventory.used.saturating_add(usage.of(&inventory.class));
        }
        provider.consumers.extend(&usage.consumers);
        if provider.consumers.len() > usage.consumers.len() {
            provider.consumers.sort();
            provider.consumers.dedup();
        }
    }

    pub fn flavors(&self) -> Option<impl Iterator<Item = &FlavorUse>> {
        self.flavors.as_ref().map(HashMap::values)
    }

    pub fn begin_counting_flavors(&mut self) {
        let flavors = self.flavors.insert(HashMap::default());
        self.records.values().for_each(|record| count_flavor(flavors, record, 1));
    }

    /// Touches the hosts whose time has passed.
    pub fn expire(&mut self, now: Timestamp) {
        while self.deadlines.first().is_some_and(|(expires, _)| *expires <= now) {
            self.touched_hosts.extend(self.deadlines.pop_first().map(|(_, host)| host));
        }
    }

    pub fn take(&mut self, news: News<'_>) -> Result<(), LedgerError> {
        match news {
            News::Restart => {
                let Self { mut touched, mut touched_hosts, on_node, usage, hosts, flavors, .. } = std::mem::take(self);
                touched.extend(on_node.into_keys().chain(usage.into_keys()));
                touched_hosts.extend(hosts.into_keys());
                (self.touched, self.touched_hosts) = (touched, touched_hosts);
                self.flavors = flavors.map(|_| HashMap::default());
            }
            News::Record(key, json) => drop(Entry::read(key, json)?.map(|entry| self.put(entry))),
        }
        Ok(())
    }

    /// Returns what it replaces.
    pub fn put(&mut self, entry: Entry) -> Entry {
        match entry {
            Entry::Instance(uuid, record) => Entry::Instance(uuid, self.put_instance(uuid, record)),
            Entry::Host(uuid, record) => Entry::Host(uuid, self.put_host(uuid, record)),
            Entry::Worker(uuid, Some(record)) => {
                Entry::Worker(uuid, Arc::make_mut(&mut self.workers).insert(uuid, record))
            }
            Entry::Worker(uuid, None) => Entry::Worker(uuid, Arc::make_mut(&mut self.workers).remove(&uuid)),
        }
    }

    fn put_instance(&mut self, instance: Uuid, record: Option<Arc<Record>>) -> Option<Arc<Record>> {
        let old = match &record {
            Some(record) => self.records.insert(instance, record.clone()),
            None => self.records.remove(&instance),
        };
        if let Some(flavors) = &mut self.flavors {
            old.iter().for_each(|old| count_flavor(flavors, old, -1));
            record.iter().for_each(|record| count_flavor(flavors, record, 1));
        }
        let [gone, come] = [&old, &record].map(|record| record.as_ref().map_or(&[][..], |it| &it.allocations));
        gone.iter().for_each(|allocation| self.count(instance, allocation, -1));
        come.iter().for_each(|allocation| self.count(instance, allocation, 1));
        if let ([], [only]) = (gone, come)
            && self.arrivals.len() < MOST_ARRIVALS
            && let Some(arrival) = only.as_arrival(instance)
        {
            self.arrivals.push(arrival);
        } else {
            for allocation in gone.iter().chain(come) {
                self.touched.insert(allocation.node);
                self.touched.extend(allocation.amounts.by_provider().map(|(provider, _)| provider));
            }
        }
        old
    }

    /// `sign` is 1 for an allocation that comes, and -1 for one that goes.
    fn count(&mut self, instance: Uuid, allocation: &LedgerAllocation, sign: i64) {
        let enter = |set: &mut BTreeSet<Uuid>| if sign > 0 { set.insert(instance) } else { set.remove(&instance) };
        let node = self.on_node.entry(allocation.node).or_default();
        sorted::count(&mut node.instances, instance, sign);
        node.vcpus += sign * allocation.vcpus;
        node.memory_mb += sign * allocation.memory_mb;
        node.disk_gb += sign * allocation.disk_gb;
        if allocation.is_particular() {
            enter(&mut node.particular);
        }
        if node.instances.is_empty() {
            self.on_node.remove(&allocation.node);
        }
        if let Some(group) = allocation.server_group {
            let members = self.in_group.entry(group).or_default();
            enter(members);
            if members.is_empty() {
                self.in_group.remove(&group);
            }
        }
        for (provider, share) in allocation.amounts.by_provider() {
            let usage = self.usage.entry(provider).or_default();
            share.for_each(|(class, amount)| usage.add(class, amount.saturating_mul(sign)));
            sorted::count(&mut usage.consumers, instance, sign);
            if usage.consumers.is_empty() && usage.used.iter().all(|(_, used)| *used == 0) {
                self.usage.remove(&provider);
            }
        }
    }

    fn put_host(&mut self, uuid: Uuid, record: Option<Arc<HostRecord>>) -> Option<Arc<HostRecord>> {
        let old = self.host_names.remove(&uuid).and_then(|name| self.hosts.remove(&name));
        if let Some(old) = &old {
            old.expires().map(|expires| self.deadlines.remove(&(expires, old.name.clone())));
            self.touched_hosts.insert(old.name.clone());
        }
        if let Some(record) = record {
            self.deadlines.extend(record.expires().map(|expires| (expires, record.name.clone())));
            self.touched_hosts.insert(record.name.clone());
            self.host_names.insert(uuid, record.name.clone());
            self.hosts.insert(record.name.clone(), record);
        }
        old
    }
}

fn count_flavor(flavors: &mut HashMap<u64, FlavorUse>, record: &Record, change: i32) {
    let Some(claim) = record.claims().next_back() else { return };
    let request = record.about().and_then(|about| about.into_request(Uuid::nil())).unwrap_or_else(|| claim.sizes());
    let key = request.flavor_key();
    let known = flavors.entry(key).or_insert_with(|| FlavorUse::of(&request, 0));
    known.instances = known.instances.saturating_add_signed(change);
    if known.instances == 0 {
        flavors.remove(&key);
    }
}
