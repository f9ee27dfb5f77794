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
