//! A drop-in replacement for nova-scheduler.
