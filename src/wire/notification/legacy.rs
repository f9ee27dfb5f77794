//! The legacy payload: a request as loose dictionaries.

use serde_json::{Map, Value, json};

use super::DATA;

/// Nova prints these by their private attributes. Those include the caller's context, which is left out here.
const WITH_PRIVATE_NAMES: [&str; 3] = ["InstancePCIRequests", "InstancePCIRequest", "VirtCPUTopology"];

const TIMES: [&str; 3] = ["created_at", "updated_at", "deleted_at"];

pub fn request_spec(spec: &Value) -> Value {
    let flavor = plain(&spec["flavor"]);
    let mut instance = Map::new();
    for name in ["numa_topology", "pci_requests", "project_id", "user_id", "availability_zone"] {
        instance.extend(spec.get(name).map(|value| (name.to_owned(), plain(value))));
    }
    instance.extend(spec.get("instance_uuid").map(|uuid| ("uuid".to_owned(), uuid.clone())));
    for name in ["root_gb", "ephemeral_gb", "memory_mb", "vcpus"] {
        instance.insert(name.to_owned(), flavor[name].clone());
    }
    json!({
        "num_instances": spec.get("num_instances").unwrap_or(&json!(1)),
        "image": if spec["image"].is_null() { json!({}) } else { plain(&spec["image"]) },
        "instance_properties": instance,
        "instance_type": flavor,
    })
}

/// Takes objects out of their envelopes.
fn plain(value: &Value) -> Value {
    if let Value::Array(items) = value {
        return items.iter().map(plain).collect();
    }
    let (Some(class), Some(fields)) = (value["nova_object.name"].as_str(), value[DATA].as_object()) else {
        return value.clone();
    };
    let private = WITH_PRIVATE_NAMES.contains(&class);
    let prefix = if private { "_obj_" } else { "" };
    let version = private.then(|| ("VERSION".to_owned(), value["nova_object.version"].clone()));
    let field = |(name, value): (&String, &Value)| {
        let time = value.as_str().filter(|_| TIMES.contains(&name.as_str())).and_then(|time| time.strip_suffix('Z'));
        (format!("{prefix}{name}"), time.map_or_else(|| plain(value), |time| format!("{time}.000000").into()))
    };
    Value::Object(version.into_iter().chain(fields.iter().map(field)).collect())
}
