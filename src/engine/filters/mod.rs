//! Nova's host filters. Each is prepared once for an instance, then asked about hosts.

mod aggregate_image_properties_isolation;
mod aggregate_instance_extra_specs;
mod aggregate_io_ops;
mod aggregate_multi_tenancy_isolation;
mod aggregate_num_instances;
mod aggregate_type_affinity;
mod all_hosts;
mod availability_zone;
mod blazar;
mod compute;
mod compute_capabilities;
pub mod demands;
mod different_host;
mod failure_domain;
mod image_properties;
mod io_ops;
mod isolated_hosts;
mod json;
mod metrics;
mod num_instances;
mod numa_topology;
mod options;
mod pci_passthrough;
mod plugin;
mod rule;
mod same_host;
mod server_group_affinity;
mod server_group_anti_affinity;
mod simple_cidr_affinity;
mod support;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::options::{Blazar, FilterOptions, Isolation};
pub use self::rule::{Filter, FilterFlags, FilterRule, Preparation, Prepared, Rerun, prepare, ready};
use super::RuleContext;
use crate::model::{GroupRule, Name};

type Prepare = for<'a> fn(RuleContext<'a>, &'a FilterOptions) -> Preparation<'a>;

/// A filter that is built in: a row of [`ALL`].
#[derive(Debug)]
pub struct FilterClass {
    /// The Python class.
    pub name: &'static str,
    /// The Python module that holds the class.
    module: &'static str,
    flags: FilterFlags,
    enforces: fn(GroupRule) -> bool,
    prepare: Prepare,
}

/// Every built-in filter. A module that starts with a dot is under `nova.scheduler.filters`.
#[rustfmt::skip]
pub static ALL: &[FilterClass] = {
    use Rerun::{Never, OnAllHosts, OnChosenHost};
    &[
        row("AggregateImagePropertiesIsolation", ".aggregate_image_properties_isolation", Never,
            aggregate_image_properties_isolation::prepare).also_on_rebuild(),
        row("AggregateInstanceExtraSpecsFilter", ".aggregate_instance_extra_specs", Never,
            aggregate_instance_extra_specs::prepare),
        row("AggregateIoOpsFilter", ".io_ops_filter", OnChosenHost, aggregate_io_ops::prepare),
        row("AggregateMultiTenancyIsolation", ".aggregate_multitenancy_isolation", Never,
            aggregate_multi_tenancy_isolation::prepare),
        row("AggregateNumInstancesFilter", ".num_instances_filter", OnChosenHost, aggregate_num_instances::prepare),
        row("AggregateTypeAffinityFilter", ".type_filter", Never, aggregate_type_affinity::prepare),
        row("AllHostsFilter", ".all_hosts_filter", Never, all_hosts::prepare),
        row("AvailabilityZoneFilter", ".availability_zone_filter", Never, availability_zone::prepare),
        row("BlazarFilter", "blazarnova.scheduler.filters.blazar_filter", Never, blazar::prepare),
        row("ComputeCapabilitiesFilter", ".compute_capabilities_filter", Never, compute_capabilities::prepare),
        row("ComputeFilter", ".compute_filter", Never, compute::prepare).essential(),
        row("DifferentHostFilter", ".affinity_filter", Never, different_host::prepare),
        row("FailureDomainFilter", "nova_scheduler_filters.failure_domain_filter", OnAllHosts, failure_domain::prepare),
        row("ImagePropertiesFilter", ".image_props_filter", Never, image_properties::prepare).also_on_rebuild(),
        row("IoOpsFilter", ".io_ops_filter", OnChosenHost, io_ops::prepare),
        row("IsolatedHostsFilter", ".isolated_hosts_filter", Never, isolated_hosts::prepare).also_on_rebuild(),
        row("JsonFilter", ".json_filter", OnChosenHost, json::prepare),
        row("MetricsFilter", ".metrics_filter", OnChosenHost, metrics::prepare),
        row("NUMATopologyFilter", ".numa_topology_filter", OnChosenHost, numa_topology::prepare).essential(),
        row("NumInstancesFilter", ".num_instances_filter", OnChosenHost, num_instances::prepare),
        row("PciPassthroughFilter", ".pci_passthrough_filter", OnChosenHost, pci_passthrough::prepare).essential(),
        row("SameHostFilter", ".affinity_filter", Never, same_host::prepare),
        row("ServerGroupAffinityFilter", ".affinity_filter", OnAllHosts, server_group_affinity::prepare)
            .essential().enforcing(|rule| rule == GroupRule::Affinity),
        row("ServerGroupAntiAffinityFilter", ".affinity_filter", OnAllHosts, server_group_anti_affinity::prepare)
            .essential().enforcing(|rule| matches!(rule, GroupRule::AntiAffinity { .. })),
        row("SimpleCIDRAffinityFilter", ".affinity_filter", Never, simple_cidr_affinity::prepare),
    ]
};

/// Nova's default `enabled_filters`.
pub const DEFAULTS: [&str; 5] = [
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
];

pub fn class(name: &str) -> Option<&'static FilterClass> {
    ALL.iter().find(|class| class.name == name)
}

/// A built-in filter with Nova's default options. One that has options of its own needs [`FilterClass::build`].
pub fn named(name: &str) -> Option<Arc<dyn FilterRule>> {
    Some(class(name)?.build(Arc::default()))
}

const fn row(name: &'static str, module: &'static str, rerun: Rerun, prepare: Prepare) -> FilterClass {
    let flags = FilterFlags { rerun, on_rebuild: false, essential: false };
    FilterClass { name, module, flags, enforces: |_| false, prepare }
}

impl FilterClass {
    pub fn build(&'static self, options: Arc<FilterOptions>) -> Arc<dyn FilterRule> {
        Arc::new(BuiltInFilter { name: self.name.into(), class: self, options })
    }

    /// Whether `nova.scheduler.filters.all_filters` includes it.
    pub fn is_in_nova(&self) -> bool {
        self.module.starts_with('.')
    }

    /// What `available_filters` calls it.
    pub fn path(&self) -> String {
        format!("{}{}.{}", if self.is_in_nova() { "nova.scheduler.filters" } else { "" }, self.module, self.name)
    }

    const fn also_on_rebuild(self) -> Self {
        Self { flags: FilterFlags { on_rebuild: true, ..self.flags }, ..self }
    }

    const fn essential(self) -> Self {
        Self { flags: FilterFlags { essential: true, ..self.flags }, ..self }
    }

    const fn enforcing(self, enforces: fn(GroupRule) -> bool) -> Self {
        Self { enforces, ..self }
    }
}

#[derive(Debug)]
struct BuiltInFilter {
    name: Name,
    class: &'static FilterClass,
    options: Arc<FilterOptions>,
}

impl FilterRule for BuiltInFilter {
    fn name(&self) -> &Name {
        &self.name
    }

    fn flags(&self) -> FilterFlags {
        self.class.flags
    }

    fn enforces(&self, rule: GroupRule) -> bool {
        (self.class.enforces)(rule)
    }

    fn prepare<'a>(&'a self, context: RuleContext<'a>) -> Preparation<'a> {
        (self.class.prepare)(context, &self.options)
    }
}
