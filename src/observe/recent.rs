//! The record that is made of a decision, and the latest of them, for the web page.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::audit;
use crate::history::Decision;
use crate::model::{Caller, Name, Report, Request};
use crate::scheduler::Outcome;

/// Kept of each kind, so that a stream of successes does not push out the refusals that an operator came for.
pub const KEPT: usize = 50;
const MOST_CAUSES: usize = 8;
const LONGEST_TEXT: usize = 500;

pub fn decision(
    worker: &Name,
    request: &Request,
    caller: &Caller,
    outcome: &Outcome,
    took: Duration,
) -> Decision<Arc<Report>> {
    let shorten = |text: &str| text.chars().take(LONGEST_TEXT).collect();
    let (mut report, instances) = (outcome.report.clone(), audit::instances(request));
    if report.steps.iter().any(|step| step.reasons.len() > MOST_CAUSES) {
        Arc::make_mut(&mut report).steps.iter_mut().for_each(|step| step.reasons.truncate(MOST_CAUSES));
    }
    Decision {
        at: chrono::Utc::now(),
        worker: worker.clone(),
        request_id: caller.request_id.clone(),
        global_request_id: caller.global_request_id.clone(),
        outcome: audit::OutcomeKind::of(outcome).name().into(),
        project: shorten(&request.project_id),
        flavor: shorten(&request.flavor.name),
        count: request.count(),
        instance: instances.first().copied(),
        instances: instances.to_vec(),
        hosts: audit::chosen_hosts(outcome).cloned().collect(),
        why: audit::why(outcome).as_deref().map(shorten),
        milliseconds: took.as_secs_f64() * 1000.0,
        report,
        request: outcome.result.is_err().then(|| Box::new(request.into())),
    }
}

/// Newest first.
type Latest = VecDeque<Arc<Decision<Arc<Report>>>>;

#[derive(Default)]
pub struct Recent {
    /// Failures, then successes.
    kinds: Mutex<[Latest; 2]>,
}

impl Recent {
    pub fn record(&self, decision: Arc<Decision<Arc<Report>>>) {
        let kind = &mut self.kinds.lock()[usize::from(decision.is_placed())];
        kind.push_front(decision);
        kind.truncate(KEPT);
    }

    /// Without their requests, whose extra specs and hints may hold secrets.
    pub fn newest_first(&self) -> Vec<Decision<Arc<Report>>> {
        let all: Vec<_> = self.kinds.lock().iter().flatten().cloned().collect();
        let mut all: Vec<_> =
            all.into_iter().map(|it| Decision { request: None, ..Arc::unwrap_or_clone(it) }).collect();
        all.sort_by_key(|decision| std::cmp::Reverse(decision.at));
        all
    }
}
