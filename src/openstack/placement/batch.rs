//! Puts the claims of different requests into one write while Placement is busy with earlier ones. Placement needs
//! half as long for each consumer when it gets many at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use uuid::Uuid;

/// How many writes may be under way before the next one waits, and collects other claims meanwhile.
const LANES: usize = 2;
/// After this a write goes out anyway. Else `LANES` would limit a large Placement, and hung writes would stop all.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// Larger writes gain little more, and one refusal makes all their requests start again.
const MOST_CONSUMERS: usize = 16;

/// By consumer, what it is to hold.
pub type Bodies = BTreeMap<Uuid, Value>;

/// How a write ended, and whether it carried other requests' claims too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent<T> {
    pub outcome: T,
    pub was_shared: bool,
}

struct Waiting<T> {
    /// `None` once it has gone out.
    bodies: Mutex<Option<Bodies>>,
    sent: watch::Sender<Option<Sent<T>>>,
}

impl<T> Waiting<T> {
    fn join(&self, own: &Bodies) -> Option<watch::Receiver<Option<Sent<T>>>> {
        let mut bodies = self.bodies.lock();
        let has_room = |bodies: &&mut Bodies| {
            bodies.len() + own.len() <= MOST_CONSUMERS && !own.keys().any(|consumer| bodies.contains_key(consumer))
        };
        bodies.as_mut().filter(has_room)?.extend(own.clone());
        Some(self.sent.subscribe())
    }
}

enum Place<T> {
    Joined(watch::Receiver<Option<Sent<T>>>),
    Leading(Arc<Waiting<T>>),
}

pub struct Batcher<T> {
    lanes: Semaphore,
    newest: Mutex<Weak<Waiting<T>>>,
}

impl<T> Default for Batcher<T> {
    fn default() -> Self {
        Self { lanes: Semaphore::new(LANES), newest: Mutex::default() }
    }
}

impl<T: Clone> Batcher<T> {
    /// Joins a write that is waiting, or else makes one with `write`, which is told whether it is shared. `None` if
    /// the request that was to make the write has panicked.
    pub async fn send<F>(&self, own: &Bodies, write: impl FnOnce(Bodies, bool) -> F) -> Option<Sent<T>>
    where
        F: Future<Output = T>,
    {
        let waiting = match self.enter(own) {
            Place::Joined(mut sent) => return sent.wait_for(Option::is_some).await.ok()?.clone(),
            Place::Leading(waiting) => waiting,
        };
        let _lane = timeout(LONGEST_WAIT, self.lanes.acquire()).await;
        let bodies = waiting.bodies.lock().take()?;
        let was_shared = bodies.len() > own.len();
        let sent = Sent { outcome: write(bodies, was_shared).await, was_shared };
        waiting.sent.send_replace(Some(sent.clone()));
        Some(sent)
    }

    /// Under one lock, or two claims that come at the same moment would each start a write.
    fn enter(&self, own: &Bodies) -> Place<T> {
        let mut newest = self.newest.lock();
        if let Some(sent) = newest.upgrade().and_then(|waiting| waiting.join(own)) {
            return Place::Joined(sent);
        }
        let waiting = Arc::new(Waiting { bodies: Mutex::new(Some(own.clone())), sent: watch::Sender::new(None) });
        *newest = Arc::downgrade(&waiting);
        Place::Leading(waiting)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// For each of these consumers, all claimed at once: when its write went out, and with how many consumers.
    async fn writes(consumers: impl IntoIterator<Item = u128>, milliseconds_each: u64) -> Vec<(u128, usize)> {
        let (batcher, start) = (Batcher::default(), Instant::now());
        let claim = async |consumer| {
            let consumer = Uuid::from_u128(consumer);
            let write = async |bodies: Bodies, _| {
                let began = start.elapsed().as_millis();
                sleep(Duration::from_millis(milliseconds_each)).await;
                (began, bodies)
            };
            let sent = batcher.send(&Bodies::from([(consumer, Value::Null)]), write).await.unwrap();
            let (began, bodies) = sent.outcome;
            assert_eq!((bodies.contains_key(&consumer), sent.was_shared), (true, bodies.len() > 1));
            (began, bodies.len())
        };
        join_all(consumers.into_iter().map(claim)).await
    }

    #[tokio::test(start_paused = true)]
    async fn only_claims_that_find_every_lane_taken_wait_and_they_go_together() {
        assert_eq!(writes(0..5, 50).await, [(0, 1), (0, 1), (50, 3), (50, 3), (50, 3)]);
    }

    #[test]
    fn claims_from_several_threads_at_once_have_one_leader() {
        for _ in 0..200 {
            let (batcher, start) = (Batcher::<()>::default(), Barrier::new(4));
            let enter = |consumer| {
                start.wait();
                batcher.enter(&Bodies::from([(Uuid::from_u128(consumer), Value::Null)]))
            };
            let places = thread::scope(|scope| {
                [0, 1, 2, 3].map(|consumer| scope.spawn(move || enter(consumer))).map(|entry| entry.join().unwrap())
            });
            assert_eq!(places.iter().filter(|place| matches!(place, Place::Leading(_))).count(), 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn hung_writes_hold_the_next_up_for_a_moment_only() {
        assert_eq!(writes(0..4, 60_000).await[2..], [(200, 2), (200, 2)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_has_a_bounded_size_and_no_consumer_twice() {
        assert_eq!(writes(0..20, 50).await[17..], [(50, 16), (50, 2), (50, 2)]);
        assert_eq!(writes([0, 1, 2, 2], 50).await[2..], [(50, 1), (50, 1)]);
    }
}
