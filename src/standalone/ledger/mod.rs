//! Changes to the ledger. Each is one transaction, which first brings this worker's index up to date.

mod admission;
mod answers;
mod changes;
mod database;
mod index;
mod usage;

use foldhash::HashSet;
use serde_json::{Value, json};
use uuid::Uuid;

use self::admission::Admission;
pub use self::answers::{Answer, Found};
use self::changes::{apply_cast, release};
pub use self::database::{Database, LOCK_TIMEOUT, LedgerError};
use self::index::{Index, LedgerAllocation, Record, total_by_provider};
pub use self::usage::Usage;
use crate::model::{CallId, CallKind, Change, Claim, Request};
use crate::scheduler::{ClaimError, Intent, Written};
use crate::standalone::cloud::Cloud;

pub struct SharedLedger {
    database: Database,
    index: Index,
    /// How far into the journal the index has read. `None` has it read afresh.
    position: Option<i64>,
}

/// The index within a transaction, and the records that it has replaced.
struct Draft<'a> {
    database: &'a Database,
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

    fn find(&self, call: &CallId, heeds_earlier: bool) -> Result<Found, LedgerError> {
        let found = self.database.answer_to(call, heeds_earlier)?;
        // The same message is sent anew after a refusal or a release.
        let still_holds = |answer: &Answer| {
            let Answer::Placed { instances, selections } = answer else { return false };
            let is_on = |instance, node| self.index.allocations(instance).iter().any(|held| held.node == node);
            instances.iter().zip(selections).all(|(&instance, hosts)| is_on(instance, hosts[0].node_uuid))
        };
        Ok(match &found {
            Found::Answer(answer) if call.kind == CallKind::Anonymous && !still_holds(answer) => Found::Nothing,
            _ => found,
        })
    }

    fn is_answered(&self, call: &CallId, heeds_earlier: bool) -> Result<bool, LedgerError> {
        Ok(!matches!(self.find(call, heeds_earlier)?, Found::Nothing))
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

    fn change<T>(&mut self, edit: impl FnOnce(&mut Draft<'_>) -> Result<T, LedgerError>) -> Result<T, LedgerError> {
        let Self { database, index, position } = self;
        let (value, reached) = database.write(|database| {
            // Until the commit is known to have happened, the index may differ from the file.
            let mut reached = follow(database, index, position.take())?;
            let mut draft = Draft { database, index, replaced: Vec::new() };
            let value = edit(&mut draft)?;
            for (instance, _) in &draft.replaced {
                reached = database.store(*instance, draft.index.record(*instance).unwrap_or(&Record::default()))?;
            }
            Ok((value, reached))
        })?;
        *position = Some(reached);
        Ok(value)
    }

    /// Writes all of the claims or none, and with them the answer to the call.
    pub fn claim(
        &mut self,
        cloud: &Cloud,
        claims: &[Claim],
        request: &Request,
        pack_numa_cells: bool,
        call: Option<(CallId, Intent)>,
    ) -> Result<Result<Vec<Written>, ClaimError>, LedgerError> {
        self.change(|draft| {
            if let Some((call, intent)) = &call
                && draft.is_answered(call, intent.heeds_earlier)?
            {
                return Ok(Err(ClaimError::Preceded));
            }
            let written = admit_all(draft, cloud, claims, request, pack_numa_cells);
            if let (Ok(_), Some((call, Intent { selections, heeds_earlier, .. }))) = (&written, call) {
                let instances = claims.iter().map(|claim| claim.instance).collect();
                draft.database.store_answer(&call, heeds_earlier, &Answer::Placed { instances, selections })?;
            }
            Ok(written.map_err(|provider| ClaimError::Refused { providers: vec![provider] }))
        })
    }

    /// Returns false, and stores nothing, if the call has an answer already.
    pub fn refuse(&mut self, call: &CallId, heeds_earlier: bool, answer: &Answer) -> Result<bool, LedgerError> {
        self.change(|draft| match draft.is_answered(call, heeds_earlier)? {
            true => Ok(false),
            false => draft.database.store_answer(call, heeds_earlier, answer).map(|()| true),
        })
    }

    /// What undoes the latest claims of these instances.
    pub fn latest_writes(&self, instances: &[Uuid]) -> Vec<Written> {
        let written = |&consumer: &Uuid| {
            let Record { allocations, before } = self.index.record(consumer)?;
            let (before, after) = (total_by_provider(before), total_by_provider(allocations));
            Some(Written { consumer, before, after, generation: None })
        };
        instances.iter().filter_map(written).collect()
    }

    /// The claims of an answer that is found stay until the finder has undone them too.
    pub fn recall(&mut self, call: &CallId) -> Result<Found, LedgerError> {
        self.change(|draft| {
            let found = draft.find(call, true)?;
            if matches!(found, Found::Answer(_)) {
                draft.database.add_giver(call)?;
            }
            Ok(found)
        })
    }

    /// Returns false if the claims stay, since their answer may have been delivered.
    pub fn undo(&mut self, entries: &[Written], call: Option<CallId>) -> Result<bool, LedgerError> {
        self.change(|draft| {
            if let Some(call) = call.filter(|_| !entries.is_empty())
                && !draft.database.withdraw_answer(&call)?
            {
                return Ok(false);
            }
            for written in entries {
                let is_ours = |record: &&Record| {
                    total_by_provider(&record.allocations) == written.after
                        && total_by_provider(&record.before) == written.before
                };
                if let Some(record) = draft.index.record(written.consumer).filter(is_ours) {
                    draft.put(written.consumer, Record { allocations: record.before.clone(), before: Vec::new() });
                }
            }
            Ok(true)
        })
    }

    /// Makes a change, unless it is asked for by a call that has made it before. Returns the reply, or `None` if the
    /// call's key has been used for something else.
    pub fn apply(
        &mut self,
        cloud: &Cloud,
        change: &Change,
        call: Option<(CallId, bool)>,
    ) -> Result<Option<Value>, LedgerError> {
        self.change(|draft| {
            if let Some((call, heeds_earlier)) = &call {
                match draft.find(call, *heeds_earlier)? {
                    Found::Nothing => {}
                    Found::Answer(Answer::Done(reply)) => return Ok(Some(reply)),
                    Found::Answer(_) | Found::OtherContent => return Ok(None),
                }
            }
            let reply = match change {
                Change::Release(instances) => json!(release(draft, instances)),
                Change::Cast(cast) => {
                    apply_cast(draft, cloud, cast);
                    json!({})
                }
            };
            if let Some((call, heeds_earlier)) = call {
                draft.database.store_answer(&call, heeds_earlier, &Answer::Done(reply.clone()))?;
            }
            Ok(Some(reply))
        })
    }
}

/// What is written, or else a provider at fault.
fn admit_all(
    draft: &mut Draft<'_>,
    cloud: &Cloud,
    claims: &[Claim],
    request: &Request,
    pack_numa_cells: bool,
) -> Result<Vec<Written>, Uuid> {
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
