//! Runs single parts of novasched for the Python tests, through `novasched-driver`, and for the replays.

pub mod candidates;
pub mod conf;
pub mod contract;
#[cfg(feature = "internals")]
pub mod echo;
pub mod fitting;
#[cfg(feature = "internals")]
pub mod rpc;
pub mod translation;
