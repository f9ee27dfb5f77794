//! `novasched release`.

use std::process::ExitCode;

use clap::Args;
use serde_json::json;
use uuid::Uuid;

use super::Ending;
use super::client::{ClientFlags, ask, print};
use crate::model::Released;

#[derive(Args)]
#[command(after_help = "Exit status: 0 if all were freed, 2 wrong usage, 1 an unknown instance or any other error.")]
pub struct Flags {
    /// The instances to free
    #[arg(value_name = "UUID", required = true)]
    instances: Vec<Uuid>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let client = flags.client.connect().await?;
    let answer =
        ask(&client, &json!({"action": "release", "instances": flags.instances}), flags.client.timeout()).await;
    client.close().await;
    let outcome: Released = answer??;
    if flags.client.json {
        print(serde_json::to_string_pretty(&outcome)?)?;
    } else {
        outcome.released.iter().try_for_each(|instance| print(format_args!("Released {instance}")))?;
        outcome.unknown.iter().for_each(|instance| eprintln!("novasched: {instance} is not in the ledger"));
    }
    Ok(if outcome.unknown.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
