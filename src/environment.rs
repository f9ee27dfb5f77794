//! Time, chance and threads, which the scheduler takes as an argument so that a simulation replays exactly.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::Timestamp;

pub struct Environment {
    pub clock: Clock,
    /// All of the scheduler's random choices follow from this.
    pub seed: u64,
    /// Whether the fleet's owner is a thread. In a simulation it is a task, since the system schedules threads.
    pub has_fleet_thread: bool,
}

impl Environment {
    pub fn real() -> Self {
        Self { clock: Clock::new(None), seed: fastrand::u64(..), has_fleet_thread: true }
    }

    /// For a runtime with one thread and a paused clock. The date is `start` now, and moves with that clock.
    #[cfg(test)]
    pub fn simulated(seed: u64, start: Timestamp) -> Self {
        Self { clock: Clock::new(Some(start)), seed, has_fleet_thread: false }
    }
}

/// Follows the runtime's clock, which also times every sleep.
pub struct Clock {
    origin: Instant,
    /// The date at `origin`. `None` for the system's date.
    date_at_origin: Option<Timestamp>,
    latest: Mutex<Instant>,
}

impl Clock {
    fn new(date_at_origin: Option<Timestamp>) -> Self {
        let origin = tokio::time::Instant::now().into_std();
        Self { origin, date_at_origin, latest: Mutex::new(origin) }
    }

    /// Never the same twice, so that it tells which of two events came first even while a simulation stands still.
    pub fn now(&self) -> Instant {
        let mut latest = self.latest.lock();
        *latest = tokio::time::Instant::now().into_std().max(*latest + Duration::from_nanos(1));
        *latest
    }

    pub fn since(&self, then: Instant) -> Duration {
        self.now().saturating_duration_since(then)
    }

    pub fn date(&self) -> Timestamp {
        self.date_at_origin.map_or_else(chrono::Utc::now, |date| date + self.since(self.origin))
    }
}
