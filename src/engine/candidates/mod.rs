//! Placement's `GET /allocation_candidates`, microversion 1.36, worked out in memory one tree at a time.
//!
//! A query is compiled once (`compiled`). Most trees are then accepted or ruled out from the fleet's indexes alone
//! (`prescreen`). For each of the others, the providers that could serve each part of the query are listed
//! (`tree_context`), and a depth-first search yields the candidates one at a time (`search`).

mod compiled;
mod needs;
mod prescreen;
mod reasons;
mod search;
#[cfg(test)]
mod tests;
mod tree_context;

use self::compiled::CompiledQuery;
pub use self::needs::{lacking_amount, scarcest_needs};
use self::prescreen::Prescreen;
use self::search::SearchEnd;
use self::tree_context::{TreeContext, Usage};
use super::query::validate;
use crate::fleet::{NodeIndex, NodeSummary, Providers, TreeId};
use crate::model::{Allocation, CandidateQuery, Cause, Node, Reason};

/// One query on one state of the providers.
///
/// It yields only candidates that take something from the tree's root, as Nova finds a host's candidates by its root.
/// Of candidates that differ only by swapping identical groups, it yields one.
pub struct Search<'a> {
    providers: &'a Providers,
    /// The error rules out every tree.
    compiled: Result<CompiledQuery<'a>, Reason>,
}

impl<'a> Search<'a> {
    pub fn new(providers: &'a Providers, query: &'a CandidateQuery) -> Self {
        let valid = validate(query).map_err(|invalid| Reason::never(Cause::InvalidQuery(invalid.into())));
        Self { providers, compiled: valid.and_then(|()| CompiledQuery::new(providers, query)) }
    }

    /// Keeps the hosts whose tree has a candidate.
    pub fn retain(&self, hosts: &mut Vec<NodeIndex>, summaries: &[NodeSummary]) {
        let Ok(compiled) = &self.compiled else { return hosts.clear() };
        let Prescreen { certain, possible } = Prescreen::new(self.providers, compiled);
        let mut tree_context = TreeContext::new(self.providers, compiled, Usage::Real);
        // Every host is written, and only those kept are counted. That avoids a branch that cannot be predicted.
        let mut kept = 0;
        for position in 0..hosts.len() {
            let host = hosts[position];
            let Some(tree) = summaries[host as usize].tree else { continue };
            let (certain, possible) = (certain.contains(tree as usize), possible.contains(tree as usize));
            let keep = if possible & !certain { tree_context.has_candidate(tree) } else { certain };
            hosts[kept] = host;
            kept += usize::from(keep);
        }
        hosts.truncate(kept);
    }

    /// The tree's first candidate that `accept` takes. The search gives up after [`search::WORK_LIMIT`].
    pub fn find(&self, tree: TreeId, accept: &mut dyn FnMut(&Allocation) -> bool) -> Option<Allocation> {
        let mut tree_context = TreeContext::new(self.providers, self.compiled.as_ref().ok()?, Usage::Real);
        let mut found = None;
        let end =
            tree_context.search(tree, &mut |tree_context, picks| accept(found.insert(tree_context.allocation(picks))));
        found.filter(|_| end == SearchEnd::Found)
    }

    /// [`Self::why_not`] for a pinned instance too, which an older host serves from its VCPU by the `fallback` query.
    pub fn why_neither(&self, fallback: Option<&Self>, node: &Node, tree: Option<TreeId>) -> Reason {
        let reason = self.why_not(tree);
        let can_pin = || node.numa.iter().flat_map(|numa| &numa.cells).any(|cell| !cell.dedicated_cpus.is_empty());
        let other = fallback.filter(|_| reason.permanent && can_pin()).map(|fallback| fallback.why_not(tree));
        other.filter(|other| !other.permanent).unwrap_or(reason)
    }

    /// Why a host has no candidate. A permanent cause is preferred to a temporary one.
    pub fn why_not(&self, tree: Option<TreeId>) -> Reason {
        match (&self.compiled, tree.filter(|tree| self.providers.tree(*tree).is_some())) {
            (Err(reason), _) => reason.clone(),
            (Ok(_), None) => Reason::never(Cause::NoProvider),
            (Ok(compiled), Some(tree)) => reasons::why_not(self.providers, compiled, tree),
        }
    }
}
