//! Keeps a crowd of requests from all calling a service at the same moment.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

pub(super) struct Lanes {
    free: Semaphore,
    /// Work that takes longer goes on, but gives its lane to the next. So slow work cannot hold up the rest for long.
    longest_turn: Duration,
}

impl Lanes {
    pub fn new(count: usize, longest_turn: Duration) -> Self {
        Self { free: Semaphore::new(count), longest_turn }
    }

    pub fn are_taken(&self) -> bool {
        self.free.available_permits() == 0
    }

    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        let lane = self.free.acquire().await;
        let in_time = timeout(self.longest_turn, &mut work).await;
        drop(lane);
        match in_time {
            Ok(output) => output,
            Err(_) => work.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_takes_turns_and_slow_work_gives_way() {
        let (lanes, start) = (Lanes::new(1, Duration::from_millis(100)), Instant::now());
        let work = async |milliseconds| {
            sleep(Duration::from_millis(milliseconds)).await;
            start.elapsed().as_millis()
        };
        assert_eq!(join_all([10, 10, 5000, 10].map(|it| lanes.run(work(it)))).await, [10, 20, 5020, 130]);
    }
}
