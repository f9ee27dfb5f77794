//! A private copy of all that a decision rests on, to try requests against.

use std::collections::BTreeMap;

use foldhash::HashSet;
use uuid::Uuid;

use crate::engine::query::{self, Queries};
use crate::engine::{self, CandidateIndex, Candidates, DecisionInput, Detail, Inspection, Policy};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{
    AllocationCandidates, Caller, CandidateQuery, Fault, Member, Name, NetworkNeeds, Provider, ProviderAllocation,
    Report, Request, Selection, Timestamp, Tree,
};
use crate::scheduler::{Scheduler, Source};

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
        let fleet = scheduler.fleet().clone();
        let mut sandbox = Self::new(fleet, scheduler.policy(), chrono::Utc::now());
        if !request.networks.is_empty() && !request.is_rebuild() {
            sandbox.network = scheduler.source().network_needs(request, caller).await?;
        }
        if let Some(group) = &request.group {
            sandbox.members = scheduler.source().locate_members(group).await?;
        }
        Ok(sandbox)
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
            Err(fault) => return (Err(fault), Report { hosts: self.fleet.hosts().len(), ..Report::default() }),
        };
        let (avoid, Self { fleet, policy, members, now, .. }) = (HashSet::default(), self);
        let input = input(request, policy, queries.as_ref(), candidate_index, members, &avoid, *now);
        let (result, report) = engine::decide(fleet, &DecisionInput { detail, ..input });
        result.iter().for_each(|decision| fleet.withdraw(&decision.tickets));
        (result.map(|decision| decision.selections), report)
    }

    pub fn inspect<T>(
        &self,
        request: &Request,
        candidate_index: Option<&CandidateIndex>,
        look: impl FnOnce(&Inspection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (queries, avoid) = (self.queries(request)?, HashSet::default());
        let input = input(request, &self.policy, queries.as_ref(), candidate_index, &self.members, &avoid, self.now);
        engine::inspect(&self.fleet, &input, look)
    }
}

fn input<'a>(
    request: &'a Request,
    policy: &'a Policy,
    queries: Option<&'a Queries>,
    candidate_index: Option<&'a CandidateIndex>,
    members: &'a [Member],
    avoid: &'a HashSet<Uuid>,
    now: Timestamp,
) -> DecisionInput<'a> {
    let candidates = match (queries, candidate_index) {
        (None, _) => Candidates::Unneeded,
        (Some(_), Some(candidate_index)) => Candidates::Asked(candidate_index),
        (Some(queries), None) => Candidates::Mirror(queries),
    };
    let (named_node, detail) = (queries.and_then(|queries| queries.named_node), Detail::Counts);
    DecisionInput {
        request,
        policy,
        candidates,
        named_node,
        members,
        avoid,
        prefer: None,
        shuffle_ties: false,
        detail,
        now,
        seed: 0,
    }
}

/// Placement's answers to a request's queries, as one. `edit` has its say on each query first.
pub async fn ask(
    source: &dyn Source,
    queries: &Queries,
    edit: fn(&mut CandidateQuery),
) -> Result<AllocationCandidates, Fault> {
    let mut all = AllocationCandidates::default();
    for mut query in queries.iter().cloned().collect::<Vec<_>>() {
        edit(&mut query);
        let candidates = source.ask(&query, &Caller::default()).await?;
        all.allocations.extend(candidates.allocations);
        all.free.extend(candidates.free);
        all.truncated |= candidates.truncated;
    }
    Ok(all)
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
        let tree = trees.entry(tree.providers[0].uuid).or_insert_with(|| tree.clone());
        tree.providers.iter_mut().filter(|provider| provider.uuid == *uuid).for_each(|provider| edit(provider, share));
    }
    trees.into_iter().map(|(root, tree)| (root, Some(tree))).collect()
}

/// Adds a share to a provider's usage `times` times, which may be -1.
pub fn charge(provider: &mut Provider, share: &ProviderAllocation, times: i64) {
    for inventory in &mut provider.inventories {
        let amount = share.resources.get(&inventory.class).map_or(0, |amount| amount.saturating_mul(times));
        inventory.used = inventory.used.saturating_add(amount);
    }
}
