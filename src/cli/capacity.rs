//! `novasched capacity`.

use std::collections::BTreeMap;

use clap::Args;

use super::Ending;
use super::client::print;
use super::offline::{self, InquiryFlags};
use super::setup_flags::CloudFlags;
use super::text::{self, clean, paragraphs, section, table};
use crate::model::counted;
use crate::tools::plan::{Options, Planner};
use crate::tools::{self, Capacity, Limit, Portion, Question};

#[derive(Args)]
#[command(after_help = "Exit status: 0 at least --count fit, 3 fewer do, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Keep back the room to lose any one of these: host, zone, or the key of a label such as rack
    #[arg(long, value_name = "UNIT")]
    survive: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    inquiry: InquiryFlags,
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let (backend, scheduler, Question { request, notes, .. }) = flags.inquiry.open(&flags.cloud, None).await?;
    let (wanted, progress) = (request.count() as u64, &offline::shown(offline::progress("counting")));
    let planner = Planner { backend: &backend, scheduler: &scheduler, options: Options::default(), progress };
    let mut capacity = tools::capacity(planner, request, flags.survive.as_deref()).await?;
    progress(&String::new);
    capacity.notes.splice(..0, notes);
    print(if flags.json { text::json(&capacity)? } else { render(&capacity) })?;
    Ok(offline::exit_code(capacity.whole.instances >= wanted))
}

fn render(capacity: &Capacity) -> String {
    let Portion { instances, hosts, hosts_with_room, runs_out, excluded } = &capacity.whole;
    let at_least = if capacity.is_lower_bound { "at least " } else { "" };
    let answer = format!("Room for {at_least}{instances} more, on {hosts_with_room} of {}.", counted(hosts, "host"));
    let line = |limit: &Limit| format!("{} of {hosts}: {} ({})", limit.hosts, limit.cause, limit.step);
    paragraphs([
        Some(format!("{}\n{answer}", clean(&capacity.request))),
        capacity.refusal.as_ref().map(clean),
        section("What runs out first, by hosts:", runs_out.iter().map(line)),
        section("Hosts that take none:", excluded.iter().map(line)),
        portions("ZONE", &capacity.zones),
        portions("AGGREGATE", &capacity.aggregates),
        section("Notes:", capacity.notes.iter().map(clean)),
    ])
}

fn portions(kind: &str, portions: &BTreeMap<String, Portion>) -> Option<String> {
    let row = |(name, portion): (&String, &Portion)| {
        let limit = portion.runs_out.first().or(portion.excluded.first());
        let (hosts, limit) = (format!("{} of {}", portion.hosts_with_room, portion.hosts), limit.map(|it| &it.cause));
        [name.clone(), portion.instances.to_string(), hosts, limit.map(ToString::to_string).unwrap_or_default()]
    };
    (!portions.is_empty()).then(|| table([kind, "ROOM", "HOSTS", "COMMONEST LIMIT"], portions.iter().map(row)))
}
