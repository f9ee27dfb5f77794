//! Gets a request's candidates and puts the question to the engine.

use std::time::Instant;

use foldhash::HashSet;
use tokio::runtime::{Handle, RuntimeFlavor};
use uuid::Uuid;

use super::{Attempt, Proposal, timed};
use crate::engine::query;
use crate::engine::{self, CandidateIndex, Candidates, Decision, DecisionInput, Detail};
use crate::fleet::Fleet;
use crate::model::{CandidateQuery, Claim, Fault, Report, Selection};
use crate::scheduler::claims::ClaimGuard;

/// After this many overturned proposals the hosts already verified come first, so that a cloud that never stands
/// still cannot starve a request.
const SURPRISES_BEFORE_SETTLING: u32 = 3;
/// For a soft server group the ranking is the policy, so it holds out longer.
const SURPRISES_FOR_A_GROUP: u32 = 30;
/// Hosts times instances beyond which a decision may take long enough to hold up the thread's other tasks.
const LONG_DECISION: usize = 50_000;

/// Placement's answer.
pub(super) struct Asked {
    candidate_index: CandidateIndex,
    has_gaps: bool,
}

impl Asked {
    pub fn is_truncated(&self) -> bool {
        self.candidate_index.is_truncated()
    }

    /// Whether claims have shown that Placement would now answer otherwise.
    pub fn is_outdated(&self) -> bool {
        self.has_gaps
    }

    pub fn strike(&mut self, claim: &Claim) {
        self.candidate_index.strike(claim.node, &claim.allocation);
        self.has_gaps = true;
    }
}

impl Attempt<'_> {
    pub(super) async fn decide(&mut self, detail: Detail) -> Result<Proposal, Fault> {
        let revision = self.prepare().await?;
        let began = Instant::now();
        let scheduler = self.scheduler;
        let turn = scheduler.turn_to_decide.lock().await;
        let mut fleet = scheduler.fleet();
        let (result, report) = self.put_question(&mut fleet, detail);
        if let Ok(decision) = &result
            && !scheduler.settings.count_claims_in_flight
        {
            fleet.stop_weighing(&decision.tickets);
        }
        drop((fleet, turn));
        self.timings.decide += began.elapsed();
        self.report = report;
        let Decision { selections, claims, tickets, members } = result?;
        Ok(Proposal { selections, held: ClaimGuard::new(scheduler, &self.caller, claims, tickets), members, revision })
    }

    /// Holds up no real decision, and leaves no trace in the fleet.
    pub(super) async fn decide_on_a_copy(&mut self) -> Result<Vec<Vec<Selection>>, Fault> {
        self.prepare().await?;
        let mut fleet = self.scheduler.fleet().clone();
        let (result, report) = self.put_question(&mut fleet, Detail::Reasons);
        self.report = report;
        Ok(result?.selections)
    }

    /// Works out the queries, which depend on the aggregates, and asks Placement if it must be asked. Returns
    /// the revision of the fleet that they rest on.
    async fn prepare(&mut self) -> Result<u64, Fault> {
        let (queries, revision) = {
            let fleet = self.scheduler.fleet();
            if self.request.is_rebuild() {
                return Ok(fleet.revision());
            }
            self.report = Report { hosts: fleet.hosts().len(), ..Report::default() };
            (query::translate(&self.request, &fleet, &self.scheduler.policy, &self.network)?, fleet.revision())
        };
        if self.queries.as_ref() != Some(&queries) {
            self.asked = None;
        }
        if self.asked.is_none() && !self.scheduler.source.mirrors_providers() {
            let mut candidate_index = CandidateIndex::default();
            for query in std::iter::once(&queries.primary).chain(&queries.fallback) {
                let query = CandidateQuery { limit: query.limit.filter(|_| !self.ask_without_limit), ..query.clone() };
                let candidates = timed(&mut self.timings.ask, self.scheduler.source.ask(&query, &self.caller)).await;
                candidate_index.extend(candidates.map_err(|fault| self.in_outage(fault))?);
            }
            self.asked = Some(Asked { candidate_index, has_gaps: false });
        }
        self.queries = Some(queries);
        Ok(revision)
    }

    fn put_question(&self, fleet: &mut Fleet, detail: Detail) -> (Result<Decision, Fault>, Report) {
        let patience = if self.request.group.is_some() { SURPRISES_FOR_A_GROUP } else { SURPRISES_BEFORE_SETTLING };
        let verified: Option<HashSet<Uuid>> =
            (self.surprises >= patience).then(|| self.verified.keys().copied().collect());
        let input = DecisionInput {
            request: &self.request,
            policy: &self.scheduler.policy,
            candidates: match (&self.queries, &self.asked) {
                (None, _) => Candidates::Unneeded,
                (Some(_), Some(asked)) => Candidates::Asked(&asked.candidate_index),
                (Some(queries), None) => Candidates::Mirror(queries),
            },
            named_node: self.queries.as_ref().and_then(|queries| queries.named_node),
            members: self.members.as_deref().unwrap_or_default(),
            avoid: &self.avoid,
            prefer: verified.as_ref(),
            shuffle_ties: self.conflicts > 0,
            detail,
            now: chrono::Utc::now(),
            seed: fastrand::u64(..),
        };
        let is_long = fleet.hosts().len().saturating_mul(self.request.count()) > LONG_DECISION;
        if is_long && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            tokio::task::block_in_place(|| engine::decide(fleet, &input))
        } else {
            engine::decide(fleet, &input)
        }
    }
}
