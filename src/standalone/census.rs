//! The instances of the ledger and of the cloud file, for the commands that plan.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::Standalone;
use super::cloud::Cloud;
use super::ledger::Record;
use super::state::State;
use crate::blocking;
use crate::model::{
    ACTIVE, Census, Fault, GroupRule, Held, Instance, InstanceState, Name, NamedGroup, Requests, SOFT_DELETED,
};

/// What is copied while claims wait. The records are parsed afterwards.
struct Copy {
    cloud: Arc<Cloud>,
    records: Vec<(Uuid, Arc<Record>)>,
    members: HashMap<Uuid, Vec<Uuid>>,
}

impl Standalone {
    /// Of these hosts, or of all. An instance that is being moved is listed on both of its hosts.
    pub async fn census(&self, hosts: Option<Vec<Name>>) -> Result<Census, Fault> {
        let copy = move |state: &mut State| {
            let State { cloud, index, .. } = &*state;
            let nodes: Option<HashSet<Uuid>> = hosts.map(|hosts| {
                hosts.iter().filter_map(|host| cloud.hosts.get(host)).flat_map(|host| host.nodes.clone()).collect()
            });
            let records: Vec<_> = match &nodes {
                None => index.records().map(|(uuid, record)| (*uuid, record.clone())).collect(),
                Some(nodes) => {
                    let here: HashSet<Uuid> =
                        nodes.iter().flat_map(|node| index.instances_on(*node)).copied().collect();
                    here.into_iter().filter_map(|uuid| Some((uuid, index.record(uuid)?.clone()))).collect()
                }
            };
            let members = index.groups().map(|group| (group, index.members(group).collect())).collect();
            (Copy { cloud: cloud.clone(), records, members }, nodes)
        };
        let (copy, nodes) = self.keeper.look(copy).await?;
        blocking::spawn(move || copy.read(|node| nodes.as_ref().is_none_or(|nodes| nodes.contains(&node)))).await
    }

    /// From now on, each refresh tells how many instances each flavor has.
    pub async fn count_flavors(&self) -> Result<(), Fault> {
        self.keeper.look(|state| state.index.begin_counting_flavors()).await
    }
}

impl Copy {
    fn read(mut self, is_wanted: impl Fn(Uuid) -> bool) -> Census {
        let (listed, mut requests) = (&self.cloud.listed, Requests::default());
        let mut census = Census {
            instances: listed.instances.iter().filter(|it| is_wanted(it.node)).cloned().collect(),
            other_allocations: listed.other_allocations.iter().filter(|it| is_wanted(it.root)).cloned().collect(),
            ..Census::default()
        };
        for (name, group) in &self.cloud.catalog.server_groups {
            let Ok(policy) = group.rule() else { continue };
            let members = group.members.iter().copied().chain(self.members.remove(&group.uuid).unwrap_or_default());
            census
                .groups
                .insert(group.uuid, NamedGroup { name: name.as_str().into(), policy, members: members.collect() });
        }
        add_bare_guests(&mut census, &self.cloud, &is_wanted);
        for (uuid, record) in &self.records {
            let about = record.about();
            let (task, about) = (task_of(record.state(about.as_ref())), about.unwrap_or_default());
            let (name, labels, created) = (about.name.clone(), about.labels.clone(), about.created);
            let mut stored = about.into_request(*uuid);
            let group = record.claims().find_map(|claim| claim.server_group);
            if let (Some(uuid), Some(request)) = (group, &mut stored) {
                let name = request.extras.group_name.take().unwrap_or_else(|| uuid.to_string().into());
                let policy = request.group.as_ref().map_or(GroupRule::SoftAntiAffinity, |group| group.policy);
                let new = || NamedGroup { name, policy, members: self.members.remove(&uuid).unwrap_or_default() };
                // The file may have given the group another policy since.
                let policy = census.groups.entry(uuid).or_insert_with(new).policy;
                request.group.iter_mut().for_each(|group| group.policy = policy);
            }
            let stored = stored.map(|request| requests.share(request));
            for allocation in record.allocations.iter().filter(|allocation| is_wanted(allocation.node)) {
                let (by_provider, numa) = (allocation.amounts.clone().into(), allocation.numa.clone());
                let own = stored.clone().filter(|_| allocation.claimed);
                census.instances.push(Instance {
                    uuid: *uuid,
                    name: name.clone(),
                    labels: labels.clone(),
                    node: allocation.node,
                    host: allocation.host.clone(),
                    created,
                    has_request: own.is_some(),
                    request: own.unwrap_or_else(|| requests.share(allocation.sizes())),
                    group,
                    state: ACTIVE.into(),
                    task: task.clone().or_else(|| (record.allocations.len() > 1).then(|| "moving".into())),
                    held: Held { by_provider, numa, devices: allocation.devices.clone() },
                    ..Instance::default()
                });
            }
        }
        census
    }
}

fn task_of(state: InstanceState) -> Option<Name> {
    match state {
        InstanceState::Moving => Some("moving".into()),
        InstanceState::Resizing => Some("resizing".into()),
        InstanceState::Placed | InstanceState::Announced => None,
    }
}

/// Those of which the file gives only the UUID.
fn add_bare_guests(census: &mut Census, cloud: &Cloud, is_wanted: impl Fn(Uuid) -> bool) {
    let (described, request): (HashSet<Uuid>, Arc<_>) =
        (cloud.listed.instances.iter().map(|it| it.uuid).collect(), Arc::default());
    for (name, host) in cloud.hosts.iter().filter(|(_, host)| is_wanted(host.nodes[0])) {
        let guests = &host.facts.instances;
        census.instances.extend(guests.uuids.iter().filter(|uuid| !described.contains(*uuid)).map(|&uuid| Instance {
            uuid,
            node: host.nodes[0],
            host: name.clone(),
            request: Arc::clone(&request),
            state: if guests.soft_deleted.contains(&uuid) { SOFT_DELETED } else { ACTIVE }.into(),
            is_in_file: true,
            is_bare: true,
            ..Instance::default()
        }));
    }
}
