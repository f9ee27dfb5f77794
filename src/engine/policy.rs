//! The operator's options that bear on a decision.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use super::filters::{self, FilterRule};
use super::plugins::Plugins;
use super::rule_context::{RuleContext, SharedOptions};
use super::weighers::{self, Weigher};
use crate::fleet::NodeIndex;
use crate::model::{GroupRule, RoomCost};

#[derive(Clone, Debug)]
pub struct Policy {
    /// One more than the number of alternates. At least 1.
    pub max_attempts: usize,
    pub max_placement_results: usize,
    pub host_subset_size: usize,
    pub shuffle_best_same_weighed_hosts: bool,
    pub default_availability_zone: String,
    pub service_down_time: Duration,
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

    /// In the order in which they run. Each holds its own options.
    pub filters: Vec<Arc<dyn FilterRule>>,
    pub weighers: Vec<Arc<dyn Weigher>>,
    /// What runs those of them that are plugins.
    pub plugins: Option<Arc<dyn Plugins>>,
    /// Set for `strategy = pack`, and then among the weighers too.
    pub packing: Option<Arc<dyn Packs>>,
}

/// What an explanation asks of the packing strategy.
pub trait Packs: Debug + Send + Sync {
    fn costs(&self, context: RuleContext<'_>, id: NodeIndex) -> Vec<RoomCost>;
}

/// The rules that are written as expressions. They run after all others, and can be replaced while a worker runs.
#[derive(Clone, Debug, Default)]
pub struct Expressions {
    pub filters: Vec<Arc<dyn FilterRule>>,
    pub weighers: Vec<Arc<dyn Weigher>>,
    /// Whether any of them needs the hosts' providers in the fleet.
    pub reads_placement: bool,
}

impl Policy {
    pub fn with(&self, expressions: &Expressions) -> Self {
        let filters = [&self.filters[..], &expressions.filters].concat();
        Self { filters, weighers: [&self.weighers[..], &expressions.weighers].concat(), ..self.clone() }
    }

    /// Whether a filter or weigher that carries out a server group's policy is enabled.
    pub fn enforces(&self, rule: GroupRule) -> bool {
        self.filters.iter().any(|filter| filter.enforces(rule))
            || self.weighers.iter().any(|weigher| weigher.enforces(rule))
    }

    pub fn has_filter(&self, name: &str) -> bool {
        self.filters.iter().any(|filter| &**filter.name() == name)
    }

    /// The same, or a prefilter that does that filter's work.
    pub fn has_filter_or_its_like(&self, name: &str) -> bool {
        self.has_filter(name) || name == "AggregateMultiTenancyIsolation" && self.limit_tenants_to_placement_aggregate
    }

    /// Whether one of the operator's own rules may read this hint. What a plugin reads cannot be known.
    pub fn may_read_hint(&self, hint: &str) -> bool {
        self.plugins.is_some()
            || self.filters.iter().any(|filter| filter.may_read_hint(hint))
            || self.weighers.iter().any(|weigher| weigher.may_read_hint(hint))
    }

    /// Whether anything reads `HostInstances::image_properties`.
    pub fn needs_image_properties(&self) -> bool {
        self.weighers.iter().any(|weigher| weigher.needs_image_properties())
    }

    pub fn shared_options(&self) -> SharedOptions<'_> {
        SharedOptions {
            default_availability_zone: &self.default_availability_zone,
            service_down_time: self.service_down_time,
            pack_numa_cells: self.pack_numa_cells,
            pci_in_placement: self.pci_in_placement,
        }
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
            service_down_time: Duration::from_secs(60),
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
            weighers: weighers::all_with(&[]),
            plugins: None,
            packing: None,
        }
    }
}
