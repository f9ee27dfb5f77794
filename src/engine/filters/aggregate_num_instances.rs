//! AggregateNumInstancesFilter: NumInstancesFilter, with a limit that aggregates may set.

use super::support::ceiling::Ceiling;
use super::{Preparation, ready};
use crate::engine::{Policy, Scene};
use crate::fleet::Gauge;

pub(super) fn prepare<'a>(scene: Scene<'a>, policy: &'a Policy) -> Preparation<'a> {
    ready(
        Ceiling::new(scene.fleet, Gauge::Instances, "max_instances_per_host", policy.max_instances_per_host)
            .with_overrides(),
    )
}
