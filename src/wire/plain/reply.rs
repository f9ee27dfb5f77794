//! The answers to orders, and to any message that fails.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::catalog::Catalog;
use crate::model::why::{GivenRefusal, Why};
use crate::model::{Fault, Name, Report, Selection};
use crate::wire::{failure, read};

/// The answer to `catalog`: all that a client needs to build a request as the worker would.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CatalogReply {
    #[serde(flatten)]
    pub catalog: Catalog,
    /// Older workers do not send it.
    #[serde(default)]
    pub pci_in_placement: bool,
    /// Those that are enabled. Only a standalone worker sends them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filters: Option<Vec<Name>>,
}

/// The answer to an order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placements {
    pub placements: Vec<Placement>,
    /// What the request asked for, and nothing enforces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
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
        Self { placements: hosts.into_iter().enumerate().filter_map(placement).collect(), warnings: Vec::new() }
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
        let failure = failure::from_fault(fault, request_id);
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
