//! Finds out whether the broker would let us declare and consume a queue, without taking a message or leaving a trace.
//!
//! RabbitMQ checks a user's rights before it looks at the arguments. So an operation with a senseless argument tries
//! the right to the very name that a worker will use, and then fails without effect.

use lapin::options::{BasicConsumeOptions, ExchangeUnbindOptions, QueueDeclareOptions, QueueDeleteOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::{Exchange, Naming, Queue, integer, with_either_durability};
use crate::rpc::link::{LinkError, Session, within};
use crate::rpc::unique_id;

/// Should we be killed, the broker removes a stand-in after this long.
const STAND_IN_LASTS_MS: i64 = 60_000;
/// An argument that no binding has.
const NO_BINDING: &str = "x-novasched-check";

/// Call [`Self::end`] when done.
pub struct Rehearsal<'a> {
    session: &'a Session,
    prefix: String,
    /// Unbound queues in the place of those that do not exist yet. They stay to the end, since queues may be rationed.
    stand_ins: Vec<ShortString>,
}

impl<'a> Rehearsal<'a> {
    /// The names of stand-ins begin with `prefix`.
    pub fn new(session: &'a Session, prefix: String) -> Self {
        Self { session, prefix, stand_ins: Vec::new() }
    }

    /// What it takes to send to a queue through its exchange.
    pub async fn publish(&mut self, queue: &Queue) -> Result<(), LinkError> {
        self.declare(queue).await?;
        // Unbinding an exchange from itself takes the right to write to it.
        let (name, channel) = (ShortString::try_new(&queue.exchange.name)?, self.session.channel().await?);
        let (key, options) = (ShortString::try_new(&queue.key)?, ExchangeUnbindOptions::default());
        allowed(within(channel.exchange_unbind(name.clone(), name, key, options, senseless(NO_BINDING))).await)
    }

    pub async fn consume(&mut self, queue: &Queue) -> Result<(), LinkError> {
        self.declare(queue).await?;
        let (channel, options) = (self.session.channel().await?, BasicConsumeOptions::default());
        allowed(within(channel.basic_consume(name_of(queue)?, "".into(), options, senseless("x-priority"))).await)
    }

    async fn declare(&mut self, queue: &Queue) -> Result<(), LinkError> {
        let (session, name) = (self.session, name_of(queue)?);
        self.exchange(&queue.exchange).await?;
        self.may_configure(name.clone()).await?;
        if let Naming::Numbered { .. } = queue.naming {
            self.may_configure(ShortString::try_new(format!("{name}.lock"))?).await?;
        }
        // Unbinding takes the rights that binding does.
        let (exchange, key) = (ShortString::try_new(&queue.exchange.name)?, ShortString::try_new(&queue.key)?);
        let channel = session.channel().await?;
        allowed(within(channel.queue_unbind(name.clone(), exchange, key, senseless(NO_BINDING))).await)?;
        if session.consumers(name.clone()).await?.is_some() {
            // Declaring what exists changes nothing, and is refused if it is of another kind.
            return declare(session, queue, name, &queue.arguments).await;
        }
        let stand_in = ShortString::try_new(format!("{}{}", self.prefix, unique_id()))?;
        let mut arguments = queue.arguments.clone();
        if !queue.is_stream {
            arguments.insert("x-expires".into(), integer(STAND_IN_LASTS_MS));
        }
        match declare(session, queue, stand_in.clone(), &arguments).await {
            Ok(()) => self.stand_ins.push(stand_in),
            // A worker needs no right to the stand-in's name.
            Err(error) if error.is_denial() => {}
            Err(error) => {
                return Err(LinkError { text: error.text.replace(stand_in.as_str(), name.as_str()), ..error });
            }
        }
        Ok(())
    }

    pub async fn end(self) {
        for name in self.stand_ins {
            if let Ok(channel) = self.session.channel().await {
                let _ = within(channel.queue_delete(name, QueueDeleteOptions::default())).await;
            }
        }
    }

    async fn exchange(&self, exchange: &Exchange) -> Result<(), LinkError> {
        match exchange.clone().existing().declare(self.session).await {
            Ok(_) => exchange.declare(self.session).await.map(drop),
            // Rights go by name, whether it is a queue's or an exchange's.
            Err(error) if error.is_not_found() => self.may_configure(ShortString::try_new(&exchange.name)?).await,
            Err(error) => Err(error),
        }
    }

    async fn may_configure(&self, name: ShortString) -> Result<(), LinkError> {
        // Were the broker to accept the argument, an exclusive queue would still end with our connection.
        let (channel, options) = (self.session.channel().await?, QueueDeclareOptions::exclusive());
        allowed(within(channel.queue_declare(name, options, senseless("x-max-length"))).await)
    }
}

fn name_of(queue: &Queue) -> Result<ShortString, LinkError> {
    Ok(ShortString::try_new(match &queue.naming {
        Naming::Fresh { prefix } => format!("{prefix}{}", unique_id()),
        _ => queue.name.clone(),
    })?)
}

async fn declare(session: &Session, queue: &Queue, name: ShortString, arguments: &FieldTable) -> Result<(), LinkError> {
    let attempt = |durable| {
        let (name, options) = (name.clone(), QueueDeclareOptions { durable, ..queue.options });
        async move { within(session.channel().await?.queue_declare(name, options, arguments.clone())).await.map(drop) }
    };
    with_either_durability(queue.is_durable_on(session, queue.options.durable), attempt).await.map(drop)
}

fn senseless(argument: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert(argument.into(), AMQPValue::Boolean(true));
    arguments
}

/// Any refusal but that of a right is what the senseless argument was for.
fn allowed<T>(outcome: Result<T, LinkError>) -> Result<(), LinkError> {
    let is_expected = |error: &LinkError| error.is_not_found() || error.is_locked() || error.is_failed_precondition();
    outcome.map(drop).or_else(|error| if is_expected(&error) { Ok(()) } else { Err(error) })
}
