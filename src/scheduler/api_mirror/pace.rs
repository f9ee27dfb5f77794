//! Repeats a read as often as its cost allows.

use std::time::{Duration, Instant};

use crate::environment::Clock;
use crate::model::Fault;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Pace {
    /// The pause after a read, as a multiple of the time that one takes.
    factor: u32,
    /// When the last read ended, and how long it took.
    last: Option<(Instant, Duration)>,
    pause: Duration,
}

impl Pace {
    pub fn new(factor: u32) -> Self {
        Self { factor, last: None, pause: Duration::ZERO }
    }

    /// Gives the default if it is too early. A read that fails counts for nothing, so it is soon tried again.
    pub async fn if_due<T: Default>(
        &mut self,
        clock: &Clock,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if self.last.is_some_and(|(ended, _)| clock.since(ended) < self.pause) {
            return Ok(T::default());
        }
        let began = clock.now();
        let output = read.await?;
        let took = clock.since(began);
        // One read that was slow by chance says little about the next.
        let usual = self.last.map_or(Duration::ZERO, |(_, before)| took.min(before));
        (self.last, self.pause) = (Some((clock.now(), took)), (usual * self.factor).min(LONGEST_PAUSE));
        Ok(output)
    }
}
