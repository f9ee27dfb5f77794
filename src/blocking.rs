//! Keeps long computing from holding up the runtime, whose threads serve heartbeats, health checks and the broker.

use tokio::runtime::{Handle, RuntimeFlavor};

use crate::model::Fault;

/// Parsing or writing this much JSON takes about a millisecond.
const LARGE_BYTES: usize = 128 << 10;

/// Runs `work` on a thread of the blocking pool.
pub async fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::Internal(format!("a task failed: {error}")))
}

/// Runs `work`, whose cost follows this many bytes of text. If they are many, the thread's other tasks are first
/// handed to another thread; for the usual few that would cost more than the work.
pub fn if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if_slow(bytes >= LARGE_BYTES, work)
}

pub fn if_slow<T>(is_slow: bool, work: impl FnOnce() -> T) -> T {
    let has_threads = || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_slow && has_threads() { tokio::task::block_in_place(work) } else { work() }
}
