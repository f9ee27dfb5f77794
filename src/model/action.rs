//! What a message other than a request can ask of a standalone ledger, and the answers. Those with serde are formats.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::lenient::{optional_whole, selector};
use super::{Cast, Labels, Name, Selector, Size, Timestamp};

/// The most items on a page, which is also the default.
pub const LONGEST_PAGE: u32 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Frees instances, wherever they are.
    Release(Vec<Uuid>),
    Cast(Cast),
    /// Ends a move or a resize at its destination.
    Confirm(Uuid),
    /// Ends it at its source.
    Revert(Uuid),
    /// `description` is JSON, with the keys of an entry in a cloud file's `hosts`. `ttl` is in seconds.
    ReportHost {
        host: Name,
        description: Name,
        ttl: Option<u32>,
    },
    Cordon {
        host: Name,
        reason: Option<Name>,
    },
    Uncordon(Name),
    RemoveHost(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InstanceFilter {
    /// An instance that is being moved is on both of its hosts.
    pub host: Option<Name>,
    pub project: Option<Name>,
    pub name: Option<Name>,
    pub group: Option<Name>,
    pub state: Option<InstanceState>,
    #[serde(deserialize_with = "selector")]
    pub labels: Selector,
    #[serde(deserialize_with = "optional_whole")]
    pub limit: Option<u32>,
    /// The page begins after this one.
    pub marker: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum InstanceState {
    Placed,
    Moving,
    Resizing,
    /// Known only from a cast, and so without resources.
    Announced,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InstanceView {
    pub instance: Uuid,
    /// During a move, the destination.
    pub host: Name,
    pub state: InstanceState,
    /// The host that a revert would leave it on.
    pub from: Option<Name>,
    pub name: Option<Name>,
    pub project: Option<Name>,
    pub labels: Labels,
    pub flavor: Option<String>,
    pub vcpus: i64,
    pub memory: Size,
    pub disk: Size,
    pub group: Option<Name>,
    pub created: Option<Timestamp>,
    pub updated: Option<Timestamp>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InstancePage {
    pub instances: Vec<InstanceView>,
    /// The `marker` of the next page, if there is one.
    pub next_marker: Option<Uuid>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostFilter {
    pub host: Option<Name>,
    pub zone: Option<Name>,
    pub state: Option<HostStatus>,
    #[serde(deserialize_with = "selector")]
    pub labels: Selector,
    #[serde(deserialize_with = "optional_whole")]
    pub limit: Option<u32>,
    pub marker: Option<Name>,
}

/// Where several hold, the last counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum HostStatus {
    Up,
    /// By its description.
    Disabled,
    Cordoned,
    Down,
    #[value(skip)]
    Removed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostView {
    pub host: Name,
    pub state: HostStatus,
    /// Why it is cordoned or disabled.
    pub reason: Option<Name>,
    pub zone: String,
    pub labels: Labels,
    pub instances: usize,
    /// By resource class.
    pub usage: BTreeMap<Name, ClassUsage>,
    /// `None` for a host of the cloud file.
    pub reported: Option<Timestamp>,
    /// When it is down, unless it is reported again.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ClassUsage {
    pub used: i64,
    pub capacity: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostPage {
    pub hosts: Vec<HostView>,
    pub next_marker: Option<Name>,
}

/// The answer to a change of a host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostChanged {
    pub host: Name,
    pub state: HostStatus,
}
