//! Calls and casts in oslo's format, for commands. It connects once, and reports a failure rather than retry.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, Consumer};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::link::{Connector, Exchange, LinkError, Published, Session, within};
use super::message::{Packet, inflate};
use super::{BrokerOptions, Context, Failure, unique_id};
use crate::tls::TlsError;

pub(super) const REPLY_QUEUE_PREFIX: &str = "novasched_reply_";

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot connect to RabbitMQ: {0}")]
    NoBroker(String),
    #[error("RabbitMQ is up, but no worker is listening on {0}")]
    NoWorker(String),
    #[error("no answer came within {0:?}")]
    Timeout(Duration),
    /// The request may or may not have been served.
    #[error("RabbitMQ failed during the request: {0}")]
    Interrupted(String),
    /// The worker's own answer.
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl From<LinkError> for ClientError {
    fn from(error: LinkError) -> Self {
        Self::Interrupted(error.to_string())
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Target<'a> {
    /// Any one worker of the topic.
    Topic(&'a str),
    /// Any one worker of the topic on that host.
    #[cfg(feature = "internals")]
    Host { topic: &'a str, host: &'a str },
    /// Every worker of the topic.
    #[cfg(feature = "internals")]
    Fanout(&'a str),
}

pub struct Request<'a> {
    pub method: &'a str,
    pub version: &'a str,
    pub namespace: Option<&'a str>,
    pub context: &'a Context,
    /// An object.
    pub args: Value,
}

impl Request<'_> {
    fn into_message(self) -> Map<String, Value> {
        let mut message = Map::new();
        message.insert("method".to_owned(), self.method.into());
        message.insert("args".to_owned(), self.args);
        message.insert("version".to_owned(), self.version.into());
        message.extend(self.namespace.map(|namespace| ("namespace".to_owned(), namespace.into())));
        message.insert("_unique_id".to_owned(), unique_id().into());
        self.context.write(&mut message);
        message
    }
}

/// The calls that await an answer, by message id. `None` once no more answers can come.
type Waiting = Arc<Mutex<Option<HashMap<String, oneshot::Sender<Result<Value, Failure>>>>>>;

/// Any number of calls can run on one client at once.
pub struct Client {
    options: Arc<BrokerOptions>,
    session: Session,
    reply_queue: ShortString,
    waiting: Waiting,
    _listener: AbortOnDropHandle<()>,
}

impl Client {
    pub async fn connect(options: BrokerOptions) -> Result<Self, ClientError> {
        let options = Arc::new(options);
        let mut connector = Connector::new(Arc::clone(&options), "client")?;
        let session = connector.connect().await.map_err(|error| ClientError::NoBroker(error.to_string()))?;
        // The queue ends with the connection, which is how a worker learns that nobody is left to hear its answer.
        let reply_queue = ShortString::from(format!("{REPLY_QUEUE_PREFIX}{}", unique_id()));
        let channel = session.channel().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() };
        within(channel.queue_declare(reply_queue.clone(), exclusive, FieldTable::default())).await?;
        let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let replies =
            within(channel.basic_consume(reply_queue.clone(), "".into(), no_ack, FieldTable::default())).await?;
        let waiting = Arc::new(Mutex::new(Some(HashMap::new())));
        let listener = AbortOnDropHandle::new(tokio::spawn(listen(channel, replies, Arc::clone(&waiting))));
        Ok(Self { options, session, reply_queue, waiting, _listener: listener })
    }

    /// A call that no worker has served within `timeout` claims nothing.
    pub async fn call(
        &self,
        target: Target<'_>,
        request: Request<'_>,
        timeout: Duration,
    ) -> Result<Value, ClientError> {
        let msg_id = unique_id();
        let mut message = request.into_message();
        message.insert("_msg_id".to_owned(), msg_id.as_str().into());
        message.insert("_reply_q".to_owned(), self.reply_queue.as_str().into());
        message.insert("_timeout".to_owned(), Value::Null);
        self.exchange(target, self.packet(message), msg_id, timeout).await
    }

    /// Sends bare JSON as any AMQP client would. The answer is the reply's whole body, even if that tells of an error.
    pub async fn call_plain(&self, target: Target<'_>, body: &Value, timeout: Duration) -> Result<Value, ClientError> {
        let id = unique_id();
        let mut packet = Packet::bare(body.to_string());
        packet.properties =
            packet.properties.with_reply_to(self.reply_queue.clone()).with_correlation_id(id.as_str().into());
        self.exchange(target, packet, id, timeout).await
    }

    async fn exchange(
        &self,
        target: Target<'_>,
        mut packet: Packet,
        msg_id: String,
        timeout: Duration,
    ) -> Result<Value, ClientError> {
        let expiration = u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX);
        let now = chrono::Utc::now().timestamp().unsigned_abs();
        packet.properties = packet.properties.with_expiration(expiration.to_string().into()).with_timestamp(now);

        let (sender, answer) = oneshot::channel();
        if let Some(waiting) = self.waiting.lock().as_mut() {
            waiting.insert(msg_id.clone(), sender);
        } else {
            drop(sender);
        }
        let _forget = Forget(&self.waiting, &msg_id);
        let exchange = async {
            self.publish(target, &packet).await?;
            Ok(answer.await.map_err(|_| LinkError::new("the connection was lost"))??)
        };
        tokio::time::timeout(timeout, exchange).await.map_err(|_| ClientError::Timeout(timeout))?
    }

    /// Returns once the broker has the message.
    #[cfg(feature = "internals")]
    pub async fn cast(&self, target: Target<'_>, request: Request<'_>) -> Result<(), ClientError> {
        self.publish(target, &self.packet(request.into_message())).await
    }

    pub async fn close(self) {
        self.session.close().await;
    }

    fn packet(&self, message: Map<String, Value>) -> Packet {
        Packet::enveloped(Value::Object(message).to_string()).compressed(self.options.compression)
    }

    async fn publish(&self, target: Target<'_>, packet: &Packet) -> Result<(), ClientError> {
        let (exchange, queue) = match target {
            Target::Topic(topic) => (Exchange::control(&self.options), topic.to_owned()),
            #[cfg(feature = "internals")]
            Target::Host { topic, host } => (Exchange::control(&self.options), format!("{topic}.{host}")),
            #[cfg(feature = "internals")]
            Target::Fanout(topic) => (Exchange::fanout(&self.options, topic), topic.to_owned()),
        };
        let short = |name: &str| ShortString::try_new(name).map_err(LinkError::from);
        // Queues outlive their workers, so being routed does not show that anyone listens.
        if self.session.consumers(short(&queue)?).await?.unwrap_or(0) == 0 {
            return Err(ClientError::NoWorker(format!("the queue `{queue}`")));
        }
        match self.session.publish(short(&exchange.name)?, short(&queue)?, packet, true).await {
            Published::Confirmed => Ok(()),
            Published::Returned => Err(ClientError::NoWorker(format!("the exchange `{}`", exchange.name))),
            Published::TooLarge(error) | Published::NotSent(error) | Published::Unconfirmed(error) => Err(error.into()),
        }
    }
}

/// Removes a call from the waiting list, however it ends.
struct Forget<'a>(&'a Waiting, &'a str);

impl Drop for Forget<'_> {
    fn drop(&mut self) {
        if let Some(waiting) = self.0.lock().as_mut() {
            waiting.remove(self.1);
        }
    }
}

async fn listen(_channel: Channel, mut replies: Consumer, waiting: Waiting) {
    while let Some(Ok(delivery)) = replies.next().await {
        let plain = |body: &[u8]| {
            Some((delivery.properties.correlation_id().as_ref()?.to_string(), Ok(serde_json::from_slice(body).ok()?)))
        };
        let body = inflate(&delivery.data, &delivery.properties).ok();
        if let Some((msg_id, outcome)) = body.and_then(|body| read(&body).or_else(|| plain(&body)))
            && let Some(caller) = waiting.lock().as_mut().and_then(|waiting| waiting.remove(&msg_id))
        {
            // The caller may have timed out this very moment.
            let _ = caller.send(outcome);
        }
    }
    *waiting.lock() = None;
}

/// `None` for a heartbeat, and for anything that is not a reply.
fn read(body: &[u8]) -> Option<(String, Result<Value, Failure>)> {
    #[derive(Deserialize)]
    struct Envelope {
        #[serde(rename = "oslo.message")]
        message: String,
    }
    #[derive(Deserialize)]
    struct Reply {
        #[serde(default)]
        result: Value,
        failure: Option<String>,
        ending: bool,
        #[serde(rename = "_msg_id")]
        msg_id: String,
    }
    let Envelope { message } = serde_json::from_slice(body).ok()?;
    let reply = serde_json::from_str::<Reply>(&message).ok().filter(|reply| reply.ending)?;
    let outcome = match reply.failure {
        None => Ok(reply.result),
        Some(failure) => Err(serde_json::from_str(&failure)
            .unwrap_or_else(|_| Failure::new("novasched", "RemoteError", "The worker's error cannot be read."))),
    };
    Some((reply.msg_id, outcome))
}
