//! Adds instances to a snapshot, and then takes out all that follows from them or is said twice.

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::is_secret;
use crate::catalog::Group;
use crate::model::{Census, Instance, Name, OtherAllocation, Provider, ServerGroup, is_fit_name};
use crate::standalone::file::{
    At, CloudFile, FORMAT, GroupEntry, HostEntry, InstanceEntry, OtherAllocationEntry, Whole,
};
use crate::standalone::{Describer, condense};

/// By node.
pub type OnNodes<'a> = HashMap<Uuid, (Vec<&'a Instance>, Vec<&'a OtherAllocation>)>;

pub fn add<'a>(file: &mut CloudFile, census: &'a Census) -> OnNodes<'a> {
    let mut on_nodes = OnNodes::default();
    for instance in census.instances.iter().filter(|instance| !instance.is_bare) {
        on_nodes.entry(instance.node).or_default().0.push(instance);
    }
    census.other_allocations.iter().for_each(|other| on_nodes.entry(other.root).or_default().1.push(other));
    on_nodes.values_mut().for_each(|(instances, _)| instances.sort_by_key(|instance| instance.uuid));
    let (group_names, mut describer) = (add_groups(file, census), Describer::default());
    for HostEntry { nodes, instances, other_allocations, .. } in &mut file.hosts {
        for node in nodes.iter() {
            let Some((here, others)) = on_nodes.get(&node.uuid) else { continue };
            instances.extend(here.iter().map(|instance| {
                let group = instance.group.and_then(|group| group_names.get(&group)).cloned();
                let node = (nodes.len() > 1).then(|| node.name.clone());
                At::from(InstanceEntry { group, node, ..describer.entry(instance, is_secret) })
            }));
            other_allocations.extend(others.iter().map(|other| {
                let allocations = Describer::amounts(&other.by_provider);
                At::from(OtherAllocationEntry { consumer: other.consumer, allocations, leak: other.leak.clone() })
            }));
        }
    }
    on_nodes
}

/// Adds the groups that only the ledger knows. Gives the name of every group in the file.
fn add_groups(file: &mut CloudFile, census: &Census) -> HashMap<Uuid, Name> {
    let mut names: HashMap<Uuid, Name> =
        file.server_groups.iter().filter_map(|it| Some((it.uuid?, Name::clone(&it.name)))).collect();
    let mut taken: HashSet<Name> = names.values().cloned().collect();
    let mut unlisted: Vec<_> = census.groups.iter().filter(|(uuid, _)| !names.contains_key(*uuid)).collect();
    unlisted.sort_by_key(|(uuid, group)| (&group.name, **uuid));
    for (&uuid, group) in unlisted {
        let is_free = is_fit_name(&group.name) && taken.insert(group.name.clone());
        let name = if is_free { group.name.clone() } else { uuid.to_string().into() };
        let Group { policy, max_server_per_host, .. } =
            Group::from(&ServerGroup { uuid: None, policy: group.policy, members: Vec::new(), hosts: Vec::new() });
        let members = group.members.clone();
        file.server_groups.push(GroupEntry {
            name: name.clone().into(),
            policy,
            max_server_per_host,
            uuid: Some(uuid),
            members,
        });
        names.insert(uuid, name);
    }
    names
}

/// Writes each host in the short form, unless that could not say the same.
pub fn condense_hosts(file: &mut CloudFile, on_nodes: &OnNodes<'_>) {
    file.format = Some(Whole(FORMAT).into());
    let positions: HashMap<Uuid, usize> = file.providers.iter().enumerate().map(|(at, it)| (it.uuid, at)).collect();
    let aggregates: HashMap<&Name, _> = file.aggregates.iter().map(|aggregate| (&*aggregate.name, aggregate)).collect();
    let (mut derived, mut grouped, nothing) = (HashSet::default(), HashSet::default(), Default::default());
    for host in &mut file.hosts {
        let described: HashSet<Uuid> = host.instances.iter().filter_map(|instance| instance.uuid).collect();
        grouped.extend(host.instances.iter().filter(|it| it.group.is_some()).filter_map(|instance| instance.uuid));
        host.guests.retain(|guest| !described.contains(guest));
        host.soft_deleted.retain(|guest| !described.contains(guest));
        let node = host.nodes[0].uuid;
        let (instances, others) = on_nodes.get(&node).unwrap_or(&nothing);
        let shares =
            || instances.iter().map(|it| &it.held.by_provider).chain(others.iter().map(|it| &it.by_provider)).flatten();
        let Some(root) = positions.get(&node).map(|&position| &file.providers[position]) else { continue };
        let mut rest = Provider::clone(root);
        shares().filter(|(provider, _)| **provider == node).for_each(|(_, share)| rest.charge(&share.resources, -1));
        let is_accounted_for = host.guests.is_empty() && rest.inventories.iter().all(|inventory| inventory.used == 0);
        let own: Vec<Uuid> = host.aggregates.iter().filter_map(|name| aggregates[&**name].uuid).collect();
        let Some(mut short) = is_accounted_for.then(|| condense(host, root, instances, &own)).flatten() else {
            continue;
        };

        let zone = |name: &At<Name>| aggregates[&**name].metadata.get("availability_zone");
        let in_zones: Vec<usize> =
            (0..short.aggregates.len()).filter(|&at| zone(&short.aggregates[at]).is_some()).collect();
        if let [only] = in_zones[..]
            && zone(&short.aggregates[only]).is_some_and(|zone| **zone == **short.aggregates[only])
        {
            short.zone = Some(short.aggregates.remove(only));
        }
        for (provider, share) in shares() {
            let Some(&position) = positions.get(provider) else { continue };
            let provider = file.providers[position].value_mut();
            provider.charge(&share.resources, -1);
            provider.inventories.iter_mut().for_each(|inventory| inventory.used = inventory.used.max(0));
        }
        derived.insert(node);
        *host = short;
    }
    file.providers.retain(|provider| !derived.contains(&provider.uuid));
    file.server_groups.iter_mut().for_each(|group| group.members.retain(|member| !grouped.contains(member)));
}
