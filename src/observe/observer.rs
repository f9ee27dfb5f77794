//! The one place that hears of all that a worker does.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::watch;

use super::audit;
use crate::model::{Caller, Claim, Request};
use crate::scheduler::{Outcome, Scheduler};

/// A fleet is stale once this many refreshes in a row have not succeeded.
const MISSED_REFRESHES: u32 = 10;

/// The parts of a worker that exist only once it has started.
struct Running {
    scheduler: Arc<Scheduler>,
    mode: &'static str,
    consuming: watch::Receiver<bool>,
}

pub struct Observer {
    running: OnceLock<Running>,
}

impl Observer {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { running: OnceLock::new() })
    }

    pub fn watch(&self, scheduler: Arc<Scheduler>, mode: &'static str, consuming: watch::Receiver<bool>) {
        self.running.get_or_init(|| Running { scheduler, mode, consuming });
    }

    pub fn decided(&self, request: &Arc<Request>, caller: &Caller, outcome: &Outcome, took: Duration) {
        audit::decision(request, caller, outcome, took);
    }

    pub fn rejected(&self, caller: &Caller, why: &str) {
        audit::rejection(caller, why);
    }

    pub fn answer_in_doubt(&self, claims: &[Claim]) {
        audit::answer_in_doubt(claims);
    }

    /// The mode that the worker schedules in, or why it cannot now.
    pub fn readiness(&self) -> Result<&'static str, &'static str> {
        let Running { scheduler, mode, consuming } = self.running.get().ok_or("the fleet has not been loaded yet")?;
        let limit = scheduler.settings().refresh_interval * MISSED_REFRESHES;
        if !*consuming.borrow() {
            Err("not consuming from the broker")
        } else if scheduler.staleness().is_none_or(|age| age > limit) {
            Err("the fleet is stale")
        } else {
            Ok(mode)
        }
    }
}
