//! The instances on hosts, with their stored requests and their allocations.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use uuid::Uuid;

use super::cells::CellMapping;
use crate::database::{CHUNK, DbErrorKind, List, Query, Row, RowError, seconds};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::numa::NetworkMetadata;
use crate::model::{
    Census, Fault, Flavor, Held, Instance, Name, NamedGroup, OtherAllocation, ProviderAllocation, Request,
    RequestGroup, RequestedGroup, Requests, ServerGroup, same_in_any_case,
};
use crate::openstack::Cloud;
use crate::wire::numa::fitted_numa;
use crate::wire::select::stored_request;

const READS_AT_ONCE: usize = 3;
/// Nova's `power_state` of an instance that runs, and of one that is paused.
const POWERED: [i64; 2] = [1, 3];
const COLUMNS: &[&str] = &[
    "i.uuid",
    "i.display_name",
    "i.host",
    "i.node",
    "i.vm_state",
    "i.task_state",
    "i.power_state",
    "i.locked",
    "i.project_id",
    "i.user_id",
    "i.vcpus",
    "i.memory_mb",
    "i.root_gb",
    "i.ephemeral_gb",
    "i.image_ref",
    "e.numa_topology",
    "c.network_info",
];
const FROM: &str = "instances i LEFT JOIN instance_extra e ON e.instance_uuid = i.uuid \
    LEFT JOIN instance_info_caches c ON c.instance_uuid = i.uuid AND e.numa_topology IS NOT NULL \
    WHERE i.uuid IN (?) AND i.deleted + 0 = 0";

/// What all the chunks of one reading share.
struct Reading<'a> {
    fleet: &'a Fleet,
    /// By instance, one node of the host that the fleet has it on.
    homes: HashMap<Uuid, NodeIndex>,
    groups: HashMap<Uuid, NamedGroup>,
    group_of: HashMap<Uuid, Uuid>,
    allocations: HashMap<Uuid, BTreeMap<Uuid, ProviderAllocation>>,
    requests: Mutex<Requests>,
}

impl Cloud {
    /// Of these hosts, or of all. The fleet must have the providers. `progress` hears how many of how many are read.
    pub async fn census(
        &self,
        fleet: &Fleet,
        hosts: Option<&[Name]>,
        progress: &(dyn Fn(usize, usize) + Sync),
    ) -> Result<Census, Fault> {
        let nodes: Vec<NodeIndex> = match hosts {
            Some(hosts) => hosts.iter().flat_map(|host| fleet.nodes_of(host)).collect(),
            None => (0..fleet.hosts().len() as NodeIndex).collect(),
        };
        let (groups, allocations) = tokio::try_join!(
            self.server_groups(None),
            self.allocations_on(providers(fleet, hosts.map(|_| &nodes[..])))
        )?;
        let named = |(name, group): (String, ServerGroup)| {
            Some((group.uuid?, NamedGroup { name: name.into(), policy: group.policy, members: group.members }))
        };
        let groups: HashMap<_, _> = groups.into_iter().filter_map(named).collect();
        let group_of = groups.iter().flat_map(|(uuid, group)| group.members.iter().map(|it| (*it, *uuid))).collect();
        let first_nodes = nodes.iter().filter(|&&id| fleet.nodes_of(&fleet.host(id).node.host).next() == Some(id));
        let homes =
            first_nodes.flat_map(|&id| fleet.host(id).instances.uuids.iter().map(move |it| (*it, id))).collect();
        let reading = Reading { fleet, homes, groups, group_of, allocations, requests: Mutex::default() };

        let (cells, mut instances) = (self.cells(), Vec::new());
        for cell in cells.iter() {
            let in_cell = reading.homes.iter().filter(|(_, id)| fleet.host(**id).node.cell == cell.uuid);
            let mut uuids: Vec<Uuid> = in_cell.map(|(uuid, _)| *uuid).collect();
            uuids.sort_unstable();
            let reads: Vec<_> = uuids.chunks(CHUNK).map(|chunk| self.read_instances(cell, chunk, &reading)).collect();
            let mut reads = stream::iter(reads).buffered(READS_AT_ONCE);
            while let Some(read) = reads.try_next().await? {
                instances.extend(read);
                progress(instances.len(), reading.homes.len());
            }
        }
        let other_allocations = reading.other_allocations(&instances);
        Ok(Census { instances, groups: reading.groups, other_allocations })
    }

    /// Those of them that Nova has a readable request for.
    pub(super) async fn stored_requests(&self, instances: &[Uuid]) -> Result<HashMap<Uuid, Request>, Fault> {
        let query = Query::select_in(
            &["instance_uuid", "spec"],
            "request_specs WHERE instance_uuid IN (?)",
            &List::of(instances),
        );
        let parse = |row: &Row| Ok(row.uuid("instance_uuid")?.zip(stored_request(&row.text_or_empty("spec")?).ok()));
        Ok(self.api.read(query, parse).await?.into_iter().flatten().collect())
    }

    async fn read_instances(
        &self,
        cell: &CellMapping,
        uuids: &[Uuid],
        reading: &Reading<'_>,
    ) -> Result<Vec<Instance>, Fault> {
        let (database, list) = (&cell.link.database, List::of(uuids));
        let shares = Query::select_in(&["instance_uuid"], "share_mapping WHERE instance_uuid IN (?)", &list);
        let with_shares: HashSet<Uuid> = match database.read(shares, |row| row.uuid("instance_uuid")).await {
            // Releases before 27 have no such table.
            Err(error) if error.kind == DbErrorKind::Schema => HashSet::default(),
            rows => rows?.into_iter().flatten().collect(),
        };
        let mut stored = self.stored_requests(uuids).await?;
        let created = seconds("i.created_at", "created");
        let query = Query::select_in(&[COLUMNS, &[&created]].concat(), FROM, &list);
        let parse = |row: &Row| {
            let uuid = row.uuid("uuid")?.unwrap_or_default();
            let instance = reading.instance(uuid, row, stored.remove(&uuid))?;
            Ok(instance.map(|instance| Instance { has_share: with_shares.contains(&uuid), ..instance }))
        };
        let mut instances: Vec<_> = database.read(query, parse).await?.into_iter().flatten().collect();
        instances.sort_by_key(|instance| (instance.uuid, !instance.has_request));
        instances.dedup_by_key(|instance| instance.uuid);
        Ok(instances)
    }
}

/// Those with allocations, in the trees of these nodes or of all, and among the sharing providers.
fn providers(fleet: &Fleet, nodes: Option<&[NodeIndex]>) -> Vec<Uuid> {
    let roots: Option<HashSet<Uuid>> = nodes.map(|nodes| nodes.iter().map(|&id| fleet.host(id).node.uuid).collect());
    let mut wanted = Vec::new();
    for tree in fleet.providers().trees() {
        let is_wanted = roots.as_ref().map_or(is_a_computes(fleet, tree.root()), |roots| roots.contains(&tree.root()));
        let providers = tree.providers.iter().filter(|provider| is_wanted || provider.is_sharing());
        wanted.extend(providers.filter(|it| it.inventories.iter().any(|it| it.used > 0)).map(|it| it.uuid));
    }
    wanted
}

/// A provider can outlive its node. Other trees belong to other services, whose consumers Nova does not know.
fn is_a_computes(fleet: &Fleet, root: Uuid) -> bool {
    let traits = fleet.providers().reported_with(root).map_or(&[][..], |tree| &tree.providers[0].traits);
    fleet.id_of(root).is_some() || traits.iter().any(|name| &**name == "COMPUTE_NODE")
}

impl Reading<'_> {
    /// `None` for a provider that is no compute's, such as a sharing one.
    fn root_of(&self, provider: Uuid) -> Option<Uuid> {
        Some(self.fleet.providers().reported_with(provider)?.root()).filter(|root| is_a_computes(self.fleet, *root))
    }

    fn instance(&self, uuid: Uuid, row: &Row, stored: Option<Request>) -> Result<Option<Instance>, RowError> {
        let Some(home) = self.homes.get(&uuid).map(|&id| &self.fleet.host(id).node) else { return Ok(None) };
        let name = |column| Ok::<_, RowError>(row.nullable_text(column)?.map(|text| Name::from(&*text)));
        let node_name = row.text_or_empty("node")?;
        let mut nodes = self.fleet.nodes_of(&home.host).map(|id| &self.fleet.host(id).node);
        let node = nodes.find(|node| *node.name == *node_name).unwrap_or(home).uuid;
        let mut by_provider = self.allocations.get(&uuid).cloned().unwrap_or_default();
        by_provider.retain(|provider, _| self.root_of(*provider).is_none_or(|root| root == node));

        let (has_request, state) = (stored.is_some(), name("vm_state")?.unwrap_or_default());
        let mut request = stored.map_or_else(|| sizes(row), Ok)?;
        let named_group = request.group.as_ref().and_then(|group| group.uuid);
        let group = self.group_of.get(&uuid).copied().or(named_group).filter(|it| self.groups.contains_key(it));
        // What the conductor adds before each move.
        request.group = group.map(|it| ServerGroup {
            uuid: group,
            policy: self.groups[&it].policy,
            members: Vec::new(),
            hosts: Vec::new(),
        });
        request.boots_from_volume |= row.text_or_empty("image_ref")?.is_empty();
        request.network_metadata = networks(&row.text_or_empty("network_info")?);
        request.requested_resources = self.of_ports(&by_provider);
        for (id, column) in [(&mut request.project_id, "project_id"), (&mut request.user_id, "user_id")] {
            if id.is_empty() {
                *id = row.text_or_empty(column)?.into();
            }
        }
        let has_left = !same_in_any_case(&row.text_or_empty("host")?, &home.host);
        let is_stopping = matches!(&*state, "active" | "paused") && !POWERED.contains(&row.int_or_zero("power_state")?);
        let unspoken = if has_left { Some("moving") } else { is_stopping.then_some(Instance::UNPOWERED) };
        Ok(Some(Instance {
            uuid,
            name: name("display_name")?,
            node,
            host: home.host.clone(),
            created: row.time("created")?,
            request: self.share(request),
            has_request,
            group,
            state,
            task: name("task_state")?.or(unspoken.map(Name::from)),
            is_locked: row.flag("locked")?,
            held: Held { by_provider, numa: fitted_numa(&row.text_or_empty("numa_topology")?), devices: Vec::new() },
            ..Instance::default()
        }))
    }

    fn share(&self, request: Request) -> Arc<Request> {
        self.requests.lock().share(request)
    }

    /// Nova asks Neutron what an instance's ports need. What they hold now tells much the same.
    fn of_ports(&self, by_provider: &BTreeMap<Uuid, ProviderAllocation>) -> Vec<RequestedGroup> {
        let mut groups = Vec::new();
        for (uuid, share) in by_provider.iter().filter(|(_, it)| it.resources.keys().all(|it| it.starts_with("NET_"))) {
            let tree = self.fleet.providers().reported_with(*uuid).into_iter().flat_map(|tree| &tree.providers);
            let traits = tree.filter(|provider| provider.uuid == *uuid).flat_map(|provider| &provider.traits);
            let required_traits = traits.filter(|name| name.starts_with("CUSTOM_PHYSNET_")).cloned().collect();
            let group = RequestGroup { resources: share.resources.clone(), required_traits, ..RequestGroup::default() };
            groups.push(RequestedGroup {
                requester_id: Some(format!("port-{}", groups.len())),
                use_same_provider: true,
                group,
            });
        }
        groups
    }

    fn other_allocations(&self, instances: &[Instance]) -> Vec<OtherAllocation> {
        let node_of: HashMap<Uuid, Uuid> = instances.iter().map(|instance| (instance.uuid, instance.node)).collect();
        let mut others = Vec::new();
        for (&consumer, by_provider) in &self.allocations {
            let mut by_root = BTreeMap::<Uuid, BTreeMap<_, _>>::new();
            let own = node_of.get(&consumer).copied();
            // What it has of shared storage goes with the first of its nodes.
            let first = own.or_else(|| by_provider.keys().find_map(|provider| self.root_of(*provider)));
            for (provider, share) in by_provider {
                if let Some(root) = self.root_of(*provider).or(first).filter(|root| Some(*root) != own) {
                    by_root.entry(root).or_default().insert(*provider, share.clone());
                }
            }
            others.extend(by_root.into_iter().map(|(root, by_provider)| OtherAllocation {
                consumer,
                root,
                by_provider,
                leak: None,
            }));
        }
        others.sort_by_key(|other| (other.root, other.consumer));
        others
    }
}

/// From a row of `instances`, for one whose request is lost.
pub(super) fn sizes(row: &Row) -> Result<Request, RowError> {
    let flavor = Flavor {
        vcpus: row.int_or_zero("vcpus")?,
        memory_mb: row.int_or_zero("memory_mb")?,
        root_gb: row.int_or_zero("root_gb")?,
        ephemeral_gb: row.int_or_zero("ephemeral_gb")?,
        ..Flavor::default()
    };
    Ok(Request { flavor, ..Request::default() })
}

/// From `instance_info_caches.network_info`. Only an instance with NUMA cells cares.
fn networks(network_info: &str) -> Option<NetworkMetadata> {
    #[derive(Deserialize)]
    struct Vif {
        network: Network,
    }
    #[derive(Deserialize)]
    struct Network {
        meta: Meta,
    }
    #[derive(Deserialize)]
    struct Meta {
        physical_network: Option<String>,
        tunneled: Option<bool>,
    }
    let metas = serde_json::from_str::<Vec<Vif>>(network_info).ok()?.into_iter().map(|vif| vif.network.meta);
    let mut networks = NetworkMetadata::default();
    for Meta { physical_network, tunneled } in metas {
        networks.physnets.extend(physical_network);
        networks.tunneled |= tunneled == Some(true);
    }
    Some(networks).filter(|networks| *networks != NetworkMetadata::default())
}
