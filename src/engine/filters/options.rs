//! The options of the built-in filters.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterOptions {
    pub max_io_ops_per_host: i64,
    pub max_instances_per_host: i64,
    pub default_architecture: Option<String>,
    pub isolation: Isolation,
    pub blazar: Blazar,
    /// The names in `[metrics] weight_setting`.
    pub metrics: Vec<String>,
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

impl Default for FilterOptions {
    fn default() -> Self {
        Self {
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
            metrics: Vec::new(),
        }
    }
}
