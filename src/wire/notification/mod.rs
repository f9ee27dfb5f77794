//! The notifications that Nova's scheduler sends, in the legacy and the versioned format.

mod legacy;
mod versioned;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use super::object::primitive;
use super::select;
use crate::model::{CandidateQuery, Node, Request};

const DATA: &str = "nova_object.data";

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Notification {
    pub publisher_id: String,
    pub event_type: &'static str,
    pub payload: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There are candidates, or it is a rebuild.
    Start,
    /// The request has succeeded. A failure is not announced.
    End,
}

impl Phase {
    fn event_type(self) -> &'static str {
        match self {
            Self::Start => "scheduler.select_destinations.start",
            Self::End => "scheduler.select_destinations.end",
        }
    }
}

/// A `select_destinations` call to be announced. Notifications repeat much that a [`Request`] leaves out.
pub struct Scheduling {
    /// The data of the `RequestSpec`, less the URLs of its cell.
    spec: Value,
}

impl Scheduling {
    /// `request` is what [`select::Call::parse`] made of `args`.
    pub fn new(args: &RawValue, request: &Request) -> Self {
        let mut args: Value = serde_json::from_str(args.get()).unwrap_or_default();
        let mut take = |pointer: &str| args.pointer_mut(pointer).map(Value::take).filter(Value::is_object);
        let mut spec = take("/spec_obj/nova_object.data").unwrap_or_else(|| {
            let mut spec = select::to_args(request)["spec_obj"][DATA].take();
            if let Some(flavor) = take("/request_spec/instance_type").filter(|flavor| flavor[DATA].is_object()) {
                spec["flavor"] = flavor;
            }
            spec
        });
        if let Some(Value::Object(cell)) =
            spec.pointer_mut("/requested_destination/nova_object.data/cell/nova_object.data")
        {
            cell.retain(|field, _| ["uuid", "name", "disabled"].contains(&field.as_str()));
        }
        Self { spec }
    }

    /// Nova announces the destination as its prefilters and its look-up of a named host have left it.
    pub fn narrow(&mut self, query: &CandidateQuery, named_node: Option<&Node>) {
        let Some(group) = query.groups.get("") else { return };
        let destination = &mut self.spec["requested_destination"];
        if !destination[DATA].is_object() {
            if group.member_of.is_empty() && group.forbidden_aggregates.is_empty() {
                return;
            }
            *destination = primitive("Destination", "1.4", json!({}));
        }
        let destination = &mut destination[DATA];
        if !group.member_of.is_empty() {
            destination["aggregates"] = group.member_of.iter().map(|uuids| select::alternatives(uuids)).collect();
        }
        if let Some(node) = named_node {
            destination["host"] = json!(node.host);
            destination["node"] = json!(node.name);
        }
    }

    pub fn legacy(&self, phase: Phase, host: &str) -> Notification {
        let payload = json!({"request_spec": legacy::request_spec(&self.spec)});
        Notification { publisher_id: format!("scheduler.{host}"), event_type: phase.event_type(), payload }
    }

    /// In the payload versions of that Nova release.
    pub fn versioned(&self, phase: Phase, host: &str, release: u32) -> Notification {
        let payload = versioned::request_spec(&self.spec, release);
        Notification { publisher_id: versioned_publisher(host), event_type: phase.event_type(), payload }
    }
}

/// Announces that the scheduler has made its row in `services`. There is no legacy form of it.
pub fn service_created(host: &str, uuid: Uuid, service_version: u32) -> Notification {
    let data = json!({
        "host": host,
        "binary": "nova-scheduler",
        "topic": "scheduler",
        "report_count": 0,
        "disabled": false,
        "disabled_reason": null,
        "availability_zone": null,
        "last_seen_up": null,
        "forced_down": false,
        "version": service_version,
        "uuid": uuid,
    });
    let payload = versioned::payload("ServiceStatusPayload", "1.1", data);
    Notification { publisher_id: versioned_publisher(host), event_type: "service.create", payload }
}

fn versioned_publisher(host: &str) -> String {
    format!("nova-scheduler:{host}")
}
