//! AggregateIoOpsFilter: IoOpsFilter, with a limit that aggregates may set.

use super::support::ceiling::Ceiling;
use super::{FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::WeigherInput;

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    ready(
        Ceiling::new(context.fleet, WeigherInput::IoOps, "max_io_ops_per_host", options.max_io_ops_per_host)
            .with_overrides(),
    )
}
