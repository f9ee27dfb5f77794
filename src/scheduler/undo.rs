//! Undoes written claims in the background, for as long as that takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tracing::Instrument;
use uuid::Uuid;

use super::claims::{Event, audit, audit_undo};
use super::{Receipt, Scheduler};
use crate::fleet::Fleet;
use crate::model::{Caller, Claim};
use crate::retry::Backoff;

pub(super) const AT_ONCE: &[Duration] = &[Duration::ZERO];
/// A write whose outcome is unknown may still be queued in Placement, so its undo is repeated after these pauses.
pub(super) const AFTER_A_LATE_WRITE: &[Duration] =
    &[Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(50)];
const TURN_PAUSE: Duration = Duration::from_millis(20);
/// After this an undo that keeps failing is left to the operator.
const RETRY_FOR: Duration = Duration::from_secs(3600);
/// The most instances whose undo may be waiting, so that a long outage cannot fill the memory.
const MOST_WAITING: usize = 50_000;

/// The instances whose undo is waiting, each with the serial of the undo that is in charge of it.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: Mutex<HashMap<Uuid, u64>>,
    serials: AtomicU64,
    /// By instance, who is writing it and how many of them.
    writers: Mutex<HashMap<Uuid, (Writer, u32)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writer {
    Claim,
    Undo,
}

/// The right to write some instances, until it is dropped.
pub(super) struct Turn<'a> {
    backlog: &'a Backlog,
    instances: Vec<Uuid>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut writers = self.backlog.writers.lock();
        for instance in &self.instances {
            if let Some((writer, count @ 2..)) = writers.remove(instance) {
                writers.insert(*instance, (writer, count - 1));
            }
        }
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.waiting.lock().len()
    }

    /// A claim and an undo of one instance take turns. Only the claim's outcome tells whether the undo is still due, and
    /// an undo that is under way would take a new claim on the same host with it.
    pub async fn turn(&self, writer: Writer, instances: Vec<Uuid>) -> Turn<'_> {
        while !self.try_to_enter(writer, &instances) {
            tokio::time::sleep(TURN_PAUSE).await;
        }
        Turn { backlog: self, instances }
    }

    fn try_to_enter(&self, writer: Writer, instances: &[Uuid]) -> bool {
        let mut writers = self.writers.lock();
        let is_free = instances.iter().all(|instance| writers.get(instance).is_none_or(|(other, _)| *other == writer));
        if is_free {
            instances.iter().for_each(|instance| writers.entry(*instance).or_insert((writer, 0)).1 += 1);
        }
        is_free
    }

    /// Calls off the undos of these claims' instances. A new claim can equal the old one, and would be undone with it.
    pub fn spare(&self, claims: &[Claim]) {
        let mut waiting = self.waiting.lock();
        for claim in claims {
            waiting.remove(&claim.instance);
        }
    }
}

/// Whatever is left in its receipt when it is dropped goes to the audit log.
pub(super) struct Undo {
    serial: u64,
    scheduler: Arc<Scheduler>,
    caller: Arc<Caller>,
    /// Each instance, with the node that it claimed.
    claimed: Arc<[(Uuid, Uuid)]>,
    receipt: Receipt,
    why: &'static str,
}

impl Undo {
    /// Undoes the receipt once after each of the pauses.
    pub fn start(
        scheduler: &Arc<Scheduler>,
        caller: &Arc<Caller>,
        claims: &[Claim],
        receipt: Receipt,
        pauses: &'static [Duration],
        why: &'static str,
    ) {
        let serial = scheduler.undos.serials.fetch_add(1, Ordering::Relaxed);
        let claimed = claims.iter().map(|claim| (claim.instance, claim.node)).collect();
        let undo = Self { serial, scheduler: scheduler.clone(), caller: caller.clone(), claimed, receipt, why };
        // Without a runtime the process is ending, and the audit record is all that can be left.
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && undo.enlist()
        {
            scheduler.writes.spawn_on(undo.run(pauses).in_current_span(), &runtime);
        }
    }

    fn enlist(&self) -> bool {
        let mut waiting = self.scheduler.undos.waiting.lock();
        let has_room = waiting.len() < MOST_WAITING;
        if has_room {
            waiting.extend(self.claimed.iter().map(|(instance, _)| (*instance, self.serial)));
        }
        has_room
    }

    async fn run(mut self, pauses: &[Duration]) {
        let scheduler = self.scheduler.clone();
        let began = scheduler.clock.now();
        let mut backoff = Backoff::seeded(Duration::from_millis(250), Duration::from_secs(10), scheduler.fork_rng());
        let mut is_gone = true;
        for &pause in pauses {
            tokio::time::sleep(pause).await;
            loop {
                let instances = self.receipt.entries.iter().map(|entry| entry.consumer).collect();
                let turn = scheduler.undos.turn(Writer::Undo, instances).await;
                self.spare_what_is_in_use().await;
                let undone = scheduler.ledger.undo(&self.receipt, &self.caller).await;
                drop(turn);
                match undone {
                    Ok(outcome) => break is_gone = outcome,
                    Err(_) if scheduler.clock.since(began) >= RETRY_FOR => return,
                    Err(fault) => tracing::warn!("could not undo a claim, and will try again: {fault}"),
                }
                backoff.wait().await;
            }
        }
        audit_undo(is_gone, &std::mem::take(&mut self.receipt), self.why);
    }

    /// Time has passed, and an instance may have been placed again on the very same host.
    async fn spare_what_is_in_use(&mut self) {
        let mut running = HashSet::default();
        if !self.scheduler.ledger.claims_are_instances() {
            let claimed = self.claimed.clone();
            running = self.scheduler.with_fleet(move |fleet| on_their_hosts(fleet, &claimed)).await;
        }
        let waiting = self.scheduler.undos.waiting.lock();
        let is_in_use = |instance| waiting.get(&instance) != Some(&self.serial) || running.contains(&instance);
        let entries = self.receipt.entries.extract_if(.., |entry| is_in_use(entry.consumer)).collect();
        drop(waiting);
        audit(Event::UndoSkipped, &Receipt { entries, ..Receipt::default() }, "the instance has been placed since");
    }
}

pub(super) fn on_their_hosts(fleet: &Fleet, claimed: &[(Uuid, Uuid)]) -> HashSet<Uuid> {
    let is_there = |&&(instance, node): &&(Uuid, Uuid)| {
        let instances = fleet.id_of(node).map(|id| &fleet.host(id).instances);
        instances.is_some_and(|instances| instances.contains(instance) || instances.arriving.contains(&instance))
    };
    claimed.iter().filter(is_there).map(|(instance, _)| *instance).collect()
}

impl Drop for Undo {
    fn drop(&mut self) {
        let mut waiting = self.scheduler.undos.waiting.lock();
        for (instance, _) in self.claimed.iter() {
            if waiting.get(instance) == Some(&self.serial) {
                waiting.remove(instance);
            }
        }
        drop(waiting);
        audit(Event::UndoAbandoned, &self.receipt, self.why);
    }
}
