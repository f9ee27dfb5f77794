//! AggregateNumInstancesFilter: NumInstancesFilter, with a limit that aggregates may set.

use super::support::ceiling::Ceiling;
use super::{Preparation, ready};
use crate::engine::{Policy, RuleContext};
use crate::fleet::WeigherInput;

pub(super) fn prepare<'a>(context: RuleContext<'a>, policy: &'a Policy) -> Preparation<'a> {
    ready(
        Ceiling::new(context.fleet, WeigherInput::Instances, "max_instances_per_host", policy.max_instances_per_host)
            .with_overrides(),
    )
}
