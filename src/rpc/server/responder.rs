//! Getting an answer to its caller, and knowing whether it got there.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::recent::Recent;
use super::slot::Slot;
use crate::retry::Backoff;
use crate::rpc::client::REPLY_QUEUE_PREFIX;
use crate::rpc::link::{LinkError, Published, Session};
use crate::rpc::message::{self, Packet, ReplyAddress};
use crate::rpc::{Broker, Context, Failure};

/// With this many replies unconfirmed, further ones keep their slots, and so no more calls are taken.
const MOST_BEING_SENT: usize = 256;
/// With this many replies waiting for their queues, further ones are given up at their first return.
const MOST_BEING_RESENT: usize = 512;
/// How long a reply waits for a broker. Nova's caller gives up after as long a silence.
const OUTAGE_WINDOW: Duration = Duration::from_secs(60);
/// A queue that stayed missing for a whole window is not waited for again during this time.
const GONE_FOR: Duration = Duration::from_secs(60);
const REMEMBERED_QUEUES: usize = 256;
const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to.";
/// Nobody declares such a queue a second time. The broker names those that begin with `amq.`.
const UNIQUE_QUEUES: [&str; 2] = ["amq.", REPLY_QUEUE_PREFIX];

/// What became of an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// The broker has put it in the caller's queue.
    Delivered,
    /// The caller has certainly not got it, and never will.
    Undelivered,
    /// An attempt went unconfirmed, and no later one succeeded.
    Unknown,
}

/// Answers one call, exactly once. Until then it sends the heartbeats that the caller's call monitor expects.
/// Dropped unused, as in a panic, it sends [`Failure::unexpected`].
pub struct Responder {
    call: Option<Call>,
    heartbeats: Option<AbortOnDropHandle<()>>,
}

impl Responder {
    /// Answers, and frees the request's slot for the next call while the answer travels. Takes up to a minute if
    /// the broker or the caller's queue is missing.
    ///
    /// A plain caller gets the result as the whole body, and a failure as `{"error": {"type": …, "message": …}}`.
    pub fn send<T: Serialize>(self, outcome: Result<T, Failure>) -> impl Future<Output = Delivery> + Send + use<T> {
        let offered = self.offer(outcome);
        // Boxed, so that a call that is answered through `offer` does not carry room for it.
        Box::pin(async move {
            match offered.await {
                Ok(delivery) => delivery,
                Err(too_large) => too_large.tell_the_caller().await,
            }
        })
    }

    /// The same, but leaves time to take back what the answer rests on before the caller hears that it was too large.
    pub fn offer<T: Serialize>(
        mut self,
        outcome: Result<T, Failure>,
    ) -> impl Future<Output = Result<Delivery, TooLarge>> + Send + use<T> {
        self.heartbeats = None;
        let call = self.call.take().expect("only `offer` and `drop` take the call");
        let (outcome, is_intended) = match outcome.map(|result| to_raw_value(&result)) {
            Ok(Ok(result)) => (Ok(result), true),
            Ok(Err(error)) => {
                tracing::error!(%error, "cannot encode a result");
                (Err(Failure::unexpected(&call.request_id)), false)
            }
            Err(failure) => (Err(failure), true),
        };
        // Encoding and compressing happen here, so that the caller can choose the thread for a large answer.
        let packet = call.packet(outcome);
        async move {
            let delivery = call.deliver(packet).await?;
            Ok(if is_intended { delivery } else { Delivery::Undelivered })
        }
    }

    pub fn slot(&self) -> &Slot {
        &self.call().slot
    }

    /// What the sender has set to tell this call from its others, if anything.
    pub fn call_id(&self) -> Option<String> {
        match (&self.call().address, &self.slot().custody().message_id) {
            (ReplyAddress::Oslo { msg_id, .. }, _) => Some(msg_id.clone()),
            (ReplyAddress::Plain { correlation_id: None, .. }, None) => None,
            (ReplyAddress::Plain { queue, correlation_id }, message_id) => {
                let [one, other] = [correlation_id, message_id].map(|id| id.as_ref().map_or("", |id| id.as_str()));
                Some(serde_json::json!([queue.as_str(), one, other]).to_string())
            }
        }
    }

    fn call(&self) -> &Call {
        self.call.as_ref().expect("only `offer` and `drop` take the call")
    }

    pub async fn fail(self, failure: Failure) -> Delivery {
        self.send(Err::<(), _>(failure)).await
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        if let Some(call) = self.call.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let packet = call.packet(Err(Failure::unexpected(&call.request_id)));
            runtime.spawn(call.deliver(packet).in_current_span());
        }
    }
}

/// A call whose answer the broker has refused for its size.
pub struct TooLarge {
    call: Box<Call>,
    bytes: usize,
}

impl TooLarge {
    pub async fn tell_the_caller(self) -> Delivery {
        let packet = self.call.packet(Err(Failure::answer_too_large(self.bytes)));
        let _ = self.call.deliver(packet).await;
        Delivery::Undelivered
    }
}

struct Call {
    replies: Arc<Replies>,
    address: ReplyAddress,
    request_id: String,
    slot: Slot,
}

impl Call {
    fn packet(&self, outcome: Result<Box<RawValue>, Failure>) -> Packet {
        match &self.address {
            ReplyAddress::Oslo { msg_id, .. } => {
                message::reply(msg_id, Some(outcome.as_deref())).compressed(self.replies.broker.options().compression)
            }
            ReplyAddress::Plain { correlation_id, .. } => {
                let json = outcome.map_or_else(|failure| failure.to_plain().to_string(), |raw| raw.get().to_owned());
                let mut packet = Packet::bare(json);
                if let Some(id) = correlation_id {
                    packet.properties = packet.properties.with_correlation_id(id.clone());
                }
                packet
            }
        }
    }

    async fn deliver(self, packet: Packet) -> Result<Delivery, TooLarge> {
        let queue = self.address.queue().as_str();
        match self.replies.deliver(&self.address, &packet, &self.slot).await {
            Ok(Delivery::Delivered) => Ok(Delivery::Delivered),
            Ok(delivery) => {
                tracing::warn!(queue, ?delivery, "gave up sending a reply");
                Ok(delivery)
            }
            Err(error) => {
                tracing::error!(queue, %error, "a reply is over the broker's max_message_size");
                Err(TooLarge { call: Box::new(self), bytes: packet.body.len() })
            }
        }
    }
}

/// What the responders of one server share.
pub(super) struct Replies {
    broker: Broker,
    sending: Arc<Semaphore>,
    resending: Arc<Semaphore>,
    gone_since: Mutex<Recent<Instant>>,
}

impl Replies {
    pub fn new(broker: Broker) -> Self {
        Self {
            broker,
            sending: Arc::new(Semaphore::new(MOST_BEING_SENT)),
            resending: Arc::new(Semaphore::new(MOST_BEING_RESENT)),
            gone_since: Mutex::new(Recent::new(REMEMBERED_QUEUES)),
        }
    }

    pub fn responder(
        self: &Arc<Self>,
        address: ReplyAddress,
        context: &Context,
        heartbeat: Option<Duration>,
        slot: Slot,
    ) -> Responder {
        let heartbeats = heartbeat
            .map(|period| AbortOnDropHandle::new(tokio::spawn(Arc::clone(self).beat(address.clone(), period))));
        let call = Call { replies: Arc::clone(self), address, request_id: context.request_id.clone(), slot };
        Responder { call: Some(call), heartbeats }
    }

    async fn beat(self: Arc<Self>, address: ReplyAddress, period: Duration) {
        let ReplyAddress::Oslo { msg_id, .. } = &address else { return };
        loop {
            tokio::time::sleep(period).await;
            // Whatever becomes of this one, the next may yet arrive in time.
            attempt(&self.broker.publishing().await, &address, &message::reply(msg_id, None)).await;
        }
    }

    /// Fails if the packet is too large for the broker.
    async fn deliver(&self, address: &ReplyAddress, packet: &Packet, slot: &Slot) -> Result<Delivery, LinkError> {
        slot.exchange_for(Arc::clone(&self.sending).acquire_owned().await.expect("the semaphore is never closed"));
        let window = self.broker.options().resend_window;
        let mut deadline = Instant::now() + window.max(OUTAGE_WINDOW);
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
        let mut failure = Delivery::Undelivered;
        let mut is_resending = false;
        let queue = address.queue().as_str();
        while let Ok(session) = tokio::time::timeout_at(deadline, self.broker.publishing()).await {
            match attempt(&session, address, packet).await {
                Published::Confirmed => return Ok(Delivery::Delivered),
                // After an unconfirmed attempt on another node, with another limit, the caller may have it all the same.
                Published::TooLarge(_) if failure == Delivery::Unknown => break,
                Published::TooLarge(error) => return Err(error),
                Published::NotSent(error) => tracing::debug!(%error, "could not send a reply"),
                Published::Unconfirmed(error) => {
                    tracing::debug!(%error, "a reply was not confirmed");
                    failure = Delivery::Unknown;
                }
                Published::Returned if !is_resending => {
                    // A caller that is reconnecting declares its queue again.
                    let permit = Arc::clone(&self.resending).try_acquire_owned().ok();
                    let Some(permit) = permit.filter(|_| self.may_come_back(queue)) else { break };
                    slot.exchange_for(permit);
                    is_resending = true;
                    deadline = Instant::now() + window;
                }
                Published::Returned if Instant::now() >= deadline => {
                    self.gone_since.lock().insert(queue.to_owned(), Instant::now());
                }
                Published::Returned => {}
            }
            if Instant::now() >= deadline {
                break;
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + backoff.next_delay())).await;
        }
        Ok(failure)
    }

    fn may_come_back(&self, queue: &str) -> bool {
        !UNIQUE_QUEUES.iter().any(|prefix| queue.starts_with(prefix))
            && self.gone_since.lock().get(queue).is_none_or(|since| since.elapsed() > GONE_FOR)
    }
}

async fn attempt(session: &Arc<Session>, address: &ReplyAddress, packet: &Packet) -> Published {
    let queue = address.queue();
    // RabbitMQ returns a mandatory direct reply even when it delivers it, so ask beforehand whether the caller is there.
    let is_direct = queue.as_str().starts_with(DIRECT_REPLY_TO);
    if is_direct {
        match Box::pin(session.consumers(queue.clone())).await {
            Ok(None | Some(0)) => return Published::Returned,
            Ok(Some(_)) => {}
            Err(error) => return Published::NotSent(error),
        }
    }
    session.reply(queue.clone(), packet, !is_direct).await
}
