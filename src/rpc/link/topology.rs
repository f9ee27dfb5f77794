//! Exchanges and queues, declared as oslo.messaging declares them.

pub(super) mod rehearsal;

use std::time::Duration;

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::session::within_time;
use super::{LinkError, Session, within};
use crate::rpc::{BrokerOptions, QueueManager, QueueOptions, unique_id};

/// RabbitMQ takes over a minute to say that the node of a queue is gone.
const DECLARE_TIME: Duration = Duration::from_secs(120);
const MOST_WORKERS_PER_HOST: u32 = 1024;
const PRIVATE_QUEUE_LENGTH: i64 = 10_000;
const PRIVATE_QUEUE_BYTES: i64 = 64 << 20;

#[derive(Debug, Clone)]
pub struct Exchange {
    pub name: String,
    kind: ExchangeKind,
    options: ExchangeDeclareOptions,
}

impl Exchange {
    pub fn control(options: &BrokerOptions) -> Self {
        let QueueOptions { durable, quorum, auto_delete, .. } = options.queues;
        let declare = ExchangeDeclareOptions { durable: durable || quorum, auto_delete, ..Default::default() };
        Self { name: options.control_exchange.clone(), kind: ExchangeKind::Topic, options: declare }
    }

    pub fn fanout(options: &BrokerOptions, topic: &str) -> Self {
        let durable = options.queues.transient_quorum;
        let options = ExchangeDeclareOptions { durable, auto_delete: true, ..Default::default() };
        Self { name: format!("{topic}_fanout"), kind: ExchangeKind::Fanout, options }
    }

    pub fn peers(options: &BrokerOptions, topic: &str) -> Self {
        let name = format!("novasched_peers_{}_{topic}", options.control_exchange);
        Self { name, kind: ExchangeKind::Fanout, options: ExchangeDeclareOptions::default() }
    }

    /// The same exchange, to be used if it exists but never created.
    pub fn existing(mut self) -> Self {
        self.options.passive = true;
        self
    }

    /// Takes the exchange as it is if it differs in durability alone. Returns whether it is durable.
    pub async fn declare(&self, session: &Session) -> Result<bool, LinkError> {
        let name = ShortString::try_new(&self.name)?;
        with_either_durability(self.options.durable, |durable| {
            let (name, options) = (name.clone(), ExchangeDeclareOptions { durable, ..self.options });
            async move {
                let channel = session.channel().await?;
                within(channel.exchange_declare(name, self.kind.clone(), options, FieldTable::default())).await
            }
        })
        .await
    }
}

#[derive(Debug, Clone)]
enum Naming {
    Fixed,
    /// The lowest number that no other worker holds.
    Numbered {
        prefix: String,
    },
    /// A new name on each connection: the broker may think that the last one still owns the old name.
    Fresh {
        prefix: String,
    },
}

/// A queue and its one binding.
#[derive(Debug, Clone)]
pub struct Queue {
    pub name: String,
    pub is_stream: bool,
    /// Nobody will want it once this process has ended.
    pub is_disposable: bool,
    naming: Naming,
    exchange: Exchange,
    key: String,
    options: QueueDeclareOptions,
    arguments: FieldTable,
}

impl Queue {
    /// A queue on the control exchange whose binding key is its name.
    pub fn topic(options: &BrokerOptions, name: &str) -> Self {
        let exchange = Exchange::control(options);
        let ExchangeDeclareOptions { durable, auto_delete, .. } = exchange.options;
        Self {
            name: name.to_owned(),
            is_stream: false,
            is_disposable: false,
            naming: Naming::Fixed,
            exchange,
            key: name.to_owned(),
            options: QueueDeclareOptions { durable, auto_delete, ..Default::default() },
            arguments: replication(&options.queues, options.queues.quorum),
        }
    }

    /// This worker's copy of a topic's fanout casts.
    pub fn fanout(options: &BrokerOptions, topic: &str) -> Self {
        let queues = &options.queues;
        let exchange = Exchange::fanout(options, topic);
        let ttl = Some(i64::from(queues.transient_ttl_seconds)).filter(|&seconds| seconds > 0);
        let mut queue = Self {
            name: exchange.name.clone(),
            is_stream: queues.stream_fanout,
            is_disposable: false,
            naming: Naming::Fixed,
            exchange,
            key: topic.to_owned(),
            options: QueueDeclareOptions { durable: queues.transient_quorum, ..Default::default() },
            arguments: FieldTable::default(),
        };
        if queue.is_stream {
            queue.arguments.insert("x-queue-type".into(), text("stream"));
            if let Some(seconds) = ttl {
                queue.arguments.insert("x-max-age".into(), text(&format!("{seconds}s")));
            }
            return queue;
        }
        queue.arguments = replication(queues, queues.transient_quorum);
        if let Some(seconds) = ttl {
            queue.arguments.insert("x-expires".into(), integer(seconds * 1000));
        }
        if let Some(QueueManager { hostname, process_name }) = &queues.manager {
            // Python counts 1, 2, 3 in a file of its own, so a bare number could be one of its names.
            let prefix = format!("{}_{hostname}:{process_name}:novasched-", queue.name);
            queue.name = format!("{prefix}1");
            queue.naming = Naming::Numbered { prefix };
        } else {
            queue.name = format!("{}_{}", queue.name, unique_id());
            queue.is_disposable = true;
        }
        queue
    }

    /// A queue that ends with our connection, and drops its oldest messages rather than grow.
    pub fn private(purpose: &str, exchange: Exchange, key: &str) -> Self {
        let mut arguments = FieldTable::default();
        arguments.insert("x-max-length".into(), integer(PRIVATE_QUEUE_LENGTH));
        arguments.insert("x-max-length-bytes".into(), integer(PRIVATE_QUEUE_BYTES));
        let prefix = format!("novasched_{purpose}_");
        Self {
            name: prefix.clone(),
            is_stream: false,
            is_disposable: true,
            naming: Naming::Fresh { prefix },
            exchange,
            key: key.to_owned(),
            options: QueueDeclareOptions { exclusive: true, auto_delete: true, ..Default::default() },
            arguments,
        }
    }

    /// Settles the name to be used on this connection.
    pub async fn choose_name(&mut self, session: &Session) -> Result<(), LinkError> {
        match &self.naming {
            Naming::Fixed => {}
            Naming::Fresh { prefix } => self.name = format!("{prefix}{}", unique_id()),
            Naming::Numbered { prefix } => self.name = reserve_name(session, &self.name, prefix).await?,
        }
        Ok(())
    }

    fn is_durable_on(&self, session: &Session, by_configuration: bool) -> bool {
        by_configuration || (session.makes_queues_durable && !self.options.exclusive)
    }

    /// Declares the exchange, the queue and the binding.
    pub async fn declare(&self, session: &Session) -> Result<(), LinkError> {
        let name = ShortString::try_new(&self.name)?;
        let exchange_is_durable = self.exchange.declare(session).await?;
        // Python gives up the queue's durability with the exchange's, and must be able to declare it after us.
        let must_be_durable = self.arguments.contains_key("x-queue-type");
        let durable = self.is_durable_on(session, self.options.durable && (exchange_is_durable || must_be_durable));
        let declare = |durable| {
            let (name, options) = (name.clone(), QueueDeclareOptions { durable, ..self.options });
            async move {
                let channel = session.channel().await?;
                within_time(DECLARE_TIME, channel.queue_declare(name, options, self.arguments.clone())).await.map(drop)
            }
        };
        match with_either_durability(durable, &declare).await {
            // A classic queue lives on one node, and the cluster remembers it after that node has gone. As in
            // oslo.messaging, it is deleted, with any calls in it, so that it can be made anew on a node that is up.
            Err(error) if error.is_not_found() && !must_be_durable => {
                tracing::warn!(queue = self.name, %error, "deleting a queue whose node is gone");
                within(session.channel().await?.queue_delete(name.clone(), QueueDeleteOptions::default())).await?;
                with_either_durability(durable, &declare).await?
            }
            declared => declared?,
        };
        let (exchange, key) = (ShortString::try_new(&self.exchange.name)?, ShortString::try_new(&self.key)?);
        let channel = session.channel().await?;
        within(channel.queue_bind(name, exchange, key, QueueBindOptions::default(), FieldTable::default())).await
    }
}

/// Each attempt needs a channel of its own, since a refusal closes it. Returns the durability that was accepted.
async fn with_either_durability<F>(wanted: bool, declare: impl Fn(bool) -> F) -> Result<bool, LinkError>
where
    F: Future<Output = Result<(), LinkError>>,
{
    match declare(wanted).await {
        Err(error) if error.is_durability_mismatch() => declare(!wanted).await.map(|()| !wanted).map_err(|_| error),
        outcome => outcome.map(|()| wanted),
    }
}

/// An empty exclusive queue serves as the lock on a name. Unlike a lock file, it also keeps apart containers that
/// share a host name; and it ends with the connection.
async fn reserve_name(session: &Session, preferred: &str, prefix: &str) -> Result<String, LinkError> {
    let numbered = (1..=MOST_WORKERS_PER_HOST).map(|number| format!("{prefix}{number}"));
    for name in std::iter::once(preferred.to_owned()).chain(numbered.filter(|name| name != preferred)) {
        let lock = ShortString::try_new(format!("{name}.lock"))?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        match within(session.channel().await?.queue_declare(lock, exclusive, FieldTable::default())).await {
            Ok(_) => return Ok(name),
            Err(error) if error.is_locked() => {}
            Err(error) => return Err(error),
        }
    }
    Err(LinkError::new(format!("more than {MOST_WORKERS_PER_HOST} workers share one host name")))
}

fn replication(queues: &QueueOptions, quorum: bool) -> FieldTable {
    let mut arguments = FieldTable::default();
    if queues.mirrored {
        arguments.insert("x-ha-policy".into(), text("all"));
    }
    if quorum {
        arguments.insert("x-queue-type".into(), text("quorum"));
        let limits = [
            ("x-delivery-limit", queues.quorum_delivery_limit),
            ("x-max-in-memory-length", queues.quorum_max_memory_length.into()),
            ("x-max-in-memory-bytes", queues.quorum_max_memory_bytes),
        ];
        for (name, limit) in limits.into_iter().filter(|&(_, limit)| limit != 0) {
            arguments.insert(name.into(), integer(limit));
        }
    }
    arguments
}

pub(super) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

/// As wide as Python would send it.
fn integer(value: i64) -> AMQPValue {
    i32::try_from(value).map_or(AMQPValue::LongLongInt(value), AMQPValue::LongInt)
}
