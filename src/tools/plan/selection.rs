//! The hosts that an operator names.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use crate::fleet::{Fleet, NodeIndex};
use crate::model::suggest::unknown;
use crate::model::{Fault, Node, Selector, same_in_any_case, unmet_label};

/// Those named, with those in any of the aggregates or zones, and those that have all the labels.
#[derive(Clone, Debug, Default)]
pub struct HostSelection {
    pub hosts: Vec<String>,
    pub aggregates: Vec<String>,
    pub zones: Vec<String>,
    /// In a cloud, aggregates' metadata serves as labels.
    pub labels: Selector,
}

impl HostSelection {
    /// Fails on anything that selects no host, since that is most likely a slip.
    pub fn among(&self, fleet: &Fleet, default_zone: &str) -> Result<FixedBitSet, Fault> {
        let all = || 0..fleet.hosts().len() as NodeIndex;
        let mut chosen = FixedBitSet::with_capacity(fleet.hosts().len());
        let mut add = |hosts: Vec<NodeIndex>, why_none: &dyn Fn() -> String| {
            chosen.extend(hosts.iter().map(|&id| id as usize));
            if hosts.is_empty() { Err(Fault::invalid(why_none())) } else { Ok(()) }
        };
        for name in &self.hosts {
            let mut nodes: Vec<_> = fleet.nodes_of(name).collect();
            if nodes.is_empty() {
                let is_called = |node: &Node| same_in_any_case(&node.host, name) || same_in_any_case(&node.name, name);
                nodes.extend(all().filter(|&id| is_called(&fleet.host(id).node)));
            }
            add(nodes, &|| unknown("host", name, fleet.hosts().iter().map(|host| &*host.node.host)))?;
        }
        for name in &self.aggregates {
            let is_in = |&id: &NodeIndex| {
                fleet.membership(id).aggregates.iter().any(|it| it.name == *name || it.uuid.to_string() == *name)
            };
            let known = || fleet.aggregates().all().iter().map(|aggregate| &*aggregate.name);
            let why_none = || match known().any(|known| known == name) {
                true => format!("aggregate {name:?} has no hosts"),
                false => unknown("aggregate", name, known()),
            };
            add(all().filter(is_in).collect(), &why_none)?;
        }
        let zone = |id| fleet.membership(id).zone().unwrap_or(default_zone);
        for name in &self.zones {
            let why_none = || unknown("zone", name, BTreeSet::from_iter(all().map(zone)));
            add(all().filter(|&id| same_in_any_case(zone(id), name)).collect(), &why_none)?;
        }
        if !self.labels.is_empty() {
            let has_labels = |&id: &NodeIndex| {
                let metadata = fleet.membership(id).aggregates.iter().rev().flat_map(|aggregate| &aggregate.metadata);
                let metadata = metadata.map(|(key, value)| (key.as_str().into(), value.as_str().into()));
                let labels =
                    metadata.chain(fleet.host(id).node.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
                unmet_label(&self.labels, &labels.collect()).is_none()
            };
            add(all().filter(has_labels).collect(), &|| "no host has these labels, or such aggregate metadata".into())?;
        }
        Ok(chosen)
    }
}
