//! `novasched serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use tracing::Level;

use super::Ending;
use super::setup_flags::{BrokerFlags, CloudFlags};
use crate::backend::Setup;
use crate::observe::logging::{self, LogOptions};
use crate::worker;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    /// Log in detail
    #[arg(long, short, overrides_with = "nodebug")]
    debug: bool,
    /// Do not log in detail, whatever the configuration says
    #[arg(long)]
    nodebug: bool,
    /// Log to this file, in place of log_file
    #[arg(long, value_name = "FILE", alias = "logfile")]
    log_file: Option<PathBuf>,
    /// Log to a file in this directory, in place of log_dir
    #[arg(long, value_name = "DIR", alias = "logdir")]
    log_dir: Option<PathBuf>,
}

pub async fn run(flags: Flags) -> Ending {
    let conf = flags.cloud.conf()?;
    let mut log = LogOptions::from_conf(&conf, flags.log_dir, flags.log_file)?;
    if flags.debug || flags.nodebug {
        log.level = if flags.debug { Level::DEBUG } else { Level::INFO };
    }
    logging::init(&log)?;
    let served = async {
        conf.check_permissions()?;
        worker::serve(&conf, Setup::read(&conf, flags.cloud.cloud_file())?, flags.broker.options(&conf)?).await
    };
    // The error is printed as well, but whoever reads only the log file must find it there.
    served.await.map(|()| ExitCode::SUCCESS).inspect_err(|error| {
        if log.file.is_some() {
            tracing::error!("{error}");
        }
    })
}
