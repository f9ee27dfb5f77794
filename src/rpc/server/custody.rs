//! A request's message, from its delivery to its acknowledgement.

use std::sync::Arc;

use lapin::BasicProperties;
use lapin::types::ShortString;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::rpc::link::Unacked;
use crate::rpc::message;

/// Dropping it acknowledges the message, if that is still to be done.
pub struct Custody {
    pub(super) message_id: Option<ShortString>,
    was_delivered_before: bool,
    deadline: Option<Instant>,
    held: Option<(Arc<Unacked>, DropGuard)>,
    /// The server does not finish draining while this exists.
    _unfinished: TaskTrackerToken,
}

impl Custody {
    pub(super) fn new(
        properties: &BasicProperties,
        arrived: Instant,
        is_redelivered: bool,
        tasks: &TaskTracker,
    ) -> Self {
        let time_left = message::time_left(properties, chrono::Utc::now() - arrived.elapsed());
        Self {
            message_id: properties.message_id().clone(),
            was_delivered_before: is_redelivered || message::lost_deliveries(properties) > 0,
            deadline: time_left.and_then(|left| arrived.checked_add(left)),
            held: None,
            _unfinished: tasks.token(),
        }
    }

    /// Puts off the acknowledgement until this is dropped, or until `sooner` resolves.
    pub(super) fn hold(&mut self, unacked: Unacked, sooner: impl Future + Send + 'static) {
        let (unacked, done) = (Arc::new(unacked), CancellationToken::new());
        self.held = Some((unacked.clone(), done.clone().drop_guard()));
        self._unfinished.task_tracker().spawn(async move {
            done.run_until_cancelled(sooner).await;
            unacked.ack().await;
        });
    }

    /// Whether another worker may have begun this request, before us or since we lost the broker.
    pub fn may_be_repeat(&self) -> bool {
        self.was_delivered_before || self.held.as_ref().is_some_and(|(unacked, _)| unacked.is_lost())
    }

    /// Waits until [`Self::may_be_repeat`] is up to date. That takes no time while the broker is being heard.
    pub async fn check_link(&self) {
        if let Some((unacked, _)) = self.held.as_ref().filter(|_| !self.may_be_repeat()) {
            unacked.check_link().await;
        }
    }

    /// Whether the message's `expiration` has certainly passed.
    pub fn has_expired(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }
}
