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
mod different_host;
mod failure_domain;
mod image_properties;
mod io_ops;
mod isolated_hosts;
mod json;
mod metrics;
mod num_instances;
mod numa_topology;
mod pci_passthrough;
mod same_host;
mod server_group_affinity;
mod server_group_anti_affinity;
mod simple_cidr_affinity;
mod support;
#[cfg(test)]
mod tests;

use std::fmt;

use super::{Policy, RuleContext};
use crate::fleet::NodeIndex;
use crate::model::numa::NumaLimits;
use crate::model::{Fault, Mappings, Reason};

/// A rule, prepared for one instance of one request.
pub trait Filter {
    /// `mappings` are those of the allocation candidate in question, and matter only if [`Self::reads_mappings`].
    fn passes(&self, id: NodeIndex, mappings: Option<&Mappings>) -> Result<bool, Fault>;

    /// Keeps the hosts that pass without regard to any candidate, in order. After a fault, `hosts` means nothing.
    fn retain(&self, hosts: &mut Vec<NodeIndex>) -> Result<(), Fault> {
        let ids = hosts.as_mut_slice();
        let mut kept = 0;
        for index in 0..ids.len() {
            // No branch on the verdict, which a processor cannot predict.
            let id = ids[index];
            ids[kept] = id;
            kept += usize::from(self.passes(id, None)?);
        }
        hosts.truncate(kept);
        Ok(())
    }

    /// Only for a host that did not pass.
    fn why_not(&self, id: NodeIndex) -> Reason;

    /// Whether the verdict depends on which of a host's allocation candidates is used.
    fn reads_mappings(&self) -> bool {
        false
    }

    /// What the compute is to be told, for a host that passed.
    fn limits(&self, _id: NodeIndex) -> Option<NumaLimits> {
        None
    }
}

/// Where a filter must run again for the next instance of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rerun {
    /// Nova's `run_filter_once_per_request`.
    Never,
    /// Only taking from a host can change its verdict.
    OnChosenHost,
    OnAllHosts,
}

pub struct Prepared<'a> {
    pub name: &'static str,
    pub rerun: Rerun,
    pub filter: Box<dyn Filter + 'a>,
}

/// `None` if the filter can reject no host for this request. An error refuses the request outright.
type Preparation<'a> = Result<Option<Box<dyn Filter + 'a>>, Fault>;

/// A row of [`ALL`].
pub struct FilterKind {
    /// The Python class.
    pub name: &'static str,
    /// The Python module that holds the class.
    module: &'static str,
    rerun: Rerun,
    on_rebuild: bool,
    prepare: for<'a> fn(RuleContext<'a>, &'a Policy) -> Preparation<'a>,
}

impl PartialEq for FilterKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for FilterKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

const fn row(
    name: &'static str,
    module: &'static str,
    rerun: Rerun,
    prepare: for<'a> fn(RuleContext<'a>, &'a Policy) -> Preparation<'a>,
) -> FilterKind {
    FilterKind { name, module, rerun, on_rebuild: false, prepare }
}

impl FilterKind {
    /// Whether `nova.scheduler.filters.all_filters` includes it.
    pub fn is_in_nova(&self) -> bool {
        self.module.starts_with('.')
    }

    /// What `available_filters` calls it.
    pub fn path(&self) -> String {
        format!("{}{}.{}", if self.is_in_nova() { "nova.scheduler.filters" } else { "" }, self.module, self.name)
    }

    /// Nova's `RUN_ON_REBUILD`: for filters that judge the image, which is all that a rebuild changes.
    const fn also_on_rebuild(self) -> Self {
        Self { on_rebuild: true, ..self }
    }
}

/// Every filter. A module that starts with a dot is under `nova.scheduler.filters`.
#[rustfmt::skip]
pub static ALL: &[FilterKind] = {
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
        row("ComputeFilter", ".compute_filter", Never, compute::prepare),
        row("DifferentHostFilter", ".affinity_filter", Never, different_host::prepare),
        row("FailureDomainFilter", "nova_scheduler_filters.failure_domain_filter", OnAllHosts, failure_domain::prepare),
        row("ImagePropertiesFilter", ".image_props_filter", Never, image_properties::prepare).also_on_rebuild(),
        row("IoOpsFilter", ".io_ops_filter", OnChosenHost, io_ops::prepare),
        row("IsolatedHostsFilter", ".isolated_hosts_filter", Never, isolated_hosts::prepare).also_on_rebuild(),
        row("JsonFilter", ".json_filter", OnChosenHost, json::prepare),
        row("MetricsFilter", ".metrics_filter", OnChosenHost, metrics::prepare),
        row("NUMATopologyFilter", ".numa_topology_filter", OnChosenHost, numa_topology::prepare),
        row("NumInstancesFilter", ".num_instances_filter", OnChosenHost, num_instances::prepare),
        row("PciPassthroughFilter", ".pci_passthrough_filter", OnChosenHost, pci_passthrough::prepare),
        row("SameHostFilter", ".affinity_filter", Never, same_host::prepare),
        row("ServerGroupAffinityFilter", ".affinity_filter", OnAllHosts, server_group_affinity::prepare),
        row("ServerGroupAntiAffinityFilter", ".affinity_filter", OnAllHosts, server_group_anti_affinity::prepare),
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

pub fn named(name: &str) -> Option<&'static FilterKind> {
    ALL.iter().find(|kind| kind.name == name)
}

/// The enabled filters that have a say on this instance, in their configured order.
pub fn prepare<'a>(context: RuleContext<'a>, policy: &'a Policy) -> Result<Vec<Prepared<'a>>, Fault> {
    let is_rebuild = context.request.is_rebuild();
    let mut prepared = Vec::new();
    for kind in policy.filters.iter().filter(|kind| kind.on_rebuild || !is_rebuild) {
        if let Some(filter) = (kind.prepare)(context, policy)? {
            prepared.push(Prepared { name: kind.name, rerun: kind.rerun, filter });
        }
    }
    Ok(prepared)
}

fn ready<'a>(filter: impl Filter + 'a) -> Preparation<'a> {
    Ok(Some(Box::new(filter)))
}
