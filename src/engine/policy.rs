//! The operator's options that bear on a decision.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// One more than the number of alternates. At least 1.
    pub max_attempts: usize,
    pub max_placement_results: usize,
    pub host_subset_size: usize,
    pub shuffle_best_same_weighed_hosts: bool,
    pub default_availability_zone: String,
    /// `[compute] packing_host_numa_cells_allocation_strategy`.
    pub pack_numa_cells: bool,
    pub pci_in_placement: bool,
    pub disable_fallback_pcpu_query: bool,

    pub limit_tenants_to_placement_aggregate: bool,
    pub placement_aggregate_required_for_tenants: bool,
    pub query_placement_for_image_type_support: bool,
    pub query_placement_for_routed_network_aggregates: bool,
    pub enable_isolated_aggregate_filtering: bool,
    pub image_metadata_prefilter: bool,
    /// Releases after 27 always do.
    pub query_placement_for_availability_zone: bool,

    pub service_down_time: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            max_placement_results: 1000,
            host_subset_size: 1,
            shuffle_best_same_weighed_hosts: false,
            default_availability_zone: "nova".into(),
            pack_numa_cells: false,
            pci_in_placement: false,
            disable_fallback_pcpu_query: false,
            limit_tenants_to_placement_aggregate: false,
            placement_aggregate_required_for_tenants: false,
            query_placement_for_image_type_support: false,
            query_placement_for_routed_network_aggregates: false,
            enable_isolated_aggregate_filtering: false,
            image_metadata_prefilter: false,
            query_placement_for_availability_zone: true,
            service_down_time: Duration::from_secs(60),
        }
    }
}
