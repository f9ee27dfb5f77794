//! Server groups in a plan: where their members are, which are broken, and how those are mended.

use std::collections::BTreeMap;

use foldhash::HashMap;
use uuid::Uuid;

use super::finder::{Choice, Finder};
use super::layout::{Id, Layout, Mover};
use crate::engine::domains::{failure_domain, wants_own_domain};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{GroupRule, Instance, Member, Name, NamedGroup, SOFT_DELETED};

pub struct Groups {
    all: Vec<Group>,
    /// By instance.
    group_of: Vec<Option<usize>>,
}

struct Group {
    name: Name,
    policy: GroupRule,
    members: Vec<Id>,
    /// Those that the layout has no instance for, and the hosts that members are on their way to.
    others: Vec<Member>,
}

impl Groups {
    pub fn new(mut named: HashMap<Uuid, NamedGroup>, instances: &[Instance], fleet: &Fleet) -> Self {
        let (mut all, mut positions, mut listed) = (Vec::<Group>::new(), HashMap::default(), HashMap::default());
        let mut group_of = Vec::with_capacity(instances.len());
        for (id, instance) in instances.iter().enumerate() {
            if let Some((uuid, NamedGroup { name, policy, members })) =
                instance.group.and_then(|it| named.remove_entry(&it))
            {
                positions.insert(uuid, all.len());
                listed.extend(members.into_iter().map(|member| (member, all.len())));
                all.push(Group { name, policy, members: Vec::new(), others: Vec::new() });
            }
            let position = instance.group.and_then(|uuid| positions.get(&uuid)).copied();
            position.iter().for_each(|&position| all[position].members.push(id));
            group_of.push(position);
        }
        let is_here = |uuid: Uuid, host: &Name| {
            let from = instances.partition_point(|instance| instance.uuid < uuid);
            let same = instances[from..].iter().take_while(|instance| instance.uuid == uuid);
            same.filter(|it| it.group.is_some())
                .filter_map(|it| fleet.id_of(it.node))
                .any(|id| fleet.host(id).node.host == *host)
        };
        for host in fleet.hosts().iter().filter(|_| !listed.is_empty()) {
            let (name, there) = (&host.node.host, &host.instances);
            for &uuid in there.uuids.iter().chain(&there.arriving) {
                if let Some(&position) = listed.get(&uuid).filter(|_| !is_here(uuid, name)) {
                    let soft_deleted = there.soft_deleted.contains(&uuid);
                    all[position].others.push(Member { soft_deleted, ..Member::settled(uuid, name.clone()) });
                }
            }
        }
        Self { all, group_of }
    }

    fn of(&self, id: Id) -> Option<&Group> {
        self.group_of[id].map(|position| &self.all[position])
    }

    pub fn policy(&self, id: Id) -> Option<GroupRule> {
        self.of(id).map(|group| group.policy)
    }

    /// Of this instance's group, itself included.
    pub fn members(&self, layout: &Layout, id: Id) -> Vec<Member> {
        self.of(id).map_or(Vec::new(), |group| group.locate(layout))
    }

    /// The only hosts that a member of an affinity group could go to. `None` if it could go to any.
    pub fn homes(&self, layout: &Layout, id: Id) -> Option<Vec<NodeIndex>> {
        let (group, own) =
            (self.of(id).filter(|group| group.policy == GroupRule::Affinity)?, layout.instances[id].uuid);
        let mut members = group.locate(layout);
        members.retain(|member| !member.soft_deleted && (layout.rules.are_novas || member.instance != own));
        let mut homes: Vec<_> = members.iter().flat_map(|member| layout.fleet.nodes_of(&member.host)).collect();
        homes.sort_unstable();
        homes.dedup();
        (!members.is_empty()).then_some(homes)
    }

    /// Tells whether a move to a host would take a soft policy, or a spread, further from what it wants.
    pub fn harms<'a>(&'a self, layout: &'a Layout, id: Id) -> impl Fn(NodeIndex) -> bool + 'a {
        let (spread, policy) = (layout.instances[id].request.extras.spread.as_ref(), self.policy(id));
        let is_soft = matches!(policy, Some(GroupRule::SoftAffinity | GroupRule::SoftAntiAffinity));
        let members = if is_soft || spread.is_some() { self.members(layout, id) } else { Vec::new() };
        let label = move |host: &str| {
            Some(layout.fleet.host(layout.fleet.nodes_of(host).next()?).node.labels.get(spread?)?.clone())
        };
        let (mut on_host, mut with_label) = (HashMap::<Name, u32>::default(), HashMap::<Option<Name>, u32>::default());
        for member in members.into_iter().filter(|member| member.instance != layout.instances[id].uuid) {
            *with_label.entry(label(&member.host)).or_default() += 1;
            *on_host.entry(member.host).or_default() += 1;
        }
        move |to| {
            if on_host.is_empty() {
                return false;
            }
            let [from, to] = [layout.at[id], to].map(|host| &layout.fleet.host(host).node.host);
            spread.is_some() && with_label.get(&label(to)) > with_label.get(&label(from))
                || policy == Some(GroupRule::SoftAntiAffinity) && on_host.get(to) > on_host.get(from)
                || policy == Some(GroupRule::SoftAffinity) && on_host.get(to) < on_host.get(from)
        }
    }

    /// The names of those whose members are not where their policy wants them.
    pub fn broken(&self, layout: &Layout) -> Vec<Name> {
        self.all.iter().filter(|group| !group.misplaced(layout).is_empty()).map(|group| group.name.clone()).collect()
    }
}

impl Group {
    fn locate(&self, layout: &Layout) -> Vec<Member> {
        let member = |&id: &Id| Member {
            soft_deleted: &*layout.instances[id].state == SOFT_DELETED,
            ..Member::settled(layout.instances[id].uuid, layout.fleet.host(layout.at[id]).node.host.clone())
        };
        self.members.iter().map(member).chain(self.others.iter().cloned()).collect()
    }

    /// The members that are idle and not deleted, by what `domain` gives for their hosts.
    fn by<'a>(&self, layout: &'a Layout, domain: impl Fn(&'a str) -> Option<&'a str>) -> BTreeMap<&'a str, Vec<Id>> {
        let mut sets = BTreeMap::<_, Vec<Id>>::new();
        let counts = |&&id: &&Id| layout.instances[id].is_idle() && &*layout.instances[id].state != SOFT_DELETED;
        for &id in self.members.iter().filter(counts) {
            domain(&layout.fleet.host(layout.at[id]).node.host)
                .into_iter()
                .for_each(|it| sets.entry(it).or_default().push(id));
        }
        sets
    }

    /// Sets of members, of each of which some must move. Those of an affinity group are by host.
    fn misplaced(&self, layout: &Layout) -> Vec<Vec<Id>> {
        if self.members.len() < 2 {
            return Vec::new();
        }
        let mut sets: Vec<_> = self.by(layout, Some).into_values().collect();
        match self.policy {
            GroupRule::Affinity if sets.len() > 1 => return sets,
            GroupRule::AntiAffinity { max_per_host } => sets.retain(|set| set.len() > max_per_host as usize),
            _ => sets.clear(),
        }
        if layout.policy.has_filter("FailureDomainFilter")
            && wants_own_domain(&layout.instances[self.members[0]].request)
        {
            let domains = self.by(layout, |host| failure_domain(layout.fleet.aggregates_of(host)));
            sets.extend(domains.into_values().filter(|set| set.len() > 1));
        }
        sets
    }
}

/// Makes moves that mend broken groups, until there are `most_steps` in all. `order` is that in which hosts are tried.
pub fn mend(layout: &mut Layout, order: impl Fn(&Layout) -> Vec<NodeIndex>, most_steps: usize) {
    let mut finder = None;
    for position in 0..layout.groups.all.len() {
        while layout.steps.len() < most_steps {
            let group = &layout.groups.all[position];
            let (sets, before) = (group.misplaced(layout), layout.steps.len());
            if group.policy == GroupRule::Affinity {
                gather(layout, sets, most_steps);
            } else if !sets.is_empty() {
                let finder = finder.get_or_insert_with(|| Finder::new(layout, order(layout)));
                let mut members = sets.concat();
                members.sort_by_key(|&id| layout.size(id));
                let mut movers = members.into_iter().filter_map(|id| movable(layout, id));
                let landing = movers.find_map(|mover| finder.find(layout, mover, &|_| true, Choice::First));
                layout.make_all(Vec::from_iter(landing));
            }
            if layout.steps.len() == before {
                break;
            }
        }
    }
}

/// Only an instance on a host that is up can be migrated.
pub fn movable(layout: &Layout, id: Id) -> Option<Mover> {
    (!layout.is_down(layout.at[id])).then(|| layout.mover(id, false).ok())?
}

/// Brings all to the host with the most of them that can take the rest. If none can, nothing moves.
fn gather(layout: &mut Layout, mut by_host: Vec<Vec<Id>>, most_steps: usize) {
    by_host.sort_by_key(|members| std::cmp::Reverse(members.len()));
    let before = layout.steps.len();
    for (position, there) in by_host.iter().enumerate() {
        let home = layout.at[there[0]];
        let mut others = by_host.iter().enumerate().filter(|(other, _)| *other != position).flat_map(|(_, set)| set);
        let mut bring = |id: Id| {
            let landing = movable(layout, id).and_then(|mover| layout.landing(mover, home));
            landing
                .filter(|_| layout.steps.len() < most_steps && layout.open.contains(home as usize))
                .map(|it| layout.make(it))
        };
        if others.all(|&id| bring(id).is_some()) {
            return;
        }
        layout.take_back(before);
    }
}
