//! FailureDomainFilter, from nova-scheduler-filters: on a hint, a server group's members take a failure domain each.

use std::collections::BTreeSet;

use super::support::by_class::by_class;
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::model::{Cause, Reason, python};

const KEY: &str = "failure_domain";

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let is_asked = matches!(context.request.hint("different_failure_domain"), [flag] if python::is_yes(flag));
    if !is_asked || context.request.group.is_none() {
        return Ok(None);
    }
    let members_hosts = context.group.members_on.keys().filter(|host| context.group.lives_on(host));
    let taken: BTreeSet<&str> = (context.group.homes.iter().chain(members_hosts))
        .filter_map(|host| context.fleet.aggregates_of(host).find_map(|aggregate| aggregate.metadata.get(KEY)))
        .map(String::as_str)
        .collect();
    by_class(context.fleet, move |membership| {
        Ok(match membership.values(KEY).next() {
            None | Some("") => Some(Reason::never(Cause::NoFailureDomain)),
            Some(domain) => taken.contains(domain).then(|| Reason::for_now(Cause::SharedFailureDomain)),
        })
    })
}
