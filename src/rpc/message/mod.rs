//! oslo.messaging's message formats. No I/O.

mod context;
mod envelope;
mod failure;
mod properties;
mod request;
#[cfg(test)]
mod tests;

pub use context::Context;
pub use envelope::{Codec, LARGEST_MESSAGE, Packet, inflate, reply};
pub use failure::Failure;
pub use properties::{for_retry, lost_deliveries, time_left};
pub use request::{Body, Decoded, Malformed, ReplyAddress, decode, find_address};
