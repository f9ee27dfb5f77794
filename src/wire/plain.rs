//! Plain JSON messages, for AMQP clients that know nothing of Nova. `config/messages.schema.json` describes them.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::read;
use crate::catalog::{Catalog, Order};
use crate::model::why::{GivenRefusal, Why};
use crate::model::{Cast, CastInstance, Fault, Name, Report, Selection};

const WHAT: &str = "message";
pub const KEY: &str = "idempotency_key";
const LONGEST_KEY: usize = 255;

/// A message, with what tells it from others.
pub struct Parsed {
    pub message: Message,
    pub key: Option<String>,
    /// The same for messages that differ only in their spacing, the order of their keys, or keys that say nothing.
    pub content: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Schedule(Box<Order>),
    /// Frees instances wherever they are.
    Release(Vec<Uuid>),
    /// Asks for the flavors, server groups and PCI aliases that orders can name.
    Catalog,
    Cast(Cast),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Instances {
    instances: Vec<Uuid>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostInstances {
    host: Name,
    instances: Vec<Uuid>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostInstance {
    host: Name,
    instance: Uuid,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub fn checked_key(key: &str) -> Result<String, String> {
    let is_valid = (1..=LONGEST_KEY).contains(&key.len());
    is_valid.then(|| key.to_owned()).ok_or(format!("`{KEY}` must be a string of 1 to {LONGEST_KEY} bytes"))
}

impl Parsed {
    pub fn parse(body: &str) -> Result<Self, Fault> {
        let mut fields: Map<String, Value> = read::parse(WHAT, body)?;
        let key = match fields.shift_remove(KEY) {
            None | Some(Value::Null) => None,
            Some(key) => Some(checked_key(key.as_str().unwrap_or_default()).map_err(|why| read::invalid(WHAT, why))?),
        };
        let action = fields.shift_remove("action").unwrap_or_else(|| "schedule".into());
        let message = Message::parse(&action, &serde_json::to_string(&fields).unwrap_or_default())?;
        let mut content = if let Message::Schedule(order) = &message { json!(order) } else { Value::Object(fields) };
        if let Value::Object(fields) = &mut content {
            fields.retain(|_, value| ![json!(null), json!(false), json!([]), json!({})].contains(value));
        }
        content.sort_all_objects();
        Ok(Self { message, key, content: format!("{action}{content}") })
    }
}

impl Message {
    fn parse(action: &Value, fields: &str) -> Result<Self, Fault> {
        Ok(match action.as_str().unwrap_or_default() {
            "schedule" => Self::Schedule(read::fields(WHAT, fields)?),
            "release" => Self::Release(read::fields::<Instances>(WHAT, fields)?.instances),
            "catalog" => read::fields(WHAT, fields).map(|Nothing {}| Self::Catalog)?,
            "update_instance_info" => {
                let HostInstances { host, instances } = read::fields(WHAT, fields)?;
                let bare = |uuid| CastInstance { uuid, node: None, vcpus: 0, memory_mb: 0, disk_gb: 0 };
                Self::Cast(Cast::UpdateInstances { host, instances: instances.into_iter().map(bare).collect() })
            }
            "delete_instance_info" => {
                let HostInstance { host, instance } = read::fields(WHAT, fields)?;
                Self::Cast(Cast::DeleteInstance { host, instance })
            }
            "sync_instance_info" => {
                let HostInstances { host, instances } = read::fields(WHAT, fields)?;
                Self::Cast(Cast::SyncInstances { host, instances })
            }
            // A worker reads aggregates from the database or the cloud file, so these need no arguments.
            "update_aggregates" | "delete_aggregate" => {
                read::fields(WHAT, fields).map(|Nothing {}| Self::Cast(Cast::UpdateAggregates(Vec::new())))?
            }
            _ => {
                let actions = "schedule, release, catalog, update_instance_info, delete_instance_info, \
                               sync_instance_info, update_aggregates or delete_aggregate";
                return Err(read::invalid(WHAT, format!("`action` must be {actions}")));
            }
        })
    }
}

/// The answer to `catalog`: all that a client needs to build a request as the worker would.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CatalogReply {
    #[serde(flatten)]
    pub catalog: Catalog,
    /// Older workers do not send it.
    #[serde(default)]
    pub pci_in_placement: bool,
}

/// The answer to an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placements {
    pub placements: Vec<Placement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// `None` in a dry run.
    pub instance: Option<Uuid>,
    #[serde(flatten)]
    pub place: Place,
    pub alternates: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub host: Name,
    pub node: Name,
    pub zone: String,
    pub cell: Uuid,
}

impl From<&Selection> for Place {
    fn from(selection: &Selection) -> Self {
        let Selection { host, node, availability_zone, cell, .. } = selection;
        Self { host: host.clone(), node: node.clone(), zone: availability_zone.clone(), cell: *cell }
    }
}

impl Placements {
    /// Reads the result of `select_destinations`.
    pub fn from_selections(instances: &[Uuid], result: &Value) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Object {
            #[serde(rename = "nova_object.data")]
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            service_host: Name,
            nodename: Name,
            cell_uuid: Uuid,
            availability_zone: Option<String>,
        }
        let place = |Object { data }| Place {
            host: data.service_host,
            node: data.nodename,
            zone: data.availability_zone.unwrap_or_default(),
            cell: data.cell_uuid,
        };
        let lists: Vec<Vec<Object>> = read::parse("answer", &result.to_string())?;
        Ok(Self::new(instances, lists.into_iter().map(|hosts| hosts.into_iter().map(place).collect())))
    }

    pub fn of(instances: &[Uuid], selections: &[Vec<Selection>]) -> Self {
        Self::new(instances, selections.iter().map(|hosts| hosts.iter().map(Place::from).collect()))
    }

    /// Takes each instance's host followed by its alternates.
    fn new(instances: &[Uuid], hosts: impl IntoIterator<Item = Vec<Place>>) -> Self {
        let placement = |(index, hosts): (usize, Vec<Place>)| {
            let mut hosts = hosts.into_iter();
            Some(Placement {
                instance: instances.get(index).copied(),
                place: hosts.next()?,
                alternates: hosts.collect(),
            })
        };
        Self { placements: hosts.into_iter().enumerate().filter_map(placement).collect() }
    }
}

/// The answer to any message that fails, under the key `error`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// A class of `nova.exception`.
    #[serde(rename = "type")]
    pub class: String,
    pub message: String,
    pub request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
}

impl Error {
    /// Pass the report only where the caller may know the fleet.
    pub fn new(fault: &Fault, request_id: &str, report: Option<&Report>) -> Self {
        let failure = super::failure::from_fault(fault, request_id);
        let why = report.filter(|_| matches!(fault, Fault::NoValidHost(_) | Fault::GaveUp(_))).map(Why::from);
        Self {
            class: failure.class,
            message: failure.message.trim_end().into(),
            request_id: Some(request_id.into()),
            why,
        }
    }

    pub fn repeating(GivenRefusal { reason, request_id, why }: GivenRefusal) -> Self {
        Self { why: Some(why), ..Self::new(&Fault::NoValidHost(reason), &request_id, None) }
    }

    pub fn reply(&self) -> Value {
        json!({ "error": self })
    }
}
