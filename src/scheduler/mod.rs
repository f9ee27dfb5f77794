//! Serves requests on a fleet that it keeps fresh. `cycle` is one request's way from decision to claim.

mod api_mirror;
mod asks;
mod backend;
mod claims;
mod contention;
mod cycle;
mod grounds;
mod health;
mod lanes;
mod outcome;
mod owner;
mod refresh;
pub mod sandbox;
#[cfg(test)]
mod tests;
mod turns;
mod undo;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

pub use self::api_mirror::TREES_AT_ONCE;
pub use self::backend::{
    ClaimError, Depth, Earlier, Fate, Intent, Ledger, NodeQuery, PossibleTrees, Receipt, Refresh, Refused, Source,
    TreeQuery, Written, is_confirmed,
};
use self::cycle::Cycle;
use self::lanes::Lanes;
pub use self::outcome::{Outcome, Placed, Timings};
pub use self::owner::FleetCounts;
use self::owner::FleetOwner;
use crate::engine::{self, Expressions, Policy};
use crate::environment::{Clock, Environment};
use crate::fleet::Fleet;
use crate::model::{Caller, Claim, Fault, FleetUpdate, Member, NetworkNeeds, Request};

/// However slow Placement is, a worker can end a refusal this often.
const REFUSAL_TURN: Duration = Duration::from_millis(15);
/// However slow a plugin is, a worker can begin a decision this often.
const PLUGIN_TURN: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whether filters and weighers see claims that their computes have not reported yet.
    pub count_claims_in_flight: bool,
    /// How long a claim counts if its compute never reports it.
    pub claim_timeout: Duration,
    pub refresh_interval: Duration,
    /// How often a refresh is a full one even though no refusal asks for it.
    pub reconcile_interval: Duration,
    /// `[DEFAULT] long_rpc_timeout`, after which Nova's conductor no longer waits for the answer.
    pub request_timeout: Duration,
    /// In ask mode, whether to ask for candidates on every call and not decide on a mirror.
    pub always_ask_placement: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            count_claims_in_flight: true,
            claim_timeout: Duration::from_secs(300),
            refresh_interval: Duration::from_secs(3),
            reconcile_interval: Duration::from_secs(300),
            request_timeout: Duration::from_secs(1800),
            always_ask_placement: false,
        }
    }
}

/// A request's place among the limited number that run at once, which it gives up while it is only waiting, and
/// what is known of its message.
#[async_trait]
pub trait Slot: Sync {
    /// `bytes` is about how much memory the request holds meanwhile. Returns false, and keeps the slot, if that is
    /// too much beside the requests that are waiting already.
    fn release(&self, _bytes: usize) -> bool {
        true
    }

    async fn acquire(&self) {}

    /// Whether the broker has given the request's message to another worker too.
    fn may_be_repeat(&self) -> bool {
        false
    }

    /// Brings [`Self::may_be_repeat`] up to date, and fails if the caller has certainly given up.
    async fn before_claim(&self) -> Result<(), Fault> {
        Ok(())
    }
}

/// For a request that no limit applies to.
impl Slot for () {}

pub struct Scheduler {
    policy: Arc<Policy>,
    whole_policy: Mutex<Arc<Policy>>,
    settings: Settings,
    source: Arc<dyn Source>,
    ledger: Arc<dyn Ledger>,
    clock: Clock,
    rng: Mutex<Rng>,
    fleet: FleetOwner,
    refresher: refresh::Refresher,
    grounds_reader: grounds::Reader,
    api_mirror: api_mirror::ApiMirror,
    asks: asks::Asks,
    /// For the look into the ledger that ends each refusal.
    refusal_lanes: Lanes,
    /// For decisions that ask plugins. Each sees the claims of the one before, unless that is slow.
    plugin_lanes: Lanes,
    contention: contention::Contention,
    health: health::Health,
    undos: undo::Backlog,
    turns: turns::Turns,
    /// Writes and undos, which must outlive a request that is dropped.
    writes: TaskTracker,
}

impl Scheduler {
    /// The fleet is empty until the first [`refresh`](Self::refresh).
    pub fn new(
        policy: Policy,
        settings: Settings,
        source: Arc<dyn Source>,
        ledger: Arc<dyn Ledger>,
        Environment { clock, seed, has_fleet_thread }: Environment,
    ) -> Arc<Self> {
        let fleet = empty_fleet(&policy);
        Arc::new(Self {
            whole_policy: Mutex::new(Arc::new(policy.clone())),
            policy: Arc::new(policy),
            settings,
            source,
            ledger,
            clock,
            rng: Mutex::new(Rng::with_seed(seed)),
            fleet: FleetOwner::start(fleet, has_fleet_thread),
            refresher: refresh::Refresher::default(),
            grounds_reader: grounds::Reader::default(),
            api_mirror: api_mirror::ApiMirror::default(),
            asks: asks::Asks::default(),
            refusal_lanes: Lanes::new(1, REFUSAL_TURN),
            plugin_lanes: Lanes::new(1, PLUGIN_TURN),
            contention: contention::Contention::default(),
            health: health::Health::default(),
            undos: undo::Backlog::default(),
            turns: turns::Turns::default(),
            writes: TaskTracker::new(),
        })
    }

    /// Chooses hosts and claims them. If the future or its outcome is dropped, the claims are undone.
    pub async fn select(self: &Arc<Self>, request: Arc<Request>, caller: Arc<Caller>, slot: &dyn Slot) -> Outcome {
        let _turn = self.turns.take(caller.call, slot).await;
        if self.policy.packing.is_some() {
            let asked = request.clone();
            self.fleet.note(move |fleet| fleet.count_flavor(&asked, 0));
        }
        let mut cycle = Cycle::new(self, request.clone(), caller, slot);
        let result = cycle.run().await;
        let outcome = cycle.into_outcome(result);
        self.note_request(&request, &outcome.result);
        outcome
    }

    /// Counts claims that another worker has answered with.
    pub async fn adopt(&self, claims: Vec<Claim>) {
        self.undos.spare(&claims);
        if self.settings.count_claims_in_flight {
            let now = self.clock.now();
            self.fleet.run(move |fleet| claims.into_iter().for_each(|claim| fleet.adopt(claim, now))).await;
        }
    }

    /// The part that never changes, which is all but the expressions.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// What a decision goes by.
    pub fn whole_policy(&self) -> Arc<Policy> {
        self.whole_policy.lock().clone()
    }

    pub fn set_expressions(&self, expressions: &Expressions) {
        *self.whole_policy.lock() = Arc::new(self.policy.with(expressions));
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Every decision waits while `look` runs, so slow work belongs on a [`snapshot`](Self::snapshot).
    pub async fn with_fleet<T: Send + 'static>(&self, look: impl FnOnce(&Fleet) -> T + Send + 'static) -> T {
        self.fleet.run(|fleet| look(fleet)).await
    }

    pub async fn snapshot(&self) -> Fleet {
        self.with_fleet(Fleet::clone).await
    }

    /// Never waits for a decision.
    pub fn counts(&self) -> FleetCounts {
        self.fleet.counts()
    }

    /// How many instances have a claim that is still to be undone.
    pub fn undos_waiting(&self) -> usize {
        self.undos.len()
    }

    /// Waits for the claims and undos under way.
    pub async fn finish_writes(&self) {
        // A decision that is still queued has no guard yet that could be waited for.
        self.fleet.run(|_| ()).await;
        self.writes.close();
        self.writes.wait().await;
    }

    /// Neutron's fault is part of the needs, since in Nova an earlier prefilter's fault comes first.
    async fn network_needs(&self, request: &Request, caller: &Caller) -> NetworkNeeds {
        if request.networks.is_empty() || request.is_rebuild() {
            return NetworkNeeds::default();
        }
        let needs = self.source.network_needs(request, caller).await;
        needs.unwrap_or_else(|fault| NetworkNeeds { fault: Some(fault), ..NetworkNeeds::default() })
    }

    async fn locate_members(&self, request: &Request) -> Result<Vec<Member>, Fault> {
        let Some(group) = request.group.as_ref().filter(|_| !request.is_rebuild()) else { return Ok(Vec::new()) };
        let mut members = self.source.locate_members(group).await?;
        // The host that an instance is to leave neither holds its group nor stands in its way.
        members.retain(|member| request.extras.migration.is_none() || Some(member.instance) != request.instance_uuid);
        Ok(members)
    }

    fn apply(&self, fleet: &mut Fleet, mut update: FleetUpdate, began: Instant) {
        if !self.settings.count_claims_in_flight {
            update.unreported.clear();
        }
        fleet.apply(update, began);
    }

    /// A stream of its own, so that one task's draws do not depend on when another makes its.
    fn fork_rng(&self) -> Rng {
        self.rng.lock().fork()
    }
}

pub fn empty_fleet(policy: &Policy) -> Fleet {
    let pack = policy.pack_numa_cells;
    Fleet::new(Arc::new(move |node, claim| engine::occupy(node, claim, pack)))
}

fn task_failed(error: tokio::task::JoinError) -> Fault {
    Fault::Internal(format!("a background task failed: {error}"))
}
