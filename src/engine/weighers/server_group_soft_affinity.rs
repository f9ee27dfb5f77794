//! ServerGroupSoftAffinityWeigher: prefers hosts with many members of the group.

use super::Weighing;
use super::scale::{Origin, Scale};
use crate::model::{Fault, GroupRule};

pub(super) fn measure(weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Result<Option<Scale>, Fault> {
    Ok(count_members(weighing, figures, GroupRule::SoftAffinity, 1.0))
}

/// Gives each host `worth` for every member on it, if the group has this rule.
pub(super) fn count_members(
    weighing: &Weighing<'_>,
    figures: &mut Vec<f64>,
    rule: GroupRule,
    worth: f64,
) -> Option<Scale> {
    let scene = weighing.scene;
    let group = scene.request.group.as_ref().filter(|group| group.policy == rule)?;
    let mut counts = vec![0; scene.fleet.hosts().len()];
    for (host, &count) in &scene.group.members_on {
        for id in scene.fleet.nodes_of(host) {
            counts[id as usize] = count;
        }
    }
    // The view leaves out the instance being placed, but Nova counts it on the host that it is moving from.
    let itself = scene.instance.filter(|instance| group.members.contains(instance));
    weighing.each(figures, Origin::Lowest, |id| {
        let is_here = itself.is_some_and(|instance| scene.fleet.host(id).has_instance(instance));
        worth * (f64::from(counts[id as usize]) + f64::from(is_here))
    })
}
