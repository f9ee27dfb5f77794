//! Copies of the requests that others serve.

use tokio::sync::watch;

use super::link::{Exchange, Queue, Received, Subscription};
use super::server::LARGEST_CALL;
use super::{Broker, Incoming, message};

const PREFETCH: u16 = 8;

/// Listens in on a topic's shared queue from a private one. It takes nothing from the servers, and cannot reply.
pub struct Tap {
    subscription: Subscription,
}

impl Tap {
    /// Listening starts with the first [`Self::next`].
    pub fn new(broker: &Broker, topic: &str) -> Self {
        let queue = Queue::private("tap", Exchange::control(broker.options()).existing(), topic);
        Self { subscription: Subscription::new(broker, queue, broker.options().queues.limit_prefetch(PREFETCH)) }
    }

    pub fn consuming(&self) -> watch::Receiver<bool> {
        self.subscription.consuming()
    }

    /// The next well-formed request, without a responder. The oldest are dropped when the reader falls far behind.
    pub async fn next(&mut self) -> Incoming {
        loop {
            let decode = |Received { body, properties }| message::decode(&body, &properties, LARGEST_CALL);
            match self.subscription.receive().await.read(decode).await {
                Some(Ok(request)) => return Incoming::new(request.body, request.context, None),
                Some(Err(malformed)) => tracing::warn!("skipped a message: {}", malformed.why),
                None => {}
            }
        }
    }
}
