//! What messages about hosts do to the ledger.

use std::sync::Arc;

use chrono::TimeDelta;

use super::record::{HostRecord, HostReport};
use super::{Draft, Entry};
use crate::catalog::derive_uuid;
use crate::model::{Fault, HostChanged, HostStatus, Name, counted, same_in_any_case};
use crate::standalone::cloud::spelling_in;
use crate::standalone::expand::MAX_HOSTS;
use crate::standalone::reported;
use crate::standalone::store::{Guard, Kind};

impl Draft<'_> {
    /// A cordon outlasts it, since an agent goes on reporting a host that is being drained.
    pub(super) fn report_host(
        &mut self,
        host: &Name,
        description: &Name,
        ttl: Option<u32>,
    ) -> Result<HostChanged, Fault> {
        let old = self.host_record(host);
        let is_known = self.cloud.hosts.contains_key(host);
        let mut facts = self.cloud.hosts.get(host).map(|known| known.facts.clone());
        if !is_known || old.report.as_ref().is_none_or(|report| report.description != *description) {
            if !is_known && self.cloud.hosts.len() >= MAX_HOSTS {
                return Err(Fault::invalid(format!("A fleet may have {MAX_HOSTS} hosts at most.")));
            }
            let is_alike = |known: &&Name| !is_known && same_in_any_case(known, host);
            if let Some(known) = self.cloud.hosts.keys().find(is_alike) {
                return Err(Fault::invalid(format!("Invalid host: {host:?} differs only in case from {known:?}.")));
            }
            let mut trial = self.cloud.without_hosts();
            (reported::add(&mut trial, self.file, description))
                .and_then(|()| reported::check_zone(self.cloud, description))
                .map_err(|why| {
                    Fault::invalid(format!("Invalid host: {why}{}", if why.ends_with('?') { "" } else { "." }))
                })?;
            facts = trial.hosts.get(host).map(|added| added.facts.clone());
            self.guard_host(host, Guard::BARRIER);
        }
        let expires = ttl.map(|seconds| self.now + TimeDelta::seconds(seconds.into()));
        let report = Some(HostReport { description: description.clone(), at: self.now, expires });
        self.put_host(HostRecord { report, removed: false, ..old });
        let state = facts.map_or(HostStatus::Up, |facts| self.usage().status(host, &facts));
        Ok(HostChanged { host: host.clone(), state })
    }

    /// Uncordoning also brings back a host of the cloud file that has been removed.
    pub(super) fn cordon(&mut self, host: &Name, cordoned: bool, reason: Option<Name>) -> Result<HostChanged, Fault> {
        let host = &self.spelling_of(host);
        let comes_back = self.file.hosts.get(host).filter(|_| !cordoned && self.host_record(host).removed);
        if comes_back.is_none() {
            self.check_host(host)?;
        }
        let facts = comes_back.or(self.cloud.hosts.get(host)).map(|known| known.facts.clone()).unwrap_or_default();
        self.guard_host(host, Guard::BARRIER);
        self.put_host(HostRecord { cordoned, reason, removed: false, ..self.host_record(host) });
        Ok(HostChanged { host: host.clone(), state: self.usage().status(host, &facts) })
    }

    pub(super) fn remove_host(&mut self, host: &Name) -> Result<HostChanged, Fault> {
        let host = &self.spelling_of(host);
        self.check_host(host)?;
        let nodes = self.cloud.hosts.get(host).into_iter().flat_map(|known| &known.nodes);
        let instances: usize = nodes.map(|node| self.index.instances_on(*node).len()).sum();
        if instances > 0 {
            let message = format!(
                "Host {host} still has {}; move or release what is there first.",
                counted(instances, "instance")
            );
            return Err(Fault::nova("ComputeServiceInUse", message));
        }
        self.guard_host(host, Guard::BARRIER.and(Guard::EXACT));
        self.put_host(HostRecord {
            name: host.clone(),
            removed: self.file.hosts.contains_key(host),
            ..HostRecord::default()
        });
        Ok(HostChanged { host: host.clone(), state: HostStatus::Removed })
    }

    /// A host of the cloud file counts even if it has been removed.
    fn spelling_of(&self, host: &Name) -> Name {
        spelling_in(&[self.cloud, self.file], host).clone()
    }

    fn check_host(&self, host: &str) -> Result<(), Fault> {
        match self.usage().has_host(host) {
            true => Ok(()),
            false => Err(self.usage().unknown_host(host)),
        }
    }

    fn host_record(&self, host: &Name) -> HostRecord {
        self.index.host(host).map_or_else(
            || HostRecord { name: host.clone(), ..HostRecord::default() },
            |record| HostRecord::clone(record),
        )
    }

    fn put_host(&mut self, record: HostRecord) {
        let says_something = record.report.is_some() || record.cordoned || record.removed;
        self.put(Entry::Host(derive_uuid("host", &record.name), says_something.then(|| Arc::new(record))));
    }

    fn guard_host(&mut self, host: &str, guard: Guard) {
        let nodes =
            self.cloud.hosts.get(host).map_or_else(|| vec![derive_uuid("node", host)], |known| known.nodes.to_vec());
        nodes.into_iter().for_each(|node| self.guard((Kind::Room, node), guard));
    }
}
