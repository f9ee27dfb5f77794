//! A request for hosts, and its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::numa::{GuestNuma, NetworkMetadata, NumaLimits};
use super::pci::PciRequest;
use super::{Allocation, CallId, Fault, Labels, Name, RequestGroup, Selector, Timestamp};

/// The most instances that one call may ask for.
pub const MAX_INSTANCES: usize = 10_000;

/// The most request groups that one request may have: one for each port, accelerator or PCI device, and the flavor's.
pub const MAX_REQUEST_GROUPS: usize = 256;

/// The most hosts to ignore or force, networks, or extra specs. Each costs a look-up, or a comparison on every host.
const MAX_LISTED: usize = 1024;

/// The largest size or amount. Nova's and Placement's columns hold no more.
pub const MAX_AMOUNT: i64 = i32::MAX as i64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Who gets the hosts. With `None`, `num_instances` hosts are chosen and nothing is claimed.
    pub instance_uuids: Option<Vec<Uuid>>,
    pub num_instances: usize,
    /// The instance that the request was first made for.
    pub instance_uuid: Option<Uuid>,
    pub project_id: String,
    /// Already replaced by the caller's where the request names none.
    pub user_id: String,
    pub flavor: Flavor,
    pub image: Image,
    pub boots_from_volume: bool,
    pub availability_zone: Option<String>,
    pub numa: Option<GuestNuma>,
    pub network_metadata: Option<NetworkMetadata>,
    pub pci_requests: Vec<PciRequest>,
    pub ignore_hosts: Vec<String>,
    pub force_hosts: Vec<String>,
    pub force_nodes: Vec<String>,
    pub destination: Destination,
    pub group: Option<ServerGroup>,
    pub hints: BTreeMap<String, Vec<String>>,
    /// What ports, accelerators and PCI devices need from Placement.
    pub requested_resources: Vec<RequestedGroup>,
    pub root_required: BTreeSet<Name>,
    pub root_forbidden: BTreeSet<Name>,
    pub same_subtree: Vec<Vec<String>>,
    pub networks: Vec<RequestedNetwork>,
    pub wants_alternates: bool,
    pub extras: Extras,
    /// Kept only where there are plugins, which may read more of a call than the rest of this holds.
    pub origin: Option<Arc<Origin>>,
}

/// A call of `select_destinations` as it came, in JSON.
#[derive(Debug)]
pub struct Origin {
    pub args: Box<RawValue>,
    pub context: SecretString,
}

impl PartialEq for Origin {
    fn eq(&self, other: &Self) -> bool {
        self.args.get() == other.args.get()
    }
}

/// What a standalone request can have beyond Nova's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub name: Option<Name>,
    pub labels: Labels,
    pub host_labels: Selector,
    /// The label over whose values the server group is kept even.
    pub spread: Option<Name>,
    pub group_name: Option<Name>,
    /// The UUID that the caller gave the server group, if the project's own has taken its place.
    pub named_group: Option<Uuid>,
    pub migration: Option<Migration>,
}

/// Says that a request is an instance's stored one, placed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migration {
    pub kind: MigrationKind,
    /// When the instance had last changed, as of the reading of its request.
    pub updated: Timestamp,
}

/// The standalone ledger stores it, so the names are a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MigrationKind {
    Move,
    Resize,
}

impl Request {
    /// Refuses lists so long that going through them would hold up other requests.
    pub fn within_limits(self) -> Result<Self, Fault> {
        let lengths = [
            ("hosts to ignore", self.ignore_hosts.len()),
            ("forced hosts", self.force_hosts.len()),
            ("forced nodes", self.force_nodes.len()),
            ("networks", self.networks.len()),
            ("extra specs", self.flavor.extra_specs.len()),
        ];
        match lengths.into_iter().find(|&(_, length)| length > MAX_LISTED) {
            Some((what, length)) => {
                Err(Fault::invalid(format!("A request may have at most {MAX_LISTED} {what}, not {length}.")))
            }
            None => Ok(self),
        }
    }

    /// The same request, for other instances.
    pub fn for_instances(self, instances: Vec<Uuid>) -> Self {
        Self { instance_uuid: instances.first().copied(), instance_uuids: Some(instances), ..self }
    }

    /// How many hosts are wanted.
    pub fn count(&self) -> usize {
        self.instance_uuids.as_ref().map(Vec::len).filter(|&count| count > 0).unwrap_or(self.num_instances)
    }

    /// The values of a scheduler hint; none if it is absent.
    pub fn hint(&self, name: &str) -> &[String] {
        self.hints.get(name).map_or(&[], Vec::as_slice)
    }

    /// A rebuild stays on its host, so it needs neither candidates nor a claim.
    pub fn is_rebuild(&self) -> bool {
        self.hint("_nova_check_type") == ["rebuild"]
    }

    /// The instances to claim for, if the request claims at all.
    pub fn claimants(&self) -> Option<&[Uuid]> {
        self.instance_uuids.as_deref().filter(|uuids| !uuids.is_empty() && !self.is_rebuild())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Flavor {
    pub name: String,
    pub vcpus: i64,
    pub memory_mb: i64,
    pub root_gb: i64,
    pub ephemeral_gb: i64,
    pub swap_mb: i64,
    pub extra_specs: IndexMap<String, String>,
}

/// The standalone ledger stores it, so the field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub id: Option<String>,
    pub name: Option<String>,
    pub disk_format: Option<String>,
    /// The properties that are set, under their current names, with the JSON types that Nova sends.
    #[serde(default)]
    pub properties: BTreeMap<String, serde_json::Value>,
}

/// Where the caller wants the instance to go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Destination {
    pub host: Option<String>,
    pub node: Option<String>,
    pub cell: Option<Uuid>,
    pub allow_cross_cell_move: bool,
    /// One aggregate of every inner list is needed.
    pub aggregates: Vec<Vec<Uuid>>,
    pub forbidden_aggregates: BTreeSet<Uuid>,
}

impl Destination {
    /// The one cell that may be used, if the request is tied to one.
    pub fn only_cell(&self) -> Option<Uuid> {
        self.cell.filter(|_| !self.allow_cross_cell_move)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerGroup {
    pub uuid: Option<Uuid>,
    pub policy: GroupRule,
    pub members: Vec<Uuid>,
    /// Where the caller last saw the members.
    pub hosts: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupRule {
    Affinity,
    AntiAffinity { max_per_host: u32 },
    SoftAffinity,
    SoftAntiAffinity,
}

impl std::fmt::Display for GroupRule {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Affinity => formatter.write_str("affinity"),
            Self::AntiAffinity { max_per_host: 1 } => formatter.write_str("anti-affinity"),
            Self::AntiAffinity { max_per_host } => write!(formatter, "anti-affinity with {max_per_host} on a host"),
            Self::SoftAffinity => formatter.write_str("soft-affinity"),
            Self::SoftAntiAffinity => formatter.write_str("soft-anti-affinity"),
        }
    }
}

/// One host on which a member of a server group counts. A migrating member counts on two.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub instance: Uuid,
    pub host: Name,
    /// False while only a claim puts it there, which may yet be undone.
    pub settled: bool,
    /// It keeps its room on the host, since it may be restored, but does not hold the group to that host or its
    /// failure domain.
    pub soft_deleted: bool,
}

impl Member {
    pub fn settled(instance: Uuid, host: Name) -> Self {
        Self { instance, host, settled: true, soft_deleted: false }
    }

    pub fn claimed(instance: Uuid, host: Name) -> Self {
        Self { settled: false, ..Self::settled(instance, host) }
    }
}

/// The standalone ledger stores it, so the field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestedGroup {
    pub requester_id: Option<String>,
    pub use_same_provider: bool,
    pub group: RequestGroup,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestedNetwork {
    pub network_id: Option<String>,
    pub port_id: Option<String>,
}

/// What Neutron says that a request's networks need of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NetworkNeeds {
    pub remote_managed_port: bool,
    /// Per routed network, the aggregates of its segments; one of each list is needed.
    pub segment_aggregates: Vec<Vec<Uuid>>,
    /// Why Neutron could not tell. It fails the request in its turn, after the prefilters that come before it.
    pub fault: Option<Fault>,
}

/// Who is asking.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub request_id: String,
    pub global_request_id: Option<String>,
    pub user_id: Option<String>,
    pub project_id: Option<String>,
    pub is_admin: bool,
    pub token: Option<SecretString>,
    /// `None` if a repeat of the call could not be recognised.
    pub call: Option<CallId>,
    /// Standalone: it lacks the token for `move`, and asking again for an instance that is placed would be a move.
    pub may_not_move: bool,
}

/// A host for one instance. The standalone ledger stores these, so the field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub node_uuid: Uuid,
    pub host: Name,
    pub node: Name,
    pub cell: Uuid,
    pub availability_zone: String,
    pub numa_limits: Option<NumaLimits>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size_limits: Option<SizeLimits>,
    /// `None` when the request claims nothing.
    pub allocation: Option<Allocation>,
}

/// The rest of Nova's `SchedulerLimits`, which only a plugin sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeLimits {
    pub vcpu: Option<i64>,
    pub disk_gb: Option<i64>,
    pub memory_mb: Option<i64>,
}
