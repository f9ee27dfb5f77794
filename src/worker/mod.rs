//! The running service: start-up, dispatch, periodic tasks, signals and shutdown.

mod cores;
mod crowding;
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
use tokio_util::task::AbortOnDropHandle;

use self::cores::Cores;
use self::crowding::Crowding;
use self::dispatch::Dispatch;
pub use self::dispatch::caller;
use self::notify::Notifications;
use crate::backend::{Access, Backend};
use crate::config::oslo::{Conf, ConfError};
use crate::config::{Config, Setup, expressions};
use crate::engine::filters::demands;
use crate::fleet::Fleet;
use crate::history::{Journal, Workers};
use crate::model::Name;
use crate::observe::http::Site;
use crate::observe::{Observer, Running};
use crate::openstack::StartError;
use crate::retry::Backoff;
use crate::rpc::{Agreement, Broker, Server};
use crate::scheduler::{Refresh, Scheduler};
use crate::wire::TOPIC;

/// How long undos may go on once the last request has ended.
const LAST_WRITES: Duration = Duration::from_secs(15);
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);
const OTHER_LEDGER: &str = "other workers on this broker use another ledger, so hosts would be booked twice. Give all \
    workers one ledger (across machines, a mysql:// URL), or give each fleet a virtual host of its own";

/// Reads the configuration files again.
pub type Reread = Box<dyn Fn() -> Result<Conf, ConfError> + Send>;

/// Serves until SIGTERM or SIGINT. It returns only errors that waiting would not mend.
pub async fn serve(config: Config, reread: Reread) -> Result<(), Box<dyn Error>> {
    let Config { setup, broker: broker_options, server: server_options, notifier, worker: options, history, http } =
        config;
    let notifications = Arc::new(Notifications::start(notifier, &options, server_options.host.clone())?);
    // Registered before start-up, so that none of them kills a worker that is still starting.
    let (mut stop_signals, hangup) = (StopSignals::new()?, signal(SignalKind::hangup())?);
    let mut background = JoinSet::new();
    let journal = history.dir.map(|dir| Journal::start(dir, history.most_bytes).map(Arc::new)).transpose()?;
    let name = Name::from(&*server_options.host);
    let observer = Observer::new(name.clone(), journal.clone());
    if let Some(http) = http {
        background.spawn(Site::bind(http).await?.serve(observer.clone()));
    }

    let (backend, scheduler) = tokio::select! {
        opened = open_with_retries(&setup) => opened?,
        () = stop_signals.next() => return Ok(()),
    };
    background.spawn(scheduler.clone().keep_fresh());
    tokio::select! {
        () = scheduler.prepare_for(&setup.expressions) => {}
        () = stop_signals.next() => return Ok(()),
    }
    if let (Backend::OpenStack(cloud), Some(cloud_options)) = (&backend, setup.cloud_options()) {
        periodic::start(&mut background, cloud, cloud_options, &notifications).await;
    }

    let (stop, abandon) = (CancellationToken::new(), CancellationToken::new());
    let standalone = backend.standalone().cloned();
    let one_ledger = standalone
        .as_ref()
        .map(|standalone| Agreement::on_ledger(&broker_options, TOPIC, standalone.ledger_identity()));
    let broker = Broker::start(broker_options, "novasched")?.with_agreement(one_ledger);
    let cores = standalone.as_ref().and_then(|_| Cores::own());
    let cores_id = cores.as_ref().map(|cores| cores.id);
    let presence = standalone.clone().map(|standalone| {
        let name = format!("{} (process {})", server_options.host, std::process::id());
        background.spawn(async move { standalone.stay_present(name, cores_id).await })
    });
    warn_of_unenforced_metadata(&backend, &scheduler).await;
    let peers = setup.wants_peers().then(|| peers::Link::start(&mut background, &broker, &scheduler, &abandon));
    let server = Server::new(&broker, server_options);
    observer.watch(Running {
        scheduler: scheduler.clone(),
        backend: backend.clone(),
        consuming: server.consuming(),
        has_others: server.has_others(),
        workers: Workers::join(&broker, options.tokens.for_history(), Some((name, journal.clone())), abandon.clone()),
        migrates_to_older_hypervisors: setup.migrates_to_older_hypervisors,
    });
    background.spawn(announce_readiness(server.consuming(), scheduler.clone(), backend.mode()));
    background.spawn(reload_on_hangup(hangup, reread, backend.clone(), scheduler.clone(), observer.clone()));
    let dispatch = Dispatch {
        scheduler: scheduler.clone(),
        backend,
        observer,
        notifications: notifications.clone(),
        peers,
        crowding: cores.map(Crowding::new),
        options: options.clone(),
        abandon: abandon.clone(),
    };
    // A task, since this thread is not the runtime's, and would have to be woken for every message.
    let mut serving = AbortOnDropHandle::new(tokio::spawn(server.run(Arc::new(dispatch), stop.clone())));

    let ending = tokio::select! {
        _ = &mut serving => return Err("the server stopped by itself".into()),
        () = stop_signals.next() => Ok(()),
        () = broker.disagreement() => Err(OTHER_LEDGER.into()),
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
    if let Some((standalone, presence)) = standalone.zip(presence) {
        presence.abort();
        let _ = tokio::time::timeout(TIME_TO_LEAVE, standalone.leave()).await;
    }
    if let Some(journal) = journal {
        journal.flush().await;
    }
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
    let policy = setup.load_policy()?;
    if let Some(plugins) = &policy.plugins {
        tracing::info!(classes = plugins.names().join(", "), "running plugins in Python");
    }
    loop {
        match Backend::open_with(setup, policy.clone(), Access::ReadWrite).await {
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

async fn reload_on_hangup(
    mut hangup: Signal,
    reread: Reread,
    backend: Backend,
    scheduler: Arc<Scheduler>,
    observer: Arc<Observer>,
) {
    while hangup.recv().await.is_some() {
        let rules = reread().and_then(|conf| expressions::read(&conf));
        observer.reloaded_rules(rules.as_ref().err().map(ToString::to_string));
        match rules {
            Ok(expressions) => {
                scheduler.prepare_for(&expressions).await;
                scheduler.set_expressions(&expressions);
            }
            Err(error) => tracing::error!("cannot reload the rules, and will keep the old ones: {error}"),
        }
        let reloaded = async {
            scheduler.source().reload().await?;
            scheduler.refresh(Refresh::Full).await?;
            warn_of_unenforced_metadata(&backend, &scheduler).await;
            scheduler.reconcile_mirror().await
        };
        match reloaded.await {
            Ok(()) => tracing::info!(nodes = scheduler.counts().nodes, "reloaded"),
            Err(fault) => tracing::error!("cannot reload, and will go on as before: {fault}"),
        }
    }
}

/// In a cloud that is as with Nova, and so no news.
async fn warn_of_unenforced_metadata(backend: &Backend, scheduler: &Scheduler) {
    if backend.standalone().is_some() {
        let policy = scheduler.policy().clone();
        let find = move |fleet: &Fleet| demands::unenforced_metadata(fleet, |name| policy.has_filter_or_its_like(name));
        scheduler.with_fleet(find).await.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}
