//! Message formats, to and from the model.

pub mod cast;
pub mod failure;
#[cfg(test)]
mod fixtures;
pub mod notification;
pub mod numa;
pub mod object;
pub mod pci;
mod placement_query;
pub mod plain;
pub mod read;
pub mod select;

/// The RPC topic of Nova's scheduler.
pub const TOPIC: &str = "scheduler";
