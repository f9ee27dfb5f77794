//! Connections, channels, queues and consumers: all that speaks AMQP itself.

mod acks;
mod agreement;
mod bundles;
mod connector;
mod pace;
mod session;
mod subscription;
mod topology;
mod unacked;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use agreement::Agreement;
pub use connector::Connector;
use pace::Pace;
use session::STATUS_POLL;
pub use session::{LinkError, Published, Session, within};
pub use subscription::{Received, Subscription};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use topology::rehearsal::Rehearsal;
pub use topology::{Exchange, Queue};
pub use unacked::Unacked;

use super::BrokerOptions;
use crate::tls::TlsError;

/// A connection that ends sooner than this does not count as a recovery.
const STABLE_AFTER: Duration = Duration::from_secs(5);

pub const DURABLE_QUEUES_ADVICE: &str =
    "set rabbit_quorum_queue and rabbit_transient_quorum_queue in [oslo_messaging_rabbit] on every Nova service";

type Current = watch::Receiver<Option<Arc<Session>>>;

/// Two connections, one to consume on and one to publish on, since an alarm at the broker blocks a connection that
/// publishes, with its acknowledgements. Each is opened when first needed, and again whenever it is lost, until
/// [`Broker::close`] or until the last clone is dropped.
#[derive(Clone)]
pub struct Broker {
    options: Arc<BrokerOptions>,
    connector: Connector,
    consuming: Arc<OnceLock<Current>>,
    publishing: Arc<OnceLock<Current>>,
    agreement: Option<Agreement>,
    disagreed: CancellationToken,
    closing: CancellationToken,
    _close_on_drop: Arc<DropGuard>,
}

impl Broker {
    /// `name` shows in the broker's list of connections.
    pub fn start(options: BrokerOptions, name: &str) -> Result<Self, TlsError> {
        let (options, closing) = (Arc::new(options), CancellationToken::new());
        Ok(Self {
            connector: Connector::new(Arc::clone(&options), name)?,
            options,
            consuming: Arc::default(),
            publishing: Arc::default(),
            agreement: None,
            disagreed: CancellationToken::new(),
            _close_on_drop: Arc::new(closing.clone().drop_guard()),
            closing,
        })
    }

    /// Nothing is then consumed on a connection unless the other workers have the same value.
    pub fn with_agreement(self, agreement: Option<Agreement>) -> Self {
        Self { agreement, ..self }
    }

    /// Resolves when they are found to have another. Nothing is consumed from then on.
    pub async fn disagreement(&self) {
        self.disagreed.cancelled().await;
    }

    /// Ends the connections for all clones. Call it once the server has drained.
    pub async fn close(&self) {
        self.closing.cancel();
        for mut current in [&self.consuming, &self.publishing].into_iter().filter_map(|it| it.get().cloned()) {
            while current.changed().await.is_ok() {}
        }
    }

    pub(super) fn options(&self) -> &BrokerOptions {
        &self.options
    }

    /// Waits for a live connection to consume on: for ever, once closed.
    pub(super) async fn consuming(&self) -> Arc<Session> {
        live(self.consuming.get_or_init(|| self.keep_connected("consume", self.agreement.clone()))).await
    }

    /// The same, to publish on.
    pub(super) async fn publishing(&self) -> Arc<Session> {
        live(self.publishing.get_or_init(|| self.keep_connected("publish", None))).await
    }

    /// Waits until the broker would take a message.
    pub(super) async fn able_to_publish(&self) {
        while self.publishing().await.is_blocked() {
            tokio::time::sleep(STATUS_POLL).await;
        }
    }

    fn keep_connected(&self, purpose: &'static str, agreement: Option<Agreement>) -> Current {
        let (sender, current) = watch::channel(None);
        let (connector, options, stop) = (self.connector.clone(), Arc::clone(&self.options), self.closing.clone());
        let disagreed = self.disagreed.clone();
        tokio::spawn(async move {
            if stop.run_until_cancelled(supervise(connector, &options, purpose, agreement, &sender)).await.is_some() {
                disagreed.cancel();
            }
            if let Some(session) = sender.send_replace(None) {
                session.close().await;
            }
        });
        current
    }
}

async fn live(current: &Current) -> Arc<Session> {
    let mut current = current.clone();
    let live = current.wait_for(|session| session.as_ref().is_some_and(|session| session.is_alive())).await;
    match live.ok().and_then(|session| session.clone()) {
        Some(session) => session,
        None => std::future::pending().await,
    }
}

/// Returns only if the other workers disagree.
async fn supervise(
    mut connector: Connector,
    options: &BrokerOptions,
    to: &str,
    agreement: Option<Agreement>,
    current: &watch::Sender<Option<Arc<Session>>>,
) {
    let mut pace = Pace::new(options.first_retry, options);
    let mut makes_queues_durable = false;
    loop {
        let mut session = match connector.connect().await {
            Ok(session) => session,
            Err(error) => {
                if pace.is_news(&error) {
                    tracing::warn!(to, %error, "cannot connect to RabbitMQ, and will keep trying");
                }
                pace.wait(&error).await;
                continue;
            }
        };
        if let Some(agreement) = &agreement {
            match agreement.enter(&session).await {
                Ok(true) => {}
                Ok(false) => return session.close().await,
                Err(error) if error.is_denial() => {
                    tracing::warn!(%error, subject = agreement.subject, "cannot check that the workers agree")
                }
                Err(error) => {
                    tracing::warn!(to, %error, "lost the connection to RabbitMQ");
                    session.close().await;
                    pace.wait(&error).await;
                    continue;
                }
            }
        }
        session.makes_queues_durable = makes_queues_durable;
        let (session, since) = (Arc::new(session), Instant::now());
        tracing::info!(to, broker = session.address(), "connected to RabbitMQ");
        current.send_replace(Some(Arc::clone(&session)));
        let error = session.watch().await;
        current.send_replace(None);
        if error.demands_durable_queues() && options.queues.may_become_durable && !makes_queues_durable {
            tracing::info!("this RabbitMQ has no transient queues, so ours will be durable");
            makes_queues_durable = true;
            continue;
        }
        tracing::warn!(to, broker = session.address(), %error, "lost the connection to RabbitMQ");
        if error.demands_durable_queues() {
            tracing::error!("this RabbitMQ has no transient queues; {DURABLE_QUEUES_ADVICE}");
        }
        drop(session);
        if since.elapsed() < STABLE_AFTER {
            pace.wait(&error).await;
        } else {
            pace.reset();
            tokio::time::sleep(options.reconnect_delay.mul_f64(fastrand::f64())).await;
        }
    }
}
