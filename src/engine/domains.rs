//! Sets of hosts that fail together: an aggregate's failure domain, or the hosts with one value of a label.

use foldhash::{HashMap, HashSet};

use super::group::GroupView;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Aggregate, Member, Name, Request, python};

/// The key in an aggregate's metadata.
pub const FAILURE_DOMAIN: &str = "failure_domain";

/// Whether the request asks FailureDomainFilter to give each member of its group a domain of its own.
pub fn wants_own_domain(request: &Request) -> bool {
    request.group.is_some() && matches!(request.hint("different_failure_domain"), [flag] if python::is_yes(flag))
}

/// Takes a host's aggregates in order of id.
pub fn failure_domain<'a>(mut aggregates: impl Iterator<Item = &'a Aggregate>) -> Option<&'a str> {
    aggregates.find_map(|aggregate| aggregate.metadata.get(FAILURE_DOMAIN)).map(String::as_str)
}

/// Whether another member has come into a failure domain of `chosen`, between `then` and `now`.
pub fn has_newcomer(fleet: &Fleet, chosen: &[Member], then: &[Member], now: &[Member]) -> bool {
    let domain = |member: &Member| failure_domain(fleet.aggregates_of(&member.host));
    let ours: HashSet<_> = chosen.iter().map(|member| member.instance).collect();
    let known: HashSet<_> = then.iter().map(|member| (member.instance, &member.host)).collect();
    let taken: HashSet<&str> = chosen.iter().filter_map(domain).collect();
    let is_new =
        |it: &&Member| !it.soft_deleted && !ours.contains(&it.instance) && !known.contains(&(it.instance, &it.host));
    now.iter().filter(is_new).filter_map(domain).any(|domain| taken.contains(domain))
}

/// Lowers the weights so that a host comes after all those whose value of the label has fewer members.
pub fn spread(fleet: &Fleet, group: &GroupView, label: &str, survivors: &[NodeIndex], weights: &mut [f64]) {
    let value = |id| fleet.host(id).node.labels.get(label);
    let mut members = HashMap::<&Name, u32>::default();
    for (host, count) in &group.members_on {
        if let Some(value) = fleet.nodes_of(host).next().and_then(value) {
            *members.entry(value).or_default() += count;
        }
    }
    let count = |&id: &NodeIndex| value(id).and_then(|value| members.get(value)).copied().unwrap_or(0);
    let counts: Vec<u32> = survivors.iter().map(count).collect();
    let fewest = counts.iter().copied().min().unwrap_or(0);
    let beyond_any_difference = 2.0 * weights.iter().fold(0.0, |largest, weight| weight.abs().max(largest)) + 1.0;
    for (weight, count) in weights.iter_mut().zip(counts) {
        *weight -= f64::from(count - fewest) * beyond_any_difference;
    }
}
