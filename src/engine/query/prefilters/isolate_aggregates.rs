//! Keeps a request out of every aggregate marked `trait:NAME=required` for a trait that the request does not require.

use super::{Constraints, Inputs, aggregates_where, sql_equal};
use crate::engine::query::groups::{Groups, Pinning};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if !inputs.policy.enable_isolated_aggregate_filtering {
        return Ok(());
    }
    let groups = Groups::read(inputs, constraints, Pinning::AsPcpus)?;
    let is_required = |name: &str| {
        groups.by_suffix.values().flat_map(|group| &group.required_traits).any(|ours| sql_equal(ours, name))
    };
    let isolated = aggregates_where(inputs, |key, value| {
        let name = key.split_once(':').filter(|(prefix, _)| prefix.eq_ignore_ascii_case("trait"));
        sql_equal(value, "required") && name.is_some_and(|(_, name)| !is_required(name))
    });
    // An aggregate whose UUID could not be read has the nil one, and forbidding that would keep nobody out.
    if isolated.iter().any(uuid::Uuid::is_nil) {
        return Err(Fault::Internal("an isolated aggregate has no valid uuid in the API database".into()));
    }
    constraints.forbidden_aggregates.extend(isolated);
    Ok(())
}
