//! The operator's options that bear on a decision.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::filters::{self, FilterKind};
use super::weighers::{self, WeigherKind};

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

    /// In the order in which they run.
    pub filters: Vec<&'static FilterKind>,
    pub service_down_time: Duration,
    pub max_io_ops_per_host: i64,
    pub max_instances_per_host: i64,
    pub default_architecture: Option<String>,
    pub isolation: Isolation,
    pub blazar: Blazar,

    pub weighers: Vec<&'static WeigherKind>,
    /// The multipliers that the operator has set, by [`WeigherKind::key`].
    pub multipliers: BTreeMap<&'static str, f64>,
    /// What a shared image property is worth. If there are none, each is worth 1.
    pub image_property_weights: BTreeMap<String, f64>,
    pub metrics: Metrics,
}

/// The options of IsolatedHostsFilter and AggregateImagePropertiesIsolation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Isolation {
    pub images: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub restrict_hosts_to_images: bool,
    /// The namespace and separator that an aggregate's keys must start with to count; may be empty.
    pub property_prefix: String,
}

/// `[blazar:physical:host]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blazar {
    pub free_pool: String,
    pub allow_preemptibles: bool,
    pub preemptible_pool: String,
    pub owner_key: String,
    pub zone_prefix: String,
}

/// `[metrics]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Metrics {
    pub ratios: Vec<(String, f64)>,
    pub required: bool,
    pub weight_of_unavailable: f64,
}

impl Policy {
    /// A weigher's multiplier for hosts whose aggregates set none.
    pub fn multiplier(&self, weigher: &WeigherKind) -> f64 {
        self.multipliers.get(weigher.key).copied().unwrap_or(weigher.default_multiplier)
    }

    /// Whether anything reads `HostInstances::image_properties`.
    pub fn needs_image_properties(&self) -> bool {
        self.weighers.iter().any(|kind| kind.name == "ImagePropertiesWeigher" && self.multiplier(kind) != 0.0)
    }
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
            filters: filters::DEFAULTS.into_iter().filter_map(filters::named).collect(),
            service_down_time: Duration::from_secs(60),
            max_io_ops_per_host: 8,
            max_instances_per_host: 50,
            default_architecture: None,
            isolation: Isolation {
                images: BTreeSet::new(),
                hosts: BTreeSet::new(),
                restrict_hosts_to_images: true,
                property_prefix: String::new(),
            },
            blazar: Blazar {
                free_pool: "freepool".into(),
                allow_preemptibles: false,
                preemptible_pool: "freepool".into(),
                owner_key: "blazar:owner".into(),
                zone_prefix: "blazar_".into(),
            },
            weighers: weighers::ALL.iter().collect(),
            multipliers: BTreeMap::new(),
            image_property_weights: BTreeMap::new(),
            metrics: Metrics { ratios: Vec::new(), required: true, weight_of_unavailable: -10_000.0 },
        }
    }
}
