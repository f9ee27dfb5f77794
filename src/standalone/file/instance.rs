//! What an entry of `hosts` can say of one host in use: its instances, and what its compute reports beyond its sizes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::number::whole;
use crate::model::lenient::{is_default, or_default};
use crate::model::numa::{GuestNuma, HostNuma, NetworkMetadata};
use crate::model::pci::{PciPool, PciRequest};
use crate::model::{Image, Labels, Name, Platform, RequestedGroup, Resources, Selector, Size, Timestamp};

/// By provider.
pub type Amounts = BTreeMap<Uuid, Resources>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceEntry {
    /// Without it, one follows from the name.
    #[serde(skip_serializing_if = "is_default")]
    pub uuid: Option<Uuid>,
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<Name>,
    /// Beside `vcpus` and `memory` it is only a name, since a flavor may change after an instance is made.
    #[serde(skip_serializing_if = "is_default")]
    pub flavor: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "whole")]
    pub vcpus: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    pub disk: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    pub ephemeral: Option<Size>,
    #[serde(skip_serializing_if = "is_default")]
    pub swap: Option<Size>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub extra_specs: IndexMap<String, String>,
    /// The zone that it asked for, and must stay in.
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub project: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub host_labels: Selector,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: Option<Name>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub hints: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub created: Option<Timestamp>,

    /// Nova's `vm_state`, unless it is `active`.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub locked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub has_share: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_request: bool,

    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<Box<Image>>,
    #[serde(skip_serializing_if = "is_default")]
    pub boots_from_volume: bool,
    /// Where they do not follow from the extra specs.
    #[serde(skip_serializing_if = "is_default")]
    pub pci_requests: Option<Vec<PciRequest>>,
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Option<NetworkMetadata>,
    #[serde(skip_serializing_if = "is_default")]
    pub requested_resources: Vec<RequestedGroup>,

    /// The name of its node, on a host with several.
    #[serde(skip_serializing_if = "is_default")]
    pub node: Option<Name>,
    /// Where they are not just its sizes on its node's own provider.
    #[serde(skip_serializing_if = "is_default")]
    pub allocations: Option<Amounts>,
    /// The cells and CPUs that it was given.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: Option<GuestNuma>,
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<PciPool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OtherAllocationEntry {
    pub consumer: Uuid,
    pub allocations: Amounts,
    /// Why it is a leak, if it is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leak: Option<Name>,
}

/// With this block, the host has only the traits that it lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ComputeEntry {
    /// The node's name, unless it is the host's.
    #[serde(skip_serializing_if = "is_default")]
    pub node: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    #[serde(skip_serializing_if = "is_default")]
    pub io_ops: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_builds: i64,
    /// Its provider has no `DISK_GB`.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_disk: bool,
    /// Aggregates of its provider that Nova does not have.
    #[serde(skip_serializing_if = "is_default")]
    pub provider_aggregates: Vec<Uuid>,
    #[serde(skip_serializing_if = "is_default")]
    pub other_usage: OtherUsage,
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<Arc<Platform>>,
    #[serde(skip_serializing_if = "is_default")]
    pub stats: Vec<(Name, Name)>,
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: Vec<(Name, i64)>,
    /// Without what the host's `instances` hold, as are the pools.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: Option<Arc<HostNuma>>,
    #[serde(skip_serializing_if = "is_default")]
    pub pci_pools: Vec<PciPool>,
}

/// What the compute reports as used, beyond its instances and what is reserved. Only weighers and filters see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OtherUsage {
    #[serde(skip_serializing_if = "is_default")]
    pub instances: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub vcpus: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mb: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub disk_mb: i64,
    /// How much less disk is free than that leaves.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_disk_mb: i64,
}
