//! A cloud, its ledger, and which of their changes the fleet still lacks.

use std::sync::Arc;

use foldhash::HashSet;
use uuid::Uuid;

use super::cloud::Cloud;
use super::ledger::{LedgerError, SharedLedger, Usage};
use crate::model::{FleetUpdate, HostInstances};
use crate::scheduler::NodeQuery;

pub struct State {
    /// The cloud as the fleet knows it.
    pub cloud: Arc<Cloud>,
    /// A cloud for the next refresh to report in full.
    pub next_cloud: Option<Arc<Cloud>>,
    pub ledger: SharedLedger,
    /// The trees that `read_nodes` has reported since the last refresh, and those from the interval before that. The
    /// fleet may discard a refresh in favour of a read that overlapped it, so two refreshes report them again.
    read: [HashSet<Uuid>; 2],
}

impl State {
    pub fn new(cloud: Arc<Cloud>, ledger: SharedLedger) -> Self {
        Self { cloud: cloud.clone(), next_cloud: Some(cloud), ledger, read: Default::default() }
    }

    pub fn usage(&self) -> Usage<'_> {
        Usage { cloud: &self.cloud, index: self.ledger.index() }
    }

    pub fn refresh(&mut self) -> Result<FleetUpdate, LedgerError> {
        self.ledger.catch_up()?;
        let touched = self.ledger.take_touched();
        let mut roots: HashSet<Uuid> = touched.into_iter().filter_map(|uuid| self.cloud.root_of(uuid)).collect();
        roots.extend(std::mem::take(&mut self.read[1]));
        roots.extend(&self.read[0]);
        self.read.swap(0, 1);

        let mut update = FleetUpdate::default();
        if let Some(cloud) = self.next_cloud.take() {
            let old = std::mem::replace(&mut self.cloud, cloud);
            for host in old.hosts.keys().filter(|host| !self.cloud.hosts.contains_key(*host)) {
                update.services.push((host.clone(), None));
                update.memberships.push((host.clone(), Vec::new()));
                update.instances.push((host.clone(), HostInstances::default()));
            }
            roots.extend(old.roots().filter(|root| self.cloud.root_of(*root) != Some(*root)));
            roots.retain(|root| self.cloud.root_of(*root) != Some(*root));
            // In the file's order, which is the order of hosts that tie.
            self.usage().report(roots.into_iter().chain(self.cloud.roots()), &mut update);
            update.versions = Some(self.cloud.versions);
            update.cells = Some(self.cloud.cells.clone());
            update.aggregates = Some(self.cloud.aggregates.clone());
            self.warn_of_strays();
        } else {
            self.usage().report(roots, &mut update);
        }
        Ok(update)
    }

    /// Leaves the aggregates out, since only a refresh can change them.
    pub fn read_nodes(&mut self, query: &NodeQuery) -> Result<FleetUpdate, LedgerError> {
        self.ledger.catch_up()?;
        let mut roots: HashSet<Uuid> = query.nodes.iter().map(|node| node.uuid).collect();
        roots.extend(query.also_providers.iter().map(|&uuid| self.cloud.root_of(uuid).unwrap_or(uuid)));
        self.read[0].extend(&roots);
        let mut update = FleetUpdate::default();
        self.usage().report(roots, &mut update);
        Ok(update)
    }

    fn warn_of_strays(&self) {
        let nodes = self.ledger.index().occupied_nodes().filter(|node| !self.cloud.nodes.contains_key(node)).count();
        if nodes > 0 {
            tracing::warn!(
                nodes,
                "the ledger has instances on nodes that the cloud file lacks; they stay until released"
            );
        }
    }
}
