//! The room on all hosts for all flavors. It is only a cache of the fleet, and is brought up to date before each use.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;

use super::room::{Classes, Demand, Room};
use crate::engine::candidates::Search;
use crate::engine::filters::{self, FilterRule};
use crate::engine::{GroupView, RuleContext, query, resident};
use crate::fleet::{Fleet, Membership, NodeIndex};
use crate::model::{Allocation, CandidateQuery, FlavorUse, Name, Node, Provider, Request, Tree};

/// The most losses that are remembered, counting one for each flavor. They take four bytes each.
const MOST_REMEMBERED: usize = 12 << 20;

pub type KindId = usize;

#[derive(Default)]
pub struct Survey {
    classes: Classes,
    /// By number, which is the order in which they were first met.
    pub demands: Vec<Demand>,
    numbers: HashMap<u64, usize>,
    /// By flavor, the room on all hosts that are in service.
    pub totals: Vec<f64>,
    hosts: Vec<Seen>,
    /// By host. Apart from the rest of `Seen`, since every decision reads all of it.
    pub kind_of: Vec<u32>,
    pub kinds: Vec<Kind>,
    ids: HashMap<Room, KindId>,
    unused: Vec<KindId>,
    /// The aggregates' classes, as of the last update.
    memberships: Vec<Membership>,
    unsuited: HashMap<(u32, Vec<Name>), Arc<FixedBitSet>>,
    remembered: usize,
}

/// A host as it was last looked at. Keeping its parts makes the fleet put new ones in their place when they change.
struct Seen {
    node: Arc<Node>,
    tree: Option<Arc<Tree>>,
    class: u32,
    is_in_service: bool,
}

/// The hosts that have the same room.
pub struct Kind {
    room: Room,
    hosts: usize,
    pub emptiness: f64,
    /// By flavor.
    counts: Vec<f32>,
    /// By the flavor that is placed, what each flavor's count falls by.
    losses: Vec<Option<Box<[f32]>>>,
}

impl Survey {
    /// Returns the number of the request's flavor. `None` if no flavor could have such a request.
    pub fn update(&mut self, context: RuleContext<'_>, rules: &[Arc<dyn FilterRule>]) -> Option<usize> {
        let (fleet, key) = (context.fleet, context.request.flavor_key());
        let is_known = |key| self.numbers.contains_key(&key);
        let has_new = !is_known(key) || !fleet.flavors().iter().all(|it| is_known(it.key));
        let classes = fleet.aggregates().classes();
        let is_same = |(old, new): (&Membership, &Membership)| {
            old.aggregates.iter().map(Arc::as_ptr).eq(new.aggregates.iter().map(Arc::as_ptr))
        };
        if has_new && self.demands.len() >= 2 * FlavorUse::MOST
            || self.hosts.len() > fleet.hosts().len()
            || !self.memberships.iter().zip(classes).all(is_same)
        {
            *self = Self::default();
            return self.update(context, rules);
        }
        self.memberships.extend(classes.iter().skip(self.memberships.len()).cloned());
        if has_new {
            fleet.flavors().iter().for_each(|it| self.add_flavor(it.key, || it.request.clone(), context, rules));
            self.add_flavor(key, || Arc::new(context.request.of_flavor()), context, rules);
        }
        let (now_ms, down_time_ms) = (context.now.timestamp_millis(), context.shared.service_down_time.as_millis());
        for (id, (host, summary)) in fleet.hosts().iter().zip(fleet.summaries()).enumerate() {
            let tree = summary.tree.and_then(|tree| fleet.providers().shared_tree(tree));
            let is_in_service = summary.enabled & summary.is_up(now_ms, down_time_ms as u64);
            let is_unchanged = self.hosts.get(id).is_some_and(|seen| {
                Arc::ptr_eq(&seen.node, &host.node)
                    & (seen.tree.as_ref().map(Arc::as_ptr) == tree.map(Arc::as_ptr))
                    & (seen.class == summary.class)
                    & (seen.is_in_service == is_in_service)
            });
            if !is_unchanged {
                let seen = Seen { node: host.node.clone(), tree: tree.cloned(), class: summary.class, is_in_service };
                self.look_at(id, seen, context, rules);
            }
        }
        self.number(key).filter(|number| !self.demands[*number].query.groups.is_empty())
    }

    pub fn number(&self, key: u64) -> Option<usize> {
        self.numbers.get(&key).copied()
    }

    fn add_flavor(
        &mut self,
        key: u64,
        request: impl FnOnce() -> Arc<Request>,
        context: RuleContext<'_>,
        rules: &[Arc<dyn FilterRule>],
    ) {
        if self.numbers.contains_key(&key) {
            return;
        }
        let (request, number) = (request(), self.demands.len());
        let query = query::of_flavor(&request).unwrap_or_default();
        self.numbers.insert(key, number);
        self.demands.push(Demand::new(request, query, &mut self.classes));
        self.totals.push(0.0);
        self.remembered = 0;
        let demand = &self.demands[number];
        if is_choosy(demand, context, rules) {
            // Hosts of one kind may differ for this flavor, so all are looked at again.
            (self.hosts, self.kind_of, self.kinds, self.ids, self.unused, self.unsuited) = Default::default();
            self.totals.fill(0.0);
            return;
        }
        for kind in &mut self.kinds {
            kind.counts.push(kind.room.count(number, demand));
            kind.losses.clear();
        }
        let in_service = self.hosts.iter().zip(&self.kind_of).filter(|(seen, _)| seen.is_in_service);
        self.totals[number] = in_service.map(|(_, &kind)| f64::from(self.kinds[kind as usize].counts[number])).sum();
    }

    fn look_at(&mut self, id: usize, seen: Seen, context: RuleContext<'_>, rules: &[Arc<dyn FilterRule>]) {
        let providers = || seen.tree.iter().flat_map(|tree| &tree.providers);
        let demands = &self.demands;
        let is_asked = |name: &&Name| demands.iter().any(|demand| named_traits(&demand.query).any(|it| it == *name));
        let asks_for_any = demands.iter().any(|demand| named_traits(&demand.query).next().is_some());
        let traits = providers().filter(|_| asks_for_any).flat_map(|provider| &provider.traits).filter(is_asked);
        let key = (seen.class, traits.cloned().collect());
        let unsuited = self.unsuited.entry(key).or_insert_with_key(|(_, traits)| {
            let is_unsuited = |demand: &Demand| {
                seen.tree.is_some() && !has_traits(&demand.query, traits)
                    || !suits_aggregates(demand, id as NodeIndex, context, rules)
            };
            Arc::new((0..demands.len()).filter(|&number| is_unsuited(&demands[number])).collect())
        });
        let shared = shared_classes(context.fleet, &seen.node);
        let room = Room::of(&seen.node, seen.tree.as_deref(), &shared, unsuited.clone(), &mut self.classes);
        let kind = self.kind_with(room);
        self.count(kind, seen.is_in_service, 1);
        if id == self.hosts.len() {
            self.hosts.push(seen);
            self.kind_of.push(kind as u32);
        } else {
            let was_in_service = std::mem::replace(&mut self.hosts[id], seen).is_in_service;
            let before = std::mem::replace(&mut self.kind_of[id], kind as u32);
            self.count(before as KindId, was_in_service, -1);
        }
    }

    fn kind_with(&mut self, room: Room) -> KindId {
        if let Some(&known) = self.ids.get(&room) {
            return known;
        }
        let (counts, emptiness) = (self.counts(&room).collect(), room.emptiness(&mut self.classes));
        let kind = Kind { room: room.clone(), hosts: 0, emptiness, counts, losses: Vec::new() };
        let id = self.unused.pop().unwrap_or(self.kinds.len());
        match self.kinds.get_mut(id) {
            Some(unused) => *unused = kind,
            None => self.kinds.push(kind),
        }
        self.ids.insert(room, id);
        id
    }

    fn counts<'a>(&'a self, room: &'a Room) -> impl Iterator<Item = f32> + 'a {
        self.demands.iter().enumerate().map(|(number, demand)| room.count(number, demand))
    }

    fn count(&mut self, id: KindId, is_in_service: bool, sign: i8) {
        let kind = &mut self.kinds[id];
        for (total, &count) in self.totals.iter_mut().zip(&kind.counts).filter(|_| is_in_service) {
            *total += f64::from(count) * f64::from(sign);
        }
        kind.hosts = kind.hosts.saturating_add_signed(sign.into());
        if kind.hosts == 0 {
            self.remembered = self.remembered.saturating_sub(kind.losses.drain(..).flatten().map(|it| it.len()).sum());
            self.ids.remove(&kind.room);
            self.unused.push(id);
        }
    }

    /// What each flavor's count on this host falls by, if it is given an instance of the flavor with this number.
    pub fn losses(&mut self, id: NodeIndex, number: usize, context: RuleContext<'_>) -> &[f32] {
        let kind = self.kind_of[id as usize] as KindId;
        if self.kinds[kind].losses.get(number).is_none_or(Option::is_none) {
            if self.remembered > MOST_REMEMBERED {
                self.kinds.iter_mut().for_each(|kind| kind.losses = Vec::new());
                self.remembered = 0;
            }
            let after = self.room_after(id, number, context);
            let losses = self.kinds[kind].counts.iter().zip(self.counts(&after)).map(|(before, after)| before - after);
            let losses = Some(losses.collect());
            self.remembered += self.demands.len();
            self.kinds[kind].losses.resize(self.demands.len(), None);
            self.kinds[kind].losses[number] = losses;
        }
        self.kinds[kind].losses[number].as_deref().unwrap_or_default()
    }

    pub fn counts_on(&self, id: NodeIndex) -> &[f32] {
        &self.kinds[self.kind_of[id as usize] as KindId].counts
    }

    /// With the providers, NUMA cells and devices that the instance would be given.
    fn room_after(&mut self, id: NodeIndex, number: usize, context: RuleContext<'_>) -> Room {
        let (seen, Demand { request, query, .. }) = (&self.hosts[id as usize], &self.demands[number]);
        let tree = seen.tree.as_deref();
        let allocation = match (tree, context.fleet.summaries()[id as usize].tree) {
            (Some(Tree { providers }), Some(tree)) if providers.len() > 1 => {
                Search::new(context.fleet.providers(), query).find(tree, &mut |_| true)
            }
            _ => None,
        };
        let allocation = allocation.unwrap_or_else(|| Allocation::on(seen.node.uuid, query.amounts()));
        let charged = |provider: &Provider| {
            let mut provider =
                Provider { uuid: provider.uuid, inventories: provider.inventories.clone(), ..Provider::default() };
            allocation.by_provider.get(&provider.uuid).into_iter().for_each(|it| provider.charge(&it.resources, 1));
            provider
        };
        let tree = tree.map(|tree| Tree { providers: tree.providers.iter().map(charged).collect() });
        let held = resident::fit(&seen.node, request, allocation, context.shared.pack_numa_cells).unwrap_or_default();
        let mut node = Node::clone(&seen.node);
        resident::add(&mut node, &request.flavor, &held);
        let unsuited = self.kinds[self.kind_of[id as usize] as KindId].room.unsuited.clone();
        Room::of(&node, tree.as_ref(), &shared_classes(context.fleet, &node), unsuited, &mut self.classes)
    }
}

fn shared_classes(fleet: &Fleet, node: &Node) -> Vec<Name> {
    let providers = fleet.providers();
    if providers.index().sharing_aggregates().len() == 0 {
        return Vec::new();
    }
    let sharer = |uuid| providers.tree(providers.tree_of(uuid)?)?.providers.iter().find(|it| it.uuid == uuid);
    let inventories = providers.sharing_with(node.uuid).filter_map(sharer).flat_map(|sharer| &sharer.inventories);
    inventories.map(|inventory| inventory.class.clone()).collect()
}

/// Leaves out the root's traits, which only the prefilters ask for.
fn named_traits(query: &CandidateQuery) -> impl Iterator<Item = &Name> {
    query.groups.values().flat_map(|group| group.required_traits.iter().chain(&group.forbidden_traits))
}

fn has_traits(query: &CandidateQuery, traits: &[Name]) -> bool {
    query.groups.iter().all(|(suffix, group)| {
        // A trait that one provider must lack, another of the tree may have.
        let forbidden = group.forbidden_traits.iter().filter(|_| suffix.is_empty());
        group.required_traits.iter().all(|name| traits.contains(name))
            && !forbidden.into_iter().any(|it| traits.contains(it))
    })
}

fn suits_aggregates(demand: &Demand, id: NodeIndex, context: RuleContext<'_>, rules: &[Arc<dyn FilterRule>]) -> bool {
    let context = RuleContext { request: &demand.request, group: &GroupView::default(), ..context };
    filters::prepare(context, rules).is_ok_and(|all| all.iter().all(|it| it.filter.passes(id, None) == Ok(true)))
}

/// Whether some host's traits or aggregates may rule the flavor out.
fn is_choosy(demand: &Demand, context: RuleContext<'_>, rules: &[Arc<dyn FilterRule>]) -> bool {
    let context = RuleContext { request: &demand.request, group: &GroupView::default(), ..context };
    named_traits(&demand.query).next().is_some() || !filters::prepare(context, rules).is_ok_and(|all| all.is_empty())
}
