//! nova.conf: oslo.config's grammar, and typed options for the other parts.

pub mod broker;
mod keystoneauth;
pub mod logging;
pub mod openstack;
pub mod oslo;
pub mod policy;
mod setup;
#[cfg(test)]
mod tests;
pub mod worker;

use secrecy::SecretString;

use self::logging::LogOptions;
use self::oslo::{Conf, ConfError, ConfFile};
pub use self::setup::{Setup, StandaloneFiles, Target};
use self::worker::{HttpOptions, WorkerOptions};
use crate::rpc::{BrokerOptions, NotifierOptions, ServerOptions};
use crate::wire::TOPIC;

/// All of a worker's options. A worker is given this and not the [`Conf`], so it can read none that `check` has not.
pub struct Config {
    pub setup: Setup,
    pub broker: BrokerOptions,
    pub server: ServerOptions,
    pub notifier: NotifierOptions,
    pub worker: WorkerOptions,
    /// `None` if the listener is turned off.
    pub http: Option<HttpOptions>,
}

/// What the command line sets in place of the configuration files.
#[derive(Default)]
pub struct Overrides {
    pub standalone: Option<StandaloneFiles>,
    pub transport_url: Option<SecretString>,
}

/// The result of [`Config::read`]. A part is `None` if an error keeps it from being read. The others are there all
/// the same, so that `serve` can log the errors and `check` can still try the broker and the cloud.
pub struct Reading {
    pub errors: Vec<ConfError>,
    /// A sentence for each file that shows a secret to other users.
    pub exposures: Vec<String>,
    /// `[novasched] strict_file_permissions`, which makes every exposure an error.
    pub is_strict: bool,
    pub setup: Option<Setup>,
    pub broker: Option<BrokerOptions>,
    server: Option<ServerOptions>,
    notifier: Option<NotifierOptions>,
    worker: Option<WorkerOptions>,
    http: Option<HttpOptions>,
}

impl Config {
    /// The one reading of the configuration, for `serve` and `check` alike. Gives the first error of every part.
    /// It logs warnings, so start the log first.
    pub fn read(conf: &Conf, overrides: Overrides) -> Reading {
        let mut errors = Errors::default();
        let setup = Setup::read_noting(conf, overrides.standalone, &mut errors);
        let broker = errors.note(BrokerOptions::read(conf, overrides.transport_url.as_ref()));
        let worker = errors.note(WorkerOptions::from_conf(conf));
        let server = errors.note(ServerOptions::from_conf(conf, TOPIC));
        // The log has been started by now, so only a mistake in its options is of interest.
        errors.note(LogOptions::from_conf(conf, None, None));
        Reading {
            http: errors.note(HttpOptions::from_conf(conf)).flatten(),
            is_strict: errors.note(conf.section("novasched").boolean("strict_file_permissions")) == Some(Some(true)),
            notifier: broker.as_ref().and_then(|broker| errors.note(NotifierOptions::from_conf(conf, broker))),
            exposures: conf.files().iter().flat_map(ConfFile::exposures).collect(),
            errors: errors.0,
            setup,
            broker,
            server,
            worker,
        }
    }
}

impl Reading {
    /// The configuration, or every reason why a worker may not start on it.
    pub fn into_config(self) -> Result<Config, Vec<ConfError>> {
        let Self { mut errors, exposures, is_strict, setup, broker, server, notifier, worker, http, .. } = self;
        if is_strict {
            let error = |exposure| ConfError::new(format!("{exposure} ([novasched] strict_file_permissions is on)"));
            errors.extend(exposures.into_iter().map(error));
        }
        match (setup, broker, server, notifier, worker) {
            (Some(setup), Some(broker), Some(server), Some(notifier), Some(worker)) if errors.is_empty() => {
                Ok(Config { setup, broker, server, notifier, worker, http })
            }
            _ => Err(errors),
        }
    }
}

#[derive(Default)]
struct Errors(Vec<ConfError>);

impl Errors {
    /// Keeps an error once, since several parts may read the same option.
    fn note<T>(&mut self, read: Result<T, ConfError>) -> Option<T> {
        if let Err(error) = &read
            && !self.0.contains(error)
        {
            self.0.push(error.clone());
        }
        read.ok()
    }
}
