//! The cycle that serves one request. A round goes through the stages in order. Each stage is done, fails the request,
//! or gives a [`Retry`], and [`Cycle::prepare_for`] alone says what is then forgotten and how long to wait.

mod claim;
mod decide;
mod group;
mod in_place;
mod inherit;
mod refusal;
mod retry;
mod round;
mod take_over;
mod verify;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use self::retry::{Retries, Retry, Stage, Stop};
use super::claims::ClaimGuard;
use super::grounds::Grounds;
use super::{Outcome, Placed, Scheduler, Slot, Timings};
use crate::engine::query::Queries;
use crate::engine::{CandidateIndex, Detail};
use crate::environment::Clock;
use crate::fleet::Fleet;
use crate::model::why::GivenRefusal;
use crate::model::{
    CallKind, Caller, Fault, Holding, Member, Name, NetworkNeeds, PluginTime, Report, Request, Selection, Tree,
};

/// Most retries do not wait, so without this limit a request could keep the databases busy until its deadline.
const MOST_ROUNDS: u32 = 200;
/// About the memory that one allocation candidate takes, with its provider's summary.
const BYTES_A_CANDIDATE: usize = 2 << 10;

pub(super) struct Cycle<'a> {
    scheduler: &'a Arc<Scheduler>,
    request: Arc<Request>,
    caller: Arc<Caller>,
    slot: &'a dyn Slot,
    began: Instant,
    /// Whether a mirror from Placement's API was there when the request arrived.
    has_api_mirror: bool,
    rng: Rng,
    known: Knowledge,
    retries: Retries,
    /// The rest are for the [`Outcome`]. The first two are those of the latest decision.
    report: Report,
    queries: Option<Queries>,
    timings: Timings,
    plugin_times: Vec<PluginTime>,
    is_inherited: bool,
    earlier_refusal: Option<GivenRefusal>,
}

/// What a request has found out in its rounds so far.
#[derive(Default)]
struct Knowledge {
    /// Whether to look for what another delivery of the call has left, before anything is decided.
    must_look_back: bool,
    /// By instance, what it holds that is not this call's.
    sources: Vec<Holding>,
    /// Whether those are yet to be confirmed.
    has_new_sources: bool,
    network: NetworkNeeds,
    /// Where the members of the server group are. `None` if they are yet to be located.
    members: Option<Vec<Member>>,
    /// Whether the candidates must come from Placement, and not from the fleet.
    must_ask: bool,
    /// Placement's answer, if so.
    answer: Option<Answer>,
    /// By node, those read since the request arrived, and whether their claims were read too.
    verified: HashMap<Uuid, bool>,
    /// The sharing providers read since the request arrived.
    verified_providers: BTreeSet<Uuid>,
    /// Nodes that are not to be chosen again.
    avoid: HashSet<Uuid>,
    /// A cell whose nodes are avoided because it did not answer.
    silent_cell: Option<Uuid>,
    /// By instance and host, since when each of the server group's open claims has been seen.
    claims_first_seen: HashMap<(Uuid, Name), Instant>,
    freshness: Freshness,
}

/// How much of the fleet has been read since the request arrived, or since its latest conflict.
#[derive(Default)]
enum Freshness {
    /// What happened before this moment may be missing, so no refusal is final.
    Stale(Instant),
    /// The same, but a refusal on these grounds is final.
    Partly(Instant, Arc<Grounds>),
    #[default]
    Whole,
}

struct Answer {
    queries: Queries,
    candidates: CandidateIndex,
    /// The nodes on which a claim was refused, which shows that Placement would now answer otherwise.
    refused: HashSet<Uuid>,
}

/// A decision whose claims are assumed in the fleet, but not yet written.
struct Proposal {
    selections: Vec<Vec<Selection>>,
    claims: ClaimGuard,
    /// The sharing providers that the selections draw on.
    shared_providers: BTreeSet<Uuid>,
    /// With a mirror from Placement's API: by node or sharing provider, its tree as the fleet had it.
    trees: HashMap<Uuid, Arc<Tree>>,
    /// The members of the server group that the decision knew of.
    members: Vec<Member>,
    /// The fleet's revision at the time of the decision.
    revision: u64,
}

impl<'a> Cycle<'a> {
    pub fn new(scheduler: &'a Arc<Scheduler>, request: Arc<Request>, caller: Arc<Caller>, slot: &'a dyn Slot) -> Self {
        let must_look_back = slot.may_be_repeat() || caller.call.is_some_and(|call| call.kind == CallKind::Keyed);
        let has_api_mirror = scheduler.has_api_mirror();
        Self {
            scheduler,
            request,
            caller,
            slot,
            began: scheduler.clock.now(),
            has_api_mirror,
            rng: scheduler.fork_rng(),
            known: Knowledge {
                must_look_back,
                must_ask: !has_api_mirror && !scheduler.source.mirrors_providers(),
                freshness: Freshness::Stale(scheduler.clock.now()),
                ..Knowledge::default()
            },
            retries: Retries::default(),
            report: Report::default(),
            queries: None,
            timings: Timings::default(),
            plugin_times: Vec::new(),
            is_inherited: false,
            earlier_refusal: None,
        }
    }

    /// Borrows the cycle, since a future that owned it would hold two copies.
    pub async fn run(&mut self) -> Result<Placed, Fault> {
        let limit = self.scheduler.settings.request_timeout;
        tokio::time::timeout(limit, self.rounds())
            .await
            .unwrap_or_else(|_| Err(Fault::GaveUp(format!("the request did not end within {} s", limit.as_secs()))))
    }

    pub fn into_outcome(mut self, result: Result<Placed, Fault>) -> Outcome {
        self.report.plugins = self.plugin_times;
        let Self { report, queries, timings, retries, is_inherited, earlier_refusal, .. } = self;
        let (report, conflicts) = (Arc::new(report), retries.conflicts());
        Outcome { result, report, queries, timings, conflicts, is_inherited, earlier_refusal }
    }

    async fn rounds(&mut self) -> Result<Placed, Fault> {
        if !self.request.networks.is_empty() {
            let needs = self.scheduler.network_needs(&self.request, &self.caller);
            self.known.network = timed(&self.scheduler.clock, &mut self.timings.ask, needs).await;
        }
        for _ in 0..MOST_ROUNDS {
            match self.round().await {
                Ok(placed) => return Ok(placed),
                Err(Stop::Fail(fault)) => return Err(fault),
                Err(Stop::Retry(retry)) => Box::pin(self.prepare_for(retry)).await?,
            }
        }
        Err(Fault::GaveUp(format!("no decision of {MOST_ROUNDS} could be verified and claimed")))
    }

    /// The rare stages are boxed, since every request would otherwise carry their state.
    async fn round(&mut self) -> Stage<Placed> {
        if std::mem::take(&mut self.known.must_look_back)
            && let Some(placed) = Box::pin(self.inherit()).await?
        {
            return Ok(placed);
        }
        match self.place().await {
            Err(Stop::Fail(fault)) => Box::pin(self.fail_unless_preceded(fault)).await,
            other => other,
        }
    }

    async fn place(&mut self) -> Stage<Placed> {
        self.catch_up().await?;
        self.look_at_group().await?;
        self.ask_placement().await?;
        let _right_of_way = (self.known.detail() == Detail::Counts).then(|| self.scheduler.fleet.right_of_way());
        let proposal = self.decide_here_or_elsewhere().await?;
        let proposal = self.verify(proposal).await?;
        self.claim(proposal).await
    }

    /// Lends what the request knows to a job on the fleet.
    async fn with_fleet<T, F>(&mut self, job: F) -> T
    where
        T: Send + 'static,
        F: FnOnce(&mut Fleet, &Knowledge, &Request) -> T + Send + 'static,
    {
        let (known, request) = (std::mem::take(&mut self.known), self.request.clone());
        let output;
        (output, self.known) = self.scheduler.fleet.run(move |fleet| (job(fleet, &known, &request), known)).await;
        output
    }
}

impl Knowledge {
    fn members(&self) -> &[Member] {
        self.members.as_deref().unwrap_or_default()
    }
}

async fn timed<T>(clock: &Clock, total: &mut Duration, work: impl Future<Output = T>) -> T {
    let began = clock.now();
    let output = work.await;
    *total += clock.since(began);
    output
}
