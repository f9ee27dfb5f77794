//! Finds what has changed in a cell.
//!
//! The server works out a checksum of each node and of each host's instances, and only those that differ are read. We
//! keep the checksum that came with the rows themselves, so a change between the two reads is never overlooked.

use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use mysql_common::Value;
use uuid::Uuid;

use super::hosts::{
    ARRIVAL_CHECKSUM, HostReader, HostRows, INSTANCE_CHECKSUM, NODE_CHECKSUMS, NodeRow, PROPERTIES, PROPERTY_CHECKSUM,
};
use super::migrations;
use super::services::{self, ServiceList};
use super::versions::ServiceVersions;
use crate::database::{DbError, Query, Row, RowError, Union, datetime, summed_checksum};
use crate::model::{FleetUpdate, Name, NodeRef, Timestamp};
use crate::scheduler::Refresh;

const LIVE_NODES: &str = "compute_nodes WHERE deleted = 0";
/// Its sum changes when a node comes or goes. An index covers it.
const NODE_SET_CHECKSUM: &str = "CRC32(id)";

/// A host's instances are read again for this long after one of them was saved. Nova deletes an instance without
/// touching `updated_at`, but always moments after saving it.
const RECENTLY_SAVED_FOR: TimeDelta = TimeDelta::seconds(12);
/// An incremental refresh checks the nodes that were saved lately. It also checks about this many others, different
/// ones each time, in case someone has edited them by hand.
const NODES_IN_TURN: usize = 500;

/// What the fleet knows of a cell, as of the last refresh.
#[derive(Clone, Default)]
pub struct CellSyncState {
    pub nodes: HashMap<Uuid, SyncedNode>,
    pub services: Arc<ServiceList>,
    /// The checksum of each host's instances, for the hosts that have nodes.
    instances: HashMap<Name, i64>,
    /// Hosts whose nodes changed last time. A compute saves its usage before it deletes an instance's row, so their
    /// instances are read once more.
    unsettled: Vec<Name>,
    node_set: Option<i64>,
    /// When the last refresh began.
    last_refresh: Option<Timestamp>,
    refreshes: usize,
}

#[derive(Clone)]
pub struct SyncedNode {
    /// `None` if the node has not reported yet, or its row is corrupt.
    pub host: Option<Name>,
    checksums: [i64; 2],
}

#[derive(Clone, Copy)]
enum Kind {
    NodeSet,
    /// A node with the checksum of its small columns only.
    SmallNode,
    WholeNode,
    Services,
    Instances,
    RecentlySaved,
}

#[derive(Default)]
struct CellChecksums {
    /// The nodes that were checked: the checksum of the small columns and, in a full refresh, of the large ones.
    nodes: HashMap<Uuid, (i64, Option<i64>)>,
    node_set: Option<i64>,
    /// Only in an incremental refresh.
    services: Option<i64>,
    /// By host; only in a full refresh.
    instances: HashMap<String, i64>,
    /// Hosts to read whatever their checksums are: those on which an instance or a migration was saved lately, and
    /// those that were summed together.
    doubtful: Vec<String>,
}

impl CellChecksums {
    async fn read(reader: &HostReader<'_>, query: Query<Kind>) -> Result<Self, DbError> {
        let mut found = Self::default();
        reader.cell.link.database.each(query, |kind, row| found.add(kind, row)).await?;
        Ok(found)
    }

    fn add(&mut self, kind: Kind, row: &Row) -> Result<(), RowError> {
        match kind {
            Kind::NodeSet => self.node_set = Some(row.int_or_zero("checksum")?),
            Kind::SmallNode | Kind::WholeNode => {
                let large = matches!(kind, Kind::WholeNode).then(|| row.int("large_checksum")).transpose()?;
                let checksums = (row.int("small_checksum")?, large);
                self.nodes.extend(row.uuid("uuid")?.map(|uuid| (uuid, checksums)));
            }
            Kind::Services => self.services = Some(row.int_or_zero("checksum")?),
            Kind::Instances => {
                let hosts = [row.text_or_empty("host")?, row.text_or_empty("last_host")?];
                *self.instances.entry(hosts[0].to_string()).or_default() += row.int_or_zero("checksum")?;
                if hosts[0] != hosts[1] {
                    self.doubtful.extend(hosts.map(String::from));
                }
            }
            Kind::RecentlySaved => self.doubtful.extend(row.nullable_text("host")?.map(String::from)),
        }
        Ok(())
    }
}

impl CellSyncState {
    /// Reports all of the cell as gone, for when the cell itself has been deleted.
    pub fn remove_all(&self, changes: &mut FleetUpdate) {
        changes.nodes.extend(self.nodes.keys().map(|uuid| (*uuid, None)));
        changes.services.extend(self.services.computes.keys().map(|host| (host.clone(), None)));
        changes.instances.extend(self.instances.keys().map(|host| (host.clone(), Default::default())));
    }

    /// Has the next refresh report this node again.
    pub fn forget_node(&mut self, uuid: Uuid) {
        self.nodes.remove(&uuid);
        self.node_set = None;
    }

    /// What has changed, and the state to keep once the fleet has those changes. The nodes in `resend` and their
    /// hosts are reported whether they have changed or not.
    pub async fn update(
        &self,
        reader: HostReader<'_>,
        kind: Refresh,
        resend: &[&NodeRef],
        service_down_time: Duration,
    ) -> Result<(FleetUpdate, Self), DbError> {
        let began = Utc::now();

        // 1. Take the checksums, and list the services if theirs has changed or their heartbeats are getting old.
        let (found, kind) = self.read_checksums(&reader, kind, service_down_time).await?;
        let services = match found.services {
            Some(checksum) if self.services.is_current(checksum, began, service_down_time) => self.services.clone(),
            _ => Arc::new(ServiceList::list(&reader, service_down_time).await?),
        };

        // 2. Read the rows of the nodes and hosts that may differ from what the fleet has.
        let resent_hosts: HashSet<_> = resend.iter().map(|node| node.host.clone()).collect();
        let nodes = self.nodes_to_read(&found, kind, resend);
        let mut hosts = self.hosts_to_read(&found, kind, &nodes);
        hosts.extend(resent_hosts.iter().cloned());
        let details = reader.read(&nodes, hosts).await?;

        // 3. Note those rows in a copy of this state, so that a refresh that fails elsewhere leaves it as it was.
        let mut next = Self {
            nodes: self.nodes.clone(),
            instances: self.instances.clone(),
            services,
            unsettled: Vec::new(),
            node_set: found.node_set,
            last_refresh: Some(began),
            refreshes: self.refreshes.wrapping_add(1),
        };
        let mut changes = FleetUpdate::default();
        next.note_nodes(nodes, details.nodes, &mut changes);
        next.note_hosts(details.hosts, &resent_hosts, &mut changes);

        // 4. Report the services that have come, gone or changed, and keep their versions.
        let (before, now) = (&self.services.computes, &next.services.computes);
        let mut hosts = resent_hosts;
        if !Arc::ptr_eq(&self.services, &next.services) {
            hosts.extend(now.iter().filter(|(host, it)| before.get(*host) != Some(it)).map(|(host, _)| host.clone()));
            hosts.extend(before.keys().filter(|host| !now.contains_key(*host)).cloned());
        }
        changes.services = hosts.into_iter().map(|host| (host.clone(), now.get(&host).cloned())).collect();
        let mut versions = reader.cell.link.versions.lock();
        *versions = ServiceVersions::default().with_schema_of(*versions).join(next.services.versions);
        Ok((changes, next))
    }

    /// Also returns the kind of refresh that they amount to. An incremental one sees that a node has come or gone but
    /// not which, and then becomes a full one.
    async fn read_checksums(
        &self,
        reader: &HostReader<'_>,
        kind: Refresh,
        down_time: Duration,
    ) -> Result<(CellChecksums, Refresh), DbError> {
        if kind == Refresh::Incremental {
            let found = CellChecksums::read(reader, self.incremental_query(down_time)).await?;
            if found.node_set == self.node_set && found.nodes.keys().all(|uuid| self.nodes.contains_key(uuid)) {
                return Ok((found, kind));
            }
        }
        Ok((CellChecksums::read(reader, full_query(reader.image_properties)).await?, Refresh::Full))
    }

    /// The nodes that are to be resent, are gone, are new, or have another checksum.
    fn nodes_to_read(&self, found: &CellChecksums, kind: Refresh, resend: &[&NodeRef]) -> Vec<Uuid> {
        let mut nodes: HashSet<_> = resend.iter().map(|node| node.uuid).collect();
        if kind == Refresh::Full {
            nodes.extend(self.nodes.keys().filter(|uuid| !found.nodes.contains_key(*uuid)));
        }
        for (uuid, &(small, large)) in &found.nodes {
            let agrees = |node: &SyncedNode| node.checksums == [small, large.unwrap_or(node.checksums[1])];
            if !self.nodes.get(uuid).is_some_and(agrees) {
                nodes.insert(*uuid);
            }
        }
        nodes.into_iter().collect()
    }

    /// The hosts that these nodes were on, and those whose instances may have changed.
    fn hosts_to_read(&self, found: &CellChecksums, kind: Refresh, nodes: &[Uuid]) -> Vec<Name> {
        let mut hosts: Vec<_> = nodes.iter().filter_map(|uuid| self.nodes.get(uuid)?.host.clone()).collect();
        let watched = found.doubtful.iter().map(String::as_str).chain(self.unsettled.iter().map(|host| &**host));
        hosts.extend(watched.filter_map(|host| self.instances.get_key_value(host)).map(|(host, _)| host.clone()));
        if kind == Refresh::Full {
            let differs = |(host, checksum): &(&Name, &i64)| found.instances.get(&***host).unwrap_or(&0) != *checksum;
            hosts.extend(self.instances.iter().filter(differs).map(|(host, _)| host.clone()));
        }
        hosts
    }

    /// Reports every node that was asked for. One that has no row is gone.
    fn note_nodes(&mut self, asked: Vec<Uuid>, mut rows: HashMap<Uuid, NodeRow>, changes: &mut FleetUpdate) {
        for uuid in asked {
            let Some(row) = rows.remove(&uuid) else {
                self.nodes.remove(&uuid);
                changes.nodes.push((uuid, None));
                continue;
            };
            let host = row.node.as_ref().map(|node| node.host.clone());
            let before = self.nodes.insert(uuid, SyncedNode { host: host.clone(), checksums: row.checksums });
            self.unsettled.extend(host.filter(|_| before.is_some_and(|before| before.checksums != row.checksums)));
            changes.nodes.push((uuid, row.node));
        }
    }

    /// Reports the instances of the hosts where they have changed. Needs the nodes to have been noted first.
    fn note_hosts(&mut self, hosts: HashMap<Name, HostRows>, resent: &HashSet<Name>, changes: &mut FleetUpdate) {
        if hosts.is_empty() {
            return;
        }
        let with_nodes: HashSet<_> = self.nodes.values().filter_map(|node| node.host.as_deref()).collect();
        for (host, rows) in hosts {
            let is_resent = resent.contains(&host);
            // The list may be older than what `read_nodes` gave the fleet, so a resent service comes from its own row.
            if is_resent && self.services.computes.get(&host) != rows.service.as_ref() {
                let computes = &mut Arc::make_mut(&mut self.services).computes;
                computes.remove(&host);
                computes.extend(rows.service.map(|service| (host.clone(), service)));
            }
            if !with_nodes.contains(&*host) {
                self.instances.remove(&host);
                changes.instances.push((host, Default::default()));
            } else if self.instances.insert(host.clone(), rows.checksum) != Some(rows.checksum) || is_resent {
                changes.instances.push((host, rows.instances));
            }
        }
    }

    fn incremental_query(&self, down_time: Duration) -> Query<Kind> {
        let since = [datetime(self.last_refresh.unwrap_or(Timestamp::MAX_UTC).min(Utc::now()) - RECENTLY_SAVED_FOR)];
        let in_turn = uuid_range(self.refreshes, self.nodes.len().div_ceil(NODES_IN_TURN).max(1));
        let node = ["uuid", &NODE_CHECKSUMS[0]];
        let mut union = Union::default();
        services::select_checksum(&mut union, Kind::Services, down_time);
        union
            .select(Kind::NodeSet, &[&summed_checksum(NODE_SET_CHECKSUM)], LIVE_NODES, &[])
            .select(Kind::SmallNode, &node, &format!("{LIVE_NODES} AND updated_at >= ?"), &since)
            .select(Kind::SmallNode, &node, &format!("{LIVE_NODES} AND uuid >= ? AND uuid < ?"), &in_turn)
            .select(Kind::RecentlySaved, &["host"], "instances WHERE updated_at >= ?", &since)
            .select(Kind::RecentlySaved, &["source_compute AS host"], "migrations WHERE updated_at >= ?", &since)
            .select(Kind::RecentlySaved, &["dest_compute AS host"], "migrations WHERE updated_at >= ?", &since)
            .finish()
    }
}

/// Cuts the range of all UUIDs into `turns` equal parts, and gives the bounds of the part whose turn it is.
fn uuid_range(turn: usize, turns: usize) -> [Value; 2] {
    let bound = |part: usize| match (part << 16) / turns {
        0 => String::new(),
        0x10000.. => "g".to_owned(),
        prefix => format!("{prefix:04x}"),
    };
    [bound(turn % turns).into(), bound(turn % turns + 1).into()]
}

fn full_query(image_properties: bool) -> Query<Kind> {
    let mut union = Union::default();
    union.select(Kind::NodeSet, &[&summed_checksum(NODE_SET_CHECKSUM)], LIVE_NODES, &[]);
    union.select(Kind::WholeNode, &["uuid", &NODE_CHECKSUMS[0], &NODE_CHECKSUMS[1]], LIVE_NODES, &[]);
    // Grouping by a number takes half the time. If two names have the same CRC, the row shows both.
    let mut sum_by = |host: &str, checksum, from: &str| {
        let (first, last) = (format!("MIN({host}) AS host"), format!("MAX({host}) AS last_host"));
        let from = format!("{from} GROUP BY CRC32({host})");
        union.select(Kind::Instances, &[&first, &last, &summed_checksum(checksum)], &from, &[]);
    };
    sum_by("i.host", INSTANCE_CHECKSUM, "instances i WHERE i.deleted = 0");
    sum_by("m.dest_compute", ARRIVAL_CHECKSUM, &migrations::with_a_task());
    if image_properties {
        sum_by("i.host", PROPERTY_CHECKSUM, &format!("instances i {PROPERTIES}"));
    }
    union.finish()
}
