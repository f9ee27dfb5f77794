//! The instances that a cloud file lists, from their entries and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

use super::cloud::Cloud;
use super::file::{Amounts, At, HostEntry, InstanceEntry, Problem};
use crate::catalog::{ALIAS_SPEC, ANONYMOUS, Catalog, Sizes, derive_uuid, lookup};
use crate::engine::numa::constraints;
use crate::engine::{query, resident};
use crate::model::numa::{GuestCell, GuestNuma, HostCell};
use crate::model::suggest::unknown;
use crate::model::{
    ACTIVE, Allocation, CandidateQuery, Census, Extras, FlavorUse, Held, Instance, Inventory, Name, Node,
    OtherAllocation, Provider, ProviderAllocation, Request, Requests, SOFT_DELETED, ServerGroup, Size, Tree, sorted,
};

const STATES: [&str; 12] = [
    ACTIVE,
    "building",
    "paused",
    "suspended",
    "stopped",
    "rescued",
    "resized",
    SOFT_DELETED,
    "deleted",
    "error",
    "shelved",
    "shelved_offloaded",
];

/// The query of each shared request, by its address. Working it out takes longer than the rest of an instance.
#[derive(Default)]
struct Queries(HashMap<*const Request, Result<CandidateQuery, String>>);

impl Queries {
    fn of(&mut self, request: &Arc<Request>) -> Result<&CandidateQuery, String> {
        let query = || query::of_flavor(request).map_err(|fault| fault.to_string());
        self.0.entry(Arc::as_ptr(request)).or_insert_with(query).as_ref().map_err(String::clone)
    }
}

#[derive(Default)]
pub struct Reader {
    census: Census,
    requests: Requests,
    queries: Queries,
    /// By instance, its line, and whether it is on the move.
    seen: HashMap<Uuid, (u64, bool)>,
    /// By the name of their group.
    members: HashMap<Name, Vec<Uuid>>,
}

/// What a host's figures say of its instances.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Figures {
    IncludeThem,
    LackThem,
    /// The same, and nothing says which cells and devices they have.
    LackTheirFitting,
}

impl Reader {
    /// Takes an entry with `nodes`, whose providers the cloud has.
    pub fn read(&mut self, cloud: &mut Cloud, host: &mut HostEntry, figures: Figures) -> Result<(), Problem> {
        for entry in std::mem::take(&mut host.instances) {
            let named = host.nodes.iter().position(|node| entry.node.as_ref().is_none_or(|name| *name == node.name));
            let position = named.ok_or_else(|| entry.problem("the host has no node of the name under `node`"))?;
            let instance =
                self.instance(cloud, &host.nodes[position], &entry, figures).map_err(|why| entry.problem(why))?;
            if let Some((line, is_moving)) = self.seen.insert(instance.uuid, (entry.line, instance.task.is_some()))
                && !(is_moving && instance.task.is_some())
            {
                return Err(entry.problem(format!("this instance is listed on line {line} already")));
            }
            if figures != Figures::IncludeThem {
                resident::add(host.nodes[position].value_mut(), &instance.request.flavor, &instance.held);
                charge(cloud, instance.uuid, &instance.held.by_provider).map_err(|why| entry.problem(why))?;
            }
            host.guests.push(instance.uuid);
            host.soft_deleted.extend((&*instance.state == SOFT_DELETED).then_some(instance.uuid));
            entry.group.iter().for_each(|group| self.members.entry(group.clone()).or_default().push(instance.uuid));
            self.census.instances.push(Instance { host: Name::clone(&host.name), ..instance });
        }
        for entry in std::mem::take(&mut host.other_allocations) {
            let by_provider = from_amounts(&entry.allocations);
            if figures != Figures::IncludeThem {
                charge(cloud, entry.consumer, &by_provider).map_err(|why| entry.problem(why))?;
            }
            let is_used = |node: &&At<Node>| by_provider.keys().any(|it| cloud.exact_roots.get(it) == Some(&node.uuid));
            let root = host.nodes.iter().find(is_used).unwrap_or(&host.nodes[0]).uuid;
            let (consumer, leak) = (entry.consumer, entry.leak.clone());
            self.census.other_allocations.push(OtherAllocation { consumer, root, by_provider, leak });
        }
        Ok(())
    }

    pub fn finish(self, cloud: &mut Cloud) {
        for (name, members) in self.members {
            let group = &mut Arc::make_mut(&mut cloud.catalog).server_groups[&*name];
            group.members.extend(members);
            group.members.sort_unstable();
            group.members.dedup();
        }
        let mut counts = HashMap::<*const Request, (&Request, u32)>::default();
        for Instance { request, .. } in &self.census.instances {
            counts.entry(Arc::as_ptr(request)).or_insert((request, 0)).1 += 1;
        }
        cloud.flavors = FlavorUse::summed(counts.into_values().map(|(request, count)| FlavorUse::of(request, count)));
        cloud.listed = Arc::new(self.census);
    }

    fn instance(
        &mut self,
        cloud: &Cloud,
        node: &Node,
        entry: &InstanceEntry,
        figures: Figures,
    ) -> Result<Instance, String> {
        let named = entry.name.as_ref().map(|name| derive_uuid("instance", name));
        let uuid = entry.uuid.or(named).ok_or("an instance needs a `name` or a `uuid`")?;
        let request = request_of(entry, &cloud.catalog)?;
        let group = request.group.as_ref().and_then(|group| group.uuid);
        let request = self.requests.share(request);
        let state = entry.state.clone().unwrap_or_else(|| ACTIVE.into());
        if !STATES.contains(&&*state) && cloud.captured.is_none() {
            return Err(unknown("state", &state, STATES));
        }
        let by_provider = match &entry.allocations {
            Some(amounts) => from_amounts(amounts),
            None => spread_over(self.queries.of(&request)?, cloud.exact_trees.get(&node.uuid))?,
        };
        // A snapshot gives every instance its UUID, so one without has been added to it by hand.
        let is_unfitted = figures == Figures::LackTheirFitting || figures == Figures::LackThem && entry.uuid.is_none();
        let held = if is_unfitted && entry.numa.is_none() && entry.devices.is_empty() {
            resident::fit(node, &request, Allocation { by_provider, ..Allocation::default() }, false)
                .ok_or("the host's NUMA cells or devices have no room for this instance")?
        } else {
            let anew = (figures != Figures::IncludeThem).then(|| fitted_anew(node, &request, entry)).flatten();
            Held { by_provider, numa: anew.or_else(|| entry.numa.clone()), devices: entry.devices.clone() }
        };
        Ok(Instance {
            uuid,
            name: entry.name.clone(),
            labels: entry.labels.clone(),
            node: node.uuid,
            host: Name::default(),
            created: entry.created,
            request,
            has_request: !entry.lacks_request,
            group,
            state,
            task: entry.task.clone(),
            is_locked: entry.locked,
            has_share: entry.has_share,
            is_in_file: true,
            is_bare: false,
            held,
        })
    }
}

/// Cells for an instance that names none, or CPUs that are not free, as when it has been pasted from another host.
fn fitted_anew(node: &Node, request: &Request, entry: &InstanceEntry) -> Option<GuestNuma> {
    let host = request.numa.as_ref().and(node.numa.as_ref())?;
    let is_free = |cell: &GuestCell| {
        let has = |there: &HostCell, cpu| there.dedicated_cpus.contains(cpu) && !there.pinned_cpus.contains(cpu);
        host.cells.iter().any(|there| Some(there.id) == cell.id && cell.pinning.values().all(|cpu| has(there, *cpu)))
    };
    if entry.numa.as_ref().is_some_and(|given| given.cells.iter().all(is_free)) {
        return None;
    }
    resident::fit(node, &Request { pci_requests: Vec::new(), ..request.clone() }, Allocation::default(), false)?.numa
}

fn request_of(entry: &InstanceEntry, catalog: &Catalog) -> Result<Request, String> {
    let name = entry.flavor.as_deref().unwrap_or("custom");
    let mut sizes = match (entry.vcpus.and(entry.memory), &entry.flavor) {
        (Some(_), _) => Sizes::default(),
        (None, Some(_)) => lookup("flavor", name, &catalog.flavors)?.clone(),
        (None, None) => return Err("an instance needs a `flavor`, or `vcpus` and `memory`".into()),
    };
    sizes.vcpus = entry.vcpus.unwrap_or(sizes.vcpus);
    (sizes.memory, sizes.disk) = (entry.memory.unwrap_or(sizes.memory), entry.disk.unwrap_or(sizes.disk));
    (sizes.ephemeral, sizes.swap) = (entry.ephemeral.unwrap_or(sizes.ephemeral), entry.swap.unwrap_or(sizes.swap));
    sizes.extra_specs.extend(entry.extra_specs.clone());
    let (flavor, image) = (sizes.of_any_size(name)?, entry.image.as_deref().cloned().unwrap_or_default());
    let numa = match constraints::guest_numa(&flavor, &image) {
        // Nova may refuse today what it took when the instance was made.
        Err(_) if entry.allocations.is_some() => None,
        numa => numa.map_err(|fault| fault.to_string())?,
    };
    let pci_requests = match &entry.pci_requests {
        Some(given) => given.clone(),
        None if flavor.extra_specs.contains_key(ALIAS_SPEC) => {
            catalog.flavor_request(flavor.clone()).map_err(|fault| fault.to_string())?.pci_requests
        }
        None => Vec::new(),
    };
    let group = |name: &str| -> Result<ServerGroup, String> {
        let group = lookup("server group", name, &catalog.server_groups)?;
        Ok(ServerGroup { uuid: Some(group.uuid), policy: group.rule()?, members: Vec::new(), hosts: Vec::new() })
    };
    let named = |id: &Option<String>| id.clone().unwrap_or_else(|| ANONYMOUS.into());
    Ok(Request {
        project_id: named(&entry.project),
        user_id: named(&entry.user),
        flavor,
        image,
        boots_from_volume: entry.boots_from_volume,
        availability_zone: entry.zone.clone(),
        numa,
        network_metadata: entry.networks.clone(),
        pci_requests,
        group: entry.group.as_deref().map(group).transpose()?,
        hints: entry.hints.clone(),
        requested_resources: entry.requested_resources.clone(),
        extras: Extras { host_labels: entry.host_labels.clone(), spread: entry.spread.clone(), ..Extras::default() },
        ..Request::default()
    })
}

/// Takes each amount from the root if that has the class, and else from the first child with room.
fn spread_over(query: &CandidateQuery, tree: Option<&Tree>) -> Result<BTreeMap<Uuid, ProviderAllocation>, String> {
    let mut by_provider = BTreeMap::<Uuid, ProviderAllocation>::new();
    for (class, &amount) in query.groups.values().flat_map(|group| &group.resources) {
        let able = tree.iter().flat_map(|tree| &tree.providers).filter_map(|it| Some((it, it.inventory(class)?)));
        let taken = |uuid| by_provider.get(&uuid).and_then(|it| it.resources.get(class)).copied().unwrap_or(0);
        let lacks_room = |&(provider, inventory): &(&Provider, &Inventory)| {
            provider.parent.is_some() && inventory.capacity() - inventory.used - taken(provider.uuid) < amount
        };
        let (provider, _) = able.min_by_key(lacks_room).ok_or_else(|| format!("the host has no {class}"))?;
        *by_provider.entry(provider.uuid).or_default().resources.entry(class.clone()).or_default() += amount;
    }
    Ok(by_provider)
}

fn charge(cloud: &mut Cloud, consumer: Uuid, by_provider: &BTreeMap<Uuid, ProviderAllocation>) -> Result<(), String> {
    for (uuid, share) in by_provider {
        let tree = cloud.exact_roots.get(uuid).and_then(|root| cloud.exact_trees.get_mut(root));
        let provider = tree.and_then(|tree| tree.providers.iter_mut().find(|provider| provider.uuid == *uuid));
        let provider = provider.ok_or_else(|| format!("`allocations` names {uuid}, which is no provider"))?;
        if share.resources.values().any(|amount| *amount < 0) {
            return Err("an amount in `allocations` is negative".into());
        }
        provider.charge(&share.resources, 1);
        sorted::count(&mut provider.consumers, consumer, 1);
    }
    Ok(())
}

fn from_amounts(amounts: &Amounts) -> BTreeMap<Uuid, ProviderAllocation> {
    amounts.iter().map(|(uuid, resources)| (*uuid, ProviderAllocation { resources: resources.clone() })).collect()
}

/// Writes instances as entries.
#[derive(Default)]
pub struct Describer(Queries);

impl Describer {
    pub fn amounts(by_provider: &BTreeMap<Uuid, ProviderAllocation>) -> Amounts {
        by_provider.iter().map(|(uuid, share)| (*uuid, share.resources.clone())).collect()
    }

    /// Leaves out its group and its node, whose names are for the caller to give. `is_secret` picks out the extra specs
    /// and image properties to leave out.
    pub fn entry(&mut self, instance: &Instance, is_secret: fn(&str) -> bool) -> InstanceEntry {
        let (request, held) = (&instance.request, &instance.held);
        let Sizes { vcpus, memory, disk, ephemeral, swap, mut extra_specs } = Sizes::from(&request.flavor);
        let mut image = request.image.clone();
        extra_specs.retain(|key, _| !is_secret(key));
        image.properties.retain(|key, _| !is_secret(key));
        let usual = self.0.of(request).map(|query| Allocation::on(instance.node, query.amounts()).by_provider);
        let is_usual = usual.is_ok_and(|usual| usual == held.by_provider)
            && constraints::guest_numa(&request.flavor, &request.image).is_ok();
        let unless_zero = |size: Size| Some(size).filter(|size| *size != Size::default());
        let unless = |id: &str, usual: &str| (id != usual).then(|| id.to_owned());
        let names_devices = !request.pci_requests.is_empty() || extra_specs.contains_key(ALIAS_SPEC);
        InstanceEntry {
            uuid: Some(instance.uuid),
            name: instance.name.clone(),
            flavor: unless(&request.flavor.name, "custom"),
            vcpus: Some(vcpus),
            memory: Some(memory),
            disk: unless_zero(disk),
            ephemeral: unless_zero(ephemeral),
            swap: unless_zero(swap),
            extra_specs,
            zone: request.availability_zone.clone(),
            project: unless(&request.project_id, ANONYMOUS),
            user: unless(&request.user_id, ANONYMOUS),
            labels: instance.labels.clone(),
            host_labels: request.extras.host_labels.clone(),
            spread: request.extras.spread.clone(),
            hints: request.hints.clone().into_iter().filter(|(key, _)| !is_secret(key)).collect(),
            created: instance.created,
            state: Some(instance.state.clone()).filter(|state| &**state != ACTIVE),
            task: instance.task.clone(),
            locked: instance.is_locked,
            has_share: instance.has_share,
            lacks_request: !instance.has_request,
            image: (image != Default::default()).then(|| Box::new(image)),
            boots_from_volume: request.boots_from_volume,
            pci_requests: names_devices.then(|| request.pci_requests.clone()),
            networks: request.network_metadata.clone(),
            requested_resources: request.requested_resources.clone(),
            allocations: (!is_usual).then(|| Self::amounts(&held.by_provider)),
            numa: held.numa.clone(),
            devices: held.devices.clone(),
            ..InstanceEntry::default()
        }
    }
}
