//! A request as the arguments of a call, for when we are the caller.
//!
//! Objects carry the versions of the oldest supported release, which every later one accepts.

use serde_json::{Value, json};
use uuid::Uuid;

use super::group::MAX_PER_HOST_RULE;
use crate::model::numa::{GuestCell, GuestNuma, PageSize};
use crate::model::pci::PciRequest;
use crate::model::{Destination, Flavor, GroupRule, Image, Request, RequestedGroup, RequestedNetwork, ServerGroup};
use crate::wire::object::primitive;

/// The arguments of `select_destinations` 4.5. Python's scheduler accepts them too.
pub fn to_args(request: &Request) -> Value {
    json!({
        "spec_obj": spec(request),
        "instance_uuids": request.instance_uuids,
        "return_objects": true,
        "return_alternates": request.wants_alternates,
    })
}

fn spec(request: &Request) -> Value {
    // Nova's scheduler needs `instance_uuid` even in a request that claims nothing.
    let instance = request.instance_uuid.or(request.claimants().map(|uuids| uuids[0])).unwrap_or_default();
    let pci_requests: Value = request.pci_requests.iter().map(pci_request).collect();
    let networks: Value = request.networks.iter().map(network).collect();
    let params = json!({
        "root_required": request.root_required,
        "root_forbidden": request.root_forbidden,
        "same_subtree": request.same_subtree,
    });
    let names = |names: &[String]| if names.is_empty() { Value::Null } else { json!(names) };
    let data = json!({
        "num_instances": request.num_instances,
        "instance_uuid": instance,
        "project_id": request.project_id,
        "user_id": request.user_id,
        "flavor": flavor(&request.flavor),
        "image": image(&request.image),
        "is_bfv": request.boots_from_volume,
        "availability_zone": request.availability_zone,
        "numa_topology": request.numa.as_ref().map(numa_topology),
        "pci_requests": primitive("InstancePCIRequests", "1.1", json!({"requests": pci_requests})),
        "ignore_hosts": names(&request.ignore_hosts),
        "force_hosts": names(&request.force_hosts),
        "force_nodes": names(&request.force_nodes),
        "requested_destination": destination(&request.destination),
        "instance_group": request.group.as_ref().map(|group| server_group(group, request.extras.group_name.as_deref())),
        "scheduler_hints": request.hints,
        "requested_resources": request.requested_resources.iter().map(request_group).collect::<Value>(),
        "request_level_params": primitive("RequestLevelParams", "1.1", params),
        "requested_networks": primitive("NetworkRequestList", "1.1", json!({"objects": networks})),
        "network_metadata": request.network_metadata.as_ref().map(|it| primitive("NetworkMetadata", "1.0", json!(it))),
        "retry": null,
        "limits": null,
    });
    primitive("RequestSpec", "1.14", unset_if_null(data, &["network_metadata"]))
}

/// Nova refuses null in these fields, but lets them be absent.
fn unset_if_null(mut data: Value, fields: &[&str]) -> Value {
    if let Some(data) = data.as_object_mut() {
        data.retain(|name, value| !(value.is_null() && fields.contains(&name.as_str())));
    }
    data
}

fn flavor(flavor: &Flavor) -> Value {
    let data = json!({
        "name": flavor.name,
        "flavorid": flavor.name,
        "vcpus": flavor.vcpus,
        "memory_mb": flavor.memory_mb,
        "root_gb": flavor.root_gb,
        "ephemeral_gb": flavor.ephemeral_gb,
        "swap": flavor.swap_mb,
        "extra_specs": flavor.extra_specs,
        "disabled": false,
        "is_public": true,
    });
    primitive("Flavor", "1.2", data)
}

fn image(image: &Image) -> Value {
    let properties = primitive("ImageMetaProps", "1.34", json!(image.properties));
    let data = json!({"id": image.id, "name": image.name, "disk_format": image.disk_format, "properties": properties});
    primitive("ImageMeta", "1.8", unset_if_null(data, &["id", "name", "disk_format"]))
}

fn numa_topology(guest: &GuestNuma) -> Value {
    let cells: Value = guest.cells.iter().zip(0..).map(|(cell, position)| numa_cell(cell, position)).collect();
    primitive("InstanceNUMATopology", "1.3", json!({"cells": cells, "emulator_threads_policy": guest.emulator_policy}))
}

fn numa_cell(cell: &GuestCell, position: u32) -> Value {
    let page_size = cell.page_size.map(|size| match size {
        PageSize::Small => json!(-1),
        PageSize::Large => json!(-2),
        PageSize::Any => json!(-3),
        PageSize::Kb(size) => json!(size),
    });
    let data = json!({
        "id": cell.id.unwrap_or(position),
        "cpuset": cell.shared_cpus,
        "pcpuset": cell.dedicated_cpus,
        "cpuset_reserved": (!cell.reserved_cpus.is_empty()).then_some(&cell.reserved_cpus),
        "memory": cell.memory_mb,
        "pagesize": page_size,
        "cpu_pinning_raw": (!cell.pinning.is_empty()).then_some(&cell.pinning),
        "cpu_policy": cell.cpu_policy,
        "cpu_thread_policy": cell.thread_policy,
    });
    primitive("InstanceNUMACell", "1.6", data)
}

fn pci_request(request: &PciRequest) -> Value {
    let data = json!({
        "count": request.count,
        "spec": request.specs,
        "alias_name": request.alias_name,
        "request_id": request.request_id,
        "requester_id": request.requester_id,
        "numa_policy": request.numa_policy,
    });
    primitive("InstancePCIRequest", "1.4", data)
}

fn destination(destination: &Destination) -> Option<Value> {
    if *destination == Destination::default() {
        return None;
    }
    let data = json!({
        "host": destination.host,
        "node": destination.node,
        "cell": destination.cell.map(|uuid| primitive("CellMapping", "1.1", json!({"uuid": uuid, "name": null, "disabled": false}))),
        "allow_cross_cell_move": destination.allow_cross_cell_move,
        "aggregates": destination.aggregates.iter().map(|uuids| alternatives(uuids)).collect::<Value>(),
        "forbidden_aggregates": destination.forbidden_aggregates,
    });
    Some(primitive("Destination", "1.4", unset_if_null(data, &["host"])))
}

/// One item of a destination's `aggregates`.
pub fn alternatives(aggregates: &[Uuid]) -> String {
    aggregates.iter().map(Uuid::to_string).collect::<Vec<_>>().join(",")
}

fn server_group(group: &ServerGroup, name: Option<&str>) -> Value {
    let (policy, rules) = match group.policy {
        GroupRule::Affinity => ("affinity", json!({})),
        GroupRule::AntiAffinity { max_per_host } => {
            ("anti-affinity", json!({MAX_PER_HOST_RULE: max_per_host.to_string()}))
        }
        GroupRule::SoftAffinity => ("soft-affinity", json!({})),
        GroupRule::SoftAntiAffinity => ("soft-anti-affinity", json!({})),
    };
    let data = json!({
        "uuid": group.uuid,
        "name": name,
        "policy": policy,
        "policies": [policy],
        "_rules": rules,
        "members": group.members,
        "hosts": group.hosts,
    });
    primitive("InstanceGroup", "1.11", unset_if_null(data, &["uuid", "name"]))
}

fn request_group(RequestedGroup { requester_id, use_same_provider, group }: &RequestedGroup) -> Value {
    let data = json!({
        "requester_id": requester_id,
        "use_same_provider": use_same_provider,
        "resources": group.resources,
        "required_traits": group.required_traits,
        "forbidden_traits": group.forbidden_traits,
        "aggregates": group.member_of,
        "forbidden_aggregates": group.forbidden_aggregates,
        "in_tree": group.in_tree,
        "provider_uuids": [],
    });
    primitive("RequestGroup", "1.3", data)
}

fn network(network: &RequestedNetwork) -> Value {
    primitive("NetworkRequest", "1.3", json!({"network_id": network.network_id, "port_id": network.port_id}))
}
