//! What this repository's benchmark and fuzzers call. Not a stable interface.

pub mod engine;
pub mod parsers;

// Temporary: these two belong in lib.rs, where `cargo test` reaches them without the feature.
#[path = "../../tests/driver/mod.rs"]
pub mod driver;
#[cfg(test)]
#[path = "../../tests/parity/replay/mod.rs"]
mod parity;
