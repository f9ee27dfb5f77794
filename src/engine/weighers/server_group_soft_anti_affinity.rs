//! ServerGroupSoftAntiAffinityWeigher: prefers hosts with few members of the group.

use super::server_group_soft_affinity::count_members;
use super::{Measured, WeigherOptions, Weighing};
use crate::model::GroupRule;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    Ok(count_members(weighing, figures, GroupRule::SoftAntiAffinity, -1.0))
}
