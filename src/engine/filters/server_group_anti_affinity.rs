//! ServerGroupAntiAffinityFilter: no host gets more than its share of an anti-affinity group.

use super::support::host_set::HostSet;
use super::{Preparation, ready};
use crate::engine::{Policy, RuleContext};
use crate::model::{GroupRule, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a Policy) -> Preparation<'a> {
    let Some(GroupRule::AntiAffinity { max_per_host }) = context.request.group.as_ref().map(|group| group.policy)
    else {
        return Ok(None);
    };
    let fleet = context.fleet;
    // An instance may be resized where it is. Its own claim in flight gives it no such right.
    let instance = context.instance.or(context.request.instance_uuid);
    let is_its_own = |host: &str| {
        instance.is_some_and(|uuid| fleet.nodes_of(host).take(1).any(|id| fleet.host(id).instances.contains(uuid)))
    };
    let reason = || Reason::for_now("holds as many members of the anti-affinity group as it may");
    if max_per_host == 0 {
        let hosts = fleet.hosts().iter().map(|host| &*host.node.host);
        return ready(HostSet::only(fleet, hosts.filter(|host| is_its_own(host)), reason()));
    }
    let full = context.group.members_on.iter().filter(|(host, count)| **count >= max_per_host && !is_its_own(host));
    let mut full = full.map(|(host, _)| &**host).peekable();
    if full.peek().is_none() {
        return Ok(None);
    }
    // It is no alternate, but Nova keeps it in their weighing, where it can stretch a weigher's scale.
    ready(HostSet::except(fleet, full, reason()).sparing(context.group.just_chosen))
}
