//! `novasched history`.

use std::error::Error;

use chrono::Utc;
use clap::{Args, value_parser};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::client::print;
use super::setup_flags::{BrokerFlags, CloudFlags};
use super::text::{self, clean, paragraphs, section, table};
use super::{Ending, offline};
use crate::config::access::Tokens;
use crate::history::{self, Answers, Decision, Search, Workers};
use crate::model::{Timestamp, counted, first_few, lenient};
use crate::rpc::{Broker, Client};

const MOST_HOSTS: usize = 8;

#[derive(Args)]
#[command(after_help = "Exit status: 0 some found, 3 none found, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// An instance's UUID, or a request's id such as req-5b1c…
    id: Option<String>,
    /// Only requests that were not placed
    #[arg(long)]
    failed: bool,
    /// How long ago, such as 12h, or a time such as "2026-03-01 02:00" in UTC
    #[arg(long, value_name = "WHEN", value_parser = time)]
    since: Option<Timestamp>,
    /// As --since
    #[arg(long, value_name = "WHEN", value_parser = time)]
    until: Option<Timestamp>,
    /// Show the newest so many
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = value_parser!(u16).range(1..=Search::MOST as i64))]
    limit: u16,
    /// Print the decisions as JSON, with their reports
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    records: RecordFlags,
}

/// How to reach the records of the workers on other machines.
#[derive(Args, Clone)]
#[command(next_help_heading = "Options")]
pub struct RecordFlags {
    #[command(flatten)]
    broker: BrokerFlags,
    /// The token that restricted workers need. Others can read it here; prefer the variable [default: admin_token of
    /// the configuration]
    #[arg(long, env = "NOVASCHED_TOKEN", hide_env_values = true)]
    token: Option<SecretString>,
}

impl RecordFlags {
    /// This machine's record and, if a broker is named, those of the running workers.
    pub async fn search(&self, cloud: &CloudFlags, search: &Search) -> Result<Answers, Box<dyn Error>> {
        let conf = cloud.conf()?;
        let token = self.token.clone().filter(|it| !it.expose_secret().is_empty()).or(Tokens::from_conf(&conf)?.admin);
        let mut answers = Answers::default();
        match self.broker.named(&conf)? {
            None => answers.troubles.push("No broker is named, so only this machine's record was read.".into()),
            // A `Broker` would wait for one that is down.
            Some(options) => match Client::connect(options.clone()).await {
                Err(error) => answers.troubles.push(format!("Only this machine's record was read: {error}.")),
                Ok(client) => {
                    let (broker, stop) = (Broker::start(options, "history")?, CancellationToken::new());
                    answers = Workers::join(&broker, token, None, stop.clone()).ask(search).await;
                    if answers.workers == 0 && answers.troubles.is_empty() {
                        answers.troubles.push("No worker answered, so only this machine's record was read.".into());
                    }
                    stop.cancel();
                    tokio::join!(client.close(), broker.close());
                }
            },
        }
        if let Some(dir) = crate::config::history::read(&conf, cloud.standalone()?.as_ref())?.dir {
            match tokio::task::block_in_place(|| history::read(&dir, search)) {
                Ok(decisions) => answers.decisions.extend(decisions),
                // A worker here has read it for us.
                Err(_) if answers.workers > 0 => {}
                Err(error) => answers.troubles.push(format!("{} cannot be read: {error}.", dir.display())),
            }
        }
        search.trim(&mut answers.decisions);
        Ok(answers)
    }
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim().trim_end_matches("UTC").trim_end_matches("ago").trim();
    let ago = humantime::parse_duration(text).ok().and_then(|ago| chrono::Duration::from_std(ago).ok());
    let time = ago.and_then(|ago| Utc::now().checked_sub_signed(ago)).or_else(|| lenient::time(text));
    time.ok_or("write how long ago, such as 12h, or a time, such as \"2026-03-01 02:00\"")
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let Flags { id, failed: only_failed, since, until, limit, .. } = flags;
    let search = Search { id, only_failed, since, until, limit: limit.into() };
    let progress = offline::progress("asking the workers");
    let Answers { decisions, workers, troubles } = flags.records.search(&flags.cloud, &search).await?;
    drop(progress);
    troubles.iter().for_each(|trouble| eprintln!("novasched: {}", clean(trouble)));
    print(match (flags.json, &search.id) {
        (true, _) => text::json(&json!({"decisions": decisions, "workers": workers, "notes": troubles}))?,
        (false, Some(_)) if decisions.is_empty() => {
            "No decision is on record for this whole UUID or request id.".into()
        }
        _ if decisions.is_empty() => "No such decision is on record.".into(),
        (false, Some(_)) => paragraphs(decisions.iter().map(account)),
        (false, None) => table(
            ["TIME (UTC)", "OUTCOME", "INSTANCE", "FLAVOR", "WORKER", "HOSTS, OR WHY NOT"],
            decisions.iter().map(row),
        ),
    })?;
    Ok(offline::exit_code(!decisions.is_empty()))
}

/// Its hosts, or why it has none.
pub fn result(Decision { hosts, why, .. }: &Decision) -> String {
    why.clone().unwrap_or_else(|| first_few(hosts, MOST_HOSTS))
}

fn row(decision: &Decision) -> [String; 6] {
    let Decision { at, outcome, instance, flavor, count, worker, .. } = decision;
    let flavor = if *count > 1 { format!("{count} x {flavor}") } else { flavor.clone() };
    let instance = instance.map(|uuid| uuid.to_string()).unwrap_or_default();
    [at.format("%F %T").to_string(), outcome.to_string(), instance, flavor, worker.to_string(), result(decision)]
}

fn account(decision: &Decision) -> Option<String> {
    let Decision { at, outcome, request_id, project, flavor, count, worker, report, .. } = decision;
    let mut lines = vec![format!("{} of {flavor} for project {project}, in {request_id}", counted(*count, "instance"))];
    lines.push(format!("{}: {}", if decision.is_placed() { "On" } else { "Why" }, result(decision)));
    for step in report["steps"].as_array().into_iter().flatten().filter(|_| !decision.is_placed()) {
        let word = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        lines.push(format!("{}: {} -> {} hosts", word(&step["name"]), step["before"], step["after"]));
        for tally in step["reasons"].as_array().into_iter().flatten() {
            let figures = tally["shortfall"].as_object().and_then(|it| Some((it.get("asked")?, it.get("available")?)));
            let figures = figures.map(|(asked, has)| format!(" (needs {asked}, has {has})")).unwrap_or_default();
            lines.push(format!(
                "  {}: {}; nearest {}{figures}",
                tally["hosts"],
                word(&tally["cause"]),
                word(&tally["nearest"])
            ));
        }
    }
    section(&format!("{} UTC: {outcome} by the worker on {worker}", at.format("%F %T")), lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for typed in [
            "2026-03-01",
            "2026-03-01 00:00",
            "2026-03-01T00:00:00",
            "2026-03-01 00:00:00 UTC",
            "2026-03-01T02:00:00+02:00",
        ] {
            assert_eq!(time(typed).unwrap().to_rfc3339(), "2026-03-01T00:00:00+00:00", "{typed}");
        }
        let earlier = time("1d").unwrap();
        assert_eq!((time("2 hours ago").unwrap() - earlier).num_hours(), 22);
        assert!(time("last night").is_err() && time("999999999999 years").is_err());
    }
}
