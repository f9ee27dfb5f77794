//! Answers to the operator's questions. Everything here works on copies of the fleet, and writes nothing anywhere.

mod capacity;
pub mod check;
mod explain;
#[cfg(test)]
mod fixtures;
mod inquiry;
mod probe_providers;
pub mod shadow;
mod snapshot;

pub use self::capacity::{Capacity, Limit, Portion, capacity};
pub use self::explain::{Explanation, HostAccount, Outlook, explain};
pub use self::inquiry::Inquiry;
pub use self::snapshot::snapshot;
use crate::model::Fault;

/// Keeps long computing off the threads that serve requests.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Fault::Internal(format!("a task failed: {error}")))
}
