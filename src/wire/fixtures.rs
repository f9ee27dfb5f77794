//! Messages for tests, and ways to damage them.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::object::primitive;

/// Stands for a password. No error, and nothing that is kept, may hold it.
pub const SECRET: &str = "hunter2";

pub fn id(number: u128) -> Uuid {
    Uuid::from_u128(number)
}

pub fn raw(value: &Value) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap()
}

pub fn flavor() -> Value {
    let data = json!({"name": "small", "vcpus": 2, "memory_mb": 512, "root_gb": 10, "ephemeral_gb": 1, "swap": 64,
                      "extra_specs": {"hw:cpu_policy": "dedicated"}});
    primitive("Flavor", "1.2", data)
}

/// The arguments of a 4.5 call with one of everything.
pub fn select_args() -> Value {
    let url = format!("mysql://nova:{SECRET}@db/cell");
    let cell =
        primitive("CellMapping", "1.1", json!({"uuid": id(9), "database_connection": url, "transport_url": url}));
    let destination = json!({"host": "a", "node": "a.example", "cell": cell, "forbidden_aggregates": [id(6)],
                             "aggregates": [format!("{},{}", id(3), id(4)), id(5)]});
    let group = json!({"uuid": id(7), "policy": "anti-affinity", "policies": ["anti-affinity"], "members": [id(8)],
                       "hosts": ["b"], "_rules": {"max_server_per_host": "2"}});
    let properties = primitive("ImageMetaProps", "1.44", json!({"hw_pmu": true, "traits_required": ["CUSTOM_A"]}));
    let numa_cell = json!({"id": 0, "cpuset": [0], "pcpuset": [1], "memory": 512, "pagesize": -2,
                           "cpu_policy": "mixed", "cpu_pinning_raw": {"1": 5}, "cpuset_reserved": [6]});
    let numa =
        json!({"cells": [primitive("InstanceNUMACell", "1.6", numa_cell)], "emulator_threads_policy": "isolate"});
    let pci = primitive(
        "InstancePCIRequest",
        "1.4",
        json!({"count": 1, "spec": [{"vendor_id": "8086"}], "alias_name": "nic"}),
    );
    let port = json!({"requester_id": "port", "resources": {"CUSTOM_LINK": 5}, "required_traits": ["CUSTOM_B"],
                      "aggregates": [[id(3)]], "forbidden_aggregates": [id(4)], "in_tree": id(10)});
    let params = json!({"root_required": ["CUSTOM_C"], "root_forbidden": ["CUSTOM_D"], "same_subtree": [["port"]]});
    let network = primitive("NetworkRequest", "1.3", json!({"network_id": "auto", "port_id": null}));
    let spec = json!({
        "num_instances": 2, "instance_uuid": id(1), "project_id": "project", "user_id": "user", "is_bfv": true,
        "availability_zone": "east", "ignore_hosts": ["c"], "force_hosts": ["d"], "force_nodes": ["e"],
        "scheduler_hints": {"group": [id(7)]},
        "flavor": flavor(),
        "image": primitive("ImageMeta", "1.8", json!({"id": "", "name": "linux", "disk_format": "raw", "properties": properties})),
        "requested_destination": primitive("Destination", "1.4", destination),
        "instance_group": primitive("InstanceGroup", "1.11", group),
        "numa_topology": primitive("InstanceNUMATopology", "1.3", numa),
        "network_metadata": primitive("NetworkMetadata", "1.0", json!({"physnets": ["public"], "tunneled": true})),
        "pci_requests": primitive("InstancePCIRequests", "1.1", json!({"requests": [pci]})),
        "requested_resources": [primitive("RequestGroup", "1.3", port)],
        "request_level_params": primitive("RequestLevelParams", "1.1", params),
        "requested_networks": primitive("NetworkRequestList", "1.1", json!({"objects": [network]})),
    });
    json!({"spec_obj": primitive("RequestSpec", "1.15", spec), "instance_uuids": [id(1), id(2)],
           "return_objects": true, "return_alternates": true})
}

/// The arguments of a 4.0 call.
pub fn legacy_args() -> Value {
    let properties = json!({"architecture": "AMD64", "hw_pmu": "yes", "hw_video_ram": "16", "colour": "red",
                            "vmware_adaptertype": "paraVirtual", "trait:CUSTOM_A": "required"});
    json!({
        "request_spec": {
            "image": {"id": "image", "properties": properties},
            "instance_properties": {"uuid": id(1), "project_id": "project", "numa_topology": null},
            "instance_type": flavor(),
        },
        "filter_properties": {
            "scheduler_hints": {"one": "a", "many": ["b", 3]}, "force_hosts": ["d"],
            "group_updated": true, "group_policies": ["affinity"], "group_hosts": ["b"], "group_members": [id(8)],
        },
    })
}

/// Replaces or removes a few values, anywhere in the message.
pub fn mangled(message: &Value, rng: &mut fastrand::Rng) -> Value {
    let url = format!("rabbit://nova:{SECRET}\", expected \"{SECRET}\": é@broker/");
    let junk = [json!(null), json!(-1), json!(u64::MAX), json!(0.5), json!(true), json!(""), json!(SECRET), json!(url)];
    let mut message = message.clone();
    for _ in 0..rng.usize(1..=2) {
        let mut pointers = Vec::new();
        collect_pointers(&message, String::new(), &mut pointers);
        let target = message.pointer_mut(&rng.choice(pointers).unwrap()).unwrap();
        let scalar = rng.choice(&junk).unwrap().clone();
        match (rng.u8(..6), target) {
            (0, Value::Object(fields)) if !fields.is_empty() => {
                let name = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
                fields.shift_remove(&name);
            }
            (1, target) => *target = json!([scalar]),
            (2, target) => *target = json!({"key": scalar}),
            (_, target) => *target = scalar,
        }
    }
    message
}

fn collect_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(name, field)| (name.clone(), field));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
    for (step, child) in fields.chain(items).filter(|(step, _)| step != "nova_object.changes") {
        collect_pointers(child, format!("{pointer}/{step}"), pointers);
    }
    pointers.push(pointer);
}
