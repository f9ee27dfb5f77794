//! One run of the engine for a request, and the proposal that is made of its decision.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::refusal::Refusal;
use super::{Knowledge, Proposal};
use crate::engine::query::Queries;
use crate::engine::{self, Decision, DecisionInput, Policy, Scatter};
use crate::fleet::Fleet;
use crate::model::{Caller, Report, Request, Selection, Tree};
use crate::scheduler::Scheduler;
use crate::scheduler::claims::ClaimGuard;

pub(super) type Decided<T> = (Result<T, Refusal>, Report, Option<Queries>);

/// What a decision goes by, apart from the fleet, the request and what that has found out.
pub(super) struct Round {
    pub scheduler: Arc<Scheduler>,
    pub caller: Arc<Caller>,
    pub policy: Arc<Policy>,
    pub has_api_mirror: bool,
    pub prefer: Option<HashSet<Uuid>>,
    pub shuffle_ties: bool,
    pub scatter: Option<Scatter>,
    pub seed: u64,
}

impl Round {
    pub fn input<'a>(
        &'a self,
        fleet: &Fleet,
        known: &'a Knowledge,
        request: &'a Request,
        queries: Option<&'a Queries>,
    ) -> DecisionInput<'a> {
        let answer = known.answer.as_ref().map(|answer| &answer.candidates);
        DecisionInput {
            members: known.members(),
            avoid: &known.avoid,
            prefer: self.prefer.as_ref(),
            shuffle_ties: self.shuffle_ties,
            // A request that comes alone gets the best host, whatever went before it.
            scatter: self.scatter.filter(|_| self.shuffle_ties || fleet.claims_in_flight() > 0),
            detail: known.detail(),
            seed: self.seed,
            ..DecisionInput::new(request, &self.policy, queries, answer, self.scheduler.clock.date())
        }
    }

    pub fn decide(&self, fleet: &mut Fleet, known: &Knowledge, request: &Request) -> Decided<Decision> {
        let queries = match known.queries(request, fleet, &self.policy) {
            Ok(queries) => queries,
            Err(fault) => return (Err(fault.into()), Report { hosts: fleet.hosts().len(), ..Report::default() }, None),
        };
        let input = self.input(fleet, known, request, queries.as_ref());
        let (result, report) = engine::decide(fleet, &input);
        (result.map_err(|fault| Refusal::new(fault, fleet, known, request, queries.as_ref())), report, queries)
    }

    /// Call it in the job that assumed the claims, so that they are withdrawn even if the request is gone by now.
    pub fn propose(&self, fleet: &mut Fleet, request: &Request, decision: Decision) -> Proposal {
        let Decision { selections, claims, tickets, members } = decision;
        if !self.scheduler.settings.count_claims_in_flight {
            fleet.stop_weighing(&tickets);
        }
        let claims = ClaimGuard::new(&self.scheduler, self.caller.clone(), claims, tickets);
        let shared_providers = shared_providers(fleet, request, &selections);
        let trees = if self.has_api_mirror { trees(fleet, &selections, &shared_providers) } else { HashMap::default() };
        Proposal { selections, claims, shared_providers, trees, members, revision: fleet.revision() }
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
