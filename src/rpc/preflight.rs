//! Tries what a worker does with the broker, and takes no message.

use std::sync::Arc;

use lapin::types::ShortString;

use super::link::{Agreement, Connector, Exchange, LinkError, Published, Queue, Rehearsal, Session};
use super::message::Packet;
use super::server::RetryQueues;
use super::{BrokerOptions, ServerOptions, unique_id};

/// What a connection is to be used for.
pub enum Purpose<'a> {
    Serve { server: &'a ServerOptions, with_peers: bool },
    Notify { topics: &'a [String] },
}

#[derive(Debug, Default)]
pub struct Preflight {
    /// The nodes of the cluster that cannot be used, each with the cause.
    pub failed_nodes: Vec<String>,
    /// How many consumers the topic's shared queue has; `None` if there is no such queue.
    pub consumers: Option<u32>,
    pub errors: Vec<PreflightError>,
    /// Why the workers cannot tell each other of their claims. They serve all the same.
    pub peers_error: Option<String>,
    /// Why the calls of a worker that is killed would be lost.
    pub retry_errors: Vec<PreflightError>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum PreflightError {
    /// A certificate or key cannot be loaded.
    Tls(String),
    /// No node can be used.
    Connection(String),
    Permission(String),
    /// A queue or an exchange exists, and is not of the configured kind.
    Mismatch(String),
    /// The broker will not have such a queue, or one more.
    Refusal(String),
}

impl From<LinkError> for PreflightError {
    fn from(error: LinkError) -> Self {
        match error.to_string() {
            text if error.is_denial() => Self::Permission(text),
            text if error.is_mismatch() || error.is_locked() => Self::Mismatch(text),
            text => Self::Refusal(text),
        }
    }
}

pub async fn preflight(options: &BrokerOptions, purpose: Purpose<'_>) -> Preflight {
    let (mut sessions, mut found) = (Vec::new(), Preflight::default());
    for node in &options.nodes {
        let alone = Arc::new(BrokerOptions { nodes: vec![node.clone()], ..options.clone() });
        let mut connector = match Connector::new(alone, "check") {
            Ok(connector) => connector,
            Err(error) => return Preflight { errors: vec![PreflightError::Tls(error.to_string())], ..found },
        };
        match connector.connect().await {
            Ok(mut session) => {
                // A worker would fall back to durable queues, so the broker need not allow any others.
                session.makes_queues_durable = options.queues.may_become_durable;
                sessions.push(session);
            }
            Err(error) => found.failed_nodes.push(error.to_string()),
        }
    }
    match sessions.first() {
        Some(session) => found.rehearse(session, options, purpose).await,
        None => found.errors.push(PreflightError::Connection(std::mem::take(&mut found.failed_nodes).join("; "))),
    }
    for session in &sessions {
        session.close().await;
    }
    found
}

/// Whether workers with another value serve the topic. A broker that cannot be asked is for [`preflight`] to report.
pub async fn others_disagree(options: &BrokerOptions, topic: &str, agreement: &Agreement) -> bool {
    let (Ok(mut connector), Ok(queue)) =
        (Connector::new(Arc::new(options.clone()), "check"), ShortString::try_new(topic))
    else {
        return false;
    };
    let Ok(session) = connector.connect().await else { return false };
    let disagree = matches!(session.consumers(queue).await, Ok(Some(1..))) && agreement.is_contradicted(&session).await;
    session.close().await;
    disagree
}

impl Preflight {
    async fn rehearse(&mut self, session: &Session, options: &BrokerOptions, purpose: Purpose<'_>) {
        match purpose {
            Purpose::Serve { server: ServerOptions { topic, host, .. }, with_peers } => {
                let mut rehearsal = Rehearsal::new(session, format!("{topic}.novasched-check-"));
                let own = Queue::topic(options, &format!("{topic}.{host}"));
                for queue in [Queue::topic(options, topic), own, Queue::fanout(options, topic)] {
                    self.note(session, rehearsal.consume(&queue).await);
                }
                let RetryQueues { first, later, workers } = RetryQueues::new(options, topic);
                for queue in [first, later, workers] {
                    if session.is_alive() {
                        self.retry_errors.extend(rehearsal.consume(&queue).await.err().map(PreflightError::from));
                    }
                }
                if with_peers && self.errors.is_empty() {
                    let queue = Queue::private("peer", Exchange::peers(options, topic), "");
                    self.peers_error = rehearsal.consume(&queue).await.err().map(|error| error.to_string());
                }
                rehearsal.end().await;
                let consumers = async { session.consumers(ShortString::try_new(topic)?).await };
                self.consumers = self.note(session, consumers.await).flatten();
                // Last, since a broker in alarm answers nothing more once we have published.
                self.note(session, reply(session).await);
            }
            Purpose::Notify { topics } => {
                for topic in topics {
                    let mut rehearsal = Rehearsal::new(session, format!("{topic}.novasched-check-"));
                    self.note(session, rehearsal.publish(&Queue::topic(options, &format!("{topic}.info"))).await);
                    rehearsal.end().await;
                }
            }
        }
    }

    fn note<T>(&mut self, session: &Session, outcome: Result<T, LinkError>) -> Option<T> {
        let error = match outcome {
            Ok(value) => return Some(value),
            // Some refusals end the connection, and all that follows fails for that reason.
            Err(_) if !session.is_alive() && !self.errors.is_empty() => return None,
            Err(error) => error,
        };
        let error = PreflightError::from(error);
        if !self.errors.contains(&error) {
            self.errors.push(error);
        }
        None
    }
}

/// Replies go through the default exchange. This one has a key that no queue has.
async fn reply(session: &Session) -> Result<(), LinkError> {
    match session.publish("".into(), unique_id().into(), &Packet::bare("{}".into()), false).await {
        Published::TooLarge(error) | Published::NotSent(error) | Published::Unconfirmed(error) => Err(error),
        Published::Confirmed | Published::Returned => Ok(()),
    }
}
