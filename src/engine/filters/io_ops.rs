//! IoOpsFilter: the host has few enough builds, moves and snapshots under way.

use super::support::ceiling::Ceiling;
use super::{Preparation, ready};
use crate::engine::{Policy, RuleContext};
use crate::fleet::WeigherInput;

pub(super) fn prepare<'a>(context: RuleContext<'a>, policy: &'a Policy) -> Preparation<'a> {
    ready(Ceiling::new(context.fleet, WeigherInput::IoOps, "max_io_ops_per_host", policy.max_io_ops_per_host))
}
