//! Notifications, sent in the background so that no request waits for them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lapin::Channel;
use lapin::options::BasicPublishOptions;
use lapin::types::ShortString;
use serde_json::{Map, Value};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::link::{LinkError, Queue, Session, within};
use super::message::Packet;
use super::{Broker, BrokerOptions, Context, unique_id};
use crate::retry::Backoff;
use crate::tls::TlsError;

const QUEUE_LENGTH: usize = 2048;
/// Sent before their confirms are awaited, since a durable queue confirms only once it has written to disk.
const BATCH: usize = 128;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NotifierDriver {
    /// Without oslo's envelope.
    Messaging,
    MessagingV2,
    Log,
}

#[derive(Debug, Clone)]
pub struct NotifierOptions {
    /// Empty turns notifications off.
    pub drivers: Vec<NotifierDriver>,
    /// Set if a driver needs it.
    pub broker: Option<BrokerOptions>,
    /// `[oslo_messaging_notifications] topics`, for the caller to put in its unversioned notifications.
    pub topics: Vec<String>,
    /// How often a refused publish is repeated; `None` is for ever.
    pub retries: Option<u32>,
}

/// Its priority is always INFO.
pub struct Notification {
    pub context: Context,
    pub publisher_id: String,
    pub event_type: String,
    pub payload: Value,
    pub topics: Vec<String>,
}

#[derive(Clone)]
pub struct Notifier {
    drivers: Arc<[NotifierDriver]>,
    queue: mpsc::Sender<(Notification, chrono::DateTime<chrono::Utc>)>,
    dropped: Arc<AtomicU64>,
    closing: CancellationToken,
    closed: CancellationToken,
}

impl Notifier {
    /// Returns at once. A driver that needs the broker gets a connection of its own.
    pub fn start(options: &NotifierOptions) -> Result<Self, TlsError> {
        let broker = options.broker.clone().map(|broker| Broker::start(broker, "notifications")).transpose()?;
        let (queue, mut waiting) = mpsc::channel(QUEUE_LENGTH);
        let (closing, closed) = (CancellationToken::new(), CancellationToken::new());
        let drivers: Arc<[_]> = options.drivers.as_slice().into();
        let notifier = Self {
            drivers: drivers.clone(),
            queue,
            dropped: Arc::default(),
            closing: closing.clone(),
            closed: closed.clone(),
        };
        let mut publisher = broker.map(|broker| Publisher { broker, retries: options.retries, open: None });
        tokio::spawn(async move {
            let _announce = closed.drop_guard();
            let mut batch = Vec::new();
            loop {
                if closing.run_until_cancelled(waiting.recv_many(&mut batch, BATCH)).await.is_none() {
                    waiting.close();
                    waiting.recv_many(&mut batch, BATCH).await;
                }
                if batch.is_empty() {
                    break;
                }
                let packets: Vec<_> = batch.drain(..).flat_map(|(event, time)| render(event, time, &drivers)).collect();
                if let Some(publisher) = &mut publisher {
                    publisher.publish(packets).await;
                }
            }
            if let Some(publisher) = publisher {
                publisher.broker.close().await;
            }
        });
        Ok(notifier)
    }

    /// If not, a payload is not worth building.
    pub fn is_enabled(&self) -> bool {
        !self.drivers.is_empty()
    }

    /// Never waits: while the queue is full, notifications are dropped and a warning says so.
    pub fn notify(&self, notification: Notification) {
        if self.is_enabled() && self.queue.try_send((notification, chrono::Utc::now())).is_err() {
            let dropped = self.dropped.fetch_add(1, Ordering::Relaxed) + 1;
            if dropped.is_power_of_two() {
                tracing::warn!(dropped, "dropping notifications, since RabbitMQ does not take them fast enough");
            }
        }
    }

    /// Gives the queued notifications a few seconds to leave.
    pub async fn close(&self) {
        self.closing.cancel();
        if tokio::time::timeout(FLUSH_TIMEOUT, self.closed.cancelled()).await.is_err() {
            tracing::warn!("some notifications could not be sent before shutting down");
        }
    }
}

/// Logs what the `log` driver wants, and returns the queues and packets for the other drivers.
fn render(
    event: Notification,
    time: chrono::DateTime<chrono::Utc>,
    drivers: &[NotifierDriver],
) -> Vec<(String, Packet)> {
    let Notification { context, publisher_id, event_type, payload, topics } = event;
    let fields = [
        ("message_id", uuid::Uuid::new_v4().to_string().into()),
        ("publisher_id", publisher_id.into()),
        ("event_type", event_type.into()),
        ("priority", "INFO".into()),
        ("payload", payload),
        ("timestamp", time.naive_utc().format("%Y-%m-%d %H:%M:%S%.6f").to_string().into()),
    ];
    let message: Map<_, Value> = fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
    let mut packets = Vec::new();
    for driver in drivers {
        let wrap = match driver {
            NotifierDriver::Messaging => Packet::bare,
            NotifierDriver::MessagingV2 => Packet::enveloped,
            NotifierDriver::Log => {
                let mut logged = Value::Object(message.clone());
                mask_secrets(&mut logged);
                tracing::info!(request_id = context.request_id, "notification {logged}");
                continue;
            }
        };
        for topic in &topics {
            let mut message = message.clone();
            message.insert("_unique_id".to_owned(), unique_id().into());
            context.write_redacted(&mut message);
            packets.push((format!("{topic}.info"), wrap(Value::Object(message).to_string())));
        }
    }
    packets
}

fn mask_secrets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_secrets),
        // An image's location can hold its store's credentials, as a login or in the query.
        Value::String(text) if text.contains("://") && text.contains(['@', '?']) => *value = "***".into(),
        Value::Object(entries) => {
            for (key, value) in entries {
                let key = key.to_lowercase();
                let words = ["pass", "token", "secret", "private_key", "user_data", "connection", "transport_url"];
                if words.iter().any(|word| key.contains(word)) {
                    *value = "***".into();
                }
                mask_secrets(value);
            }
        }
        _ => {}
    }
}

struct Publisher {
    broker: Broker,
    retries: Option<u32>,
    /// The channel, and the queues that have been declared since it was opened.
    open: Option<(Channel, HashSet<String>)>,
}

impl Publisher {
    async fn publish(&mut self, packets: Vec<(String, Packet)>) {
        let options = self.broker.options();
        let packets: Vec<_> =
            packets.into_iter().map(|(queue, packet)| (queue, packet.compressed(options.compression))).collect();
        let mut backoff = Backoff::new(options.first_retry, options.longest_retry);
        let mut unconfirmed = packets.as_slice();
        let mut failures = 0u32;
        while !unconfirmed.is_empty() {
            let session = self.broker.publishing().await;
            let Err(error) = self.attempt(&session, &mut unconfirmed).await else { break };
            failures = failures.saturating_add(1);
            if self.retries.is_some_and(|retries| failures > retries) {
                tracing::warn!(%error, count = unconfirmed.len(), "gave up sending notifications");
                break;
            }
            tracing::warn!(%error, "cannot send notifications; will try again");
            backoff.wait().await;
        }
    }

    /// Moves `unconfirmed` past each packet that the broker confirms.
    async fn attempt(&mut self, session: &Session, unconfirmed: &mut &[(String, Packet)]) -> Result<(), LinkError> {
        let (channel, mut declared) = match self.open.take().filter(|(channel, _)| channel.status().connected()) {
            Some(open) => open,
            None => (session.confirming_channel().await?, HashSet::new()),
        };
        let options = self.broker.options();
        let mut confirms = Vec::new();
        for (queue, Packet { body, properties }) in *unconfirmed {
            // The sender declares it, so that notifications keep until someone listens.
            if declared.insert(queue.clone()) {
                Queue::topic(options, queue).declare(session).await?;
            }
            let (exchange, key) = (ShortString::try_new(&options.control_exchange)?, ShortString::try_new(queue)?);
            let publish =
                channel.basic_publish(exchange, key, BasicPublishOptions::default(), body, properties.clone());
            confirms.push(within(publish).await?);
        }
        for confirm in confirms {
            if !within(confirm).await?.is_ack() {
                return Err(LinkError::new("the queue did not accept the message"));
            }
            *unconfirmed = &unconfirmed[1..];
        }
        self.open = Some((channel, declared));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_log_driver_masks_secrets_at_any_depth() {
        let mut payload = json!({"image": [{"name": "n", "Admin_Password": "planted"}], "auth_token": ["planted"]});
        mask_secrets(&mut payload);
        assert_eq!(payload, json!({"image": [{"name": "n", "Admin_Password": "***"}], "auth_token": "***"}));
    }
}
