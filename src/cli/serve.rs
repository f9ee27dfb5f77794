//! `novasched serve`.

use std::process::ExitCode;

use clap::Args;
use clap_complete::Shell;

use super::client::print;
use super::setup_flags::WorkerFlags;
use super::text::clean;
use super::{Ending, NOVAS_NAME};
use crate::config::Config;
use crate::config::logging::LogOptions;
use crate::config::unknown::Unknown;
use crate::observe::logging;
use crate::worker;

/// As in nova-scheduler, a flag may be cut short.
#[derive(Args)]
#[command(infer_long_args = true)]
pub struct Flags {
    #[command(flatten)]
    pub(super) worker: WorkerFlags,
    /// Print a completion script for the name nova-scheduler
    #[arg(long = "shell_completion", value_name = "SHELL", hide = true)]
    shell_completion: Option<Shell>,
}

pub async fn run(flags: Flags) -> Ending {
    if let Some(shell) = flags.shell_completion {
        let (mut command, mut script) = (Flags::augment_args(clap::Command::new(NOVAS_NAME)), Vec::new());
        clap_complete::generate(shell, &mut command, NOVAS_NAME, &mut script);
        print(String::from_utf8(script)?.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    let cloud = flags.worker.cloud.clone();
    let (conf, overrides) = flags.worker.load()?;
    let mut logs_elsewhere = false;
    // A mistake in the log's own options is reported below, with all the others.
    if let Ok(log) = LogOptions::from_conf(&conf) {
        logging::init(&log)?;
        logs_elsewhere = log.file.is_some() || log.syslog.or(log.journal).is_some();
    }
    let reading = Config::read(&conf, overrides);
    let misspelt = Unknown::find(&conf).misspelt;
    drop(conf);
    reading.warnings.iter().chain(&misspelt).for_each(|warning| tracing::warn!("{warning}"));
    if !reading.is_strict {
        reading.exposures.iter().for_each(|exposure| tracing::warn!("{exposure}"));
    }
    let errors = match reading.into_config() {
        Ok(config) => match worker::serve(config, Box::new(move || cloud.conf())).await {
            Ok(()) => return Ok(ExitCode::SUCCESS),
            Err(error) => vec![error],
        },
        Err(errors) => errors.into_iter().map(Into::into).collect(),
    };
    for error in errors {
        // Whoever reads only the log must find the error there too.
        if logs_elsewhere {
            tracing::error!("{error}");
        }
        eprintln!("novasched: {}", clean(error));
    }
    Ok(ExitCode::FAILURE)
}
