//! `novasched serve`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use tracing::Level;

use super::Ending;
use super::setup_flags::{BrokerFlags, CloudFlags};
use super::text::clean;
use crate::config::Config;
use crate::config::logging::LogOptions;
use crate::observe::logging;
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
    let mut logs_to_file = false;
    // A mistake in the log's own options is reported below, with all the others.
    if let Ok(mut log) = LogOptions::from_conf(&conf, flags.log_dir, flags.log_file) {
        if flags.debug || flags.nodebug {
            log.level = if flags.debug { Level::DEBUG } else { Level::INFO };
        }
        logging::init(&log)?;
        logs_to_file = log.file.is_some();
    }
    let reading = Config::read(&conf, flags.cloud.overrides(flags.broker));
    drop(conf);
    if !reading.is_strict {
        reading.exposures.iter().for_each(|exposure| tracing::warn!("{exposure}"));
    }
    let errors = match reading.into_config() {
        Ok(config) => match worker::serve(config).await {
            Ok(()) => return Ok(ExitCode::SUCCESS),
            Err(error) => vec![error],
        },
        Err(errors) => errors.into_iter().map(Into::into).collect(),
    };
    for error in errors {
        // Whoever reads only the log file must find the error there too.
        if logs_to_file {
            tracing::error!("{error}");
        }
        eprintln!("novasched: {}", clean(error));
    }
    Ok(ExitCode::FAILURE)
}
