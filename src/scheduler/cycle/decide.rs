//! The stages that get a request's candidates and let the engine choose among them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::refusal::Refusal;
use super::{Answer, BYTES_A_CANDIDATE, Cycle, Freshness, Knowledge, Proposal, Retry, Stage, timed};
use crate::blocking;
use crate::engine::query::{self, Queries};
use crate::engine::{self, Decision, DecisionInput, Detail, Policy};
use crate::fleet::Fleet;
use crate::model::{AllocationCandidates, CandidateQuery, Fault, Report, Request, Selection, Tree};
use crate::scheduler::claims::ClaimGuard;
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
            let candidates = self.ask(&queries).await?;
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
        let prefers_verified = self.retries.overturned >= patience;
        let shuffle_ties = self.retries.conflicts() > 0;
        let detail = self.known.detail();
        let (scheduler, caller, seed) = (self.scheduler.clone(), self.caller.clone(), self.rng.u64(..));
        let (began, has_api_mirror) = (scheduler.clock.now(), self.has_api_mirror);
        // In a cloud the ranking stays Nova's, and for a soft server group it is the policy.
        let may_scatter = scheduler.ledger.claims_are_instances() && self.request.group.is_none();
        let scatter = scheduler.contention.scatter(began).filter(|_| may_scatter);

        let job = move |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            let policy = &*scheduler.whole_policy();
            let queries = match known.queries(request, fleet, policy) {
                Ok(queries) => queries,
                Err(fault) => {
                    return (Err(fault.into()), Report { hosts: fleet.hosts().len(), ..Report::default() }, None);
                }
            };
            let verified: Option<HashSet<Uuid>> = prefers_verified.then(|| known.verified.keys().copied().collect());
            let answer = known.answer.as_ref().map(|answer| &answer.candidates);
            let input = DecisionInput {
                members: known.members(),
                avoid: &known.avoid,
                prefer: verified.as_ref(),
                shuffle_ties,
                // A request that comes alone gets the best host, whatever went before it.
                scatter: scatter.filter(|_| shuffle_ties || fleet.claims_in_flight() > 0),
                detail,
                seed,
                ..DecisionInput::new(request, policy, queries.as_ref(), answer, scheduler.clock.date())
            };
            let (result, report) = engine::decide(fleet, &input);
            // The guard is made here, so that the claims are withdrawn even if the request is gone by now.
            let proposal = result.map(|Decision { selections, claims, tickets, members }| {
                if !scheduler.settings.count_claims_in_flight {
                    fleet.stop_weighing(&tickets);
                }
                let claims = ClaimGuard::new(&scheduler, caller, claims, tickets);
                let shared_providers = shared_providers(fleet, request, &selections);
                let trees =
                    if has_api_mirror { trees(fleet, &selections, &shared_providers) } else { HashMap::default() };
                Proposal { selections, claims, shared_providers, trees, members, revision: fleet.revision() }
            });
            (proposal.map_err(|fault| Refusal::new(fault, fleet, known, request, queries.as_ref())), report, queries)
        };
        let proposal;
        (proposal, self.report, self.queries) = self.with_fleet(job).await;
        self.timings.decide += self.scheduler.clock.since(began);

        // The aggregates can change while Placement is asked, and then its answer is to another question.
        let asked = self.known.answer.as_ref().map(|answer| &answer.queries);
        if asked.zip(self.queries.as_ref()).is_some_and(|(asked, now)| asked != now) {
            return Err(Retry::Overturned { silent: Vec::new() }.into());
        }
        proposal.map_err(|refusal| self.doubt(refusal))
    }
}

fn shared_providers(fleet: &Fleet, request: &Request, selections: &[Vec<Selection>]) -> BTreeSet<Uuid> {
    let mut shared = BTreeSet::new();
    for Selection { node_uuid, allocation, .. } in selections.iter().flatten() {
        let tree_of = |provider| fleet.providers().tree_of(provider);
        let providers = allocation.iter().flat_map(|allocation| allocation.by_provider.keys().copied());
        shared.extend(providers.filter(|&provider| tree_of(provider) != tree_of(*node_uuid)));
        // A call that claims nothing is given no allocation, but its host may still need one of these to be a candidate.
        if allocation.is_none() && !request.is_rebuild() {
            shared.extend(fleet.providers().sharing_with(*node_uuid));
        }
    }
    shared
}

fn trees(fleet: &Fleet, selections: &[Vec<Selection>], shared: &BTreeSet<Uuid>) -> HashMap<Uuid, Arc<Tree>> {
    let providers = selections.iter().flatten().map(|selection| selection.node_uuid).chain(shared.iter().copied());
    providers.filter_map(|uuid| Some((uuid, fleet.providers().reported_with(uuid)?.clone()))).collect()
}
