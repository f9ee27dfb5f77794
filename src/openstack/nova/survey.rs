//! Finds what has changed in a cell.
//!
//! The server works out a checksum of each node and of each host's guests, and only those that differ are read. What
//! is remembered is the checksum that came with the rows themselves, so a change in between is never overlooked.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::UNFINISHED_MIGRATION;
use super::hosts::{ARRIVAL_MARK, HostReader, INSTANCE_MARK, NODE_MARKS, PROPERTIES, PROPERTY_MARK, service_columns};
use super::service::is_up;
use super::versions::Census;
use crate::model::{Name, NodeRef, Reading, Service};
use crate::openstack::database::{DbError, Query, Union, datetime};
use crate::scheduler::Depth;

const NODE: i64 = 1;
const SERVICE: i64 = 2;
const GUESTS: i64 = 3;
const STIRRED: i64 = 4;

/// A host's guests are watched for this long after one of them was saved. Nova deletes a row without a trace in
/// `updated_at`, but always moments after saving it.
const STIRRED_FOR: TimeDelta = TimeDelta::seconds(12);

/// What the fleet has been told of a cell.
#[derive(Clone, Default)]
pub struct Told {
    pub nodes: HashMap<Uuid, ToldNode>,
    pub services: HashMap<Name, Service>,
    /// The checksum of each host's guests, for the hosts that have nodes.
    guests: HashMap<Name, i64>,
    /// Hosts whose nodes changed last time. A compute saves its usage before it lets go of a guest.
    unsettled: Vec<Name>,
}

#[derive(Clone)]
pub struct ToldNode {
    /// `None` if the row was of no use.
    pub host: Option<Name>,
    marks: [i64; 2],
}

#[derive(Default)]
struct Survey {
    nodes: HashMap<Uuid, (i64, Option<i64>)>,
    services: HashMap<Name, Service>,
    guests: HashMap<String, i64>,
    stirred: Vec<String>,
    census: Census,
}

impl Told {
    /// What to tell the fleet when the cell itself is gone.
    pub fn farewell(&self, news: &mut Reading) {
        news.nodes.extend(self.nodes.keys().map(|uuid| (*uuid, None)));
        news.services.extend(self.services.keys().map(|host| (host.clone(), None)));
        news.guests.extend(self.guests.keys().map(|host| (host.clone(), Default::default())));
    }

    /// The news, and what will have been told once it is delivered. The nodes in `repeat` are news in any case.
    pub async fn update(
        &self,
        reader: HostReader<'_>,
        depth: Depth,
        repeat: &[&NodeRef],
        service_down_time: Duration,
    ) -> Result<(Reading, Self), DbError> {
        let survey = self.survey(&reader, depth, service_down_time).await?;
        let mut changed: HashSet<_> = repeat.iter().map(|node| node.uuid).collect();
        changed.extend(self.nodes.keys().filter(|uuid| !survey.nodes.contains_key(*uuid)));
        for (uuid, &(small, large)) in &survey.nodes {
            if self.nodes.get(uuid).is_none_or(|told| told.marks != [small, large.unwrap_or(told.marks[1])]) {
                changed.insert(*uuid);
            }
        }
        let changed: Vec<_> = changed.into_iter().collect();
        let repeated_hosts: HashSet<_> = repeat.iter().map(|node| node.host.clone()).collect();
        let former_hosts = changed.iter().filter_map(|uuid| self.nodes.get(uuid)?.host.clone());
        let mut hosts: Vec<_> = former_hosts.chain(repeated_hosts.iter().cloned()).collect();
        let watched = survey.stirred.iter().map(String::as_str).chain(self.unsettled.iter().map(|host| &**host));
        hosts.extend(watched.filter_map(|host| self.guests.get_key_value(host)).map(|(host, _)| host.clone()));
        if depth == Depth::Thorough {
            let differs = |(host, mark): &(&Name, &i64)| survey.guests.get(&***host).unwrap_or(&0) != *mark;
            hosts.extend(self.guests.iter().filter(differs).map(|(host, _)| host.clone()));
        }
        let mut details = reader.read(&changed, hosts).await?;

        let mut news = Reading::default();
        let (nodes, guests) = (self.nodes.clone(), self.guests.clone());
        let mut next = Self { nodes, guests, services: survey.services, unsettled: Vec::new() };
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
            if !with_nodes.contains(&*host) {
                next.guests.remove(&host);
                news.guests.push((host, Default::default()));
            } else if next.guests.insert(host.clone(), rows.mark) != Some(rows.mark) || repeated_hosts.contains(&host) {
                news.guests.push((host, rows.guests));
            }
        }
        let is_news = |host: &&Name| self.services.get(*host) != next.services.get(*host);
        let gone = self.services.keys().filter(|host| !next.services.contains_key(*host));
        let hosts = next.services.keys().filter(is_news).chain(gone).chain(&repeated_hosts);
        news.services = hosts.map(|host| (host.clone(), next.services.get(host).cloned())).collect();
        let mut census = reader.cell.link.census.lock();
        *census = Census::default().with_schema_of(*census).join(survey.census);
        Ok((news, next))
    }

    async fn survey(&self, reader: &HostReader<'_>, depth: Depth, down_time: Duration) -> Result<Survey, DbError> {
        let now = Utc::now();
        let mut survey = Survey::default();
        survey.nodes.reserve(self.nodes.len());
        survey.services.reserve(self.services.len());
        let database = &reader.cell.link.database;
        database
            .each(survey_query(depth, reader.image_properties), |mut row| match row.sum() {
                NODE => survey.nodes.extend(row.uuid().map(|uuid| (uuid, (row.sum(), row.int())))),
                SERVICE => {
                    let (host, service) = (row.text().unwrap_or_default(), reader.service(&mut row));
                    let (version, is_compute) = (u32::try_from(row.sum()).unwrap_or(0), row.flag());
                    if !is_compute {
                        return survey.census.count_conductor(version, is_up(&service, now, down_time));
                    }
                    if !service.forced_down {
                        survey.census.count_compute(version);
                    }
                    let known = self.services.get_key_value(host.as_str()).map(|(host, _)| host.clone());
                    survey.services.insert(known.unwrap_or_else(|| reader.parser.names.get(&host)), service);
                }
                GUESTS => *survey.guests.entry(row.text().unwrap_or_default()).or_default() += row.sum(),
                _ => survey.stirred.extend(row.text()),
            })
            .await?;
        Ok(survey)
    }
}

fn survey_query(depth: Depth, image_properties: bool) -> Query {
    let mut union = Union::default();
    let service = [&["host"], &service_columns()[..], &["version", "(`binary` = 'nova-compute')"]].concat();
    union.select(
        SERVICE,
        &service,
        "services WHERE deleted = 0 AND `binary` IN ('nova-compute', 'nova-conductor')",
        &[],
    );
    let nodes = "compute_nodes WHERE deleted = 0";
    if depth == Depth::Quick {
        let since = [datetime(Utc::now() - STIRRED_FOR)];
        return union
            .select(NODE, &["uuid", &NODE_MARKS[0]], nodes, &[])
            .select(STIRRED, &["host"], "instances WHERE updated_at >= ?", &since)
            .select(STIRRED, &["source_compute"], "migrations WHERE updated_at >= ?", &since)
            .select(STIRRED, &["dest_compute"], "migrations WHERE updated_at >= ?", &since)
            .finish();
    }
    let sum = |mark: &str| format!("SUM({mark})");
    let arrivals = format!("migrations m WHERE {UNFINISHED_MIGRATION} GROUP BY m.dest_compute");
    union
        .select(NODE, &["uuid", &NODE_MARKS[0], &NODE_MARKS[1]], nodes, &[])
        .select(GUESTS, &["i.host", &sum(INSTANCE_MARK)], "instances i WHERE i.deleted = 0 GROUP BY i.host", &[])
        .select(GUESTS, &["m.dest_compute", &sum(ARRIVAL_MARK)], &arrivals, &[]);
    if image_properties {
        union.select(GUESTS, &["i.host", &sum(PROPERTY_MARK)], &format!("{PROPERTIES} GROUP BY i.host"), &[]);
    }
    union.finish()
}
