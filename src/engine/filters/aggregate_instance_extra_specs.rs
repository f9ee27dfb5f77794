//! AggregateInstanceExtraSpecsFilter: the host's aggregates meet the flavor's unscoped and
//! `aggregate_instance_extra_specs:` specs.

use super::support::by_class::{Objection, by_class};
use super::support::requirement::Requirement;
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::fleet::Membership;
use crate::model::{Cause, Name, Reason, python};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let requirements: Vec<_> = (context.request.flavor.extra_specs.iter())
        .filter_map(|(key, text)| match key.split_once(':') {
            None => Some((key.as_str(), Name::from(key.as_str()), Requirement::parse(key, text))),
            Some(("aggregate_instance_extra_specs", name)) => {
                Some((name, Name::from(key.as_str()), Requirement::parse(key, text)))
            }
            Some(_) => None,
        })
        .collect();
    if requirements.is_empty() {
        return Ok(None);
    }
    by_class(context.fleet, move |membership| {
        let mut verdicts =
            requirements.iter().map(|(name, key, requirement)| judge(membership, name, key, requirement));
        verdicts.find(|verdict| !matches!(verdict, Ok(None))).unwrap_or(Ok(None))
    })
}

/// Nova tries the values in no set order, so that one which is not a number may or may not fail the request.
/// Here it does only if no other value meets the requirement.
fn judge(membership: &Membership, name: &str, key: &Name, requirement: &Requirement) -> Objection {
    let mut has_metadata = false;
    let mut fault = None;
    for value in membership.values(name).flat_map(python::comma_items) {
        match requirement.is_met_by(value) {
            Ok(true) => return Ok(None),
            Ok(false) => has_metadata = true,
            Err(error) => fault = Some(error),
        }
    }
    let key = key.clone();
    let cause = if has_metadata { Cause::MetadataUnmet { key } } else { Cause::MetadataMissing { key } };
    fault.map_or(Ok(Some(Reason::never(cause))), Err)
}
