//! AvailabilityZoneFilter: the host is in the requested zone. Nova has it up to release 27.

use super::support::by_class::{by_class, lists};
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::model::{Cause, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let Some(zone) = context.request.availability_zone.as_deref().filter(|zone| !zone.is_empty()) else {
        return Ok(None);
    };
    let outside = Reason::never(Cause::NotInZone(zone.into()));
    by_class(context.fleet, move |membership| {
        let is_inside =
            lists(membership, "availability_zone", zone).unwrap_or(zone == context.shared.default_availability_zone);
        Ok((!is_inside).then(|| outside.clone()))
    })
}
