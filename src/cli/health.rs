//! `novasched health`.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::Ending;
use super::setup_flags::ConfFlags;
use super::text::clean;
use crate::config::worker::http_address;
use crate::observe::http::Readiness;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    conf: ConfFlags,
    /// The worker's listener, as its log gives it [default: http_listen, which is the first worker's]
    #[arg(long, value_name = "IP:PORT")]
    address: Option<SocketAddr>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(flags: Flags) -> Ending {
    let address = match flags.address {
        Some(address) => address,
        None => http_address(&flags.conf.load(true)?)?.ok_or("[novasched] http_listen is off")?,
    };
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    let answer = async { client.get(format!("http://{address}/readyz")).send().await?.json().await };
    let silent = |_| Readiness {
        ready: false,
        mode: None,
        why: Some(format!("no worker answers on {address}")),
        warnings: Vec::new(),
    };
    let readiness: Readiness = answer.await.unwrap_or_else(silent);
    match &readiness {
        _ if flags.json => println!("{}", serde_json::to_string(&readiness)?),
        Readiness { ready: true, mode, .. } => println!("ready in {} mode", mode.as_deref().unwrap_or_default()),
        Readiness { why, .. } => println!("not ready: {}", why.as_deref().unwrap_or_default()),
    }
    readiness.warnings.iter().filter(|_| !flags.json).for_each(|warning| println!("warning: {}", clean(warning)));
    Ok(if readiness.ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
