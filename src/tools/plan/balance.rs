//! Evens out the share of one resource class that the hosts have allocated, by the move that helps most, repeated.

use std::collections::{BTreeSet, BinaryHeap};

use super::Progress;
use super::finder::Finder;
use super::groups::{mend, movable};
use super::layout::{Id, Landing, Layout};
use super::rehome::until_done;
use crate::fleet::NodeIndex;

/// Up to this many hosts, each move is the very best. In a larger cloud, one nearly as good as the next host's will do.
const EXACT_UP_TO: usize = 500;
const GOOD_ENOUGH: f64 = 0.7;
/// A move that would not help with so many of the emptiest hosts is not tried with fuller ones.
const MOST_USELESS: usize = 32;
/// Gains below this are rounding.
const LEAST_GAIN: f64 = 1e-12;

/// The shares of the hosts in service.
struct Shares<'a> {
    class: &'a str,
    /// Moves are between hosts whose shares differ by more than this.
    tolerance: f64,
    /// The share of all hosts together, which no move changes.
    target: f64,
    /// By host.
    share: Vec<f64>,
    capacity: Vec<f64>,
    /// For each of the layout's sets of suitable hosts, its hosts from the emptiest, by share and rank of name.
    sets: Vec<BTreeSet<(u64, u32)>>,
}

pub fn balance(layout: &mut Layout, class: &str, tolerance: f64, most_moves: usize, progress: Progress<'_>) {
    until_done(layout, |layout| {
        mend(layout, Finder::roomiest_first, most_moves);
        Shares::of(layout, class, tolerance).even_out(layout, most_moves, progress);
    });
}

impl<'a> Shares<'a> {
    fn of(layout: &Layout, class: &'a str, tolerance: f64) -> Self {
        let (mut share, mut capacity, mut sums) = (vec![0.0; layout.on.len()], vec![0.0; layout.on.len()], (0, 0));
        for host in layout.open.ones() {
            let (used, all) = layout.usage(host as NodeIndex, class);
            if all > 0 {
                (share[host], capacity[host]) = (used.max(0) as f64 / all as f64, all as f64);
                sums = (used.saturating_add(sums.0), all.saturating_add(sums.1));
            }
        }
        let key = |host: usize| (capacity[host] > 0.0).then(|| (share[host].to_bits(), layout.name_rank[host]));
        let sets = layout.demands.suitable.iter().map(|set| set.ones().filter_map(key).collect()).collect();
        Self { class, tolerance, target: sums.0 as f64 / sums.1.max(1) as f64, share, capacity, sets }
    }

    /// A host's gain can only fall as others fill, so the one on record is worked out again only when it is the highest.
    fn even_out(&mut self, layout: &mut Layout, most_moves: usize, progress: Progress<'_>) {
        let slack = if layout.on.len() <= EXACT_UP_TO { 1.0 } else { GOOD_ENOUGH };
        // Gains are positive, and so sort as their bits do.
        let entry = |gain: f64, layout: &Layout, host: NodeIndex| {
            (gain.to_bits(), std::cmp::Reverse(layout.name_rank[host as usize]))
        };
        let hoped = |host| Some(entry(self.hopes(layout, host).first()?.0, layout, host));
        let mut sources: BinaryHeap<_> = layout.open.ones().filter_map(|host| hoped(host as NodeIndex)).collect();
        while let Some((_, rank)) = sources.pop().filter(|_| layout.steps.len() < most_moves) {
            let (source, bar) =
                (layout.by_name[rank.0 as usize], sources.peek().map_or(0.0, |next| f64::from_bits(next.0) * slack));
            let hopes = self.hopes(layout, source);
            if let Some(&(hope, _)) = hopes.first().filter(|(hope, _)| *hope < bar) {
                sources.push(entry(hope, layout, source));
            } else if let Some((gain, landing)) = self.best_of(layout, hopes) {
                if gain >= bar {
                    let to = landing.to;
                    layout.make(landing);
                    [source, to].into_iter().for_each(|host| self.read_again(layout, host));
                    progress(&|| format!("balancing: {} moves", layout.steps.len()));
                }
                sources.push(entry(gain, layout, source));
            }
        }
    }

    /// For a host's instances, the most that a move of each might gain, highest first.
    fn hopes(&self, layout: &Layout, source: NodeIndex) -> Vec<(f64, Id)> {
        let hope = |&id: &Id| Some((self.destinations(layout, id).next()?.0, id));
        let mut hopes: Vec<_> = layout.on[source as usize].iter().filter_map(hope).collect();
        hopes.sort_by(|a, b| b.0.total_cmp(&a.0));
        hopes
    }

    fn best_of(&self, layout: &Layout, hopes: Vec<(f64, Id)>) -> Option<(f64, Landing)> {
        let mut best: Option<(f64, Landing)> = None;
        for (hope, id) in hopes {
            let bar = best.as_ref().map_or(0.0, |(gain, _)| *gain);
            let Some(mover) = (hope > bar).then(|| movable(layout, id)).flatten() else { continue };
            let harms = layout.groups.harms(layout, id);
            let mut hosts = self.destinations(layout, id).filter(|(_, host)| !harms(*host));
            let found =
                layout.trial(mover, false, |trial| hosts.find_map(|(gain, host)| Some((gain, trial.land(host).ok()?))));
            best = found.filter(|(gain, _)| *gain > bar).or(best);
        }
        best
    }

    /// The hosts that may have room and would help, from the emptiest, each with the fall in the sum of squares.
    fn destinations<'b>(&'b self, layout: &'b Layout, id: Id) -> impl Iterator<Item = (f64, NodeIndex)> + 'b {
        let (source, has_room) = (layout.at[id] as usize, layout.may_have_room(id));
        let held = layout.instances[id].held.by_provider.values().filter_map(|share| share.resources.get(self.class));
        let (amount, from) = (held.sum::<i64>() as f64, self.share[source]);
        let fall = |before: f64, after: f64| (before - self.target).powi(2) - (after - self.target).powi(2);
        // A member of an affinity group that is whole can go nowhere.
        let is_free = amount > 0.0 && self.capacity[source] > 0.0 && layout.groups.homes(layout, id).is_none();
        let (relief, mut useless) = (fall(from, from - amount / self.capacity[source]), 0);
        let emptier = self.sets[layout.demand(id).suitable].iter().map(|&(_, rank)| layout.by_name[rank as usize]);
        let emptier = emptier.take_while(move |&host| is_free && from - self.share[host as usize] > self.tolerance);
        let gains = emptier.filter(move |&host| has_room(host)).map(move |host| {
            let before = self.share[host as usize];
            let after = before + amount / self.capacity[host as usize];
            (if after < from { relief + fall(before, after) } else { 0.0 }, host)
        });
        let goes_on = move |(gain, _): &(f64, NodeIndex)| {
            useless += usize::from(*gain <= LEAST_GAIN);
            useless <= MOST_USELESS
        };
        gains.take_while(goes_on).filter(|(gain, _)| *gain > LEAST_GAIN)
    }

    fn read_again(&mut self, layout: &Layout, host: NodeIndex) {
        let (position, used) = (host as usize, layout.usage(host, self.class).0);
        let share = used.max(0) as f64 / self.capacity[position];
        let (old, rank) = (std::mem::replace(&mut self.share[position], share), layout.name_rank[position]);
        for (set, _) in self.sets.iter_mut().zip(&layout.demands.suitable).filter(|(_, hosts)| hosts.contains(position))
        {
            set.remove(&(old.to_bits(), rank));
            set.insert((share.to_bits(), rank));
        }
    }
}
