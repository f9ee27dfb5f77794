//! One structured record for each decision and each message that is turned away. Claims and undos are recorded
//! where they are made, under the same target.

use std::fmt::Write;
use std::time::Duration;

use uuid::Uuid;

use crate::model::{Caller, Claim, Fault, Name, Report, Request};
use crate::scheduler::Outcome;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
    Placed,
    Refused,
    Invalid,
    Failed,
}

impl OutcomeKind {
    pub const ALL: [Self; 4] = [Self::Placed, Self::Refused, Self::Invalid, Self::Failed];

    pub fn of(outcome: &Outcome) -> Self {
        match &outcome.result {
            Ok(_) => Self::Placed,
            Err(Fault::NoValidHost(_)) => Self::Refused,
            Err(Fault::Nova { .. }) => Self::Invalid,
            Err(Fault::Unavailable(_) | Fault::GaveUp(_) | Fault::Internal(_)) => Self::Failed,
        }
    }

    /// As the audit log, the metrics and the page spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Refused => "refused",
            Self::Invalid => "invalid",
            Self::Failed => "failed",
        }
    }
}

/// The truth about a failure, which the caller is not told.
pub fn why(outcome: &Outcome) -> Option<String> {
    let fault = outcome.result.as_ref().err()?;
    let reasons =
        matches!(fault, Fault::NoValidHost(_)).then(|| reasons(&outcome.report)).filter(|text| !text.is_empty());
    Some(reasons.unwrap_or_else(|| fault.to_string()))
}

pub fn instances(request: &Request) -> &[Uuid] {
    request.instance_uuids.as_deref().unwrap_or(request.instance_uuid.as_slice())
}

pub fn chosen_hosts(outcome: &Outcome) -> impl Iterator<Item = &Name> {
    outcome.result.iter().flat_map(|placed| &placed.selections).filter_map(|hosts| Some(&hosts.first()?.host))
}

pub fn decision(request: &Request, caller: &Caller, outcome: &Outcome, took: Duration) {
    let (instances, hosts) = (instances(request), chosen_hosts(outcome).collect::<Vec<_>>());
    macro_rules! record {
        ($level:ident) => {
            tracing::$level!(
                target: "audit",
                event = "decision",
                outcome = OutcomeKind::of(outcome).name(),
                user = caller.user_id.as_deref(),
                caller_project = caller.project_id.as_deref(),
                project = request.project_id,
                flavor = request.flavor.name,
                ?instances,
                ?hosts,
                why = why(outcome),
                would_remove = listed(outcome.report.audits.iter().filter(|audit| audit.hosts > 0)),
                plugins = listed(&outcome.report.plugins),
                inherited = outcome.is_inherited.then_some(true),
                ms = took.as_micros() as f64 / 1000.0,
            )
        };
    }
    if OutcomeKind::of(outcome) == OutcomeKind::Failed { record!(error) } else { record!(info) }
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    items.into_iter().map(|item| item.to_string()).reduce(|text, item| format!("{text}; {item}"))
}

pub fn rejection(caller: &Caller, why: &str) {
    let (user, caller_project) = (caller.user_id.as_deref(), caller.project_id.as_deref());
    tracing::warn!(target: "audit", event = "message", outcome = "rejected", user, caller_project, why);
}

pub fn answer_in_doubt(claims: &[Claim]) {
    for claim in claims {
        let why = "the broker did not confirm the answer, so the claim stays";
        tracing::warn!(target: "audit", event = "answer", outcome = "unknown", instance = %claim.instance, node = %claim.node, why);
    }
}

/// Such as "not enough MEMORY_MB in zone east; Placement removed 8 of 8 hosts (2: not enough MEMORY_MB, 6: …)".
fn reasons(report: &Report) -> String {
    const MOST_CAUSES: usize = 3;
    let mut text = report.main_cause.as_ref().map(ToString::to_string).unwrap_or_default();
    for step in report.steps.iter().filter(|step| step.after < step.before) {
        let causes: Vec<String> = step
            .reasons
            .iter()
            .take(MOST_CAUSES)
            .map(|tally| format!("{}: {}", tally.hosts, tally.reason.cause))
            .collect();
        let separator = if text.is_empty() { "" } else { "; " };
        let removed = step.before - step.after;
        let _ =
            write!(text, "{separator}{} removed {removed} of {} hosts ({})", step.kind, step.before, causes.join(", "));
    }
    text
}
