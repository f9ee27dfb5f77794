//! A copy of the fleet with its instances, on which moves are made and taken back. The engine judges each one.

use std::cell::RefCell;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::demands::{Demand, Demands, Setting};
use super::groups::Groups;
use super::method::{Rules, method, suits_hypervisor};
use crate::engine::{self, DecisionInput, Inspection, Offer, Policy, resident};
use crate::fleet::{Fleet, NodeIndex, TreeHeadroom};
use crate::model::numa::GuestNuma;
use crate::model::{Census, Fault, Held, Instance, Member, Method, Request, Timestamp};
use crate::tools::emptied::emptied;

/// A position among the layout's instances.
pub type Id = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mover {
    pub id: Id,
    pub method: Method,
}

/// A move that the engine has accepted, as things stand.
#[derive(Clone, Debug)]
pub struct Landing {
    pub mover: Mover,
    pub to: NodeIndex,
    held: Held,
}

/// A move that has been made.
pub struct Step {
    pub mover: Mover,
    pub from: NodeIndex,
    pub to: NodeIndex,
    held_before: Held,
    /// What the layout had as the last arrival on that host.
    arrival_before: usize,
}

pub struct Layout {
    pub fleet: Fleet,
    /// The same hosts at the same positions.
    emptied: Fleet,
    pub policy: Policy,
    pub rules: Rules,
    pub now: Timestamp,
    /// In order of UUID, so that a plan does not depend on the order of reading.
    pub instances: Vec<Instance>,
    /// By instance.
    pub at: Vec<NodeIndex>,
    /// By host, sorted.
    pub on: Vec<Vec<Id>>,
    /// The hosts in order of name, and each one's position in that.
    pub by_name: Vec<NodeIndex>,
    pub name_rank: Vec<u32>,
    /// The hosts that a move may go to.
    pub open: FixedBitSet,
    pub demands: Demands,
    pub groups: Groups,
    pub steps: Vec<Step>,
    /// By host, how many steps there were just after the last one to it.
    last_arrival: Vec<usize>,
    /// Whether each move will name its host. Placement then offers no shared storage.
    pub names_hosts: bool,
    /// Whether any instance names others in a hint.
    pub has_hints: bool,
    /// The first failure of a plugin, or the like. The plan is of no use after one.
    pub fault: RefCell<Option<Fault>>,
}

/// The engine's rules, prepared for one instance.
pub struct Trial<'a, 'i> {
    layout: &'a Layout,
    fleet: &'a Fleet,
    mover: Mover,
    request: &'a Request,
    pub inspection: &'a Inspection<'i>,
}

impl Layout {
    pub fn new(
        fleet: Fleet,
        census: Census,
        policy: Policy,
        rules: Rules,
        adds_device_groups: bool,
        now: Timestamp,
    ) -> Self {
        let Census { mut instances, groups, .. } = census;
        instances.retain(|instance| fleet.id_of(instance.node).is_some());
        instances.sort_by_key(|instance| (instance.uuid, instance.node));
        let at: Vec<NodeIndex> = instances.iter().filter_map(|instance| fleet.id_of(instance.node)).collect();
        let mut on = vec![Vec::new(); fleet.hosts().len()];
        at.iter().enumerate().for_each(|(id, &host)| on[host as usize].push(id));
        let mut by_name: Vec<NodeIndex> = (0..on.len() as NodeIndex).collect();
        by_name.sort_by_key(|&id| (&fleet.host(id).node.host, &fleet.host(id).node.name));
        let mut name_rank = vec![0; on.len()];
        by_name.iter().zip(0..).for_each(|(&id, rank)| name_rank[id as usize] = rank);

        let mut open = FixedBitSet::with_capacity(on.len());
        for &id in &by_name {
            // A move names a host, and Nova's API takes that for its first node.
            let is_sole = || fleet.nodes_of(&fleet.host(id).node.host).nth(1).is_none();
            open.set(
                id as usize,
                fleet.is_in_service(id, now, policy.service_down_time) && (!rules.are_novas || is_sole()),
            );
        }
        let emptied = emptied(&fleet, &policy);
        let setting =
            Setting { fleet: &fleet, emptied: &emptied, policy: &policy, rules, open: &open, adds_device_groups };
        let (demands, groups) = (Demands::of(&instances, &at, &setting), Groups::new(groups, &instances, &fleet));
        let names_others =
            |request: &Request| ["same_host", "different_host"].iter().any(|it| request.hints.contains_key(*it));
        let has_hints = demands.kinds.iter().any(|kind| names_others(&kind.request.borrow()));
        let ((steps, fault), last_arrival) = (Default::default(), vec![0; on.len()]);
        Self {
            fleet,
            emptied,
            policy,
            rules,
            now,
            instances,
            at,
            on,
            by_name,
            name_rank,
            open,
            demands,
            groups,
            steps,
            last_arrival,
            names_hosts: true,
            has_hints,
            fault,
        }
    }

    pub fn hosts_in_use(&self) -> usize {
        self.fleet.hosts().iter().filter(|host| !host.instances.uuids.is_empty()).count()
    }

    pub fn is_down(&self, host: NodeIndex) -> bool {
        !self.fleet.is_up(host, self.now, self.policy.service_down_time)
    }

    /// An error says why the instance cannot be moved.
    pub fn mover(&self, id: Id, host_is_down: bool) -> Result<Mover, String> {
        let instance = &self.instances[id];
        let method = method(instance, &self.fleet.host(self.at[id]).node, host_is_down, self.rules, &self.policy)?;
        if self.names_hosts && !self.stays_in_tree(&instance.held, self.at[id]) {
            return Err("it uses a sharing provider, and Placement offers none to a move that names its host".into());
        }
        Ok(Mover { id, method })
    }

    pub fn demand(&self, id: Id) -> &Demand {
        &self.demands.demands[self.demands.kinds[self.demands.kind_of[id] as usize].demand]
    }

    pub fn suitable(&self, id: Id) -> &FixedBitSet {
        &self.demands.suitable[self.demand(id).suitable]
    }

    /// Sorts larger instances after smaller ones.
    pub fn size(&self, id: Id) -> (i64, i64, i64) {
        let flavor = &self.instances[id].request.flavor;
        (flavor.memory_mb, flavor.vcpus, flavor.root_gb)
    }

    /// What is allocated of a class on a host, and its capacity.
    pub fn usage(&self, host: NodeIndex, class: &str) -> (i64, i64) {
        self.fleet.tree_of(host).map_or((0, 0), |tree| tree.usage(class))
    }

    pub fn free_memory(&self, host: NodeIndex) -> u32 {
        let tree = self.fleet.summaries()[host as usize].tree;
        tree.and_then(|tree| self.fleet.providers().index().rooms("MEMORY_MB").get(tree as usize))
            .map_or(0, |it| it.in_all)
    }

    /// A quick test that rules out most hosts without room for the instance, and none with.
    pub fn may_have_room(&self, id: Id) -> impl Fn(NodeIndex) -> bool {
        let index = self.fleet.providers().index();
        let columns = self.demand(id).amounts.iter().map(|(class, amount)| (index.rooms(class), *amount));
        let columns: SmallVec<[(&[TreeHeadroom], u32); 4]> = columns.collect();
        let summaries = self.fleet.summaries();
        move |host| {
            let tree = summaries[host as usize].tree.map_or(usize::MAX, |tree| tree as usize);
            columns.iter().all(|(rooms, amount)| rooms.get(tree).is_some_and(|room| room.in_all >= *amount))
        }
    }

    /// The request that the scheduler would be sent, and where its server group's members are.
    pub fn request(&self, id: Id) -> (Request, Vec<Member>) {
        let request = &self.demands.kinds[self.demands.kind_of[id] as usize].request;
        let members = self.fill_in(id, &mut request.borrow_mut());
        (request.borrow().clone(), members)
    }

    fn fill_in(&self, id: Id, request: &mut Request) -> Vec<Member> {
        let instance = &self.instances[id];
        request.instance_uuid = Some(instance.uuid);
        request.instance_uuids.iter_mut().flatten().for_each(|uuid| *uuid = instance.uuid);
        request.group.iter_mut().for_each(|group| group.uuid = instance.group);
        let mut members = self.groups.members(self, id);
        // In Nova an instance holds its group to its own host. The ledger lets a lone member go.
        members.retain(|member| self.rules.are_novas || member.instance != instance.uuid);
        members
    }

    /// `None` if no host could take the instance. With `when_empty`, the hosts are judged without their instances.
    pub fn trial<T>(
        &self,
        mover: Mover,
        when_empty: bool,
        look: impl FnOnce(&Trial<'_, '_>) -> Option<T>,
    ) -> Option<T> {
        let kind = &self.demands.kinds[self.demands.kind_of[mover.id] as usize];
        let (members, fleet) = (
            self.fill_in(mover.id, &mut kind.request.borrow_mut()),
            if when_empty { &self.emptied } else { &self.fleet },
        );
        let request = &*kind.request.borrow();
        let input = DecisionInput::new(request, &self.policy, Some(kind.queries.as_ref().ok()?), None, self.now);
        let look = |inspection: &Inspection| Ok(look(&Trial { layout: self, fleet, mover, request, inspection }));
        self.unless_fault(engine::inspect(fleet, &DecisionInput { members: &members, ..input }, look))?
    }

    pub fn landing(&self, mover: Mover, to: NodeIndex) -> Option<Landing> {
        self.trial(mover, false, |trial| trial.land(to).ok())
    }

    /// A rule that refuses a request outright only means that it has no host.
    pub fn unless_fault<T>(&self, result: Result<T, Fault>) -> Option<T> {
        if let Err(fault @ Fault::Internal(_)) = &result {
            self.fault.borrow_mut().get_or_insert_with(|| fault.clone());
        }
        result.ok()
    }

    pub fn make(&mut self, Landing { mover, to, held }: Landing) {
        let from = self.at[mover.id];
        let held_before = self.put(mover.id, to, held);
        let arrival_before = std::mem::replace(&mut self.last_arrival[to as usize], self.steps.len() + 1);
        self.steps.push(Step { mover, from, to, held_before, arrival_before });
    }

    /// Whether a step from the one at this position on has gone to the host.
    pub fn has_arrival_since(&self, host: NodeIndex, position: usize) -> bool {
        self.last_arrival[host as usize] > position
    }

    /// Takes back all but the first `kept` steps. They can be made again as they are, in the order given.
    pub fn take_back(&mut self, kept: usize) -> Vec<Landing> {
        let mut undone = Vec::new();
        for Step { mover, from, to, held_before, arrival_before } in self.steps.split_off(kept).into_iter().rev() {
            self.last_arrival[to as usize] = arrival_before;
            undone.push(Landing { mover, to, held: self.put(mover.id, from, held_before) });
        }
        undone.reverse();
        undone
    }

    pub fn make_all(&mut self, landings: Vec<Landing>) {
        landings.into_iter().for_each(|landing| self.make(landing));
    }

    /// Returns what the instance held before.
    fn put(&mut self, id: Id, to: NodeIndex, held: Held) -> Held {
        let (instance, from) = (&mut self.instances[id], std::mem::replace(&mut self.at[id], to));
        resident::leave(&mut self.fleet, from, instance.uuid, &instance.request.flavor, &instance.held);
        resident::arrive(&mut self.fleet, to, instance.uuid, &instance.request.flavor, &held);
        instance.node = self.fleet.host(to).node.uuid;
        self.on[from as usize].retain(|other| *other != id);
        let arrivals = &mut self.on[to as usize];
        arrivals.insert(arrivals.partition_point(|other| *other < id), id);
        std::mem::replace(&mut instance.held, held)
    }

    fn stays_in_tree(&self, held: &Held, host: NodeIndex) -> bool {
        let (providers, tree) = (self.fleet.providers(), self.fleet.summaries()[host as usize].tree);
        providers.index().sharing_aggregates().len() == 0
            || held.by_provider.keys().all(|it| providers.tree_of(*it) == tree)
    }
}

impl Trial<'_, '_> {
    /// An error tells whether the host would refuse every instance of this kind, until it changes.
    pub fn land(&self, to: NodeIndex) -> Result<Landing, bool> {
        let Self { layout, fleet, mover, request, inspection } = *self;
        let (from, node) = (layout.at[mover.id], &fleet.host(to).node);
        let source = &fleet.host(from).node;
        let is_live = mover.method == Method::Live;
        if source.host == node.host || is_live && !suits_hypervisor(source, node, layout.rules) {
            return Err(false);
        }
        let allocation = match layout.unless_fault(inspection.offer(to)) {
            Some(Offer::Takes(allocation)) => allocation,
            Some(Offer::Refuses) => return Err(true),
            Some(Offer::RefusesForNow) | None => return Err(false),
        };
        let held = resident::fit(node, request, allocation, layout.policy.pack_numa_cells).ok_or(true)?;
        // A guest that runs cannot change the size of its pages.
        let pages = |numa: &Option<GuestNuma>| Some(numa.as_ref()?.cells.first()?.page_size);
        let changes_pages =
            pages(&layout.instances[mover.id].held.numa).is_some_and(|now| Some(now) != pages(&held.numa));
        match is_live && changes_pages || layout.names_hosts && !layout.stays_in_tree(&held, to) {
            true => Err(false),
            false => Ok(Landing { mover, to, held }),
        }
    }
}
