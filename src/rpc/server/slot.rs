//! Limits how many requests run at once, so that overload stays in the broker.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::custody::Custody;

/// Requests that are only waiting may take this much memory in all. Further ones keep their slots.
const WAITING_BYTES: usize = 64 << 20;
/// What a small request counts for, which lets 1,024 wait.
const LEAST_BYTES: usize = 64 << 10;

/// The slots of one queue.
#[derive(Clone)]
pub(super) struct Slots {
    running: Arc<Semaphore>,
    /// A permit is a byte.
    waiting: Arc<Semaphore>,
}

impl Slots {
    pub fn new(count: usize) -> Self {
        Self { running: Arc::new(Semaphore::new(count)), waiting: Arc::new(Semaphore::new(WAITING_BYTES)) }
    }

    pub async fn acquire(&self) -> OwnedSemaphorePermit {
        self.running.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub fn free(&self) -> usize {
        self.running.available_permits()
    }

    pub fn slot(&self, permit: OwnedSemaphorePermit, bytes: usize, custody: Custody) -> Slot {
        Slot { slots: self.clone(), permit: Arc::new(Mutex::new(permit)), bytes, custody: Arc::new(custody) }
    }
}

/// A request's share of the server. It holds one permit at a time: for running or for waiting, then for sending, then
/// perhaps for resending. The message is acknowledged when the last clone is dropped.
#[derive(Clone)]
pub struct Slot {
    slots: Slots,
    permit: Arc<Mutex<OwnedSemaphorePermit>>,
    /// The size of the request's message.
    bytes: usize,
    custody: Arc<Custody>,
}

impl Slot {
    pub fn custody(&self) -> &Custody {
        &self.custody
    }

    /// Lets another request run while this one waits, with `more_bytes` in memory besides its message. Returns false,
    /// and keeps the slot, if those that wait already leave no room for that.
    pub fn pause(&self, more_bytes: usize) -> bool {
        let bytes = self.bytes.saturating_add(more_bytes).clamp(LEAST_BYTES, WAITING_BYTES) as u32;
        self.slots.waiting.clone().try_acquire_many_owned(bytes).map(|permit| self.exchange_for(permit)).is_ok()
    }

    /// Waits until the request may run again.
    pub async fn resume(&self) {
        let is_running = Arc::ptr_eq(self.permit.lock().semaphore(), &self.slots.running);
        if !is_running {
            self.exchange_for(self.slots.acquire().await);
        }
    }

    pub(super) fn exchange_for(&self, permit: OwnedSemaphorePermit) {
        *self.permit.lock() = permit;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use lapin::BasicProperties;
    use tokio::time::Instant;
    use tokio_util::task::TaskTracker;

    use super::*;

    fn take(slots: &Slots, bytes: usize) -> Option<Slot> {
        let custody = Custody::new(&BasicProperties::default(), Instant::now(), false, &TaskTracker::new());
        Some(slots.slot(slots.acquire().now_or_never()?, bytes, custody))
    }

    #[test]
    fn a_waiting_request_lets_another_run_and_resumes_after_it() {
        let slots = Slots::new(1);
        let first = take(&slots, 0).unwrap();
        assert!(take(&slots, 0).is_none());
        assert!(first.pause(0));
        let second = take(&slots, 0).unwrap();
        assert!(first.resume().now_or_never().is_none());
        drop(second);
        assert!(first.resume().now_or_never().is_some() && take(&slots, 0).is_none());
    }

    #[test]
    fn only_so_many_wait_and_the_next_keeps_its_slot() {
        for (bytes, more_bytes, most) in [(0, 0, 1024), (8 << 20, 0, 8), (1 << 20, 15 << 20, 4)] {
            let slots = Slots::new(1);
            let taken: Vec<Slot> =
                std::iter::from_fn(|| take(&slots, bytes)).inspect(|slot| _ = slot.pause(more_bytes)).collect();
            assert_eq!(taken.len(), most + 1);
            assert!(taken[most].resume().now_or_never().is_some());
        }
    }
}
