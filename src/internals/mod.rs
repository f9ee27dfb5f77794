//! Doors for this repository's benchmarks, fuzzers and oracles. Not a stable interface.

pub mod candidates;
pub mod conf;
pub mod engine;
pub mod fitting;
pub mod parsers;
pub mod rpc;
pub mod translation;
