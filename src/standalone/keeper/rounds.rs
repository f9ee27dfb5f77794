//! The keeper's loop: one commit for all the edits that wait, whose read serves the looks too.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use uuid::Uuid;

use super::Status;
use super::job::{Edit, Job, Look};
use crate::handover::Receiver;
use crate::model::Fault;
use crate::standalone::state::State;
use crate::standalone::store::{Begin, Key, LedgerError, Store};

/// The most records in one commit, unless a single edit has more.
const LARGEST_BATCH: usize = 128;
/// After this many conflicts the keys are locked first. Otherwise a large request could lose every race.
const CONFLICTS_BEFORE_LOCKING: u32 = 2;
const MOST_CONFLICTS: u32 = 6;
/// How long a job waits for a database that is away, as for a restart.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(200);
/// A read that fails for good may have gone through the whole ledger, so its fault is given out for this long.
const FAULT_LASTS: Duration = Duration::from_secs(1);

pub struct Rounds {
    store: Box<dyn Store>,
    state: State,
    status: Arc<Mutex<Status>>,
    looks: Vec<Look>,
    edits: VecDeque<Edit>,
    /// The edits of a commit that may or may not have happened.
    in_doubt: Vec<Edit>,
    unreadable: Option<(Instant, Fault)>,
}

impl Rounds {
    pub fn new(store: Box<dyn Store>, state: State, status: Arc<Mutex<Status>>) -> Result<Self, LedgerError> {
        let (looks, edits, in_doubt) = Default::default();
        let mut rounds = Self { store, state, status, looks, edits, in_doubt, unreadable: None };
        rounds.follow().map(|()| rounds)
    }

    pub fn identity(&self) -> Uuid {
        self.store.identity()
    }

    pub fn run(mut self, queue: &Receiver<Job>) {
        while self.take_jobs(queue) {
            // The jobs under way are dropped, which fails them, and their draft takes itself back.
            if catch_unwind(AssertUnwindSafe(|| self.round())).is_err() {
                self.store.roll_back();
            }
        }
    }

    /// Returns false once nobody is left to send any.
    fn take_jobs(&mut self, queue: &Receiver<Job>) -> bool {
        let is_idle = self.looks.is_empty() && self.edits.is_empty() && self.in_doubt.is_empty();
        let Some(jobs) = queue.take(is_idle) else { return false };
        for job in jobs {
            match job {
                Job::Look(look) => self.looks.push(look),
                Job::Edit(edit) => self.edits.push_back(edit),
            }
        }
        true
    }

    fn round(&mut self) {
        if let Some((_, fault)) = self.unreadable.clone().filter(|(since, _)| since.elapsed() < FAULT_LASTS) {
            self.fail_jobs(&fault, Duration::ZERO);
            // With a commit in doubt, nothing else makes the loop wait.
            return std::thread::sleep(if self.in_doubt.is_empty() { Duration::ZERO } else { PAUSE });
        }
        let Err(error) = self.settle_doubt().and_then(|()| self.serve_edits()).and_then(|()| self.serve_looks()) else {
            return;
        };
        // Galera ends a read too, when its transaction has lost to a write on another node.
        if matches!(error, LedgerError::Conflict | LedgerError::Locked) {
            return self.fail_jobs(&fault(&error), PATIENCE);
        }
        self.note_trouble(|status| &mut status.cannot_read, Some(&error));
        let may_pass = matches!(error, LedgerError::Unreachable(_)) || !self.in_doubt.is_empty();
        let mut queued = self.looks.iter().map(|look| look.queued).chain(self.edits.iter().map(|edit| edit.queued));
        if may_pass && queued.all(|since| since.elapsed() < PATIENCE) {
            std::thread::sleep(PAUSE);
        } else {
            // All fail together, and so do those that follow at once. A call has several, and must not wait for each.
            self.fail_jobs(&fault(&error), Duration::ZERO);
            self.unreadable = Some((Instant::now(), fault(&error)));
        }
    }

    /// Fails those that have waited for this long.
    fn fail_jobs(&mut self, fault: &Fault, patience: Duration) {
        let overdue = self.looks.extract_if(.., |look| look.queued.elapsed() >= patience);
        overdue.for_each(|look| (look.run)(Err(fault.clone())));
        let (overdue, waiting): (VecDeque<_>, _) =
            self.edits.drain(..).partition(|edit| edit.queued.elapsed() >= patience);
        self.edits = waiting;
        end(overdue, Some(fault));
    }

    fn settle_doubt(&mut self) -> Result<(), LedgerError> {
        if self.in_doubt.is_empty() {
            return Ok(());
        }
        match self.store.was_committed() {
            Ok(true) => end(self.in_doubt.drain(..), None),
            Ok(false) | Err(LedgerError::Replaced) => {
                let unwritten = std::mem::take(&mut self.in_doubt);
                self.put_back(unwritten);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn serve_looks(&mut self) -> Result<(), LedgerError> {
        if !self.looks.is_empty() {
            self.follow()?;
            self.run_looks();
        }
        Ok(())
    }

    /// Needs a read in this round.
    fn run_looks(&mut self) {
        self.looks.drain(..).for_each(|look| (look.run)(Ok(&mut self.state)));
        self.publish();
    }

    /// An error is one of reading, and leaves the edits waiting.
    fn serve_edits(&mut self) -> Result<(), LedgerError> {
        let mut batch = self.next_batch();
        let (mut contested, mut conflicts) = (Vec::new(), 0);
        while !batch.is_empty() {
            let locks = if conflicts < CONFLICTS_BEFORE_LOCKING { Vec::new() } else { std::mem::take(&mut contested) };
            let committed = self.attempt(&mut batch, &locks, &mut contested);
            self.store.roll_back();
            let error = match committed {
                Ok(Ok(())) => {
                    self.publish();
                    end(batch, None);
                    self.run_looks();
                    return Ok(());
                }
                Ok(Err(error)) => error,
                Err(error) => {
                    self.put_back(batch);
                    return Err(error);
                }
            };
            conflicts += 1;
            match error {
                LedgerError::Conflict if conflicts < MOST_CONFLICTS => continue,
                LedgerError::InDoubt(_) => self.in_doubt = batch,
                LedgerError::Unreachable(_) => {
                    self.put_back(batch);
                    return Err(error);
                }
                LedgerError::Conflict | LedgerError::Locked => self.try_later(batch, &error),
                LedgerError::TooLarge(_) => end(batch, Some(&Fault::invalid(error.to_string()))),
                _ => {
                    self.note_trouble(|status| &mut status.cannot_write, Some(&error));
                    end(batch, Some(&fault(&error)));
                }
            }
            break;
        }
        Ok(())
    }

    /// The outer error is one of reading, and the inner one of writing. `contested` gets the keys that were to be written.
    fn attempt(
        &mut self,
        batch: &mut [Edit],
        locks: &[Key],
        contested: &mut Vec<Key>,
    ) -> Result<Result<(), LedgerError>, LedgerError> {
        if let Err(error) = self.store.begin(Begin::Writing(locks)) {
            contested.extend(locks);
            return Ok(Err(error));
        }
        // The answers come first, so that the index has all the claims that they tell of.
        let answers = self.store.answers(Some(&batch.iter().filter_map(|edit| edit.call).collect::<Vec<_>>()))?;
        self.follow()?;
        // A look can be slow, and must not keep other workers from writing.
        if !self.store.holds_locks() {
            self.run_looks();
        }
        let mut draft = self.state.draft(answers);
        batch.iter_mut().for_each(|edit| edit.plan.draft(&mut draft));
        let writes = draft.writes();
        if let Err(error) = self.store.commit(writes) {
            *contested = writes.guards.keys().copied().collect();
            return Ok(Err(error));
        }
        let has_written = !writes.is_empty();
        draft.keep();
        if has_written {
            self.note_trouble(|status| &mut status.cannot_write, None);
        }
        Ok(Ok(()))
    }

    fn next_batch(&mut self) -> Vec<Edit> {
        let mut size = 0;
        let fits = |edit: &&Edit| {
            size += if edit.goes_alone { LARGEST_BATCH } else { edit.size.max(1) };
            size <= LARGEST_BATCH
        };
        let count = self.edits.iter().take_while(fits).count().max(1).min(self.edits.len());
        self.edits.drain(..count).collect()
    }

    fn put_back(&mut self, edits: Vec<Edit>) {
        edits.into_iter().rev().for_each(|edit| self.edits.push_front(edit));
    }

    /// Each goes to the back of the queue by itself, so that one whose host is locked holds up the others only briefly.
    fn try_later(&mut self, batch: Vec<Edit>, error: &LedgerError) {
        let (overdue, waiting): (Vec<_>, Vec<_>) =
            batch.into_iter().partition(|edit| edit.queued.elapsed() >= PATIENCE);
        end(overdue, Some(&fault(error)));
        self.edits.extend(waiting.into_iter().map(|edit| Edit { goes_alone: true, ..edit }));
    }

    fn follow(&mut self) -> Result<(), LedgerError> {
        self.store.follow(&mut |news| self.state.index.take(news))?;
        self.publish();
        self.note_trouble(|status| &mut status.cannot_read, None);
        Ok(())
    }

    fn publish(&mut self) {
        self.state.settle();
        let mut status = self.status.lock();
        (status.catalog, status.workers) = (self.state.cloud.catalog.clone(), self.state.index.workers().clone());
    }

    fn note_trouble(&self, which: fn(&mut Status) -> &mut Option<String>, error: Option<&LedgerError>) {
        let mut status = self.status.lock();
        let was_fine = status.trouble().is_none();
        *which(&mut status) = error.map(ToString::to_string);
        match status.trouble() {
            Some(why) if was_fine => tracing::error!("{why}"),
            None if !was_fine => tracing::info!("the ledger works again"),
            _ => {}
        }
    }
}

fn fault(error: &LedgerError) -> Fault {
    Fault::Internal(format!("the ledger failed: {error}"))
}

fn end(edits: impl IntoIterator<Item = Edit>, fault: Option<&Fault>) {
    edits.into_iter().for_each(|edit| edit.plan.end(fault.cloned()));
}
