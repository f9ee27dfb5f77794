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
use super::hosts::{ARRIVAL_MARK, HostReader, INSTANCE_MARK, NODE_MARKS, PROPERTIES, PROPERTY_MARK};
use super::roster::{self, Roster};
use super::versions::Census;
use crate::model::{FleetUpdate, Name, NodeRef, Timestamp};
use crate::openstack::database::{DbError, Query, Union, datetime};
use crate::scheduler::Refresh;

const NODE: i64 = 1;
const SERVICES: i64 = 2;
const INSTANCES: i64 = 3;
const STIRRED: i64 = 4;
const ROLL: i64 = 5;

const LIVE_NODES: &str = "compute_nodes WHERE deleted = 0";
/// Changes when a node comes or goes. An index covers it.
const ROLL_MARK: &str = "SUM(CRC32(id))";

/// A host's instances are watched for this long after one of them was saved. Nova deletes a row without a trace in
/// `updated_at`, but always moments after saving it.
const STIRRED_FOR: TimeDelta = TimeDelta::seconds(12);
/// A quick survey takes the checksums of the nodes that were saved lately, and in turn of about this many others, in
/// case someone has edited them by hand.
const NODES_IN_TURN: usize = 500;

/// What the fleet has been told of a cell.
#[derive(Clone, Default)]
pub struct Told {
    pub nodes: HashMap<Uuid, ToldNode>,
    pub roster: Arc<Roster>,
    /// The checksum of each host's instances, for the hosts that have nodes.
    instances: HashMap<Name, i64>,
    /// Hosts whose nodes changed last time. A compute saves its usage before it lets go of an instance.
    unsettled: Vec<Name>,
    roll: Option<i64>,
    /// When the last survey began, and how many there have been.
    surveyed: Option<Timestamp>,
    surveys: usize,
}

#[derive(Clone)]
pub struct ToldNode {
    /// `None` if the row was of no use.
    pub host: Option<Name>,
    marks: [i64; 2],
}

#[derive(Default)]
struct Survey {
    /// The nodes that were looked at, with those of their checksums that were taken.
    nodes: HashMap<Uuid, [Option<i64>; 2]>,
    roll: Option<i64>,
    services: Option<i64>,
    instances: HashMap<String, i64>,
    stirred: Vec<String>,
}

impl Told {
    /// What to tell the fleet when the cell itself is gone.
    pub fn farewell(&self, news: &mut FleetUpdate) {
        news.nodes.extend(self.nodes.keys().map(|uuid| (*uuid, None)));
        news.services.extend(self.roster.computes.keys().map(|host| (host.clone(), None)));
        news.instances.extend(self.instances.keys().map(|host| (host.clone(), Default::default())));
    }

    /// Has the next survey report this node again.
    pub fn forget_node(&mut self, uuid: Uuid) {
        self.nodes.remove(&uuid);
        self.roll = None;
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
        let mut survey = self.survey(&reader, kind, service_down_time).await?;
        let has_same_nodes = survey.roll == self.roll && survey.nodes.keys().all(|uuid| self.nodes.contains_key(uuid));
        if kind == Refresh::Incremental && !has_same_nodes {
            kind = Refresh::Full;
            survey = self.survey(&reader, kind, service_down_time).await?;
        }
        let roster = match survey.services {
            Some(mark) if self.roster.is_current(mark, began, service_down_time) => self.roster.clone(),
            _ => Arc::new(Roster::list(&reader, service_down_time).await?),
        };
        let mut changed: HashSet<_> = repeat.iter().map(|node| node.uuid).collect();
        if kind == Refresh::Full {
            changed.extend(self.nodes.keys().filter(|uuid| !survey.nodes.contains_key(*uuid)));
        }
        for (uuid, found) in &survey.nodes {
            let agrees =
                |told: &ToldNode| found.iter().zip(told.marks).all(|(it, told)| it.is_none_or(|it| it == told));
            if !self.nodes.get(uuid).is_some_and(agrees) {
                changed.insert(*uuid);
            }
        }
        let changed: Vec<_> = changed.into_iter().collect();
        let repeated_hosts: HashSet<_> = repeat.iter().map(|node| node.host.clone()).collect();
        let former_hosts = changed.iter().filter_map(|uuid| self.nodes.get(uuid)?.host.clone());
        let mut hosts: Vec<_> = former_hosts.chain(repeated_hosts.iter().cloned()).collect();
        let watched = survey.stirred.iter().map(String::as_str).chain(self.unsettled.iter().map(|host| &**host));
        hosts.extend(watched.filter_map(|host| self.instances.get_key_value(host)).map(|(host, _)| host.clone()));
        if kind == Refresh::Full {
            let differs = |(host, mark): &(&Name, &i64)| survey.instances.get(&***host).unwrap_or(&0) != *mark;
            hosts.extend(self.instances.iter().filter(differs).map(|(host, _)| host.clone()));
        }
        let mut details = reader.read(&changed, hosts).await?;

        let mut news = FleetUpdate::default();
        let (nodes, instances) = (self.nodes.clone(), self.instances.clone());
        let (surveyed, surveys) = (Some(began), self.surveys.wrapping_add(1));
        let mut next = Self { nodes, instances, roster, unsettled: Vec::new(), roll: survey.roll, surveyed, surveys };
        for uuid in changed {
            let Some(row) = details.nodes.remove(&uuid) else {
                next.nodes.remove(&uuid);
                news.nodes.push((uuid, None));
                continue;
            };
            let host = row.node.as_ref().map(|node| node.host.clone());
            let before = next.nodes.insert(uuid, ToldNode { host: host.clone(), marks: row.marks });
            next.unsettled.extend(host.filter(|_| before.is_some_and(|before| before.marks != row.marks)));
            news.nodes.push((uuid, row.node));
        }
        let with_nodes: HashSet<_> = match details.hosts.is_empty() {
            true => HashSet::default(),
            false => next.nodes.values().filter_map(|node| node.host.as_deref()).collect(),
        };
        for (host, rows) in details.hosts {
            if repeated_hosts.contains(&host) && next.roster.computes.get(&host) != rows.service.as_ref() {
                let computes = &mut Arc::make_mut(&mut next.roster).computes;
                computes.remove(&host);
                computes.extend(rows.service.map(|service| (host.clone(), service)));
            }
            if !with_nodes.contains(&*host) {
                next.instances.remove(&host);
                news.instances.push((host, Default::default()));
            } else if next.instances.insert(host.clone(), rows.mark) != Some(rows.mark)
                || repeated_hosts.contains(&host)
            {
                news.instances.push((host, rows.instances));
            }
        }
        let (before, now) = (&self.roster.computes, &next.roster.computes);
        let mut hosts = repeated_hosts;
        if !Arc::ptr_eq(&self.roster, &next.roster) {
            hosts.extend(now.iter().filter(|(host, it)| before.get(*host) != Some(it)).map(|(host, _)| host.clone()));
            hosts.extend(before.keys().filter(|host| !now.contains_key(*host)).cloned());
        }
        news.services = hosts.into_iter().map(|host| (host.clone(), now.get(&host).cloned())).collect();
        let mut census = reader.cell.link.census.lock();
        *census = Census::default().with_schema_of(*census).join(next.roster.census);
        Ok((news, next))
    }

    async fn survey(&self, reader: &HostReader<'_>, kind: Refresh, down_time: Duration) -> Result<Survey, DbError> {
        let mut survey = Survey::default();
        let query = match kind {
            Refresh::Incremental => self.quick_query(down_time),
            Refresh::Full => thorough_query(reader.image_properties),
        };
        let database = &reader.cell.link.database;
        database
            .each(query, |mut row| match row.sum() {
                NODE => survey.nodes.extend(row.uuid().map(|uuid| (uuid, [row.int(), row.int()]))),
                ROLL => survey.roll = Some(row.sum()),
                SERVICES => survey.services = Some(row.sum()),
                INSTANCES => *survey.instances.entry(row.text().unwrap_or_default()).or_default() += row.sum(),
                _ => survey.stirred.extend(row.text()),
            })
            .await?;
        Ok(survey)
    }

    fn quick_query(&self, down_time: Duration) -> Query {
        let since = [datetime(self.surveyed.unwrap_or(Timestamp::MAX_UTC).min(Utc::now()) - STIRRED_FOR)];
        let turns = self.nodes.len().div_ceil(NODES_IN_TURN).max(1);
        let node = ["uuid", &NODE_MARKS[0]];
        let mut union = Union::default();
        roster::select_mark(&mut union, SERVICES, down_time);
        union
            .select(ROLL, &[ROLL_MARK], LIVE_NODES, &[])
            .select(NODE, &node, &format!("{LIVE_NODES} AND updated_at >= ?"), &since)
            .select(NODE, &node, &format!("{LIVE_NODES} AND uuid >= ? AND uuid < ?"), &uuid_range(self.surveys, turns))
            .select(STIRRED, &["host"], "instances WHERE updated_at >= ?", &since)
            .select(STIRRED, &["source_compute"], "migrations WHERE updated_at >= ?", &since)
            .select(STIRRED, &["dest_compute"], "migrations WHERE updated_at >= ?", &since)
            .finish()
    }
}

/// The bounds of one of `turns` like shares of all UUIDs.
fn uuid_range(turn: usize, turns: usize) -> [Value; 2] {
    let bound = |share: usize| match (share << 16) / turns {
        0 => String::new(),
        0x10000.. => "g".to_owned(),
        prefix => format!("{prefix:04x}"),
    };
    [bound(turn % turns).into(), bound(turn % turns + 1).into()]
}

fn thorough_query(image_properties: bool) -> Query {
    let sum = |mark: &str| format!("SUM({mark})");
    let arrivals = format!("migrations m WHERE {UNFINISHED_MIGRATION} GROUP BY m.dest_compute");
    // Grouping by a number takes half the time. Two hosts that share one are merely read again.
    let instances = "instances i WHERE i.deleted = 0 GROUP BY CRC32(i.host)";
    let mut union = Union::default();
    union
        .select(ROLL, &[ROLL_MARK], LIVE_NODES, &[])
        .select(NODE, &["uuid", &NODE_MARKS[0], &NODE_MARKS[1]], LIVE_NODES, &[])
        .select(INSTANCES, &["MIN(i.host)", &sum(INSTANCE_MARK)], instances, &[])
        .select(INSTANCES, &["m.dest_compute", &sum(ARRIVAL_MARK)], &arrivals, &[]);
    if image_properties {
        union.select(INSTANCES, &["i.host", &sum(PROPERTY_MARK)], &format!("{PROPERTIES} GROUP BY i.host"), &[]);
    }
    union.finish()
}
