//! Lets callers that need the same thing at the same time share one read of it.

use tokio::sync::Mutex;

/// The result of the last read. It is locked during the next, so callers queue here, and most of them then find that
/// the read which they waited for serves them too.
pub struct SingleFlight<V>(Mutex<Option<V>>);

impl<V> Default for SingleFlight<V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<V: Clone> SingleFlight<V> {
    /// The last result if it `will_do`, and else that of `read`, which is given the last one. If the caller is
    /// dropped during its read, the next in the queue reads instead.
    pub async fn share<F>(&self, will_do: impl FnOnce(&V) -> bool, read: impl FnOnce(Option<V>) -> F) -> V
    where
        F: Future<Output = V>,
    {
        let mut last = self.0.lock().await;
        if let Some(value) = last.as_ref().filter(|value| will_do(value)) {
            return value.clone();
        }
        let value = read(last.clone()).await;
        last.insert(value).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_that_arrive_during_a_read_share_the_next() {
        let (flight, start) = (SingleFlight::default(), Instant::now());
        let ask = async |at: u64| {
            sleep(Duration::from_millis(at)).await;
            let read = |_| async {
                let began = start.elapsed().as_millis() as u64;
                sleep(Duration::from_millis(100)).await;
                began
            };
            flight.share(|&began| began > at, read).await
        };
        assert_eq!(join_all([0, 10, 20, 150, 900].map(ask)).await, [0, 100, 100, 200, 900]);
    }
}
