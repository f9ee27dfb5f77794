//! IoOpsFilter: the host has few enough builds, moves and snapshots under way.

use super::support::ceiling::Ceiling;
use super::{Preparation, ready};
use crate::engine::{Policy, Scene};
use crate::fleet::Gauge;

pub(super) fn prepare<'a>(scene: Scene<'a>, policy: &'a Policy) -> Preparation<'a> {
    ready(Ceiling::new(scene.fleet, Gauge::IoOps, "max_io_ops_per_host", policy.max_io_ops_per_host))
}
