//! Changes to the ledger. Each is one transaction, judged on a copy that is up to date.

use foldhash::HashSet;
use uuid::Uuid;

use super::admit::Admission;
use super::book::{Book, Record, Stay, allocations};
use super::cloud::Cloud;
use super::database::{Database, LedgerError};
use super::view::View;
use crate::model::{Cast, Claim, Released, Request};
use crate::scheduler::Written;

/// Casts alone can put no more instances than this on a node.
const MAX_ANNOUNCED: usize = 10_000;

pub struct SharedLedger {
    database: Database,
    book: Book,
    /// How far into the journal the book has read. `None` has it read afresh.
    position: Option<i64>,
}

/// The book within a transaction, and the records that it has replaced.
struct Draft<'a> {
    book: &'a mut Book,
    replaced: Vec<(Uuid, Record)>,
}

impl Draft<'_> {
    fn put(&mut self, instance: Uuid, record: Record) {
        self.replaced.push((instance, self.book.put(instance, record)));
    }

    /// Returns whether any stay ended.
    fn end_stays(&mut self, instance: Uuid, ends: impl Fn(&Stay) -> bool) -> bool {
        let Some(record) = self.book.record(instance).filter(|record| record.stays.iter().any(&ends)) else {
            return false;
        };
        let mut record = record.clone();
        record.stays.retain(|stay| !ends(stay));
        record.before.retain(|stay| !ends(stay));
        self.put(instance, record);
        true
    }

    fn discard(&mut self) {
        while let Some((instance, record)) = self.replaced.pop() {
            self.book.put(instance, record);
        }
    }
}

impl SharedLedger {
    pub fn new(database: Database) -> Result<Self, LedgerError> {
        let mut ledger = Self { database, book: Book::default(), position: None };
        ledger.catch_up()?;
        Ok(ledger)
    }

    pub fn book(&self) -> &Book {
        &self.book
    }

    pub fn take_touched(&mut self) -> HashSet<Uuid> {
        self.book.take_touched()
    }

    /// Takes in all that any worker has committed.
    pub fn catch_up(&mut self) -> Result<(), LedgerError> {
        self.position = Some(self.database.read(|database| follow(database, &mut self.book, self.position))?);
        Ok(())
    }

    fn change<T>(&mut self, edit: impl FnOnce(&mut Draft<'_>) -> T) -> Result<T, LedgerError> {
        let Self { database, book, position } = self;
        let (value, reached) = database.write(|database| {
            // Until the commit is known to have happened, the book may differ from the file.
            let mut reached = follow(database, book, position.take())?;
            let mut draft = Draft { book, replaced: Vec::new() };
            let value = edit(&mut draft);
            for (instance, _) in &draft.replaced {
                reached = database.store(*instance, draft.book.record(*instance).unwrap_or(&Record::default()))?;
            }
            Ok((value, reached))
        })?;
        *position = Some(reached);
        Ok(value)
    }

    /// Writes all of the claims, or else names a provider at fault.
    pub fn claim(
        &mut self,
        cloud: &Cloud,
        claims: &[Claim],
        request: &Request,
        pack_numa_cells: bool,
    ) -> Result<Result<Vec<Written>, Uuid>, LedgerError> {
        self.change(|draft| {
            let mut admission = Admission::new(View { cloud, book: draft.book }, claims, request, pack_numa_cells);
            let mut entries = Vec::with_capacity(claims.len());
            for claim in claims {
                let stay = admission.admit(View { cloud, book: draft.book }, claim).inspect_err(|_| draft.discard())?;
                let before = draft.book.stays(claim.instance).to_vec();
                let stays: Vec<_> = before.iter().filter(|old| old.node != claim.node).cloned().chain([stay]).collect();
                entries.push(Written {
                    consumer: claim.instance,
                    before: allocations(&before),
                    after: allocations(&stays),
                    generation: None,
                });
                draft.put(claim.instance, Record { stays, before });
            }
            Ok(entries)
        })
    }

    pub fn undo(&mut self, entries: &[Written]) -> Result<(), LedgerError> {
        self.change(|draft| {
            for written in entries {
                let is_ours = |record: &&Record| {
                    allocations(&record.stays) == written.after && allocations(&record.before) == written.before
                };
                if let Some(record) = draft.book.record(written.consumer).filter(is_ours) {
                    draft.put(written.consumer, Record { stays: record.before.clone(), before: Vec::new() });
                }
            }
        })
    }

    pub fn release(&mut self, instances: &[Uuid]) -> Result<Released, LedgerError> {
        self.change(|draft| {
            let mut seen = HashSet::default();
            let distinct = instances.iter().copied().filter(|instance| seen.insert(*instance));
            let (released, unknown) = distinct.partition(|instance| draft.end_stays(*instance, |_| true));
            Released { released, unknown }
        })
    }

    /// Every worker hears a fanout cast, so applying one again changes nothing.
    pub fn apply_cast(&mut self, cloud: &Cloud, cast: &Cast) -> Result<(), LedgerError> {
        match cast {
            Cast::DeleteInstance { host, instance } => self.change(|draft| {
                draft.end_stays(*instance, |stay| stay.host == *host);
            }),
            Cast::UpdateInstances { host, instances } => self.change(|draft| {
                announce(
                    draft,
                    cloud,
                    host,
                    instances.iter().map(|instance| (instance.uuid, instance.node.as_deref())),
                );
            }),
            // As in a cloud, a list that lacks an instance does not free its claim: it may be on its way.
            Cast::SyncInstances { host, instances } => self.change(|draft| {
                let listed: HashSet<_> = instances.iter().collect();
                let nodes = cloud.hosts.get(host).into_iter().flat_map(|host| &host.nodes);
                let here: Vec<_> =
                    nodes.flat_map(|node| draft.book.stays_on(*node)).map(|(instance, _)| instance).collect();
                for instance in here.into_iter().filter(|instance| !listed.contains(instance)) {
                    draft.end_stays(instance, |stay| stay.host == *host && !stay.claimed);
                }
                announce(draft, cloud, host, instances.iter().map(|instance| (*instance, None)));
            }),
            // The cloud file is where aggregates are kept.
            Cast::UpdateAggregates(_) | Cast::DeleteAggregate(_) => Ok(()),
        }
    }
}

/// Brings the book up to date, and returns the position that it has reached.
fn follow(database: &Database, book: &mut Book, position: Option<i64>) -> Result<i64, LedgerError> {
    let changes = database.changes_since(position)?;
    if changes.complete {
        book.clear();
    }
    for (instance, record) in changes.records {
        book.put(instance, record);
    }
    Ok(changes.position)
}

/// Puts instances, each perhaps with the name of its node, on a host where they are not yet.
fn announce<'a>(
    draft: &mut Draft<'_>,
    cloud: &Cloud,
    host: &str,
    instances: impl Iterator<Item = (Uuid, Option<&'a str>)>,
) {
    let Some((name, host)) = cloud.hosts.get_key_value(host) else { return };
    let mut room = (MAX_ANNOUNCED * host.nodes.len())
        .saturating_sub(host.nodes.iter().flat_map(|node| draft.book.stays_on(*node)).count());
    for (instance, node_name) in instances {
        if host.facts.instances.contains(instance) || draft.book.stays(instance).iter().any(|stay| stay.host == *name) {
            continue;
        }
        if room == 0 {
            tracing::warn!(host = &**name, "ignoring announced instances beyond {MAX_ANNOUNCED} a node");
            return;
        }
        room -= 1;
        let named = host.nodes.iter().find(|node| Some(&*cloud.nodes[*node].pattern.node.name) == node_name);
        let stay = Stay { host: name.clone(), node: *named.unwrap_or(&host.nodes[0]), ..Stay::default() };
        let mut record = draft.book.record(instance).cloned().unwrap_or_default();
        record.stays.push(stay.clone());
        record.before.push(stay);
        draft.put(instance, record);
    }
}
