//! MetricsFilter: the host reports every metric that MetricsWeigher reads.

use super::{Filter, FilterOptions, Preparation, ready};
use crate::engine::RuleContext;
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Mappings, Reason};

struct RequiredMetrics<'a> {
    fleet: &'a Fleet,
    names: &'a [String],
}

pub(super) fn prepare<'a>(context: RuleContext<'a>, options: &'a FilterOptions) -> Preparation<'a> {
    let names = &options.metrics;
    if names.is_empty() { Ok(None) } else { ready(RequiredMetrics { fleet: context.fleet, names }) }
}

impl RequiredMetrics<'_> {
    fn missing(&self, id: NodeIndex) -> Option<&str> {
        let reported = &self.fleet.host(id).node.metrics;
        self.names.iter().map(String::as_str).find(|name| !reported.iter().any(|(metric, _)| **metric == **name))
    }
}

impl Filter for RequiredMetrics<'_> {
    fn passes(&self, id: NodeIndex, _: Option<&Mappings>) -> Result<bool, Fault> {
        Ok(self.missing(id).is_none())
    }

    fn why_not(&self, id: NodeIndex) -> Reason {
        Reason::never(Cause::MissingMetric(self.missing(id).unwrap_or("a metric").into()))
    }
}
