//! Lets calls gather into batches while more workers than cores fill a machine. Each worker would otherwise get its
//! calls a few at a time, and spend more CPU on waking up, with cold caches, than on the calls.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cores::{Cores, Times, use_batch_policy};

/// The kernel counts idle time in steps of 10 ms, so a shorter time would tell little.
const MEASURED_FOR: Duration = Duration::from_millis(50);
const SHORTEST: Duration = Duration::from_millis(3);
const LONGEST: Duration = Duration::from_millis(100);
/// A pause that tripled to the end would overshoot, and then swing between too long and too short.
const LARGEST_STEP: Duration = Duration::from_millis(24);
/// The share of the cores that the workers must use. Below it other programs fill the machine, and a pause would only
/// leave them more of it.
const BUSY: f64 = 0.4;
/// While the cores are idle for less than the first share of the time, a pause costs no throughput. Above the second it does.
const FULL: f64 = 0.03;
const IDLE: f64 = 0.08;
/// Above this idle share the load is over, and the next call should not pay for it.
const QUIET: f64 = 0.5;

pub struct Crowding {
    cores: Cores,
    latest: Mutex<Sample>,
}

struct Sample {
    at: Instant,
    /// Is read only while there are more workers than cores.
    times: Option<Times>,
    /// The share of the cores that the workers have lately used.
    busy: Option<f64>,
    pause: Duration,
}

impl Crowding {
    pub fn new(cores: Cores) -> Self {
        Self {
            cores,
            latest: Mutex::new(Sample { at: Instant::now(), times: None, busy: None, pause: Duration::ZERO }),
        }
    }

    /// How long to wait after a batch. `workers` counts those on these cores, with this one.
    pub fn pause(&self, workers: impl FnOnce() -> usize) -> Duration {
        let mut latest = self.latest.lock();
        if latest.at.elapsed() < MEASURED_FOR {
            return latest.pause;
        }
        let (at, workers, cores) = (Instant::now(), workers(), self.cores.count());
        let times = (workers > cores).then(|| self.cores.times()).flatten();
        let shares = times.zip(latest.times).map(|(now, then)| {
            let share = |time: Duration| time.div_duration_f64(at - latest.at) / cores as f64;
            // The broker gives the other workers as many calls as this one.
            let busy = share(now.used.saturating_sub(then.used)) * workers as f64;
            // One measurement may have two batches in it, and the next none.
            (latest.busy.map_or(busy, |before| before.midpoint(busy)), share(now.idle.saturating_sub(then.idle)))
        });
        let pause = shares.map_or(Duration::ZERO, |(busy, idle)| next_pause(latest.pause, busy, idle));
        if pause.is_zero() != latest.pause.is_zero() {
            tracing::debug!(
                workers,
                cores,
                "calls are {} taken in batches",
                if pause.is_zero() { "no longer" } else { "now" }
            );
            use_batch_policy(!pause.is_zero());
        }
        *latest = Sample { at, times, busy: shares.filter(|(_, idle)| *idle <= QUIET).map(|(busy, _)| busy), pause };
        pause
    }
}

/// `busy` and `idle` are the shares of the cores that the workers, and that nobody, used.
fn next_pause(pause: Duration, busy: f64, idle: f64) -> Duration {
    if busy < BUSY || idle > IDLE {
        let shorter = pause.mul_f64(if busy < BUSY { 0.5 } else { (1.0 - 2.0 * idle).max(0.5) });
        Some(shorter).filter(|pause| *pause >= SHORTEST && idle <= QUIET).unwrap_or_default()
    } else if idle < FULL {
        (pause.max(SHORTEST) * 3).min(pause + LARGEST_STEP).min(LONGEST)
    } else {
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_grows_only_while_the_workers_fill_the_cores() {
        let pauses = |from, (busy, idle)| {
            let all = std::iter::successors(Some(Duration::from_millis(from)), |it| Some(next_pause(*it, busy, idle)));
            all.skip(1).take(6).map(|pause| pause.as_millis()).collect::<Vec<_>>()
        };
        let (full, nearly_full, with_some_room, with_much_room, of_others, quiet) =
            ((0.7, 0.0), (0.7, 0.05), (0.7, 0.125), (0.5, 0.4), (0.3, 0.0), (0.0, 0.9));
        assert_eq!(pauses(0, full), [9, 27, 51, 75, 99, 100]);
        assert_eq!(pauses(27, nearly_full), [27; 6]);
        assert_eq!(pauses(96, with_some_room), [72, 54, 40, 30, 22, 17]);
        assert_eq!(pauses(100, with_much_room), [50, 25, 12, 6, 3, 0]);
        assert_eq!(pauses(100, of_others), [50, 25, 12, 6, 3, 0]);
        assert_eq!(pauses(100, quiet), [0; 6]);
    }
}
