//! nova.conf: oslo.config's grammar, and typed options for the other parts.

pub mod access;
pub mod broker;
pub mod expressions;
pub mod history;
mod keystoneauth;
pub mod logging;
pub mod openstack;
pub mod oslo;
mod plugins;
pub mod policy;
mod setup;
#[cfg(test)]
mod tests;
pub mod unknown;
pub mod worker;

use secrecy::SecretString;

use self::logging::LogOptions;
use self::oslo::{Conf, ConfError, ConfFile};
pub use self::setup::{Setup, Target};
use self::worker::{HttpOptions, WorkerOptions};
use crate::history::HistoryOptions;
use crate::rpc::{BrokerOptions, NotifierOptions, ServerOptions};
use crate::standalone::Location;
use crate::wire::TOPIC;

/// All of a worker's options. A worker is given this and not the [`Conf`], so it can read none that `check` has not.
pub struct Config {
    pub setup: Setup,
    pub broker: BrokerOptions,
    pub server: ServerOptions,
    pub notifier: NotifierOptions,
    pub worker: WorkerOptions,
    pub history: HistoryOptions,
    /// `None` if the listener is turned off.
    pub http: Option<HttpOptions>,
}

/// What the command line sets in place of the configuration files.
#[derive(Default)]
pub struct Overrides {
    pub standalone: Option<Location>,
    pub transport_url: Option<SecretString>,
}

/// The result of [`Config::read`]. A part is `None` if an error keeps it from being read. The others are there all
/// the same, so that `serve` can log the errors and `check` can still try the broker and the cloud.
pub struct Reading {
    pub errors: Vec<ConfError>,
    pub warnings: Vec<ConfError>,
    /// A sentence for each file that shows a secret to other users.
    pub exposures: Vec<String>,
    /// `[novasched] strict_file_permissions`, which makes every exposure an error.
    pub is_strict: bool,
    pub setup: Option<Setup>,
    /// The setup's cloud, which can be tried even if the rest of the setup has a mistake.
    pub target: Option<Target>,
    pub broker: Option<BrokerOptions>,
    pub server: Option<ServerOptions>,
    pub notifier: Option<NotifierOptions>,
    pub worker: Option<WorkerOptions>,
    pub history: Option<HistoryOptions>,
    pub log: Option<LogOptions>,
    pub http: Option<HttpOptions>,
}

impl Config {
    /// The one reading of the configuration, for `serve` and `check` alike. It logs warnings, so start the log first.
    pub fn read(conf: &Conf, overrides: Overrides) -> Reading {
        let mut reader = Reader::new(conf);
        let history = reader.part(|conf| history::read(conf, overrides.standalone.as_ref()));
        let (setup, target) = Setup::read_with(&mut reader, overrides.standalone);
        let mut broker = reader.part(|conf| BrokerOptions::read(conf, overrides.transport_url.as_ref()));
        if let Some(broker) = &mut broker {
            broker.queues.may_become_durable = matches!(target, Some(Target::Standalone(_)));
        }
        if conf.section("DEFAULT").keys().iter().any(|key| key == "config_source") {
            conf.section("DEFAULT").warn("config_source", "has no effect; options come from files and the environment");
        }
        Reading {
            worker: reader.part(WorkerOptions::from_conf),
            server: reader.part(|conf| ServerOptions::from_conf(conf, TOPIC)),
            log: reader.part(LogOptions::from_conf),
            http: reader.part(HttpOptions::from_conf).flatten(),
            is_strict: reader.part(|conf| conf.section("novasched").boolean_or("strict_file_permissions", false))
                == Some(true),
            notifier: broker.as_ref().and_then(|broker| reader.part(|conf| NotifierOptions::from_conf(conf, broker))),
            exposures: conf.files().iter().flat_map(ConfFile::exposures).collect(),
            errors: reader.errors,
            warnings: conf.warnings(),
            history,
            setup,
            target,
            broker,
        }
    }
}

impl Reading {
    /// The configuration, or every reason why a worker may not start on it.
    pub fn into_config(self) -> Result<Config, Vec<ConfError>> {
        let Self { mut errors, exposures, is_strict, setup, broker, server, notifier, worker, history, http, .. } =
            self;
        if is_strict {
            let error = |exposure| ConfError::new(format!("{exposure} ([novasched] strict_file_permissions is on)"));
            errors.extend(exposures.into_iter().map(error));
        }
        match (setup, broker, server, notifier, worker, history) {
            (Some(setup), Some(broker), Some(server), Some(notifier), Some(worker), Some(history))
                if errors.is_empty() =>
            {
                Ok(Config { setup, broker, server, notifier, worker, history, http })
            }
            _ => Err(errors),
        }
    }
}

struct Reader<'c> {
    conf: &'c Conf,
    errors: Vec<ConfError>,
}

impl<'c> Reader<'c> {
    fn new(conf: &'c Conf) -> Self {
        Self { conf, errors: Vec::new() }
    }

    /// `None` if the part has a mistake. Keeps each error once, since several parts may read the same option.
    fn part<T>(&mut self, read: impl Fn(&Conf) -> Result<T, ConfError>) -> Option<T> {
        let (part, errors) = self.conf.read_thoroughly(read);
        let part = part.filter(|_| errors.is_empty());
        for error in errors {
            if !self.errors.contains(&error) {
                self.errors.push(error);
            }
        }
        part
    }
}
