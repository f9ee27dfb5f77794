//! A message that is being served, and that the broker gives to another consumer if we go.

use std::sync::Arc;

use lapin::options::BasicAckOptions;
use lapin::{Acker, Channel};

use super::subscription::Marker;
use super::{Session, within};

pub struct Unacked {
    acker: Acker,
    /// Keeps the channel open even if its consumer has gone.
    channel: Channel,
    session: Arc<Session>,
    _counted: Arc<Marker>,
}

impl Unacked {
    pub(super) fn new(acker: Acker, channel: &Channel, session: &Arc<Session>, count: &Arc<Marker>) -> Self {
        Self { acker, channel: channel.clone(), session: session.clone(), _counted: count.clone() }
    }

    /// Returns whether the acknowledgement was sent.
    pub async fn ack(&self) -> bool {
        matches!(within(self.acker.ack(BasicAckOptions::default())).await, Ok(true))
    }

    /// Whether the broker is known to have taken the message back.
    pub fn is_lost(&self) -> bool {
        !self.session.is_alive() || !self.channel.status().connected()
    }

    /// Waits until [`Self::is_lost`] can be trusted, which it cannot while the link is cut silently.
    pub async fn check_link(&self) {
        self.session.check().await;
    }
}
