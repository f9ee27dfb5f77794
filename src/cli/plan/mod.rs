//! `novasched plan`.

mod render;

use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::client::print;
use super::order_flags::{pair, selector};
use super::setup_flags::CloudFlags;
use super::text::{self, clean};
use super::{Ending, offline};
use crate::backend::{Access, Backend};
use crate::config::{Setup, openstack};
use crate::model::{Method, counted};
use crate::openstack::Compute;
use crate::tools::plan::apply::{self, Application};
use crate::tools::plan::{Goal, HostSelection, MEMORY, Move, Options, Plan, Planner, TOLERANCE};
use crate::worker::StopSignals;

const STATUSES: &str = "Exit status: 0 success, 3 some instances have nowhere to go, 2 wrong usage, 1 any other error.";

#[derive(Subcommand)]
pub enum Command {
    /// Say where each instance of some hosts would go, and why any could not
    #[command(after_help = STATUSES)]
    Drain(DrainFlags),
    /// Say which single host, rack or zone the cloud could not lose
    #[command(after_help = STATUSES)]
    Failover(FailoverFlags),
    /// Even out the hosts' load in few moves
    Balance(BalanceFlags),
    /// Empty as many hosts as can be, in few moves
    Consolidate(RearrangeFlags),
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub struct DrainFlags {
    /// The hosts to empty
    #[arg(value_name = "HOST", group = "which")]
    hosts: Vec<String>,
    /// Empty an aggregate's hosts; may be repeated
    #[arg(long = "aggregate", value_name = "NAME", group = "which")]
    aggregates: Vec<String>,
    /// Empty a zone's hosts; may be repeated
    #[arg(long = "zone", value_name = "NAME", group = "which")]
    zones: Vec<String>,
    /// Empty the hosts with this label or aggregate metadata, such as rack=r12
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = pair, group = "which")]
    labels: Vec<(String, String)>,
    /// Take the hosts to be dead, and evacuate them
    #[arg(long)]
    evacuate: bool,
    #[command(flatten)]
    moves: MoveFlags,
}

#[derive(Args)]
pub struct FailoverFlags {
    /// What fails: host, zone, or the key of a label or of aggregate metadata; may be repeated [default: host, rack,
    /// failure_domain and zone]
    #[arg(long, value_name = "UNIT")]
    by: Vec<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

#[derive(Args)]
pub struct BalanceFlags {
    /// The resource class to even out, such as VCPU
    #[arg(long, value_name = "CLASS", default_value = MEMORY)]
    resource: String,
    /// Leave hosts alone whose allocated shares differ by no more than this
    #[arg(long, value_name = "SHARE", default_value_t = TOLERANCE, value_parser = share)]
    tolerance: f64,
    #[command(flatten)]
    rearrange: RearrangeFlags,
}

#[derive(Args)]
pub struct RearrangeFlags {
    /// Propose no more moves than this [default: no limit]
    #[arg(long, value_name = "N")]
    max_moves: Option<usize>,
    #[command(flatten)]
    moves: MoveFlags,
}

#[derive(Args)]
struct MoveFlags {
    /// Restart on another host a running instance that cannot move live
    #[arg(long)]
    cold: bool,
    /// Carry the plan out, through Nova's API or in the ledger
    #[arg(long)]
    apply: bool,
    /// How many moves may be under way at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=64), requires = "apply")]
    parallel: u8,
    /// How long to wait for one move
    #[arg(long, value_name = "SECONDS", default_value_t = 7200, value_parser = value_parser!(u32).range(1..), requires = "apply")]
    move_timeout: u32,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

/// JSON output has it, so the field names are a format.
#[derive(Serialize)]
struct Applied<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    /// For each move, how it ended.
    applied: &'a [apply::Ending],
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a share from 0 to 1, such as 0.1")
}

pub async fn run(command: Command) -> Ending {
    let most = |flags: &RearrangeFlags| flags.max_moves.unwrap_or(usize::MAX);
    match command {
        Command::Failover(flags) => failover(flags).await,
        Command::Drain(DrainFlags { hosts, aggregates, zones, labels, evacuate, moves }) => {
            let hosts = HostSelection { hosts, aggregates, zones, labels: selector(labels) };
            plan(Goal::Drain { hosts, as_dead: evacuate }, moves).await
        }
        Command::Balance(BalanceFlags { resource, tolerance, rearrange }) => {
            let goal = Goal::Balance { class: resource.to_uppercase(), tolerance, most_moves: most(&rearrange) };
            plan(goal, rearrange.moves).await
        }
        Command::Consolidate(flags) => plan(Goal::Consolidate { most_moves: most(&flags) }, flags.moves).await,
    }
}

async fn failover(flags: FailoverFlags) -> Ending {
    let (backend, scheduler) = offline::open_whole(&offline::setup(&flags.cloud)?).await?;
    let progress = &offline::shown(offline::progress("planning"));
    let planner = Planner { backend: &backend, scheduler: &scheduler, options: Options::default(), progress };
    let failover = planner.failover(&flags.by).await?;
    progress(&String::new);
    print(if flags.json { text::json(&failover)? } else { render::failover(&failover) })?;
    Ok(offline::exit_code(failover.failures.is_empty()))
}

async fn plan(goal: Goal, flags: MoveFlags) -> Ending {
    let setup = offline::setup(&flags.cloud)?;
    let (backend, scheduler) = offline::open_whole(&setup).await?;
    let mut compute = None;
    if flags.apply {
        match &backend {
            Backend::OpenStack(_) => compute = Some(Compute::connect(openstack::compute(&flags.cloud.conf()?)?).await?),
            _ if backend.follows_nova() => return Err("a snapshot cannot be changed; use --apply on the cloud".into()),
            Backend::Standalone(_) => {}
        }
    }
    let progress = &offline::shown(offline::progress("planning"));
    let planner = Planner { backend: &backend, scheduler: &scheduler, options: options(&setup, &flags), progress };
    let plan = planner.plan(&goal).await?;
    progress(&String::new);
    if !flags.json {
        print(render::plan(&plan))?;
    }
    if !flags.apply {
        if flags.json {
            print(text::json(&plan)?)?;
        }
        return Ok(offline::exit_code(plan.stuck.is_empty()));
    }
    // A host may only seem to be down, and an instance that still runs there would then run twice.
    let unasked = plan.moves.iter().find(|it| it.method == Method::Evacuate);
    if let Some(Move { from, .. }) = unasked.filter(|_| matches!(goal, Goal::Drain { as_dead: false, .. })) {
        return Err(format!("{from} is down. Make sure that it is switched off, and then add --evacuate").into());
    }
    let writes_ledger = compute.is_none() && !plan.moves.is_empty();
    let writable = if writes_ledger { Some(Backend::open(&setup, Access::ReadWrite).await?) } else { None };
    let planner = writable.as_ref().map_or(planner, |(backend, scheduler)| Planner { backend, scheduler, ..planner });
    let (at_once, patience) = (flags.parallel.into(), Duration::from_secs(flags.move_timeout.into()));
    let sync_interval = openstack::instance_sync_interval(&flags.cloud.conf()?)?;
    let application =
        Application { planner, compute, at_once, patience, sync_interval, stop: CancellationToken::new() };
    let applied = carry_out(&application, &plan.moves).await?;
    let done = applied.iter().filter(|ending| **ending == apply::Ending::Done).count();
    print(match flags.json {
        true => text::json(&Applied { plan: &plan, applied: &applied })?,
        false => format!("\nMade {done} of {}.", counted(applied.len(), "move")),
    })?;
    if done < applied.len() {
        eprintln!("novasched: the plan was stopped; run the command again to go on from where the cloud is now");
        return Ok(ExitCode::FAILURE);
    }
    Ok(offline::exit_code(plan.stuck.is_empty()))
}

fn options(setup: &Setup, flags: &MoveFlags) -> Options {
    let allows_older_hypervisors = setup.migrates_to_older_hypervisors;
    Options { allows_cold: flags.cold, allows_older_hypervisors, is_to_be_applied: flags.apply }
}

/// A signal lets the moves under way end, since a cold one is yet to be confirmed. A second does not wait.
async fn carry_out(
    application: &Application<'_>,
    moves: &[Move],
) -> Result<Vec<apply::Ending>, Box<dyn std::error::Error>> {
    let (mut signals, count) = (StopSignals::new()?, std::cell::Cell::new(0));
    let report = |Move { instance, from, to, .. }: &Move, ending: &apply::Ending| {
        count.set(count.get() + 1);
        let line = match ending {
            apply::Ending::Failed(why) => format!("{instance} was not moved from {from} to {to}: {why}"),
            _ => format!("{instance} moved from {from} to {to}"),
        };
        eprintln!("{} of {}: {}", count.get(), moves.len(), clean(line));
    };
    let interrupted = async {
        signals.next().await;
        eprintln!("novasched: stopping once the moves that are under way have ended");
        application.stop.cancel();
        signals.next().await;
    };
    tokio::select! {
        endings = application.run(moves, report) => Ok(endings),
        () = interrupted => Err("interrupted; Nova goes on with the moves that are under way".into()),
    }
}
