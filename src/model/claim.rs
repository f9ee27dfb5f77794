//! What a placed instance takes from its node.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::numa::{GuestNuma, NetworkMetadata};
use super::pci::PciRequest;
use super::{Allocation, Request};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub instance: Uuid,
    pub node: Uuid,
    pub allocation: Arc<Allocation>,
    pub footprint: Arc<Footprint>,
}

/// The part of an instance's size that filters and weighers see, as its compute will come to report it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub vcpus: i64,
    pub memory_mb: i64,
    pub disk_gb: i64,
    pub numa: Option<GuestNuma>,
    pub network_metadata: Option<NetworkMetadata>,
    pub pci_requests: Vec<PciRequest>,
    pub server_group: Option<Uuid>,
}

impl From<&Request> for Footprint {
    fn from(request: &Request) -> Self {
        Self {
            vcpus: request.flavor.vcpus,
            memory_mb: request.flavor.memory_mb,
            disk_gb: request.flavor.root_gb.saturating_add(request.flavor.ephemeral_gb),
            numa: request.numa.clone(),
            network_metadata: request.network_metadata.clone(),
            pci_requests: request.pci_requests.clone(),
            server_group: request.group.as_ref().and_then(|group| group.uuid),
        }
    }
}

/// The answer to a release. It is sent to clients, so its field names are a format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Released {
    pub released: Vec<Uuid>,
    /// Not in the ledger.
    pub unknown: Vec<Uuid>,
}
