//! A consumer that comes back after whatever ends it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Consumer};
use tokio::sync::watch;
use tokio::time::Instant;

use super::topology::text;
use super::{Broker, LinkError, Queue, Session, within};
use crate::retry::Backoff;

/// A consumer is told nothing when its binding or exchange is deleted, so they are declared again this often.
const REDECLARE_EVERY: Duration = Duration::from_secs(30);
/// For how long a word from the broker is taken as proof that it still hears us.
const PROOF_LASTS: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const STREAM_OFFSET: &str = "x-stream-offset";

/// A message that has been acknowledged, and so is ours alone.
pub struct Received {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

pub struct Subscription {
    broker: Broker,
    queue: Queue,
    /// How many unacknowledged messages may wait in this process. They return to the queue if it ends.
    prefetch: u16,
    active: Option<Active>,
    next_offset: Option<i64>,
    backoff: Backoff,
    consuming: watch::Sender<bool>,
}

struct Active {
    session: Arc<Session>,
    channel: Channel,
    consumer: Consumer,
    heard_at: Instant,
    redeclare_at: Instant,
}

impl Subscription {
    /// Nothing is declared until [`Self::next`] is awaited.
    pub fn new(broker: &Broker, queue: Queue, prefetch: u16) -> Self {
        let configured = broker.options().queues.prefetch;
        Self {
            broker: broker.clone(),
            queue,
            prefetch: if configured > 0 { prefetch.min(configured) } else { prefetch },
            active: None,
            next_offset: None,
            backoff: Backoff::new(Duration::from_millis(100), broker.options().longest_retry),
            consuming: watch::Sender::new(false),
        }
    }

    pub fn consuming(&self) -> watch::Receiver<bool> {
        self.consuming.subscribe()
    }

    /// Waits for a message and takes it. For consumers that can afford to lose one when they are cancelled.
    pub async fn receive(&mut self) -> Received {
        loop {
            let delivery = self.next().await;
            if let Some(received) = self.take(delivery).await {
                return received;
            }
        }
    }

    /// Waits for a message, which stays the broker's until it is given to [`Self::take`].
    pub async fn next(&mut self) -> Delivery {
        loop {
            match self.try_next().await {
                Ok(delivery) => return delivery,
                Err(error) => {
                    self.consuming.send_replace(false);
                    // The loss of a whole connection has been reported already.
                    if self.active.take().is_none_or(|active| active.session.is_alive()) {
                        tracing::warn!(queue = self.queue.name, %error, "not consuming; will declare the queue again");
                        self.backoff.wait().await;
                    }
                }
            }
        }
    }

    /// Resolves when the connection is lost, and with it the message that [`Self::next`] gave.
    pub async fn interrupted(&self) {
        if let Some(active) = &self.active {
            active.session.lost().await;
        }
    }

    /// Acknowledges a message. `None` means that the broker will deliver it again, so it must not be acted upon.
    pub async fn take(&mut self, delivery: Delivery) -> Option<Received> {
        let active = self.active.as_mut()?;
        let acknowledge = async {
            // While the message waited, the link may have been cut silently and the message given to another worker.
            if active.heard_at.elapsed() > PROOF_LASTS {
                active.channel.basic_qos(self.prefetch, BasicQosOptions::default()).await?;
                active.heard_at = Instant::now();
            }
            delivery.acker.ack(BasicAckOptions::default()).await
        };
        if !matches!(within(acknowledge).await, Ok(true)) {
            self.active = None;
            self.consuming.send_replace(false);
            return None;
        }
        let headers = delivery.properties.headers().as_ref().filter(|_| self.queue.is_stream);
        if let Some(AMQPValue::LongLongInt(offset)) = headers.and_then(|headers| headers.inner().get(STREAM_OFFSET)) {
            self.next_offset = offset.checked_add(1);
        }
        self.backoff.reset();
        Some(Received { body: delivery.data, properties: delivery.properties })
    }

    /// Gives waiting messages back, and deletes a queue that was made for this process.
    pub async fn close(self) {
        self.consuming.send_replace(false);
        let Some(Active { channel, consumer: _keep_until_closed, .. }) = self.active else { return };
        let close = async {
            if self.queue.is_disposable {
                let name = ShortString::try_new(&self.queue.name)?;
                channel.queue_delete(name, QueueDeleteOptions::default()).await?;
            }
            channel.close(200, "done".into()).await.map_err(LinkError::from)
        };
        if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, close).await, Ok(Ok(()))) {
            tracing::debug!(queue = self.queue.name, "could not close the consumer cleanly");
        }
    }

    async fn try_next(&mut self) -> Result<Delivery, LinkError> {
        let active = match &mut self.active {
            Some(active) => active,
            None => {
                let active = self.subscribe().await?;
                self.consuming.send_replace(true);
                self.active.insert(active)
            }
        };
        loop {
            if !active.session.is_alive() || !active.channel.status().connected() {
                return Err(LinkError::new("the channel was closed"));
            }
            if Instant::now() >= active.redeclare_at {
                self.queue.declare(&active.session).await?;
                active.redeclare_at = Instant::now() + REDECLARE_EVERY;
                self.backoff.reset();
            }
            let item = match active.consumer.next().now_or_never() {
                Some(waiting) => waiting,
                None => tokio::select! {
                    arrived = active.consumer.next() => {
                        active.heard_at = Instant::now();
                        arrived
                    }
                    () = active.session.lost() => return Err(LinkError::new("the connection was lost")),
                    () = tokio::time::sleep_until(active.redeclare_at) => continue,
                },
            };
            let Some(delivery) = item else {
                // A stream that is made anew counts from zero again.
                if active.session.is_alive() {
                    self.next_offset = None;
                }
                return Err(LinkError::new("the broker cancelled the consumer, as it does when a queue is deleted"));
            };
            return Ok(delivery?);
        }
    }

    async fn subscribe(&mut self) -> Result<Active, LinkError> {
        let session = self.broker.session().await;
        self.queue.choose_name(&session).await?;
        self.queue.declare(&session).await?;
        let mut arguments = FieldTable::default();
        if self.queue.is_stream {
            arguments.insert(STREAM_OFFSET.into(), self.next_offset.map_or(text("last"), AMQPValue::LongLongInt));
        } else if self.broker.options().queues.cancel_on_failover {
            arguments.insert("x-cancel-on-ha-failover".into(), AMQPValue::Boolean(true));
        }
        let channel = session.channel().await?;
        within(channel.basic_qos(self.prefetch, BasicQosOptions::default())).await?;
        let name = ShortString::try_new(&self.queue.name)?;
        let consumer =
            within(channel.basic_consume(name, "".into(), BasicConsumeOptions::default(), arguments)).await?;
        tracing::debug!(queue = self.queue.name, "consuming");
        let now = Instant::now();
        Ok(Active { session, channel, consumer, heard_at: now, redeclare_at: now + REDECLARE_EVERY })
    }
}

impl Received {
    /// Runs `read`, off the runtime's threads if the message is large or may be compressed.
    pub async fn read<T: Send + 'static>(self, read: impl FnOnce(Self) -> T + Send + 'static) -> Option<T> {
        const LARGE: usize = 256 << 10;
        let headers = self.properties.headers().as_ref();
        if self.body.len() < LARGE && !headers.is_some_and(|headers| headers.contains_key("compression")) {
            return Some(read(self));
        }
        tokio::task::spawn_blocking(move || read(self)).await.ok()
    }
}
