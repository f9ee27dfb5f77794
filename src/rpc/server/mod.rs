//! Serving a topic: each message is taken once, when there is room for it, and handed to a [`Handler`].

mod recent;
mod responder;
mod slot;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use recent::Recent;
use responder::Replies;
pub use responder::{Delivery, Responder};
use serde_json::value::RawValue;
pub use slot::Slot;
use slot::Slots;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::link::{Queue, Received, Subscription};
use super::message::{self, Body, Decoded, LARGEST_MESSAGE, Malformed};
use super::{Broker, Context, Failure};

/// Many calls run at once, so they get less room than casts. A real one takes tens of kilobytes.
pub(super) const LARGEST_CALL: usize = 8 << 20;
/// The per-host queue has slots of its own, so that a health probe is answered under overload.
const HOST_SLOTS: usize = 8;
const CAST_PREFETCH: u16 = 16;
const REMEMBERED_IDS: usize = 4096;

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
    /// Fanout casts come one at a time, in order.
    async fn handle(&self, incoming: Incoming);

    /// Hears of malformed, oversized and repeated messages.
    fn rejected(&self, rejection: Rejection);
}

pub struct Server {
    broker: Broker,
    options: ServerOptions,
    consuming: watch::Sender<bool>,
}

impl Server {
    pub fn new(broker: &Broker, options: ServerOptions) -> Self {
        Self { broker: broker.clone(), options, consuming: watch::Sender::new(false) }
    }

    /// True while all of the shared, per-host and fanout queues are being consumed.
    pub fn consuming(&self) -> watch::Receiver<bool> {
        self.consuming.subscribe()
    }

    /// Serves until `stop`, then gives back the messages that it has not begun and waits for those that it has.
    pub async fn run(self, handler: Arc<dyn Handler>, stop: CancellationToken) {
        let ServerOptions { topic, host, concurrency } = &self.options;
        let (broker, options) = (&self.broker, self.broker.options());
        // Enough to hide the round trip of an acknowledgement, and little enough to leave overload in the broker.
        let prefetch = (concurrency / 8).clamp(1, 8) as u16;
        let shared = Subscription::new(broker, Queue::topic(options, topic), prefetch);
        let own = Subscription::new(broker, Queue::topic(options, &format!("{topic}.{host}")), 1);
        let fanout = Subscription::new(broker, Queue::fanout(options, topic), CAST_PREFETCH);
        let states = [shared.consuming(), own.consuming(), fanout.consuming()];
        let dispatcher = Dispatcher {
            handler,
            replies: Arc::new(Replies::new(broker.clone())),
            seen: Mutex::new(Recent::new(REMEMBERED_IDS)),
            tasks: TaskTracker::new(),
            stop,
        };
        tokio::join!(
            dispatcher.serve(shared, (*concurrency).max(1), LARGEST_CALL),
            dispatcher.serve(own, HOST_SLOTS, LARGEST_CALL),
            dispatcher.serve(fanout, 1, LARGEST_MESSAGE),
            report_consuming(states, &self.consuming),
        );
        dispatcher.tasks.close();
        dispatcher.tasks.wait().await;
    }
}

/// Ends as soon as one of the subscriptions does.
async fn report_consuming(mut states: [watch::Receiver<bool>; 3], all: &watch::Sender<bool>) {
    loop {
        let now = states.iter_mut().map(|state| *state.borrow_and_update()).filter(|&up| up).count() == states.len();
        all.send_if_modified(|before| std::mem::replace(before, now) != now);
        let changes = states.iter_mut().map(|state| Box::pin(state.changed()));
        if futures_util::future::select_all(changes).await.0.is_err() {
            all.send_replace(false);
            return;
        }
    }
}

struct Dispatcher {
    handler: Arc<dyn Handler>,
    replies: Arc<Replies>,
    seen: Mutex<Recent<()>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Dispatcher {
    async fn serve(&self, mut subscription: Subscription, slots: usize, largest: usize) {
        let slots = Slots::new(slots);
        while let Some(delivery) = self.stop.run_until_cancelled(subscription.next()).await {
            let permit = tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                () = subscription.interrupted() => continue,
                permit = slots.acquire() => permit,
            };
            // Acknowledging first makes delivery at most once: a second run of a call would repeat its effects.
            let Some(received) = subscription.take(delivery).await else { continue };
            let decode = move |Received { body, properties }| message::decode(&body, &properties, largest);
            let slot = |bytes| slots.slot(permit, bytes, self.tasks.token());
            match received.read(decode).await {
                Some(Ok(request)) => {
                    let (Body::Oslo { args: json, .. } | Body::Plain(json)) = &request.body;
                    let slot = slot(json.get().len());
                    self.dispatch(request, slot);
                }
                Some(Err(malformed)) => self.reject(*malformed, slot(0)),
                None => {}
            }
        }
        subscription.close().await;
    }

    fn dispatch(&self, request: Decoded, slot: Slot) {
        let Decoded { body, context, unique_id, reply, heartbeat } = request;
        if unique_id.is_some_and(|id| self.seen.lock().insert(id, ()).is_some()) {
            return self
                .reject(Malformed { why: "it repeats an earlier message".to_owned(), context, reply: None }, slot);
        }
        let span = request_span(&context);
        let responder = reply.map(|address| self.replies.responder(address, &context, heartbeat, slot.clone()));
        let handler = Arc::clone(&self.handler);
        // A panic ends this task alone, and the responder that it drops tells the caller.
        let work = async move {
            handler.handle(Incoming::new(body, context, responder)).await;
            drop(slot);
        };
        tokio::spawn(work.instrument(span));
    }

    fn reject(&self, Malformed { why, context, reply }: Malformed, slot: Slot) {
        let span = request_span(&context);
        let responder = reply.map(|address| self.replies.responder(address, &context, None, slot.clone()));
        let handler = Arc::clone(&self.handler);
        let work = async move {
            let failure = Failure::malformed(&why);
            handler.rejected(Rejection { context, why, answered: responder.is_some() });
            if let Some(responder) = responder {
                responder.fail(failure).await;
            }
            drop(slot);
        };
        tokio::spawn(work.instrument(span));
    }
}

fn request_span(context: &Context) -> tracing::Span {
    tracing::info_span!("request", request_id = context.request_id, global_request_id = context.global_request_id)
}
