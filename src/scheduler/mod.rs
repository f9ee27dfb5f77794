//! One request's life: decide, verify, claim, and undo.

mod ports;

pub use ports::{ClaimError, Depth, Ledger, Receipt, Scope, Source, Written};
