//! Notices that other workers keep taking the room that this one has chosen.

use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::engine::Scatter;

const FIRST_WIDTH: usize = 8;
const WIDEST: usize = 256;
/// Claims that were decided together are refused together, and count as one conflict.
const ONE_CONFLICT: Duration = Duration::from_millis(5);
/// After this long without a conflict, the best host is chosen again.
const CALM: Duration = Duration::from_secs(1);

/// The latest conflict, and what came of it.
#[derive(Default)]
pub(super) struct Contention(Mutex<Option<(Instant, Scatter)>>);

impl Contention {
    pub fn note_conflict(&self, now: Instant, rng: &Rng) {
        let mut latest = self.0.lock();
        let width = match *latest {
            Some((at, _)) if now < at + ONE_CONFLICT => return,
            Some((at, scatter)) if now < at + CALM => (2 * scatter.width).min(WIDEST),
            _ => FIRST_WIDTH,
        };
        *latest = Some((now, Scatter { width, seed: rng.get_seed() }));
    }

    pub fn scatter(&self, now: Instant) -> Option<Scatter> {
        self.0.lock().filter(|(at, _)| now < *at + CALM).map(|(_, scatter)| scatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_widens_while_conflicts_go_on_and_is_the_best_host_again_after_them() {
        let (contention, start, rng) = (Contention::default(), Instant::now(), Rng::with_seed(1));
        let at = |milliseconds| start + Duration::from_millis(milliseconds);
        let width_after = |milliseconds| {
            contention.note_conflict(at(milliseconds), &rng);
            contention.scatter(at(milliseconds)).unwrap().width
        };
        assert_eq!([0, 1, 10, 20, 30, 40, 50, 60, 2000].map(width_after), [8, 8, 16, 32, 64, 128, 256, 256, 8]);
        assert_eq!(contention.scatter(at(3000)), None);
    }
}
