//! A drop-in replacement for nova-scheduler.

mod observe;
mod rpc;
mod config;
mod engine;
mod fleet;
mod model;
mod openstack;
mod retry;
mod scheduler;
mod standalone;
mod tls;
mod wire;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
