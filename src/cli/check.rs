//! `novasched check`.

use clap::Args;

use super::client::print;
use super::setup_flags::{BrokerFlags, CloudFlags};
use super::text::{self, clean};
use super::{Ending, offline};
use crate::config::Config;
use crate::model::{Finding, Severity};
use crate::tools::check::{Checkup, check};

#[derive(Args)]
#[command(after_help = "Exit status: 0 no problem (warnings aside), 3 some problem, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let progress = offline::progress("checking");
    let checkup = match flags.cloud.conf() {
        Ok(conf) => check(Config::read(&conf, flags.cloud.overrides(flags.broker))).await,
        Err(error) => error.into(),
    };
    drop(progress);
    print(if flags.json { text::json(&checkup)? } else { render(&checkup) })?;
    Ok(offline::exit_code(!checkup.findings.iter().any(Finding::is_problem)))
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
