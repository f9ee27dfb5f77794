//! What the operator sees of a running worker.

pub mod logging;
mod audit;
pub mod http;
mod observer;

pub use self::observer::Observer;
