//! What several filters have in common.

pub mod attributes;
pub mod by_class;
pub mod by_platform;
pub mod ceiling;
pub mod faulty;
pub mod hints;
pub mod host_set;
pub mod requirement;
