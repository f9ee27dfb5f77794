//! A request's claims, from the decision until they are kept or taken back.

use std::sync::Arc;

use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

use super::undo::{self, Undo, Writer};
use super::{ClaimError, Intent, Receipt, Scheduler, is_confirmed};
use crate::blocking;
use crate::fleet::Ticket;
use crate::model::{Caller, Claim, Fault, Request};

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

/// What came of writing to the ledger.
pub(super) enum Write {
    Done,
    /// Another delivery of the call may have claimed.
    Preceded,
    Outdated,
    /// Names the providers without room, if they are known.
    Refused {
        providers: Vec<Uuid>,
    },
    /// The claims may have been written all the same; the guard knows.
    Failed(Fault),
}

/// Unless the claims are kept, dropping this takes back all that they have changed, in the fleet and in the ledger.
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
    pub fn new(scheduler: &Arc<Scheduler>, caller: Arc<Caller>, claims: Vec<Claim>, tickets: Vec<Ticket>) -> Self {
        let (state, _unfinished) = (State::Assumed, scheduler.writes.token());
        Self { scheduler: scheduler.clone(), caller, claims, tickets, state, _unfinished }
    }

    /// For claims that another delivery of the call has written, and that the fleet learns of from the source.
    pub fn inherited(scheduler: &Arc<Scheduler>, caller: Arc<Caller>, receipt: Receipt) -> Self {
        let mut guard = Self::new(scheduler, caller, Vec::new(), Vec::new());
        guard.state = State::Kept(receipt);
        guard
    }

    pub fn claims(&self) -> &[Claim] {
        &self.claims
    }

    /// Writes to the ledger. Run it as a task of its own, so that the outcome is never lost.
    pub async fn write(mut self, request: Arc<Request>, intent: &Intent) -> (Self, Write) {
        let scheduler = self.scheduler.clone();
        let instances = self.claims.iter().map(|claim| claim.instance).collect();
        let _turn = scheduler.undos.turn(Writer::Claim, instances).await;
        let written = scheduler.ledger.claim(&self.claims, &request, &self.caller, intent).await;
        if matches!(written, Ok(_) | Err(ClaimError::Unknown { .. })) {
            scheduler.undos.spare(&self.claims);
        }
        let write = match written {
            Ok(receipt) => {
                audit(Event::Written, &receipt, "");
                self.mark_written();
                self.state = State::Written(receipt);
                Write::Done
            }
            Err(ClaimError::Unknown { attempt, cause }) => {
                audit(Event::Unknown, &attempt, &cause.to_string());
                self.state = State::Doubtful(attempt);
                Write::Failed(cause)
            }
            Err(ClaimError::Preceded) => Write::Preceded,
            Err(ClaimError::Outdated) => {
                self.audit_unwritten("refused", "the server group has changed");
                Write::Outdated
            }
            Err(ClaimError::Refused { providers }) => {
                let is_full = !providers.is_empty();
                self.audit_unwritten("refused", if is_full { "the ledger has no room" } else { "the ledger refused" });
                Write::Refused { providers }
            }
            Err(ClaimError::Failed(fault)) => {
                self.audit_unwritten("failed", &fault.to_string());
                Write::Failed(fault)
            }
        };
        (self, write)
    }

    pub fn keep(&mut self) {
        if let State::Written(receipt) = &mut self.state {
            self.state = State::Kept(std::mem::take(receipt));
            let tickets = self.tickets.clone();
            self.scheduler.fleet.note(move |fleet| fleet.mark_answered(&tickets));
        }
    }

    /// Marks the claims as past undoing by a worker that inherits them. Returns false if another has undone them.
    pub async fn confirm(&mut self) -> Result<bool, Fault> {
        match &mut self.state {
            State::Written(receipt) if !receipt.entries.iter().all(|entry| is_confirmed(entry.generation)) => {
                self.scheduler.ledger.confirm(receipt, &self.caller).await
            }
            _ => Ok(true),
        }
    }

    /// Undoes at once, so that the caller finds nothing left. If that fails, it goes on trying in the background.
    pub async fn undo(mut self, why: &'static str) -> Result<(), Fault> {
        let (State::Written(receipt) | State::Doubtful(receipt) | State::Kept(receipt)) = &self.state else {
            return Ok(());
        };
        let undone = self.scheduler.ledger.undo(receipt, &self.caller).await;
        if let Ok(is_gone) = undone
            && !matches!(self.state, State::Doubtful(_))
        {
            audit_undo(is_gone, receipt, why);
            self.state = State::Assumed;
        }
        self.take_back(why);
        undone.map(drop)
    }

    pub fn take_back(&mut self, why: &'static str) {
        self.withdraw();
        let (receipt, pauses) = match std::mem::take(&mut self.state) {
            State::Assumed => return,
            State::Written(receipt) | State::Kept(receipt) => (receipt, undo::AT_ONCE),
            State::Doubtful(receipt) => (receipt, undo::AFTER_A_LATE_WRITE),
        };
        Undo::start(&self.scheduler, &self.caller, &self.claims, receipt, pauses, why);
    }

    fn mark_written(&mut self) {
        if self.scheduler.settings.count_claims_in_flight {
            let (tickets, now) = (self.tickets.clone(), self.scheduler.clock.now());
            self.scheduler.fleet.note(move |fleet| fleet.mark_written(&tickets, now));
        } else {
            self.withdraw();
        }
    }

    fn withdraw(&mut self) {
        let tickets = std::mem::take(&mut self.tickets);
        if !tickets.is_empty() {
            self.scheduler.fleet.send(move |fleet| fleet.withdraw(&tickets));
        }
    }

    fn audit_unwritten(&self, outcome: &str, why: &str) {
        let instances: Vec<Uuid> = self.claims.iter().map(|claim| claim.instance).collect();
        tracing::info!(target: "audit", event = "claim", outcome, ?instances, why);
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if !matches!(self.state, State::Kept(_)) {
            self.take_back("the request was abandoned");
        }
    }
}

/// What the audit log records of each instance in a receipt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Event {
    Written,
    Unknown,
    Inherited,
    Undone,
    UndoSkipped,
    UndoAbandoned,
}

pub(super) fn audit_undo(is_gone: bool, receipt: &Receipt, why: &str) {
    match is_gone {
        true => audit(Event::Undone, receipt, why),
        false => audit(Event::UndoSkipped, receipt, "another answer may rest on the claim"),
    }
}

pub(super) fn audit(what: Event, receipt: &Receipt, why: &str) {
    const BYTES_A_RECORD: usize = 512;
    let (event, outcome) = match what {
        Event::Written => ("claim", "written"),
        Event::Unknown => ("claim", "unknown"),
        Event::Inherited => ("claim", "inherited"),
        Event::Undone => ("undo", "done"),
        Event::UndoSkipped => ("undo", "skipped"),
        Event::UndoAbandoned => ("undo", "abandoned"),
    };
    blocking::if_large(receipt.entries.len() * BYTES_A_RECORD, || {
        for entry in &receipt.entries {
            let allocations = serde_json::to_string(&entry.after).unwrap_or_default();
            if what == Event::UndoAbandoned {
                tracing::error!(target: "audit", event, outcome, instance = %entry.consumer, %allocations, why);
            } else {
                tracing::info!(target: "audit", event, outcome, instance = %entry.consumer, %allocations, why);
            }
        }
    });
}
