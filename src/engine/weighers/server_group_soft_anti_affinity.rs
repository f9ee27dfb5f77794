//! ServerGroupSoftAntiAffinityWeigher: prefers hosts with few members of the group.

use super::Weighing;
use super::scale::Scale;
use super::server_group_soft_affinity::count_members;
use crate::model::{Fault, GroupRule};

pub(super) fn measure(weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Result<Option<Scale>, Fault> {
    Ok(count_members(weighing, figures, GroupRule::SoftAntiAffinity, -1.0))
}
