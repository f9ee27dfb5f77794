//! Orders the survivors by weight, lazily: most decisions need only the best few.

use std::cmp::Ordering;

use fastrand::Rng;

use crate::fleet::NodeIndex;

/// Enough for a host and the usual number of alternates; beyond them everything is sorted.
const HEAD: usize = 16;

/// What is left to chance.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    /// Among the hosts that share the highest weight.
    pub shuffle_ties: bool,
    /// The first is drawn from this many of the best.
    pub subset: usize,
}

/// Sends workers that keep wanting the same host to different ones. Each has a lasting order of preference, so a
/// worker that packs stays with its host until that is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scatter {
    /// How many of the best hosts come into question.
    pub width: usize,
    /// Decides the worker's preferences.
    pub seed: u64,
}

pub(super) struct Ranking {
    weights: Vec<f64>,
    /// Positions in `weights`, best first.
    order: Vec<usize>,
}

impl Ranking {
    /// Ties keep their order unless they are shuffled.
    pub fn new(weights: Vec<f64>, draw: Draw, rng: &mut Rng) -> Self {
        let mut ranking = Self { order: best(&weights, HEAD), weights };
        if draw.subset > HEAD {
            ranking.complete();
        }
        if let Some(&first) = ranking.order.first().filter(|_| draw.shuffle_ties) {
            let top = ranking.weights[first];
            let mut tied: Vec<usize> = (0..ranking.weights.len()).filter(|&at| ranking.weights[at] == top).collect();
            rng.shuffle(&mut tied);
            ranking.order.splice(..tied.len().min(ranking.order.len()), tied);
        }
        let subset = draw.subset.min(ranking.order.len());
        if subset > 1 {
            ranking.order[..=rng.usize(..subset)].rotate_right(1);
        }
        ranking
    }

    pub fn scattered(weights: Vec<f64>, survivors: &[NodeIndex], Scatter { width, seed }: Scatter) -> Self {
        let mut order = best(&weights, width.max(HEAD));
        let liking = |&rank: &usize| Rng::with_seed(seed ^ u64::from(survivors[order[rank]]) << 32).u64(..);
        if let Some(favourite) = (0..width.min(order.len())).max_by_key(liking) {
            order[..=favourite].rotate_right(1);
        }
        Self { weights, order }
    }

    /// Moves some survivors to the end, and leaves the order of the others as it was. Looking past them would
    /// otherwise mean sorting all.
    pub fn demote(&mut self, is_demoted: impl Fn(usize) -> bool) {
        self.order.retain(|&position| !is_demoted(position));
        for (_, weight) in self.weights.iter_mut().enumerate().filter(|(position, _)| is_demoted(*position)) {
            *weight = f64::NEG_INFINITY;
        }
        let known = self.order.len();
        self.order.extend(best(&self.weights, HEAD).into_iter().skip(known));
    }

    /// The position of the survivor that has this rank.
    pub fn get(&mut self, rank: usize) -> Option<usize> {
        if rank >= self.order.len() {
            self.complete();
        }
        self.order.get(rank).copied()
    }

    pub fn weight(&self, position: usize) -> f64 {
        self.weights[position]
    }

    fn complete(&mut self) {
        if self.order.len() < self.weights.len() {
            let mut all: Vec<usize> = (0..self.weights.len()).collect();
            all.sort_by(|&a, &b| self.weights[b].partial_cmp(&self.weights[a]).unwrap_or(Ordering::Equal));
            self.order.extend_from_slice(&all[self.order.len()..]);
        }
    }
}

/// The positions of the `count` highest weights, best first, in one pass.
fn best(weights: &[f64], count: usize) -> Vec<usize> {
    let mut best: Vec<usize> = Vec::with_capacity(count + 1);
    let mut bar = f64::NEG_INFINITY;
    for (position, &weight) in weights.iter().enumerate() {
        if weight > bar || position < count {
            best.insert(best.partition_point(|&other| weights[other] >= weight), position);
            best.truncate(count);
            bar = weights[best[best.len() - 1]];
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::engine::Policy;

    fn draw(policy: &Policy) -> Draw {
        Draw { shuffle_ties: policy.shuffle_best_same_weighed_hosts, subset: policy.host_subset_size }
    }

    #[test]
    fn scattered_workers_choose_different_hosts_among_the_best_and_keep_to_them() {
        let (weights, survivors): (Vec<f64>, Vec<NodeIndex>) = (0..100).map(|id| (-f64::from(id), id)).unzip();
        let first = |weights: &[f64], seed| {
            Ranking::scattered(weights.to_vec(), &survivors, Scatter { width: 8, seed }).get(0).unwrap()
        };
        let mut chosen = BTreeSet::new();
        for seed in 0..100 {
            let (host, mut packed) = (first(&weights, seed), weights.clone());
            packed[host] += 5.0;
            assert_eq!(first(&packed, seed), host);
            chosen.insert(host);
        }
        assert_eq!(chosen, (0..8).collect());
    }

    fn whole(weights: &[f64], policy: &Policy, seed: u64) -> Vec<usize> {
        let mut ranking = Ranking::new(weights.to_vec(), draw(policy), &mut Rng::with_seed(seed));
        (0..).map_while(|rank| ranking.get(rank)).collect()
    }

    #[test]
    fn the_lazy_order_is_that_of_a_stable_sort() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let weights: Vec<f64> = (0..rng.usize(..60)).map(|_| f64::from(rng.i8(-8..8))).collect();
            let mut sorted: Vec<usize> = (0..weights.len()).collect();
            sorted.sort_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            assert_eq!(whole(&weights, &Policy::default(), seed), sorted, "seed {seed}");
        }
    }

    #[test]
    fn demoting_keeps_the_order_of_the_others_whatever_was_drawn() {
        for seed in 0..400 {
            let mut rng = Rng::with_seed(seed);
            let weights: Vec<f64> = (0..rng.usize(..60)).map(|_| f64::from(rng.i8(-3..3))).collect();
            let demoted: Vec<bool> = weights.iter().map(|_| rng.bool()).collect();
            let (host_subset_size, shuffle_best_same_weighed_hosts) = (rng.usize(1..20), rng.bool());
            let policy = Policy { host_subset_size, shuffle_best_same_weighed_hosts, ..Policy::default() };
            let mut expected = whole(&weights, &policy, seed);
            expected.sort_by_key(|&position| demoted[position].then_some(position));

            let mut ranking = Ranking::new(weights, draw(&policy), &mut Rng::with_seed(seed));
            ranking.demote(|position| demoted[position]);
            assert_eq!((0..).map_while(|rank| ranking.get(rank)).collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }

    #[test]
    fn a_subset_puts_any_of_its_hosts_first_and_leaves_the_rest_in_order() {
        let policy = Policy { host_subset_size: 3, ..Policy::default() };
        let orders: BTreeSet<_> = (0..50).map(|seed| whole(&[4.0, 3.0, 2.0, 1.0], &policy, seed)).collect();
        assert_eq!(orders, BTreeSet::from([vec![0, 1, 2, 3], vec![1, 0, 2, 3], vec![2, 0, 1, 3]]));
    }

    #[test]
    fn shuffling_reaches_every_best_host_and_no_other() {
        let policy = Policy { shuffle_best_same_weighed_hosts: true, ..Policy::default() };
        let weights: Vec<f64> = (0..60).map(|position| f64::from(position % 2)).collect();
        let orders: Vec<_> = (0..600).map(|seed| whole(&weights, &policy, seed)).collect();
        assert_eq!(orders.iter().map(|order| order[0]).collect::<BTreeSet<_>>(), (1..60).step_by(2).collect());
        assert!(orders.iter().all(|order| order[30..].iter().copied().eq((0..60).step_by(2))));
    }
}
