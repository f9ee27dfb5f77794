//! Serving a topic: each message is taken when there is room for it, handed to a [`Handler`], and acknowledged once
//! it has been answered.

mod custody;
mod dispatcher;
mod others;
mod recent;
mod responder;
mod retry;
mod slot;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dispatcher::{Ack, Dispatcher, Intake};
pub use responder::{Delivery, Responder};
use retry::Retries;
pub(super) use retry::RetryQueues;
use serde_json::value::RawValue;
pub use slot::Slot;
use slot::Slots;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::link::{Queue, Subscription};
use super::message::{Body, LARGEST_MESSAGE};
use super::{Broker, Context, Failure};

/// Many calls run at once, so they get less room than casts. A real one takes tens of kilobytes.
pub(super) const LARGEST_CALL: usize = 8 << 20;
/// The per-host queue has slots of its own, so that a health probe is answered under overload.
const HOST_SLOTS: usize = 8;
const CAST_PREFETCH: u16 = 16;

#[derive(Debug, Clone)]
pub struct ServerOptions {
    pub topic: String,
    pub host: String,
    /// How many messages from the shared queue are handled at once.
    pub concurrency: usize,
}

/// A request. There is a responder if the sender waits for an answer. No `Debug`: arguments can hold passwords.
pub enum Incoming {
    Oslo {
        method: String,
        /// `1.0` if the sender gave none.
        version: String,
        namespace: Option<String>,
        context: Context,
        /// Always a JSON object.
        args: Box<RawValue>,
        responder: Option<Responder>,
    },
    /// A JSON object from an ordinary AMQP client.
    Plain { body: Box<RawValue>, request_id: String, responder: Option<Responder> },
}

impl Incoming {
    pub(super) fn new(body: Body, context: Context, responder: Option<Responder>) -> Self {
        match body {
            Body::Oslo { method, version, namespace, args } => {
                Self::Oslo { method, version, namespace, context, args, responder }
            }
            Body::Plain(body) => Self::Plain { body, request_id: context.request_id, responder },
        }
    }
}

/// A message that never reached [`Handler::handle`].
#[derive(Debug)]
pub struct Rejection {
    /// As much of it as could be read.
    pub context: Context,
    /// Quotes nothing from the message.
    pub why: String,
    /// Whether an error is being sent back.
    pub answered: bool,
}

#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Runs in a task of its own, within a span that holds `request_id`, and is never cancelled.
    /// Fanout casts come one at a time, in order. Any other message comes again if its worker goes away before the end.
    async fn handle(&self, incoming: Incoming);

    /// Hears of malformed, oversized and repeated messages.
    fn rejected(&self, rejection: Rejection);

    /// What to tell an oslo.messaging caller in place of a failure that the server itself has found.
    fn for_oslo(&self, failure: Failure) -> Failure {
        failure
    }

    /// How long the shared queue's messages should be left to gather, now that all that had arrived are begun.
    fn pause(&self) -> Duration {
        Duration::ZERO
    }
}

pub struct Server {
    broker: Broker,
    options: ServerOptions,
    consuming: watch::Sender<bool>,
    has_others: watch::Sender<Option<bool>>,
}

impl Server {
    pub fn new(broker: &Broker, options: ServerOptions) -> Self {
        Self {
            broker: broker.clone(),
            options,
            consuming: watch::Sender::new(false),
            has_others: watch::Sender::new(None),
        }
    }

    /// True while all of the shared, per-host and fanout queues are being consumed, and there is a connection to answer on.
    pub fn consuming(&self) -> watch::Receiver<bool> {
        self.consuming.subscribe()
    }

    /// Whether another kind of scheduler may share the queue, so that calls are acknowledged before they run.
    pub fn has_others(&self) -> watch::Receiver<Option<bool>> {
        self.has_others.subscribe()
    }

    /// Serves until `stop`, then gives back the messages that it has not begun and waits for those that it has.
    pub async fn run(self, handler: Arc<dyn Handler>, stop: CancellationToken) {
        let ServerOptions { topic, host, concurrency } = &self.options;
        let (broker, options) = (&self.broker, self.broker.options());
        let concurrency = (*concurrency).max(1);
        let limited = |prefetch| options.queues.limit_prefetch(prefetch);
        // Enough to hide the round trip of an acknowledgement, and little enough to leave overload in the broker.
        let ahead = limited((concurrency / 8).clamp(1, 8) as u16);
        let intake = |slots, ahead, ack| Intake {
            slots: Slots::new(slots),
            size: slots,
            ahead,
            ack,
            largest: LARGEST_CALL,
            may_gather: false,
        };
        let calls = Intake { may_gather: true, ..intake(concurrency, ahead, Ack::AfterUnlessShared) };
        let (retries, lone_retries) =
            (Intake { ack: Ack::After, may_gather: false, ..calls.clone() }, intake(1, 0, Ack::After));
        let own_calls = intake(HOST_SLOTS, 1, Ack::AfterUnlessShared);
        let casts = Intake { largest: LARGEST_MESSAGE, ..intake(1, limited(CAST_PREFETCH), Ack::Before) };

        let RetryQueues { first, later, workers } = RetryQueues::new(options, topic);
        let subscribe =
            |queue, intake: &Intake| Subscription::new(broker, queue, intake.prefetch(intake.ack != Ack::Before));
        let mut retry = subscribe(first.clone(), &retries);
        let mut lone_retry = subscribe(later.clone(), &lone_retries);
        let mut shared = subscribe(Queue::topic(options, topic), &calls).marked_on(workers.clone());
        let mut own = subscribe(Queue::topic(options, &format!("{topic}.{host}")), &own_calls);
        let mut fanout = subscribe(Queue::fanout(options, topic), &casts);
        let (publishing, is_publishing) = watch::channel(false);
        let states = [shared.consuming(), own.consuming(), fanout.consuming(), is_publishing];
        let watch_others = others::watch(broker, topic, &workers, shared.consuming(), &self.has_others);
        let queues = [(first.name, retry.consuming()), (later.name, lone_retry.consuming())];
        let dispatcher = Dispatcher::new(broker, handler, Retries { queues }, self.has_others(), stop.clone());
        tokio::join!(
            dispatcher.serve(&mut shared, calls),
            dispatcher.serve(&mut retry, retries),
            dispatcher.serve(&mut lone_retry, lone_retries),
            dispatcher.serve(&mut own, own_calls),
            dispatcher.serve(&mut fanout, casts),
            stop.run_until_cancelled(watch_others),
            stop.run_until_cancelled(report_publishing(broker, publishing)),
            async {
                stop.run_until_cancelled(report_consuming(states, &self.consuming)).await;
                self.consuming.send_replace(false);
            },
        );
        tokio::join!(fanout.close(), dispatcher.drain());
        futures_util::future::join_all([shared, retry, lone_retry, own].map(Subscription::close)).await;
    }
}

async fn report_publishing(broker: &Broker, is_connected: watch::Sender<bool>) {
    loop {
        let session = broker.publishing().await;
        is_connected.send_replace(true);
        session.lost().await;
        is_connected.send_replace(false);
    }
}

/// Ends as soon as one of the subscriptions does.
async fn report_consuming(mut states: [watch::Receiver<bool>; 4], all: &watch::Sender<bool>) {
    loop {
        let now = states.iter_mut().map(|state| *state.borrow_and_update()).filter(|&up| up).count() == states.len();
        all.send_if_modified(|before| std::mem::replace(before, now) != now);
        let changes = states.iter_mut().map(|state| Box::pin(state.changed()));
        if futures_util::future::select_all(changes).await.0.is_err() {
            return;
        }
    }
}
