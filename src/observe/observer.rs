//! The one place that hears of all that a worker does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::audit;
use super::metrics::Metrics;
use super::recent::{self, Recent};
use crate::backend::Backend;
use crate::history::{Journal, Workers};
use crate::model::{Caller, Claim, Name, Request};
use crate::scheduler::{Outcome, Scheduler};
use crate::standalone::Warnings;

/// The parts of a worker that exist only once it has started.
pub struct Running {
    pub scheduler: Arc<Scheduler>,
    pub backend: Backend,
    pub consuming: watch::Receiver<bool>,
    pub has_others: watch::Receiver<Option<bool>>,
    pub workers: Arc<Workers>,
    pub migrates_to_older_hypervisors: bool,
}

pub struct Observer {
    pub(super) running: OnceLock<Running>,
    pub(super) metrics: Metrics,
    pub(super) recent: Recent,
    pub(super) journal: Option<Arc<Journal>>,
    worker: Name,
    failed_reload: Mutex<Option<String>>,
}

impl Observer {
    pub fn new(worker: Name, journal: Option<Arc<Journal>>) -> Arc<Self> {
        Arc::new(Self {
            running: OnceLock::new(),
            metrics: Metrics::new(),
            recent: Recent::default(),
            journal,
            worker,
            failed_reload: Mutex::default(),
        })
    }

    pub fn watch(&self, running: Running) {
        self.running.get_or_init(|| running);
    }

    pub fn decided(&self, request: &Request, caller: &Caller, outcome: &Outcome, took: Duration) {
        audit::decision(request, caller, outcome, took);
        self.metrics.record(outcome, took);
        let decision = Arc::new(recent::decision(&self.worker, request, caller, outcome, took));
        self.journal.iter().for_each(|journal| journal.record(decision.clone()));
        self.recent.record(decision);
    }

    pub fn rejected(&self, caller: &Caller, why: &str) {
        audit::rejection(caller, why);
        self.metrics.rejected_messages.inc();
    }

    pub fn answer_in_doubt(&self, claims: &[Claim]) {
        audit::answer_in_doubt(claims);
        self.metrics.answers_in_doubt.inc();
    }

    /// The mode that the worker schedules in, or why it cannot now.
    pub(super) fn readiness(&self) -> Result<&'static str, String> {
        let Running { scheduler, backend, consuming, .. } =
            self.running.get().ok_or("the fleet has not been loaded yet")?;
        if !*consuming.borrow() {
            return Err("not consuming from the broker".into());
        }
        let of_the_ledger = backend.standalone().and_then(|standalone| standalone.trouble());
        of_the_ledger.or_else(|| scheduler.outage().map(String::from)).map_or(Ok(backend.mode()), Err)
    }

    /// With the reason, if the rules could not be read again.
    pub fn reloaded_rules(&self, failure: Option<String>) {
        *self.failed_reload.lock() = failure;
    }

    pub(super) fn warnings(&self) -> Warnings {
        let of_ledger = self.running.get().and_then(|running| running.backend.standalone()).map(|it| it.warnings());
        let warnings = of_ledger.unwrap_or_default();
        Warnings { failed_reload: warnings.failed_reload.or(self.failed_reload.lock().clone()), ..warnings }
    }
}
