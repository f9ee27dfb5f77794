//! Pools of PCI devices, and requests for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The most PCI requests that one guest may have: one for each alias of its flavor and each SR-IOV port.
pub const MAX_PCI_REQUESTS: usize = 256;

/// A host's free devices of one kind. Requests draw on a host's pools in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PciPool {
    pub count: u32,
    pub numa_node: Option<u32>,
    /// `vendor_id`, `product_id`, `dev_type`, `physical_network`, `rp_uuid` and whatever else describes the devices.
    pub tags: BTreeMap<String, String>,
}

/// Tags that a pool must have; `None` asks that it lack the tag.
pub type PciSpec = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PciRequest {
    pub count: u32,
    /// Alternatives: a pool may match any of them.
    pub specs: Vec<PciSpec>,
    /// Set for a flavor's alias, unset for a Neutron port.
    pub alias_name: Option<String>,
    /// With PCI in Placement, the suffixes of this request's groups start with it.
    pub request_id: Option<String>,
    /// The port that needs the device.
    pub requester_id: Option<String>,
    pub numa_policy: PciNumaPolicy,
}

/// How near to a guest's NUMA cells its devices must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PciNumaPolicy {
    /// On one of the cells.
    Required,
    /// On one of the cells, or on no known cell.
    #[default]
    Legacy,
    /// Anywhere, nearest first.
    Preferred,
    /// On the socket of one of the cells.
    Socket,
}
