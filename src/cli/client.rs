//! What the commands that talk to workers have in common.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::setup_flags::{BrokerFlags, ConfFlags};
use crate::rpc::{Client, Target};
use crate::wire::TOPIC;
use crate::wire::plain;

pub const WORKERS: Target<'_> = Target::Topic(TOPIC);

#[derive(Args)]
#[command(next_help_heading = "Options")]
pub struct ClientFlags {
    /// Print the answer as JSON
    #[arg(long)]
    pub json: bool,
    /// How long to wait for a worker's answer
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=86_400))]
    timeout: u32,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    conf: ConfFlags,
}

impl ClientFlags {
    /// Reads no nova.conf unless told to, so that a trial never reaches a real cloud by accident.
    pub async fn connect(&self) -> Result<Client, Box<dyn Error>> {
        Ok(Client::connect(self.broker.options(&self.conf.load(false)?)?).await?)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

/// Sends a plain message. The inner error is the worker's own answer.
pub async fn ask<T: DeserializeOwned>(
    client: &Client,
    message: &Value,
    timeout: Duration,
) -> Result<Result<T, plain::Error>, Box<dyn Error>> {
    let mut reply = client.call_plain(WORKERS, message, timeout).await?;
    let read = match reply.get_mut("error") {
        Some(error) => serde_json::from_value(error.take()).map(Err),
        None => serde_json::from_value(reply).map(Ok),
    };
    Ok(read.map_err(|error| format!("the worker's answer cannot be read: {error}"))?)
}

/// Unlike `println!`, does not panic when the reader has closed the pipe, as `head` does.
pub fn print(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}
