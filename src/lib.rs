//! A drop-in replacement for nova-scheduler.

mod model;
mod wire;
