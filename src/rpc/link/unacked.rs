//! A message that is being served, and that the broker gives to another consumer if we go.

use std::sync::Arc;

use lapin::types::DeliveryTag;

use super::Session;
use super::acks::Acks;
use super::subscription::Marker;

pub struct Unacked {
    tag: DeliveryTag,
    /// Keeps the channel open even if its consumer has gone.
    acks: Arc<Acks>,
    session: Arc<Session>,
    _counted: Arc<Marker>,
}

impl Unacked {
    pub(super) fn new(tag: DeliveryTag, acks: &Arc<Acks>, session: &Arc<Session>, count: &Arc<Marker>) -> Self {
        Self { tag, acks: acks.clone(), session: session.clone(), _counted: count.clone() }
    }

    /// Call it once at most. Returns whether the acknowledgement was sent.
    pub async fn ack(&self) -> bool {
        self.acks.ack(self.tag).await
    }

    /// Whether the broker is known to have taken the message back.
    pub fn is_lost(&self) -> bool {
        !self.session.is_alive() || !self.acks.channel.status().connected()
    }

    /// Waits until [`Self::is_lost`] can be trusted, which it cannot while the link is cut silently.
    pub async fn check_link(&self) {
        self.session.check().await;
    }
}
