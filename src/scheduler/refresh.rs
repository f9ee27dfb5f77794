//! Keeps the fleet current: on a timer, on a hint, and before a refusal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time;
use uuid::Uuid;

use super::{NodeQuery, Refresh, Scheduler, task_failed};
use crate::model::{Fault, NodeRef};

/// Between the refreshes that refusals ask for, the databases rest this many times as long as one takes.
const REST_FACTOR: u32 = 9;
const LONGEST_REST: Duration = Duration::from_secs(15);
/// Lets a burst of hints share one update.
const HINT_DELAY: Duration = Duration::from_millis(100);
/// The most nodes whose claims are looked up after a refresh. Without the mirror each is a call to Placement.
const MOST_RECHECKED: usize = 64;

#[derive(Default)]
pub(super) struct Freshness {
    /// Held while the source refreshes.
    turn: tokio::sync::Mutex<()>,
    /// Refusals queue here, and find that the refresh of one of them has served the rest.
    last_full: tokio::sync::Mutex<Option<Full>>,
    succeeded_at: Mutex<Option<Instant>>,
    hints: Mutex<Hints>,
    hinted: Notify,
}

struct Full {
    began: Instant,
    took: Duration,
    rest_until: time::Instant,
    result: Result<(), Fault>,
}

/// Bounded by the fleet, since only known nodes are noted.
#[derive(Default)]
struct Hints {
    nodes: HashSet<NodeRef>,
    anything: bool,
}

impl Scheduler {
    /// Brings the fleet up to date. Once begun, it goes on even if the future is dropped.
    pub async fn refresh(self: &Arc<Self>, kind: Refresh) -> Result<(), Fault> {
        let scheduler = self.clone();
        tokio::spawn(async move { scheduler.refresh_now(kind).await }).await.map_err(task_failed)?
    }

    /// How long ago the last successful refresh began.
    pub fn staleness(&self) -> Option<Duration> {
        self.freshness.succeeded_at.lock().map(|began| began.elapsed())
    }

    /// Takes word that a host has these instances, or lacks them, as a reason to read it again if that is news.
    pub fn hint_at_host(&self, host: &str, is_news: impl Fn(&[Uuid]) -> bool) {
        let fleet = self.fleet();
        let mut hints = self.freshness.hints.lock();
        // A host with many nodes is left to the next refresh, which finds the few that changed.
        match fleet.nodes_of(host).take(2).collect::<Vec<_>>()[..] {
            [id] if is_news(&fleet.host(id).instances.uuids) => {
                hints.nodes.insert(NodeRef::from(&*fleet.host(id).node))
            }
            _ => return,
        };
        self.freshness.hinted.notify_one();
    }

    /// Takes word that something has changed as a reason to refresh soon.
    pub fn hint_at_change(&self) {
        self.freshness.hints.lock().anything = true;
        self.freshness.hinted.notify_one();
    }

    /// Refreshes on a timer and follows hints, until the future is dropped.
    pub async fn keep_fresh(self: Arc<Self>) {
        let mut next_refresh = time::Instant::now() + self.settings.refresh_interval;
        let mut reconciled_at = time::Instant::now();
        let mut was_failing = false;
        loop {
            if time::timeout_at(next_refresh, self.freshness.hinted.notified()).await.is_ok() {
                time::sleep(HINT_DELAY).await;
            }
            let hints = std::mem::take(&mut *self.freshness.hints.lock());
            let began = time::Instant::now();
            if hints.anything {
                // However many hints come, refreshes are at most three times as frequent for them.
                let soon = next_refresh.checked_sub(self.settings.refresh_interval * 2 / 3).unwrap_or(began);
                time::sleep_until(soon).await;
            }
            let result = if hints.anything || began >= next_refresh {
                next_refresh = time::Instant::now() + self.settings.refresh_interval;
                let is_due = reconciled_at.elapsed() >= self.settings.reconcile_interval;
                reconciled_at = if is_due { began } else { reconciled_at };
                self.refresh(if is_due { Refresh::Full } else { Refresh::Incremental }).await
            } else {
                self.read_again(NodeQuery { nodes: hints.nodes.into_iter().collect(), ..NodeQuery::default() }).await
            };
            match &result {
                Err(fault) if !was_failing => tracing::warn!("cannot refresh the fleet, and will keep trying: {fault}"),
                Ok(()) if was_failing => tracing::info!("the fleet is fresh again"),
                _ => {}
            }
            was_failing = result.is_err();
        }
    }

    /// Waits for a full refresh that began after `moment`, sharing it with all who wait.
    pub async fn refresh_after(self: &Arc<Self>, moment: Instant) -> Result<(), Fault> {
        let mut last = self.freshness.last_full.lock().await;
        if let Some(last) = &*last {
            if last.began >= moment {
                return last.result.clone();
            }
            time::sleep_until(last.rest_until).await;
        }
        let began = Instant::now();
        let result = self.refresh(Refresh::Full).await;
        let took = began.elapsed();
        // One slow refresh, such as that which finds a cell hung, is no measure of the next.
        let usual = took.min(last.as_ref().map_or(Duration::ZERO, |last| last.took));
        let rest_until = time::Instant::now() + (usual * REST_FACTOR).min(LONGEST_REST);
        *last = Some(Full { began, took, rest_until, result: result.clone() });
        result
    }

    async fn refresh_now(&self, kind: Refresh) -> Result<(), Fault> {
        let turn = self.freshness.turn.lock().await;
        let began = Instant::now();
        self.apply(self.source.refresh(kind).await?, began);
        *self.freshness.succeeded_at.lock() = Some(began);
        drop(turn);

        // A refresh of the mirror shows when an allocation goes, once it has been seen to be there.
        let nodes = {
            let mut fleet = self.fleet();
            fleet.tidy(Instant::now(), self.settings.claim_timeout);
            fleet.nodes_with_claims(self.source.mirrors_providers(), MOST_RECHECKED)
        };
        if let Err(fault) = self.read_again(NodeQuery { with_claims: nodes.len(), nodes, ..NodeQuery::default() }).await
        {
            tracing::debug!("cannot check the claims in flight: {fault}");
        }
        Ok(())
    }

    async fn read_again(&self, query: NodeQuery) -> Result<(), Fault> {
        if !query.nodes.is_empty() {
            let began = Instant::now();
            self.apply(self.source.read_nodes(&query).await?, began);
        }
        Ok(())
    }
}
