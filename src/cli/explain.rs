//! `novasched explain`.

use std::iter::once;

use clap::Args;
use serde::Serialize;

use super::Ending;
use super::client::print;
use super::history::{self, RecordFlags};
use super::offline::{self, InquiryFlags};
use super::setup_flags::CloudFlags;
use super::text::{self, clean, paragraphs, section, table};
use crate::history::{Decision, Search};
use crate::model::{Leader, Name, Reason, Score, Step, first_few};
use crate::tools::{self, Explanation, HostAccount, Outlook};

/// The most causes that are shown for one step, and the most hosts of a batch. JSON has them all.
const MOST_SHOWN: usize = 8;

#[derive(Args)]
#[command(after_help = "Exit status: 0 it fits, 3 no valid host, 2 wrong usage, 1 any other error.")]
pub struct Flags {
    /// Also give every verdict on this host or node
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cloud: CloudFlags,
    #[command(flatten)]
    inquiry: InquiryFlags,
    #[command(flatten)]
    records: RecordFlags,
}

#[derive(Serialize)]
struct ThenAndNow<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    history: &'a [Decision],
}

pub async fn run(flags: Flags) -> Ending {
    offline::log_warnings()?;
    let instance = flags.inquiry.inquiry().stored;
    let search = Search { id: instance.map(|uuid| uuid.to_string()), limit: MOST_SHOWN, ..Search::default() };
    // The history only adds to the answer, and `novasched history` says what stands in its way.
    let history = match instance {
        Some(_) => flags.records.search(&flags.cloud, &search).await.unwrap_or_default().decisions,
        None => Vec::new(),
    };
    let recorded = history.first().and_then(|it| Some(it.request.clone()?.into_request(&it.project)));
    let (backend, scheduler, question) = flags.inquiry.open(&flags.cloud, recorded).await?;
    let progress = offline::progress("trying the request");
    let explanation = tools::explain(&backend, &scheduler, question, flags.host.as_deref()).await?;
    drop(progress);
    let both = ThenAndNow { explanation: &explanation, history: &history };
    print(if flags.json { text::json(&both)? } else { render(&explanation, &history) })?;
    Ok(offline::exit_code(explanation.outlook == Outlook::Fits))
}

fn render(explanation: &Explanation, history: &[Decision]) -> String {
    let Explanation { request, summary, report, remedies, .. } = explanation;
    let mut head = vec![clean(request), clean(summary)];
    head.extend(destination(&explanation.chosen));
    head.extend(explanation.notes.iter().map(clean));
    let is_refused = explanation.refusal.is_some();
    let remedies = remedies.iter().map(|remedy| format!("{} (then {} takes it)", remedy.change, remedy.host));
    let remedies = section("Any one of these was tried and works:", remedies)
        .or_else(|| is_refused.then(|| "No single change that was tried lets it succeed.".into()));
    let steps = (!report.steps.is_empty()).then(|| steps(&report.steps, report.instance_index));
    let misses = section("Nearest misses:", explanation.nearest_misses.iter().map(miss));
    let leaders = (!is_refused).then(|| leaders(&report.leaders));
    let audits = section("In audit mode:", report.audits.iter().map(ToString::to_string));
    let plugins = section("Time in Python:", report.plugins.iter().map(ToString::to_string));
    let then = |it: &Decision| format!("{} UTC, {}: {}", it.at.format("%F %T"), it.outcome, history::result(it));
    let then = section("What was decided then:", history.iter().map(then));
    head.splice(..0, then.is_some().then(|| "What would happen now:".into()));
    let costs =
        section("Room that other flavors would lose:", report.leaders.iter().filter(|_| !is_refused).filter_map(costs));
    let parts = [then, Some(head.join("\n")), remedies, steps, audits, misses, leaders, costs, plugins];
    paragraphs(parts.into_iter().chain(explanation.host.iter().map(verdicts)))
}

fn destination(chosen: &[Name]) -> Option<String> {
    (!chosen.is_empty()).then(|| clean(format!("It would go to {}.", first_few(chosen, MOST_SHOWN))))
}

fn steps(steps: &[Step], instance_index: usize) -> String {
    let mut rows = Vec::new();
    for step in steps {
        let mut lead = [step.kind.to_string(), format!("{} -> {}", step.before, step.after)];
        let mut row = |rest: [String; 4]| rows.push(std::mem::take(&mut lead).into_iter().chain(rest));
        for tally in step.reasons.iter().take(MOST_SHOWN) {
            let nearest = format!("{}{}", tally.nearest, figures(&tally.reason));
            row([tally.hosts.to_string(), tally.reason.cause.to_string(), when(&tally.reason).into(), nearest]);
        }
        match step.reasons.iter().skip(MOST_SHOWN).map(|tally| tally.hosts).sum::<usize>() {
            0 if step.reasons.is_empty() => row(Default::default()),
            0 => {}
            rest => row([rest.to_string(), "other causes".into(), String::new(), String::new()]),
        }
    }
    let about = if instance_index > 0 { format!("For instance {}:\n", instance_index + 1) } else { String::new() };
    about + &table(["STEP", "HOSTS", "LOST", "CAUSE", "WHEN", "NEAREST"], rows)
}

fn when(reason: &Reason) -> &'static str {
    if reason.permanent { "always" } else { "now" }
}

fn figures(reason: &Reason) -> String {
    reason.shortfall.map(|it| format!(" (needs {}, has {})", it.asked, it.available)).unwrap_or_default()
}

fn name(host: &Name, node: &Name) -> String {
    if host == node { host.to_string() } else { format!("{host} ({node})") }
}

fn miss(account: &HostAccount) -> String {
    let objections: Vec<_> = account.objections().map(|it| format!("{}{}", it.cause, figures(it))).collect();
    format!("{}: {}", name(&account.host, &account.node), objections.join("; "))
}

fn short(score: &Score) -> &str {
    score.weigher.trim_end_matches("Weigher")
}

/// Leaves out the weighers that give every leader nothing.
fn leaders(leaders: &[Leader]) -> String {
    let scores = leaders.first().map_or(&[][..], |leader| &leader.scores);
    let has_a_say = |&column: &usize| leaders.iter().any(|it| it.scores.get(column).is_some_and(|it| it.score != 0.0));
    let columns: Vec<usize> = (0..scores.len()).filter(has_a_say).collect();
    let header = ["BEST HOSTS", "WEIGHT"].into_iter().chain(columns.iter().map(|&column| short(&scores[column])));
    let row = |leader: &Leader| -> Vec<String> {
        let scores = columns.iter().filter_map(|&column| Some(leader.scores.get(column)?.score));
        let figures = once(leader.weight).chain(scores).map(|figure| format!("{figure:.3}"));
        once(name(&leader.host, &leader.node)).chain(figures).collect()
    };
    table(header, leaders.iter().map(row))
}

fn costs(Leader { host, node, costs, .. }: &Leader) -> Option<String> {
    let losses: Vec<_> = costs.iter().map(|it| format!("{} of {} {}", it.instances, it.of, it.flavor)).collect();
    (!losses.is_empty()).then(|| format!("{}: {}", name(host, node), losses.join(", ")))
}

fn verdicts(account: &HostAccount) -> Option<String> {
    let width = account.verdicts.iter().map(|verdict| verdict.step.name().len()).max().unwrap_or(0);
    let lines = account.verdicts.iter().map(|verdict| match &verdict.objection {
        None => format!("{:width$}  passes", verdict.step),
        Some(it) => format!("{:width$}  fails {}: {}{}", verdict.step, when(it), it.cause, figures(it)),
    });
    let standing = account.standing.as_ref().map(|standing| {
        let scores = standing.scores.iter().filter(|score| score.score != 0.0);
        let scores: String = scores.map(|score| format!(", {} {:.3}", short(score), score.score)).collect();
        format!("rank {}, weight {:.3}{scores}", standing.rank, standing.weight)
    });
    section(&format!("Host {}:", name(&account.host, &account.node)), lines.chain(standing))
}
