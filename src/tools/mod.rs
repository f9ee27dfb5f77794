//! Answers to the operator's questions. Everything here works on copies of the fleet, and only `plan::apply` writes.

mod capacity;
pub mod check;
mod emptied;
mod explain;
#[cfg(test)]
mod fixtures;
mod inquiry;
pub mod leaks;
mod mappings;
pub mod plan;
pub mod shadow;
pub mod simulate;
mod snapshot;

use std::fmt::Display;

pub use self::capacity::{Capacity, Limit, Portion, capacity};
pub use self::explain::{Explanation, HostAccount, Outlook, explain};
pub use self::inquiry::{Inquiry, Question};
pub use self::snapshot::snapshot;

const MOST_NAMED: usize = 3;
/// Aggregate metadata that Nova once obeyed, and that operators still set.
const IGNORED_RATIOS: [&str; 3] = ["cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio"];

/// The first few, and how many more there are.
fn some_of(names: &[impl Display]) -> String {
    let named: Vec<_> = names.iter().take(MOST_NAMED).map(ToString::to_string).collect();
    let more = if names.len() > MOST_NAMED { format!(" and {} more", names.len() - MOST_NAMED) } else { String::new() };
    named.join(", ") + &more
}
