//! Placement's `GET /allocation_candidates`, microversion 1.36, worked out in memory one tree at a time.
//!
//! A demand is compiled to a `Plan`. The `Sieve` settles most trees from the fleet's columns. For the others a `Board`
//! lists the providers that can serve each part of the plan, and a walk over it yields the candidates lazily.

mod board;
mod plan;
mod sieve;
#[cfg(test)]
mod tests;
mod validate;
mod walk;
mod why;

use self::board::{Board, Usage};
use self::plan::Plan;
use self::sieve::{Sieve, Verdict};
use self::walk::Outcome;
use crate::fleet::{Brief, HostId, Providers, TreeId};
use crate::model::{Allocation, Demand, Reason};

/// One query on one state of the providers.
///
/// It yields only candidates that take something from the tree's root, as Nova finds a host's candidates by its root.
/// Of candidates that differ only by swapping like groups, it yields one.
pub struct Search<'a> {
    providers: &'a Providers,
    /// The error rules out every tree.
    plan: Result<Plan<'a>, Reason>,
}

impl<'a> Search<'a> {
    pub fn new(providers: &'a Providers, demand: &'a Demand) -> Self {
        Self { providers, plan: validate::validate(demand).and_then(|()| Plan::new(providers, demand)) }
    }

    /// Keeps the hosts whose tree has a candidate.
    pub fn retain(&self, hosts: &mut Vec<HostId>, briefs: &[Brief]) {
        let Ok(plan) = &self.plan else { return hosts.clear() };
        let sieve = Sieve::new(self.providers, plan);
        let mut board = Board::new(self.providers, plan, Usage::Real);
        // Writing every host and counting the kept ones spares a branch that cannot be predicted.
        let mut kept = 0;
        for position in 0..hosts.len() {
            let host = hosts[position];
            let Some(tree) = briefs[host as usize].tree else { continue };
            let Verdict { certain, possible } = sieve.judge(tree);
            let keep = if possible & !certain { board.has_candidate(tree) } else { certain };
            hosts[kept] = host;
            kept += usize::from(keep);
        }
        hosts.truncate(kept);
    }

    /// The tree's first candidate that `accept` takes. The search gives up after [`walk::WORK_LIMIT`].
    pub fn find(&self, tree: TreeId, accept: &mut dyn FnMut(&Allocation) -> bool) -> Option<Allocation> {
        let mut board = Board::new(self.providers, self.plan.as_ref().ok()?, Usage::Real);
        let mut found = None;
        let outcome = board.search(tree, &mut |board, picks| accept(found.insert(board.allocation(picks))));
        found.filter(|_| outcome == Outcome::Found)
    }

    /// Why a host has no candidate. What could never change is named ahead of what is only so for now.
    pub fn why_not(&self, tree: Option<TreeId>) -> Reason {
        match (&self.plan, tree.filter(|tree| self.providers.tree(*tree).is_some())) {
            (Err(reason), _) => reason.clone(),
            (Ok(_), None) => Reason::never("has no resource provider in Placement"),
            (Ok(plan), Some(tree)) => why::why_not(self.providers, plan, tree),
        }
    }
}
