//! Small builders of nodes, fleets and requests for unit tests.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use uuid::Uuid;

use super::{GroupView, Policy, RuleContext};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{
    Aggregate, Cell, Flavor, FleetUpdate, GroupRule, HostInstances, Node, Platform, Request, ServerGroup, Service,
    Timestamp, Versions,
};

pub const NOW: Timestamp = Timestamp::from_timestamp_nanos(1_800_000_000_000_000_000);

/// The same UUID for the same name, be it a node's, a cell's, an aggregate's or an instance's.
pub fn uuid(name: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes())
}

/// The only node of an empty KVM host in `cell1`, with 16 vCPUs, 64 GiB of memory and 1000 GiB of disk.
pub fn node(host: &str) -> Node {
    Node {
        uuid: uuid(host),
        cell: uuid("cell1"),
        host: host.into(),
        name: host.into(),
        vcpus: 16,
        memory_mb: 65_536,
        free_ram_mb: 65_536,
        disk_gb: 1000,
        free_disk_mb: 1000 * 1024,
        cpu_allocation_ratio: 4.0,
        ram_allocation_ratio: 1.0,
        disk_allocation_ratio: 1.0,
        platform: Arc::new(platform()),
        ..Node::default()
    }
}

pub fn platform() -> Platform {
    Platform {
        hypervisor_type: "QEMU".into(),
        hypervisor_version: 8_002_000,
        cpu_info: serde_json::json!({"arch": "x86_64", "features": ["aes", "avx2"], "maxphysaddr": {"bits": 46}}),
        supported_instances: vec![["x86_64", "kvm", "hvm"].map(String::from)],
    }
}

/// One instance, `new`, of a flavor `small` with 2 vCPUs, 2 GiB of memory and 20 GiB of disk.
pub fn request() -> Request {
    Request {
        instance_uuids: Some(vec![uuid("new")]),
        num_instances: 1,
        instance_uuid: Some(uuid("new")),
        project_id: "project".into(),
        user_id: "user".into(),
        flavor: Flavor { name: "small".into(), vcpus: 2, memory_mb: 2048, root_gb: 20, ..Flavor::default() },
        ..Request::default()
    }
}

pub fn with_specs(specs: &[(&str, &str)]) -> Request {
    let mut request = request();
    request.flavor.extra_specs = specs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    request
}

/// A name that is repeated gets several values.
pub fn with_hints(hints: &[(&str, &str)]) -> Request {
    let mut request = request();
    for &(name, value) in hints {
        request.hints.entry(name.into()).or_default().push(value.into());
    }
    request
}

pub fn with_image(properties: serde_json::Value) -> Request {
    let mut request = request();
    request.image.properties = serde_json::from_value(properties).unwrap();
    request
}

pub fn in_group(policy: GroupRule, members: &[&str]) -> Request {
    let members = members.iter().map(|name| uuid(name)).collect();
    Request { group: Some(ServerGroup { uuid: Some(uuid("group")), policy, members, hosts: Vec::new() }), ..request() }
}

pub fn context<'a>(fleet: &'a Fleet, request: &'a Request, group: &'a GroupView) -> RuleContext<'a> {
    static POLICY: LazyLock<Policy> = LazyLock::new(Policy::default);
    RuleContext { fleet, request, instance: request.instance_uuid, group, now: NOW, shared: POLICY.shared_options() }
}

pub fn all_ids(fleet: &Fleet) -> Vec<NodeIndex> {
    (0..fleet.hosts().len() as NodeIndex).collect()
}

/// An update under construction. Nodes get their ids in the order given, and services that are up.
#[derive(Clone)]
pub struct Cloud(pub FleetUpdate);

impl Cloud {
    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        let (mut update, mut cells) = (FleetUpdate::default(), Vec::<Cell>::new());
        for node in nodes {
            if !cells.iter().any(|cell| cell.uuid == node.cell) {
                cells.push(Cell { uuid: node.cell, reachable: true, ..Cell::default() });
            }
            update.services.push((node.host.clone(), Some(Service { last_seen: Some(NOW), ..Service::default() })));
            update.nodes.push((node.uuid, Some(node)));
        }
        Self(FleetUpdate { cells: Some(cells), ..update })
    }

    pub fn named(hosts: &[&str]) -> Self {
        Self::of(hosts.iter().map(|host| node(host)))
    }

    pub fn release(mut self, release: u32) -> Self {
        self.0.versions = Some(Versions { release, ..Versions::default() });
        self
    }

    pub fn service(mut self, host: &str, service: Service) -> Self {
        self.0.services.push((host.into(), Some(service)));
        self
    }

    pub fn instances(mut self, host: &str, instances: &[&str]) -> Self {
        let mut instances: Vec<_> = instances.iter().map(|name| uuid(name)).collect();
        instances.sort_unstable();
        self.0.instances.push((host.into(), HostInstances { uuids: instances, ..HostInstances::default() }));
        self
    }

    pub fn aggregate(mut self, name: &str, metadata: &[(&str, &str)], hosts: &[&str]) -> Self {
        let all = Arc::make_mut(self.0.aggregates.get_or_insert_default());
        let id = all.len() as i64 + 1;
        let metadata = metadata.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        all.push(Aggregate { id, uuid: uuid(name), name: name.into(), metadata });
        for &host in hosts {
            match self.0.memberships.iter_mut().find(|(member, _)| **member == *host) {
                Some((_, ids)) => ids.push(id),
                None => self.0.memberships.push((host.into(), vec![id])),
            }
        }
        self
    }

    pub fn fleet(self) -> Fleet {
        let mut fleet = Fleet::new(Arc::new(|node, claim| super::occupy(node, claim, false)));
        fleet.apply(self.0, Instant::now());
        fleet
    }
}
