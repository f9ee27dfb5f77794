//! A filter that reads only aggregates, and so judges each combination of them once.

use std::cell::Cell;

use crate::engine::filters::{Filter, Preparation, ready};
use crate::fleet::{Fleet, Membership, NodeIndex, NodeSummary};
use crate::model::{Cause, Fault, Mappings, Reason, python};

/// Why the hosts of one combination of aggregates are ruled out; `None` if they pass.
pub type Objection = Result<Option<Reason>, Fault>;

struct ByClass<'a, Judge> {
    fleet: &'a Fleet,
    summaries: &'a [NodeSummary],
    judge: Judge,
    /// By combination of aggregates. Filled lazily, so that bad metadata on hosts that are ruled out already cannot
    /// fail the request.
    passes: Vec<Cell<Option<bool>>>,
}

pub fn by_class<'a>(fleet: &'a Fleet, judge: impl Fn(&'a Membership) -> Objection + 'a) -> Preparation<'a> {
    let passes = vec![Cell::new(None); fleet.aggregates().classes().len()];
    ready(ByClass { fleet, summaries: fleet.summaries(), judge, passes })
}

impl<'a, Judge: Fn(&'a Membership) -> Objection> Filter for ByClass<'a, Judge> {
    #[inline]
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        let known = &self.passes[self.summaries[id as usize].class as usize];
        if let Some(passes) = known.get() {
            return Ok(passes);
        }
        let passes = (self.judge)(self.fleet.membership(id))?.is_none();
        known.set(Some(passes));
        Ok(passes)
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        let objection = (self.judge)(self.fleet.membership(id)).ok().flatten();
        objection.unwrap_or(Reason::never(Cause::WrongAggregates))
    }

    fn is_a_scope(&self) -> bool {
        true
    }
}

/// Whether the comma-separated lists that the aggregates have under a key include an item. `None` if none has the key.
pub fn lists(membership: &Membership, key: &str, item: &str) -> Option<bool> {
    any_lists(membership.values(key), item)
}

pub fn any_lists<'a>(lists: impl Iterator<Item = &'a str>, item: &str) -> Option<bool> {
    lists.map(|list| python::comma_items(list).any(|listed| listed == item)).reduce(|so_far, next| so_far || next)
}
