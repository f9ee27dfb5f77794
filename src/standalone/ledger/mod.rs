//! What the ledger holds, and the changes that can be made to it. No I/O: a store keeps the records.

mod admission;
mod amounts;
mod answers;
mod changes;
mod claims;
mod hosts;
mod index;
mod record;
mod usage;

use std::sync::Arc;

use foldhash::HashMap;
use uuid::Uuid;

pub use self::answers::{Answer, Found};
pub use self::claims::{Claiming, about_of};
pub use self::index::{Entry, Index, Workers};
pub use self::record::{About, Record, WorkerRecord};
pub use self::usage::Usage;
use super::cloud::Cloud;
use super::store::{Guard, Key, Kind, StoredAnswer, Writes};
use crate::model::Timestamp;

/// Server groups share this many guards, so that a group that has gone leaves no row behind.
const GROUP_GUARDS: u128 = 4096;

pub fn group_guard(group: Uuid) -> Key {
    (Kind::Group, Uuid::from_u128(group.as_u128() % GROUP_GUARDS))
}

/// Changes that are in the index, and not yet in the store. Dropping it takes them back, unless they are kept.
pub struct Draft<'a> {
    /// As the file has it, and with the ledger's hosts as of the last commit.
    file: &'a Cloud,
    cloud: &'a Cloud,
    index: &'a mut Index,
    now: Timestamp,
    /// The stored answers to the calls that the changes are for.
    answers: HashMap<Uuid, StoredAnswer>,
    replaced: Vec<Entry>,
    writes: Writes,
}

impl<'a> Draft<'a> {
    pub fn new(
        file: &'a Cloud,
        cloud: &'a Cloud,
        index: &'a mut Index,
        now: Timestamp,
        answers: HashMap<Uuid, StoredAnswer>,
    ) -> Self {
        Self { file, cloud, index, now, answers, replaced: Vec::new(), writes: Writes::default() }
    }

    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    /// For when the store has the writes.
    pub fn keep(mut self) {
        self.replaced.clear();
    }

    /// Notes that a worker runs, or with `None` that it has stopped, and forgets those that have long been silent.
    pub fn announce_worker(&mut self, worker: Uuid, record: Option<WorkerRecord>) {
        let long_ago = self.now - chrono::TimeDelta::minutes(1);
        let silent = self.index.workers().iter().filter(|(_, record)| record.expires < long_ago);
        silent
            .map(|(uuid, _)| *uuid)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|uuid| self.put(Entry::Worker(uuid, None)));
        self.put(Entry::Worker(worker, record));
    }

    fn usage(&self) -> Usage<'_> {
        Usage { cloud: self.cloud, index: self.index, now: self.now }
    }

    fn put(&mut self, entry: Entry) {
        let (key, json) = entry.written();
        self.writes.records.insert(key, json);
        self.replaced.push(self.index.put(entry));
    }

    /// A record without allocations is removed.
    fn put_instance(&mut self, instance: Uuid, record: Record) {
        self.put(Entry::Instance(instance, (!record.allocations.is_empty()).then(|| Arc::new(record))));
    }

    fn guard(&mut self, key: Key, guard: Guard) {
        self.writes.guards.entry(key).and_modify(|so_far| *so_far = so_far.and(guard)).or_insert(guard);
    }

    /// Takes back from the index all but the first `kept` entries.
    fn take_back(&mut self, kept: usize) {
        self.replaced.drain(kept..).rev().for_each(|entry| drop(self.index.put(entry)));
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.take_back(0);
    }
}
