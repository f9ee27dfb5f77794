//! DifferentHostFilter: the host runs none of the instances in the `different_host` hint.

use uuid::Uuid;

use super::support::hints;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason};

struct DifferentHost<'a> {
    fleet: &'a Fleet,
    instances: Vec<Uuid>,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let instances = hints::instances(context.request.hint("different_host"));
    if instances.is_empty() { Ok(None) } else { ready(DifferentHost { fleet: context.fleet, instances }) }
}

impl Filter for DifferentHost<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(!hints::runs_any(self.fleet.host(id), &self.instances))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::for_now(Cause::DifferentHostHint)
    }
}
