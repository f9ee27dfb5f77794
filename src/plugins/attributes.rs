//! The bulky attributes of a `HostState`. A process asks for one when a plugin first reads it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::plugins::Question;
use crate::fleet::NodeIndex;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Attribute {
    AllocationCandidates,
    CpuInfo,
    HostIp,
    Instances,
    Metrics,
    NumaTopology,
    PciStats,
    Service,
    Stats,
    SupportedInstances,
    Traits,
}

impl Attribute {
    /// What `host.py` builds the attribute from.
    pub fn of(self, question: &Question, id: NodeIndex) -> Value {
        let fleet = question.context.fleet;
        let Some(host) = fleet.hosts().get(id as usize) else { return Value::Null };
        let node = &host.node;
        match self {
            Self::AllocationCandidates => json!((question.candidates)(id)),
            Self::CpuInfo => match &node.platform.cpu_info {
                plain @ (Value::Null | Value::String(_)) => plain.clone(),
                parsed => parsed.to_string().into(),
            },
            Self::HostIp => json!(node.address),
            Self::Instances => json!(host.instances.uuids),
            Self::Metrics => json!(node.metrics),
            Self::NumaTopology => json!(node.numa),
            Self::PciStats => json!(node.pci_pools),
            Self::Service => json!(host.service.as_ref().map(|service| {
                let seen = service.last_seen.unwrap_or(question.context.now).timestamp();
                (service.disabled, &service.disabled_reason, service.forced_down, seen)
            })),
            Self::Stats => json!(node.stats),
            Self::SupportedInstances => json!(node.platform.supported_instances),
            Self::Traits => {
                let tree = fleet.summaries()[id as usize].tree.and_then(|tree| fleet.providers().tree(tree));
                json!(tree.map(|tree| &tree.providers[0].traits))
            }
        }
    }
}
