//! IsolatedHostsFilter: isolated images run only on isolated hosts, which by default run nothing else.

use super::support::host_set::HostSet;
use super::{FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::model::{Cause, Reason};

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    let isolation = &options.isolation;
    let hosts = isolation.hosts.iter().map(String::as_str);
    if context.request.image.id.as_ref().is_some_and(|image| isolation.images.contains(image)) {
        ready(HostSet::only(context.fleet, hosts, Reason::never(Cause::NotIsolated)))
    } else if isolation.restrict_hosts_to_images && !isolation.hosts.is_empty() {
        ready(HostSet::except(context.fleet, hosts, Reason::never(Cause::KeptForIsolatedImages)))
    } else {
        Ok(None)
    }
}
