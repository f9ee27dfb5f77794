//! Fills a copy of the fleet in sweeps, each of which gives every open host one more instance or, where only
//! its own providers can stop it, all that fit.
//!
//! Hosts bear on each other only through sharing providers and server groups, so the order matters nowhere else. Each
//! instance lands before the next comes, so limits on builds at one time do not count.

use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use crate::engine::{self, Inspection};
use crate::fleet::{Headroom, NodeIndex};
use crate::model::{
    Allocation, Claim, Fault, FleetUpdate, Footprint, GroupRule, Inventory, Member, Name, Node, Provider, Request,
};
use crate::scheduler::sandbox::{self, Sandbox};

/// No real host holds this many instances.
const MOST_SWEEPS: usize = 100_000;

/// A host, and how many instances it gets with one allocation.
type Pick = (NodeIndex, Allocation, i64);

pub struct Filling<'a> {
    pub sandbox: Sandbox,
    /// By host.
    pub counts: Vec<u64>,
    request: &'a Request,
    footprint: Arc<Footprint>,
    open: Vec<NodeIndex>,
    placed: u64,
}

impl<'a> Filling<'a> {
    pub fn new(sandbox: Sandbox, request: &'a Request) -> Self {
        let (open, footprint) = (sandbox.all_hosts(), Arc::new(request.into()));
        Self { counts: vec![0; open.len()], sandbox, request, footprint, open, placed: 0 }
    }

    /// Returns whether every host is full.
    pub fn run(&mut self, progress: impl Fn(u64)) -> Result<bool, Fault> {
        for _ in 0..MOST_SWEEPS {
            let (open, picks) = self.sandbox.inspect(self.request, None, |inspection| {
                let open = inspection.survivors(self.open.clone())?;
                let picks = self.pick(inspection, &open)?;
                Ok((open, picks))
            })?;
            if picks.is_empty() {
                return Ok(true);
            }
            self.open = open;
            self.land(picks);
            progress(self.placed);
        }
        Ok(false)
    }

    /// The instances of one sweep. A host that another's instance may have spoilt waits for the next.
    fn pick(&self, inspection: &Inspection, open: &[NodeIndex]) -> Result<Vec<Pick>, Fault> {
        let mut hosts = open.to_vec();
        if self.each_choice_bears_on_all_hosts() {
            let weights = inspection.weights(open)?;
            let best = (0..open.len()).min_by(|&a, &b| weights[b].total_cmp(&weights[a]));
            hosts = best.map(|position| open[position]).into_iter().collect();
        } else if self.request.group.is_some() {
            let mut names = HashSet::default();
            hosts.retain(|&id| names.insert(&self.sandbox.fleet.host(id).node.host));
        }
        let goes_singly =
            inspection.filters_by_usage() || self.has_hard_group() || self.each_choice_bears_on_all_hosts();
        let (mut picks, mut taken) = (Vec::new(), HashMap::<(Uuid, Name), i64>::default());
        for id in hosts {
            let Some(allocation) = inspection.select(id)?.and_then(|selection| selection.allocation) else { continue };
            let still_fits = |(provider, class, amount): (Uuid, &Name, i64)| {
                taken.get(&(provider, class.clone())).is_none_or(|taken| taken + amount <= self.room(provider, class))
            };
            if sandbox::amounts(&allocation.by_provider).all(still_fits) {
                for (provider, class, amount) in sandbox::amounts(&allocation.by_provider) {
                    *taken.entry((provider, class.clone())).or_default() += amount;
                }
                let times = if goes_singly { 1 } else { self.times_that_fit(&allocation) };
                picks.push((id, allocation, times));
            }
        }
        Ok(picks)
    }

    fn each_choice_bears_on_all_hosts(&self) -> bool {
        let spreads_over_domains = engine::domains::wants_own_domain(self.request);
        self.request.group.as_ref().is_some_and(|group| group.policy == GroupRule::Affinity || spreads_over_domains)
    }

    fn has_hard_group(&self) -> bool {
        matches!(self.request.group.as_ref().map(|group| group.policy), Some(GroupRule::AntiAffinity { .. }))
    }

    /// One, if other hosts draw on one of the providers too.
    fn times_that_fit(&self, allocation: &Allocation) -> i64 {
        let times = |(provider, class, amount): (Uuid, &Name, i64)| {
            let (_, inventory) = self.inventory(provider, class).filter(|(provider, _)| !provider.is_sharing())?;
            // `max_unit` limits each instance, and not their sum.
            Headroom::of(&Inventory { max_unit: i64::MAX, ..inventory.clone() }).largest.checked_div(amount)
        };
        sandbox::amounts(&allocation.by_provider).map(times).min().flatten().unwrap_or(1).max(1)
    }

    fn room(&self, provider: Uuid, class: &Name) -> i64 {
        self.inventory(provider, class).map_or(0, |(_, inventory)| Headroom::of(inventory).largest)
    }

    fn inventory(&self, provider: Uuid, class: &Name) -> Option<(&Provider, &Inventory)> {
        let providers = self.sandbox.fleet.providers();
        let provider = providers.tree(providers.tree_of(provider)?)?.providers.iter().find(|it| it.uuid == provider)?;
        Some((provider, provider.inventories.iter().find(|inventory| inventory.class == *class)?))
    }

    /// Has the fleet read what the computes and Placement would report.
    fn land(&mut self, mut picks: Vec<Pick>) {
        for (_, allocation, times) in &mut picks {
            let amounts = allocation.by_provider.values_mut().flat_map(|share| share.resources.values_mut());
            amounts.for_each(|amount| *amount *= *times);
        }
        let by_provider = picks.iter().flat_map(|(_, allocation, _)| &allocation.by_provider);
        let trees = sandbox::edited_trees(&self.sandbox.fleet, by_provider, |it, share| it.charge(&share.resources, 1));
        let mut nodes = Vec::with_capacity(picks.len());
        for (id, allocation, times) in picks {
            self.counts[id as usize] += times.unsigned_abs();
            self.placed += times.unsigned_abs();
            let (before, instance) = (&self.sandbox.fleet.host(id).node, Uuid::from_u128(self.placed.into()));
            let mut node = Node::clone(before);
            let claim =
                Claim { instance, node: node.uuid, allocation: allocation.into(), footprint: self.footprint.clone() };
            // Where there are several, no filter reads the node's usage.
            engine::occupy(&mut node, &claim, self.sandbox.policy.pack_numa_cells);
            if self.request.group.is_some() {
                self.sandbox.members.push(Member::settled(instance, node.host.clone()));
            }
            nodes.push((node.uuid, Some(Node { io_ops: before.io_ops, ..node })));
        }
        self.sandbox.fleet.apply(FleetUpdate { nodes, trees, ..FleetUpdate::default() }, Instant::now());
    }
}
