//! The latest decisions, for the web page.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use uuid::Uuid;

use super::audit;
use crate::model::{Caller, Name, Report, Request, Timestamp};
use crate::scheduler::Outcome;

/// Kept of each kind, so that a stream of successes does not push out the refusals that an operator came for.
const KEPT: usize = 50;
const MOST_HOSTS: usize = 10;
const MOST_CAUSES: usize = 8;
const LONGEST_TEXT: usize = 500;

#[derive(Serialize)]
pub struct Decision {
    at: Timestamp,
    request_id: String,
    outcome: &'static str,
    flavor: String,
    count: usize,
    instance: Option<Uuid>,
    hosts: Vec<Name>,
    why: Option<String>,
    milliseconds: f64,
    report: Report,
}

#[derive(Default)]
pub struct Recent {
    /// Failures, then successes; newest first.
    kinds: Mutex<[VecDeque<Arc<Decision>>; 2]>,
}

impl Recent {
    pub fn record(&self, request: &Request, caller: &Caller, outcome: &Outcome, took: Duration) {
        let shorten = |text: &str| text.chars().take(LONGEST_TEXT).collect();
        let mut report = outcome.report.clone();
        report.steps.iter_mut().for_each(|step| step.reasons.truncate(MOST_CAUSES));
        let decision = Arc::new(Decision {
            at: chrono::Utc::now(),
            request_id: caller.request_id.clone(),
            outcome: audit::OutcomeKind::of(outcome).name(),
            flavor: shorten(&request.flavor.name),
            count: request.count(),
            instance: audit::instances(request).first().copied(),
            hosts: audit::chosen_hosts(outcome).take(MOST_HOSTS).cloned().collect(),
            why: audit::why(outcome).as_deref().map(shorten),
            milliseconds: took.as_secs_f64() * 1000.0,
            report,
        });
        let kind = &mut self.kinds.lock()[usize::from(outcome.result.is_ok())];
        kind.push_front(decision);
        kind.truncate(KEPT);
    }

    pub fn newest_first(&self) -> Vec<Arc<Decision>> {
        let mut all: Vec<_> = self.kinds.lock().iter().flatten().cloned().collect();
        all.sort_by_key(|decision| std::cmp::Reverse(decision.at));
        all
    }
}
