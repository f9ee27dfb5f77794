//! Writing claims, and undoing them.

use std::sync::Arc;

use serde_json::value::RawValue;
use uuid::Uuid;

use super::admission::Admission;
use super::record::{About, Allocations, LedgerAllocation, Record, total_by_provider};
use super::{Draft, Entry};
use crate::catalog::StoredRequest;
use crate::model::{CallId, Claim, Fault, Member, Request, Timestamp};
use crate::scheduler::{ClaimError, Written};
use crate::standalone::store::{Guard, Kind};

/// The most that the copies of one request may take, over all of its instances.
const MOST_REQUEST_BYTES: usize = 32 << 20;
const LARGEST_REQUEST: usize = 256 << 10;
const LONGEST_PROJECT: usize = 255;

/// One request's claims, with all that can be worked out before the ledger is locked.
pub struct Claiming {
    pub claims: Vec<Claim>,
    pub request: Request,
    /// For a new instance.
    pub about: (About, Option<Box<RawValue>>),
    /// The members of the server group that the decision knew of.
    pub members: Vec<Member>,
    pub separates_domains: bool,
    pub may_not_move: bool,
    pub pack_numa_cells: bool,
    /// The call, whether an earlier one with its id is the same call, and its answer.
    pub call: Option<(CallId, bool, Arc<RawValue>)>,
}

/// A request that is too large to keep is placed all the same. Its instances cannot be moved.
pub fn about_of(request: &Request, now: Timestamp) -> (About, Option<Box<RawValue>>) {
    let project = &request.project_id;
    let mut about = About {
        project: project[..project.floor_char_boundary(LONGEST_PROJECT)].into(),
        name: request.extras.name.clone(),
        labels: request.extras.labels.clone(),
        created: Some(now),
        updated: now,
        request: (project.len() <= LONGEST_PROJECT).then(|| StoredRequest::from(request)),
        ..About::default()
    };
    let mut stored = about.stored();
    if stored
        .as_ref()
        .is_some_and(|it| it.get().len() > LARGEST_REQUEST.min(MOST_REQUEST_BYTES / request.count().max(1)))
    {
        about.request = None;
        stored = about.stored();
    }
    (about, stored)
}

impl Draft<'_> {
    /// Writes all of the claims or none, and with them the answer to the call.
    pub fn claim(&mut self, claiming: &Claiming) -> Result<Vec<Written>, ClaimError> {
        if let Some((call, heeds_earlier, _)) = &claiming.call
            && self.is_answered(call, *heeds_earlier).map_err(ClaimError::Failed)?
        {
            return Err(ClaimError::Preceded);
        }
        let (kept, mut admission) = (self.replaced.len(), Admission::new(self.usage(), claiming)?);
        let mut entries = Vec::with_capacity(claiming.claims.len());
        for claim in &claiming.claims {
            let admitted = admission.admit(self.usage(), claim);
            let record = admitted.and_then(|allocation| self.claimed(claiming, claim.instance, allocation));
            let record = Arc::new(record.inspect_err(|_| self.take_back(kept))?);
            entries.push(written(claim.instance, &record));
            self.replaced.push(self.index.put(Entry::Instance(claim.instance, Some(record))));
        }
        let guards = admission.into_guards();
        guards.into_iter().for_each(|(key, guard)| self.guard(key, guard));
        let entry =
            |claim: &Claim| Entry::Instance(claim.instance, self.index.record(claim.instance).cloned()).written();
        self.writes.records.extend(claiming.claims.iter().map(entry));
        if let Some((call, heeds_earlier, answer)) = &claiming.call {
            self.store_answer(call, *heeds_earlier, answer);
        }
        Ok(entries)
    }

    /// The instance's record once it has this allocation.
    fn claimed(
        &self,
        claiming: &Claiming,
        instance: Uuid,
        mut allocation: LedgerAllocation,
    ) -> Result<Record, ClaimError> {
        let ((fresh, stored), migration) = (&claiming.about, claiming.request.extras.migration);
        let failed =
            |why: &str| ClaimError::Failed(Fault::nova("InstanceInvalidState", format!("Instance {instance} {why}.")));
        let Some(old) = self.index.record(instance) else {
            return match migration {
                Some(_) => Err(ClaimError::Failed(Fault::no_instance(instance))),
                None => Ok(Record { allocations: [allocation].into(), before: Vec::new(), about: stored.clone() }),
            };
        };
        if claiming.may_not_move && migration.is_none() && old.claims().next().is_some() {
            let why =
                format!("Instance {instance} is placed already, and placing it again needs the `token` for move.");
            return Err(ClaimError::Failed(Fault::nova("Forbidden", why)));
        }
        let was = old.about().unwrap_or_default();
        if was.migration.is_some() {
            return Err(failed("is being moved or resized; confirm or revert that first"));
        }
        if migration.is_some_and(|migration| migration.updated != was.updated) {
            return Err(failed("has changed meanwhile; ask again"));
        }
        let mut about = About {
            previous_identity: old.about.as_ref().map(|_| was.identity()),
            name: fresh.name.clone().or(was.name),
            labels: if fresh.labels.is_empty() { was.labels } else { fresh.labels.clone() },
            created: if old.claims().next().is_some() { was.created } else { fresh.created },
            previous_request: was.request,
            migration: migration.map(|migration| migration.kind),
            ..fresh.clone()
        };
        if let Some(held) = old.claims().find(|held| held.node == allocation.node).filter(|_| migration.is_some()) {
            let both = allocation.covering(held);
            about.resized = Some(std::mem::replace(&mut allocation, both));
        }
        let mut allocations: Allocations =
            old.allocations.iter().filter(|old| old.node != allocation.node).cloned().collect();
        allocations.push(allocation);
        Ok(Record { allocations, before: old.allocations.to_vec(), about: about.stored() })
    }

    /// What undoes the latest claims of these instances.
    pub fn latest_writes(&self, instances: &[Uuid]) -> Vec<Written> {
        instances.iter().filter_map(|&instance| Some(written(instance, self.index.record(instance)?))).collect()
    }

    /// Returns false if the claims stay, since their answer may have been delivered.
    pub fn undo(&mut self, entries: &[Written], call: Option<CallId>) -> bool {
        if call.filter(|_| !entries.is_empty()).is_some_and(|call| self.add_givers(&call, -1)) {
            return false;
        }
        for entry in entries {
            let is_ours = |record: &&Arc<Record>| written(entry.consumer, record) == *entry;
            let Some(record) = self.index.record(entry.consumer).filter(is_ours) else { continue };
            let undone = if record.before.is_empty() { Record::default() } else { record.reverted(self.now) };
            // What comes back may be more than others have reckoned with.
            undone.claims().for_each(|claim| self.guard((Kind::Room, claim.node), Guard::BARRIER));
            self.put_instance(entry.consumer, undone);
        }
        true
    }
}

fn written(consumer: Uuid, record: &Record) -> Written {
    let (before, after) = (total_by_provider(&record.before), total_by_provider(&record.allocations));
    Written { consumer, before, after, generation: None }
}
