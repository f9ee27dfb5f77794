//! What a process holds of the fleet from one request to the next, so that it is sent only what has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Aggregate, Name, Node};

#[derive(Default)]
pub(super) struct Resident {
    /// By [`NodeIndex`], which is also what the process knows a node by.
    nodes: Vec<Arc<Node>>,
    aggregates: Vec<Aggregate>,
    /// By aggregate, its hosts.
    members: BTreeMap<i64, Vec<Name>>,
}

#[derive(Serialize)]
pub(super) struct News {
    rows: Vec<(NodeIndex, Value)>,
    /// All of them, or `None` if none has changed.
    aggregates: Option<Vec<Value>>,
}

impl Resident {
    /// Counts the news as sent. Aggregates do not change within a decision, so only its first question needs them.
    pub fn news(&mut self, fleet: &Fleet, with_aggregates: bool) -> News {
        let mut rows = Vec::new();
        for (id, node) in (0..).zip(fleet.hosts().iter().map(|host| &host.node)) {
            match self.nodes.get_mut(id as usize) {
                Some(held) if Arc::ptr_eq(held, node) => {}
                Some(held) => rows.extend((std::mem::replace(held, node.clone()) != *node).then(|| (id, row(node)))),
                None => {
                    self.nodes.push(node.clone());
                    rows.push((id, row(node)));
                }
            }
        }
        News { rows, aggregates: with_aggregates.then(|| self.changed_aggregates(fleet)).flatten() }
    }

    fn changed_aggregates(&mut self, fleet: &Fleet) -> Option<Vec<Value>> {
        let mut members: BTreeMap<i64, Vec<Name>> = BTreeMap::new();
        let mut add = |aggregate: &Aggregate, host: &Name| members.entry(aggregate.id).or_default().push(host.clone());
        for (id, host) in (0..).zip(fleet.hosts()) {
            fleet.membership(id).aggregates.iter().for_each(|aggregate| add(aggregate, &host.node.host));
        }
        for host in fleet.members_without_nodes() {
            fleet.aggregates_of(host).for_each(|aggregate| add(aggregate, host));
        }
        if self.aggregates == fleet.aggregates().all() && self.members == members {
            return None;
        }
        (self.aggregates, self.members) = (fleet.aggregates().all().to_vec(), members);
        let describe = |Aggregate { id, uuid, name, metadata }: &Aggregate| {
            let hosts = self.members.get(id).map_or(&[][..], Vec::as_slice);
            json!({"id": id, "uuid": uuid, "name": name, "metadata": metadata, "hosts": hosts})
        };
        Some(self.aggregates.iter().map(describe).collect())
    }
}

/// In the order of `ROW` in `host.py`.
fn row(node: &Node) -> Value {
    json!([
        node.host,
        node.name,
        node.uuid,
        node.cell,
        node.memory_mb,
        node.free_ram_mb,
        node.disk_gb,
        node.disk_used_mb,
        node.free_disk_mb,
        node.vcpus,
        node.vcpus_used,
        node.num_instances,
        node.io_ops,
        node.failed_builds,
        node.platform.hypervisor_type,
        node.platform.hypervisor_version,
        node.cpu_allocation_ratio,
        node.ram_allocation_ratio,
        node.disk_allocation_ratio,
    ])
}
