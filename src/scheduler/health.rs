//! Whether the services that every request needs are working.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Placed, Scheduler};
use crate::model::{Fault, Request};

/// One refresh can fail by chance.
const FAILED_REFRESHES: u32 = 2;
/// A refresh that hangs has not failed, so the fleet also counts as stale after this many intervals without one.
const MISSED_REFRESHES: u32 = 10;
/// A service can pass every check and still fail each request, as when its disk is full.
const FAILED_REQUESTS: u32 = 3;
/// Without this a worker would stay unready in a quiet cloud, long after the cause was mended.
const FAILURES_COUNT_FOR: Duration = Duration::from_secs(60);
/// How often a ledger that works is checked. A request that finds it down has it checked at once.
const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const SHORTEST_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// This ends only the check: requests wait for as long as their own options say.
const CHECK_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Health {
    failed_refreshes: AtomicU32,
    /// How many requests in a row have failed, and when the last did.
    failed_requests: Mutex<Option<(u32, Instant)>>,
    is_ledger_down: AtomicBool,
    ledger_doubted: Notify,
}

impl Health {
    pub fn note_refresh(&self, has_succeeded: bool) {
        // Refreshes never overlap.
        let failed = if has_succeeded { 0 } else { self.failed_refreshes.load(Relaxed).saturating_add(1) };
        if self.failed_refreshes.swap(failed, Relaxed) >= FAILED_REFRESHES && has_succeeded {
            self.forget_failed_requests();
        }
    }

    /// For the end of an outage that explains them.
    fn forget_failed_requests(&self) {
        *self.failed_requests.lock() = None;
    }
}

impl Scheduler {
    /// Why no request could be served now.
    pub fn outage(&self) -> Option<&'static str> {
        let limit = self.settings.refresh_interval * MISSED_REFRESHES;
        let has_failed = self.health.failed_refreshes.load(Relaxed) >= FAILED_REFRESHES;
        if has_failed || self.staleness().is_none_or(|age| age > limit) {
            Some("the fleet is stale")
        } else if self.counts().are_all_cells_down {
            Some("no cell's database answers")
        } else if self.health.is_ledger_down.load(Relaxed) {
            Some("Placement does not answer, or refuses us")
        } else {
            let is_failing = |(count, last)| count >= FAILED_REQUESTS && self.clock.since(last) < FAILURES_COUNT_FOR;
            self.health.failed_requests.lock().is_some_and(is_failing).then_some("the latest requests have all failed")
        }
    }

    pub(super) fn note_request(&self, request: &Request, result: &Result<Placed, Fault>) {
        let has_failed = match result {
            Ok(_) => false,
            Err(Fault::Unavailable(_)) => {
                self.health.ledger_doubted.notify_one();
                true
            }
            // Neutron and a single cell are needed by only some requests.
            Err(Fault::Internal(_)) if request.networks.is_empty() && self.counts().cells_down == 0 => true,
            // A refusal claims nothing, so it does not show that a claim would work.
            Err(_) => return,
        };
        let mut failed = self.health.failed_requests.lock();
        *failed = has_failed.then(|| (failed.map_or(1, |(count, _)| count.saturating_add(1)), self.clock.now()));
    }

    pub(super) async fn watch_ledger(&self) {
        let Health { is_ledger_down, ledger_doubted, .. } = &self.health;
        loop {
            if !is_ledger_down.load(Relaxed) {
                let _ = timeout(CHECK_INTERVAL - SHORTEST_CHECK_INTERVAL, ledger_doubted.notified()).await;
            }
            let why = match timeout(CHECK_TIME, self.ledger.check()).await {
                Ok(outcome) => outcome.err().map(|fault| fault.to_string()),
                Err(_) => Some("it does not answer".into()),
            };
            match (is_ledger_down.swap(why.is_some(), Relaxed), why) {
                (false, Some(why)) => tracing::warn!("cannot use Placement, and will keep trying: {why}"),
                (true, None) => {
                    tracing::info!("Placement answers again");
                    self.health.forget_failed_requests();
                }
                _ => {}
            }
            sleep(SHORTEST_CHECK_INTERVAL).await;
        }
    }
}
