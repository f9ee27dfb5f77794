//! Changes to the ledger. Each is one transaction, which first brings this worker's index up to date.

mod admission;
mod database;
mod index;
mod usage;

use foldhash::HashSet;
use uuid::Uuid;

use self::admission::Admission;
pub use self::database::{Database, LOCK_TIMEOUT, LedgerError};
use self::index::{Index, LedgerAllocation, Record, total_by_provider};
pub use self::usage::Usage;
use crate::model::{Cast, Claim, Released, Request};
use crate::scheduler::Written;
use crate::standalone::cloud::Cloud;

/// The most instances that casts may list on one node.
const MAX_ANNOUNCED: usize = 10_000;

pub struct SharedLedger {
    database: Database,
    index: Index,
    /// How far into the journal the index has read. `None` has it read afresh.
    position: Option<i64>,
}

/// The index within a transaction, and the records that it has replaced.
struct Draft<'a> {
    index: &'a mut Index,
    replaced: Vec<(Uuid, Record)>,
}

impl Draft<'_> {
    fn put(&mut self, instance: Uuid, record: Record) {
        self.replaced.push((instance, self.index.put(instance, record)));
    }

    /// Returns whether any allocation ended.
    fn end_allocations(&mut self, instance: Uuid, ends: impl Fn(&LedgerAllocation) -> bool) -> bool {
        let Some(record) = self.index.record(instance).filter(|record| record.allocations.iter().any(&ends)) else {
            return false;
        };
        let mut record = record.clone();
        record.allocations.retain(|allocation| !ends(allocation));
        record.before.retain(|allocation| !ends(allocation));
        self.put(instance, record);
        true
    }

    fn discard(&mut self) {
        while let Some((instance, record)) = self.replaced.pop() {
            self.index.put(instance, record);
        }
    }
}

impl SharedLedger {
    pub fn new(database: Database) -> Result<Self, LedgerError> {
        let mut ledger = Self { database, index: Index::default(), position: None };
        ledger.catch_up()?;
        Ok(ledger)
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn take_touched(&mut self) -> HashSet<Uuid> {
        self.index.take_touched()
    }

    /// Takes in all that any worker has committed.
    pub fn catch_up(&mut self) -> Result<(), LedgerError> {
        self.position = Some(self.database.read(|database| follow(database, &mut self.index, self.position))?);
        Ok(())
    }

    fn change<T>(&mut self, edit: impl FnOnce(&mut Draft<'_>) -> T) -> Result<T, LedgerError> {
        let Self { database, index, position } = self;
        let (value, reached) = database.write(|database| {
            // Until the commit is known to have happened, the index may differ from the file.
            let mut reached = follow(database, index, position.take())?;
            let mut draft = Draft { index, replaced: Vec::new() };
            let value = edit(&mut draft);
            for (instance, _) in &draft.replaced {
                reached = database.store(*instance, draft.index.record(*instance).unwrap_or(&Record::default()))?;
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
            let mut admission = Admission::new(Usage { cloud, index: draft.index }, claims, request, pack_numa_cells);
            let mut entries = Vec::with_capacity(claims.len());
            for claim in claims {
                let allocation =
                    admission.admit(Usage { cloud, index: draft.index }, claim).inspect_err(|_| draft.discard())?;
                let before = draft.index.allocations(claim.instance).to_vec();
                let allocations: Vec<_> =
                    before.iter().filter(|old| old.node != claim.node).cloned().chain([allocation]).collect();
                entries.push(Written {
                    consumer: claim.instance,
                    before: total_by_provider(&before),
                    after: total_by_provider(&allocations),
                    generation: None,
                });
                draft.put(claim.instance, Record { allocations, before });
            }
            Ok(entries)
        })
    }

    pub fn undo(&mut self, entries: &[Written]) -> Result<(), LedgerError> {
        self.change(|draft| {
            for written in entries {
                let is_ours = |record: &&Record| {
                    total_by_provider(&record.allocations) == written.after
                        && total_by_provider(&record.before) == written.before
                };
                if let Some(record) = draft.index.record(written.consumer).filter(is_ours) {
                    draft.put(written.consumer, Record { allocations: record.before.clone(), before: Vec::new() });
                }
            }
        })
    }

    pub fn release(&mut self, instances: &[Uuid]) -> Result<Released, LedgerError> {
        self.change(|draft| {
            let mut seen = HashSet::default();
            let distinct = instances.iter().copied().filter(|instance| seen.insert(*instance));
            let (released, unknown) = distinct.partition(|instance| draft.end_allocations(*instance, |_| true));
            Released { released, unknown }
        })
    }

    /// Every worker gets a fanout cast, so applying one again must change nothing.
    pub fn apply_cast(&mut self, cloud: &Cloud, cast: &Cast) -> Result<(), LedgerError> {
        match cast {
            Cast::DeleteInstance { host, instance } => self.change(|draft| {
                draft.end_allocations(*instance, |allocation| allocation.host == *host);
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
                    nodes.flat_map(|node| draft.index.allocations_on(*node)).map(|(instance, _)| instance).collect();
                for instance in here.into_iter().filter(|instance| !listed.contains(instance)) {
                    draft.end_allocations(instance, |allocation| allocation.host == *host && !allocation.claimed);
                }
                announce(draft, cloud, host, instances.iter().map(|instance| (*instance, None)));
            }),
            // The cloud file is where aggregates are kept.
            Cast::UpdateAggregates(_) | Cast::DeleteAggregate(_) => Ok(()),
        }
    }
}

/// Brings the index up to date, and returns the position that it has reached.
fn follow(database: &Database, index: &mut Index, position: Option<i64>) -> Result<i64, LedgerError> {
    let changes = database.changes_since(position)?;
    if changes.complete {
        index.clear();
    }
    for (instance, record) in changes.records {
        index.put(instance, record);
    }
    Ok(changes.position)
}

/// Records the instances that a cast lists on a host, unless they are there already. Each may name its node.
fn announce<'a>(
    draft: &mut Draft<'_>,
    cloud: &Cloud,
    host: &str,
    instances: impl Iterator<Item = (Uuid, Option<&'a str>)>,
) {
    let Some((name, host)) = cloud.hosts.get_key_value(host) else { return };
    let mut room = (MAX_ANNOUNCED * host.nodes.len())
        .saturating_sub(host.nodes.iter().flat_map(|node| draft.index.allocations_on(*node)).count());
    for (instance, node_name) in instances {
        if host.facts.instances.contains(instance)
            || draft.index.allocations(instance).iter().any(|allocation| allocation.host == *name)
        {
            continue;
        }
        if room == 0 {
            tracing::warn!(host = &**name, "ignoring announced instances beyond {MAX_ANNOUNCED} a node");
            return;
        }
        room -= 1;
        let named = host.nodes.iter().find(|node| Some(&*cloud.nodes[*node].pattern.node.name) == node_name);
        let allocation = LedgerAllocation {
            host: name.clone(),
            node: *named.unwrap_or(&host.nodes[0]),
            ..LedgerAllocation::default()
        };
        let mut record = draft.index.record(instance).cloned().unwrap_or_default();
        record.allocations.push(allocation.clone());
        record.before.push(allocation);
        draft.put(instance, record);
    }
}
