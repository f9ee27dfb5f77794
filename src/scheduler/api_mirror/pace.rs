//! Repeats a read as often as its cost allows.

use std::time::{Duration, Instant};

use crate::environment::Clock;
use crate::model::Fault;

const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A failure may have cost Placement as much as a success, but an outage should not be followed by a long silence.
const FAILURE_FACTOR: u32 = 10;

pub struct Pace {
    /// The pause after a read, as a multiple of the time that one takes.
    factor: u32,
    last: Option<Read>,
}

struct Read {
    next_not_before: Instant,
    took: Duration,
    fault: Option<Fault>,
}

impl Pace {
    pub fn new(factor: u32) -> Self {
        Self { factor, last: None }
    }

    /// If it is too early, gives the last read's fault or else the default.
    pub async fn if_due<T: Default>(
        &mut self,
        clock: &Clock,
        read: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let began = clock.now();
        if let Some(last) = self.last.as_ref().filter(|last| began < last.next_not_before) {
            return last.fault.clone().map_or_else(|| Ok(T::default()), Err);
        }
        let output = read.await;
        let took = clock.since(began);
        // One read that was slow by chance says little about the next.
        let usual = self.last.as_ref().map_or(Duration::ZERO, |last| took.min(last.took));
        let pause = usual * if output.is_ok() { self.factor } else { FAILURE_FACTOR };
        let next_not_before = clock.now() + pause.min(LONGEST_PAUSE);
        self.last = Some(Read { next_not_before, took, fault: output.as_ref().err().cloned() });
        output
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::environment::Environment;
    use crate::model::Timestamp;

    #[tokio::test(start_paused = true)]
    async fn a_read_that_keeps_failing_slowly_is_paced_and_stays_a_failure_meanwhile() {
        let (clock, mut pace, mut reads) = (Environment::simulated(0, Timestamp::UNIX_EPOCH).clock, Pace::new(64), 0);
        for _ in 0..50 {
            let read = async {
                reads += 1;
                sleep(Duration::from_secs(3)).await;
                Err::<(), _>(Fault::Unavailable("504".into()))
            };
            assert!(pace.if_due(&clock, read).await.is_err());
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(reads, 3);
    }
}
