//! AggregateMultiTenancyIsolation: a host whose aggregates list projects is for those projects alone.

use super::support::by_class::{any_lists, by_class};
use super::{FilterOptions, Preparation};
use crate::engine::RuleContext;
use crate::model::{Cause, Reason};

const KEY: &str = "filter_tenant_id";

/// The first release in which any key that starts with [`KEY`] counts.
const SUFFIXES_SINCE: u32 = 30;

pub(super) fn prepare<'a>(context: RuleContext<'a>, _: &'a FilterOptions) -> Preparation<'a> {
    let takes_suffixes = context.fleet.versions().release >= SUFFIXES_SINCE;
    let lists_projects = move |key: &str| key == KEY || (takes_suffixes && key.starts_with(KEY));
    by_class(context.fleet, move |membership| {
        let metadata = membership.aggregates.iter().flat_map(|aggregate| &aggregate.metadata);
        let projects = metadata.filter(|(key, _)| lists_projects(key)).map(|(_, list)| list.as_str());
        let is_barred = any_lists(projects, &context.request.project_id) == Some(false);
        Ok(is_barred.then(|| Reason::never(Cause::KeptForOtherProjects)))
    })
}
