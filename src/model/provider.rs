//! Placement's view: providers, what is asked of them, and what is taken from them.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Name, Timestamp};

/// The trait that nova-compute sets on its provider while its service is disabled.
pub const COMPUTE_STATUS_DISABLED: &str = "COMPUTE_STATUS_DISABLED";

/// The trait of a provider that shares its resources with the other providers in its aggregates.
pub const MISC_SHARES_VIA_AGGREGATE: &str = "MISC_SHARES_VIA_AGGREGATE";

/// Amounts by resource class.
pub type Resources = BTreeMap<Name, i64>;

/// The providers that serve each request group, by the group's suffix.
pub type Mappings = BTreeMap<String, Vec<Uuid>>;

/// The resource classes that nearly every instance takes.
pub const USUAL_CLASSES: [&str; 3] = ["DISK_GB", "MEMORY_MB", "VCPU"];

/// A root provider and all its descendants. A sharing provider is a tree like any other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    /// Never empty; the root comes first.
    pub providers: Vec<Provider>,
}

impl Tree {
    pub fn root(&self) -> Uuid {
        self.providers[0].uuid
    }

    /// What is allocated of a class in all its providers, and their capacity.
    pub fn usage(&self, class: &str) -> (i64, i64) {
        let inventories = self.providers.iter().filter_map(|provider| provider.inventory(class));
        inventories
            .fold((0, 0), |(used, capacity), it| (it.used.saturating_add(used), it.capacity().saturating_add(capacity)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub uuid: Uuid,
    pub name: Name,
    pub parent: Option<Uuid>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inventories: Vec<Inventory>,
    /// Sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub traits: Vec<Name>,
    /// Sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregates: Vec<Uuid>,
    /// The consumers whose allocations `used` includes, sorted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<Uuid>,
    /// No part of the provider was read before it had this generation. Known only if it was read through the API.
    #[serde(skip)]
    pub generation: i64,
    /// When Placement last saved it, as of the last time that this was asked.
    #[serde(skip)]
    pub saved: Option<Timestamp>,
}

impl Provider {
    pub fn is_sharing(&self) -> bool {
        self.traits.iter().any(|name| &**name == MISC_SHARES_VIA_AGGREGATE)
    }

    pub fn inventory(&self, class: &str) -> Option<&Inventory> {
        self.inventories.iter().find(|inventory| &*inventory.class == class)
    }

    /// Adds amounts to its usage `times` times, which may be -1.
    pub fn charge(&mut self, resources: &Resources, times: i64) {
        for inventory in &mut self.inventories {
            let amount = resources.get(&inventory.class).map_or(0, |amount| amount.saturating_mul(times));
            inventory.used = inventory.used.saturating_add(amount);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    pub class: Name,
    pub total: i64,
    pub reserved: i64,
    pub min_unit: i64,
    pub max_unit: i64,
    pub step_size: i64,
    /// As Placement's own code reads it from its single-precision column: 1.1, not 1.100000024.
    pub allocation_ratio: f64,
    pub used: i64,
}

impl Inventory {
    /// The most that Placement lets all consumers hold together.
    pub fn capacity(&self) -> i64 {
        self.capacity_at(self.allocation_ratio)
    }

    /// Nova reserves all of a bare-metal node that is in use, being cleaned or in maintenance, and all of a
    /// one-time-use device. Operators do so to drain a host. None of that says how large the provider is.
    pub fn is_all_reserved(&self) -> bool {
        self.total > 0 && self.reserved >= self.total
    }

    /// As it would be with nothing allocated, and back in service.
    pub fn emptied(&self) -> Self {
        Self { used: 0, reserved: if self.is_all_reserved() { 0 } else { self.reserved }, ..self.clone() }
    }

    /// The capacity if the allocation ratio were this one.
    pub fn capacity_at(&self, ratio: f64) -> i64 {
        // The cast saturates, and makes 0 of NaN.
        (self.total.saturating_sub(self.reserved) as f64 * ratio) as i64
    }
}

/// One way to serve a request: Placement's *allocation request*, in its own JSON form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    #[serde(rename = "allocations")]
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
    #[serde(default)]
    pub mappings: Mappings,
}

impl Allocation {
    /// All of it from one provider.
    pub fn on(provider: Uuid, resources: Resources) -> Self {
        Self { by_provider: [(provider, ProviderAllocation { resources })].into(), mappings: Mappings::new() }
    }
}

/// What an allocation takes from one provider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProviderAllocation {
    pub resources: Resources,
}

/// What one consumer holds, as `GET /allocations/{consumer}` gives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Holding {
    #[serde(rename = "allocations")]
    pub by_provider: BTreeMap<Uuid, ProviderAllocation>,
    #[serde(rename = "consumer_generation")]
    pub generation: Option<i64>,
    pub project_id: Option<String>,
    #[serde(skip)]
    pub written: Option<Timestamp>,
}

/// A query for allocation candidates, as `GET /allocation_candidates` 1.36 takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CandidateQuery {
    /// By suffix. The empty suffix is the one group that several providers may serve together.
    pub groups: IndexMap<String, RequestGroup>,
    pub group_policy: Option<GroupPolicy>,
    pub root_required: BTreeSet<Name>,
    pub root_forbidden: BTreeSet<Name>,
    /// Each item lists the suffixes of groups that must lie in one subtree.
    pub same_subtree: Vec<Vec<String>>,
    /// Only Placement is held to this; in memory every host is considered.
    pub limit: Option<usize>,
}

impl CandidateQuery {
    /// What all its groups ask for together.
    pub fn amounts(&self) -> Resources {
        let mut amounts = Resources::new();
        for (class, amount) in self.groups.values().flat_map(|group| &group.resources) {
            let sum = amounts.entry(class.clone()).or_default();
            *sum = sum.saturating_add(*amount);
        }
        amounts
    }

    /// For these amounts anywhere, and nothing else.
    pub fn of(resources: Resources) -> Self {
        Self {
            groups: [(String::new(), RequestGroup { resources, ..RequestGroup::default() })].into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestGroup {
    pub resources: Resources,
    pub required_traits: BTreeSet<Name>,
    pub forbidden_traits: BTreeSet<Name>,
    /// One aggregate of every inner list is needed.
    pub member_of: Vec<Vec<Uuid>>,
    pub forbidden_aggregates: BTreeSet<Uuid>,
    pub in_tree: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPolicy {
    None,
    Isolate,
}

/// Something that a query asks of some provider. A tree has no candidate unless it has such a provider, or the tree of
/// a sharing provider does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Room {
        class: Name,
        amount: i64,
    },
    Trait(Name),
    /// In any one of these aggregates.
    MemberOf(Vec<Uuid>),
}

/// Placement's answer to a [`CandidateQuery`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AllocationCandidates {
    /// In Placement's order.
    pub allocations: Vec<Allocation>,
    /// Capacity less usage of every provider that the answer mentions.
    pub free: foldhash::HashMap<Uuid, Resources>,
    /// Whether the query's limit may have cut the answer short.
    pub truncated: bool,
}

impl AllocationCandidates {
    /// Adds another answer, whose candidates come after these.
    pub fn extend(&mut self, more: Self) {
        self.allocations.extend(more.allocations);
        self.free.extend(more.free);
        self.truncated |= more.truncated;
    }
}
