//! What the operator sees of a running worker.

pub mod logging;
