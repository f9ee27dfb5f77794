//! Where the members of a server group count.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use uuid::Uuid;

use crate::fleet::Fleet;
use crate::model::{Claim, Member, Name, Request, ServerGroup};

/// A server group as the instance being placed sees it. Empty for a request without one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupView {
    /// By host, how many other members count there. Hosts with none are left out.
    pub members_on: BTreeMap<Name, u32>,
    /// The hosts that affinity allows; any host, if there are none.
    pub homes: BTreeSet<Name>,
    /// Whether `homes` rests on more than claims that may yet be undone.
    pub homes_are_settled: bool,
}

impl GroupView {
    /// Joins the members that a source has located with those that have a claim in flight.
    pub fn of(fleet: &Fleet, request: &Request, located: &[Member], placing: Option<Uuid>) -> Self {
        let Some(group) = &request.group else { return Self::default() };
        let known: HashSet<Uuid> = (group.members.iter().copied())
            .chain(request.instance_uuids.iter().flatten().copied())
            .chain(located.iter().map(|member| member.instance))
            .collect();
        let belongs = |claim: &Claim| {
            known.contains(&claim.instance) || (group.uuid.is_some() && claim.footprint.server_group == group.uuid)
        };
        Self::from_members(group, located.iter().cloned().chain(fleet.members_in_flight(belongs)), placing)
    }

    pub fn from_members(group: &ServerGroup, members: impl Iterator<Item = Member>, placing: Option<Uuid>) -> Self {
        let mut view = Self { homes: group.hosts.iter().cloned().collect(), ..Self::default() };
        let mut counted = HashSet::default();
        for member in members.filter(|member| Some(member.instance) != placing) {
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
}
