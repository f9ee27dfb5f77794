//! `novasched health`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;

use super::Ending;
use super::setup_flags::ConfFlags;
use crate::config::worker::http_address;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    conf: ConfFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let address = http_address(&flags.conf.load(true)?)?.ok_or("[novasched] http_listen is off")?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
    let response = client.get(format!("http://{address}/readyz")).send().await;
    let response = response.map_err(|_| format!("no worker answers on {address}"))?;
    let is_ready = response.status().is_success();
    print!("{}", response.text().await?);
    Ok(if is_ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
