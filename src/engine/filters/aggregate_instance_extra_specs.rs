//! AggregateInstanceExtraSpecsFilter: the host's aggregates meet the flavor's unscoped and
//! `aggregate_instance_extra_specs:` specs.

use super::Preparation;
use super::support::by_class::{Objection, Verdict, by_class};
use super::support::requirement::Requirement;
use crate::engine::{Policy, RuleContext};
use crate::fleet::Membership;
use crate::model::python;

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a Policy) -> Preparation<'a> {
    let requirements: Vec<_> = (context.request.flavor.extra_specs.iter())
        .filter_map(|(key, text)| match key.split_once(':') {
            None => Some((key.as_str(), Requirement::parse(key, text))),
            Some(("aggregate_instance_extra_specs", name)) => Some((name, Requirement::parse(key, text))),
            Some(_) => None,
        })
        .collect();
    if requirements.is_empty() {
        return Ok(None);
    }
    by_class(context.fleet, move |membership| {
        let mut verdicts = requirements.iter().map(|(name, requirement)| judge(membership, name, requirement));
        verdicts.find(|verdict| !matches!(verdict, Ok(None))).unwrap_or(Ok(None))
    })
}

/// Nova tries the values in no set order, so that one which is not a number may or may not fail the request.
/// Here it does only if no other value meets the requirement.
fn judge<'a>(membership: &Membership, name: &str, requirement: &Requirement<'a>) -> Verdict<'a> {
    let mut cause = "has no aggregate metadata for extra spec";
    let mut fault = None;
    for value in membership.values(name).flat_map(python::comma_items) {
        match requirement.is_met_by(value) {
            Ok(true) => return Ok(None),
            Ok(false) => cause = "aggregate metadata does not meet extra spec",
            Err(error) => fault = Some(error),
        }
    }
    fault.map_or(Ok(Some(Objection::never(cause).about(requirement.key()))), Err)
}
