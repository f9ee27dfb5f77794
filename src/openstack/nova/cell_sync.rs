//! Finds what has changed in a cell.
//!
//! The server works out a checksum of each node and of each host's instances, and only those that differ are read. What
//! is remembered is the checksum that came with the rows themselves, so a change in between is never overlooked.

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use mysql_async::Value;
use uuid::Uuid;

use super::UNFINISHED_MIGRATION;
use super::hosts::{ARRIVAL_CHECKSUM, HostReader, INSTANCE_CHECKSUM, NODE_CHECKSUMS, PROPERTIES, PROPERTY_CHECKSUM};
use super::services::{self, ServiceList};
use super::versions::Census;
use crate::model::{FleetUpdate, Name, NodeRef, Timestamp};
use crate::openstack::database::{DbError, Query, Union, datetime};
use crate::scheduler::Refresh;

const NODE: i64 = 1;
const SERVICES: i64 = 2;
const INSTANCES: i64 = 3;
const RECENTLY_SAVED: i64 = 4;
const NODE_SET: i64 = 5;

const LIVE_NODES: &str = "compute_nodes WHERE deleted = 0";
/// Changes when a node comes or goes. An index covers it.
const NODE_SET_CHECKSUM: &str = "SUM(CRC32(id))";

/// A host's instances are watched for this long after one of them was saved. Nova deletes a row without a trace in
/// `updated_at`, but always moments after saving it.
const RECENTLY_SAVED_FOR: TimeDelta = TimeDelta::seconds(12);
/// A quick survey takes the checksums of the nodes that were saved lately, and in turn of about this many others, in
/// case someone has edited them by hand.
const NODES_IN_TURN: usize = 500;

/// What the fleet has been told of a cell.
#[derive(Clone, Default)]
pub struct CellSyncState {
    pub nodes: HashMap<Uuid, SyncedNode>,
    pub services: Arc<ServiceList>,
    /// The checksum of each host's instances, for the hosts that have nodes.
    instances: HashMap<Name, i64>,
    /// Hosts whose nodes changed last time. A compute saves its usage before it lets go of an instance.
    unsettled: Vec<Name>,
    node_set: Option<i64>,
    /// When the last survey began, and how many there have been.
    last_refresh: Option<Timestamp>,
    refreshes: usize,
}

#[derive(Clone)]
pub struct SyncedNode {
    /// `None` if the row was of no use.
    pub host: Option<Name>,
    checksums: [i64; 2],
}

#[derive(Default)]
struct CellChecksums {
    /// The nodes that were looked at, with those of their checksums that were taken.
    nodes: HashMap<Uuid, [Option<i64>; 2]>,
    node_set: Option<i64>,
    services: Option<i64>,
    instances: HashMap<String, i64>,
    recently_saved: Vec<String>,
}

impl CellSyncState {
    /// What to tell the fleet when the cell itself is gone.
    pub fn remove_all(&self, changes: &mut FleetUpdate) {
        changes.nodes.extend(self.nodes.keys().map(|uuid| (*uuid, None)));
        changes.services.extend(self.services.computes.keys().map(|host| (host.clone(), None)));
        changes.instances.extend(self.instances.keys().map(|host| (host.clone(), Default::default())));
    }

    /// Has the next survey report this node again.
    pub fn forget_node(&mut self, uuid: Uuid) {
        self.nodes.remove(&uuid);
        self.node_set = None;
    }

    /// The news, and what will have been told once it is delivered. The nodes in `repeat` are news in any case.
    pub async fn update(
        &self,
        reader: HostReader<'_>,
        mut kind: Refresh,
        repeat: &[&NodeRef],
        service_down_time: Duration,
    ) -> Result<(FleetUpdate, Self), DbError> {
        let began = Utc::now();
        let mut found = self.read_checksums(&reader, kind, service_down_time).await?;
        let has_same_nodes =
            found.node_set == self.node_set && found.nodes.keys().all(|uuid| self.nodes.contains_key(uuid));
        if kind == Refresh::Incremental && !has_same_nodes {
            kind = Refresh::Full;
            found = self.read_checksums(&reader, kind, service_down_time).await?;
        }
        let services = match found.services {
            Some(checksum) if self.services.is_current(checksum, began, service_down_time) => self.services.clone(),
            _ => Arc::new(ServiceList::list(&reader, service_down_time).await?),
        };
        let mut changed: HashSet<_> = repeat.iter().map(|node| node.uuid).collect();
        if kind == Refresh::Full {
            changed.extend(self.nodes.keys().filter(|uuid| !found.nodes.contains_key(*uuid)));
        }
        for (uuid, checksums) in &found.nodes {
            let agrees = |synced: &SyncedNode| {
                checksums.iter().zip(synced.checksums).all(|(it, synced)| it.is_none_or(|it| it == synced))
            };
            if !self.nodes.get(uuid).is_some_and(agrees) {
                changed.insert(*uuid);
            }
        }
        let changed: Vec<_> = changed.into_iter().collect();
        let repeated_hosts: HashSet<_> = repeat.iter().map(|node| node.host.clone()).collect();
        let former_hosts = changed.iter().filter_map(|uuid| self.nodes.get(uuid)?.host.clone());
        let mut hosts: Vec<_> = former_hosts.chain(repeated_hosts.iter().cloned()).collect();
        let watched = found.recently_saved.iter().map(String::as_str).chain(self.unsettled.iter().map(|host| &**host));
        hosts.extend(watched.filter_map(|host| self.instances.get_key_value(host)).map(|(host, _)| host.clone()));
        if kind == Refresh::Full {
            let differs = |(host, checksum): &(&Name, &i64)| found.instances.get(&***host).unwrap_or(&0) != *checksum;
            hosts.extend(self.instances.iter().filter(differs).map(|(host, _)| host.clone()));
        }
        let mut details = reader.read(&changed, hosts).await?;

        let mut changes = FleetUpdate::default();
        let (nodes, instances) = (self.nodes.clone(), self.instances.clone());
        let (last_refresh, refreshes) = (Some(began), self.refreshes.wrapping_add(1));
        let mut next = Self {
            nodes,
            instances,
            services,
            unsettled: Vec::new(),
            node_set: found.node_set,
            last_refresh,
            refreshes,
        };
        for uuid in changed {
            let Some(row) = details.nodes.remove(&uuid) else {
                next.nodes.remove(&uuid);
                changes.nodes.push((uuid, None));
                continue;
            };
            let host = row.node.as_ref().map(|node| node.host.clone());
            let before = next.nodes.insert(uuid, SyncedNode { host: host.clone(), checksums: row.checksums });
            next.unsettled.extend(host.filter(|_| before.is_some_and(|before| before.checksums != row.checksums)));
            changes.nodes.push((uuid, row.node));
        }
        let with_nodes: HashSet<_> = match details.hosts.is_empty() {
            true => HashSet::default(),
            false => next.nodes.values().filter_map(|node| node.host.as_deref()).collect(),
        };
        for (host, rows) in details.hosts {
            if repeated_hosts.contains(&host) && next.services.computes.get(&host) != rows.service.as_ref() {
                let computes = &mut Arc::make_mut(&mut next.services).computes;
                computes.remove(&host);
                computes.extend(rows.service.map(|service| (host.clone(), service)));
            }
            if !with_nodes.contains(&*host) {
                next.instances.remove(&host);
                changes.instances.push((host, Default::default()));
            } else if next.instances.insert(host.clone(), rows.checksum) != Some(rows.checksum)
                || repeated_hosts.contains(&host)
            {
                changes.instances.push((host, rows.instances));
            }
        }
        let (before, now) = (&self.services.computes, &next.services.computes);
        let mut hosts = repeated_hosts;
        if !Arc::ptr_eq(&self.services, &next.services) {
            hosts.extend(now.iter().filter(|(host, it)| before.get(*host) != Some(it)).map(|(host, _)| host.clone()));
            hosts.extend(before.keys().filter(|host| !now.contains_key(*host)).cloned());
        }
        changes.services = hosts.into_iter().map(|host| (host.clone(), now.get(&host).cloned())).collect();
        let mut census = reader.cell.link.census.lock();
        *census = Census::default().with_schema_of(*census).join(next.services.census);
        Ok((changes, next))
    }

    async fn read_checksums(
        &self,
        reader: &HostReader<'_>,
        kind: Refresh,
        down_time: Duration,
    ) -> Result<CellChecksums, DbError> {
        let mut found = CellChecksums::default();
        let query = match kind {
            Refresh::Incremental => self.incremental_query(down_time),
            Refresh::Full => full_query(reader.image_properties),
        };
        let database = &reader.cell.link.database;
        database
            .each(query, |mut row| match row.sum() {
                NODE => found.nodes.extend(row.uuid().map(|uuid| (uuid, [row.int(), row.int()]))),
                NODE_SET => found.node_set = Some(row.sum()),
                SERVICES => found.services = Some(row.sum()),
                INSTANCES => *found.instances.entry(row.text().unwrap_or_default()).or_default() += row.sum(),
                _ => found.recently_saved.extend(row.text()),
            })
            .await?;
        Ok(found)
    }

    fn incremental_query(&self, down_time: Duration) -> Query {
        let since = [datetime(self.last_refresh.unwrap_or(Timestamp::MAX_UTC).min(Utc::now()) - RECENTLY_SAVED_FOR)];
        let turns = self.nodes.len().div_ceil(NODES_IN_TURN).max(1);
        let node = ["uuid", &NODE_CHECKSUMS[0]];
        let mut union = Union::default();
        services::select_checksum(&mut union, SERVICES, down_time);
        union
            .select(NODE_SET, &[NODE_SET_CHECKSUM], LIVE_NODES, &[])
            .select(NODE, &node, &format!("{LIVE_NODES} AND updated_at >= ?"), &since)
            .select(
                NODE,
                &node,
                &format!("{LIVE_NODES} AND uuid >= ? AND uuid < ?"),
                &uuid_range(self.refreshes, turns),
            )
            .select(RECENTLY_SAVED, &["host"], "instances WHERE updated_at >= ?", &since)
            .select(RECENTLY_SAVED, &["source_compute"], "migrations WHERE updated_at >= ?", &since)
            .select(RECENTLY_SAVED, &["dest_compute"], "migrations WHERE updated_at >= ?", &since)
            .finish()
    }
}

/// The bounds of one of `turns` like shares of all UUIDs.
fn uuid_range(turn: usize, turns: usize) -> [Value; 2] {
    let bound = |part: usize| match (part << 16) / turns {
        0 => String::new(),
        0x10000.. => "g".to_owned(),
        prefix => format!("{prefix:04x}"),
    };
    [bound(turn % turns).into(), bound(turn % turns + 1).into()]
}

fn full_query(image_properties: bool) -> Query {
    let sum = |checksum: &str| format!("SUM({checksum})");
    let arrivals = format!("migrations m WHERE {UNFINISHED_MIGRATION} GROUP BY m.dest_compute");
    // Grouping by a number takes half the time. Two hosts that share one are merely read again.
    let instances = "instances i WHERE i.deleted = 0 GROUP BY CRC32(i.host)";
    let mut union = Union::default();
    union
        .select(NODE_SET, &[NODE_SET_CHECKSUM], LIVE_NODES, &[])
        .select(NODE, &["uuid", &NODE_CHECKSUMS[0], &NODE_CHECKSUMS[1]], LIVE_NODES, &[])
        .select(INSTANCES, &["MIN(i.host)", &sum(INSTANCE_CHECKSUM)], instances, &[])
        .select(INSTANCES, &["m.dest_compute", &sum(ARRIVAL_CHECKSUM)], &arrivals, &[]);
    if image_properties {
        union.select(INSTANCES, &["i.host", &sum(PROPERTY_CHECKSUM)], &format!("{PROPERTIES} GROUP BY i.host"), &[]);
    }
    union.finish()
}
