//! The attributes of Nova's `HostState`, which extra specs and JSON queries refer to by name.

use serde_json::{Value, json};

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Node, Service, python};

#[derive(Clone, Copy)]
pub enum Attribute {
    /// The same for all nodes that share a platform.
    PerPlatform(fn(&Node) -> Value),
    PerNode(fn(&Node) -> Value),
    /// From what the fleet joins to a node: its service, instances and aggregates.
    Joined(fn(Subject) -> Value),
}

/// A host as it is, or as it would be if it were empty and in service.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    fleet: &'a Fleet,
    id: NodeIndex,
    pub node: &'a Node,
    is_emptied: bool,
}

impl<'a> Subject<'a> {
    #[inline]
    pub fn real(fleet: &'a Fleet, id: NodeIndex) -> Self {
        Self { fleet, id, node: &fleet.host(id).node, is_emptied: false }
    }

    pub fn if_emptied<T>(self, look: impl FnOnce(Subject) -> T) -> T {
        look(Subject { node: &self.node.emptied(), is_emptied: true, ..self })
    }
}

/// Stands for a Python object, whose text is of no use to match against.
const OBJECT: &str = "<object>";

impl Attribute {
    pub fn named(name: &str) -> Option<Self> {
        use Attribute::{Joined, PerNode, PerPlatform};
        Some(match name {
            "hypervisor_type" => PerPlatform(|node| json!(node.platform.hypervisor_type)),
            "hypervisor_version" => PerPlatform(|node| node.platform.hypervisor_version.into()),
            "supported_instances" => PerPlatform(|node| json!(node.platform.supported_instances)),
            // Nova holds the column's text.
            "cpu_info" => PerPlatform(|node| match &node.platform.cpu_info {
                plain @ (Value::Null | Value::String(_)) => plain.clone(),
                parsed => python::json_text(parsed).into(),
            }),
            "host" => PerNode(|node| json!(node.host)),
            "nodename" | "hypervisor_hostname" => PerNode(|node| json!(node.name)),
            "uuid" => PerNode(|node| json!(node.uuid)),
            "cell_uuid" => PerNode(|node| json!(node.cell)),
            "host_ip" => PerNode(|node| json!(node.address)),
            "total_usable_ram_mb" => PerNode(|node| node.memory_mb.into()),
            "total_usable_disk_gb" => PerNode(|node| node.disk_gb.into()),
            "disk_mb_used" => PerNode(|node| node.disk_used_mb.into()),
            "free_ram_mb" => PerNode(|node| node.free_ram_mb.into()),
            "free_disk_mb" => PerNode(|node| node.free_disk_mb.into()),
            "vcpus_total" => PerNode(|node| node.vcpus.into()),
            "vcpus_used" => PerNode(|node| node.vcpus_used.into()),
            "num_instances" => PerNode(|node| node.num_instances.into()),
            "num_io_ops" => PerNode(|node| node.io_ops.into()),
            "failed_builds" => PerNode(|node| node.failed_builds.into()),
            "cpu_allocation_ratio" => PerNode(|node| node.cpu_allocation_ratio.into()),
            "ram_allocation_ratio" => PerNode(|node| node.ram_allocation_ratio.into()),
            "disk_allocation_ratio" => PerNode(|node| node.disk_allocation_ratio.into()),
            "stats" => PerNode(|node| node.stats.iter().map(|(key, value)| (&**key, &**value)).collect()),
            "metrics" => {
                PerNode(|node| node.metrics.iter().map(|(name, value)| json!({"name": name, "value": value})).collect())
            }
            "numa_topology" => PerNode(|node| node.numa.as_ref().map(|_| OBJECT).into()),
            "pci_stats" | "updated" | "allocation_candidates" => PerNode(|_| OBJECT.into()),
            "limits" => PerNode(|_| json!({})),
            "service" => Joined(service),
            "instances" => Joined(|Subject { fleet, id, is_emptied, .. }| {
                let host = fleet.host(id);
                let instances = host.instances.uuids.iter().chain(&host.expected).filter(|_| !is_emptied);
                instances.map(|uuid| (uuid.to_string(), OBJECT)).collect()
            }),
            "aggregates" => Joined(|Subject { fleet, id, .. }| {
                let aggregates = fleet.membership(id).aggregates.iter();
                aggregates.map(|one| json!({"name": one.name, "uuid": one.uuid, "metadata": one.metadata})).collect()
            }),
            _ => return None,
        })
    }

    /// Null stands for Python's `None`.
    pub fn read(self, subject: Subject) -> Value {
        match self {
            Self::PerPlatform(read) | Self::PerNode(read) => read(subject.node),
            Self::Joined(read) => read(subject),
        }
    }
}

fn service(Subject { fleet, id, is_emptied, .. }: Subject) -> Value {
    let (host, in_service) = (fleet.host(id), Service::default());
    host.service.as_ref().map_or(Value::Null, |service| {
        let service = if is_emptied { &in_service } else { service };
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
