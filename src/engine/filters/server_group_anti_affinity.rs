//! ServerGroupAntiAffinityFilter: no host gets more than its share of an anti-affinity group.

use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::NodeIndex;
use crate::model::{Cause, Fault, GroupRule, Mappings, Reason};

struct AntiAffinity<'a> {
    context: RuleContext<'a>,
    max_per_host: u32,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let Some(GroupRule::AntiAffinity { max_per_host }) = context.request.group.as_ref().map(|group| group.policy)
    else {
        return Ok(None);
    };
    let filter = AntiAffinity { context, max_per_host };
    let runs_on = |host| context.fleet.nodes_of(host).next().is_some_and(|id| filter.runs_on(id));
    let some_host_is_full =
        context.group.members_on.iter().any(|(host, count)| *count >= max_per_host && !runs_on(host));
    if max_per_host == 0 || some_host_is_full { ready(filter) } else { Ok(None) }
}

impl AntiAffinity<'_> {
    /// An instance may be resized where it runs. A claim in flight for it does not count as running.
    fn runs_on(&self, id: NodeIndex) -> bool {
        let RuleContext { fleet, request, instance, .. } = self.context;
        instance.or(request.instance_uuid).is_some_and(|uuid| fleet.host(id).instances.contains(uuid))
    }
}

impl Filter for AntiAffinity<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        let group = self.context.group;
        // When Nova ranks the alternates, the host that it chose last still passes. It cannot become an alternate,
        // but it is weighed with the others, and so changes how their weights are normalised.
        Ok(group.count_on_node(id) < self.max_per_host || group.just_chosen == Some(id) || self.runs_on(id))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::for_now(Cause::AntiAffinity)
    }
}
