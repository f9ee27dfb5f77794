//! Empties chosen hosts, and says what would help the instances that cannot leave.

use fixedbitset::FixedBitSet;

use super::finder::{Choice, Finder};
use super::layout::{Id, Layout, Mover};
use super::rehome::Rehoming;
use super::{Stuck, title};
use crate::fleet::NodeIndex;
use crate::model::{FleetUpdate, GroupRule};
use crate::scheduler::sandbox::Sandbox;
use crate::tools::explain;

/// How many hosts are weighed, for all instances together. A larger drain ranks only the roomiest for each.
const WEIGHINGS: usize = 4_000_000;
const FEWEST_WEIGHED: usize = 16;
const SEARCH_BUDGET: usize = 400_000;
/// Advice takes dozens of decisions, so only the first instances get any.
const MOST_ADVISED: usize = 12;
const HOSTS_TO_CLEAR: usize = 8;
const MOST_CLEARED: usize = 4;

/// An instance that stays, with the reason why it cannot be moved at all, or else how it would be.
pub type Left = (Id, Result<Mover, String>);

pub struct Drained {
    pub left: Vec<Left>,
    pub is_best: bool,
}

/// With `as_dead`, even the hosts that are up are evacuated.
pub fn drain(layout: &mut Layout, hosts: &FixedBitSet, as_dead: bool) -> Drained {
    let (movers, mut left) = movers_on(layout, hosts.ones().map(|host| host as NodeIndex), as_dead);
    let choice = Choice::Ranked((WEIGHINGS / movers.len().max(1)).max(FEWEST_WEIGHED));
    let admits = &|host| !hosts.contains(host as usize);
    let finder =
        &mut Finder::new(layout, Finder::roomiest_first(layout).into_iter().filter(|&host| admits(host)).collect());
    let rehomed = Rehoming { finder, admits, choice, spares_soft_groups: false }
        .at_best(layout, movers, true, &mut { SEARCH_BUDGET });
    left.extend(rehomed.stranded.into_iter().map(|mover| (mover.id, Ok(mover))));
    Drained { left, is_best: rehomed.is_best }
}

/// Those that can be moved, and the others with the reason.
pub fn movers_on(layout: &Layout, hosts: impl Iterator<Item = NodeIndex>, as_dead: bool) -> (Vec<Mover>, Vec<Left>) {
    let (mut movers, mut left) = (Vec::new(), Vec::new());
    for host in hosts {
        let is_down = as_dead || layout.is_down(host);
        for &id in &layout.on[host as usize] {
            match layout.mover(id, is_down) {
                Ok(mover) => movers.push(mover),
                obstacle => left.push((id, obstacle)),
            }
        }
    }
    (movers, left)
}

/// Why an instance found no host, as far as can be told without a decision of its own.
pub enum Shortage {
    /// Some other host would take it if that were empty.
    Room,
    Other(String),
}

impl Shortage {
    /// `when_empty` is from [`Finder::when_empty`].
    pub fn of(layout: &Layout, mover: Mover, admits: &dyn Fn(NodeIndex) -> bool, when_empty: &mut Finder) -> Self {
        if !when_empty.landings(layout, mover, admits, 1).is_empty() {
            return Self::Room;
        }
        let request = &layout.instances[mover.id].request;
        let has_suitable = when_empty.has_candidate(layout, mover.id, admits);
        Self::Other(match (layout.groups.policy(mover.id), &request.availability_zone) {
            _ if layout.groups.homes(layout, mover.id).is_some() => "its affinity group holds it to its host".into(),
            (Some(GroupRule::AntiAffinity { .. }), _) if has_suitable => {
                "its anti-affinity group, or a filter, rules out every other host".into()
            }
            (_, Some(zone)) if !has_suitable => {
                format!("no other host in its zone, {zone}, is in service and suits it")
            }
            _ => "no other host that is in service suits it".into(),
        })
    }

    pub fn words(self) -> String {
        match self {
            Self::Room => "no host that suits it has room".into(),
            Self::Other(why) => why,
        }
    }
}

/// The reasons and the advice are for the cloud as the plan leaves it.
pub fn account_for(layout: &mut Layout, hosts: &FixedBitSet, left: Vec<Left>) -> Vec<Stuck> {
    let admits = &|host| !hosts.contains(host as usize);
    let (mut when_empty, mut sandbox, mut advised) = (Finder::when_empty(layout, admits), None, 0);
    let mut account = |(id, mover): Left| {
        let mover = match mover {
            Ok(mover) => mover,
            Err(why) => return Stuck::new(layout, id, why),
        };
        let shortage = Shortage::of(layout, mover, admits, &mut when_empty);
        let lacks_room = matches!(shortage, Shortage::Room);
        let mut stuck = Stuck::new(layout, id, shortage.words());
        if layout.groups.homes(layout, id).is_some() && !lacks_room {
            stuck.remedies.push(String::from(match layout.rules.are_novas {
                true => "move the group's members past the scheduler, or delete the group",
                false => "release the group's members, and ask for them again",
            }));
        } else if advised < MOST_ADVISED {
            advised += 1;
            stuck.remedies.extend(lacks_room.then(|| clear_a_host(layout, mover, admits, &mut when_empty)).flatten());
            let (request, members) = layout.request(id);
            let sandbox: &mut Sandbox = sandbox.get_or_insert_with(|| without(layout, hosts));
            sandbox.members = members;
            match explain::advice(sandbox, &request) {
                Some((cause, remedies)) => {
                    cause.iter().for_each(|cause| stuck.why += &format!(" ({cause})"));
                    stuck.remedies.extend(remedies);
                }
                None => {
                    stuck.why =
                        "the hosts that the scheduler offers have an older hypervisor, other pages or no devices for it"
                            .into()
                }
            }
        }
        stuck
    };
    left.into_iter().map(&mut account).collect()
}

fn without(layout: &Layout, hosts: &FixedBitSet) -> Sandbox {
    let nodes = hosts.ones().map(|host| (layout.fleet.host(host as NodeIndex).node.uuid, None)).collect();
    let mut fleet = layout.fleet.clone();
    fleet.apply(FleetUpdate { nodes, ..FleetUpdate::default() }, std::time::Instant::now());
    Sandbox::new(fleet, &layout.policy, layout.now)
}

/// Looks for a few other instances whose moving away would let a host take this one.
fn clear_a_host(
    layout: &mut Layout,
    mover: Mover,
    admits: &dyn Fn(NodeIndex) -> bool,
    when_empty: &mut Finder,
) -> Option<String> {
    let mut hosts: Vec<_> =
        when_empty.landings(layout, mover, admits, usize::MAX).into_iter().map(|it| it.to).collect();
    hosts.sort_by_key(|&host| std::cmp::Reverse(layout.free_memory(host)));
    let (before, finder) = (layout.steps.len(), &mut Finder::new(layout, Finder::roomiest_first(layout)));
    for host in hosts.into_iter().take(HOSTS_TO_CLEAR) {
        let (mut residents, _) = movers_on(layout, [host].into_iter(), false);
        residents.sort_by_key(|resident| layout.size(resident.id));
        let admits = &|other| other != host && admits(other);
        let mut rehoming = Rehoming { finder, admits, choice: Choice::First, spares_soft_groups: true };
        let singles = residents.iter().map(|resident| vec![*resident]);
        for tried in singles.chain([residents.iter().rev().copied().collect()]) {
            let mut enough = |resident| {
                layout.steps.len() - before < MOST_CLEARED
                    && rehoming.place(layout, resident)
                    && layout.landing(mover, host).is_some()
            };
            let is_cleared = tried.into_iter().any(&mut enough);
            let (name, moves) = (|host| &layout.fleet.host(host).node.host, &layout.steps[before..]);
            let moves: Vec<_> = moves
                .iter()
                .map(|it| format!("{} to {}", title(&layout.instances[it.mover.id]), name(it.to)))
                .collect();
            let advice = is_cleared.then(|| format!("move {} (then {} takes it)", moves.join(", and "), name(host)));
            layout.take_back(before);
            if advice.is_some() {
                return advice;
            }
        }
    }
    None
}
