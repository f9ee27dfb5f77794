//! Hosts that the scheduler chooses like any other, and whose builds then fail for want of the right host mapping.

use std::collections::BTreeSet;

use super::some_of;
use crate::fleet::Fleet;
use crate::model::{Fault, Name, Request};
use crate::openstack::Cloud;

pub(super) const DISCOVER: &str = "`nova-manage cell_v2 discover_hosts`";
pub(super) const REDISCOVER: &str = "`nova-manage cell_v2 delete_host` for the old cell, and then `discover_hosts`";

#[derive(Default)]
pub(super) struct Unmapped {
    pub undiscovered: BTreeSet<Name>,
    /// Those that are mapped to a cell in which they have no node, as after a move to another cell.
    pub elsewhere: BTreeSet<Name>,
}

impl Unmapped {
    pub async fn read(cloud: &Cloud, fleet: &Fleet) -> Result<Self, Fault> {
        let (mappings, mut found) = (cloud.host_mappings().await?, Self::default());
        for host in fleet.hosts().iter().filter(|host| host.service.is_some()).map(|host| &host.node.host) {
            match mappings.get(&host.to_lowercase()) {
                None => found.undiscovered.insert(host.clone()),
                Some(&cell) if fleet.nodes_of(host).any(|id| Some(fleet.host(id).node.cell) == cell) => continue,
                Some(_) => found.elsewhere.insert(host.clone()),
            };
        }
        Ok(found)
    }

    /// The conductor needs no mapping for a host in the cell that a move is tied to.
    pub fn fails(&self, request: &Request, host: &str) -> bool {
        request.destination.cell.is_none() && (self.undiscovered.contains(host) || self.elsewhere.contains(host))
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let named = |hosts: &BTreeSet<Name>| (!hosts.is_empty()).then(|| some_of(&Vec::from_iter(hosts)));
        let undiscovered = named(&self.undiscovered).map(|hosts| {
            let fix = format!("Run {DISCOVER}, with `--by-service` if that finds nothing");
            format!("Never discovered, and so not mapped to a cell: {hosts}. {fix}.")
        });
        let elsewhere = named(&self.elsewhere)
            .map(|hosts| format!("Mapped to another cell than their own: {hosts}. Run {REDISCOVER}."));
        undiscovered.into_iter().chain(elsewhere)
    }
}
