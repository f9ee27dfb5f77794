//! Plans moves. Each is judged by the engine, on a copy of the fleet in which the earlier ones have been made.

pub mod apply;
mod balance;
mod consolidate;
mod demands;
mod drain;
mod failover;
mod finder;
mod groups;
mod layout;
mod method;
mod rehome;
mod report;
mod selection;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

pub use self::failover::{Failover, Failure};
pub(super) use self::failover::{Failures, named_domains};
pub(super) use self::layout::Layout;
use self::method::Rules;
use self::report::{Figures, title};
pub use self::report::{HostChange, Load, Move, Plan, Stuck, Summary};
pub use self::selection::HostSelection;
use super::some_of;
use crate::backend::Backend;
use crate::blocking;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::suggest::unknown;
use crate::model::{Fault, Method, Name, counted};
use crate::scheduler::Scheduler;
use crate::scheduler::sandbox::Sandbox;

pub const MEMORY: &str = "MEMORY_MB";
pub const TOLERANCE: f64 = 0.1;

/// Hears what is being done. The text is made only if it is wanted.
pub type Progress<'a> = &'a (dyn Fn(&dyn Fn() -> String) + Sync);

#[derive(Clone, Debug)]
pub enum Goal {
    /// With `as_dead`, even hosts that are up are evacuated.
    Drain {
        hosts: HostSelection,
        as_dead: bool,
    },
    /// Moves are between hosts whose shares of the class differ by more than `tolerance`.
    Balance {
        class: String,
        tolerance: f64,
        most_moves: usize,
    },
    Consolidate {
        most_moves: usize,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether a running instance that cannot move live may be restarted on another host.
    pub allows_cold: bool,
    pub allows_older_hypervisors: bool,
    pub is_to_be_applied: bool,
}

/// A cloud to plan for. The scheduler's fleet must have the providers.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub backend: &'a Backend,
    pub scheduler: &'a Arc<Scheduler>,
    pub options: Options,
    pub progress: Progress<'a>,
}

impl Planner<'_> {
    pub async fn plan(&self, goal: &Goal) -> Result<Plan, Fault> {
        let fleet = self.scheduler.snapshot().await;
        let notes = unread_cells(&fleet);
        let mut plan = match goal {
            Goal::Drain { hosts, as_dead } => self.drain(fleet, hosts, *as_dead).await?,
            Goal::Balance { class, tolerance, most_moves } => {
                check_class(&fleet, class)?;
                let work =
                    |layout: &mut Layout| balance::balance(layout, class, *tolerance, *most_moves, self.progress);
                self.with_layout(fleet, None, |layout| Ok(rearranged(layout, class, *most_moves, work))).await?
            }
            Goal::Consolidate { most_moves } => {
                let work = |layout: &mut Layout| consolidate::consolidate(layout, *most_moves, self.progress);
                self.with_layout(fleet, None, |layout| Ok(rearranged(layout, MEMORY, *most_moves, work))).await?
            }
        };
        plan.notes.extend(notes);
        Ok(plan)
    }

    /// Tries the loss of each host, rack and zone, or of each of these units.
    pub async fn failover(&self, units: &[String]) -> Result<Failover, Fault> {
        let fleet = self.scheduler.snapshot().await;
        let notes = unread_cells(&fleet);
        let failover = self.with_layout(fleet, None, |layout| failover::failover(layout, units, self.progress)).await?;
        Ok(Failover { notes, ..failover })
    }

    /// Reads the instances of these hosts, or of all, and gives `work` a layout of them.
    pub(super) async fn with_layout<T>(
        &self,
        fleet: Fleet,
        hosts: Option<&[Name]>,
        work: impl FnOnce(&mut Layout) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let report = |done, all| (self.progress)(&|| format!("reading instances: {done} of {all}"));
        let census = self.backend.census(&fleet, hosts, &report).await?;
        (self.progress)(&|| "planning".into());
        let Sandbox { fleet, policy, now, .. } =
            Sandbox::new(fleet, &self.scheduler.whole_policy(), self.scheduler.clock().date());
        let rules = Rules {
            are_novas: self.backend.follows_nova(),
            release: fleet.versions().release,
            allows_cold: self.options.allows_cold,
            allows_older_hypervisors: self.options.allows_older_hypervisors,
            must_be_applied: self.options.is_to_be_applied,
        };
        let adds_device_groups = policy.pci_in_placement && !self.backend.catalog().has_devices_without_providers;
        blocking::if_slow(true, || {
            let mut layout = Layout::new(fleet, census, policy, rules, adds_device_groups, now);
            let result = work(&mut layout);
            layout.fault.take().map_or(result, Err)
        })
    }

    /// The other hosts' instances are read only if some must move to make room.
    async fn drain(&self, fleet: Fleet, selection: &HostSelection, as_dead: bool) -> Result<Plan, Fault> {
        let hosts = selection.among(&fleet, &self.scheduler.policy().default_availability_zone)?;
        let mut names: Vec<Name> = hosts.ones().map(|id| fleet.host(id as NodeIndex).node.host.clone()).collect();
        names.sort();
        names.dedup();
        let work = |layout: &mut Layout| Ok(drained(layout, &hosts, as_dead, false));
        match self.with_layout(fleet.clone(), Some(&names), work).await? {
            Some(plan) => Ok(plan),
            None => {
                self.with_layout(fleet, None, |layout| Ok(drained(layout, &hosts, as_dead, true).unwrap_or_default()))
                    .await
            }
        }
    }
}

/// `None` if an instance finds no host, and the layout lacks the instances that could make room for it.
fn drained(layout: &mut Layout, hosts: &FixedBitSet, as_dead: bool, has_all: bool) -> Option<Plan> {
    let before = Figures::of(layout, MEMORY);
    let drain::Drained { left, is_best } = drain::drain(layout, hosts, as_dead);
    if !has_all && left.iter().any(|(id, mover)| mover.is_ok() && layout.groups.homes(layout, *id).is_none()) {
        return None;
    }
    let mut plan = Plan { stuck: drain::account_for(layout, hosts, left), ..before.into_plan(layout, MEMORY) };
    let named = |pick: &dyn Fn(NodeIndex) -> bool| {
        let picked = layout.by_name.iter().filter(|&&id| hosts.contains(id as usize) && pick(id));
        Some(Vec::from_iter(picked.map(|&id| &layout.fleet.host(id).node.host)))
            .filter(|it| !it.is_empty())
            .map(|it| some_of(&it))
    };
    if let Some(hosts) = named(&|id| !as_dead && layout.open.contains(id as usize)) {
        let how = if layout.rules.are_novas {
            "openstack compute service set --disable HOST nova-compute"
        } else {
            "novasched cordon HOST"
        };
        plan.notes.push(format!("New instances can still be placed on {hosts}. Stop that first, with `{how}`."));
    }
    if let Some(hosts) = named(&|id| !layout.fleet.host(id).instances.arriving.is_empty()) {
        plan.notes.push(format!("Instances are on their way to {hosts}. Plan again once they are there."));
    }
    if plan.moves.iter().any(|it| it.method == Method::Evacuate) {
        plan.notes
            .push("An evacuation builds the instance anew. Make sure first that its old host is switched off.".into());
    }
    if !is_best {
        plan.notes.push(
            "There are too many ways to place these instances to try them all, so another may leave fewer behind."
                .into(),
        );
    }
    Some(plan)
}

fn rearranged(layout: &mut Layout, class: &str, most_moves: usize, work: impl FnOnce(&mut Layout)) -> Plan {
    let before = Figures::of(layout, class);
    work(layout);
    let mut plan = before.into_plan(layout, class);
    if plan.moves.len() >= most_moves {
        plan.notes.push(format!("It stops at {}. A second run may find more.", counted(most_moves, "move")));
    }
    if !plan.after.broken_groups.is_empty() {
        plan.notes.push(format!("These server groups stay broken: {}.", some_of(&plan.after.broken_groups)));
    }
    let mut obstacles = (0..layout.instances.len()).filter_map(|id| Some((id, layout.mover(id, false).err()?)));
    if let Some((id, why)) = obstacles.next() {
        let (count, example) = (counted(obstacles.count() + 1, "instance"), title(&layout.instances[id]));
        plan.notes.push(format!("{count} cannot be moved, such as {example}: {why}."));
    }
    plan
}

fn check_class(fleet: &Fleet, class: &str) -> Result<(), Fault> {
    if !fleet.providers().index().rooms(class).is_empty() || fleet.hosts().is_empty() {
        return Ok(());
    }
    let inventories = fleet.providers().trees().flat_map(|tree| &tree.providers).flat_map(|it| &it.inventories);
    let classes: std::collections::BTreeSet<&str> = inventories.map(|inventory| &*inventory.class).collect();
    Err(Fault::invalid(unknown("resource class", class, classes)))
}

fn unread_cells(fleet: &Fleet) -> Vec<String> {
    let silent = fleet.cells().iter().filter(|cell| !cell.reachable);
    silent
        .map(|cell| format!("The database of cell {} does not answer, so its hosts are left out.", cell.name))
        .collect()
}
