//! Fills the fleet's providers from Placement's API and keeps them fresh, for a source that does not mirror them.
//!
//! All of this bears only on the ranking. A request reads its own hosts' trees, and asks Placement before it is refused.

mod pace;
mod stale;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::sleep;
use uuid::Uuid;

use self::pace::Pace;
use self::stale::Suspects;
use super::{Depth, Scheduler, TreeQuery};
use crate::engine::Expressions;
use crate::fleet::Fleet;
use crate::model::{Caller, CandidateQuery, Fault, FleetUpdate};
use crate::retry::Backoff;

/// A worker leaves most of Placement to the cloud's users, and to its own requests.
pub const TREES_AT_ONCE: usize = 2;
/// The fleet takes trees in after this many, so that a failure loses little.
const CHUNK: usize = 32;
/// The pause after each of the periodic reads, as a multiple of the time that it took. Together they keep Placement
/// busy for about a thirtieth of the time, however large the cloud is.
const LISTING_PAUSE: u32 = 64;
const SURVEY_PAUSE: u32 = 128;
const SWEEP_PAUSE: u32 = 128;

/// When each of the periodic reads is due, and what they remember.
struct Rota {
    listing: Pace,
    survey: Pace,
    sweep: Pace,
    last_swept: Uuid,
    suspects: Suspects,
}

#[derive(Default)]
pub(super) struct ApiMirror {
    is_filled: AtomicBool,
    filling: Mutex<()>,
}

impl Scheduler {
    /// Whether requests are decided on providers that were read through the API.
    pub(super) fn has_api_mirror(&self) -> bool {
        self.api_mirror.is_filled.load(Relaxed) && !self.settings.always_ask_placement
    }

    /// Sees to it that the fleet has the providers. `progress` hears how many trees of how many have been read.
    pub async fn fill_mirror(self: &Arc<Self>, at_once: usize, progress: impl Fn(usize, usize)) -> Result<(), Fault> {
        let ApiMirror { is_filled, filling } = &self.api_mirror;
        let _turn = filling.lock().await;
        if !self.source.mirrors_providers() && !is_filled.load(Relaxed) {
            let missing = self.list_changes().await?;
            self.read_trees(missing, at_once, progress).await?;
            is_filled.store(true, Relaxed);
        }
        Ok(())
    }

    /// False in ask mode until the mirror is filled.
    pub fn has_providers(&self) -> bool {
        self.source.mirrors_providers() || self.api_mirror.is_filled.load(Relaxed)
    }

    /// Waits until the fleet has what these rules read. Without its provider, they would reject a host wrongly.
    pub async fn prepare_for(&self, expressions: &Expressions) {
        if expressions.reads_placement && !self.has_providers() {
            tracing::info!("a rule reads traits or inventories, so it waits for the mirror to fill");
            while !self.has_providers() {
                sleep(Duration::from_millis(50)).await;
            }
        }
    }

    /// Makes the periodic reads now, but for the sweep.
    pub async fn reconcile_mirror(self: &Arc<Self>) -> Result<(), Fault> {
        if self.api_mirror.is_filled.load(Relaxed) { self.follow(&mut self.rota()).await } else { Ok(()) }
    }

    pub(super) async fn keep_mirror(self: &Arc<Self>) {
        if self.source.mirrors_providers() || self.settings.always_ask_placement {
            return;
        }
        let (began, mut pauses) = (self.clock.now(), Backoff::new(Duration::from_secs(1), Duration::from_secs(60)));
        while let Err(fault) = self.fill_mirror(TREES_AT_ONCE, |_, _| {}).await {
            tracing::warn!("cannot fill the mirror yet, so every call still asks Placement: {fault}");
            pauses.wait().await;
        }
        tracing::info!(seconds = self.clock.since(began).as_secs(), "the mirror is filled");
        // An old cloud has thousands. The first survey finds those whose allocations went while the mirror filled.
        let suspects = Suspects::already_read(self.with_fleet(stale::with_strangers).await);
        let (mut rota, mut was_failing) = (Rota { suspects, ..self.rota() }, false);
        loop {
            sleep(self.settings.refresh_interval).await;
            let result = self.follow(&mut rota).await.and(self.sweep(&mut rota).await);
            match &result {
                Err(fault) if !was_failing => {
                    tracing::warn!("cannot refresh the mirror, and will keep trying: {fault}")
                }
                Ok(()) if was_failing => tracing::info!("the mirror is fresh again"),
                _ => {}
            }
            was_failing = result.is_err();
        }
    }

    fn rota(&self) -> Rota {
        // Workers begin their sweeps at different trees, and so does one that is often restarted.
        let last_swept = Uuid::from_u128(self.fork_rng().u128(..));
        let [listing, survey, sweep] = [LISTING_PAUSE, SURVEY_PAUSE, SWEEP_PAUSE].map(Pace::new);
        Rota { listing, survey, sweep, last_swept, suspects: Suspects::default() }
    }

    async fn follow(self: &Arc<Self>, rota: &mut Rota) -> Result<(), Fault> {
        let changed = rota.listing.if_due(&self.clock, self.list_changes()).await?;
        self.read_trees(changed, 1, |_, _| {}).await?;

        let found = self.with_fleet(stale::with_strangers).await;
        self.read_trees(rota.suspects.due(found), 1, |_, _| {}).await?;

        let differing = rota.survey.if_due(&self.clock, self.survey()).await?;
        self.read_trees(differing, 1, |_, _| {}).await
    }

    /// Reads the next tree whole, for the few changes that show in no other way.
    async fn sweep(self: &Arc<Self>, Rota { sweep, last_swept, .. }: &mut Rota) -> Result<(), Fault> {
        let read = async {
            let last = *last_swept;
            let Some(next) = self.with_fleet(move |fleet| stale::next_after(fleet, last)).await else { return Ok(()) };
            *last_swept = next.root();
            self.read_trees(vec![next], 1, |_, _| {}).await
        };
        sweep.if_due(&self.clock, read).await
    }

    /// Removes the trees that Placement no longer lists, and gives those that are new or whose generations have moved.
    async fn list_changes(self: &Arc<Self>) -> Result<Vec<TreeQuery>, Fault> {
        let (began, scheduler) = (self.clock.now(), self.clone());
        let listed = self.source.list_trees(None).await?;
        let compare = move |fleet: &mut Fleet| {
            let trees = stale::unlisted(fleet, &listed).into_iter().map(|root| (root, None)).collect();
            scheduler.apply(fleet, FleetUpdate { trees, ..FleetUpdate::default() }, began);
            stale::moved(fleet, listed)
        };
        Ok(self.fleet.run(compare).await)
    }

    /// Deleting an allocation moves no generation. But an answer with candidates tells what is free in all their
    /// trees, and nearly every node has a candidate for one MiB. Sharing providers have none, so they are always read.
    async fn survey(&self) -> Result<Vec<TreeQuery>, Fault> {
        let answer = self.source.ask(&CandidateQuery::of([("MEMORY_MB".into(), 1)].into()), &Caller::default()).await?;
        let free = answer.free;
        let compare = move |fleet: &Fleet| {
            let sharing = fleet.providers().reported().filter(|tree| tree.providers.iter().any(|it| it.is_sharing()));
            let sharing = sharing.map(|tree| TreeQuery { known: tree.clone(), depth: Depth::Usage });
            sharing.chain(stale::with_other_room(fleet, &free)).collect()
        };
        Ok(self.with_fleet(compare).await)
    }

    async fn read_trees(
        self: &Arc<Self>,
        queries: Vec<TreeQuery>,
        at_once: usize,
        progress: impl Fn(usize, usize),
    ) -> Result<(), Fault> {
        for (number, chunk) in queries.chunks(CHUNK).enumerate() {
            progress(number * CHUNK, queries.len());
            let began = self.clock.now();
            let trees = self.source.read_trees(chunk, at_once).await?;
            self.take_in(FleetUpdate { trees, ..FleetUpdate::default() }, began).await;
        }
        Ok(())
    }
}
