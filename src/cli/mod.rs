//! The command line: one file for each command, or for a few that belong together.

mod capacity;
mod check;
mod client;
mod completions;
mod explain;
mod health;
mod history;
mod hosts;
mod init;
mod instances;
mod leaks;
mod ledger;
mod log_flags;
mod migrate;
mod offline;
mod order_flags;
mod plan;
#[cfg(test)]
mod reference_tests;
mod release;
mod request;
mod serve;
mod setup_flags;
mod shadow;
mod simulate;
mod snapshot;
mod stray_url;
mod text;

use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

/// Started under this name, the program acts as `novasched serve`.
const NOVAS_NAME: &str = "nova-scheduler";

/// The exit status of a command whose question got the answer no, such as "no valid host".
const REFUSED: u8 = 3;

/// What a command ends with. An error is printed, and gives exit status 1.
type Ending = Result<ExitCode, Box<dyn Error>>;

/// A fast replacement for OpenStack's nova-scheduler that also runs on its own.
#[derive(Parser)]
#[command(name = "novasched", version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a worker, in an OpenStack cloud or on a cloud file
    Serve(serve::Flags),
    /// Ask the workers for hosts, as nova-conductor does, and claim them
    Request(Box<request::Flags>),
    /// Free instances that workers on a cloud file have placed
    Release(release::Flags),
    /// List the instances that standalone workers have placed
    List(instances::ListFlags),
    /// Show one instance, with its request
    Show(instances::InstanceFlags),
    /// Place an instance on another host
    #[command(after_help = migrate::STATUSES)]
    Move(migrate::MoveFlags),
    /// Give an instance another size, on its own host if that has room
    #[command(after_help = migrate::STATUSES)]
    Resize(migrate::ResizeFlags),
    /// End a move or a resize, and free the old host or size
    Confirm(instances::InstanceFlags),
    /// Take back a move or a resize, and free the new host or size
    Revert(instances::InstanceFlags),
    /// List a standalone fleet's hosts, with their usage
    Hosts(hosts::ListFlags),
    /// Add a host to a standalone fleet, or describe it anew
    ReportHost(hosts::ReportFlags),
    /// Place nothing more on a host; its instances stay
    Cordon(hosts::CordonFlags),
    /// Let a cordoned host take instances again
    Uncordon(hosts::HostFlags),
    /// Take an empty host out of a standalone fleet
    RemoveHost(hosts::HostFlags),
    /// Back up or restore a standalone ledger
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Say where a request would go or why it would be refused, and claim nothing
    Explain(Box<explain::Flags>),
    /// Count how many more instances of a flavor fit, and say what runs out first
    Capacity(Box<capacity::Flags>),
    /// Plan moves that drain hosts, even out the load or empty hosts, or try failures
    #[command(subcommand)]
    Plan(plan::Command),
    /// Find allocations that belong to nothing, and instances without one
    Leaks(leaks::Flags),
    /// Say what the workers have decided, and why
    History(history::Flags),
    /// Replay arrivals and departures under several configurations, and compare
    Simulate(simulate::Flags),
    /// Decide a cloud's live requests beside its scheduler, change nothing, and compare
    Shadow(shadow::Flags),
    /// Verify configuration, broker, databases, grants, Keystone and Placement
    Check(check::Flags),
    /// Write a cloud as a cloud file, to ask "what if" offline
    Snapshot(snapshot::Flags),
    /// Write a sample cloud file and configuration
    Init(init::Flags),
    /// Print a shell's completion script
    Completions(completions::Flags),
    /// Ask a worker on this machine whether it is ready; for container probes
    Health(health::Flags),
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    let command = parse(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    crate::tls::install_provider();
    execute(command).unwrap_or_else(|error| {
        eprintln!("novasched: {}", text::clean(error));
        ExitCode::FAILURE
    })
}

fn parse(mut arguments: Vec<OsString>) -> Result<Command, clap::Error> {
    if arguments.first().is_some_and(|program| Path::new(program).file_name() == Some(NOVAS_NAME.as_ref())) {
        arguments.insert(1, "serve".into());
    }
    if let Some(position) = stray_url::find(&arguments) {
        let why = format!(
            "argument {position} is a URL with a password; a database's goes to --ledger, and a broker's to --transport-url\n"
        );
        return Err(clap::Error::raw(ErrorKind::InvalidValue, why));
    }
    Ok(Cli::try_parse_from(arguments)?.command)
}

/// The configuration that a command line gives a worker, or the exit status with which it ends before that.
#[cfg(any(test, feature = "internals"))]
pub fn workers_conf(arguments: Vec<OsString>) -> Result<crate::config::oslo::Conf, i32> {
    match parse(arguments).map_err(|error| error.exit_code())? {
        Command::Serve(flags) => flags.worker.load().map(|(conf, _)| conf).map_err(|_| 1),
        _ => Err(2),
    }
}

fn execute(command: Command) -> Ending {
    // Two threads at least, so that heartbeats go on while one of them waits, as for a slow log file.
    let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Serve(flags) => serve::run(flags).await,
            Command::Request(flags) => request::run(*flags).await,
            Command::Release(flags) => release::run(flags).await,
            Command::List(flags) => instances::list(flags).await,
            Command::Show(flags) => instances::run("show", flags).await,
            Command::Move(flags) => migrate::run_move(flags).await,
            Command::Resize(flags) => migrate::run_resize(flags).await,
            Command::Confirm(flags) => instances::run("confirm", flags).await,
            Command::Revert(flags) => instances::run("revert", flags).await,
            Command::Hosts(flags) => hosts::list(flags).await,
            Command::ReportHost(flags) => hosts::report(flags).await,
            Command::Cordon(flags) => hosts::cordon(flags).await,
            Command::Uncordon(flags) => hosts::run("uncordon", flags).await,
            Command::RemoveHost(flags) => hosts::run("remove_host", flags).await,
            Command::Ledger(command) => ledger::run(command).await,
            Command::Explain(flags) => explain::run(*flags).await,
            Command::Capacity(flags) => capacity::run(*flags).await,
            Command::Plan(command) => plan::run(command).await,
            Command::Leaks(flags) => leaks::run(flags).await,
            Command::History(flags) => history::run(flags).await,
            Command::Simulate(flags) => simulate::run(flags).await,
            Command::Shadow(flags) => shadow::run(flags).await,
            Command::Check(flags) => check::run(flags).await,
            Command::Snapshot(flags) => snapshot::run(flags).await,
            Command::Init(flags) => init::run(flags),
            Command::Completions(flags) => completions::run(flags),
            Command::Health(flags) => health::run(flags).await,
        }
    })
}
