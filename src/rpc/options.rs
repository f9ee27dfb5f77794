//! How to reach the broker, and what its queues look like.

use std::time::Duration;

use rustls::SupportedProtocolVersion;

use super::{Codec, Node};
use crate::tls::TlsOptions;

#[derive(Debug, Clone)]
pub struct BrokerOptions {
    pub nodes: Vec<Node>,
    pub vhost: String,
    pub tls: Option<BrokerTls>,
    pub login_method: LoginMethod,
    /// Silence for this long ends a connection. Zero leaves the choice to the broker.
    pub heartbeat_timeout: Duration,
    /// The longest pause between losing a connection and the first attempt at a new one.
    pub reconnect_delay: Duration,
    pub first_retry: Duration,
    pub longest_retry: Duration,
    /// How long a reply is resent while its queue is missing.
    pub resend_window: Duration,
    /// For what we send. What we receive names its own codec.
    pub compression: Option<Codec>,
    pub control_exchange: String,
    pub queues: QueueOptions,
}

impl BrokerOptions {
    /// Hosts and ports without credentials, for messages.
    pub fn addresses(&self) -> String {
        self.nodes.iter().map(Node::to_string).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Debug, Clone)]
pub struct BrokerTls {
    pub trust: TlsOptions,
    pub versions: Vec<&'static SupportedProtocolVersion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LoginMethod {
    AmqPlain,
    Plain,
    /// The client certificate names the user.
    External,
    RabbitCrDemo,
}

/// These must agree with Python's: RabbitMQ refuses to declare a queue again with other settings.
#[derive(Debug, Clone)]
pub struct QueueOptions {
    pub durable: bool,
    /// Whether to make durable queues on a broker that has no transient ones. Not beside Nova's services, which must
    /// all agree on the kind.
    pub may_become_durable: bool,
    pub auto_delete: bool,
    pub mirrored: bool,
    pub quorum: bool,
    /// Fanout queues are quorum queues too.
    pub transient_quorum: bool,
    pub stream_fanout: bool,
    /// Zero means none, here and in the next four.
    /// -1 turns off the limit that RabbitMQ 4 has by default.
    pub quorum_delivery_limit: i64,
    pub quorum_max_memory_length: u32,
    pub quorum_max_memory_bytes: i64,
    pub transient_ttl_seconds: u32,
    pub prefetch: u16,
    pub cancel_on_failover: bool,
    pub manager: Option<QueueManager>,
}

impl QueueOptions {
    /// How many messages may wait in a process that would like `wanted` to.
    pub fn limit_prefetch(&self, wanted: u16) -> u16 {
        if self.prefetch > 0 { wanted.min(self.prefetch) } else { wanted }
    }
}

/// Gives fanout queues names that a restarted worker finds again.
#[derive(Debug, Clone)]
pub struct QueueManager {
    pub hostname: String,
    pub process_name: String,
}
