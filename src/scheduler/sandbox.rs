//! A private copy of all that a decision rests on. Every dry run, a caller's or the operator's, is made on one.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::{Outcome, Placed, Scheduler, Source};
use crate::blocking;
use crate::engine::query::{self, Queries};
use crate::engine::{self, CandidateIndex, DecisionInput, Detail, Inspection, Policy};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Fault, Member, Name, NetworkNeeds, Provider, ProviderAllocation,
    Report, Request, Selection, Timestamp, Tree,
};

/// Wherever a method takes `candidate_index`, `None` means that the fleet's own providers give the candidates.
#[derive(Clone)]
pub struct Sandbox {
    pub fleet: Fleet,
    /// With chance taken out, so that the best host comes first.
    pub policy: Policy,
    pub network: NetworkNeeds,
    pub members: Vec<Member>,
    pub now: Timestamp,
}

impl Sandbox {
    pub fn new(fleet: Fleet, policy: &Policy, now: Timestamp) -> Self {
        let policy = Policy { host_subset_size: 1, shuffle_best_same_weighed_hosts: false, ..policy.clone() };
        Self { fleet, policy, network: NetworkNeeds::default(), members: Vec::new(), now }
    }

    /// The scheduler's fleet as it is, and what else the request needs to have looked up.
    pub async fn of(scheduler: &Scheduler, request: &Request, caller: &Caller) -> Result<Self, Fault> {
        let sandbox = Self::new(scheduler.snapshot().await, &scheduler.whole_policy(), scheduler.clock.date());
        let network = scheduler.network_needs(request, caller).await;
        Ok(Self { network, members: scheduler.locate_members(request).await?, ..sandbox })
    }

    /// The request's queries and Placement's answer to them, once `edit` has changed each query. `None` if the
    /// request needs no answer: the fleet has the providers, it is a rebuild, or it fails before it gets so far.
    pub async fn ask_placement(
        &self,
        source: &dyn Source,
        request: &Request,
        edit: fn(&mut CandidateQuery),
    ) -> Result<Option<(Queries, AllocationCandidates)>, Fault> {
        let (false, Ok(Some(queries))) = (source.mirrors_providers(), self.queries(request)) else { return Ok(None) };
        let candidates = ask(source, &queries, edit).await?;
        Ok(Some((queries, candidates)))
    }

    pub fn all_hosts(&self) -> Vec<NodeIndex> {
        (0..self.fleet.hosts().len() as NodeIndex).collect()
    }

    /// `None` for a rebuild.
    pub fn queries(&self, request: &Request) -> Result<Option<Queries>, Fault> {
        let translate = || query::translate(request, &self.fleet, &self.policy, &self.network);
        (!request.is_rebuild()).then(translate).transpose()
    }

    /// Gives each instance's host, then its alternates. Leaves the fleet as it was.
    pub fn decide(
        &mut self,
        request: &Request,
        candidate_index: Option<&CandidateIndex>,
        detail: Detail,
    ) -> (Result<Vec<Vec<Selection>>, Fault>, Report) {
        let queries = match self.queries(request) {
            Ok(queries) => queries,
            Err(fault) => {
                return (Err(fault), engine::report_without_query(request, &self.fleet, &self.policy, &self.network));
            }
        };
        let input = DecisionInput::new(request, &self.policy, queries.as_ref(), candidate_index, self.now);
        let (result, report) =
            engine::decide(&mut self.fleet, &DecisionInput { members: &self.members, detail, ..input });
        result.iter().for_each(|decision| self.fleet.withdraw(&decision.tickets));
        (result.map(|decision| decision.selections), report)
    }

    pub fn inspect<T>(
        &self,
        request: &Request,
        candidate_index: Option<&CandidateIndex>,
        look: impl FnOnce(&Inspection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let queries = self.queries(request)?;
        let input = DecisionInput::new(request, &self.policy, queries.as_ref(), candidate_index, self.now);
        engine::inspect(&self.fleet, &DecisionInput { members: &self.members, ..input }, look)
    }
}

/// Decides on fresh data, with every reason and score, but claims nothing and holds up no real decision.
pub async fn dry_run(scheduler: &Arc<Scheduler>, request: Arc<Request>, caller: &Caller) -> Outcome {
    let decided = async {
        scheduler.refresh_after(scheduler.clock.now()).await?;
        let mut sandbox = Sandbox::of(scheduler, &request, caller).await?;
        let answer = sandbox.ask_placement(&*scheduler.source, &request, without_limit).await?;
        blocking::spawn(move || {
            let candidate_index = answer.map(|(_, candidates)| indexed(candidates));
            sandbox.decide(&request, candidate_index.as_ref(), Detail::Reasons)
        })
        .await
    };
    let (result, report) = decided.await.unwrap_or_else(|fault| (Err(fault), Report::default()));
    let result = result.map(|selections| Placed { selections, instances: Vec::new(), guard: None });
    Outcome { result, report: report.into(), ..Outcome::from(Fault::no_candidates()) }
}

/// Placement's answers to a request's queries, as one. `edit` may change each query first.
pub(super) async fn ask_as(
    source: &dyn Source,
    queries: &Queries,
    edit: fn(&mut CandidateQuery),
    caller: &Caller,
) -> Result<AllocationCandidates, Fault> {
    let mut all = AllocationCandidates::default();
    for mut query in queries.iter().cloned().collect::<Vec<_>>() {
        edit(&mut query);
        all.extend(source.ask(&query, caller).await?);
    }
    Ok(all)
}

/// [`ask_as`] for the operator.
pub async fn ask(
    source: &dyn Source,
    queries: &Queries,
    edit: fn(&mut CandidateQuery),
) -> Result<AllocationCandidates, Fault> {
    ask_as(source, queries, edit, &Caller::default()).await
}

pub fn without_limit(query: &mut CandidateQuery) {
    query.limit = None;
}

pub fn indexed(candidates: AllocationCandidates) -> CandidateIndex {
    let mut candidate_index = CandidateIndex::default();
    candidate_index.extend(candidates);
    candidate_index
}

/// Takes shares out of what Placement said was free, and withdraws the candidates that then no longer fit.
pub fn spend<'a>(
    candidates: &mut AllocationCandidates,
    by_provider: impl IntoIterator<Item = (&'a Uuid, &'a ProviderAllocation)>,
) {
    let AllocationCandidates { allocations, free, .. } = candidates;
    for (provider, class, amount) in amounts(by_provider) {
        if let Some(free) = free.get_mut(&provider).and_then(|free| free.get_mut(class)) {
            *free = free.saturating_sub(amount);
        }
    }
    let fits = |(provider, class, amount): (Uuid, &Name, i64)| {
        free.get(&provider).and_then(|free| free.get(class)).is_none_or(|&free| amount <= free)
    };
    allocations.retain(|allocation| amounts(&allocation.by_provider).all(fits));
}

pub fn amounts<'a>(
    by_provider: impl IntoIterator<Item = (&'a Uuid, &'a ProviderAllocation)>,
) -> impl Iterator<Item = (Uuid, &'a Name, i64)> {
    by_provider
        .into_iter()
        .flat_map(|(provider, share)| share.resources.iter().map(|(class, n)| (*provider, class, *n)))
}

/// The trees that the shares draw on, by root, once `edit` has been given each provider with its share.
pub fn edited_trees<'a>(
    fleet: &Fleet,
    by_provider: impl IntoIterator<Item = (&'a Uuid, &'a ProviderAllocation)>,
    edit: impl Fn(&mut Provider, &ProviderAllocation),
) -> Vec<(Uuid, Option<Tree>)> {
    let mut trees: BTreeMap<Uuid, Tree> = BTreeMap::new();
    for (uuid, share) in by_provider {
        let Some(tree) = fleet.providers().tree_of(*uuid).and_then(|id| fleet.providers().tree(id)) else { continue };
        let tree = trees.entry(tree.root()).or_insert_with(|| tree.clone());
        tree.providers.iter_mut().filter(|provider| provider.uuid == *uuid).for_each(|provider| edit(provider, share));
    }
    trees.into_iter().map(|(root, tree)| (root, Some(tree))).collect()
}
