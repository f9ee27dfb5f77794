//! Nova's API and cell databases.

pub mod aggregates;
mod catalog;
pub mod cell_sync;
pub mod cells;
pub mod hosts;
pub mod members;
pub mod nodes;
pub mod service;
mod services;
pub mod versions;

/// SQL for a live migration row that has not ended.
const UNFINISHED_MIGRATION: &str =
    "m.deleted = 0 AND m.status NOT IN ('confirmed', 'reverted', 'error', 'failed', 'completed', 'cancelled', 'done')";
