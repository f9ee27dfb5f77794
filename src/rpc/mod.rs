//! oslo.messaging over RabbitMQ. Knows nothing of scheduling.
//!
//! A [`Broker`] keeps one connection alive. A [`Server`], [`Peers`] and a [`Tap`] work on top of it; the [`Notifier`]
//! and the [`Client`] have connections of their own.

mod client;
mod endpoint;
mod link;
mod message;
mod notifier;
mod options;
mod peers;
mod preflight;
mod server;
mod tap;
mod url;

pub use client::{Client, ClientError, Request, Target};
pub use endpoint::{Api, Version};
pub use link::{Agreement, Broker, DURABLE_QUEUES_ADVICE};
#[cfg(feature = "internals")]
pub use message::{Body, decode};
pub use message::{Codec, Context, Failure};
pub use notifier::{Notification, Notifier, NotifierDriver, NotifierOptions};
pub use options::{BrokerOptions, BrokerTls, LoginMethod, QueueManager, QueueOptions};
pub use peers::Peers;
pub use preflight::{Preflight, PreflightError, Purpose, others_disagree, preflight};
pub use server::{Delivery, Handler, Incoming, Rejection, Responder, Server, ServerOptions, Slot};
pub use tap::Tap;
pub use url::{Node, TransportUrl};

/// 32 hex digits, as oslo.messaging makes its identifiers.
fn unique_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}
