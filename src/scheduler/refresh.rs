//! Keeps the fleet current: on a timer, after a cast, and before a refusal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time;
use uuid::Uuid;

use super::{Depth, NodeQuery, Refresh, Scheduler, TreeQuery, task_failed};
use crate::fleet::Fleet;
use crate::model::{Fault, FleetUpdate, NodeRef};
use crate::single_flight::SingleFlight;

/// The pause between the full refreshes that refusals ask for, as a multiple of the time that one takes. A flood of
/// refusals thus keeps the databases busy for a tenth of the time at most.
const PAUSE_FACTOR: u32 = 9;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Lets a burst of casts share one read.
const CAST_DELAY: Duration = Duration::from_millis(100);
/// The most nodes whose claims are looked up after a refresh. In ask mode each is a call to Placement.
pub(super) const MOST_RECHECKED: usize = 64;

#[derive(Default)]
pub(super) struct Refresher {
    /// Held from the start of a refresh until the fleet has it, since a source reports each change only once.
    turn: tokio::sync::Mutex<()>,
    full: SingleFlight<Shared>,
    incremental: SingleFlight<Shared>,
    succeeded_at: Mutex<Option<Instant>>,
    invalid: Mutex<Invalid>,
    invalidated: Notify,
}

/// A refresh that several requests wait for.
#[derive(Clone)]
struct Shared {
    began: Instant,
    took: Duration,
    next_not_before: Instant,
    result: Result<(), Fault>,
}

/// What casts have shown to be out of date. Bounded by the fleet, since only known nodes are noted.
#[derive(Default)]
struct Invalid {
    nodes: HashSet<NodeRef>,
    anything: bool,
}

impl Scheduler {
    /// Brings the fleet up to date, and ends the claims in flight that are gone or too old.
    pub async fn refresh(self: &Arc<Self>, kind: Refresh) -> Result<(), Fault> {
        self.read_changes(kind).await?;
        // The mirror's refresh notices that an allocation is deleted only if it has seen that allocation before. So
        // new claims are looked up once; in ask mode all claims are, in turn.
        let (now, timeout, only_new) = (self.clock.now(), self.settings.claim_timeout, self.source.mirrors_providers());
        let has_api_mirror = self.has_api_mirror();
        let query = self.fleet.run(move |fleet| {
            fleet.tidy(now, timeout);
            let nodes = fleet.nodes_with_claims(only_new, MOST_RECHECKED);
            // The same call then brings their trees up to date.
            let known =
                nodes.iter().filter(|_| has_api_mirror).filter_map(|it| fleet.providers().reported_with(it.uuid));
            let trees = known.map(|known| TreeQuery { known: known.clone(), depth: Depth::Usage }).collect();
            NodeQuery { with_claims: nodes.len(), nodes, trees, ..NodeQuery::default() }
        });
        if let Err(fault) = self.read_again(query.await).await {
            tracing::debug!("cannot check the claims in flight: {fault}");
        }
        Ok(())
    }

    /// Waits for a refresh that misses nothing from before `moment`, and shares it with all who wait.
    pub async fn refresh_after(self: &Arc<Self>, moment: Instant) -> Result<(), Fault> {
        if self.source.refreshes_cheaply() {
            return self.catch_up(moment).await;
        }
        let read = |last: Option<Shared>| async move {
            if let Some(last) = &last {
                time::sleep_until(last.next_not_before.into()).await;
            }
            let mut next = self.timed_refresh(self.refresh(Refresh::Full)).await;
            // One slow refresh, such as that which finds a cell hung, says little about the next.
            let usual = next.took.min(last.map_or(Duration::ZERO, |last| last.took));
            next.next_not_before += (usual * PAUSE_FACTOR).min(LONGEST_PAUSE);
            next
        };
        self.refresher.full.share(|last| last.began > moment, read).await.result
    }

    /// Waits for an incremental refresh that began after `moment`, and shares it with all who wait.
    pub async fn catch_up(self: &Arc<Self>, moment: Instant) -> Result<(), Fault> {
        let read = |_| async {
            // Requests that came with this one have not run yet, and would otherwise need a second refresh.
            tokio::task::yield_now().await;
            self.timed_refresh(self.read_changes(Refresh::Incremental)).await
        };
        self.refresher.incremental.share(|last| last.began > moment, read).await.result
    }

    /// How long ago the last successful refresh began.
    pub fn staleness(&self) -> Option<Duration> {
        self.refresher.succeeded_at.lock().map(|began| self.clock.since(began))
    }

    /// Has a host read again soon, if `differs` says so of the instances that the fleet knows on it.
    pub async fn invalidate_host(&self, host: String, differs: impl FnOnce(&[Uuid]) -> bool + Send + 'static) {
        // A host with many nodes is left to the next refresh, which finds the few that changed.
        let node = self.with_fleet(move |fleet| match fleet.nodes_of(&host).take(2).collect::<Vec<_>>()[..] {
            [id] if differs(&fleet.host(id).instances.uuids) => Some(NodeRef::from(&*fleet.host(id).node)),
            _ => None,
        });
        if let Some(node) = node.await {
            self.refresher.invalid.lock().nodes.insert(node);
            self.refresher.invalidated.notify_one();
        }
    }

    /// Brings the next refresh forward.
    pub fn invalidate(&self) {
        self.refresher.invalid.lock().anything = true;
        self.refresher.invalidated.notify_one();
    }

    /// Refreshes on a timer, reads what is invalidated and checks on the ledger, until the future is dropped.
    pub async fn keep_fresh(self: Arc<Self>) {
        tokio::join!(self.keep_refreshing(), self.keep_mirror(), self.watch_ledger());
    }

    async fn keep_refreshing(self: &Arc<Self>) {
        let Self { clock, settings, refresher, .. } = &**self;
        let mut next_refresh = clock.now() + settings.refresh_interval;
        let mut reconciled_at = clock.now();
        let mut was_failing = false;
        loop {
            if time::timeout_at(next_refresh.into(), refresher.invalidated.notified()).await.is_ok() {
                time::sleep(CAST_DELAY).await;
            }
            let invalid = std::mem::take(&mut *refresher.invalid.lock());
            let began = clock.now();
            if invalid.anything {
                // However many casts come, they make refreshes at most three times as frequent.
                let soon = next_refresh.checked_sub(settings.refresh_interval * 2 / 3).unwrap_or(began);
                time::sleep_until(soon.into()).await;
            }
            let result = if invalid.anything || began >= next_refresh {
                next_refresh = clock.now() + settings.refresh_interval;
                let is_due = clock.since(reconciled_at) >= settings.reconcile_interval;
                reconciled_at = if is_due { began } else { reconciled_at };
                self.refresh(if is_due { Refresh::Full } else { Refresh::Incremental }).await
            } else {
                self.read_again(NodeQuery { nodes: invalid.nodes.into_iter().collect(), ..NodeQuery::default() }).await
            };
            match &result {
                Err(fault) if !was_failing => tracing::warn!("cannot refresh the fleet, and will keep trying: {fault}"),
                Ok(()) if was_failing => tracing::info!("the fleet is fresh again"),
                _ => {}
            }
            was_failing = result.is_err();
        }
    }

    async fn timed_refresh(&self, refresh: impl Future<Output = Result<(), Fault>>) -> Shared {
        let began = self.clock.now();
        let result = refresh.await;
        Shared { began, took: self.clock.since(began), next_not_before: self.clock.now(), result }
    }

    /// Runs as a task of its own, since changes that the source has reported would be lost with a dropped future.
    async fn read_changes(self: &Arc<Self>, kind: Refresh) -> Result<(), Fault> {
        let scheduler = self.clone();
        let task = tokio::spawn(async move {
            let _turn = scheduler.refresher.turn.lock().await;
            let began = scheduler.clock.now();
            let update = scheduler.source.refresh(kind).await;
            scheduler.health.note_refresh(update.is_ok());
            let (update, owner) = (update?, scheduler.clone());
            let take_in = move |fleet: &mut Fleet| {
                owner.apply(fleet, update, began);
                if owner.ledger.claims_are_instances() {
                    // The update has them all, even one on its instance's own host, which no sign would tell.
                    fleet.expire_claims(began, Duration::ZERO);
                }
            };
            scheduler.fleet.run(take_in).await;
            *scheduler.refresher.succeeded_at.lock() = Some(began);
            Ok(())
        });
        task.await.map_err(task_failed)?
    }

    async fn read_again(self: &Arc<Self>, query: NodeQuery) -> Result<(), Fault> {
        if !query.nodes.is_empty() {
            // Such a source's refreshes tell of arrivals, which would count twice behind a read that has seen them.
            let _turn = if self.source.refreshes_cheaply() { Some(self.refresher.turn.lock().await) } else { None };
            let began = self.clock.now();
            let update = self.source.read_nodes(&query).await?;
            self.take_in(update, began).await;
        }
        Ok(())
    }

    pub(super) async fn take_in(self: &Arc<Self>, update: FleetUpdate, began: Instant) {
        let scheduler = self.clone();
        self.fleet.run(move |fleet| scheduler.apply(fleet, update, began)).await;
    }
}
