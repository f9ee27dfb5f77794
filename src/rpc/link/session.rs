//! One connection, from login to loss.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString, ShortStringError};
use lapin::{Channel, Confirmation, Connection, ErrorKind, Event};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::bundles::Bundles;
use crate::rpc::message::Packet;

/// A broker that still sends heartbeats can leave an operation unanswered, for example during a memory alarm.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const STATUS_POLL: Duration = Duration::from_millis(250);
/// RabbitMQ gives a silent connection up only after two heartbeats, which are at least a second apart.
const SURELY_OPEN_FOR: Duration = Duration::from_secs(1);
const MOST_PUBLISHING_CHANNELS: usize = 64;
/// A larger reply gains little from company, and would have to be copied for it.
const LARGEST_BUNDLED: usize = 64 << 10;

const REPLY_SUCCESS: u16 = 200;
const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{text}")]
pub struct LinkError {
    /// AMQP's reply code, if the broker refused something.
    pub(super) code: Option<u16>,
    pub(super) text: String,
}

impl LinkError {
    pub fn new(text: impl Into<String>) -> Self {
        Self { code: None, text: text.into() }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(NOT_FOUND)
    }

    pub fn is_locked(&self) -> bool {
        self.code == Some(RESOURCE_LOCKED)
    }

    /// Whether the user lacks a right.
    pub fn is_denial(&self) -> bool {
        self.code == Some(ACCESS_REFUSED)
    }

    pub fn is_failed_precondition(&self) -> bool {
        self.code == Some(PRECONDITION_FAILED)
    }

    /// Whether a queue or an exchange exists with other settings.
    pub fn is_mismatch(&self) -> bool {
        self.is_failed_precondition() && self.text.contains("inequivalent")
    }

    /// Whether the broker has said no to our account or our settings. Trying again soon is then of little use.
    pub fn needs_an_operator(&self) -> bool {
        matches!(self.code, Some(ACCESS_REFUSED | PRECONDITION_FAILED | NOT_ALLOWED)) || self.demands_durable_queues()
    }

    /// From 4.3 on, RabbitMQ by default has no queues that are neither durable nor exclusive.
    pub fn demands_durable_queues(&self) -> bool {
        self.text.contains("transient_nonexcl_queues")
    }

    fn is_too_large(&self) -> bool {
        self.code == Some(PRECONDITION_FAILED) && self.text.contains("message size")
    }

    pub fn is_durability_mismatch(&self) -> bool {
        self.code == Some(PRECONDITION_FAILED) && self.text.contains("inequivalent arg 'durable'")
    }
}

impl From<lapin::Error> for LinkError {
    fn from(error: lapin::Error) -> Self {
        match error.kind() {
            ErrorKind::ProtocolError(refusal) => {
                Self { code: Some(refusal.get_id()), text: refusal.get_message().to_string() }
            }
            ErrorKind::IOError(error) => Self::new(error.to_string()),
            // The parser's message can hold the bytes that it read.
            ErrorKind::ParsingError(_) => Self::new("the other side does not speak AMQP 0-9-1; does it expect TLS?"),
            _ => Self::new(error.to_string()),
        }
    }
}

impl From<ShortStringError> for LinkError {
    fn from(_: ShortStringError) -> Self {
        Self::new("the name of a queue or an exchange is longer than 255 bytes")
    }
}

/// Awaits one operation on the broker, but not for ever.
pub async fn within<T>(operation: impl Future<Output = lapin::Result<T>>) -> Result<T, LinkError> {
    within_time(OPERATION_TIMEOUT, operation).await
}

pub async fn within_time<T>(
    limit: Duration,
    operation: impl Future<Output = lapin::Result<T>>,
) -> Result<T, LinkError> {
    match tokio::time::timeout(limit, operation).await {
        Ok(outcome) => Ok(outcome?),
        Err(_) => Err(LinkError::new(format!("RabbitMQ did not answer in {} s", limit.as_secs()))),
    }
}

/// What became of one publish.
#[derive(Clone, Debug)]
pub enum Published {
    Confirmed,
    /// No queue took it.
    Returned,
    /// It is over the broker's `max_message_size`, so no queue ever will.
    TooLarge(LinkError),
    /// It never left this process.
    NotSent(LinkError),
    /// It may or may not be in a queue.
    Unconfirmed(LinkError),
}

pub struct Session {
    connection: Connection,
    address: String,
    /// Whether this broker is known to refuse transient queues, and ours may be durable instead.
    pub makes_queues_durable: bool,
    lost: CancellationToken,
    /// When we sent the latest question about a queue that the broker has answered.
    heard_us_at: Mutex<Instant>,
    /// lapin can attach a returned message to another message's confirm, so a channel is lent to one at a time.
    idle_channels: Mutex<Vec<Channel>>,
    channel_permits: Semaphore,
    /// By queue, and whether they are mandatory.
    replies: Bundles<(ShortString, bool), Packet, Published>,
    /// The broker's `max_message_size` is at least this.
    largest_confirmed: AtomicUsize,
}

impl Session {
    pub(super) fn new(connection: Connection, address: String) -> Self {
        Self {
            connection,
            address,
            makes_queues_durable: false,
            lost: CancellationToken::new(),
            heard_us_at: Mutex::new(Instant::now()),
            idle_channels: Mutex::default(),
            channel_permits: Semaphore::new(MOST_PUBLISHING_CHANNELS),
            replies: Bundles::default(),
            largest_confirmed: AtomicUsize::new(0),
        }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn is_alive(&self) -> bool {
        self.connection.status().connected()
    }

    /// During a memory or disk alarm, RabbitMQ reads nothing more from a connection that has published.
    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// Returns once the broker has lately heard us, or the connection has ended.
    pub async fn check(&self) {
        if self.heard_us_at.lock().elapsed() > SURELY_OPEN_FOR {
            // Any answer will do, and so will a failure.
            let _ = self.channel().await;
        }
    }

    /// Resolves when [`Self::watch`] has seen the connection end.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// Waits until the connection ends, and says why it did.
    pub(super) async fn watch(&self) -> LinkError {
        let _announce = self.lost.clone().drop_guard();
        let mut events = std::pin::pin!(self.connection.events_listener().chain(futures_util::stream::pending()));
        let mut cause = None;
        while self.is_alive() {
            // Not every way of ending raises an event.
            match tokio::time::timeout(STATUS_POLL, events.next()).await {
                Ok(Some(Event::Error(error))) if !error.is_amqp_soft_error() => cause = Some(error.into()),
                Ok(Some(Event::ConnectionBlocked(reason))) => {
                    tracing::warn!(broker = self.address, reason, "RabbitMQ has stopped accepting messages");
                }
                _ => {}
            }
        }
        cause.unwrap_or_else(|| LinkError::new("the connection was closed"))
    }

    pub async fn close(&self) {
        // There is nothing more to do about a broker that does not answer.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(REPLY_SUCCESS, "done".into())).await;
    }

    pub async fn channel(&self) -> Result<Channel, LinkError> {
        within(self.connection.create_channel()).await
    }

    pub async fn confirming_channel(&self) -> Result<Channel, LinkError> {
        let channel = self.channel().await?;
        within(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(channel)
    }

    /// Publishes and waits for the broker's word. Only a `mandatory` message can be `Returned`.
    pub async fn publish(
        &self,
        exchange: ShortString,
        key: ShortString,
        packet: &Packet,
        mandatory: bool,
    ) -> Published {
        self.publish_all(exchange, key, std::slice::from_ref(packet), mandatory).await.remove(0)
    }

    /// Publishes to a queue. Replies that are ready together share a channel, which costs the broker far less.
    pub async fn reply(self: &Arc<Self>, queue: ShortString, packet: &Packet, mandatory: bool) -> Published {
        // A message that is too large closes its channel, and would leave the others in doubt.
        if packet.body.len() > self.largest_confirmed.load(Relaxed).min(LARGEST_BUNDLED) {
            return Box::pin(self.publish("".into(), queue, packet, mandatory)).await;
        }
        let (session, key) = (self.clone(), (queue.clone(), mandatory));
        let send = async move |all: Vec<Packet>| session.publish_all("".into(), queue, &all, mandatory).await;
        let published = self.replies.join(key, packet.clone(), send).await;
        published.unwrap_or_else(|| Published::Unconfirmed(LinkError::new("the task that sent it failed")))
    }

    async fn publish_all(
        &self,
        exchange: ShortString,
        key: ShortString,
        packets: &[Packet],
        mandatory: bool,
    ) -> Vec<Published> {
        let (channel, _permit) = match self.borrow_channel().await {
            Ok(borrowed) => borrowed,
            Err(error) => return vec![Published::NotSent(error); packets.len()],
        };
        let options = BasicPublishOptions { mandatory, immediate: false };
        let publish = async |Packet { body, properties }: &Packet| {
            channel.basic_publish(exchange.clone(), key.clone(), options, body, properties.clone()).await?.await
        };
        let failure = match within(try_join_all(packets.iter().map(publish))).await {
            Ok(confirmations) => {
                self.idle_channels.lock().push(channel);
                self.largest_confirmed.fetch_max(packets.iter().map(|it| it.body.len()).max().unwrap_or(0), Relaxed);
                return outcomes(packets, confirmations);
            }
            Err(error) if error.is_not_found() => Published::Returned,
            Err(error) if error.is_too_large() && packets.len() == 1 => Published::TooLarge(error),
            Err(error) => Published::Unconfirmed(error),
        };
        vec![failure; packets.len()]
    }

    /// How many consumers a queue has, or `None` if there is no such queue.
    pub async fn consumers(&self, queue: ShortString) -> Result<Option<u32>, LinkError> {
        let (channel, _permit) = self.borrow_channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let asked_at = Instant::now();
        match within(channel.queue_declare(queue, passive, FieldTable::default())).await {
            Ok(queue) => {
                *self.heard_us_at.lock() = asked_at;
                self.idle_channels.lock().push(channel);
                Ok(Some(queue.consumer_count()))
            }
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A channel that is not given back, because it failed or its user was cancelled, closes when it is dropped.
    async fn borrow_channel(&self) -> Result<(Channel, SemaphorePermit<'_>), LinkError> {
        let permit = self.channel_permits.acquire().await.expect("the semaphore is never closed");
        let idle = self.idle_channels.lock().pop().filter(|channel| channel.status().connected());
        match idle {
            Some(channel) => Ok((channel, permit)),
            None => Ok((self.confirming_channel().await?, permit)),
        }
    }
}

/// A returned message may have come with any of the confirms, so it is known by its content.
fn outcomes(packets: &[Packet], confirmations: Vec<Confirmation>) -> Vec<Published> {
    let are_acks: Vec<bool> = confirmations.iter().map(Confirmation::is_ack).collect();
    let mut returned: Vec<_> = confirmations.into_iter().filter_map(Confirmation::take_message).collect();
    let outcome = |(packet, is_ack): (&Packet, bool)| {
        let id = packet.properties.correlation_id();
        match returned.iter().position(|it| it.data == packet.body && it.properties.correlation_id() == id) {
            _ if !is_ack => Published::Unconfirmed(LinkError::new("the queue did not accept the message")),
            Some(position) => {
                returned.swap_remove(position);
                Published::Returned
            }
            None => Published::Confirmed,
        }
    };
    packets.iter().zip(are_acks).map(outcome).collect()
}
