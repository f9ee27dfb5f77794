//! What the operator sees of a running worker.

mod audit;
mod free_capacity;
pub mod http;
pub mod logging;
mod metrics;
mod observer;
mod recent;

pub use self::observer::{Observer, Running};
