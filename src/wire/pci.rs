//! PCI pools and requests, as Nova writes them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::numa::ColumnError;
use super::object::{List, Listed, Object, Primitive};
use crate::model::pci::{MAX_PCI_REQUESTS, PciNumaPolicy, PciPool, PciRequest, PciSpec};

/// Reads `compute_nodes.pci_stats`, and puts the pools in the order in which Nova draws on them: fewest tags first.
pub fn pci_pools(column: &str) -> Result<Vec<PciPool>, ColumnError> {
    let mut pools =
        read_pools(column).map_err(|error| ColumnError { column: "pci_stats", cause: error.to_string() })?;
    pools.sort_by_key(|pool| pool.tags.len());
    Ok(pools.into_iter().map(PciPool::from).collect())
}

fn read_pools(column: &str) -> serde_json::Result<Vec<DevicePool>> {
    let column = column.trim();
    if matches!(column, "" | "null" | "{}") {
        Ok(Vec::new())
    } else if column.starts_with('[') {
        Ok(serde_json::from_str::<Vec<PlainPool>>(column)?.into_iter().map(DevicePool::from).collect())
    } else if column.contains("nova_object.name") {
        Ok(serde_json::from_str::<Primitive<List<DevicePool>>>(column)?.into_items().collect())
    } else {
        Ok(vec![serde_json::from_str::<PlainPool>(column)?.into()])
    }
}

/// A tag's value. Nova turns numbers and booleans into text as Python prints them.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Value")]
struct Tag(Option<String>);

impl TryFrom<Value> for Tag {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Ok(Self(match value {
            Value::Null => None,
            Value::String(text) => Some(text),
            Value::Number(number) => Some(number.to_string()),
            Value::Bool(flag) => Some(if flag { "True" } else { "False" }.into()),
            Value::Array(_) | Value::Object(_) => return Err("a PCI tag must be text, not a list or a map"),
        }))
    }
}

#[derive(Deserialize)]
struct DevicePool {
    vendor_id: Tag,
    product_id: Tag,
    numa_node: Option<u32>,
    count: u32,
    #[serde(default)]
    tags: BTreeMap<String, Tag>,
}

impl Object for DevicePool {
    const NAME: &'static str = "PciDevicePool";
}

impl Listed for DevicePool {
    const LIST_NAME: &'static str = "PciDevicePoolList";
}

/// A pool as it was before the column held an object.
#[derive(Deserialize)]
struct PlainPool {
    vendor_id: Tag,
    product_id: Tag,
    numa_node: Option<u32>,
    count: u32,
    #[serde(flatten)]
    tags: BTreeMap<String, Tag>,
}

impl From<PlainPool> for DevicePool {
    fn from(PlainPool { vendor_id, product_id, numa_node, count, tags }: PlainPool) -> Self {
        Self { vendor_id, product_id, numa_node, count, tags }
    }
}

impl From<DevicePool> for PciPool {
    fn from(pool: DevicePool) -> Self {
        let ids = [("vendor_id".into(), pool.vendor_id), ("product_id".into(), pool.product_id)];
        let tags = ids.into_iter().chain(pool.tags).filter_map(|(key, Tag(value))| Some((key, value?)));
        Self { count: pool.count, numa_node: pool.numa_node, tags: tags.collect() }
    }
}

/// The data of an `InstancePCIRequests` object, checked as it is read.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Requests")]
pub struct InstancePciRequests(Vec<PciRequest>);

impl Object for InstancePciRequests {
    const NAME: &'static str = "InstancePCIRequests";
}

impl From<InstancePciRequests> for Vec<PciRequest> {
    fn from(requests: InstancePciRequests) -> Self {
        requests.0
    }
}

#[derive(Deserialize)]
struct Requests {
    #[serde(default)]
    requests: Vec<Primitive<Request>>,
}

#[derive(Deserialize)]
struct Request {
    count: u32,
    spec: Vec<BTreeMap<String, Tag>>,
    alias_name: Option<String>,
    request_id: Option<String>,
    requester_id: Option<String>,
    numa_policy: Option<PciNumaPolicy>,
}

impl Object for Request {
    const NAME: &'static str = "InstancePCIRequest";
}

impl TryFrom<Requests> for InstancePciRequests {
    type Error = String;

    fn try_from(Requests { requests }: Requests) -> Result<Self, String> {
        if requests.len() > MAX_PCI_REQUESTS {
            return Err(format!("a guest may have up to {MAX_PCI_REQUESTS} PCI requests, not {}", requests.len()));
        }
        Ok(Self(requests.into_iter().map(|request| request.data.into()).collect()))
    }
}

impl From<Request> for PciRequest {
    fn from(request: Request) -> Self {
        let spec =
            |tags: BTreeMap<String, Tag>| -> PciSpec { tags.into_iter().map(|(key, tag)| (key, tag.0)).collect() };
        Self {
            count: request.count,
            specs: request.spec.into_iter().map(spec).collect(),
            alias_name: request.alias_name,
            request_id: request.request_id,
            requester_id: request.requester_id,
            numa_policy: request.numa_policy.unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests;
