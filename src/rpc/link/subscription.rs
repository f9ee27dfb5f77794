//! A consumer that comes back after whatever ends it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::message::Delivery;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicNackOptions, BasicQosOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, Consumer};
use tokio::sync::watch;
use tokio::time::Instant;

use super::acks::Acks;
use super::topology::text;
use super::{Broker, LinkError, Pace, Queue, Session, Unacked, within};

/// A consumer is told nothing when its binding or exchange is deleted, so they are declared again this often.
const REDECLARE_EVERY: Duration = Duration::from_secs(30);
/// For how long a word from the broker is taken as proof that it still hears us.
const PROOF_LASTS: Duration = Duration::from_millis(250);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// Serving does not wait longer than this for the marker's queue, and tries it again after twice as long.
const MARKER_TIME: Duration = Duration::from_secs(5);
const STREAM_OFFSET: &str = "x-stream-offset";

pub struct Received {
    pub body: Vec<u8>,
    pub properties: BasicProperties,
}

/// The consumer on the marker's queue that stands for one on ours. lapin cancels it when it is dropped.
pub(super) type Marker = Option<Consumer>;

pub struct Subscription {
    broker: Broker,
    queue: Queue,
    /// How many messages the consumer may have unacknowledged. They return to the queue if this process ends.
    prefetch: u16,
    marker_queue: Option<Queue>,
    active: Option<Active>,
    next_offset: Option<i64>,
    pace: Pace,
    consuming: watch::Sender<bool>,
}

struct Active {
    session: Arc<Session>,
    channel: Channel,
    acks: Arc<Acks>,
    consumer: Consumer,
    /// What has been taken from this channel's consumers, and not yet looked at.
    leftovers: VecDeque<Delivery>,
    /// Each of the consumer's messages that is being served holds a reference.
    unacked: Arc<Marker>,
    /// Why the consumer has ended, if it has.
    failure: Option<LinkError>,
    heard_at: Instant,
    redeclare_at: Instant,
}

impl Subscription {
    /// Nothing is declared until [`Self::next`] is awaited.
    pub fn new(broker: &Broker, queue: Queue, prefetch: u16) -> Self {
        Self {
            broker: broker.clone(),
            queue,
            prefetch,
            marker_queue: None,
            active: None,
            next_offset: None,
            pace: Pace::new(Duration::from_millis(100), broker.options()),
            consuming: watch::Sender::new(false),
        }
    }

    /// Keeps a consumer on `queue` for each one that the broker counts on our own queue.
    pub fn marked_on(self, queue: Queue) -> Self {
        Self { marker_queue: Some(queue), ..self }
    }

    pub fn prefetch(&self) -> u16 {
        self.prefetch
    }

    /// Whether the broker will send nothing more until a message is acknowledged.
    pub fn is_full(&self) -> bool {
        self.active.as_ref().is_some_and(|active| Arc::strong_count(&active.unacked) > self.prefetch.into())
    }

    /// Whether a message has arrived that [`Self::wait`] would give at once.
    pub fn has_waiting(&mut self) -> bool {
        let Some(active) = &mut self.active else { return false };
        if active.leftovers.is_empty() {
            match active.consumer.next().now_or_never().flatten() {
                Some(Ok(delivery)) => active.leftovers.push_back(delivery),
                Some(Err(error)) => active.failure = Some(error.into()),
                None => {}
            }
        }
        !active.leftovers.is_empty()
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

    /// Waits for a message, which stays the broker's until it is acknowledged.
    pub async fn next(&mut self) -> Delivery {
        loop {
            self.maintain().await;
            if let Some(delivery) = self.wait().await {
                return delivery;
            }
        }
    }

    /// The first half of [`Self::next`]: returns once the queue is being consumed. Cancel it only to stop for good,
    /// since lapin can then leave a consumer behind that nobody reads.
    pub async fn maintain(&mut self) {
        while let Err(error) = self.try_to_maintain().await {
            self.consuming.send_replace(false);
            // The loss of a whole connection has been reported already.
            if self.active.take().is_none_or(|active| active.session.is_alive()) {
                if self.pace.is_news(&error) {
                    let queue = &self.queue.name;
                    tracing::warn!(queue, %error, "not consuming; will declare the queue again");
                }
                self.pace.wait(&error).await;
            }
        }
    }

    /// The second half, which may be cancelled at any time. `None` if it is time for the first again.
    pub async fn wait(&mut self) -> Option<Delivery> {
        let active = self.active.as_mut()?;
        if let Some(delivery) = active.leftovers.pop_front() {
            return Some(delivery);
        }
        let item = match active.consumer.next().now_or_never() {
            Some(waiting) => waiting,
            None => tokio::select! {
                arrived = active.consumer.next() => {
                    active.heard_at = Instant::now();
                    arrived
                }
                () = ended(&active.unacked) => None,
                () = active.session.lost() => return None,
                () = tokio::time::sleep_until(active.redeclare_at) => return None,
            },
        };
        active.failure = Some(match item {
            Some(Ok(delivery)) => return Some(delivery),
            Some(Err(error)) => error.into(),
            None => {
                // A stream that is made anew counts from zero again.
                if active.session.is_alive() {
                    self.next_offset = None;
                }
                LinkError::new("the broker cancelled the consumer, as it does when a queue is deleted")
            }
        });
        None
    }

    /// Resolves when the connection is lost, and with it the message that [`Self::next`] gave.
    pub async fn interrupted(&self) {
        if let Some(active) = &self.active {
            active.session.lost().await;
        }
    }

    /// Acknowledges a message. `None` means that the broker will deliver it again, so it must not be acted upon.
    pub async fn take(&mut self, delivery: Delivery) -> Option<Received> {
        let (received, unacked) = self.hold(delivery).await?;
        if !unacked.ack().await {
            self.fail();
            return None;
        }
        let headers = received.properties.headers().as_ref().filter(|_| self.queue.is_stream);
        if let Some(AMQPValue::LongLongInt(offset)) = headers.and_then(|headers| headers.inner().get(STREAM_OFFSET)) {
            self.next_offset = offset.checked_add(1);
        }
        Some(received)
    }

    /// The same, but leaves the message unacknowledged.
    pub async fn hold(&mut self, delivery: Delivery) -> Option<(Received, Unacked)> {
        let active = self.active.as_mut()?;
        // While the message waited, the link may have been cut silently and the message given to another worker.
        if active.heard_at.elapsed() > PROOF_LASTS {
            if within(active.channel.basic_qos(self.prefetch, BasicQosOptions::default())).await.is_err() {
                self.fail();
                return None;
            }
            active.heard_at = Instant::now();
        }
        self.pace.reset();
        let unacked = Unacked::new(delivery.delivery_tag, &active.acks, &active.session, &active.unacked);
        Some((Received { body: delivery.data, properties: delivery.properties }, unacked))
    }

    /// Replaces the consumer, since the prefetch of one that runs cannot be changed. The messages that are being
    /// served stay ours, and do not count against the new one.
    pub async fn renew(&mut self, prefetch: u16) {
        self.prefetch = prefetch;
        let Some(mut active) = self.active.take() else { return };
        let renew = async {
            // The new one comes first, or a queue with `amqp_auto_delete` would be deleted.
            let (new, marker) = self.consume(&active.channel, active.unacked.is_some()).await?;
            let left = self.cancel(&mut active).await?;
            active.leftovers.extend(left);
            (active.consumer, active.unacked) = (new, marker.into());
            Ok::<_, LinkError>(())
        };
        match renew.await {
            Ok(()) => self.active = Some(active),
            Err(_) => self.fail(),
        }
    }

    /// Takes no more messages, and gives back `waiting` and all others that have not been begun.
    pub async fn stop(&mut self, waiting: Option<Delivery>) {
        self.consuming.send_replace(false);
        let Some(mut active) = self.active.take() else { return };
        let stop = async {
            let left = self.cancel(&mut active).await?;
            for delivery in waiting.into_iter().chain(active.leftovers.drain(..)).chain(left) {
                delivery.acker.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
            }
            Ok::<_, LinkError>(())
        };
        if !matches!(tokio::time::timeout(CLOSE_TIMEOUT, stop).await, Ok(Ok(()))) {
            tracing::debug!(queue = self.queue.name, "could not stop the consumer cleanly");
        }
        self.active = Some(Active { unacked: Arc::default(), ..active });
    }

    /// Gives back every message that is unacknowledged, and deletes a queue that was made for this process.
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

    fn fail(&mut self) {
        self.active = None;
        self.consuming.send_replace(false);
    }

    async fn try_to_maintain(&mut self) -> Result<(), LinkError> {
        let Some(active) = &mut self.active else {
            self.active = Some(self.subscribe().await?);
            self.consuming.send_replace(true);
            return Ok(());
        };
        active.failure.take().map_or(Ok(()), Err)?;
        if !active.session.is_alive() || !active.channel.status().connected() {
            return Err(LinkError::new("the channel was closed"));
        }
        if Instant::now() >= active.redeclare_at {
            let (session, is_marked) = (active.session.clone(), active.unacked.is_some());
            let can_mark = self.declare(&session).await?;
            if can_mark && !is_marked {
                return Err(LinkError::new("the queue that counts the workers has come back"));
            }
            let next = self.next_declaration(is_marked);
            self.active.iter_mut().for_each(|active| active.redeclare_at = next);
            self.pace.reset();
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<Active, LinkError> {
        let session = self.broker.consuming().await;
        self.queue.choose_name(&session).await?;
        let can_mark = self.declare(&session).await?;
        let channel = session.channel().await?;
        let (consumer, marker) = self.consume(&channel, can_mark).await?;
        tracing::debug!(queue = self.queue.name, "consuming");
        let (heard_at, redeclare_at, leftovers) = (Instant::now(), self.next_declaration(can_mark), VecDeque::new());
        Ok(Active {
            session,
            acks: Acks::new(channel.clone()),
            channel,
            consumer,
            leftovers,
            unacked: marker.into(),
            failure: None,
            heard_at,
            redeclare_at,
        })
    }

    /// Returns whether there is a marker's queue to consume.
    async fn declare(&self, session: &Session) -> Result<bool, LinkError> {
        let marker = async {
            let Some(queue) = &self.marker_queue else { return false };
            matches!(tokio::time::timeout(MARKER_TIME, queue.declare(session)).await, Ok(Ok(())))
        };
        let (declared, can_mark) = tokio::join!(self.queue.declare(session), marker);
        declared.map(|()| can_mark)
    }

    fn next_declaration(&self, is_marked: bool) -> Instant {
        Instant::now() + if self.marker_queue.is_some() && !is_marked { 2 * MARKER_TIME } else { REDECLARE_EVERY }
    }

    /// The marker comes first and goes last, so that ours is never taken for another kind of consumer.
    async fn consume(&self, channel: &Channel, can_mark: bool) -> Result<(Consumer, Marker), LinkError> {
        let mut arguments = FieldTable::default();
        if self.queue.is_stream {
            arguments.insert(STREAM_OFFSET.into(), self.next_offset.map_or(text("last"), AMQPValue::LongLongInt));
        } else if self.broker.options().queues.cancel_on_failover {
            arguments.insert("x-cancel-on-ha-failover".into(), AMQPValue::Boolean(true));
        }
        within(channel.basic_qos(self.prefetch, BasicQosOptions::default())).await?;
        let consume = async |queue: &Queue| {
            let (name, options) = (ShortString::try_new(&queue.name)?, BasicConsumeOptions::default());
            within(channel.basic_consume(name, "".into(), options, arguments.clone())).await
        };
        let marker = match self.marker_queue.as_ref().filter(|_| can_mark) {
            Some(queue) => Some(consume(queue).await?),
            None => None,
        };
        Ok((consume(&self.queue).await?, marker))
    }

    /// Returns the messages that had arrived for the consumer by then.
    async fn cancel(&self, active: &mut Active) -> Result<Vec<Delivery>, LinkError> {
        let Active { channel, consumer, unacked, .. } = active;
        within(channel.basic_cancel(consumer.tag(), BasicCancelOptions::default())).await?;
        // A quorum queue counts a cancelled consumer until its last message is acknowledged, and the marker stays too.
        if let Some(marker) = unacked.as_ref().as_ref().filter(|_| !self.broker.options().queues.quorum) {
            within(channel.basic_cancel(marker.tag(), BasicCancelOptions::default())).await?;
        }
        Ok(std::iter::from_fn(|| consumer.next().now_or_never()??.ok()).collect())
    }
}

async fn ended(marker: &Marker) {
    let Some(mut consumer) = marker.clone() else { return std::future::pending().await };
    while let Some(Ok(_)) = consumer.next().await {}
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
