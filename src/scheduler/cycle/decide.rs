//! The stages that get a request's candidates and let the engine choose among them.

use std::sync::Arc;

use foldhash::HashSet;
use tracing::Span;

use super::round::{Decided, Round};
use super::{Answer, BYTES_A_CANDIDATE, Cycle, Freshness, Knowledge, Proposal, Retry, Stage, timed};
use crate::blocking;
use crate::engine::query::{self, Queries};
use crate::engine::{self, Decision, Detail, Policy};
use crate::fleet::Fleet;
use crate::model::{AllocationCandidates, CandidateQuery, Fault, Report, Request};
use crate::scheduler::sandbox;

/// After this many overturned proposals the hosts already verified come first. Otherwise a request could starve in
/// a cloud whose best hosts change all the time.
const MOST_OVERTURNED: u32 = 3;
/// For a soft server group the ranking is the policy, so a request in a group keeps to the ranking for longer.
const MOST_OVERTURNED_IN_A_GROUP: u32 = 30;

impl Knowledge {
    /// Reasons are costly, and only a decision on fresh data can end in a refusal.
    pub(super) fn detail(&self) -> Detail {
        if matches!(self.freshness, Freshness::Stale(_)) { Detail::Counts } else { Detail::Reasons }
    }

    /// `None` for a rebuild, which needs no candidates.
    pub(super) fn queries(&self, request: &Request, fleet: &Fleet, policy: &Policy) -> Result<Option<Queries>, Fault> {
        (!request.is_rebuild()).then(|| query::translate(request, fleet, policy, &self.network)).transpose()
    }
}

impl Cycle<'_> {
    /// Gets Placement's candidates if the request needs them, unless it already has them for the same queries.
    pub(super) async fn ask_placement(&mut self) -> Stage<()> {
        let scheduler = self.scheduler;
        if !self.known.must_ask {
            return Ok(());
        }
        let policy = scheduler.policy.clone();
        // The last decision's queries save a wait for the fleet. The next decision notices if they have changed.
        let queries = match self.queries.take_if(|_| self.known.answer.is_none()) {
            Some(queries) => Ok(Some(queries)),
            None => self.with_fleet(move |fleet, known, request| known.queries(request, fleet, &policy)).await,
        };
        self.report = Report { hosts: scheduler.counts().nodes, ..Report::default() };
        let Some(queries) = queries.map_err(|fault| self.doubt(fault.into()))? else { return Ok(()) };
        if self.known.answer.as_ref().is_none_or(|answer| answer.queries != queries) {
            let candidates = Box::pin(self.ask(&queries)).await?;
            let bytes = candidates.allocations.len() * BYTES_A_CANDIDATE;
            let candidates = blocking::if_large(bytes, || sandbox::indexed(candidates));
            self.known.answer = Some(Answer { queries, candidates, refused: HashSet::default() });
        }
        Ok(())
    }

    async fn ask(&mut self, queries: &Queries) -> Result<AllocationCandidates, Fault> {
        let Self { scheduler, caller, slot, timings, .. } = self;
        if !self.has_api_mirror {
            let edit: fn(&mut CandidateQuery) =
                if self.retries.truncated > 0 { sandbox::without_limit } else { |_| {} };
            let asking = sandbox::ask_as(&*scheduler.source, queries, edit, caller);
            return timed(&scheduler.clock, &mut timings.ask, asking).await;
        }
        // This is most likely a refusal, which must not keep a boot from its slot.
        slot.release(0);
        let answer = timed(&scheduler.clock, &mut timings.ask, scheduler.ask_together(queries, caller)).await;
        slot.acquire().await;
        answer.map(Arc::unwrap_or_clone)
    }

    pub(super) async fn decide(&mut self) -> Stage<Proposal> {
        let patience = if self.request.group.is_some() { MOST_OVERTURNED_IN_A_GROUP } else { MOST_OVERTURNED };
        let scheduler = self.scheduler;
        let began = scheduler.clock.now();
        // In a cloud the ranking stays Nova's, and for a soft server group it is the policy.
        let may_scatter = scheduler.ledger.claims_are_instances() && self.request.group.is_none();
        let round = Round {
            scheduler: scheduler.clone(),
            caller: self.caller.clone(),
            policy: scheduler.whole_policy(),
            has_api_mirror: self.has_api_mirror,
            prefer: (self.retries.overturned >= patience).then(|| self.known.verified.keys().copied().collect()),
            shuffle_ties: self.retries.conflicts() > 0,
            scatter: scheduler.contention.scatter(began).filter(|_| may_scatter),
            seed: self.rng.u64(..),
        };
        let proposal;
        (proposal, self.report, self.queries) = match round.policy.plugins {
            Some(_) => Box::pin(scheduler.plugin_lanes.run(self.decide_on_a_copy(round))).await?,
            None => {
                self.with_fleet(move |fleet, known, request| {
                    let (decided, report, queries) = round.decide(fleet, known, request);
                    (decided.map(|decision| round.propose(fleet, request, decision)), report, queries)
                })
                .await
            }
        };
        self.timings.decide += scheduler.clock.since(began);

        // The aggregates can change while Placement is asked, and then its answer is to another question.
        let asked = self.known.answer.as_ref().map(|answer| &answer.queries);
        if asked.zip(self.queries.as_ref()).is_some_and(|(asked, now)| asked != now) {
            return Err(Retry::Overturned { silent: Vec::new() }.into());
        }
        proposal.map_err(|refusal| self.doubt(refusal))
    }

    /// The fleet's owner must not wait for a plugin. The claims are assumed afterwards, if their hosts still suit.
    async fn decide_on_a_copy(&mut self, round: Round) -> Stage<Decided<Proposal>> {
        let mut copy = self.scheduler.snapshot().await;
        let (revision, known, request) = (copy.revision(), std::mem::take(&mut self.known), self.request.clone());
        let (span, work) = (Span::current(), move || (round.decide(&mut copy, &known, &request), round, known));
        let ((decided, mut report, queries), round, known) = blocking::spawn(move || span.in_scope(work)).await?;
        self.known = known;
        report.plugins.drain(..).for_each(|time| time.add_to(&mut self.plugin_times));
        let decision = match decided {
            Ok(decision) => decision,
            Err(refusal) => return Ok((Err(refusal), report, queries)),
        };
        let take_over = move |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            let input = round.input(fleet, known, request, queries.as_ref());
            if !engine::still_suit(fleet, &input, &decision.selections) {
                return Err(Retry::Overturned { silent: Vec::new() });
            }
            let tickets = decision.claims.iter().map(|claim| fleet.assume(claim.clone())).collect();
            let proposal = round.propose(fleet, request, Decision { tickets, ..decision });
            Ok((Ok(Proposal { revision, ..proposal }), report, queries))
        };
        Ok(self.with_fleet(take_over).await?)
    }
}
