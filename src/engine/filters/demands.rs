//! Which filter carries out a hint, an extra spec or an aggregate's metadata.

use std::sync::Arc;

use super::support::hints;
use super::{FilterFlags, FilterRule, Preparation, named};
use crate::engine::RuleContext;
use crate::fleet::Fleet;
use crate::model::suggest::misspelt;
use crate::model::{Aggregate, Name, Request};

/// A hint, and the filter that reads it.
pub const HINTS: [(&str, &str); 6] = [
    ("same_host", "SameHostFilter"),
    ("different_host", "DifferentHostFilter"),
    ("query", "JsonFilter"),
    ("build_near_host_ip", "SimpleCIDRAffinityFilter"),
    ("different_failure_domain", "FailureDomainFilter"),
    ("reservation", "BlazarFilter"),
];
/// The hints that need no filter of their own.
const OTHER_HINTS: [&str; 3] = ["group", "cidr", "_nova_check_type"];

/// The start of a key in an aggregate's metadata, and the filter that reads it.
pub const METADATA: [(&str, &str); 4] = [
    ("filter_tenant_id", "AggregateMultiTenancyIsolation"),
    ("instance_type", "AggregateTypeAffinityFilter"),
    ("max_instances_per_host", "AggregateNumInstancesFilter"),
    ("max_io_ops_per_host", "AggregateIoOpsFilter"),
];

const BY_EXTRA_SPECS: &str = "AggregateInstanceExtraSpecsFilter";
const AGGREGATE_SCOPE: &str = "aggregate_instance_extra_specs:";
const MOST_WARNINGS: usize = 8;
const LONGEST_QUOTE: usize = 255;

/// A key without a scope is for either of two filters, but hosts have it mostly as their aggregates' metadata.
pub fn is_for_aggregates(key: &str, fleet: &Fleet) -> bool {
    let is_metadata = || fleet.aggregates().all().iter().any(|it| it.metadata.contains_key(key));
    key.starts_with(AGGREGATE_SCOPE) || !key.contains(':') && is_metadata()
}

pub fn has_metadata(aggregate: &Aggregate, start: &str) -> bool {
    aggregate.metadata.keys().any(|key| key.starts_with(start))
}

/// Whether one of the operator's own rules may read a hint. `None` where those rules are not known, as in a client.
pub type OwnRules<'a> = Option<&'a dyn Fn(&str) -> bool>;

pub fn unknown_hint(hint: &str, own_rules: OwnRules) -> Option<String> {
    let known = || HINTS.into_iter().map(|(hint, _)| hint).chain(OTHER_HINTS);
    (known().all(|known| known != hint) && !own_rules.is_some_and(|read| read(hint))).then(|| {
        let filter = if own_rules.is_some() { "filter" } else { "built-in filter" };
        let advice = misspelt(hint, known()).map_or(".".into(), |meant| format!("; did you mean {meant}?"));
        format!("No {filter} reads the hint {}{advice}", quoted(hint))
    })
}

/// A sentence for each part of the request that nothing carries out.
pub fn unenforced(request: &Request, is_enabled: impl Fn(&str) -> bool, own_rules: OwnRules) -> Vec<String> {
    let is_read = |hint| own_rules.is_some_and(|read| read(hint));
    let hints = HINTS.into_iter().filter(|(hint, _)| request.hints.contains_key(*hint) && !is_read(hint));
    let spec = request.flavor.extra_specs.keys().find(|key| key.starts_with(AGGREGATE_SCOPE));
    let asked = (hints.map(|(hint, filter)| (filter, format!("the hint {hint}"))))
        .chain(spec.map(|key| (BY_EXTRA_SPECS, format!("the extra spec {}", quoted(key)))));
    let off = asked.filter(|(filter, _)| !is_enabled(filter)).map(|(filter, what)| is_off(filter, &what));
    let unknown = request.hints.keys().filter_map(|hint| unknown_hint(hint, own_rules));
    let names_none = |hint: &'static str| {
        let value = hints::values(request, hint).iter().find(|value| hints::instance(value).is_none())?;
        Some(format!("The hint {hint} takes UUIDs in lower case, so {:?} names no instance.", quoted(value)))
    };
    off.chain(unknown)
        .chain(["same_host", "different_host"].into_iter().filter_map(names_none))
        .take(MOST_WARNINGS)
        .collect()
}

/// A sentence for each key of the aggregates' metadata that nothing carries out.
pub fn unenforced_metadata(fleet: &Fleet, is_enabled: impl Fn(&str) -> bool) -> Vec<String> {
    let of_key = |(key, filter): (&str, &str)| {
        let aggregate = fleet.aggregates().all().iter().find(|aggregate| has_metadata(aggregate, key))?;
        Some(is_off(filter, &format!("{key} of aggregate {}", aggregate.name)))
    };
    METADATA.into_iter().filter(|(_, filter)| !is_enabled(filter)).filter_map(of_key).collect()
}

pub fn is_off(filter: &str, what: &str) -> String {
    format!("{filter} is not in enabled_filters, so nothing enforces {what}.")
}

fn quoted(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_QUOTE)]
}

/// What a standalone worker adds to Nova's defaults, which ignore hints, NUMA cells, PCI devices and aggregates. None
/// of these has a say unless the request or an aggregate calls for it.
pub fn standalone_defaults() -> Vec<Arc<dyn FilterRule>> {
    let by_request =
        ["SameHostFilter", "DifferentHostFilter", "JsonFilter", "SimpleCIDRAffinityFilter", "FailureDomainFilter"];
    let by_aggregates = [METADATA[0].1, METADATA[1].1, BY_EXTRA_SPECS].into_iter().filter_map(named);
    (by_request.into_iter().filter_map(named))
        .chain(by_aggregates.map(|rule| Arc::new(OnDemand(rule)) as _))
        .chain(["PciPassthroughFilter", "NUMATopologyFilter"].into_iter().filter_map(named))
        .collect()
}

#[derive(Debug)]
struct OnDemand(Arc<dyn FilterRule>);

impl FilterRule for OnDemand {
    fn name(&self) -> &Name {
        self.0.name()
    }

    fn flags(&self) -> FilterFlags {
        self.0.flags()
    }

    fn prepare<'a>(&'a self, context: RuleContext<'a>) -> Preparation<'a> {
        let is_called_for = match METADATA.iter().find(|(_, filter)| *filter == &**self.name()) {
            Some((start, _)) => context.fleet.aggregates().all().iter().any(|it| has_metadata(it, start)),
            None => context.request.flavor.extra_specs.keys().any(|key| is_for_aggregates(key, context.fleet)),
        };
        if is_called_for { self.0.prepare(context) } else { Ok(None) }
    }
}
