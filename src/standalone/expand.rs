//! Checks a cloud file's references, and expands it into a cloud.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::catalog::catalog_of;
use super::cloud::{Cloud, Host, HostFacts, NodeSlot, Pattern};
use super::file::{At, CloudFile, HostEntry, Problem};
use super::listed::{self, Figures};
use super::{detailed, hardware};
use crate::catalog::derive_uuid;
use crate::model::numa::MAX_CELLS;
use crate::model::suggest::unknown;
use crate::model::{
    Aggregate, Cell, HostInstances, MAX_AMOUNT, Member, Name, Node, Provider, Service, Tree, Versions, check_labels,
    is_fit_name, same_in_any_case,
};

pub const MAX_HOSTS: usize = 1_000_000;
const MAX_PROVIDERS: usize = 5_000_000;
pub const MAX_CLOUD_CELLS: usize = 10_000;
/// Placement's own trees are two or three deep.
const MAX_TREE_DEPTH: usize = 32;
const DEFAULT_CELL: &str = "cell1";
/// The service version of Nova 34's computes.
const COMPUTE_VERSION: u32 = 74;

pub fn expand(file: CloudFile) -> Result<Cloud, Problem> {
    let (cells, aggregates) = (cells(&file)?, aggregates(&file)?);
    let mut cloud = Cloud {
        digest: derive_uuid("cloud file", &serde_json::to_string(&file).unwrap_or_default()),
        captured: file.captured,
        lists_cells: !file.cells.is_empty(),
        versions: file.nova.unwrap_or(Versions { oldest_compute: COMPUTE_VERSION, ..Versions::default() }),
        cells,
        catalog: Arc::new(catalog_of(&file, &aggregates)?),
        aggregates: Arc::new(aggregates),
        ..Cloud::default()
    };
    let mut written_out = file.providers;
    let hosts = file.hosts.into_iter().map(|entry| in_long_form(entry, &cloud, &mut written_out));
    let hosts: Vec<_> = hosts.collect::<Result<_, _>>()?;
    add_trees(&mut cloud, written_out)?;
    let (mut providers, mut listed) = (0, listed::Reader::default());
    for (mut entry, figures) in hosts {
        let count = entry.count.unwrap_or(1) as usize;
        let children: usize = entry.child_providers.iter().map(|child| child.count as usize).sum();
        providers = count.saturating_mul(children + 1).saturating_add(providers);
        if cloud.hosts.len() + count > MAX_HOSTS || providers > MAX_PROVIDERS {
            return Err(entry
                .name
                .problem(format!("a cloud may have {MAX_HOSTS} hosts and {MAX_PROVIDERS} providers at most")));
        }
        let all_devices = (figures == Figures::LackTheirFitting).then(|| entry.nodes[0].pci_pools.clone().into());
        listed.read(&mut cloud, &mut entry, figures)?;
        add_hosts(&mut cloud, entry, false)?;
        if let Some((_, host)) = cloud.hosts.last_mut().filter(|_| all_devices.is_some()) {
            Arc::get_mut(&mut host.facts).into_iter().for_each(|it| it.instances.all_devices.clone_from(&all_devices));
        }
    }
    listed.finish(&mut cloud);
    Ok(cloud)
}

/// Gives a host that lists instances or details its node, and adds its providers to `providers`.
fn in_long_form(
    entry: HostEntry,
    cloud: &Cloud,
    providers: &mut Vec<At<Provider>>,
) -> Result<(HostEntry, Figures), Problem> {
    if !entry.is_detailed() {
        return Ok((entry, Figures::IncludeThem));
    }
    let aggregates: Vec<Uuid> = aggregates_of(&entry, &cloud.aggregates)?.iter().map(|it| it.uuid).collect();
    let (mut node, own) = detailed::describe(&entry, &cloud.catalog, &aggregates)?;
    node.num_instances = node.num_instances.saturating_add(entry.guests.len() as i64);
    let figures = if entry.compute.is_some() { Figures::LackThem } else { Figures::LackTheirFitting };
    providers.extend(own.into_iter().map(|provider| entry.name.clone().map(|_| provider)));
    Ok((HostEntry { nodes: vec![entry.name.clone().map(|_| node)], ..entry.without_hardware() }, figures))
}

/// Fails on the first name that is unfit or repeated.
pub fn check_names<'a>(what: &str, names: impl IntoIterator<Item = &'a At<Name>>) -> Result<(), Problem> {
    let mut lines = HashMap::default();
    for name in names {
        if !is_fit_name(name) {
            return Err(name.problem(format!("a {what} needs a name of 1 to 255 printable characters")));
        }
        if let Some(first) = lines.insert(&**name, name.line) {
            return Err(name.problem(format!("{what} {:?} is already defined on line {first}; rename one", **name)));
        }
    }
    Ok(())
}

pub fn plain_cell(name: &str) -> Cell {
    Cell { uuid: derive_uuid("cell", name), name: name.into(), disabled: false, reachable: true }
}

pub fn zone_aggregate(id: i64, zone: &str) -> Aggregate {
    let metadata = [("availability_zone".to_owned(), zone.to_owned())].into();
    Aggregate { id, uuid: derive_uuid("zone", zone), name: zone.to_owned(), metadata }
}

/// The cells that are listed or, if none is, those that the hosts name.
fn cells(file: &CloudFile) -> Result<Vec<Cell>, Problem> {
    check_names("cell", file.cells.iter().map(|cell| &cell.name))?;
    let mut cells: Vec<Cell> = Vec::new();
    let mut uuids = HashSet::default();
    for entry in &file.cells {
        let cell = plain_cell(&entry.name);
        let uuid = entry.uuid.unwrap_or(cell.uuid);
        if !uuids.insert(uuid) {
            return Err(entry.name.problem(format!("another cell has the UUID {uuid}")));
        }
        cells.push(Cell { uuid, disabled: entry.disabled, reachable: !entry.down, ..cell });
    }
    if cells.is_empty() {
        let named = file.hosts.iter().map(|host| host.cell.as_ref().map_or(DEFAULT_CELL, |cell| &**cell));
        let mut seen = HashSet::default();
        let named = named.chain(file.hosts.is_empty().then_some(DEFAULT_CELL));
        cells.extend(named.filter(|name| seen.insert(*name)).map(plain_cell));
    }
    match cells.len() > MAX_CLOUD_CELLS {
        true => Err(Problem::new(0, format!("a cloud may have {MAX_CLOUD_CELLS} cells at most"))),
        false => Ok(cells),
    }
}

/// The aggregates that are listed, then one for each zone that the hosts name.
fn aggregates(file: &CloudFile) -> Result<Vec<Aggregate>, Problem> {
    check_names("aggregate", file.aggregates.iter().map(|aggregate| &aggregate.name))?;
    let mut aggregates = Vec::new();
    let mut uuids = HashSet::default();
    for entry in &file.aggregates {
        let uuid = entry.uuid.unwrap_or_else(|| derive_uuid("aggregate", &entry.name));
        if !uuids.insert(uuid) {
            return Err(entry.name.problem(format!("another aggregate has the UUID {uuid}")));
        }
        aggregates.push(Aggregate { id: 0, uuid, name: entry.name.to_string(), metadata: entry.metadata.clone() });
    }
    let mut zones: HashSet<String> = aggregates.iter().filter_map(own_zone).map(String::from).collect();
    for zone in file.hosts.iter().filter_map(|host| host.zone.as_ref()).filter(|zone| zones.insert(zone.to_string())) {
        check_names("zone", [zone])?;
        let is_alike = |other: &&str| *other != &***zone && same_in_any_case(other, zone);
        if let Some(other) = aggregates.iter().filter_map(Aggregate::zone).find(is_alike) {
            return Err(
                zone.problem(format!("zones {:?} and {other:?} would be scheduled as one; spell them alike", **zone))
            );
        }
        aggregates.push(zone_aggregate(0, zone));
    }
    (1..).zip(&mut aggregates).for_each(|(id, aggregate)| aggregate.id = id);
    Ok(aggregates)
}

/// The zone that an aggregate stands for and is named after.
pub fn own_zone(aggregate: &Aggregate) -> Option<&str> {
    aggregate.zone().filter(|zone| *zone == aggregate.name)
}

fn aggregates_of<'a>(entry: &HostEntry, all: &'a [Aggregate]) -> Result<Vec<&'a Aggregate>, Problem> {
    let mut found = Vec::new();
    for name in &entry.aggregates {
        let aggregate = all.iter().find(|aggregate| *aggregate.name == ***name);
        found.push(
            aggregate.ok_or_else(|| name.problem(unknown("aggregate", name, all.iter().map(|known| &*known.name))))?,
        );
    }
    if let Some(zone) = &entry.zone {
        if let Some(other) = found.iter().find(|aggregate| aggregate.zone().is_some_and(|other| other != &***zone)) {
            return Err(
                zone.problem(format!("aggregate {:?} puts this host in another zone; a host has one", other.name))
            );
        }
        found.extend(all.iter().find(|aggregate| own_zone(aggregate) == Some(zone)));
    }
    found.sort_unstable_by_key(|aggregate| aggregate.id);
    found.dedup();
    Ok(found)
}

fn cell_of(entry: &HostEntry, cells: &[Cell]) -> Result<Uuid, Problem> {
    let Some(name) = &entry.cell else {
        return Ok(cells.iter().find(|cell| cell.name == DEFAULT_CELL).unwrap_or(&cells[0]).uuid);
    };
    let cell = cells.iter().find(|cell| *cell.name == ***name);
    cell.map(|cell| cell.uuid).ok_or_else(|| name.problem(unknown("cell", name, cells.iter().map(|cell| &*cell.name))))
}

pub fn add_hosts(cloud: &mut Cloud, mut entry: HostEntry, is_reported: bool) -> Result<(), Problem> {
    check_names("host", [&entry.name])?;
    check_labels(&*entry.labels).map_err(|why| entry.labels.problem(why))?;
    let labels = Arc::new(std::mem::take(&mut entry.labels).into_value());
    let all_aggregates = cloud.aggregates.clone();
    let aggregates = aggregates_of(&entry, &all_aggregates)?;
    let cell = cell_of(&entry, &cloud.cells)?;
    let mut facts = HostFacts {
        service: Service {
            disabled: entry.disabled,
            disabled_reason: entry.disabled_reason.clone(),
            forced_down: entry.down,
            last_seen: None,
        },
        aggregate_ids: aggregates.iter().map(|aggregate| aggregate.id).collect(),
        instances: instances(&entry),
        is_reported,
    };
    if entry.count.is_some() && (entry.uuid.is_some() || facts.instances != HostInstances::default()) {
        return Err(entry.name.problem("`uuid` and `guests` are one host's; they do not go with `count`"));
    }
    for &instance in facts.instances.uuids.iter().chain(&facts.instances.arriving) {
        let soft_deleted = facts.instances.soft_deleted.binary_search(&instance).is_ok();
        let member = Member { soft_deleted, ..Member::settled(instance, Name::clone(&entry.name)) };
        cloud.residents.entry(instance).or_default().push(member);
    }

    if entry.nodes.is_empty() {
        let (node, mut providers) = hardware::describe(&entry, &cloud.catalog)?;
        providers[0].aggregates = aggregates.iter().map(|aggregate| aggregate.uuid).collect();
        providers[0].aggregates.sort_unstable();
        let node = Node { cell, labels, num_instances: facts.instances.uuids.len() as i64, ..node };
        facts.instances.all_devices = Some(node.pci_pools.clone().into());
        let (facts, pattern) = (Arc::new(facts), Arc::new(Pattern { node, providers }));
        for name in host_names(&entry)? {
            let uuid = entry.uuid.unwrap_or_else(|| derive_uuid("node", &name));
            if cloud.exact_roots.contains_key(&uuid) {
                return Err(entry.name.problem(format!("{uuid} is in `providers` too; describe its host by `nodes`")));
            }
            add_host(cloud, name, &facts, [(uuid, pattern.clone())]).map_err(|why| entry.name.problem(why))?;
        }
        return Ok(());
    }
    if let Some(key) = entry.short_form_key() {
        return Err(entry.name.problem(format!("`{key}` does not go with `nodes`, which say everything themselves")));
    }
    entry.nodes.iter().try_for_each(|node| check_node(node).map_err(|why| node.problem(why)))?;
    // Like a compute's row, a node that is written out with instances lists only the devices that they leave free.
    if let [node] = &entry.nodes[..] {
        facts.instances.all_devices = (node.num_instances == 0).then(|| node.pci_pools.clone().into());
    }
    let facts = Arc::new(facts);
    let nodes = entry.nodes.drain(..).map(At::into_value);
    let nodes = nodes.map(|node| {
        (node.uuid, Arc::new(Pattern { node: Node { cell, labels: labels.clone(), ..node }, providers: Vec::new() }))
    });
    add_host(cloud, Name::clone(&entry.name), &facts, nodes).map_err(|why| entry.name.problem(why))
}

fn add_host(
    cloud: &mut Cloud,
    name: Name,
    facts: &Arc<HostFacts>,
    nodes: impl IntoIterator<Item = (Uuid, Arc<Pattern>)>,
) -> Result<(), String> {
    if cloud.hosts.contains_key(&name) {
        return Err(format!("host {name:?} is already defined; rename one"));
    }
    let mut host = Host { facts: facts.clone(), nodes: Default::default() };
    for (uuid, pattern) in nodes {
        if let Some(other) = cloud.nodes.insert(uuid, NodeSlot { host: name.clone(), pattern }) {
            return Err(format!("host {:?} already has the UUID {uuid}", other.host));
        }
        host.nodes.push(uuid);
    }
    cloud.hosts.insert(name, host);
    Ok(())
}

/// A name never depends on the count, so that claims stay with their hosts when more are added.
fn host_names(entry: &HostEntry) -> Result<Vec<Name>, Problem> {
    let numbered =
        entry.name.split_once('{').map(|(head, rest)| rest.split_once('}').map(|(field, tail)| (head, field, tail)));
    match (entry.count, numbered) {
        (None, None) => Ok(vec![Name::clone(&entry.name)]),
        (Some(count), None) => Ok((1..=count).map(|number| format!("{}-{number}", *entry.name).into()).collect()),
        (Some(count), Some(Some((head, field, tail)))) if !field.is_empty() && field.bytes().all(|c| c == b'n') => {
            Ok((1..=count).map(|number| format!("{head}{number:0width$}{tail}", width = field.len()).into()).collect())
        }
        _ => {
            Err(entry.name.problem("braces in a name stand for its number: write {n}, or {nnn} for 001, and a `count`"))
        }
    }
}

fn instances(entry: &HostEntry) -> HostInstances {
    let sorted = |uuids: &[Uuid]| uuids.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
    let properties = entry.image_properties.iter();
    let image_properties = properties
        .flat_map(|(name, values)| values.iter().map(move |(value, count)| ((name.clone(), value.clone()), *count)));
    HostInstances {
        uuids: sorted(&entry.guests),
        soft_deleted: sorted(&entry.soft_deleted),
        arriving: entry.arriving.clone(),
        image_properties: image_properties.collect(),
        all_devices: None,
    }
}

fn check_node(node: &Node) -> Result<(), String> {
    let ratios = [node.cpu_allocation_ratio, node.ram_allocation_ratio, node.disk_allocation_ratio];
    if !ratios.iter().all(|ratio| ratio.is_finite() && *ratio >= 0.0) {
        return Err("an allocation ratio must be a number, and not negative".into());
    }
    if node.numa.as_ref().is_some_and(|numa| numa.cells.len() > MAX_CELLS) {
        return Err(format!("a node may have {MAX_CELLS} NUMA cells at most"));
    }
    match node.numa.iter().flat_map(|numa| &numa.cells).flat_map(|cell| &cell.pages).any(|pool| pool.size_kb == 0) {
        true => Err("a page's `size_kb` must be above 0".into()),
        false => Ok(()),
    }
}

fn add_trees(cloud: &mut Cloud, providers: Vec<At<Provider>>) -> Result<(), Problem> {
    let mut parents = HashMap::default();
    for provider in &providers {
        if parents.insert(provider.uuid, provider.parent).is_some() {
            return Err(provider.problem(format!(
                "provider {} is defined twice; a copy of a host needs another `uuid`, or none",
                provider.uuid
            )));
        }
        for inventory in &provider.inventories {
            let counted =
                [inventory.total, inventory.reserved, inventory.min_unit, inventory.max_unit, inventory.step_size];
            let is_sound = counted.iter().all(|amount| (0..=MAX_AMOUNT).contains(amount))
                && inventory.step_size > 0
                && inventory.used >= 0;
            if !(is_sound && inventory.allocation_ratio.is_finite() && inventory.allocation_ratio >= 0.0) {
                let class = &inventory.class;
                return Err(provider.problem(format!(
                    "the figures of {class} must be from 0 to {MAX_AMOUNT}, and `step_size` above 0"
                )));
            }
        }
    }
    for provider in providers {
        let lineage = std::iter::successors(Some(provider.uuid), |uuid| parents.get(uuid).copied().flatten());
        let root = lineage.take(MAX_TREE_DEPTH).find(|uuid| parents.get(uuid) == Some(&None));
        let root = root.ok_or_else(|| provider.problem("this provider's `parent` leads to no root in `providers`"))?;
        let mut provider = provider.into_value();
        provider.traits.sort_unstable();
        provider.aggregates.sort_unstable();
        provider.consumers.sort_unstable();
        cloud.exact_roots.insert(provider.uuid, root);
        let Tree { providers: tree } = cloud.exact_trees.entry(root).or_default();
        tree.insert(if provider.uuid == root { 0 } else { tree.len() }, provider);
    }
    Ok(())
}
