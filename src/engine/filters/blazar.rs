//! BlazarFilter, from blazar-nova: hosts in Blazar's pools take only the instances that have reserved them.

use super::support::by_class::by_class;
use super::support::hints;
use super::{Blazar, FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::fleet::Membership;
use crate::model::{Aggregate, Cause, Reason, python};

/// Marks the flavor of an instance reservation, which AggregateInstanceExtraSpecsFilter steers.
const INSTANCE_RESERVATION: &str = "aggregate_instance_extra_specs:reservation";

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    let (request, options) = (context.request, &options.blazar);
    let reservations = hints::values(request, "reservation");
    let specs = &request.flavor.extra_specs;
    if !reservations.is_empty() {
        by_class(context.fleet, move |membership| {
            Ok(match pools(membership, options).find(|pool| reservations.contains(&pool.name)) {
                None => Some(Reason::never(Cause::NotInReservation)),
                Some(pool) if admits(pool, &request.project_id, options) => None,
                Some(_) => Some(Reason::never(Cause::ReservationOfOtherProject)),
            })
        })
    } else if specs.contains_key(INSTANCE_RESERVATION) {
        Ok(None)
    } else if options.allow_preemptibles && specs.get("blazar:preemptible").is_some_and(|flag| python::is_yes(flag)) {
        by_class(context.fleet, move |membership| {
            let is_spare = pools(membership, options).map(|pool| &pool.name).eq([&options.preemptible_pool]);
            Ok((!is_spare).then(|| Reason::never(Cause::NotPreemptible)))
        })
    } else {
        by_class(context.fleet, move |membership| {
            Ok(pools(membership, options).next().map(|_| Reason::never(Cause::KeptForReservations)))
        })
    }
}

/// As in Blazar, an aggregate that is a pool both by its zone and by its name comes twice.
fn pools<'a>(membership: &'a Membership, options: &'a Blazar) -> impl Iterator<Item = &'a Aggregate> {
    let is_blazars =
        |zone: &str| !zone.is_empty() && (zone.starts_with(&options.zone_prefix) || zone.starts_with("blazar:"));
    membership.aggregates.iter().flat_map(move |aggregate| {
        let by_zone = aggregate.zone().is_some_and(is_blazars);
        let by_name = aggregate.name == options.free_pool || aggregate.name == options.preemptible_pool;
        std::iter::repeat_n(&**aggregate, usize::from(by_zone) + usize::from(by_name))
    })
}

fn admits(pool: &Aggregate, project: &str, options: &Blazar) -> bool {
    pool.metadata.get(project).is_some_and(|access| !access.is_empty())
        || pool.metadata.get(&options.owner_key).is_some_and(|owner| owner == project)
}
