//! SameHostFilter: the host runs one of the instances in the `same_host` hint.

use uuid::Uuid;

use super::support::hints;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason};

struct SameHost<'a> {
    fleet: &'a Fleet,
    instances: Vec<Uuid>,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    match hints::values(context.request, "same_host") {
        [] => Ok(None),
        values => ready(SameHost { fleet: context.fleet, instances: hints::instances(values) }),
    }
}

impl Filter for SameHost<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(hints::runs_any(self.fleet.host(id), &self.instances))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        Reason::for_now(Cause::SameHostHint)
    }
}
