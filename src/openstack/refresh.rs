//! Works out what has changed since the last refresh. The sync state moves on only when a whole refresh succeeds.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::future::{OptionFuture, join_all};
use uuid::Uuid;

use super::Cloud;
use super::nova::aggregates::{self, Memberships};
use super::nova::cell_sync;
use super::nova::cells::CellMapping;
use super::placement::mirror;
use crate::model::{Fault, FleetUpdate, Name, NodeRef};
use crate::scheduler::Refresh;

/// All memberships, and their checksum.
type MembershipsWithChecksum = (i64, Arc<Memberships>);

/// What the fleet knows, as of the last refresh.
#[derive(Clone, Default)]
pub struct SyncState {
    cells: HashMap<Uuid, Arc<cell_sync::CellSyncState>>,
    memberships: MembershipsWithChecksum,
    providers: Arc<mirror::ProviderSyncState>,
}

impl SyncState {
    pub fn host_of(&self, node: Uuid) -> Option<Name> {
        self.cells.values().find_map(|cell| cell.nodes.get(&node)?.host.clone())
    }

    /// A host that has moved to another cell is gone from one and present in the other. The fleet may apply the
    /// removal last, so this has the cell that still has the host report it again next time.
    fn forget_removed(&mut self, changes: &FleetUpdate) {
        let nodes: Vec<_> = changes.nodes.iter().filter(|(_, node)| node.is_none()).map(|(uuid, _)| uuid).collect();
        let hosts: Vec<_> = changes.services.iter().filter(|(_, it)| it.is_none()).map(|(host, _)| host).collect();
        for cell in self.cells.values_mut() {
            for uuid in &nodes {
                if cell.nodes.get(*uuid).is_some_and(|node| node.host.is_some()) {
                    Arc::make_mut(cell).forget_node(**uuid);
                }
            }
            for host in &hosts {
                if cell.services.computes.contains_key(*host) {
                    Arc::make_mut(&mut Arc::make_mut(cell).services).forget(host);
                }
            }
        }
    }
}

/// What `read_nodes` has read since the last refresh began, which the next must report again.
#[derive(Default)]
pub struct Resend {
    pub nodes: HashSet<NodeRef>,
    /// Root providers.
    pub trees: HashSet<Uuid>,
}

pub async fn refresh(cloud: &Cloud, kind: Refresh) -> Result<FleetUpdate, Fault> {
    let mut resend = std::mem::take(&mut *cloud.resend.lock());
    let outcome = cloud.read_changes(kind, &resend).await;
    if let Ok((_, unreachable_cells)) = &outcome {
        resend.nodes.retain(|node| unreachable_cells.contains(&node.cell));
        resend.trees.clear();
    }
    // What this refresh could not report stays for the next.
    let mut kept = cloud.resend.lock();
    kept.nodes.extend(resend.nodes);
    kept.trees.extend(resend.trees);
    outcome.map(|(changes, _)| changes)
}

impl Cloud {
    /// Also returns the cells that did not answer.
    async fn read_changes(&self, kind: Refresh, resend: &Resend) -> Result<(FleetUpdate, Vec<Uuid>), Fault> {
        let mut synced = SyncState::clone(&self.synced.lock());
        let checksums = aggregates::read_checksums(&self.api).await?;
        if *self.cells_checksum.lock().await != checksums.cells {
            match self.load_cells().await {
                Err(super::StartError::Unavailable(why)) => return Err(Fault::Internal(why)),
                Err(error) => {
                    tracing::warn!(%error, "keeping the cells as they were");
                    *self.cells_checksum.lock().await = checksums.cells;
                }
                Ok(()) => {}
            }
        }
        let cells = self.cells();
        let providers =
            self.mirror.as_ref().map(|it| it.update(&synced.providers, kind, &resend.trees, &self.parser.names));
        let (aggregates, memberships, of_cells, providers) = tokio::join!(
            self.aggregates.at(&self.api, checksums.aggregates),
            self.membership_changes(&synced, checksums.members, resend),
            join_all(cells.iter().map(|cell| self.cell_changes(cell, &synced, kind, resend))),
            OptionFuture::from(providers),
        );
        let mut changes = FleetUpdate { aggregates: Some(aggregates?), ..FleetUpdate::default() };
        (changes.memberships, synced.memberships) = memberships?;
        if let Some(providers) = providers {
            (changes.trees, synced.providers) = providers?;
        }
        for (_, gone) in synced.cells.extract_if(|uuid, _| cells.iter().all(|cell| cell.uuid != *uuid)) {
            gone.remove_all(&mut changes);
        }
        let mut unreachable = Vec::new();
        for (cell, outcome) in cells.iter().zip(of_cells) {
            let Some((of_cell, next)) = outcome else {
                unreachable.push(cell.uuid);
                continue;
            };
            changes.nodes.extend(of_cell.nodes);
            changes.services.extend(of_cell.services);
            changes.instances.extend(of_cell.instances);
            synced.cells.insert(cell.uuid, Arc::new(next));
        }
        synced.forget_removed(&changes);
        let describe =
            |cell: &CellMapping| crate::model::Cell { reachable: !unreachable.contains(&cell.uuid), ..cell.describe() };
        changes.cells = Some(cells.iter().map(describe).collect());
        changes.versions = Some(self.versions());
        *self.synced.lock() = Arc::new(synced);
        if kind == Refresh::Full {
            self.footprints.sweep();
        }
        Ok((changes, unreachable))
    }

    async fn cell_changes(
        &self,
        cell: &CellMapping,
        synced: &SyncState,
        kind: Refresh,
        resend: &Resend,
    ) -> Option<(FleetUpdate, cell_sync::CellSyncState)> {
        let synced = synced.cells.get(&cell.uuid).cloned().unwrap_or_default();
        let resend: Vec<_> = resend.nodes.iter().filter(|node| node.cell == cell.uuid).collect();
        cell.reach(false, || synced.update(self.host_reader(cell), kind, &resend, self.options.service_down_time)).await
    }

    async fn membership_changes(
        &self,
        synced: &SyncState,
        checksum: i64,
        resend: &Resend,
    ) -> Result<(Vec<(Name, Vec<i64>)>, MembershipsWithChecksum), Fault> {
        let mut hosts: HashSet<_> = resend.nodes.iter().map(|node| &node.host).collect();
        let (mut now, before) = (synced.memberships.clone(), &synced.memberships.1);
        if checksum != now.0 {
            let (checksum, all) = aggregates::all_memberships(&self.api, &self.parser.names).await?;
            now = (checksum, Arc::new(all));
        }
        if !Arc::ptr_eq(before, &now.1) {
            hosts.extend(before.keys().chain(now.1.keys()).filter(|host| before.get(*host) != now.1.get(*host)));
        }
        let changes =
            hosts.into_iter().map(|host| (host.clone(), now.1.get(host).cloned().unwrap_or_default())).collect();
        Ok((changes, now))
    }
}
