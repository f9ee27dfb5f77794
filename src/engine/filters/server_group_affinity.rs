//! ServerGroupAffinityFilter: members of an affinity group share a host.

use super::support::host_set::HostSet;
use super::{FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::model::{Cause, GroupRule, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let homes = &context.group.homes;
    if homes.is_empty() || context.request.group.as_ref().map(|group| group.policy) != Some(GroupRule::Affinity) {
        return Ok(None);
    }
    let reason = Reason::for_now(Cause::Affinity);
    ready(HostSet::only(context.fleet, homes.iter().map(|host| &**host), reason))
}
