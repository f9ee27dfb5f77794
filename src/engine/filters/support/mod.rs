//! What several filters have in common.

pub mod attributes;
pub mod by_platform;
pub mod host_set;
pub mod requirement;
