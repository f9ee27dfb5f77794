//! `novasched shadow`.

use std::sync::Arc;
use std::time::Duration;

use clap::{Args, value_parser};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::client::print;
use super::setup_flags::{BrokerFlags, ConfFlags};
use super::text::{self, clean};
use super::{Ending, offline};
use crate::backend::Backend;
use crate::config::Setup;
use crate::model::{Caller, Request};
use crate::rpc::{Broker, Incoming, Tap};
use crate::tools::shadow::{Agreement, Comparison, Shadow, Spread, Tally};
use crate::wire::TOPIC;
use crate::wire::select::Call;
use crate::worker::{self, StopSignals};

/// Each comparison holds copies of the fleet. Further requests are skipped and not queued, because by their turn the
/// other scheduler would have changed the cloud.
const MOST_AT_ONCE: usize = 32;
const TIME_TO_LISTEN: Duration = Duration::from_secs(20);

#[derive(Args)]
#[command(after_help = "Exit status: 0 no difference, 3 some difference, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Stop after comparing this many requests [default: on SIGINT or SIGTERM]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    requests: Option<u64>,
    /// Stop listening after this long
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    duration: Option<u32>,
    /// How long the other scheduler gets to claim or refuse
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u32).range(1..=3600))]
    wait: u32,
    /// Print a line of JSON for each request, and one for the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    conf: ConfFlags,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let conf = flags.conf.load(true)?;
    let broker_options = flags.broker.options(&conf)?;
    let (Backend::OpenStack(cloud), scheduler) = offline::open(&Setup::read(&conf, None)?).await? else {
        return Err("only an OpenStack cloud has a scheduler to shadow".into());
    };
    let shadow = Arc::new(Shadow::new(scheduler.clone(), cloud, Duration::from_secs(flags.wait.into())));
    let broker = Broker::start(broker_options, "shadow")?;
    let tap = Tap::new(&broker, TOPIC);
    let (mut consuming, (sender, calls)) = (tap.consuming(), mpsc::channel(1));
    let mut background = JoinSet::new();
    background.spawn(scheduler.keep_fresh());
    background.spawn(listen(tap, sender));
    let is_listening = timeout(TIME_TO_LISTEN, consuming.wait_for(|&is_consuming| is_consuming)).await.is_ok();
    let ending = match is_listening {
        true => follow(&flags, &shadow, calls).await,
        false => Err("cannot listen to the scheduler's requests; `novasched check` may say why".into()),
    };
    background.shutdown().await;
    broker.close().await;
    ending
}

/// Passes on every call for hosts; `None` for one that cannot be compared.
async fn listen(mut tap: Tap, calls: mpsc::Sender<Option<(Request, Caller)>>) {
    loop {
        let Incoming::Oslo { method, context, args, .. } = tap.next().await else { continue };
        if method == "select_destinations" {
            let caller = worker::caller(&context);
            let request = Call::parse(&args, &caller).ok().map(|call| call.request);
            if calls.send(request.filter(|it| it.claimants().is_some()).map(|it| (it, caller))).await.is_err() {
                return;
            }
        }
    }
}

async fn follow(flags: &Flags, shadow: &Arc<Shadow>, mut calls: mpsc::Receiver<Option<(Request, Caller)>>) -> Ending {
    let (mut stop, mut tally, mut comparisons) = (StopSignals::new()?, Tally::default(), JoinSet::new());
    eprintln!("Listening to the scheduler's requests. Nothing is claimed, answered or written.");
    let progress = offline::progress("waiting for a request");
    let mut time_is_up = std::pin::pin!(sleep(Duration::from_secs(flags.duration.unwrap_or(u32::MAX).into())));
    let mut to_take = flags.requests.unwrap_or(u64::MAX);
    while to_take > 0 || !comparisons.is_empty() {
        tokio::select! {
            call = calls.recv(), if to_take > 0 => match call.ok_or("the listener has stopped")? {
                Some((request, caller)) if comparisons.len() < MOST_AT_ONCE => {
                    let shadow = shadow.clone();
                    comparisons.spawn(async move { shadow.compare(request, caller).await });
                    to_take -= 1;
                }
                _ => tally.skipped += 1,
            },
            Some(comparison) = comparisons.join_next() => {
                let comparison = comparison?;
                tally.add(&comparison);
                let line = if flags.json { Some(text::json_line(&comparison)?) } else { line(&comparison) };
                progress.suspend(|| line.map(print).transpose())?;
                progress.set_message(counts(&tally));
            }
            () = &mut time_is_up, if to_take > 0 => to_take = 0,
            () = stop.next() => break,
        }
    }
    drop(progress);
    print(if flags.json { text::json_line(&json!({"summary": tally}))? } else { summary(&tally) })?;
    Ok(offline::exit_code(tally.different == 0))
}

/// `None` for a request on which both schedulers agree: those are counted but not printed.
fn line(Comparison { agreement, request_id, request, reason, .. }: &Comparison) -> Option<String> {
    let mark = match agreement {
        Agreement::Same => return None,
        Agreement::Different => "DIFFERENT",
        Agreement::Unclear => "unclear",
    };
    Some(clean(format!("{mark} {request_id} {request}: {reason}")))
}

fn counts(Tally { same, different, unclear, skipped, .. }: &Tally) -> String {
    format!("{same} same, {different} different, {unclear} unclear, {skipped} skipped")
}

fn summary(tally: &Tally) -> String {
    let times = |what, Spread { median, p95, max }| {
        format!("\n{what}: median {median:.1} ms, 95th percentile {p95:.1} ms, longest {max:.1} ms")
    };
    let ours = tally.our_ms.spread().map(|spread| times("Our decision, without a claim", spread));
    let theirs = tally.their_ms.spread().map(|spread| times("Until their claim showed", spread));
    format!("{}.{}{}", counts(tally), ours.unwrap_or_default(), theirs.unwrap_or_default())
}
