//! `novasched ledger`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Subcommand};

use super::client::print;
use super::setup_flags::CloudFlags;
use super::text::{clean, json};
use super::{Ending, offline};
use crate::blocking;
use crate::standalone::{LedgerAddress, backup};

#[derive(Subcommand)]
pub enum Command {
    /// Copy the ledger into a new file, as it is at one moment; workers may go on
    Backup(Flags),
    /// Make the ledger hold what a backup does, in one step; workers may go on
    Restore {
        /// Discard the instances and hosts that the ledger has now
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(Args)]
pub struct Flags {
    /// The backup, which is itself an SQLite ledger
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

pub async fn run(command: Command) -> Ending {
    offline::log_warnings()?;
    let (Command::Backup(flags) | Command::Restore { flags, .. }) = &command;
    let ledger =
        flags.cloud.standalone()?.ok_or("name the ledger with --ledger, or its cloud file with --cloud")?.ledger;
    let (LedgerAddress::File(file), as_json) = (LedgerAddress::parse(flags.file.as_os_str())?, flags.json) else {
        return Err("a backup is a file; give the URL as --ledger".into());
    };
    let progress = offline::progress("copying");
    let (contents, to) = blocking::spawn(move || match command {
        Command::Backup(_) => (backup::backup(&ledger, &file), file.display().to_string()),
        Command::Restore { replace, .. } => {
            (backup::restore(&LedgerAddress::File(file), &ledger, replace), ledger.to_string())
        }
    })
    .await?;
    drop(progress);
    let contents = contents?;
    print(if as_json { json(&contents)? } else { clean(format!("Copied {contents} to {to}.")) })?;
    Ok(ExitCode::SUCCESS)
}
