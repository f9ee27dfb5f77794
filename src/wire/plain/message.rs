//! The messages that callers send.

use indexmap::IndexMap;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::catalog::Order;
use crate::model::lenient::optional_whole;
use crate::model::suggest::nearest;
use crate::model::{
    Cast, CastInstance, Change, Fault, HostFilter, InstanceFilter, LONGEST_PAGE, MigrationKind, Name, is_fit_name,
};
use crate::wire::read;

const WHAT: &str = "message";
pub const KEY: &str = "idempotency_key";
pub const TOKEN: &str = "token";
const LONGEST_KEY: usize = 255;
const LARGEST_HOST: usize = 64 << 10;
const LONGEST_TTL: u32 = 366 * 86_400;

/// The actions that only a standalone worker takes, apart from `release`.
pub const FLEET_ACTIONS: [&str; 11] = [
    "list",
    "show",
    "move",
    "resize",
    "confirm",
    "revert",
    "list_hosts",
    "report_host",
    "cordon",
    "uncordon",
    "remove_host",
];
/// The other actions that change what the ledger has of instances that exist.
pub const INSTANCE_ACTIONS: [&str; 4] =
    ["release", "update_instance_info", "delete_instance_info", "sync_instance_info"];
pub const OTHER_ACTIONS: [&str; 4] = ["schedule", "catalog", "update_aggregates", "delete_aggregate"];

const MOVE_KEYS: [&str; 3] = ["host", "zone", "host_labels"];
const RESIZE_KEYS: [&str; 8] = ["flavor", "vcpus", "memory", "disk", "extra_specs", "host", "zone", "host_labels"];

/// A message, with what tells it from others.
pub struct Parsed {
    pub action: String,
    pub message: Message,
    pub key: Option<String>,
    pub token: Option<SecretString>,
    /// The same for messages that differ only in their spacing, the order of their keys, or keys that say nothing.
    pub content: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Schedule(Box<Order>),
    /// Places an instance's stored request again, with what the order says in place of what that says.
    Migrate(Uuid, MigrationKind, Box<Order>),
    Change(Change),
    /// Asks for the flavors, server groups and PCI aliases that orders can name.
    Catalog,
    List(InstanceFilter),
    Show(Uuid),
    ListHosts(HostFilter),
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Instance {
    instance: Uuid,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Host {
    host: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cordon {
    host: Name,
    reason: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HostReport {
    host: IndexMap<String, Value>,
    #[serde(default, deserialize_with = "optional_whole")]
    ttl: Option<u32>,
}

pub fn checked_key(key: &str) -> Result<String, String> {
    let is_valid = (1..=LONGEST_KEY).contains(&key.len());
    is_valid.then(|| key.to_owned()).ok_or(format!("`{KEY}` must be a string of 1 to {LONGEST_KEY} bytes"))
}

impl Parsed {
    pub fn parse(body: &str) -> Result<Self, Fault> {
        let mut fields: Map<String, Value> = read::parse(WHAT, body)?;
        let key = match fields.shift_remove(KEY) {
            None | Some(Value::Null) => None,
            Some(key) => Some(checked_key(key.as_str().unwrap_or_default()).map_err(invalid)?),
        };
        let token = fields.shift_remove(TOKEN).and_then(|token| token.as_str().map(SecretString::from));
        let action = fields.shift_remove("action").unwrap_or_else(|| "schedule".into());
        let message = Message::parse(action.as_str().unwrap_or_default(), &fields)?;
        let mut content = if let Message::Schedule(order) = &message { json!(order) } else { Value::Object(fields) };
        if let Value::Object(fields) = &mut content {
            fields.retain(|_, value| match value {
                Value::Null | Value::Bool(false) => false,
                Value::Array(items) => !items.is_empty(),
                Value::Object(fields) => !fields.is_empty(),
                _ => true,
            });
        }
        content.sort_all_objects();
        let content = format!("{action}{content}");
        Ok(Self { action: action.as_str().unwrap_or_default().to_owned(), message, key, token, content })
    }
}

impl Message {
    fn parse(action: &str, all: &Map<String, Value>) -> Result<Self, Fault> {
        let fields = &serde_json::to_string(all).unwrap_or_default();
        let instance = || read::fields(WHAT, fields).map(|Instance { instance }| instance);
        let host = || read::fields(WHAT, fields).map(|Host { host }| host);
        Ok(match action {
            "schedule" => Self::Schedule(read::fields(WHAT, fields)?),
            "catalog" => read::fields(WHAT, fields).map(|Nothing {}| Self::Catalog)?,
            "move" => migration(MigrationKind::Move, &MOVE_KEYS, all)?,
            "resize" => migration(MigrationKind::Resize, &RESIZE_KEYS, all)?,
            "show" => Self::Show(instance()?),
            "list" => read::fields(WHAT, fields)
                .and_then(|it: InstanceFilter| check_limit(it.limit).map(|()| Self::List(it)))?,
            "list_hosts" => read::fields(WHAT, fields)
                .and_then(|it: HostFilter| check_limit(it.limit).map(|()| Self::ListHosts(it)))?,
            "release" => Self::Change(Change::Release(read::fields::<Instances>(WHAT, fields)?.instances)),
            "confirm" => Self::Change(Change::Confirm(instance()?)),
            "revert" => Self::Change(Change::Revert(instance()?)),
            "report_host" => Self::Change(host_report(read::fields(WHAT, fields)?)?),
            "uncordon" => Self::Change(Change::Uncordon(host()?)),
            "remove_host" => Self::Change(Change::RemoveHost(host()?)),
            "cordon" => match read::fields(WHAT, fields)? {
                Cordon { reason: Some(reason), .. } if !is_fit_name(&reason) => {
                    return Err(invalid("`reason` needs 1 to 255 bytes of printable text"));
                }
                Cordon { host, reason } => Self::Change(Change::Cordon { host, reason }),
            },
            _ => Self::Change(Change::Cast(cast(action, fields)?)),
        })
    }
}

fn cast(action: &str, fields: &str) -> Result<Cast, Fault> {
    Ok(match action {
        "update_instance_info" => {
            let HostInstances { host, instances } = read::fields(WHAT, fields)?;
            let bare = |uuid| CastInstance { uuid, node: None, vcpus: 0, memory_mb: 0, disk_gb: 0 };
            Cast::UpdateInstances { host, instances: instances.into_iter().map(bare).collect() }
        }
        "delete_instance_info" => {
            let HostInstance { host, instance } = read::fields(WHAT, fields)?;
            Cast::DeleteInstance { host, instance }
        }
        "sync_instance_info" => {
            let HostInstances { host, instances } = read::fields(WHAT, fields)?;
            Cast::SyncInstances { host, instances }
        }
        // A worker reads aggregates from the database or the cloud file, so these need no arguments.
        "update_aggregates" | "delete_aggregate" => {
            read::fields(WHAT, fields).map(|Nothing {}| Cast::UpdateAggregates(Vec::new()))?
        }
        _ => {
            let all = [
                &OTHER_ACTIONS[..2],
                &INSTANCE_ACTIONS[..1],
                &FLEET_ACTIONS,
                &INSTANCE_ACTIONS[1..],
                &OTHER_ACTIONS[2..],
            ]
            .concat();
            let meant = Some(action)
                .filter(|action| is_fit_name(action))
                .and_then(|action| nearest(action, all.iter().copied()));
            let advice = meant.map(|meant| format!("; did you mean {meant}")).unwrap_or_default();
            return Err(invalid(format!("`action` must be one of {}{advice}", all.join(", "))));
        }
    })
}

fn migration(kind: MigrationKind, keys: &[&str], all: &Map<String, Value>) -> Result<Message, Fault> {
    let (instance, order): (Map<_, _>, Map<_, _>) = all.clone().into_iter().partition(|(key, _)| key == "instance");
    let Instance { instance } = read::fields(WHAT, &Value::Object(instance).to_string())?;
    if let Some(key) = order.keys().find(|key| !keys.contains(&key.as_str())) {
        let key = Some(key.as_str()).filter(|key| is_fit_name(key)).unwrap_or_default();
        return Err(invalid(format!("unknown field `{key}`, expected one of instance, {}", keys.join(", "))));
    }
    let order: Box<Order> = read::fields(WHAT, &Value::Object(order).to_string())?;
    if kind == MigrationKind::Resize && !order.says_anything_of_the_flavor() {
        return Err(invalid("a resize needs a `flavor`, a size or `extra_specs`"));
    }
    Ok(Message::Migrate(instance, kind, order))
}

fn host_report(HostReport { host, ttl }: HostReport) -> Result<Change, Fault> {
    let name = host.get("name").and_then(Value::as_str).filter(|name| is_fit_name(name));
    let name = name.ok_or_else(|| invalid("`host` needs a `name` of 1 to 255 bytes of printable text"))?;
    if name != name.trim() {
        return Err(invalid(format!("the host's name {name:?} begins or ends with a space")));
    }
    // An agent that writes its keys in another order each time must not seem to have changed.
    let mut description = json!(host);
    description.sort_all_objects();
    let description = description.to_string();
    if description.len() > LARGEST_HOST {
        return Err(invalid(format!("`host` may take {LARGEST_HOST} bytes at most")));
    }
    if ttl.is_some_and(|ttl| !(1..=LONGEST_TTL).contains(&ttl)) {
        return Err(invalid(format!("`ttl` must be from 1 to {LONGEST_TTL} seconds")));
    }
    Ok(Change::ReportHost { host: name.into(), description: description.into(), ttl })
}

fn check_limit(limit: Option<u32>) -> Result<(), Fault> {
    match limit {
        None | Some(1..=LONGEST_PAGE) => Ok(()),
        Some(_) => Err(invalid(format!("`limit` must be from 1 to {LONGEST_PAGE}"))),
    }
}

fn invalid(why: impl std::fmt::Display) -> Fault {
    read::invalid(WHAT, why)
}
