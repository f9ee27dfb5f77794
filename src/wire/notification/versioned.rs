//! The versioned payload: each of a request's objects as its payload class.

use serde_json::{Map, Value, json};

use super::DATA;

/// A payload class: its name, its version, and the fields that it copies from its object, as null where unset.
struct Class(&'static str, &'static str, &'static str);

const REQUEST_SPEC: Class = Class(
    "RequestSpecPayload",
    "1.1",
    "instance_uuid project_id user_id availability_zone ignore_hosts num_instances scheduler_hints",
);
const FLAVOR: Class = Class(
    "FlavorPayload",
    "1.4",
    "flavorid name description memory_mb vcpus root_gb ephemeral_gb swap rxtx_factor vcpu_weight disabled is_public \
     extra_specs projects",
);
const IMAGE: Class = Class(
    "ImageMetaPayload",
    "1.0",
    "id name status visibility protected checksum owner size virtual_size container_format disk_format created_at \
     updated_at tags direct_url min_ram min_disk",
);
const SERVER_GROUP: Class =
    Class("ServerGroupPayload", "1.1", "uuid name user_id project_id policy policies members hosts");
const NUMA_TOPOLOGY: Class = Class("InstanceNUMATopologyPayload", "1.0", "emulator_threads_policy");
const NUMA_CELL: Class = Class(
    "InstanceNUMACellPayload",
    "1.2",
    "id cpuset pcpuset cpuset_reserved memory pagesize cpu_pinning_raw cpu_policy cpu_thread_policy",
);
const CPU_TOPOLOGY: Class = Class("VirtCPUTopologyPayload", "1.0", "sockets cores threads");
const PCI_REQUESTS: Class = Class("InstancePCIRequestsPayload", "1.0", "");
const PCI_REQUEST: Class = Class("InstancePCIRequestPayload", "1.1", "count spec alias_name request_id numa_policy");
const DESTINATION: Class = Class("DestinationPayload", "1.0", "aggregates");
const CELL: Class = Class("CellMappingPayload", "2.0", "uuid name disabled");
const RETRIES: Class = Class("SchedulerRetriesPayload", "1.0", "num_attempts");

impl Class {
    /// The payload of an object, with the further fields that `derive` makes of its data; null for no object.
    fn of(&self, object: &Value, derive: impl FnOnce(&Value) -> Value) -> Value {
        let data = &object[DATA];
        if data.is_object() { self.with(data, derive(data)) } else { Value::Null }
    }

    fn copied(&self, object: &Value) -> Value {
        self.of(object, |_| json!({}))
    }

    fn with(&self, data: &Value, mut fields: Value) -> Value {
        let Self(name, version, copied) = self;
        for field in copied.split_whitespace() {
            fields[field] = data[field].clone();
        }
        payload(name, version, fields)
    }
}

/// Unlike other objects, payloads carry no list of changes.
pub fn payload(name: &str, version: &str, data: Value) -> Value {
    let mut payload =
        json!({"nova_object.name": name, "nova_object.namespace": "nova", "nova_object.version": version});
    payload[DATA] = data;
    payload
}

pub fn request_spec(spec: &Value, release: u32) -> Value {
    let instance_of = |data: &Value| data.get("instance_uuid").unwrap_or(&spec["instance_uuid"]).clone();
    let numa_cell =
        |cell| NUMA_CELL.of(cell, |cell| json!({"cpu_topology": CPU_TOPOLOGY.copied(&cell["cpu_topology"])}));
    let numa_cells: Value = items(&spec["numa_topology"][DATA]["cells"]).map(numa_cell).collect();
    let pci_requests: Value = items(&spec["pci_requests"][DATA]["requests"]).map(|it| PCI_REQUEST.copied(it)).collect();
    let tried_nodes = listed(&spec["retry"][DATA]["hosts"]).map(|node| &node["hypervisor_hostname"]);
    let security_groups = listed(&spec["security_groups"]).map(|group| group.get("uuid").unwrap_or(&group["name"]));

    let derived = json!({
        "flavor": FLAVOR.copied(&spec["flavor"]),
        "image": IMAGE.of(&spec["image"], |image| json!({"properties": image_properties(&image["properties"], release)})),
        "numa_topology": NUMA_TOPOLOGY
            .of(&spec["numa_topology"], |data| json!({"instance_uuid": instance_of(data), "cells": numa_cells})),
        "pci_requests": PCI_REQUESTS
            .of(&spec["pci_requests"], |data| json!({"instance_uuid": instance_of(data), "requests": pci_requests})),
        "requested_destination": DESTINATION.of(&spec["requested_destination"], destination),
        "retry": RETRIES.of(&spec["retry"], |_| json!({"hosts": tried_nodes.collect::<Vec<_>>()})),
        "security_groups": security_groups.collect::<Vec<_>>(),
        "instance_group": SERVER_GROUP
            .of(&spec["instance_group"], |group| json!({"rules": group.get("_rules").unwrap_or(&json!({}))})),
        "force_hosts": spec["force_hosts"][0],
        "force_nodes": spec["force_nodes"][0],
    });
    REQUEST_SPEC.with(spec, derived)
}

fn image_properties(object: &Value, release: u32) -> Value {
    let version = match release {
        ..=28 => "1.12",
        29 => "1.13",
        30 => "1.14",
        31 => "1.15",
        32 | 33 => "1.18",
        34.. => "1.20",
    };
    let mut properties = object[DATA].as_object().cloned().unwrap_or_default();
    properties.shift_remove("hw_ephemeral_encryption_secret_uuid");
    payload("ImageMetaPropsPayload", version, properties.into())
}

/// These fields are left out, not null, where they have no value.
fn destination(data: &Value) -> Value {
    let fields = [("host", data["host"].clone()), ("node", data["node"].clone()), ("cell", CELL.copied(&data["cell"]))];
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name.to_owned(), value)).collect::<Map<_, _>>().into()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The data of each object in a list object.
fn listed(list: &Value) -> impl Iterator<Item = &Value> {
    items(&list[DATA]["objects"]).map(|object| &object[DATA])
}
