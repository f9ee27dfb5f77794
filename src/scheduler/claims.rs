//! Claims that a request holds, and how they are taken back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;
use uuid::Uuid;

use super::{ClaimError, Receipt, Scheduler};
use crate::fleet::Ticket;
use crate::model::{Caller, Claim, Request};
use crate::retry::Backoff;

/// After this an undo that keeps failing is left to the operator.
const RETRY_FOR: Duration = Duration::from_secs(3600);
/// A write whose outcome is unknown may still be queued in Placement, so its undo is repeated after these pauses.
const LATE_WRITE_PAUSES: [Duration; 3] = [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(50)];
/// The most instances whose undo may be waiting, so that a long outage cannot fill the memory.
const MOST_WAITING: usize = 50_000;

/// The instances whose undo is waiting, each with the serial of the undo that is in charge of it.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: Mutex<HashMap<Uuid, u64>>,
    serials: AtomicU64,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.waiting.lock().len()
    }

    /// Calls off the undos of these claims' instances, since a new claim can equal the one that an old undo is after.
    pub fn spare(&self, claims: &[Claim]) {
        let mut waiting = self.waiting.lock();
        for claim in claims {
            waiting.remove(&claim.instance);
        }
    }
}

#[derive(Default)]
enum State {
    /// In the fleet only.
    #[default]
    Assumed,
    Written(Receipt),
    /// Perhaps written.
    Doubtful(Receipt),
    Kept(Receipt),
}

/// Claims from their decision on. Unless they are kept, dropping this takes back all that they have changed.
pub(super) struct ClaimGuard {
    scheduler: Arc<Scheduler>,
    caller: Arc<Caller>,
    claims: Vec<Claim>,
    tickets: Vec<Ticket>,
    state: State,
    /// Shutdown waits for the undo that dropping this may begin.
    _unfinished: TaskTrackerToken,
}

impl ClaimGuard {
    pub fn new(scheduler: &Arc<Scheduler>, caller: &Arc<Caller>, claims: Vec<Claim>, tickets: Vec<Ticket>) -> Self {
        Self {
            scheduler: scheduler.clone(),
            caller: caller.clone(),
            claims,
            tickets,
            state: State::Assumed,
            _unfinished: scheduler.writes.token(),
        }
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    /// Writes to the ledger. Run it as a task of its own, so that the outcome is never lost.
    pub async fn write(mut self, request: Arc<Request>) -> (Self, Result<(), ClaimError>) {
        self.scheduler.undos.spare(&self.claims);
        let result = match self.scheduler.ledger.claim(&self.claims, &request, &self.caller).await {
            Ok(receipt) => {
                audit("claim", "written", &receipt, "");
                self.mark_written();
                self.state = State::Written(receipt);
                Ok(())
            }
            Err(ClaimError::Unknown { attempt, cause }) => {
                audit("claim", "unknown", &attempt, &cause.to_string());
                self.state = State::Doubtful(attempt);
                Err(ClaimError::Failed(cause))
            }
            Err(error) => {
                let instances: Vec<Uuid> = self.claims.iter().map(|claim| claim.instance).collect();
                let (outcome, why) = match &error {
                    ClaimError::Failed(fault) => ("failed", fault.to_string()),
                    _ => ("refused", "the ledger has no room".to_owned()),
                };
                tracing::info!(target: "audit", event = "claim", outcome, ?instances, why);
                Err(error)
            }
        };
        (self, result)
    }

    pub fn keep(&mut self) {
        if let State::Written(receipt) = &mut self.state {
            self.state = State::Kept(std::mem::take(receipt));
        }
    }

    /// Undoes at once if it can, so that the caller finds nothing left. Returns whether it could.
    pub async fn undo(mut self, why: &'static str) -> bool {
        let (State::Written(receipt) | State::Doubtful(receipt)) = &self.state else { return true };
        let undone = self.scheduler.ledger.undo(receipt, &self.caller).await.is_ok();
        if undone && matches!(self.state, State::Written(_)) {
            audit("undo", "done", receipt, why);
            self.state = State::Assumed;
        }
        self.undo_later(why);
        undone
    }

    pub fn undo_later(mut self, why: &'static str) {
        self.take_back(why);
    }

    fn mark_written(&mut self) {
        let (mut fleet, now) = (self.scheduler.fleet(), Instant::now());
        if self.scheduler.settings.count_claims_in_flight {
            fleet.mark_written(&self.tickets, now);
        } else {
            fleet.withdraw(&std::mem::take(&mut self.tickets));
        }
    }

    fn take_back(&mut self, why: &'static str) {
        self.scheduler.fleet().withdraw(&std::mem::take(&mut self.tickets));
        let (receipt, pauses) = match std::mem::take(&mut self.state) {
            State::Assumed => return,
            State::Written(receipt) | State::Kept(receipt) => (receipt, &[Duration::ZERO][..]),
            State::Doubtful(receipt) => (receipt, &LATE_WRITE_PAUSES[..]),
        };
        let undo = Undo {
            serial: self.scheduler.undos.serials.fetch_add(1, Ordering::Relaxed),
            scheduler: self.scheduler.clone(),
            caller: self.caller.clone(),
            nodes: self.claims.iter().map(|claim| (claim.instance, claim.node)).collect(),
            receipt,
            why,
        };
        // Without a runtime the process is ending, and the record is all that can be left.
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if undo.enlist() => {
                self.scheduler.writes.spawn_on(undo.run(pauses).in_current_span(), &runtime);
            }
            _ => drop(undo),
        }
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if !matches!(self.state, State::Kept(_)) {
            self.take_back("the request was abandoned");
        }
    }
}

/// An undo in the background. Whatever is left in its receipt when it is dropped goes to the audit log.
struct Undo {
    serial: u64,
    scheduler: Arc<Scheduler>,
    caller: Arc<Caller>,
    /// By instance.
    nodes: HashMap<Uuid, Uuid>,
    receipt: Receipt,
    why: &'static str,
}

impl Undo {
    fn enlist(&self) -> bool {
        let mut waiting = self.scheduler.undos.waiting.lock();
        let has_room = waiting.len() < MOST_WAITING;
        if has_room {
            waiting.extend(self.nodes.keys().map(|instance| (*instance, self.serial)));
        }
        has_room
    }

    async fn run(mut self, pauses: &[Duration]) {
        let give_up_at = tokio::time::Instant::now() + RETRY_FOR;
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));
        for &pause in pauses {
            tokio::time::sleep(pause).await;
            loop {
                self.spare_what_is_in_use();
                match self.scheduler.ledger.undo(&self.receipt, &self.caller).await {
                    Ok(()) => break,
                    Err(_) if tokio::time::Instant::now() >= give_up_at => return,
                    Err(fault) => tracing::warn!("could not undo a claim, and will try again: {fault}"),
                }
                backoff.wait().await;
            }
        }
        audit("undo", "done", &std::mem::take(&mut self.receipt), self.why);
    }

    /// Time has passed, and an instance may have been placed again on the very same host.
    fn spare_what_is_in_use(&mut self) {
        let waiting = self.scheduler.undos.waiting.lock();
        let fleet = self.scheduler.fleet();
        let is_in_use = |instance: Uuid| {
            let host = self.nodes.get(&instance).and_then(|node| fleet.id_of(*node)).map(|id| fleet.host(id));
            waiting.get(&instance) != Some(&self.serial)
                || (!self.scheduler.ledger.claims_are_guests()
                    && host.is_some_and(|host| {
                        host.instances.contains(instance) || host.instances.arriving.contains(&instance)
                    }))
        };
        let entries = self.receipt.entries.extract_if(.., |entry| is_in_use(entry.consumer)).collect();
        let spared = Receipt { entries, ..Receipt::default() };
        audit("undo", "skipped", &spared, "the instance has been placed since");
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        let mut waiting = self.scheduler.undos.waiting.lock();
        for instance in self.nodes.keys() {
            if waiting.get(instance) == Some(&self.serial) {
                waiting.remove(instance);
            }
        }
        audit("undo", "abandoned", &self.receipt, self.why);
    }
}

fn audit(event: &str, outcome: &str, receipt: &Receipt, why: &str) {
    for entry in &receipt.entries {
        let allocations = serde_json::to_string(&entry.after).unwrap_or_default();
        if outcome == "abandoned" {
            tracing::error!(target: "audit", event, outcome, instance = %entry.consumer, %allocations, why);
        } else {
            tracing::info!(target: "audit", event, outcome, instance = %entry.consumer, %allocations, why);
        }
    }
}
