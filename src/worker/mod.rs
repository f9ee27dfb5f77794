//! The running service: start-up, dispatch, periodic tasks, signals and shutdown.

mod dispatch;
mod notify;
mod peers;
mod periodic;
mod plain;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::dispatch::Dispatch;
pub use self::dispatch::caller;
use self::notify::Notifications;
use crate::backend::{Access, Backend};
use crate::config::{Config, Setup};
use crate::observe::http::Site;
use crate::observe::{Observer, Running};
use crate::openstack::StartError;
use crate::retry::Backoff;
use crate::rpc::{Broker, Server};
use crate::scheduler::{Refresh, Scheduler};
use crate::wire::TOPIC;

/// How long undos may go on once the last request has ended.
const LAST_WRITES: Duration = Duration::from_secs(15);

/// Serves until SIGTERM or SIGINT. It returns only errors that waiting would not mend.
pub async fn serve(config: Config) -> Result<(), Box<dyn Error>> {
    let Config { setup, broker: broker_options, server: server_options, notifier, worker: options, http } = config;
    let notifications = Arc::new(Notifications::start(notifier, &options, server_options.host.clone())?);
    // Registered before start-up, so that none of them kills a worker that is still starting.
    let (mut stop_signals, hangup) = (StopSignals::new()?, signal(SignalKind::hangup())?);
    let mut background = JoinSet::new();
    let observer = Observer::new();
    if let Some(http) = http {
        background.spawn(Site::bind(http).await?.serve(observer.clone()));
    }

    let (backend, scheduler) = tokio::select! {
        opened = open_with_retries(&setup) => opened?,
        () = stop_signals.next() => return Ok(()),
    };
    background.spawn(scheduler.clone().keep_fresh());
    if let (Backend::OpenStack(cloud), Some(cloud_options)) = (&backend, setup.cloud_options()) {
        periodic::start(&mut background, cloud, cloud_options, &notifications).await;
    }

    let (stop, abandon) = (CancellationToken::new(), CancellationToken::new());
    let broker = Broker::start(broker_options, "novasched")?;
    let peers = setup.wants_peers().then(|| peers::Link::start(&mut background, &broker, &scheduler, &abandon));
    let server = Server::new(&broker, server_options);
    observer.watch(Running {
        scheduler: scheduler.clone(),
        backend: backend.clone(),
        consuming: server.consuming(),
        has_others: server.has_others(),
    });
    background.spawn(announce_readiness(server.consuming(), scheduler.clone(), backend.mode()));
    background.spawn(reload_on_hangup(hangup, scheduler.clone()));
    let dispatch = Dispatch {
        scheduler: scheduler.clone(),
        backend,
        observer,
        notifications: notifications.clone(),
        peers,
        options: options.clone(),
        abandon: abandon.clone(),
    };
    let mut serving = std::pin::pin!(server.run(Arc::new(dispatch), stop.clone()));

    let ending = tokio::select! {
        () = &mut serving => return Err("the server stopped by itself".into()),
        () = stop_signals.next() => Ok(()),
        fault = first_panic(&mut background) => Err(fault.into()),
    };
    tracing::info!("stopping once the running requests are answered");
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    stop.cancel();
    let is_drained = tokio::select! {
        drained = tokio::time::timeout(options.shutdown_timeout, &mut serving) => drained.is_ok(),
        () = stop_signals.next() => false,
    };
    abandon.cancel();
    let last_writes = async {
        if !is_drained {
            tracing::warn!("abandoning the requests that are still running, and undoing their claims");
            let _ = tokio::time::timeout(LAST_WRITES / 3, serving).await;
        }
        scheduler.finish_writes().await;
    };
    let _ = tokio::time::timeout(LAST_WRITES, last_writes).await;
    notifications.close().await;
    broker.close().await;
    ending
}

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Without its background tasks a worker would serve from an ever staler fleet, so it stops and can be restarted.
async fn first_panic(background: &mut JoinSet<()>) -> String {
    while let Some(ended) = background.join_next().await {
        if let Err(error) = ended {
            return format!("a background task failed: {error}");
        }
    }
    std::future::pending().await
}

async fn open_with_retries(setup: &Setup) -> Result<(Backend, Arc<Scheduler>), StartError> {
    let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
    loop {
        match Backend::open(setup, Access::ReadWrite).await {
            Err(StartError::Unavailable(why)) => tracing::warn!("cannot start yet, and will keep trying: {why}"),
            opened => return opened,
        }
        backoff.wait().await;
    }
}

async fn announce_readiness(mut consuming: tokio::sync::watch::Receiver<bool>, scheduler: Arc<Scheduler>, mode: &str) {
    if consuming.wait_for(|&is_consuming| is_consuming).await.is_ok() {
        let nodes = scheduler.counts().nodes;
        tracing::info!(mode, nodes, version = env!("CARGO_PKG_VERSION"), "ready to schedule");
        let _ = sd_notify::notify(&[NotifyState::Ready]);
    }
}

async fn reload_on_hangup(mut hangup: Signal, scheduler: Arc<Scheduler>) {
    while hangup.recv().await.is_some() {
        let reloaded = async {
            scheduler.source().reload().await?;
            scheduler.refresh(Refresh::Full).await?;
            scheduler.reconcile_mirror().await
        };
        match reloaded.await {
            Ok(()) => tracing::info!(nodes = scheduler.counts().nodes, "reloaded"),
            Err(fault) => tracing::error!("cannot reload, and will go on as before: {fault}"),
        }
    }
}
