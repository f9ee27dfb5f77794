//! Messages between the workers of one topic. Any of them may be lost or late.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::link::{Exchange, LinkError, Queue, Received, Subscription, within};
use super::{Broker, unique_id};

const QUEUE_LENGTH: usize = 1024;
const LARGEST_PEER_MESSAGE: usize = 256 << 10;
const PREFETCH: u16 = 64;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Peers {
    outbox: mpsc::Sender<Vec<u8>>,
    consuming: watch::Receiver<bool>,
    broker: Broker,
}

impl Peers {
    /// Joins the workers of `topic` until `stop`. The receiver gives what the others send.
    pub fn start(broker: &Broker, topic: &str, stop: CancellationToken) -> (Self, mpsc::Receiver<Vec<u8>>) {
        let (outbox, mut unsent) = mpsc::channel(QUEUE_LENGTH);
        let (heard, inbox) = mpsc::channel(QUEUE_LENGTH);
        let exchange = Exchange::peers(broker.options(), topic);
        let prefetch = broker.options().queues.limit_prefetch(PREFETCH);
        let mut subscription = Subscription::new(broker, Queue::private("peer", exchange.clone(), ""), prefetch);
        let peers = Self { outbox, consuming: subscription.consuming(), broker: broker.clone() };
        let (broker, us) = (broker.clone(), ShortString::from(unique_id()));
        tokio::spawn(async move {
            let listen = async {
                loop {
                    let Received { body, properties } = subscription.receive().await;
                    let is_wanted = properties.app_id().as_ref() != Some(&us) && body.len() <= LARGEST_PEER_MESSAGE;
                    if is_wanted && heard.send(body).await.is_err() {
                        break;
                    }
                }
            };
            let speak = async {
                while let Err(error) = publish(&broker, &exchange, &us, &mut unsent).await {
                    tracing::debug!(%error, "cannot send messages to other workers");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            };
            stop.run_until_cancelled(futures_util::future::join(listen, speak)).await;
            subscription.close().await;
        });
        (peers, inbox)
    }

    /// Waits until a message can be sent, and an answer to it heard.
    pub async fn joined(&self) {
        let _ = self.consuming.clone().wait_for(|&is_consuming| is_consuming).await;
        self.broker.publishing().await;
    }

    /// Never waits: a message that is too large, or finds the queue full, is dropped.
    pub fn send(&self, message: Vec<u8>) {
        if message.len() > LARGEST_PEER_MESSAGE || self.outbox.try_send(message).is_err() {
            tracing::debug!("dropped a message to other workers");
        }
    }
}

/// Publishes until the channel fails or the last sender is gone.
async fn publish(
    broker: &Broker,
    exchange: &Exchange,
    us: &ShortString,
    unsent: &mut mpsc::Receiver<Vec<u8>>,
) -> Result<(), LinkError> {
    let session = broker.publishing().await;
    exchange.declare(&session).await?;
    let (name, channel) = (ShortString::try_new(&exchange.name)?, session.channel().await?);
    loop {
        let message = tokio::select! {
            message = unsent.recv() => message,
            () = session.lost() => return Err(LinkError::new("the connection was lost")),
        };
        let Some(message) = message else { return Ok(()) };
        let properties = BasicProperties::default().with_app_id(us.clone());
        within(channel.basic_publish(name.clone(), "".into(), BasicPublishOptions::default(), &message, properties))
            .await?;
    }
}
