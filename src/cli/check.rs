//! `novasched check`.

use clap::Args;

use super::client::print;
use super::setup_flags::WorkerFlags;
use super::text::{self, clean};
use super::{Ending, offline};
use crate::config::oslo::Conf;
use crate::config::unknown::Unknown;
use crate::config::{Config, Overrides};
use crate::model::{Finding, Severity};
use crate::observe::http::Site;
use crate::observe::logging;
use crate::tools::check::{Checkup, check};

#[derive(Args)]
#[command(after_help = "Exit status: 0 no problem (warnings aside), 3 some problem, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    worker: WorkerFlags,
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let progress = offline::progress("checking");
    let checkup = match flags.worker.load() {
        Ok((conf, overrides)) => check_all(&conf, overrides).await,
        Err(error) => error.into(),
    };
    drop(progress);
    print(if flags.json { text::json(&checkup)? } else { render(&checkup) })?;
    Ok(offline::exit_code(!checkup.findings.iter().any(Finding::is_problem)))
}

async fn check_all(conf: &Conf, overrides: Overrides) -> Checkup {
    let reading = Config::read(conf, overrides);
    let mut checkup = check(&reading, &Unknown::find(conf)).await;
    let unreachable = reading.log.iter().flat_map(logging::unreachable);
    checkup.findings.extend(unreachable.map(|why| Finding::warning("log", why)));
    if let Some(http) = reading.http
        && let Err(error) = Site::bind(http).await
    {
        checkup.findings.push(Finding::problem("listener", error));
    }
    checkup
}

fn render(checkup: &Checkup) -> String {
    let mut lines = Vec::new();
    for Finding { subject, severity, detail, fix } in &checkup.findings {
        let mark = match severity {
            Severity::Ok => "ok",
            Severity::Warning => "warning",
            Severity::Problem => "PROBLEM",
        };
        lines.push(clean(format!("{mark:8} {subject}: {detail}")));
        lines.extend(fix.iter().map(|fix| clean(format!("{:8} fix: {fix}", ""))));
    }
    lines.push(String::new());
    lines.extend(checkup.mode.map(|mode| match mode {
        "ask" => "Mode: ask. For the faster mirror mode, set [novasched] placement_database.".into(),
        mode => format!("Mode: {mode}."),
    }));
    lines.push(match checkup.findings.iter().filter(|finding| finding.is_problem()).count() {
        0 => "Ready to serve.".into(),
        1 => "Not ready: 1 problem.".into(),
        problems => format!("Not ready: {problems} problems."),
    });
    lines.join("\n")
}
