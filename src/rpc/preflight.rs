//! Tries what a server does with the broker, on a queue that ends with the connection.

use std::sync::Arc;

use lapin::options::{BasicGetOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};

use super::link::{Connector, Exchange, LinkError, Published, Queue, Session, within};
use super::message::Packet;
use super::{BrokerOptions, unique_id};

#[derive(Debug)]
pub struct Preflight {
    /// The nodes of the cluster that cannot be used, each with the cause.
    pub failed_nodes: Vec<String>,
    /// How many consumers the topic's shared queue has; `None` if there is no such queue.
    pub consumers: Option<u32>,
}

#[derive(Debug)]
pub enum PreflightError {
    /// No node can be used.
    Connection(String),
    Permission(String),
    /// The shared queue or its exchange exists, and is not of the configured kind.
    Mismatch(String),
}

pub async fn preflight(options: &BrokerOptions, topic: &str) -> Result<Preflight, PreflightError> {
    let (mut sessions, mut failed_nodes) = (Vec::new(), Vec::new());
    for node in &options.nodes {
        let alone = Arc::new(BrokerOptions { nodes: vec![node.clone()], ..options.clone() });
        let mut connector =
            Connector::new(alone, "check").map_err(|error| PreflightError::Connection(error.to_string()))?;
        match connector.connect().await {
            Ok(session) => sessions.push(session),
            Err(error) => failed_nodes.push(error.to_string()),
        }
    }
    let Some(session) = sessions.first() else { return Err(PreflightError::Connection(failed_nodes.join("; "))) };
    let consumers = try_queues(session, options, topic).await;
    for session in &sessions {
        session.close().await;
    }
    let consumers = consumers.map_err(|error| match error.to_string() {
        text if text.contains("ACCESS_REFUSED") => PreflightError::Permission(text),
        text if text.contains("inequivalent") => PreflightError::Mismatch(text),
        text => PreflightError::Connection(text),
    })?;
    Ok(Preflight { failed_nodes, consumers })
}

async fn try_queues(session: &Session, options: &BrokerOptions, topic: &str) -> Result<Option<u32>, LinkError> {
    // Named like a server's own queue, so that the same permissions apply.
    let name = ShortString::try_new(format!("{topic}.novasched-check-{}", unique_id()))?;
    let channel = session.channel().await?;
    let private = QueueDeclareOptions { exclusive: true, ..Default::default() };
    within(channel.queue_declare(name.clone(), private, FieldTable::default())).await?;
    // Replies go through the default exchange.
    if let Published::NotSent(error) | Published::Unconfirmed(error) =
        session.publish("".into(), name.clone(), &Packet::bare("{}".into()), false).await
    {
        return Err(error);
    }
    within(channel.basic_get(name.clone(), BasicGetOptions { no_ack: true })).await?;
    match Exchange::control(options).existing().declare(session).await {
        Err(error) if error.is_not_found() => return Ok(None),
        declared => declared?,
    };
    let exchange = ShortString::try_new(&options.control_exchange)?;
    within(channel.queue_bind(name.clone(), exchange, name, QueueBindOptions::default(), FieldTable::default()))
        .await?;
    let consumers = session.consumers(ShortString::try_new(topic)?).await?;
    if consumers.is_some() {
        // Declaring what exists changes nothing, and is refused if it is of another kind.
        Queue::topic(options, topic).declare(session).await?;
    }
    Ok(consumers)
}
