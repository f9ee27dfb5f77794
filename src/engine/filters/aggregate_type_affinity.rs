//! AggregateTypeAffinityFilter: a host whose aggregates list flavors is for those flavors alone.

use super::support::by_class::{by_class, lists};
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::model::{Cause, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    by_class(context.fleet, move |membership| {
        let is_barred = lists(membership, "instance_type", &context.request.flavor.name) == Some(false);
        Ok(is_barred.then(|| Reason::never(Cause::KeptForOtherFlavors)))
    })
}
