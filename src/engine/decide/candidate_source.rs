//! A decision's allocation candidates, which come from the mirrored providers or from Placement's answer.

use std::collections::BTreeSet;

use foldhash::HashMap;
use uuid::Uuid;

use super::unoffered::evident_objection;
use crate::engine::candidates::Search;
use crate::engine::query::Queries;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Allocation, AllocationCandidates, Cause, Name, Reason};

/// Where candidates come from.
#[derive(Clone, Copy)]
pub enum Candidates<'a> {
    /// A rebuild needs none.
    Unneeded,
    Mirror(&'a Queries),
    Asked(&'a Queries, &'a CandidateIndex),
}

/// Placement's answers, indexed by provider.
#[derive(Debug, Default)]
pub struct CandidateIndex {
    candidates: AllocationCandidates,
    by_provider: HashMap<Uuid, Vec<usize>>,
}

impl CandidateIndex {
    /// Adds an answer; its candidates come after those already there.
    pub fn extend(&mut self, more: AllocationCandidates) {
        for (position, allocation) in (self.count()..).zip(&more.allocations) {
            for provider in allocation.by_provider.keys() {
                self.by_provider.entry(*provider).or_default().push(position);
            }
        }
        self.candidates.extend(more);
    }

    pub fn count(&self) -> usize {
        self.candidates.allocations.len()
    }

    pub fn is_truncated(&self) -> bool {
        self.candidates.truncated
    }

    /// The nodes that have a candidate, and the providers of each candidate that is on no node of this fleet.
    pub fn offered(&self, fleet: &Fleet) -> BTreeSet<Uuid> {
        let mut offered = BTreeSet::new();
        for allocation in &self.candidates.allocations {
            let providers = allocation.by_provider.keys();
            let is_node = |provider: &&Uuid| fleet.id_of(**provider).is_some();
            let has_node = providers.clone().any(|provider| is_node(&provider));
            offered.extend(providers.filter(|provider| !has_node || is_node(provider)));
        }
        offered
    }

    /// Stops offering a candidate that a claim has shown to be gone.
    pub fn strike(&mut self, node: Uuid, allocation: &Allocation) {
        if let Some(positions) = self.by_provider.get_mut(&node) {
            positions.retain(|&position| self.candidates.allocations[position] != *allocation);
        }
    }

    /// Why a node's candidates are gone, if the request's earlier instances have taken their room.
    fn why_used_up(&self, node: Uuid, taken: &Taken) -> Option<Reason> {
        self.on(node).flat_map(amounts).find_map(|(key, amount)| {
            let left = self.candidates.free.get(&key.0)?.get(&key.1)?.saturating_sub(*taken.0.get(&key)?);
            (left < amount).then(|| Reason::for_now(Cause::NotEnough(key.1)).short(amount, left))
        })
    }

    fn on(&self, node: Uuid) -> impl Iterator<Item = &Allocation> {
        self.by_provider.get(&node).into_iter().flatten().map(|&position| &self.candidates.allocations[position])
    }

    fn has_room(&self, allocation: &Allocation, taken: &Taken) -> bool {
        amounts(allocation).all(|(key, amount)| {
            let free =
                || self.candidates.free.get(&key.0).and_then(|free| free.get(&key.1)).copied().unwrap_or(i64::MAX);
            taken.0.get(&key).is_none_or(|taken| taken.saturating_add(amount) <= free())
        })
    }
}

/// What a request's earlier instances have taken since Placement answered.
#[derive(Default)]
pub(super) struct Taken(HashMap<(Uuid, Name), i64>);

impl Taken {
    pub fn add(&mut self, allocation: &Allocation) {
        for (key, amount) in amounts(allocation) {
            let taken = self.0.entry(key).or_default();
            *taken = taken.saturating_add(amount);
        }
    }
}

fn amounts(allocation: &Allocation) -> impl Iterator<Item = ((Uuid, Name), i64)> {
    allocation.by_provider.iter().flat_map(|(provider, share)| {
        share.resources.iter().map(|(class, amount)| ((*provider, class.clone()), *amount))
    })
}

/// The candidates for one instance.
pub(super) struct CandidateSource<'a> {
    fleet: &'a Fleet,
    queries: &'a Queries,
    primary: Search<'a>,
    fallback: Option<Search<'a>>,
    /// Placement's answer, if it was asked. The searches then only give reasons.
    asked: Option<&'a CandidateIndex>,
    taken: &'a Taken,
}

impl<'a> CandidateSource<'a> {
    pub fn new(fleet: &'a Fleet, candidates: Candidates<'a>, taken: &'a Taken) -> Option<Self> {
        let (queries, asked) = match candidates {
            Candidates::Unneeded => return None,
            Candidates::Mirror(queries) => (queries, None),
            Candidates::Asked(queries, candidate_index) => (queries, Some(candidate_index)),
        };
        let search = |query| Search::new(fleet.providers(), query);
        let (primary, fallback) = (search(&queries.primary), queries.fallback.as_ref().map(search));
        Some(Self { fleet, queries, primary, fallback, asked, taken })
    }

    /// Keeps the hosts that have a candidate. They are in ascending order.
    pub fn retain(&self, hosts: &mut Vec<NodeIndex>) {
        match (self.asked, &self.fallback) {
            (Some(asked), _) => hosts.retain(|&id| asked.on(self.fleet.host(id).node.uuid).next().is_some()),
            (None, None) => self.primary.retain(hosts, self.fleet.summaries()),
            (None, Some(fallback)) => {
                let mut others = hosts.clone();
                self.primary.retain(hosts, self.fleet.summaries());
                fallback.retain(&mut others, self.fleet.summaries());
                hosts.append(&mut others);
                // The stable sort merges two sorted runs in one pass.
                hosts.sort();
                hosts.dedup();
            }
        }
    }

    /// A host's first candidate that `accept` takes.
    pub fn find(&self, id: NodeIndex, accept: &mut dyn FnMut(&Allocation) -> bool) -> Option<Allocation> {
        if let Some(asked) = self.asked {
            let mut offered = asked.on(self.fleet.host(id).node.uuid);
            return offered.find(|allocation| asked.has_room(allocation, self.taken) && accept(allocation)).cloned();
        }
        let tree = self.fleet.summaries()[id as usize].tree?;
        self.primary.find(tree, accept).or_else(|| self.fallback.as_ref()?.find(tree, accept))
    }

    pub fn why_not(&self, id: NodeIndex) -> Reason {
        let (node, tree) = (&self.fleet.host(id).node, self.fleet.summaries()[id as usize].tree);
        let of_the_mirror = || self.primary.why_neither(self.fallback.as_ref(), node, tree);
        let Some(asked) = self.asked else { return of_the_mirror() };
        (asked.why_used_up(node.uuid, self.taken))
            // That cause means that the mirror has a candidate, which Placement does not offer.
            .or_else(|| tree.map(|_| of_the_mirror()).filter(|reason| reason.cause != Cause::NoSuitableCandidate))
            .or_else(|| evident_objection(self.fleet, id, &self.queries.primary))
            .unwrap_or_else(|| Reason::for_now(Cause::NotACandidate))
    }
}
