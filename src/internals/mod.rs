//! Doors for this repository's benchmarks, fuzzers and oracles. Not a stable interface.

pub mod conf;
pub mod rpc;
pub mod candidates;
pub mod fitting;
pub mod translation;
pub mod engine;
