//! Where the members of a server group count, and whether a choice of hosts still suits them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;
use uuid::Uuid;

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Claim, GroupRule, Member, Name, Request, ServerGroup};

/// A server group as the instance being placed sees it. Empty for a request without one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    /// By host, how many members count there. Hosts with none are left out.
    pub members_on: BTreeMap<Name, u32>,
    /// The same counts by [`NodeIndex`], so that a rule's cost does not grow with the group.
    pub members_by_node: Vec<u32>,
    /// By host, how many of those members are soft-deleted.
    pub soft_deleted_on: BTreeMap<Name, u32>,
    /// The hosts that affinity allows; any host, if there are none.
    pub homes: BTreeSet<Name>,
    /// Whether `homes` rests on more than claims that may yet be undone.
    pub homes_are_settled: bool,
    /// The node that the instance has just been given, while the request's alternates are ranked.
    pub just_chosen: Option<NodeIndex>,
}

impl GroupView {
    pub fn of(fleet: &Fleet, request: &Request, located: &[Member], placing: Option<Uuid>) -> Self {
        let mut counter = GroupCounter::new(fleet, request.group.as_ref(), members(fleet, request, located));
        counter.set_placing(fleet, placing);
        counter.view
    }

    pub fn count_on_node(&self, id: NodeIndex) -> u32 {
        self.members_by_node.get(id as usize).copied().unwrap_or(0)
    }

    pub fn count_on(&self, host: &str) -> u32 {
        self.members_on.get(host).copied().unwrap_or(0)
    }

    /// Whether a member that is not soft-deleted counts on the host.
    pub fn lives_on(&self, host: &str) -> bool {
        self.count_on(host) > self.soft_deleted_on.get(host).copied().unwrap_or(0)
    }

    /// Whether the group's only members are claims on different hosts, which means that workers are racing.
    pub fn is_split(&self) -> bool {
        !self.homes_are_settled && self.homes.len() > 1
    }

    /// Fills `members_by_node` from `members_on`. From then on, counting keeps it up to date.
    pub fn index_by_node(&mut self, fleet: &Fleet) {
        self.members_by_node = vec![0; fleet.hosts().len()];
        for (host, &count) in &self.members_on {
            fleet.nodes_of(host).for_each(|id| self.members_by_node[id as usize] = count);
        }
    }

    /// Counts one member more on a host, or one fewer.
    fn count(&mut self, fleet: &Fleet, host: &Name, change: i32) {
        let count = self.count_on(host).saturating_add_signed(change);
        match count {
            0 => self.members_on.remove(host),
            _ => self.members_on.insert(host.clone(), count),
        };
        if !self.members_by_node.is_empty() {
            fleet.nodes_of(host).for_each(|id| self.members_by_node[id as usize] = count);
        }
        if !self.homes_are_settled {
            match self.lives_on(host) {
                true => self.homes.insert(host.clone()),
                false => self.homes.remove(host),
            };
        }
    }
}

/// Keeps a [`GroupView`] up to date while a request's instances are placed one after another.
pub struct GroupCounter {
    pub view: GroupView,
    /// By instance, the hosts on which it counts and whether it is settled there.
    hosts_of: HashMap<Uuid, SmallVec<[(Name, bool); 1]>>,
    placing: Option<Uuid>,
}

impl GroupCounter {
    pub fn new(fleet: &Fleet, group: Option<&ServerGroup>, members: impl IntoIterator<Item = Member>) -> Self {
        let homes: BTreeSet<Name> = group.iter().flat_map(|group| &group.hosts).cloned().collect();
        let view = GroupView { homes_are_settled: !homes.is_empty(), homes, ..GroupView::default() };
        let mut counter = Self { view, hosts_of: HashMap::default(), placing: None };
        members.into_iter().for_each(|member| counter.add(fleet, member));
        if group.is_some() {
            counter.view.index_by_node(fleet);
        }
        counter
    }

    pub fn add(&mut self, fleet: &Fleet, Member { instance, host, settled, soft_deleted }: Member) {
        self.set_placing(fleet, None);
        if settled && !soft_deleted {
            if !std::mem::replace(&mut self.view.homes_are_settled, true) {
                self.view.homes.clear();
            }
            self.view.homes.insert(host.clone());
        }
        let hosts = self.hosts_of.entry(instance).or_default();
        match hosts.iter_mut().find(|(known, _)| *known == host) {
            Some((_, is_settled)) => *is_settled |= settled,
            None => {
                if soft_deleted {
                    *self.view.soft_deleted_on.entry(host.clone()).or_default() += 1;
                }
                self.view.count(fleet, &host, 1);
                hosts.push((host, settled));
            }
        }
    }

    /// The instance being placed counts where it runs now, as in Nova, but not where an earlier attempt claimed.
    pub fn set_placing(&mut self, fleet: &Fleet, placing: Option<Uuid>) {
        let before = std::mem::replace(&mut self.placing, placing);
        for (instance, change) in [(before, 1), (placing, -1)] {
            let hosts = instance.and_then(|instance| self.hosts_of.get(&instance)).into_iter().flatten();
            hosts.filter(|(_, settled)| !settled).for_each(|(host, _)| self.view.count(fleet, host, change));
        }
    }
}

/// Joins the members that a source has located with those that have a claim in flight, listed in the request or not.
pub fn members(fleet: &Fleet, request: &Request, located: &[Member]) -> Vec<Member> {
    let Some(group) = &request.group else { return Vec::new() };
    let known: HashSet<Uuid> = (group.members.iter().copied())
        .chain(request.instance_uuids.iter().flatten().copied())
        .chain(located.iter().map(|member| member.instance))
        .collect();
    let belongs = |claim: &Claim| {
        known.contains(&claim.instance) || (group.uuid.is_some() && claim.footprint.server_group == group.uuid)
    };
    // If this worker has a claim for an instance, a located claim of that instance is from an earlier attempt.
    let own: HashSet<Uuid> = fleet.own_claimants().collect();
    let located = located.iter().filter(|member| member.settled || !own.contains(&member.instance));
    located.cloned().chain(fleet.members_in_flight(belongs)).collect()
}

/// Whether `chosen`, decided with the members at `then` in mind, is wrong now that they are found at `now`.
///
/// Two workers that race both claim before they look, so at least one of them sees the other.
pub fn clashes(fleet: &Fleet, group: &ServerGroup, chosen: &[Member], then: &[Member], now: &[Member]) -> bool {
    let ours: HashSet<Uuid> = chosen.iter().map(|member| member.instance).collect();
    let view = |members: &[Member]| {
        let others = members.iter().filter(|member| !ours.contains(&member.instance));
        let origins = then.iter().filter(|member| member.settled && ours.contains(&member.instance));
        GroupCounter::new(fleet, Some(group), others.chain(origins).cloned()).view
    };
    let (before, after) = (view(then), view(now));
    let has_grown = |host: &str| after.count_on(host) > before.count_on(host);
    let mut chosen_on = BTreeMap::<&Name, u32>::new();
    chosen.iter().for_each(|member| *chosen_on.entry(&member.host).or_default() += 1);
    let grown: Vec<_> = after.members_on.iter().filter(|(host, _)| has_grown(host)).collect();
    chosen_on.into_iter().any(|(host, count)| match group.policy {
        GroupRule::AntiAffinity { max_per_host } => {
            has_grown(host) && after.count_on(host).saturating_add(count) > max_per_host
        }
        GroupRule::Affinity if after.homes_are_settled => !after.homes.contains(host),
        GroupRule::Affinity => after.homes.iter().any(|home| home != host),
        GroupRule::SoftAntiAffinity => has_grown(host),
        GroupRule::SoftAffinity => {
            // Only settled members are a reason to stay: other claims on our host may be undone as well.
            let support = if after.homes_are_settled && after.homes.contains(host) { after.count_on(host) } else { 0 };
            grown.iter().any(|&(other, &count)| other != host && count > support)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::Cloud;

    /// "1a" is member 1 settled on host a; "1a?" is its claim there; "1a-" is soft-deleted.
    fn members(text: &str) -> Vec<Member> {
        let member = |word: &str| Member {
            instance: Uuid::from_u128(word[..1].parse().unwrap()),
            host: word[1..2].into(),
            settled: !word.ends_with('?'),
            soft_deleted: word.ends_with('-'),
        };
        text.split_whitespace().map(member).collect()
    }

    fn group(policy: GroupRule) -> ServerGroup {
        ServerGroup { uuid: None, policy, members: Vec::new(), hosts: Vec::new() }
    }

    #[test]
    fn a_member_counts_once_on_each_of_its_hosts_and_claims_give_no_home_beside_a_settled_one() {
        let fleet = Cloud::named(&["a", "b", "c", "d"]).fleet();
        let mut counter = GroupCounter::new(&fleet, Some(&group(GroupRule::Affinity)), members("2c? 1a 1a? 1b 3d?"));
        counter.set_placing(&fleet, Some(Uuid::from_u128(3)));
        assert_eq!(counter.view.members_on, BTreeMap::from([("a".into(), 1), ("b".into(), 1), ("c".into(), 1)]));
        assert_eq!(counter.view.members_by_node, [1, 1, 1, 0]);
        assert_eq!(counter.view.homes, BTreeSet::from(["a".into(), "b".into()]));
    }

    #[test]
    fn a_soft_deleted_member_takes_room_and_gives_no_home() {
        let fleet = Cloud::named(&["a", "b", "c"]).fleet();
        for (text, counts, homes) in [
            ("1a-", [1, 0, 0], ""),
            ("1a- 2b?", [1, 1, 0], "b"),
            ("2a? 1a-", [2, 0, 0], "a"),
            ("1a- 2c", [1, 0, 1], "c"),
        ] {
            let view = GroupCounter::new(&fleet, Some(&group(GroupRule::Affinity)), members(text)).view;
            assert_eq!(view.members_by_node, counts, "{text}");
            assert_eq!(view.homes, homes.split_whitespace().map(Name::from).collect(), "{text}");
        }
    }

    #[test]
    fn an_earlier_claim_counts_again_once_another_instance_is_being_placed() {
        let fleet = Cloud::named(&["a", "b"]).fleet();
        let mut counter = GroupCounter::new(&fleet, Some(&group(GroupRule::Affinity)), members("1a? 2b?"));
        for (placing, counts, home) in [(1, [0, 1], "b"), (2, [1, 0], "a")] {
            counter.set_placing(&fleet, Some(Uuid::from_u128(placing)));
            assert_eq!((&counter.view.members_by_node[..], &counter.view.homes), (&counts[..], &[home.into()].into()));
        }
    }

    #[test]
    fn clashes_are_found_for_every_policy() {
        use GroupRule::*;
        let (one, two) = (AntiAffinity { max_per_host: 1 }, AntiAffinity { max_per_host: 2 });
        for (policy, then, now, expected) in [
            (one, "", "1a?", false),
            (one, "", "1a? 2b?", false),
            (one, "", "1a? 2a?", true),
            (one, "", "1a", false),
            (one, "1a", "1a", false),
            (two, "", "2a?", false),
            (two, "2a", "2a 3a?", true),
            (Affinity, "", "2a?", false),
            (Affinity, "", "2b?", true),
            (Affinity, "2a?", "2a? 3b?", true),
            (Affinity, "2a", "2a 3b?", false),
            (Affinity, "", "2b", true),
            (Affinity, "2a? 3b?", "2a? 3b?", true),
            (SoftAntiAffinity, "2a", "2a 3b?", false),
            (SoftAntiAffinity, "", "2a?", true),
            (SoftAffinity, "", "2b?", true),
            (SoftAffinity, "", "2a?", false),
            (SoftAffinity, "2a? 3a?", "2a? 3a? 4b?", true),
            (SoftAffinity, "2a", "2a 3b?", false),
            (SoftAffinity, "2b", "2b", false),
        ] {
            let found =
                clashes(&Cloud::named(&[]).fleet(), &group(policy), &members("1a?"), &members(then), &members(now));
            assert_eq!(found, expected, "{policy:?}, then {then:?}, now {now:?}");
        }
    }
}
