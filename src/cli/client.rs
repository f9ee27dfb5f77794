//! What the commands that talk to workers have in common.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Ending;
use super::setup_flags::{BrokerFlags, ConfFlags};
use super::text::{clean, json};
use crate::config::access::Tokens;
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

/// The flags of a command that sends one of the plain actions.
#[derive(Args)]
pub struct ActionFlags {
    #[command(flatten)]
    pub client: ClientFlags,
    /// The token that restricted actions need. Others can read it here; prefer the variable [default: admin_token or
    /// report_token of the configuration]
    #[arg(long, env = "NOVASCHED_TOKEN", hide_env_values = true, help_heading = "Options")]
    token: Option<SecretString>,
}

/// A connection on which to send actions.
struct Actions {
    client: Client,
    token: Option<SecretString>,
    timeout: Duration,
}

impl ActionFlags {
    pub fn token(&self) -> Result<Option<SecretString>, Box<dyn Error>> {
        let Tokens { admin, report, .. } = Tokens::from_conf(&self.client.conf.load(false)?)?;
        Ok(self.token.clone().filter(|token| !token.expose_secret().is_empty()).or(admin).or(report))
    }

    async fn connect(&self) -> Result<Actions, Box<dyn Error>> {
        let token = self.token()?;
        Ok(Actions { client: self.client.connect().await?, token, timeout: self.client.timeout() })
    }

    /// Sends one action, with those of `fields` that are set.
    pub async fn send<T: DeserializeOwned>(&self, action: &str, fields: Value) -> Answer<T> {
        let actions = self.connect().await?;
        let answer = actions.send(action, fields).await;
        actions.close().await;
        answer
    }

    /// Joins the lists under `items` of all pages, unless the filter has a `limit`.
    pub async fn list<T: DeserializeOwned>(&self, action: &str, mut filter: Value, items: &str) -> Answer<T> {
        let (actions, mut all) = (self.connect().await?, Vec::new());
        let next_marker = loop {
            let mut page: Value = match actions.send(action, filter.clone()).await? {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            all.extend(page[items].as_array_mut().map(std::mem::take).unwrap_or_default());
            filter["marker"] = page["next_marker"].take();
            if filter["marker"].is_null() || !filter["limit"].is_null() {
                break filter["marker"].take();
            }
        };
        actions.close().await;
        if let Some(marker) = next_marker.as_str().filter(|_| !self.client.json) {
            eprintln!("novasched: there are more; go on with --marker {}", clean(marker));
        }
        Ok(Ok(serde_json::from_value(json!({items: all, "next_marker": next_marker}))?))
    }

    /// Prints an answer as JSON or as `text` has it, and gives the exit status.
    pub fn show<T: Serialize>(&self, answer: Result<T, plain::Error>, text: impl FnOnce(&T) -> String) -> Ending {
        match answer {
            Ok(answer) => print(if self.client.json { json(&answer)? } else { text(&answer) })?,
            Err(error) if self.client.json => return Ok(print(json(&error.reply())?).map(|()| ExitCode::FAILURE)?),
            Err(error) => return Err(error.into()),
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Actions {
    pub async fn send<T: DeserializeOwned>(&self, action: &str, mut fields: Value) -> Answer<T> {
        fields["action"] = action.into();
        fields[plain::TOKEN] = self.token.as_ref().map(ExposeSecret::expose_secret).into();
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        ask(&self.client, &fields, self.timeout).await
    }

    pub async fn close(self) {
        self.client.close().await;
    }
}

/// The inner error is the worker's own answer.
pub type Answer<T> = Result<Result<T, plain::Error>, Box<dyn Error>>;

pub async fn ask<T: DeserializeOwned>(client: &Client, message: &Value, timeout: Duration) -> Answer<T> {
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
