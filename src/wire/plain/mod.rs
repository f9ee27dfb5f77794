//! Plain JSON messages, for AMQP clients that know nothing of Nova. `config/messages.schema.json` describes them.

mod message;
mod reply;

#[cfg(test)]
pub use self::message::OTHER_ACTIONS;
pub use self::message::*;
pub use self::reply::*;
