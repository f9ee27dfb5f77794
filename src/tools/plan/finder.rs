//! Finds hosts for instances while those hosts only fill up. It remembers which have refused, so that placing all of a
//! cloud's instances does not cost its hosts times its instances.

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::layout::{Id, Landing, Layout, Mover, Trial};
use crate::fleet::NodeIndex;

#[derive(Clone, Copy, Debug)]
pub enum Choice {
    /// In the finder's order.
    First,
    /// The one with the least free memory.
    Tightest,
    /// The scheduler's favourite among the first so many that have room.
    Ranked(usize),
}

pub struct Finder {
    order: Vec<NodeIndex>,
    /// By host.
    positions: Vec<usize>,
    when_empty: bool,
    /// By demand, the positions that are suitable and have not been found full.
    open: Vec<Option<FixedBitSet>>,
    /// By kind, the positions that the engine has refused.
    refused: HashMap<u32, FixedBitSet>,
    /// The layout's steps from this one on may be taken back, so what their hosts say now is not remembered.
    pub settled: usize,
}

impl Finder {
    /// It holds until a host that it may be asked about loses an instance, other than by taking back unsettled steps.
    pub fn new(layout: &Layout, order: Vec<NodeIndex>) -> Self {
        let mut positions = vec![usize::MAX; layout.on.len()];
        order.iter().enumerate().for_each(|(position, &host)| positions[host as usize] = position);
        let open = vec![None; layout.demands.demands.len()];
        Self { order, positions, when_empty: false, open, refused: HashMap::default(), settled: layout.steps.len() }
    }

    pub fn roomiest_first(layout: &Layout) -> Vec<NodeIndex> {
        let mut order = layout.by_name.clone();
        order.sort_by_key(|&host| std::cmp::Reverse(layout.free_memory(host)));
        order
    }

    /// One that judges the hosts as if they had no instances.
    pub fn when_empty(layout: &Layout, admits: &dyn Fn(NodeIndex) -> bool) -> Self {
        let order = layout.by_name.iter().copied().filter(|&host| admits(host)).collect();
        Self { when_empty: true, ..Self::new(layout, order) }
    }

    /// Whether any host passes the quick tests.
    pub fn has_candidate(&mut self, layout: &Layout, id: Id, admits: &dyn Fn(NodeIndex) -> bool) -> bool {
        !self.with_room(layout, id, admits, 1).is_empty()
    }

    pub fn find(
        &mut self,
        layout: &Layout,
        mover: Mover,
        admits: &dyn Fn(NodeIndex) -> bool,
        choice: Choice,
    ) -> Option<Landing> {
        let preferred = match choice {
            Choice::First => None,
            Choice::Tightest => {
                let mut hosts = self.with_room(layout, mover.id, admits, usize::MAX);
                hosts.sort_by_key(|&host| layout.free_memory(host));
                return layout.trial(mover, false, |trial| hosts.into_iter().find_map(|host| trial.land(host).ok()));
            }
            Choice::Ranked(most) => {
                let hosts = self.with_room(layout, mover.id, admits, most);
                layout.trial(mover, false, |trial| best_ranked(layout, trial, mover.id, hosts))
            }
        };
        preferred.or_else(|| self.landings(layout, mover, admits, 1).pop())
    }

    /// The first `most` hosts that would take the instance.
    pub fn landings(
        &mut self,
        layout: &Layout,
        mover: Mover,
        admits: &dyn Fn(NodeIndex) -> bool,
        most: usize,
    ) -> Vec<Landing> {
        let (mut found, mut refusals) = (Vec::new(), Vec::new());
        if !self.has_candidate(layout, mover.id, admits) {
            return found;
        }
        layout.trial(mover, self.when_empty, |trial| {
            self.scan(layout, mover.id, admits, |host| {
                match trial.land(host) {
                    Ok(landing) => found.push(landing),
                    Err(is_lasting) => refusals.extend(is_lasting.then_some(host)),
                }
                found.len() < most
            });
            Some(())
        });
        let positions = self.lasting(layout, refusals);
        if !positions.is_empty() {
            let known = self.refused.entry(layout.demands.kind_of[mover.id]);
            known.or_insert_with(|| FixedBitSet::with_capacity(self.order.len())).extend(positions);
        }
        found
    }

    fn with_room(
        &mut self,
        layout: &Layout,
        id: Id,
        admits: &dyn Fn(NodeIndex) -> bool,
        most: usize,
    ) -> Vec<NodeIndex> {
        let mut hosts = Vec::new();
        self.scan(layout, id, admits, |host| {
            hosts.push(host);
            hosts.len() < most
        });
        hosts
    }

    /// Offers the hosts that may take the instance to `visit`, for as long as that returns true.
    fn scan(
        &mut self,
        layout: &Layout,
        id: Id,
        admits: &dyn Fn(NodeIndex) -> bool,
        mut visit: impl FnMut(NodeIndex) -> bool,
    ) {
        let (kind, suitable, may_have_room) =
            (layout.demands.kind_of[id], layout.suitable(id), layout.may_have_room(id));
        let has_room = |host| self.when_empty || may_have_room(host);
        if let Some(homes) = layout.groups.homes(layout, id) {
            let is_listed =
                |host: NodeIndex| self.positions[host as usize] != usize::MAX && suitable.contains(host as usize);
            homes.into_iter().filter(|&host| is_listed(host) && admits(host) && has_room(host)).all(visit);
            return;
        }
        let demand = layout.demands.kinds[kind as usize].demand;
        let open = self.open[demand].get_or_insert_with(|| {
            let mut open = FixedBitSet::with_capacity(self.order.len());
            open.extend((0..self.order.len()).filter(|&at| suitable.contains(self.order[at] as usize)));
            open
        });
        let (refused, mut full) = (self.refused.get(&kind), Vec::new());
        for position in open.ones().filter(|&position| !refused.is_some_and(|refused| refused.contains(position))) {
            let host = self.order[position];
            if !admits(host) {
                continue;
            } else if !has_room(host) {
                full.push(host);
            } else if !visit(host) {
                break;
            }
        }
        let full = self.lasting(layout, full);
        self.open[demand].iter_mut().for_each(|open| full.iter().for_each(|&position| open.remove(position)));
    }

    /// The positions of those hosts that no unsettled step has filled.
    fn lasting(&self, layout: &Layout, mut hosts: Vec<NodeIndex>) -> Vec<usize> {
        if !self.when_empty {
            hosts.retain(|&host| !layout.has_arrival_since(host, self.settled));
        }
        hosts.into_iter().map(|host| self.positions[host as usize]).collect()
    }
}

/// A host that spares the instance's soft server group comes first, whatever the weighers say.
fn best_ranked(layout: &Layout, trial: &Trial<'_, '_>, id: Id, mut hosts: Vec<NodeIndex>) -> Option<Landing> {
    hosts.sort_unstable();
    let survivors = layout.unless_fault(trial.inspection.survivors(hosts))?;
    let (weights, harms) =
        (layout.unless_fault(trial.inspection.weights(&survivors))?, layout.groups.harms(layout, id));
    let mut ranked: Vec<_> =
        survivors.into_iter().zip(weights).map(|(host, weight)| (harms(host), weight, host)).collect();
    let rank = |host: NodeIndex| layout.name_rank[host as usize];
    while let Some(best) = (0..ranked.len()).min_by(|&a, &b| {
        let (a, b) = (ranked[a], ranked[b]);
        a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)).then(rank(a.2).cmp(&rank(b.2)))
    }) {
        if let Ok(landing) = trial.land(ranked.swap_remove(best).2) {
            return Some(landing);
        }
    }
    None
}
