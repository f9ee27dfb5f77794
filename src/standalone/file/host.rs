//! An entry of the cloud file's `hosts`: identical hosts by their sizes, or one host by its exact `nodes`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use super::number::{Whole, ratio, whole};
use super::{At, ComputeEntry, InstanceEntry, OtherAllocationEntry, Problem, parse};
use crate::model::lenient::{is_default, or_default};
use crate::model::{Labels, Name, Node, Size};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HostEntry {
    pub name: At<Name>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "whole")]
    pub count: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cell: Option<At<Name>>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "never_null")]
    pub zone: Option<At<Name>>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub labels: At<Labels>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub aggregates: Vec<At<Name>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled_reason: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub down: bool,

    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "whole")]
    pub vcpus: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory: Option<Size>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk: Option<Size>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub reserved: Reserved,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub allocation_ratios: Ratios,
    #[serde(default, skip_serializing_if = "is_default")]
    pub arch: Option<String>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub traits: Vec<At<Name>>,
    /// Further inventory of the root provider, by resource class.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub resources: BTreeMap<Name, At<Whole>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub numa: Option<At<NumaEntry>>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub devices: Vec<DeviceEntry>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub child_providers: Vec<ChildEntry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub compute: Option<Box<ComputeEntry>>,

    /// Beside `nodes`, the usage of those includes them. Otherwise it follows from them.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub instances: Vec<At<InstanceEntry>>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub other_allocations: Vec<At<OtherAllocationEntry>>,

    /// As they report themselves, usage included. Their providers are in the file's `providers`.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub nodes: Vec<At<Node>>,
    /// Instances that the usage of `nodes` includes.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub guests: Vec<Uuid>,
    /// Those of `guests` that are deleted and can still be restored.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub soft_deleted: Vec<Uuid>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub arriving: Vec<Uuid>,
    /// By image property and value, how many instances have it.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub image_properties: BTreeMap<Name, BTreeMap<Name, u32>>,
}

/// What a host keeps for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reserved {
    #[serde(deserialize_with = "whole")]
    pub vcpus: u32,
    pub memory: Size,
    pub disk: Size,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ratios {
    #[serde(deserialize_with = "ratio")]
    pub vcpus: f64,
    #[serde(deserialize_with = "ratio")]
    pub memory: f64,
    #[serde(deserialize_with = "ratio")]
    pub disk: f64,
}

impl Default for Ratios {
    /// Nova's initial ratios.
    fn default() -> Self {
        Self { vcpus: 4.0, memory: 1.0, disk: 1.0 }
    }
}

/// CPUs, memory and huge pages are the whole host's, and are split evenly over its NUMA nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NumaEntry {
    #[serde(deserialize_with = "whole")]
    pub nodes: u32,
    #[serde(default = "one", deserialize_with = "whole")]
    pub threads_per_core: u32,
    /// How many of the host's `vcpus` are for pinning.
    #[serde(default, deserialize_with = "whole")]
    pub dedicated_cpus: u32,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub huge_pages: Vec<HugePages>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HugePages {
    pub size: Size,
    pub total: Size,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeviceEntry {
    pub alias: At<Name>,
    #[serde(default = "one", deserialize_with = "whole")]
    pub count: u32,
    /// Without it, the devices are dealt out over the host's NUMA nodes.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "whole")]
    pub numa_node: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChildEntry {
    pub name: At<Name>,
    #[serde(default = "one", deserialize_with = "whole")]
    pub count: u32,
    pub resources: BTreeMap<Name, At<Whole>>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub traits: Vec<At<Name>>,
}

impl HostEntry {
    /// JSON is YAML too, so a host's report follows the same rules as an entry of the file.
    pub fn read(json: &str) -> Result<Self, Problem> {
        parse(json.as_bytes())
    }

    /// With no key of the short form or the long one.
    pub fn without_hardware(self) -> Self {
        let Self { name, cell, zone, labels, aggregates, disabled, disabled_reason, down, .. } = self;
        let of_host = Self { name, cell, zone, labels, aggregates, disabled, disabled_reason, down, ..Self::default() };
        let Self { instances, other_allocations, guests, soft_deleted, arriving, image_properties, .. } = self;
        Self { instances, other_allocations, guests, soft_deleted, arriving, image_properties, ..of_host }
    }

    /// A key that is set and that belongs to the short form alone.
    pub fn short_form_key(&self) -> Option<&'static str> {
        let keys = [
            ("count", self.count.is_some()),
            ("uuid", self.uuid.is_some()),
            ("vcpus", self.vcpus.is_some()),
            ("memory", self.memory.is_some()),
            ("disk", self.disk.is_some()),
            ("reserved", !is_default(&self.reserved)),
            ("allocation_ratios", !is_default(&self.allocation_ratios)),
            ("arch", self.arch.is_some()),
            ("traits", !self.traits.is_empty()),
            ("resources", !self.resources.is_empty()),
            ("numa", self.numa.is_some()),
            ("devices", !self.devices.is_empty()),
            ("child_providers", !self.child_providers.is_empty()),
            ("compute", self.compute.is_some()),
        ];
        keys.into_iter().find_map(|(key, is_set)| is_set.then_some(key))
    }
}

/// A key that is left empty, as by a template, gives an empty name. That is refused later, with its line.
fn never_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<At<Name>>, D::Error> {
    Ok(Some(At::<Option<Name>>::deserialize(deserializer)?.map(Option::unwrap_or_default)))
}

fn one() -> u32 {
    1
}
