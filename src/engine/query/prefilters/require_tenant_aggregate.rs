//! Keeps a project within the aggregates whose `filter_tenant_id*` keys name it.

use super::{Constraints, Inputs, aggregates_where, refusal, sql_equal};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if !inputs.policy.limit_tenants_to_placement_aggregate {
        return Ok(());
    }
    let project = &inputs.request.project_id;
    let own = aggregates_where(inputs, |key, value| key.starts_with("filter_tenant_id") && sql_equal(value, project));
    if !own.is_empty() {
        constraints.member_of.push(own);
    } else if inputs.policy.placement_aggregate_required_for_tenants {
        return Err(refusal("No hosts available for tenant"));
    }
    Ok(())
}
