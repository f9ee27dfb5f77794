//! Keeps a request within the aggregates of its availability zone. The default zone has none, and so limits nothing.

use super::{Constraints, Inputs, aggregates_where, sql_equal};
use crate::model::Fault;

const LAST_WITH_SWITCH: u32 = 27;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    let enabled = inputs.policy.query_placement_for_availability_zone || inputs.flavor_image.release > LAST_WITH_SWITCH;
    let Some(zone) = inputs.request.availability_zone.as_deref().filter(|zone| enabled && !zone.is_empty()) else {
        return Ok(());
    };
    let in_zone = aggregates_where(inputs, |key, value| sql_equal(value, zone) && sql_equal(key, "availability_zone"));
    if !in_zone.is_empty() {
        constraints.member_of.push(in_zone);
    }
    Ok(())
}
