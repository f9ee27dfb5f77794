//! Takes the messages of one queue after another, and starts a task for each.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use lapin::message::Delivery;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::custody::Custody;
use super::recent::Recent;
use super::responder::Replies;
use super::retry::{MOST_DELIVERIES, Retries};
use super::slot::{Slot, Slots};
use super::{Handler, Incoming, Rejection};
use crate::rpc::link::{Received, Subscription};
use crate::rpc::message::{self, Body, Decoded, Malformed, ReplyAddress};
use crate::rpc::{Broker, Context, Failure};

const REMEMBERED_IDS: usize = 4096;
/// How often to look whether requests that are only waiting have used up a consumer's prefetch.
const STALL_CHECK: Duration = Duration::from_millis(50);

/// When a queue's messages are acknowledged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ack {
    Before,
    After,
    /// Before, while the broker could give the message to a scheduler that would serve it a second time.
    AfterUnlessShared,
}

/// How one queue is served.
#[derive(Clone)]
pub(super) struct Intake {
    pub slots: Slots,
    /// How many slots there are.
    pub size: usize,
    /// How many messages may wait in this process for a slot.
    pub ahead: u16,
    pub ack: Ack,
    pub largest: usize,
    pub may_gather: bool,
}

impl Intake {
    pub fn prefetch(&self, acks_after: bool) -> u16 {
        self.ahead.saturating_add(if acks_after { self.size.try_into().unwrap_or(u16::MAX) } else { 0 })
    }
}

pub(super) struct Dispatcher {
    broker: Broker,
    handler: Arc<dyn Handler>,
    replies: Arc<Replies>,
    retries: Retries,
    has_others: watch::Receiver<Option<bool>>,
    seen: Mutex<Recent<()>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Dispatcher {
    pub fn new(
        broker: &Broker,
        handler: Arc<dyn Handler>,
        retries: Retries,
        has_others: watch::Receiver<Option<bool>>,
        stop: CancellationToken,
    ) -> Self {
        let (replies, seen) = (Arc::new(Replies::new(broker.clone())), Mutex::new(Recent::new(REMEMBERED_IDS)));
        Self { broker: broker.clone(), handler, replies, retries, has_others, seen, tasks: TaskTracker::new(), stop }
    }

    /// Ends when the server is stopped, and gives back the messages that it has not begun.
    pub async fn serve(&self, subscription: &mut Subscription, intake: Intake) {
        let mut checks = tokio::time::interval_at(Instant::now() + STALL_CHECK, STALL_CHECK);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut has_others = self.has_others.clone();
        let waiting = loop {
            let prefetch = intake.prefetch(self.acks_after(&intake));
            if subscription.prefetch() != prefetch {
                subscription.renew(prefetch).await;
            }
            if self.stop.run_until_cancelled(subscription.maintain()).await.is_none() {
                break None;
            }
            let may_stall = intake.ahead > 0 && subscription.is_full();
            let delivery = tokio::select! {
                biased;
                () = self.stop.cancelled() => break None,
                Ok(()) = has_others.changed() => continue,
                _ = checks.tick(), if may_stall => {
                    // Requests that only wait have given up their slots, but their messages are still unacknowledged.
                    let has_room = intake.slots.free() * 2 >= intake.size;
                    if has_room && subscription.is_full() && self.broker.able_to_publish().now_or_never().is_some() {
                        subscription.renew(prefetch).await;
                    }
                    continue;
                }
                delivery = subscription.wait() => delivery,
            };
            let Some(delivery) = delivery else { continue };
            let arrived = Instant::now();
            let permit = tokio::select! {
                biased;
                () = self.stop.cancelled() => break Some(delivery),
                () = subscription.interrupted() => continue,
                permit = self.room_in(&intake) => permit,
            };
            self.begin(subscription, &intake, delivery, arrived, permit).await;
            // The few messages that a full batch leaves over join the next, and do not make one of their own.
            if intake.may_gather && (intake.slots.free() == 0 || !subscription.has_waiting()) {
                let pause = self.handler.pause();
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
            }
        };
        subscription.stop(waiting).await;
    }

    /// Waits for the requests that have been begun, and for their acknowledgements.
    pub async fn drain(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn acks_after(&self, intake: &Intake) -> bool {
        intake.ack == Ack::After || (intake.ack == Ack::AfterUnlessShared && *self.has_others.borrow() != Some(true))
    }

    /// While no answer could be sent, messages are better off in the broker.
    async fn room_in(&self, intake: &Intake) -> OwnedSemaphorePermit {
        if intake.ack == Ack::AfterUnlessShared {
            let _ = self.has_others.clone().wait_for(Option::is_some).await;
        }
        let permit = intake.slots.acquire().await;
        self.broker.able_to_publish().await;
        permit
    }

    async fn begin(
        &self,
        subscription: &mut Subscription,
        intake: &Intake,
        delivery: Delivery,
        arrived: Instant,
        permit: OwnedSemaphorePermit,
    ) {
        let is_redelivered = delivery.redelivered && intake.ack != Ack::Before;
        let mut custody = Custody::new(&delivery.properties, arrived, is_redelivered, &self.tasks);
        let received = if is_redelivered {
            let Some((received, unacked)) = subscription.hold(delivery).await else { return };
            let lost = message::lost_deliveries(&received.properties).saturating_add(1);
            if lost >= MOST_DELIVERIES {
                custody.hold(unacked, std::future::pending::<()>());
                return self.give_up(received, lost, intake.slots.slot(permit, 0, custody)).await;
            }
            let is_sent = self.retries.send(&self.broker, &received, lost).await;
            // A message that no retry queue takes is served here, and for the last time.
            if !unacked.ack().await || is_sent {
                return;
            }
            received
        } else if self.acks_after(intake) {
            let Some((received, unacked)) = subscription.hold(delivery).await else { return };
            custody.hold(unacked, self.others_come(intake.ack));
            received
        } else {
            let Some(received) = subscription.take(delivery).await else { return };
            received
        };
        let largest = intake.largest;
        let decode = move |Received { body, properties }| message::decode(&body, &properties, largest);
        let slot = |bytes| intake.slots.slot(permit, bytes, custody);
        match received.read(decode).await {
            Some(Ok(request)) => {
                let (Body::Oslo { args: json, .. } | Body::Plain(json)) = &request.body;
                let slot = slot(json.get().len());
                self.dispatch(request, slot);
            }
            Some(Err(malformed)) => {
                let failure = Failure::malformed(&malformed.why);
                self.reject(*malformed, failure, slot(0));
            }
            None => {}
        }
    }

    fn others_come(&self, ack: Ack) -> impl Future<Output = ()> + use<> {
        let mut has_others = self.has_others.clone();
        async move {
            if ack == Ack::After || has_others.wait_for(|has_others| *has_others == Some(true)).await.is_err() {
                std::future::pending().await
            }
        }
    }

    fn dispatch(&self, request: Decoded, slot: Slot) {
        let Decoded { body, context, unique_id, reply, heartbeat } = request;
        let is_seen = unique_id.is_some_and(|id| self.seen.lock().insert(id, ()).is_some());
        // The answer to an earlier delivery may have been lost with the connection.
        if is_seen && !slot.custody().may_be_repeat() {
            let why = "it repeats an earlier message".to_owned();
            return request_span(&context)
                .in_scope(|| self.handler.rejected(Rejection { context, why, answered: false }));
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

    /// Answers without parsing the message, since that may be what kills workers.
    async fn give_up(&self, received: Received, deliveries: u32, slot: Slot) {
        let reply = received.read(|it| message::find_address(&it.body, &it.properties)).await.flatten();
        let context = Context::default();
        let mut failure = Failure::too_many_deliveries(deliveries, &context.request_id);
        if matches!(reply, Some(ReplyAddress::Oslo { .. })) {
            failure = self.handler.for_oslo(failure);
        }
        let why = format!("it was delivered {deliveries} times, and no worker finished it");
        self.reject(Malformed { why, context, reply }, failure, slot);
    }

    fn reject(&self, Malformed { why, context, reply }: Malformed, failure: Failure, slot: Slot) {
        let span = request_span(&context);
        let responder = reply.map(|address| self.replies.responder(address, &context, None, slot.clone()));
        let handler = Arc::clone(&self.handler);
        let work = async move {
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
