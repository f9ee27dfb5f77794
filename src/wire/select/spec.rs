//! Nova's `RequestSpec` and the objects in it.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::group::InstanceGroup;
use crate::model::lenient::{Text, or_default};
use crate::model::{
    Destination, Extras, Fault, Flavor, Image, MAX_AMOUNT, MAX_REQUEST_GROUPS, Name, Request, RequestGroup,
    RequestedGroup, RequestedNetwork, Resources, is_fit_name,
};
use crate::wire::object::{List, Listed, Object, Primitive};
use crate::wire::read;
use crate::wire::{numa, pci};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub num_instances: Option<usize>,
    pub instance_uuid: Option<String>,
    pub project_id: Option<String>,
    pub user_id: Option<String>,
    pub flavor: Option<Primitive<FlavorData>>,
    pub image: Option<Primitive<ImageMeta>>,
    pub is_bfv: Option<bool>,
    pub availability_zone: Option<String>,
    pub numa_topology: Option<Primitive<numa::InstanceNumaTopology>>,
    pub network_metadata: Option<Primitive<numa::Networks>>,
    pub pci_requests: Option<Primitive<pci::InstancePciRequests>>,
    pub ignore_hosts: Option<Vec<String>>,
    pub force_hosts: Option<Vec<String>>,
    pub force_nodes: Option<Vec<String>>,
    pub requested_destination: Option<Primitive<DestinationData>>,
    pub instance_group: Option<Primitive<InstanceGroup>>,
    pub scheduler_hints: Option<BTreeMap<String, Vec<Text>>>,
    pub requested_resources: Option<Vec<Primitive<RequestGroupData>>>,
    pub request_level_params: Option<Primitive<RequestLevelParams>>,
    pub requested_networks: Option<Primitive<List<NetworkRequest>>>,
}

impl Spec {
    pub fn into_request(self) -> Result<Request, Fault> {
        let flavor = self.flavor.ok_or_else(|| read::malformed("RequestSpec", "it has no flavor"))?;
        let groups = self.requested_resources.unwrap_or_default();
        if groups.len() > MAX_REQUEST_GROUPS {
            return Err(Fault::too_many_request_groups());
        }
        let params = self.request_level_params.map(|params| params.data).unwrap_or_default();
        let hints = self.scheduler_hints.into_iter().flatten();
        let networks = self.requested_networks.into_iter().flat_map(Primitive::into_items);
        let group_name = self.instance_group.as_ref().and_then(|group| group.data.name.as_ref());
        let group_name = group_name.filter(|Text(name)| is_fit_name(name)).map(|Text(name)| name.as_str().into());
        Ok(Request {
            origin: None,
            instance_uuids: None,
            num_instances: self.num_instances.unwrap_or(1),
            // This is used only to find the instance on a host, so text that is no UUID is the same as none.
            instance_uuid: self.instance_uuid.and_then(|uuid| Uuid::try_parse(&uuid).ok()),
            project_id: self.project_id.unwrap_or_default(),
            user_id: self.user_id.unwrap_or_default(),
            flavor: flavor.data.into_model()?,
            image: self.image.map(|image| image.data.into()).unwrap_or_default(),
            boots_from_volume: self.is_bfv.unwrap_or(false),
            availability_zone: self.availability_zone.filter(|zone| !zone.is_empty()),
            numa: self.numa_topology.and_then(|topology| topology.data.into_model()),
            network_metadata: self.network_metadata.map(|metadata| metadata.data.into()),
            pci_requests: self.pci_requests.map(|requests| requests.data.into()).unwrap_or_default(),
            ignore_hosts: self.ignore_hosts.unwrap_or_default(),
            force_hosts: self.force_hosts.unwrap_or_default(),
            force_nodes: self.force_nodes.unwrap_or_default(),
            destination: self.requested_destination.map(|it| it.data.into_model()).transpose()?.unwrap_or_default(),
            group: self.instance_group.map(|group| group.data.into_model()).transpose()?.flatten(),
            hints: hints.map(|(name, values)| (name, values.into_iter().map(|Text(value)| value).collect())).collect(),
            requested_resources: groups.into_iter().map(|group| group.data.into_model()).collect::<Result<_, _>>()?,
            root_required: params.root_required,
            root_forbidden: params.root_forbidden,
            same_subtree: params.same_subtree,
            networks: networks.map(RequestedNetwork::from).collect(),
            wants_alternates: false,
            extras: Extras { group_name, ..Extras::default() },
        })
    }

    /// What Nova takes from a saved spec.
    pub fn into_lasting(mut self) -> Self {
        if let Some(Primitive { data: group }) = &mut self.instance_group {
            (group.members, group.hosts) = (Some(Vec::new()), None);
            // The oldest rows name their group only in the hint.
            let hinted = || Some(self.scheduler_hints.as_ref()?.get("group")?.first()?.0.clone());
            group.uuid = group.uuid.take().or_else(|| hinted().filter(|hint| Uuid::try_parse(hint).is_ok()));
        }
        Self {
            ignore_hosts: None,
            requested_destination: None,
            requested_resources: None,
            request_level_params: None,
            requested_networks: None,
            network_metadata: None,
            ..self
        }
    }
}

#[derive(Deserialize)]
pub struct FlavorData {
    name: Option<String>,
    vcpus: i64,
    memory_mb: i64,
    root_gb: i64,
    ephemeral_gb: Option<i64>,
    swap: Option<i64>,
    #[serde(default, deserialize_with = "or_default")]
    extra_specs: IndexMap<String, Text>,
}

impl FlavorData {
    fn into_model(self) -> Result<Flavor, Fault> {
        Ok(Flavor {
            name: self.name.unwrap_or_default(),
            vcpus: amount("The flavor's vcpus", self.vcpus)?,
            memory_mb: amount("The flavor's memory_mb", self.memory_mb)?,
            root_gb: amount("The flavor's root_gb", self.root_gb)?,
            ephemeral_gb: amount("The flavor's ephemeral_gb", self.ephemeral_gb.unwrap_or(0))?,
            swap_mb: amount("The flavor's swap", self.swap.unwrap_or(0))?,
            extra_specs: self.extra_specs.into_iter().map(|(key, Text(value))| (key, value)).collect(),
        })
    }
}

fn amount(what: &str, value: i64) -> Result<i64, Fault> {
    if !(0..=MAX_AMOUNT).contains(&value) {
        return Err(Fault::invalid(format!("{what} must be from 0 to {MAX_AMOUNT}, not {value}.")));
    }
    Ok(value)
}

#[derive(Deserialize)]
pub struct ImageMeta {
    pub id: Option<String>,
    pub name: Option<String>,
    pub disk_format: Option<String>,
    pub properties: Option<Primitive<ImageMetaProps>>,
}

#[derive(Deserialize)]
pub struct ImageMetaProps(pub BTreeMap<String, Value>);

impl From<ImageMeta> for Image {
    fn from(image: ImageMeta) -> Self {
        let mut properties = image.properties.map(|properties| properties.data.0).unwrap_or_default();
        properties.retain(|_, value| !value.is_null());
        Self { id: image.id, name: image.name, disk_format: image.disk_format, properties }
    }
}

#[derive(Deserialize)]
pub struct DestinationData {
    host: Option<String>,
    node: Option<String>,
    cell: Option<Primitive<CellMapping>>,
    allow_cross_cell_move: Option<bool>,
    /// Each item lists alternatives, joined by commas.
    aggregates: Option<Vec<String>>,
    forbidden_aggregates: Option<Vec<String>>,
}

/// Its URLs hold passwords and could lead anywhere, so they are never read.
#[derive(Deserialize)]
struct CellMapping {
    uuid: String,
}

impl DestinationData {
    fn into_model(self) -> Result<Destination, Fault> {
        let needed = self.aggregates.iter().flatten().map(|alternatives| aggregates(alternatives.split(',')));
        Ok(Destination {
            host: self.host,
            node: self.node,
            cell: self.cell.map(|cell| read::uuid("The destination's cell", &cell.data.uuid)).transpose()?,
            allow_cross_cell_move: self.allow_cross_cell_move.unwrap_or(false),
            aggregates: needed.collect::<Result<_, _>>()?,
            forbidden_aggregates: aggregates(self.forbidden_aggregates.iter().flatten())?,
        })
    }
}

fn aggregates<C: FromIterator<Uuid>>(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<C, Fault> {
    texts.into_iter().map(|text| read::uuid("A requested aggregate", text.as_ref())).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RequestGroupData {
    requester_id: Option<String>,
    use_same_provider: Option<bool>,
    resources: Resources,
    required_traits: BTreeSet<Name>,
    forbidden_traits: BTreeSet<Name>,
    aggregates: Vec<Vec<String>>,
    forbidden_aggregates: Vec<String>,
    in_tree: Option<String>,
}

impl RequestGroupData {
    fn into_model(self) -> Result<RequestedGroup, Fault> {
        for &value in self.resources.values() {
            amount("A request group's amount", value)?;
        }
        let in_tree = self.in_tree.filter(|root| !root.is_empty());
        let group = RequestGroup {
            resources: self.resources,
            required_traits: self.required_traits,
            forbidden_traits: self.forbidden_traits,
            member_of: self.aggregates.iter().map(aggregates).collect::<Result<_, _>>()?,
            forbidden_aggregates: aggregates(&self.forbidden_aggregates)?,
            in_tree: in_tree.map(|root| read::uuid("A request group's in_tree", &root)).transpose()?,
        };
        let use_same_provider = self.use_same_provider.unwrap_or(true);
        Ok(RequestedGroup { requester_id: self.requester_id, use_same_provider, group })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RequestLevelParams {
    root_required: BTreeSet<Name>,
    root_forbidden: BTreeSet<Name>,
    same_subtree: Vec<Vec<String>>,
}

#[derive(Deserialize)]
pub struct NetworkRequest {
    network_id: Option<String>,
    port_id: Option<String>,
}

impl From<NetworkRequest> for RequestedNetwork {
    fn from(request: NetworkRequest) -> Self {
        let given = |id: Option<String>| id.filter(|id| !id.is_empty());
        Self { network_id: given(request.network_id), port_id: given(request.port_id) }
    }
}

macro_rules! classes {
    ($($data:ty = $name:literal,)*) => {
        $(impl Object for $data {
            const NAME: &'static str = $name;
        })*
    };
}

classes! {
    Spec = "RequestSpec",
    FlavorData = "Flavor",
    ImageMeta = "ImageMeta",
    ImageMetaProps = "ImageMetaProps",
    DestinationData = "Destination",
    CellMapping = "CellMapping",
    RequestGroupData = "RequestGroup",
    RequestLevelParams = "RequestLevelParams",
    NetworkRequest = "NetworkRequest",
}

impl Listed for NetworkRequest {
    const LIST_NAME: &'static str = "NetworkRequestList";
}
