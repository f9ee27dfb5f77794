//! `novasched release`.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use uuid::Uuid;

use super::Ending;
use super::client::{ActionFlags, print};
use super::instances::instance_uuid;
use crate::model::Released;

#[derive(Args)]
#[command(after_help = "Exit status: 0 if all were freed, 2 wrong usage, 1 an unknown instance or any other error.")]
pub struct Flags {
    /// The instances to free
    #[arg(value_name = "UUID", required = true, value_parser = instance_uuid)]
    instances: Vec<Uuid>,
    #[command(flatten)]
    action: ActionFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let outcome: Released = flags.action.send("release", json!({"instances": flags.instances})).await??;
    if flags.action.client.json {
        print(serde_json::to_string_pretty(&outcome)?)?;
    } else {
        outcome.released.iter().try_for_each(|instance| print(format_args!("Released {instance}")))?;
        outcome.unknown.iter().for_each(|instance| eprintln!("novasched: {instance} is not in the ledger"));
    }
    Ok(if outcome.unknown.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
