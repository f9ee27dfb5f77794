//! A drop-in replacement for nova-scheduler.

mod backend;
mod blocking;
mod catalog;
mod cli;
mod config;
mod engine;
mod environment;
mod fleet;
mod model;
mod observe;
mod openstack;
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
