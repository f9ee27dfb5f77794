//! Finds new hosts for as many as possible of a set of instances.

use std::cmp::Reverse;

use super::finder::{Choice, Finder};
use super::layout::{Landing, Layout, Mover};
use crate::engine::domains::wants_own_domain;
use crate::fleet::NodeIndex;

/// Beyond these, going through the ways to place the instances is hopeless.
const MOST_SEARCHED: usize = 64;
const MOST_BRANCHES: usize = 24;

pub struct Rehoming<'a> {
    pub finder: &'a mut Finder,
    /// Whether a host may be given instances.
    pub admits: &'a dyn Fn(NodeIndex) -> bool,
    pub choice: Choice,
    /// Whether to leave an instance where it is sooner than harm its soft server group.
    pub spares_soft_groups: bool,
}

pub struct Rehomed {
    pub stranded: Vec<Mover>,
    /// Whether every other way has been ruled out from stranding fewer.
    pub is_best: bool,
}

pub fn largest_first(layout: &Layout, movers: &mut [Mover]) {
    movers.sort_by_key(|mover| (Reverse(layout.size(mover.id)), layout.demands.kind_of[mover.id], mover.id));
}

impl Rehoming<'_> {
    /// Returns whether the instance has moved.
    pub fn place(&mut self, layout: &mut Layout, mover: Mover) -> bool {
        let landing = {
            let harms = self.spares_soft_groups.then(|| layout.groups.harms(layout, mover.id));
            let admits = |host| (self.admits)(host) && !harms.as_ref().is_some_and(|harms| harms(host));
            self.finder.find(layout, mover, &admits, self.choice)
        };
        landing.map(|landing| layout.make(landing)).is_some()
    }

    /// Places each in turn, and gives those that are left. With `settles`, the finder learns from each move, and so is
    /// of no use once they are taken back.
    pub fn in_turn(&mut self, layout: &mut Layout, mut movers: Vec<Mover>, settles: bool) -> Vec<Mover> {
        let mut is_first = true;
        loop {
            let before = layout.steps.len();
            movers.retain(|&mover| {
                let has_moved = (is_first || may_follow_others(layout, mover)) && self.place(layout, mover);
                if settles {
                    self.finder.settled = layout.steps.len();
                }
                !has_moved
            });
            if layout.steps.len() == before {
                return movers;
            }
            is_first = false;
        }
    }

    /// The same, and then searches for a way that strands fewer. Each move that it tries takes one from `budget`.
    pub fn at_best(
        &mut self,
        layout: &mut Layout,
        mut movers: Vec<Mover>,
        settles: bool,
        budget: &mut usize,
    ) -> Rehomed {
        largest_first(layout, &mut movers);
        let (before, is_small) = (layout.steps.len(), movers.len() <= MOST_SEARCHED);
        let stranded = self.in_turn(layout, movers.clone(), settles && !is_small);
        if stranded.is_empty() || !is_small {
            return Rehomed { is_best: stranded.is_empty(), stranded };
        }
        let best = layout.take_back(before);
        let is_hopeful = |mover: &Mover| {
            !stranded.contains(mover)
                || may_follow_others(layout, *mover)
                || !self.finder.landings(layout, *mover, self.admits, 1).is_empty()
        };
        let hopeful: Vec<Mover> = movers.iter().copied().filter(is_hopeful).collect();
        let mut search = Search { rehoming: self, before, best, budget, is_complete: true };
        search.in_order(layout, &hopeful);
        if hopeful.iter().any(|&mover| depends_on_order(layout, mover)) {
            search.in_any_order(layout, &hopeful);
        }
        let Search { best, is_complete, .. } = search;
        movers.retain(|mover| best.iter().all(|landing| landing.mover != *mover));
        let is_best = is_complete || best.len() == hopeful.len();
        layout.make_all(best);
        Rehomed { stranded: movers, is_best }
    }
}

/// Whether another instance's move can open a host to this one.
fn may_follow_others(layout: &Layout, mover: Mover) -> bool {
    let request = &layout.instances[mover.id].request;
    !request.hint("same_host").is_empty()
        || wants_own_domain(request)
        || request.group.is_some() && layout.policy.plugins.is_some()
}

/// A compute chooses NUMA cells and devices by what is free when the instance comes.
fn depends_on_order(layout: &Layout, mover: Mover) -> bool {
    let request = &layout.instances[mover.id].request;
    request.numa.is_some()
        || !request.pci_requests.is_empty()
        || !request.hint("different_host").is_empty()
        || may_follow_others(layout, mover)
}

struct Search<'a, 'b> {
    rehoming: &'a mut Rehoming<'b>,
    /// How many steps the layout had at the start.
    before: usize,
    best: Vec<Landing>,
    budget: &'a mut usize,
    is_complete: bool,
}

impl Search<'_, '_> {
    /// Tries each host for the first instance, and then leaving it.
    fn in_order(&mut self, layout: &mut Layout, left: &[Mover]) {
        let Some((&first, rest)) = left.split_first().filter(|_| self.is_promising(layout, left)) else { return };
        self.try_hosts(layout, first, |search, layout| search.in_order(layout, rest));
        let is_twin = |other: &&Mover| are_twins(layout, first, **other);
        let twins = rest.iter().take_while(is_twin).count();
        self.in_order(layout, &rest[twins..]);
    }

    fn in_any_order(&mut self, layout: &mut Layout, left: &[Mover]) {
        for (position, &mover) in left.iter().enumerate() {
            if !self.is_promising(layout, left) {
                return;
            }
            if position == 0 || !are_twins(layout, left[position - 1], mover) {
                let rest = [&left[..position], &left[position + 1..]].concat();
                self.try_hosts(layout, mover, |search, layout| search.in_any_order(layout, &rest));
            }
        }
    }

    fn try_hosts(&mut self, layout: &mut Layout, mover: Mover, mut go_on: impl FnMut(&mut Self, &mut Layout)) {
        let mut landings = self.rehoming.finder.landings(layout, mover, self.rehoming.admits, MOST_BRANCHES);
        self.is_complete &= landings.len() < MOST_BRANCHES;
        *self.budget = self.budget.saturating_sub(landings.len() + 1);
        landings.sort_by_key(|landing| layout.free_memory(landing.to));
        for landing in landings {
            let depth = layout.steps.len();
            layout.make(landing);
            if depth + 1 - self.before > self.best.len() {
                self.best = layout.take_back(self.before);
                layout.make_all(self.best.clone());
            }
            go_on(self, layout);
            layout.take_back(depth);
        }
    }

    fn is_promising(&mut self, layout: &Layout, left: &[Mover]) -> bool {
        let could_beat = layout.steps.len() - self.before + left.len() > self.best.len();
        self.is_complete &= !could_beat || *self.budget > 0;
        could_beat && *self.budget > 0
    }
}

/// Whether it makes no difference which of the two goes where.
fn are_twins(layout: &Layout, one: Mover, other: Mover) -> bool {
    let traits = |mover: Mover| {
        (layout.demands.kind_of[mover.id], layout.instances[mover.id].group, layout.at[mover.id], mover.method)
    };
    traits(one) == traits(other) && !layout.has_hints
}

/// Repeats `round` until it makes no move. So a plan ends in a state in which a second run finds nothing to do.
pub fn until_done(layout: &mut Layout, mut round: impl FnMut(&mut Layout)) {
    for is_first in [true, false] {
        let mut before = None;
        while before.replace(layout.steps.len()) != Some(layout.steps.len()) {
            round(layout);
        }
        if !(is_first && shorten(layout)) {
            return;
        }
    }
}

/// Takes each instance that has moved twice straight to its last host, if all moves then still work. Returns whether it has.
fn shorten(layout: &mut Layout) -> bool {
    let mut last = vec![None; layout.instances.len()];
    layout.steps.iter().enumerate().for_each(|(position, step)| last[step.mover.id] = Some(position));
    if last.iter().flatten().count() == layout.steps.len() {
        return false;
    }
    let long = layout.take_back(0);
    let is_needed =
        |(position, it): &(usize, &Landing)| last[it.mover.id] == Some(*position) && layout.at[it.mover.id] != it.to;
    let mut left: Vec<_> = long.iter().enumerate().filter(is_needed).map(|(_, it)| (it.mover, it.to)).collect();
    while !left.is_empty() {
        let before = left.len();
        left.retain(|&(mover, to)| layout.landing(mover, to).map(|landing| layout.make(landing)).is_none());
        if left.len() == before {
            layout.take_back(0);
            layout.make_all(long);
            return false;
        }
    }
    true
}
