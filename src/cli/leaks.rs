//! `novasched leaks`.

use clap::Args;

use super::client::print;
use super::setup_flags::CloudFlags;
use super::text::{self, clean, paragraphs, section};
use super::{Ending, offline};
use crate::tools::leaks::{self, Leak, Leaks, Missing};

#[derive(Args)]
#[command(after_help = "Exit status: 0 none found, 3 some found, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
}

pub async fn run(flags: Flags) -> Ending {
    let (backend, scheduler) = offline::open_whole(&offline::setup(&flags.cloud)?).await?;
    let found = leaks::leaks(&backend, &scheduler, &offline::shown(offline::progress("looking for leaks"))).await?;
    print(if flags.json { text::json(&found)? } else { render(&found) })?;
    Ok(offline::exit_code(found.is_empty()))
}

fn render(found: &Leaks) -> String {
    let leak = |Leak { consumer, host, resources, why, command }: &Leak| {
        let amounts: Vec<_> = resources.iter().map(|(class, amount)| format!("{class}={amount}")).collect();
        [format!("{consumer} holds {} on {host}: {why}", amounts.join(" ")), format!("  {command}")]
    };
    let missing = |Missing { instance, name, host, command }: &Missing| {
        let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        [format!("{instance}{name} on {host}"), format!("  {command}")]
    };
    paragraphs([
        found.is_empty().then(|| "No allocation is leaked, and none is missing.".into()),
        section("Allocations that belong to nothing on their host:", found.leaks.iter().flat_map(leak)),
        section("Instances without an allocation:", found.missing.iter().flat_map(missing)),
        section("Notes:", found.notes.iter().map(clean)),
    ])
}
