//! A drop-in replacement for nova-scheduler.

mod backend;
mod blocking;
mod catalog;
mod cli;
mod config;
mod database;
mod engine;
mod environment;
mod fleet;
mod handover;
mod history;
mod model;
mod observe;
mod openstack;
mod plugins;
mod retry;
mod rpc;
mod scheduler;
mod single_flight;
mod standalone;
mod tls;
mod tools;
mod wire;
mod worker;

pub use cli::run;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

// These tests need private modules, so they are compiled as part of the library.
#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
#[path = "../tests/driver/mod.rs"]
pub mod driver;
#[cfg(test)]
#[path = "../tests/parity/replay/mod.rs"]
mod parity;
