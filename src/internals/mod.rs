//! What this repository's benchmark and fuzzers call. Not a stable interface.

pub mod churn;
pub mod engine;
pub mod parsers;
