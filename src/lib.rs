//! A drop-in replacement for nova-scheduler.

mod model;
mod wire;
mod config;
mod retry;
mod tls;
