//! The flags that say where the configuration, the cloud and the broker are.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};
use secrecy::SecretString;

use super::log_flags::LogFlags;
use crate::config::Overrides;
use crate::config::oslo::{Conf, ConfError, ConfSource};
use crate::rpc::BrokerOptions;
use crate::standalone::{LedgerAddress, Location};

const FILE: &str = "config-file";
/// Names the file where no flag names any.
const FILE_VARIABLE: &str = "NOVASCHED_CONFIG_FILE";
const DIR: &str = "config-dir";

/// `--config-file` and `--config-dir`, which count in the order in which they are given.
#[derive(Clone, Debug, Default)]
pub struct ConfFlags {
    sources: Vec<ConfSource>,
}

impl ConfFlags {
    /// `/etc/nova` and Nova's other default places are read only for OpenStack. A run on a cloud file must not pick up
    /// the broker of a real cloud from them.
    pub fn load(&self, for_openstack: bool) -> Result<Conf, ConfError> {
        let named = std::env::var_os(FILE_VARIABLE).filter(|path| !path.is_empty() && self.sources.is_empty());
        match named {
            Some(path) => Conf::load(&[ConfSource::File(path.into())], for_openstack),
            None => Conf::load(&self.sources, for_openstack),
        }
    }
}

impl Args for ConfFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        let path = |name: &'static str| {
            Arg::new(name).long(name).action(ArgAction::Append).value_parser(value_parser!(PathBuf))
        };
        command
            .arg(
                path(FILE).value_name("FILE").help(
                    "A file in nova.conf's format; later ones override earlier ones [env: NOVASCHED_CONFIG_FILE]",
                ),
            )
            .arg(path(DIR).value_name("DIR").help("A directory whose *.conf files are read in sorted order"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ConfFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name, source: fn(PathBuf) -> ConfSource| {
            let paths = matches.get_many::<PathBuf>(name).into_iter().flatten().cloned().map(source);
            matches.indices_of(name).into_iter().flatten().zip(paths)
        };
        let mut sources: Vec<_> = given(FILE, ConfSource::File).chain(given(DIR, ConfSource::Dir)).collect();
        sources.sort_by_key(|(position, _)| *position);
        Ok(Self { sources: sources.into_iter().map(|(_, source)| source).collect() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// A cloud: OpenStack's, as nova.conf describes it, or that of a cloud file.
#[derive(Args, Clone)]
pub struct CloudFlags {
    #[command(flatten)]
    conf: ConfFlags,
    /// Use the cloud that this file describes, and no OpenStack
    #[arg(long, value_name = "FILE", env = "NOVASCHED_CLOUD")]
    cloud: Option<OsString>,
    /// The ledger that workers share without OpenStack: an SQLite file, or mysql://USER:PASSWORD@HOST/DATABASE. Others
    /// can read a password here; prefer the variable [default: the cloud file's name with .ledger]
    #[arg(long, value_name = "FILE|URL", env = "NOVASCHED_LEDGER", hide_env_values = true)]
    ledger: Option<OsString>,
}

impl CloudFlags {
    pub fn conf(&self) -> Result<Conf, ConfError> {
        self.conf.load(self.standalone()?.is_none())
    }

    /// With nova.conf's default places left out, for a command that needs no cloud.
    pub fn conf_alone(&self) -> Result<Conf, ConfError> {
        self.conf.load(false)
    }

    /// A variable that is empty counts as unset.
    pub fn standalone(&self) -> Result<Option<Location>, ConfError> {
        let cloud_file = self.cloud.clone().filter(|path| !path.is_empty()).map(PathBuf::from);
        // The error of opening it would show the URL's password.
        if cloud_file.as_ref().is_some_and(|path| path.to_string_lossy().contains("://")) {
            return Err(ConfError::new("--cloud takes a file; a database's URL goes to --ledger"));
        }
        let Some(ledger) = self.ledger.as_ref().filter(|ledger| !ledger.is_empty()) else {
            return Ok(cloud_file.map(Location::beside));
        };
        let ledger = LedgerAddress::parse(ledger).map_err(ConfError::new)?;
        Ok(Some(Location { cloud_file, ledger, is_ledger_implied: false }))
    }
}

/// All that a worker is started with, so that `check` can be given the same.
#[derive(Args)]
pub struct WorkerFlags {
    #[command(flatten)]
    pub(super) cloud: CloudFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    log: LogFlags,
}

impl WorkerFlags {
    pub fn load(self) -> Result<(Conf, Overrides), ConfError> {
        let overrides = Overrides { standalone: self.cloud.standalone()?, transport_url: self.broker.transport_url };
        Ok((self.log.apply_to(self.cloud.conf()?), overrides))
    }
}

#[derive(Args, Clone)]
pub struct BrokerFlags {
    /// RabbitMQ's URL, in place of transport_url. Others can read a password here; prefer the variable
    #[arg(long, value_name = "URL", env = "NOVASCHED_TRANSPORT_URL", hide_env_values = true)]
    transport_url: Option<SecretString>,
}

impl BrokerFlags {
    pub fn options(&self, conf: &Conf) -> Result<BrokerOptions, ConfError> {
        BrokerOptions::read(conf, self.transport_url.as_ref())
    }

    /// `None` in place of the default broker, which may be another cloud's.
    pub fn named(&self, conf: &Conf) -> Result<Option<BrokerOptions>, ConfError> {
        let is_named = self.transport_url.is_some() || conf.section("DEFAULT").secret("transport_url")?.is_some();
        is_named.then(|| self.options(conf)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_and_directories_keep_their_order() {
        let arguments = ["x", "--config-dir", "a", "--config-file=b", "--config-dir", "c"];
        let matches = ConfFlags::augment_args(clap::Command::new("x")).get_matches_from(arguments);
        let expected = [ConfSource::Dir("a".into()), ConfSource::File("b".into()), ConfSource::Dir("c".into())];
        assert_eq!(ConfFlags::from_arg_matches(&matches).unwrap().sources, expected);
    }
}
