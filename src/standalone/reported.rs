//! Puts the hosts that messages have reported or removed into the cloud that the file describes.

use std::sync::Arc;

use super::cloud::Cloud;
use super::expand::{MAX_CLOUD_CELLS, add_hosts, check_names, own_zone, plain_cell, zone_aggregate};
use super::file::{HostEntry, Problem};
use crate::model::{Aggregate, Name, same_in_any_case};

const MAX_AGGREGATES: usize = 10_000;

/// `cloud` must lack the host.
pub fn add(cloud: &mut Cloud, file: &Cloud, description: &str) -> Result<(), String> {
    HostEntry::read(description).and_then(|entry| add_entry(cloud, file, entry)).map_err(|problem| problem.message)
}

fn add_entry(cloud: &mut Cloud, file: &Cloud, mut entry: HostEntry) -> Result<(), Problem> {
    let has_guests = !(entry.guests.is_empty() && entry.soft_deleted.is_empty() && entry.arriving.is_empty());
    let keys = [
        ("count", entry.count.is_some()),
        ("uuid", entry.uuid.is_some()),
        ("nodes", !entry.nodes.is_empty()),
        ("guests", has_guests),
        ("instances", !entry.instances.is_empty()),
        ("compute", entry.compute.is_some()),
        ("other_allocations", !entry.other_allocations.is_empty()),
    ];
    if let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set) {
        return Err(Problem::new(
            0,
            format!("`{key}` is for the cloud file alone; a report gives one host by its sizes"),
        ));
    }
    if let Some(in_file) = file.hosts.get(&*entry.name) {
        if file.exact_roots.contains_key(&in_file.nodes[0]) || in_file.nodes.len() > 1 {
            return Err(Problem::new(0, "the cloud file describes this host by its `nodes`, so change it there"));
        }
        // Its claims are under the node's UUID.
        entry.uuid = Some(in_file.nodes[0]);
    }
    if let Some(zone) = entry.zone.take() {
        check_names("zone", [&zone])?;
        entry.zone = Some(add_zone(cloud, &zone)?.into());
    }
    if let Some(cell) = entry.cell.as_ref().filter(|name| !cloud.cells.iter().any(|cell| *cell.name == ****name))
        && !cloud.lists_cells
        && cloud.cells.len() < MAX_CLOUD_CELLS
    {
        check_names("cell", [cell])?;
        cloud.cells.push(plain_cell(cell));
    }
    if !entry.devices.is_empty() && !cloud.catalog.has_devices_without_providers {
        Arc::make_mut(&mut cloud.catalog).has_devices_without_providers = true;
    }
    add_hosts(cloud, entry, true)
}

/// Refuses a zone that differs only in case from that of another host.
pub fn check_zone(cloud: &Cloud, description: &str) -> Result<(), String> {
    let Ok(HostEntry { name, zone: Some(zone), .. }) = HostEntry::read(description) else { return Ok(()) };
    let is_misspelt = |known: &&str| *known != &**zone && same_in_any_case(known, &zone);
    let has_other_host = |known: &&str| {
        let mut others = cloud.hosts.keys().filter(|host| **host != *name);
        others.any(|host| cloud.aggregates_of(host).any(|it| it.zone() == Some(known)))
    };
    match cloud.aggregates.iter().filter_map(Aggregate::zone).filter(is_misspelt).find(has_other_host) {
        Some(known) => Err(format!("zone {:?} differs only in case from {known:?}", &**zone)),
        None => Ok(()),
    }
}

/// Zones that differ only in case are scheduled as one. If two were reported at once, the first spelling stands.
fn add_zone(cloud: &mut Cloud, zone: &str) -> Result<Name, Problem> {
    let known = cloud.aggregates.iter().filter_map(Aggregate::zone).find(|it| same_in_any_case(it, zone));
    let zone = Name::from(known.unwrap_or(zone));
    if !cloud.aggregates.iter().any(|aggregate| own_zone(aggregate) == Some(&zone)) {
        if cloud.aggregates.len() >= MAX_AGGREGATES {
            return Err(Problem::new(0, format!("a fleet may have {MAX_AGGREGATES} zones and aggregates at most")));
        }
        let aggregates = Arc::make_mut(&mut cloud.aggregates);
        aggregates.push(zone_aggregate(aggregates.len() as i64 + 1, &zone));
        Arc::make_mut(&mut cloud.catalog).zones.insert(zone.to_string());
    }
    Ok(zone)
}

pub fn remove(cloud: &mut Cloud, name: &str) {
    for node in cloud.hosts.swap_remove(name).into_iter().flat_map(|host| host.nodes) {
        cloud.nodes.swap_remove(&node);
    }
}

/// `cloud` must lack the host.
pub fn restore(cloud: &mut Cloud, file: &Cloud, name: &Name) {
    if let Some(host) = file.hosts.get(name) {
        cloud.nodes.extend(host.nodes.iter().map(|node| (*node, file.nodes[node].clone())));
        cloud.hosts.insert(name.clone(), host.clone());
    }
}
