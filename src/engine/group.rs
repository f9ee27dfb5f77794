//! Where the members of a server group count, and whether a choice of hosts still suits them.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use uuid::Uuid;

use super::Policy;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Claim, GroupRule, Member, Name, Request, ServerGroup};

/// A server group as the instance being placed sees it. Empty for a request without one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    /// By host, how many members count there. Hosts with none are left out.
    pub members_on: BTreeMap<Name, u32>,
    /// The hosts that affinity allows; any host, if there are none.
    pub homes: BTreeSet<Name>,
    /// Whether `homes` rests on more than claims that may yet be undone.
    pub homes_are_settled: bool,
    /// The node that the instance has just been given, while the request's alternates are ranked.
    pub just_chosen: Option<NodeIndex>,
}

impl GroupView {
    pub fn of(fleet: &Fleet, request: &Request, located: &[Member], placing: Option<Uuid>) -> Self {
        let view = |group| Self::from_members(group, members(fleet, request, located).into_iter(), placing);
        request.group.as_ref().map(view).unwrap_or_default()
    }

    /// The instance being placed counts where it runs now, as in Nova, but not where it was last headed.
    pub fn from_members(group: &ServerGroup, members: impl Iterator<Item = Member>, placing: Option<Uuid>) -> Self {
        let mut view = Self { homes: group.hosts.iter().cloned().collect(), ..Self::default() };
        let mut counted = HashSet::default();
        for member in members.filter(|member| member.settled || Some(member.instance) != placing) {
            if member.settled {
                view.homes.insert(member.host.clone());
            }
            if counted.insert((member.instance, member.host.clone())) {
                *view.members_on.entry(member.host).or_default() += 1;
            }
        }
        view.homes_are_settled = !view.homes.is_empty();
        if !view.homes_are_settled {
            view.homes = view.members_on.keys().cloned().collect();
        }
        view
    }

    pub fn count_on(&self, host: &str) -> u32 {
        self.members_on.get(host).copied().unwrap_or(0)
    }

    /// Whether only unsettled claims give the group a home, and they disagree: other workers are in mid-race.
    pub fn is_torn(&self) -> bool {
        !self.homes_are_settled && self.homes.len() > 1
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
    // Where this worker is placing an instance, it knows better than an update of some earlier attempt.
    let own: HashSet<Uuid> = fleet.own_claimants().collect();
    let located = located.iter().filter(|member| member.settled || !own.contains(&member.instance));
    located.cloned().chain(fleet.members_in_flight(belongs)).collect()
}

/// Whether the filter or weigher that carries out a group's policy is switched on.
pub fn is_enforced(rule: GroupRule, policy: &Policy) -> bool {
    let has_filter = |name| policy.filters.iter().any(|filter| filter.name == name);
    let has_weigher = |name| policy.weighers.iter().any(|weigher| weigher.name == name);
    match rule {
        GroupRule::Affinity => has_filter("ServerGroupAffinityFilter"),
        GroupRule::AntiAffinity { .. } => has_filter("ServerGroupAntiAffinityFilter"),
        GroupRule::SoftAffinity => has_weigher("ServerGroupSoftAffinityWeigher"),
        GroupRule::SoftAntiAffinity => has_weigher("ServerGroupSoftAntiAffinityWeigher"),
    }
}

/// Whether `chosen`, decided with the members at `then` in mind, is wrong now that they are found at `now`.
///
/// Two workers that race both claim before they look, so at least one of them sees the other.
pub fn clashes(group: &ServerGroup, chosen: &[Member], then: &[Member], now: &[Member]) -> bool {
    let ours: HashSet<Uuid> = chosen.iter().map(|member| member.instance).collect();
    let view = |members: &[Member]| {
        let others = members.iter().filter(|member| !ours.contains(&member.instance));
        let origins = then.iter().filter(|member| member.settled && ours.contains(&member.instance));
        GroupView::from_members(group, others.chain(origins).cloned(), None)
    };
    let (before, after) = (view(then), view(now));
    let has_grown = |host: &str| after.count_on(host) > before.count_on(host);
    let chosen_on = |host: &str| chosen.iter().filter(|member| &*member.host == host).count() as u32;
    chosen.iter().any(|Member { host, .. }| match group.policy {
        GroupRule::AntiAffinity { max_per_host } => {
            has_grown(host) && after.count_on(host).saturating_add(chosen_on(host)) > max_per_host
        }
        GroupRule::Affinity if after.homes_are_settled => !after.homes.contains(host),
        GroupRule::Affinity => after.homes.iter().any(|home| home != host),
        GroupRule::SoftAntiAffinity => has_grown(host),
        GroupRule::SoftAffinity => {
            // Claims beside ours are no support, since they may be about to be undone too.
            let support = if after.homes_are_settled && after.homes.contains(host) { after.count_on(host) } else { 0 };
            after.members_on.iter().any(|(other, &count)| other != host && has_grown(other) && count > support)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// "1a" is member 1 settled on host a; "1a?" is its claim there.
    fn members(text: &str) -> Vec<Member> {
        let member = |word: &str| Member {
            instance: Uuid::from_u128(word[..1].parse().unwrap()),
            host: word[1..2].into(),
            settled: !word.ends_with('?'),
        };
        text.split_whitespace().map(member).collect()
    }

    fn group(policy: GroupRule) -> ServerGroup {
        ServerGroup { uuid: None, policy, members: Vec::new(), hosts: Vec::new() }
    }

    #[test]
    fn a_member_counts_once_on_each_of_its_hosts_and_claims_give_no_home_beside_a_settled_one() {
        let view = GroupView::from_members(
            &group(GroupRule::Affinity),
            members("1a 1a? 1b 2c? 3d?").into_iter(),
            Some(Uuid::from_u128(3)),
        );
        assert_eq!(view.members_on, BTreeMap::from([("a".into(), 1), ("b".into(), 1), ("c".into(), 1)]));
        assert_eq!(view.homes, BTreeSet::from(["a".into(), "b".into()]));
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
            let found = clashes(&group(policy), &members("1a?"), &members(then), &members(now));
            assert_eq!(found, expected, "{policy:?}, then {then:?}, now {now:?}");
        }
    }
}
