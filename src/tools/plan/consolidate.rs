//! Empties as many hosts as it can, those with the fewest instances first.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::Progress;
use super::finder::{Choice, Finder};
use super::groups::{mend, movable};
use super::layout::{Landing, Layout, Mover};
use super::rehome::{Rehoming, largest_first, until_done};
use crate::fleet::NodeIndex;
use crate::model::{Name, Resources};

/// Up to this many instances, all hosts that could go are also emptied together, which packs more tightly.
const TOGETHER_UP_TO: usize = 4000;
const MOST_ATTEMPTS: usize = 8;

pub fn consolidate(layout: &mut Layout, most_moves: usize, progress: Progress<'_>) {
    until_done(layout, |layout| {
        mend(layout, |layout| keep_first(layout, true), most_moves);
        round(layout, most_moves, progress);
    });
}

fn round(layout: &mut Layout, most_moves: usize, progress: Progress<'_>) {
    let (before, mut order) = (layout.steps.len(), keep_first(layout, false));
    one_by_one(layout, &order, most_moves, progress);
    if layout.instances.len() > TOGETHER_UP_TO {
        return;
    }
    let score = |layout: &Layout| (layout.hosts_in_use(), layout.steps.len());
    let mut best = (score(layout), layout.take_back(before));
    for keeps_largest in [false, true] {
        if keeps_largest {
            let by_instances = order.clone();
            order.sort_by_cached_key(|&host| {
                (movers(layout, host).is_some(), Reverse(layout.usage(host, "MEMORY_MB").1))
            });
            if order == by_instances {
                break;
            }
        }
        if let Some(landings) = together(layout, &order, most_moves) {
            layout.make_all(landings);
            one_by_one(layout, &order, most_moves, progress);
            let found = (score(layout), layout.take_back(before));
            best = if found.0 < best.0 { found } else { best };
        }
    }
    layout.make_all(best.1);
}

/// The hosts in the order in which they are worth keeping.
fn keep_first(layout: &Layout, with_empty: bool) -> Vec<NodeIndex> {
    let mut order = layout.by_name.clone();
    order.retain(|&host| with_empty || !layout.on[host as usize].is_empty());
    order.sort_by_cached_key(|&host| {
        let (count, is_open) = (layout.on[host as usize].len(), layout.open.contains(host as usize));
        (movers(layout, host).is_some(), !is_open, Reverse(count), Reverse(layout.usage(host, "MEMORY_MB").0))
    });
    order
}

/// A host's instances, largest first, if they can all leave.
fn movers(layout: &Layout, host: NodeIndex) -> Option<Vec<Mover>> {
    let is_free = |&id: &usize| movable(layout, id).filter(|_| layout.groups.homes(layout, id).is_none());
    let mut movers: Vec<Mover> = layout.on[host as usize].iter().map(is_free).collect::<Option<_>>()?;
    largest_first(layout, &mut movers);
    layout.fleet.host(host).instances.arriving.is_empty().then_some(movers)
}

/// Empties each host from the end of the order into those before it. One that has been given an instance stays.
fn one_by_one(layout: &mut Layout, order: &[NodeIndex], most_moves: usize, progress: Progress<'_>) {
    let (began, finder) = (layout.steps.len(), &mut Finder::new(layout, order.to_vec()));
    let mut closed = FixedBitSet::with_capacity(layout.on.len());
    closed.extend(order.iter().map(|&host| host as usize).filter(|&host| layout.on[host].is_empty()));
    for &host in order.iter().rev() {
        let (before, count) = (layout.steps.len(), layout.on[host as usize].len());
        if count == 0 || before + count > most_moves || layout.has_arrival_since(host, began) {
            continue;
        }
        let Some(movers) = movers(layout, host) else { continue };
        closed.insert(host as usize);
        let admits = &|other| !closed.contains(other as usize);
        let mut rehoming = Rehoming { finder, admits, choice: Choice::First, spares_soft_groups: true };
        if movers.into_iter().all(|mover| rehoming.place(layout, mover)) {
            finder.settled = layout.steps.len();
            progress(&|| format!("consolidating: {} moves", layout.steps.len()));
        } else {
            layout.take_back(before);
            closed.remove(host as usize);
        }
    }
}

/// Moves that empty as many hosts at once as the others' capacity allows, or nearly as many.
fn together(layout: &mut Layout, order: &[NodeIndex], most_moves: usize) -> Option<Vec<Landing>> {
    let mut going = within_capacity(layout, order, most_moves);
    for _ in 0..MOST_ATTEMPTS {
        let stranded_on = match attempt(layout, order, &going) {
            Ok(landings) => return Some(landings),
            Err(hosts) => hosts,
        };
        // Keeping the host with the most instances saves the most moves, but its room may be of no use to the stranded.
        if let Ok(landings) = attempt(layout, order, &going[..going.len() - 1]) {
            return Some(landings);
        }
        going.remove(going.iter().rposition(|host| stranded_on.contains(host))?);
    }
    None
}

fn within_capacity(layout: &Layout, order: &[NodeIndex], most_moves: usize) -> Vec<NodeIndex> {
    let inventories =
        |host| layout.fleet.tree_of(host).into_iter().flat_map(|tree| &tree.providers).flat_map(|it| &it.inventories);
    let capacities = |host: NodeIndex| {
        inventories(host).filter(move |_| layout.open.contains(host as usize)).map(|it| (&it.class, it.capacity()))
    };
    let mut spare = Resources::new();
    let change = |spare: &mut Resources, class: &Name, amount: i64| *spare.entry(class.clone()).or_default() += amount;
    for &host in order {
        capacities(host).for_each(|(class, capacity)| change(&mut spare, class, capacity));
        let stays_apart = !layout.open.contains(host as usize) && movers(layout, host).is_none();
        inventories(host).filter(|_| !stays_apart).for_each(|it| change(&mut spare, &it.class, -it.used));
    }
    let (mut going, mut moves) = (Vec::new(), layout.steps.len());
    for &host in order.iter().rev() {
        let (mut after, count) = (spare.clone(), layout.on[host as usize].len());
        capacities(host).for_each(|(class, capacity)| change(&mut after, class, -capacity));
        let fits = capacities(host).all(|(class, _)| after[class] >= 0);
        if fits && moves + count <= most_moves && movers(layout, host).is_some() {
            (spare, moves) = (after, moves + count);
            going.push(host);
        }
    }
    going
}

/// Leaves the layout as it was. An error has the hosts of the instances that found no other.
fn attempt(layout: &mut Layout, order: &[NodeIndex], going: &[NodeIndex]) -> Result<Vec<Landing>, Vec<NodeIndex>> {
    let mut all: Vec<Mover> = going.iter().filter_map(|&host| movers(layout, host)).flatten().collect();
    largest_first(layout, &mut all);
    let (before, mut stranded) = (layout.steps.len(), Vec::new());
    let kept: Vec<NodeIndex> = order.iter().copied().filter(|host| !going.contains(host)).collect();
    for choosiest_first in [false, true] {
        if choosiest_first {
            all.sort_by_cached_key(|it| {
                (
                    Reverse(layout.size(it.id).0),
                    layout.suitable(it.id).count_ones(..),
                    layout.groups.policy(it.id).is_none(),
                )
            });
        }
        let finder = &mut Finder::new(layout, kept.clone());
        stranded = Rehoming { finder, admits: &|_| true, choice: Choice::Tightest, spares_soft_groups: true }.in_turn(
            layout,
            all.clone(),
            true,
        );
        let landings = layout.take_back(before);
        if stranded.is_empty() {
            return Ok(landings);
        }
    }
    Err(stranded.iter().map(|mover| layout.at[mover.id]).collect())
}
