//! ServerGroupSoftAffinityWeigher: prefers hosts with many members of the group.

use super::{Measured, Origin, Scale, WeigherOptions, Weighing};
use crate::model::GroupRule;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    Ok(count_members(weighing, figures, GroupRule::SoftAffinity, 1.0))
}

/// Gives each host `worth` for every member on it, if the group has this rule.
pub(super) fn count_members(
    weighing: &Weighing<'_>,
    figures: &mut Vec<f64>,
    rule: GroupRule,
    worth: f64,
) -> Option<Scale> {
    let context = weighing.context;
    context.request.group.as_ref().filter(|group| group.policy == rule)?;
    weighing.each(figures, Origin::Lowest, |id| worth * f64::from(context.group.count_on_node(id)))
}
