//! One request's life: decide, verify, claim, and undo.

mod attempt;
mod backend;
mod claims;
mod outcome;
mod refresh;
pub mod sandbox;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::TaskTracker;

use self::attempt::Attempt;
pub use self::backend::{ClaimError, Ledger, NodeQuery, Receipt, Refresh, Source, Written};
pub use self::outcome::{Outcome, Placed, Timings};
use crate::engine::{self, Policy};
use crate::fleet::Fleet;
use crate::model::{Caller, Claim, Fault, FleetUpdate, Request};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whether filters and weighers see claims that their computes have not reported yet.
    pub count_claims_in_flight: bool,
    /// How long a claim counts if its compute never reports it.
    pub claim_timeout: Duration,
    pub refresh_interval: Duration,
    /// How often a refresh is full even though no refusal asks for it.
    pub reconcile_interval: Duration,
    /// Whether a ledger out of service is answered with `NoValidHost`, as Nova's conductor expects.
    pub outage_is_refusal: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            count_claims_in_flight: true,
            claim_timeout: Duration::from_secs(300),
            refresh_interval: Duration::from_secs(3),
            reconcile_interval: Duration::from_secs(300),
            outage_is_refusal: true,
        }
    }
}

pub struct Scheduler {
    policy: Policy,
    settings: Settings,
    source: Arc<dyn Source>,
    ledger: Arc<dyn Ledger>,
    /// Never held across an await.
    fleet: Mutex<Fleet>,
    /// Decisions take turns, so that each sees the claims of the one before; waiting here blocks no thread.
    turn_to_decide: tokio::sync::Mutex<()>,
    freshness: refresh::Freshness,
    undos: claims::Backlog,
    /// Writes and undos, which must outlive a request that is dropped.
    writes: TaskTracker,
}

impl Scheduler {
    /// The fleet is empty until the first [`refresh`](Self::refresh).
    pub fn new(policy: Policy, settings: Settings, source: Arc<dyn Source>, ledger: Arc<dyn Ledger>) -> Arc<Self> {
        let pack = policy.pack_numa_cells;
        Arc::new(Self {
            fleet: Mutex::new(Fleet::new(Arc::new(move |node, claim| engine::occupy(node, claim, pack)))),
            policy,
            settings,
            source,
            ledger,
            turn_to_decide: tokio::sync::Mutex::new(()),
            freshness: refresh::Freshness::default(),
            undos: claims::Backlog::default(),
            writes: TaskTracker::new(),
        })
    }

    /// Chooses hosts and claims them. If the future or its outcome is dropped, the claims are undone.
    pub async fn select(self: &Arc<Self>, request: Arc<Request>, caller: Arc<Caller>) -> Outcome {
        Attempt::new(self, request, caller).select().await
    }

    /// Decides on fresh data as `select` would, with every reason and score, but claims nothing.
    pub async fn preview(self: &Arc<Self>, request: Arc<Request>, caller: Arc<Caller>) -> Outcome {
        Attempt::new(self, request, caller).preview().await
    }

    /// Counts claims that another worker has answered with.
    pub fn adopt(&self, claims: Vec<Claim>) {
        self.undos.spare(&claims);
        if self.settings.count_claims_in_flight {
            let (mut fleet, now) = (self.fleet(), Instant::now());
            claims.into_iter().for_each(|claim| fleet.adopt(claim, now));
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    /// Every decision waits while this is held; clone the fleet for anything slow.
    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock()
    }

    /// How many instances have a claim that is still to be undone.
    pub fn undos_waiting(&self) -> usize {
        self.undos.len()
    }

    /// Waits for the claims and undos under way.
    pub async fn finish_writes(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    /// Returns whether the update brought news.
    fn apply(&self, mut update: FleetUpdate, began: Instant) -> bool {
        if !self.settings.count_claims_in_flight {
            update.unreported.clear();
        }
        self.fleet().apply(update, began)
    }
}

fn task_failed(error: tokio::task::JoinError) -> Fault {
    Fault::Internal(format!("a background task failed: {error}"))
}
