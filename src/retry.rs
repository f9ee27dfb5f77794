//! Pauses between attempts. The only user of the `backoff` crate, so that replacing it is a change to one file.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};
use fastrand::Rng;

/// Workers that failed together must not all come back together.
const JITTER: f64 = 0.25;

/// An endless series of jittered pauses that double from `first` up to `longest`.
#[derive(Debug)]
pub struct Backoff {
    series: ExponentialBackoff,
    /// The jitter is drawn here, since the crate's own cannot be seeded.
    rng: Rng,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        Self::seeded(first, longest, Rng::new())
    }

    pub fn seeded(first: Duration, longest: Duration, rng: Rng) -> Self {
        let series = ExponentialBackoffBuilder::new()
            .with_initial_interval(first.min(longest))
            .with_max_interval(longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        Self { series, rng }
    }

    pub fn next_delay(&mut self) -> Duration {
        let longest = self.series.max_interval;
        let jitter = 1.0 + JITTER * (2.0 * self.rng.f64() - 1.0);
        self.series.next_backoff().map_or(longest, |delay| delay.mul_f64(jitter).min(longest))
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Starts again from the first pause.
    pub fn reset(&mut self) {
        self.series.reset();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
        for _ in 0..2 {
            for step in 0..100 {
                let nominal = 2f64.powi(step).min(30.0);
                let delay = backoff.next_delay().as_secs_f64();
                assert!(delay >= nominal * 0.749 && delay <= (nominal * 1.251).min(30.0), "step {step}: {delay}");
            }
            backoff.reset();
        }
    }
}
