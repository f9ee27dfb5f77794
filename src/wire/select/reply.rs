//! A selection, as the conductor reads it.

use serde_json::{Value, json};

use crate::model::{Selection, SizeLimits};
use crate::wire::numa;
use crate::wire::object::primitive;

/// The Placement microversion whose form allocations have.
const ALLOCATION_VERSION: &str = "1.36";

pub fn object(selection: &Selection) -> Value {
    let data = json!({
        "compute_node_uuid": selection.node_uuid,
        "service_host": selection.host,
        "nodename": selection.node,
        "cell_uuid": selection.cell,
        "limits": primitive("SchedulerLimits", "1.0", limits(selection)),
        // JSON within a string, so "null" when nothing is claimed.
        "allocation_request": json!(selection.allocation).to_string(),
        "allocation_request_version": selection.allocation.as_ref().map(|_| ALLOCATION_VERSION),
        "availability_zone": selection.availability_zone,
    });
    primitive("Selection", "1.1", data)
}

pub fn dictionary(selection: &Selection) -> Value {
    let mut limits = limits(selection);
    limits.as_object_mut().into_iter().for_each(|limits| limits.retain(|_, limit| !limit.is_null()));
    json!({"host": selection.host, "nodename": selection.node, "limits": limits})
}

fn limits(selection: &Selection) -> Value {
    let numa_limits = selection.numa_limits.as_ref().map(numa::limits_primitive);
    let SizeLimits { vcpu, disk_gb, memory_mb } = selection.size_limits.unwrap_or_default();
    json!({"numa_topology": numa_limits, "vcpu": vcpu, "disk_gb": disk_gb, "memory_mb": memory_mb})
}
