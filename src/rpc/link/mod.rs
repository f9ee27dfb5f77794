//! Connections, channels, queues and consumers: all that speaks AMQP itself.

mod connector;
mod session;
mod subscription;
mod topology;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use connector::Connector;
pub use session::{LinkError, Published, Session, within};
pub use subscription::{Received, Subscription};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
pub use topology::{Exchange, Queue};

use super::BrokerOptions;
use crate::retry::Backoff;
use crate::tls::TlsError;

/// A connection that ends sooner than this does not count as a recovery.
const STABLE_AFTER: Duration = Duration::from_secs(5);

/// A connection that is made again whenever it is lost, until [`Broker::close`] or until the last clone is dropped.
#[derive(Clone)]
pub struct Broker {
    options: Arc<BrokerOptions>,
    current: watch::Receiver<Option<Arc<Session>>>,
    closing: CancellationToken,
    _close_on_drop: Arc<DropGuard>,
}

impl Broker {
    /// Returns at once and connects in the background. `name` shows in the broker's list of connections.
    pub fn start(options: BrokerOptions, name: &str) -> Result<Self, TlsError> {
        let options = Arc::new(options);
        let connector = Connector::new(Arc::clone(&options), name)?;
        let (sender, current) = watch::channel(None);
        let closing = CancellationToken::new();
        let (stop, shared) = (closing.clone(), Arc::clone(&options));
        tokio::spawn(async move {
            stop.run_until_cancelled(supervise(connector, &shared, &sender)).await;
            if let Some(session) = sender.send_replace(None) {
                session.close().await;
            }
        });
        Ok(Self { options, current, _close_on_drop: Arc::new(closing.clone().drop_guard()), closing })
    }

    /// Ends the connection for all clones. Call it once the server has drained.
    pub async fn close(&self) {
        self.closing.cancel();
        let mut current = self.current.clone();
        while current.changed().await.is_ok() {}
    }

    pub(super) fn options(&self) -> &BrokerOptions {
        &self.options
    }

    /// Waits for a live connection: for ever, once closed.
    pub(super) async fn session(&self) -> Arc<Session> {
        let mut current = self.current.clone();
        let live = current.wait_for(|session| session.as_ref().is_some_and(|session| session.is_alive())).await;
        match live.ok().and_then(|session| session.clone()) {
            Some(session) => session,
            None => std::future::pending().await,
        }
    }
}

async fn supervise(mut connector: Connector, options: &BrokerOptions, current: &watch::Sender<Option<Arc<Session>>>) {
    let mut backoff = Backoff::new(options.first_retry, options.longest_retry);
    loop {
        let session = match connector.connect().await {
            Ok(session) => Arc::new(session),
            Err(error) => {
                let pause = backoff.next_delay();
                tracing::warn!(%error, "cannot connect to RabbitMQ; trying again in {:.1} s", pause.as_secs_f64());
                tokio::time::sleep(pause).await;
                continue;
            }
        };
        tracing::info!(broker = session.address(), "connected to RabbitMQ");
        let since = Instant::now();
        current.send_replace(Some(Arc::clone(&session)));
        let error = session.watch().await;
        current.send_replace(None);
        tracing::warn!(broker = session.address(), %error, "lost the connection to RabbitMQ");
        drop(session);
        if since.elapsed() < STABLE_AFTER {
            backoff.wait().await;
        } else {
            backoff.reset();
            tokio::time::sleep(options.reconnect_delay.mul_f64(fastrand::f64())).await;
        }
    }
}
