//! Keeps workers that would contradict each other from sharing a queue. The broker is the judge: an exchange exists
//! for as long as any worker is bound to it, and cannot be declared again with another argument.

use std::time::Duration;

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, ExchangeDeleteOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{FieldTable, ShortString};
use uuid::Uuid;

use super::topology::text;
use super::{LinkError, Session, within};
use crate::rpc::{BrokerOptions, unique_id};

/// A worker that has just been killed is still bound for a moment.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(300);

/// What all workers on one broker must have in common.
#[derive(Clone, Debug)]
pub struct Agreement {
    pub(super) subject: String,
    value: String,
}

impl Agreement {
    pub fn on_ledger(options: &BrokerOptions, topic: &str, ledger: Uuid) -> Self {
        Self { subject: format!("ledger_{}_{topic}", options.control_exchange), value: ledger.to_string() }
    }

    /// Whether the exchange is there with another value. It stays as it is.
    pub async fn is_contradicted(&self, session: &Session) -> bool {
        let declare = async {
            self.declare(session, true).await?;
            self.declare(session, false).await
        };
        declare.await.is_err_and(|error| error.is_mismatch())
    }

    /// Returns false if the workers that are there have another value. Otherwise ours stands until the session ends.
    pub(super) async fn enter(&self, session: &Session) -> Result<bool, LinkError> {
        let exchange = self.exchange()?;
        for _ in 0..ATTEMPTS {
            match self.try_to_enter(session, &exchange).await {
                Err(error) if error.is_mismatch() || error.is_not_found() => {}
                entered => return entered.map(|()| true),
            }
            // One that nobody was ever bound to does not go by itself.
            let if_unused = ExchangeDeleteOptions { if_unused: true, nowait: false };
            if within(session.channel().await?.exchange_delete(exchange.clone(), if_unused)).await.is_err() {
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(false)
    }

    fn exchange(&self) -> Result<ShortString, LinkError> {
        Ok(ShortString::try_new(format!("novasched_{}", self.subject))?)
    }

    async fn declare(&self, session: &Session, passive: bool) -> Result<(), LinkError> {
        // This is the only argument of an exchange that RabbitMQ compares. No message is ever sent here.
        let mut arguments = FieldTable::default();
        arguments.insert("alternate-exchange".into(), text(&format!("novasched_{}", self.value)));
        let options = ExchangeDeclareOptions { passive, auto_delete: true, ..Default::default() };
        let channel = session.channel().await?;
        within(channel.exchange_declare(self.exchange()?, ExchangeKind::Fanout, options, arguments)).await
    }

    async fn try_to_enter(&self, session: &Session, exchange: &ShortString) -> Result<(), LinkError> {
        self.declare(session, false).await?;
        let (channel, queue) =
            (session.channel().await?, ShortString::from(format!("novasched_agreed_{}", unique_id())));
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        within(channel.queue_declare(queue.clone(), exclusive, FieldTable::default())).await?;
        within(channel.queue_bind(
            queue.clone(),
            exchange.clone(),
            "".into(),
            QueueBindOptions::default(),
            FieldTable::default(),
        ))
        .await?;
        // Before we were bound, another worker may have put its own exchange in the place of ours.
        let checked = self.declare(session, false).await;
        if checked.is_err() {
            within(channel.queue_delete(queue, Default::default())).await?;
        }
        checked
    }
}
