//! Lets callers share a read without any of them getting an answer from before it asked.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::cache::TtlCache;

/// Forgetting a read costs only a chance to share it.
const LIFE: Duration = Duration::from_secs(600);

/// When the last read of a key began, and what it gave. Locked while the next is made.
type Last<V> = Arc<Mutex<Option<(Instant, V)>>>;

pub struct SharedReads<K, V>(TtlCache<K, Last<V>>);

impl<K: Hash + Eq, V> Default for SharedReads<K, V> {
    fn default() -> Self {
        Self(TtlCache::new(LIFE))
    }
}

impl<K: Hash + Eq, V: Clone> SharedReads<K, V> {
    /// What a read that began after `moment` gave: someone else's, or else `read`. Waits for two reads at most.
    pub async fn begun_after(&self, moment: Instant, key: K, read: impl Future<Output = V>) -> V {
        let last = self.0.get(&key).unwrap_or_default();
        self.0.put(key, last.clone());
        let mut last = last.lock().await;
        if let Some((_, value)) = last.as_ref().filter(|(began, _)| *began > moment) {
            return value.clone();
        }
        last.insert((Instant::now(), read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_read_share_the_next() {
        let (reads, start) = (SharedReads::default(), Instant::now());
        let ask = async |(key, at)| {
            sleep(Duration::from_millis(at)).await;
            let read = async {
                let began = start.elapsed().as_millis();
                sleep(Duration::from_millis(100)).await;
                began
            };
            reads.begun_after(Instant::now(), key, read).await
        };
        let askers = [("a", 0), ("a", 10), ("a", 20), ("b", 30), ("a", 150), ("a", 900)];
        assert_eq!(join_all(askers.map(ask)).await, [0, 100, 100, 30, 200, 900]);
    }
}
