//! FailureDomainFilter, from nova-scheduler-filters: on a hint, a server group's members take a failure domain each.

use std::collections::BTreeSet;

use super::support::by_class::by_class;
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::engine::domains::{FAILURE_DOMAIN, failure_domain, wants_own_domain};
use crate::model::{Cause, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    if !wants_own_domain(context.request) {
        return Ok(None);
    }
    let members_hosts = context.group.members_on.keys().filter(|host| context.group.lives_on(host));
    let taken: BTreeSet<&str> = (context.group.homes.iter().chain(members_hosts))
        .filter_map(|host| failure_domain(context.fleet.aggregates_of(host)))
        .collect();
    by_class(context.fleet, move |membership| {
        Ok(match membership.values(FAILURE_DOMAIN).next() {
            None | Some("") => Some(Reason::never(Cause::NoFailureDomain)),
            Some(domain) => taken.contains(domain).then(|| Reason::for_now(Cause::SharedFailureDomain)),
        })
    })
}
