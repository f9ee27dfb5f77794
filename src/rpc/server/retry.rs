//! Messages whose worker went away. They go to queues of our own, where their deliveries can be counted and where no
//! scheduler gets them that would serve them as new.

use std::time::Duration;

use lapin::types::ShortString;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::rpc::link::{Published, Queue, Received};
use crate::rpc::message::{self, Packet};
use crate::rpc::{Broker, BrokerOptions};

/// A message that has been delivered so often without an acknowledgement is answered with an error.
pub const MOST_DELIVERIES: u32 = 5;
/// A worker that has just connected can get a message before it consumes the retry queues.
const TIME_TO_SUBSCRIBE: Duration = Duration::from_secs(2);

pub struct RetryQueues {
    /// For a message's second delivery.
    pub first: Queue,
    /// For later ones. A worker takes one of these at a time, so that a message that kills workers does not take
    /// the same others with it each time.
    pub later: Queue,
    /// Gets no messages. Its consumers are counted; see [`super::others`].
    pub workers: Queue,
}

impl RetryQueues {
    pub fn new(options: &BrokerOptions, topic: &str) -> Self {
        let queue = |name| Queue::topic(options, &format!("{topic}.novasched-{name}"));
        Self { first: queue("retry"), later: queue("retry-alone"), workers: queue("workers") }
    }
}

pub(super) struct Retries {
    /// The names of `first` and `later`, each with whether we consume it.
    pub queues: [(String, watch::Receiver<bool>); 2],
}

impl Retries {
    /// Returns whether the broker has confirmed the copy.
    pub async fn send(&self, broker: &Broker, message: &Received, lost_deliveries: u32) -> bool {
        let (name, mut is_consuming) = self.queues[usize::from(lost_deliveries > 1)].clone();
        let is_served = matches!(timeout(TIME_TO_SUBSCRIBE, is_consuming.wait_for(|&is| is)).await, Ok(Ok(_)));
        let (true, Ok(name)) = (is_served, ShortString::try_new(name)) else { return false };
        let properties = message::for_retry(&message.properties, lost_deliveries);
        let packet = Packet { body: message.body.clone(), properties };
        matches!(broker.publishing().await.publish("".into(), name, &packet, true).await, Published::Confirmed)
    }
}
