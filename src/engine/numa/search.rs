//! Giving each guest cell a host cell of its own.
//!
//! Without devices or networks this is plain bipartite matching. With them it contains set cover, so the search
//! branches, but only over *sets* of the cells that those depend on, and drops a branch as soon as it is hopeless.

use smallvec::SmallVec;

use super::affinity::Affinity;
use crate::engine::cell_set::{CellSet, Quota};
use crate::model::Misfit;
use crate::model::cpu_set::ones;
use crate::model::numa::MAX_CELLS;

/// Enough to try every subset of 16 cells, so only a larger host can ever run out.
const MAX_STEPS: u32 = 1 << 17;

/// Quotas only shorten the search, so any that a bit set has no room for can be left out.
const MAX_QUOTAS: usize = 64;

/// The host cell of each guest cell.
type Hosts = SmallVec<[u8; 16]>;

/// A matching between two sides of at most 64 each, grown from the left by augmenting paths.
#[derive(Clone, Copy)]
pub(super) struct Matching {
    /// Indexed by the right side, and meaningful for the members of `taken`.
    partner: [u8; MAX_CELLS],
    taken: u64,
}

impl Default for Matching {
    fn default() -> Self {
        Self { partner: [0; MAX_CELLS], taken: 0 }
    }
}

impl Matching {
    /// Finds `left` a partner among its `options`, moving others if need be. A failure changes nothing.
    pub fn add(&mut self, left: usize, options: &[u64]) -> bool {
        self.augment(left, options, &mut 0)
    }

    fn augment(&mut self, left: usize, options: &[u64], visited: &mut u64) -> bool {
        let found = ones(options[left] & !self.taken).next().or_else(|| {
            let unvisited = options[left] & !*visited;
            *visited |= unvisited;
            ones(unvisited).find(|&right| self.augment(usize::from(self.partner[right]), options, visited))
        });
        let Some(right) = found else { return false };
        self.partner[right] = left as u8;
        self.taken |= 1 << right;
        true
    }
}

pub(super) struct CellSearch<'a> {
    /// For each guest cell, the host cells that it fits.
    options: &'a [CellSet],
    affinity: &'a Affinity<'a>,
    deciding: CellSet,
    quotas: SmallVec<[(Quota, Misfit); 4]>,
    /// For each host cell, the guest cells that it may take in the current attempt.
    takers: [u64; MAX_CELLS],
    /// The cells with some taker that no device or network depends on.
    indifferent: CellSet,
    steps_left: u32,
}

impl<'a> CellSearch<'a> {
    pub fn new(options: &'a [CellSet], affinity: &'a Affinity<'a>) -> Self {
        let (deciding, quotas) = (affinity.deciding_cells(), affinity.quotas().take(MAX_QUOTAS).collect());
        Self { options, affinity, deciding, quotas, takers: [0; MAX_CELLS], indifferent: 0, steps_left: MAX_STEPS }
    }

    /// Some assignment that works, given that the cells alone allow one.
    pub fn any(&mut self) -> Result<Hosts, Misfit> {
        let usable = self.options.iter().fold(0, |all, cells| all | cells);
        let guest_cells = self.options.len() as u32;
        let is_unmet = |quota: &Quota| quota.shortfall(0, usable).is_none_or(|(more, _)| more > guest_cells);
        if let Some(&(_, misfit)) = self.quotas.iter().find(|(quota, _)| is_unmet(quota)) {
            return Err(misfit);
        }
        let found = self.complete(&[]);
        found.ok_or_else(|| if self.steps_left == 0 { Misfit::SearchTooLong } else { self.affinity.joint_misfit() })
    }

    /// Turns an assignment that works into the first such in order of preference, one guest cell at a time.
    pub fn first(&mut self, mut best: Hosts) -> Hosts {
        for guest in 0..best.len() {
            let mut prefix = Hosts::from_slice(&best[..=guest]);
            let earlier = self.options[guest] & !set_of(&best[..guest]) & ((1 << best[guest]) - 1);
            for host in ones(earlier) {
                prefix[guest] = host as u8;
                self.steps_left = MAX_STEPS;
                if let Some(better) = self.complete(&prefix) {
                    best = better;
                    break;
                }
                if self.steps_left == 0 {
                    return best;
                }
            }
        }
        best
    }

    /// An assignment that works and starts with `prefix`.
    fn complete(&mut self, prefix: &[u8]) -> Option<Hosts> {
        let (chosen, guest_cells) = (set_of(prefix), prefix.len()..self.options.len());
        let remaining: SmallVec<[CellSet; 16]> = self.options.iter().map(|cells| cells & !chosen).collect();
        let mut trial = Matching::default();
        if !guest_cells.clone().all(|guest| trial.add(guest, &remaining)) {
            return None;
        }

        self.takers.fill(0);
        let mut open = 0;
        for guest in guest_cells.clone() {
            open |= remaining[guest];
            ones(remaining[guest]).for_each(|host| self.takers[host] |= 1 << guest);
        }
        self.indifferent = open & !self.deciding;
        let quotas = (0..self.quotas.len()).fold(0, |set, quota| set | 1 << quota);
        let matching = self.extend(&Matching::default(), chosen, open & self.deciding, quotas)?;
        Some(prefix.iter().chain(&matching.partner[guest_cells]).copied().collect())
    }

    /// Tries each way to add cells of `open`, which are deciding ones, to `chosen`. `matching` runs from host cells to
    /// guest cells, so that a host cell once added stays in it while the guest cells move.
    fn extend(&mut self, matching: &Matching, chosen: CellSet, mut open: CellSet, mut unmet: u64) -> Option<Matching> {
        let seats = self.options.len() as u32 - chosen.count_ones();
        while seats > 0 && open != 0 {
            self.steps_left = self.steps_left.checked_sub(1)?;
            if (open | self.indifferent).count_ones() < seats {
                return None;
            }
            unmet = self.still_unmet(unmet, chosen, open, seats)?;
            let host = open.trailing_zeros() as usize;
            open &= open - 1;
            let mut grown = *matching;
            if grown.add(host, &self.takers)
                && let Some(found) = self.extend(&grown, chosen | 1 << host, open, unmet)
            {
                return Some(found);
            }
        }
        // The sets of host cells that can be matched form a matroid, so filling up greedily loses nothing.
        let mut filled = *matching;
        let added = ones(self.indifferent).filter(|&host| filled.add(host, &self.takers)).take(seats as usize).count();
        (added == seats as usize && self.affinity.check(chosen).is_ok()).then_some(filled)
    }

    /// Those of the `quotas` that `chosen` does not meet, or `None` if `seats` more cells of `open` cannot meet them.
    fn still_unmet(&self, quotas: u64, chosen: CellSet, open: CellSet, seats: u32) -> Option<u64> {
        let (mut unmet, mut needed, mut counted) = (0, 0, 0);
        for quota in ones(quotas) {
            let (more, helpful) = self.quotas[quota].0.shortfall(chosen, open)?;
            // Quotas that share no helpful cell each need seats of their own.
            if helpful & counted == 0 {
                needed += more;
                counted |= helpful;
            }
            if more.max(needed) > seats {
                return None;
            }
            unmet |= u64::from(more > 0) << quota;
        }
        Some(unmet)
    }
}

fn set_of(hosts: &[u8]) -> CellSet {
    hosts.iter().fold(0, |set, host| set | 1 << host)
}
