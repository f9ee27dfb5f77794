//! SameHostFilter: the host runs one of the instances in the `same_host` hint.

use std::cell::OnceCell;

use uuid::Uuid;

use super::support::hints;
use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason};

struct SameHost<'a> {
    fleet: &'a Fleet,
    instances: Vec<Uuid>,
    runs_anywhere: OnceCell<bool>,
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    match hints::values(context.request, "same_host") {
        [] => Ok(None),
        values => ready(SameHost {
            fleet: context.fleet,
            instances: hints::instances(values),
            runs_anywhere: OnceCell::new(),
        }),
    }
}

impl Filter for SameHost<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(hints::runs_any(self.fleet.host(id), &self.instances))
    }

    fn why_not(&self, _: NodeIndex) -> Reason {
        let search = || self.fleet.hosts().iter().any(|host| hints::runs_any(host, &self.instances));
        // No room that is made can bring the request beside an instance that runs nowhere.
        Reason { permanent: !self.runs_anywhere.get_or_init(search), ..Reason::for_now(Cause::SameHostHint) }
    }

    fn is_a_scope(&self) -> bool {
        true
    }
}
