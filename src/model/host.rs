//! What Nova knows about its compute hosts. A *host* runs one `nova-compute` service and has one *node* or, with
//! bare metal, many. Instances are placed on nodes; aggregates and server groups speak of hosts.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::numa::HostNuma;
use super::pci::PciPool;
use super::{Labels, Name, Timestamp};

/// A compute node as it last reported itself. Cloud files may spell one out, so its field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// Also the UUID of the node's root provider in Placement.
    pub uuid: Uuid,
    #[serde(skip)]
    pub cell: Uuid,
    #[serde(skip)]
    pub host: Name,
    /// Its host's. Only standalone hosts have any.
    #[serde(skip)]
    pub labels: Arc<Labels>,
    pub name: Name,
    pub address: Option<IpAddr>,
    pub vcpus: i64,
    pub vcpus_used: i64,
    pub memory_mb: i64,
    pub free_ram_mb: i64,
    pub disk_gb: i64,
    pub disk_used_mb: i64,
    /// The smaller of the node's two figures for free disk.
    pub free_disk_mb: i64,
    pub cpu_allocation_ratio: f64,
    pub ram_allocation_ratio: f64,
    pub disk_allocation_ratio: f64,
    pub num_instances: i64,
    #[serde(default)]
    pub io_ops: i64,
    #[serde(default)]
    pub failed_builds: i64,
    /// Shared between alike nodes, so that a rule may remember its verdict by pointer.
    #[serde(default)]
    pub platform: Arc<Platform>,
    /// The `stats` column, which extra specs can match against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stats: Vec<(Name, Name)>,
    /// Percentages run from 0 to 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<(Name, i64)>,
    pub numa: Option<Arc<HostNuma>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci_pools: Vec<PciPool>,
}

impl Node {
    pub fn add_sizes(&mut self, instances: i64, vcpus: i64, memory_mb: i64, disk_gb: i64) {
        self.num_instances = self.num_instances.saturating_add(instances);
        self.vcpus_used = self.vcpus_used.saturating_add(vcpus);
        self.free_ram_mb = self.free_ram_mb.saturating_sub(memory_mb);
        self.free_disk_mb = self.free_disk_mb.saturating_sub(disk_gb.saturating_mul(1024));
        self.disk_used_mb = self.disk_used_mb.saturating_add(disk_gb.saturating_mul(1024));
    }

    /// As it would report itself without instances, but for its PCI pools, which do not tell what is taken.
    pub fn emptied(&self) -> Self {
        let is_count = |key: &str| key.starts_with("num_") || ["io_workload", "failed_builds"].contains(&key);
        let stat = |(key, value): &(Name, Name)| (key.clone(), if is_count(key) { "0".into() } else { value.clone() });
        Self {
            vcpus_used: 0,
            free_ram_mb: self.memory_mb,
            disk_used_mb: 0,
            free_disk_mb: self.disk_gb.saturating_mul(1024),
            num_instances: 0,
            io_ops: 0,
            failed_builds: 0,
            stats: self.stats.iter().map(stat).collect(),
            numa: self.numa.as_ref().map(|numa| Arc::new(numa.emptied())),
            ..self.clone()
        }
    }
}

/// The hypervisor and processor of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    pub hypervisor_type: String,
    pub hypervisor_version: i64,
    /// The `cpu_info` column: parsed if it is JSON, else a JSON string; null if there is none.
    pub cpu_info: serde_json::Value,
    /// Architecture, hypervisor type and VM mode of the instances that can run here.
    pub supported_instances: Vec<[String; 3]>,
}

/// The `nova-compute` service of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub disabled: bool,
    pub disabled_reason: Option<Name>,
    pub forced_down: bool,
    /// The last heartbeat, else the row's creation. `None` for a host that sends no heartbeats and is always up.
    pub last_seen: Option<Timestamp>,
}

impl Service {
    /// As Nova's servicegroup API has it. A disabled service can be up.
    pub fn is_up(&self, now: Timestamp, down_time: Duration) -> bool {
        let is_recent = |seen: Timestamp| (now - seen).abs().to_std().is_ok_and(|age| age <= down_time);
        !self.forced_down && self.last_seen.is_none_or(is_recent)
    }
}

/// The instances of a host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostInstances {
    /// Live instances whose host this is, sorted.
    pub uuids: Vec<Uuid>,
    /// Those of them that are deleted and can still be restored, sorted.
    pub soft_deleted: Vec<Uuid>,
    /// Instances that a migration under way is bringing here.
    pub arriving: Vec<Uuid>,
    /// How many instances have each image property and value. Read only when a weigher needs it.
    pub image_properties: BTreeMap<(Name, Name), u32>,
    /// The host's PCI devices with those that its instances hold, if the source knows. A node reports only free ones.
    pub all_devices: Option<Arc<Vec<PciPool>>>,
}

impl HostInstances {
    pub fn contains(&self, instance: Uuid) -> bool {
        self.uuids.binary_search(&instance).is_ok()
    }
}

/// A host aggregate, without its members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Aggregate {
    pub id: i64,
    pub uuid: Uuid,
    pub name: String,
    pub metadata: BTreeMap<String, String>,
}

impl Aggregate {
    pub fn zone(&self) -> Option<&str> {
        self.metadata.get("availability_zone").map(String::as_str)
    }
}

/// A cell other than cell0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cell {
    pub uuid: Uuid,
    pub name: String,
    pub disabled: bool,
    /// False while its database does not answer.
    pub reachable: bool,
}

/// Which Nova a cloud runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Versions {
    /// Nova's major version, such as 34.
    pub release: u32,
    /// The lowest service version among the computes that are not forced down; 0 if there are none.
    pub oldest_compute: u32,
}

impl Versions {
    pub const NEWEST_RELEASE: u32 = 34;
}

impl Default for Versions {
    fn default() -> Self {
        Self { release: Self::NEWEST_RELEASE, oldest_compute: 0 }
    }
}
