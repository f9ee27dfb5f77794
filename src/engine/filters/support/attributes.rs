//! The attributes of Nova's `HostState`, which extra specs and JSON queries refer to by name.

use serde_json::{Value, json};

use crate::engine::python;
use crate::fleet::{Fleet, HostId};
use crate::model::Node;

#[derive(Clone, Copy)]
pub enum Attribute {
    /// The same for all nodes that share a platform.
    OfPlatform(fn(&Node) -> Value),
    OfNode(fn(&Node) -> Value),
    OfHost(fn(&Fleet, HostId) -> Value),
}

/// Stands for a Python object, whose text is of no use to match against.
const OBJECT: &str = "<object>";

impl Attribute {
    pub fn named(name: &str) -> Option<Self> {
        use Attribute::{OfHost, OfNode, OfPlatform};
        Some(match name {
            "hypervisor_type" => OfPlatform(|node| json!(node.platform.hypervisor_type)),
            "hypervisor_version" => OfPlatform(|node| node.platform.hypervisor_version.into()),
            "supported_instances" => OfPlatform(|node| json!(node.platform.supported_instances)),
            // Nova holds the column's text.
            "cpu_info" => OfPlatform(|node| match &node.platform.cpu_info {
                plain @ (Value::Null | Value::String(_)) => plain.clone(),
                parsed => python::json_text(parsed).into(),
            }),
            "host" => OfNode(|node| json!(node.host)),
            "nodename" | "hypervisor_hostname" => OfNode(|node| json!(node.name)),
            "uuid" => OfNode(|node| json!(node.uuid)),
            "cell_uuid" => OfNode(|node| json!(node.cell)),
            "host_ip" => OfNode(|node| json!(node.address)),
            "total_usable_ram_mb" => OfNode(|node| node.memory_mb.into()),
            "total_usable_disk_gb" => OfNode(|node| node.disk_gb.into()),
            "disk_mb_used" => OfNode(|node| node.disk_used_mb.into()),
            "free_ram_mb" => OfNode(|node| node.free_ram_mb.into()),
            "free_disk_mb" => OfNode(|node| node.free_disk_mb.into()),
            "vcpus_total" => OfNode(|node| node.vcpus.into()),
            "vcpus_used" => OfNode(|node| node.vcpus_used.into()),
            "num_instances" => OfNode(|node| node.num_instances.into()),
            "num_io_ops" => OfNode(|node| node.io_ops.into()),
            "failed_builds" => OfNode(|node| node.failed_builds.into()),
            "cpu_allocation_ratio" => OfNode(|node| node.cpu_allocation_ratio.into()),
            "ram_allocation_ratio" => OfNode(|node| node.ram_allocation_ratio.into()),
            "disk_allocation_ratio" => OfNode(|node| node.disk_allocation_ratio.into()),
            "stats" => OfNode(|node| node.stats.iter().map(|(key, value)| (&**key, &**value)).collect()),
            "metrics" => {
                OfNode(|node| node.metrics.iter().map(|(name, value)| json!({"name": name, "value": value})).collect())
            }
            "numa_topology" => OfNode(|node| node.numa.as_ref().map(|_| OBJECT).into()),
            "pci_stats" | "updated" | "allocation_candidates" => OfNode(|_| OBJECT.into()),
            "limits" => OfNode(|_| json!({})),
            "service" => OfHost(service),
            "instances" => OfHost(|fleet, id| {
                let host = fleet.host(id);
                host.guests.instances.iter().chain(&host.expected).map(|uuid| (uuid.to_string(), OBJECT)).collect()
            }),
            "aggregates" => OfHost(|fleet, id| {
                let aggregates = fleet.membership(id).aggregates.iter();
                aggregates.map(|one| json!({"name": one.name, "uuid": one.uuid, "metadata": one.metadata})).collect()
            }),
            _ => return None,
        })
    }

    /// Null stands for Python's `None`.
    pub fn read(self, fleet: &Fleet, id: HostId) -> Value {
        match self {
            Self::OfPlatform(read) | Self::OfNode(read) => read(&fleet.host(id).node),
            Self::OfHost(read) => read(fleet, id),
        }
    }
}

fn service(fleet: &Fleet, id: HostId) -> Value {
    let host = fleet.host(id);
    host.service.as_ref().map_or(Value::Null, |service| {
        json!({
            "host": host.node.host,
            "binary": "nova-compute",
            "topic": "compute",
            "disabled": service.disabled,
            "disabled_reason": service.disabled_reason,
            "forced_down": service.forced_down,
        })
    })
}

pub fn stat<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.stats.iter().find(|(name, _)| **name == *key).map(|(_, value)| &**value)
}
