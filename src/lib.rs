//! A drop-in replacement for nova-scheduler.

mod engine;
mod fleet;
mod model;
mod scheduler;
mod wire;
mod config;
mod retry;
mod tls;
