//! Which single host, rack or zone the cloud could not lose.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use serde::Serialize;

use super::drain::{Shortage, movers_on};
use super::finder::{Choice, Finder};
use super::layout::Layout;
use super::rehome::Rehoming;
use super::{Move, Progress, Stuck};
use crate::engine::domains::FAILURE_DOMAIN;
use crate::fleet::NodeIndex;
use crate::model::{Fault, Name};

/// What is tried unless the operator says otherwise, as far as the cloud has more than one of each.
const USUAL_UNITS: [&str; 4] = ["host", "rack", FAILURE_DOMAIN, "zone"];
/// Searching for better ways gets this many moves for one failure, and for all together.
const BUDGET_EACH: usize = 100_000;
const BUDGET: usize = 300_000;
/// A failure with more instances gets a finder of its own, which can learn from its moves.
const LARGE_FAILURE: usize = 500;

#[derive(Debug, Default, Serialize)]
pub struct Failover {
    pub units: Vec<Unit>,
    /// Those that would strand instances, worst first.
    pub failures: Vec<Failure>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Unit {
    /// `host`, `zone`, or the key of a label or of aggregates' metadata.
    pub unit: String,
    pub tried: usize,
    pub cannot_be_lost: usize,
}

#[derive(Debug, Serialize)]
pub struct Failure {
    pub unit: String,
    pub name: Name,
    pub hosts: usize,
    pub instances: usize,
    pub stranded: Vec<Stuck>,
    /// Whether every way to strand fewer has been ruled out.
    pub is_proven: bool,
    /// The evacuations of the others.
    pub moves: Vec<Move>,
}

/// The hosts that would fail together.
pub struct Domain {
    pub name: Name,
    pub hosts: Vec<NodeIndex>,
}

pub fn domains(layout: &Layout, unit: &str) -> Vec<Domain> {
    let (fleet, mut by_name) = (&layout.fleet, BTreeMap::<&str, Vec<NodeIndex>>::new());
    for &id in &layout.by_name {
        let (node, membership) = (&fleet.host(id).node, fleet.membership(id));
        let name = match unit {
            "host" => Some(&*node.host),
            "zone" => membership.zone().or(Some(&layout.policy.default_availability_zone)),
            key => node.labels.get(key).map(|value| &**value).or_else(|| membership.values(key).next()),
        };
        name.into_iter().for_each(|name| by_name.entry(name).or_default().push(id));
    }
    by_name.into_iter().map(|(name, hosts)| Domain { name: name.into(), hosts }).collect()
}

pub fn named_domains(layout: &Layout, unit: &str) -> Result<Vec<Domain>, Fault> {
    let unknown = || format!("no host has a label or aggregate metadata {unit:?}; give host, zone or such a key");
    Some(domains(layout, unit)).filter(|domains| !domains.is_empty()).ok_or_else(|| Fault::invalid(unknown()))
}

/// Plays failures one after another, on the same layout.
pub struct Failures {
    order: Vec<NodeIndex>,
    finder: Finder,
    when_empty: Finder,
    lost: FixedBitSet,
    budget: usize,
}

impl Failures {
    pub fn new(layout: &mut Layout) -> Self {
        layout.names_hosts = false;
        let (order, lost) = (Finder::roomiest_first(layout), FixedBitSet::with_capacity(layout.on.len()));
        Self {
            finder: Finder::new(layout, order.clone()),
            when_empty: Finder::when_empty(layout, &|_| true),
            order,
            lost,
            budget: BUDGET,
        }
    }

    /// Leaves the evacuations in the layout, for the caller to take back. Gives the instances that are stranded, and
    /// whether that is proven.
    pub fn play(&mut self, layout: &mut Layout, domain: &Domain) -> (Vec<Stuck>, bool) {
        let (movers, left) = movers_on(layout, domain.hosts.iter().copied(), true);
        domain.hosts.iter().for_each(|&host| self.lost.insert(host as usize));
        let admits = &|host| !self.lost.contains(host as usize);
        let survivors = || self.order.iter().copied().filter(|&host| admits(host)).collect();
        let mut own = (movers.len() > LARGE_FAILURE).then(|| Finder::new(layout, survivors()));
        let mut own_when_empty = own.is_some().then(|| Finder::when_empty(layout, admits));
        let when_empty = own_when_empty.as_mut().unwrap_or(&mut self.when_empty);
        let (settles, given) = (own.is_some(), self.budget.min(BUDGET_EACH));
        let (finder, mut budget) = (own.as_mut().unwrap_or(&mut self.finder), given);
        let rehomed = Rehoming { finder, admits, choice: Choice::First, spares_soft_groups: false }.at_best(
            layout,
            movers,
            settles,
            &mut budget,
        );
        self.budget -= given - budget;

        let mut stranded: Vec<_> =
            left.into_iter().filter_map(|(id, why)| Some(Stuck::new(layout, id, why.err()?))).collect();
        let mut is_room_short = false;
        for mover in rehomed.stranded {
            let shortage = Shortage::of(layout, mover, admits, when_empty);
            is_room_short |= matches!(shortage, Shortage::Room)
                || layout.groups.policy(mover.id).is_some()
                    && layout.groups.homes(layout, mover.id).is_none()
                    && when_empty.has_candidate(layout, mover.id, admits);
            stranded.push(Stuck::new(layout, mover.id, shortage.words()));
        }
        domain.hosts.iter().for_each(|&host| self.lost.remove(host as usize));
        (stranded, rehomed.is_best || !is_room_short)
    }
}

pub fn failover(layout: &mut Layout, units: &[String], progress: Progress<'_>) -> Result<Failover, Fault> {
    let usual = USUAL_UNITS.iter().filter(|_| units.is_empty()).map(|unit| (*unit, domains(layout, unit)));
    let mut tried: Vec<_> = usual.filter(|(unit, domains)| domains.len() > 1 || *unit == "host").collect();
    for unit in units {
        tried.push((unit, named_domains(layout, unit)?));
    }
    let (mut all, mut failures) = (Failover::default(), Failures::new(layout));
    for (unit, domains) in tried {
        let before = all.failures.len();
        for (number, domain) in domains.iter().enumerate() {
            progress(&|| format!("losing each {unit}: {number} of {}", domains.len()));
            let (stranded, is_proven) = failures.play(layout, domain);
            if !stranded.is_empty() {
                let (moves, name) = (Move::all(layout), domain.name.clone());
                let (hosts, instances) = (domain.hosts.len(), moves.len() + stranded.len());
                all.failures.push(Failure { unit: unit.into(), name, hosts, instances, stranded, is_proven, moves });
            }
            layout.take_back(0);
        }
        all.failures[before..].sort_by_key(|failure| std::cmp::Reverse(failure.stranded.len()));
        all.units.push(Unit { unit: unit.into(), tried: domains.len(), cannot_be_lost: all.failures.len() - before });
    }
    Ok(all)
}
