//! Puts one call through the wire formats and the translation, so that the outcome can be compared with Nova's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::engine::{Policy, query};
use crate::fleet::Fleet;
use crate::model::numa::NumaLimits;
use crate::model::{
    Aggregate, Allocation, Caller, Cell, Fault, FleetUpdate, Name, NetworkNeeds, Node, Selection, Versions,
};
use crate::wire::failure;
use crate::wire::notification::{self, Phase, Scheduling};
use crate::wire::select::{self, Call};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    args: Box<RawValue>,
    release: u32,
    oldest_compute: u32,
    /// The boolean options that are on, by Nova's names.
    options: Vec<String>,
    /// UUID and metadata.
    aggregates: Vec<(Uuid, BTreeMap<String, String>)>,
    /// UUID and whether it is disabled.
    cells: Vec<(Uuid, bool)>,
    nodes: Vec<NodeName>,
    remote_managed_port: bool,
    segment_aggregates: Vec<Vec<Uuid>>,
    /// What to reply with if the translation succeeds.
    selections: Vec<Vec<Choice>>,
    /// Host, UUID and version of the scheduler's own service.
    service: (String, Uuid, u32),
}

#[derive(Deserialize)]
struct NodeName {
    uuid: Uuid,
    cell: Uuid,
    host: Name,
    name: Name,
}

#[derive(Deserialize)]
struct Choice {
    node: NodeName,
    availability_zone: String,
    numa_limits: Option<NumaLimits>,
    allocation: Option<Allocation>,
}

/// Takes a case as JSON, and fails only if that is not one.
pub fn answer(case: &str) -> serde_json::Result<Value> {
    let case: Case = serde_json::from_str(case)?;
    let (host, uuid, version) = &case.service;
    let mut answer = case.run().unwrap_or_else(|fault| json!({"failure": exception(&fault)}));
    answer["service_created"] = json!(notification::service_created(host, *uuid, *version));
    Ok(answer)
}

/// The exception as a reply carries it, less its empty traceback.
fn exception(fault: &Fault) -> Value {
    let sent = failure::from_fault(fault, "req-oracle").to_oslo();
    let mut fields: serde_json::Map<String, Value> = serde_json::from_str(&sent).expect("a failure is a JSON object");
    fields.shift_remove("tb");
    fields.into()
}

impl Case {
    fn run(&self) -> Result<Value, Fault> {
        let call = Call::parse(&self.args, &Caller::default())?;
        let mut scheduling = Scheduling::new(&self.args, &call.request);
        let mut queries = Vec::new();
        if !call.request.is_rebuild() {
            let fleet = self.fleet();
            let segment_aggregates = self.segment_aggregates.clone();
            let network =
                NetworkNeeds { remote_managed_port: self.remote_managed_port, segment_aggregates, fault: None };
            let translated = query::translate(&call.request, &fleet, &self.policy(), &network)?;
            let named = translated.named_node.and_then(|node| fleet.id_of(node)).map(|id| &*fleet.host(id).node);
            scheduling.narrow(&translated.primary, named);
            queries.extend(translated.iter().map(|query| query.query_pairs()));
        }
        let host = &self.service.0;
        let announce = |phase| [scheduling.legacy(phase, host), scheduling.versioned(phase, host, self.release)];
        let selections: Vec<Vec<_>> =
            self.selections.iter().map(|it| it.iter().map(Selection::from).collect()).collect();
        Ok(json!({
            "queries": queries,
            "notifications": ([announce(Phase::Start), announce(Phase::End)].concat()),
            "reply": call.reply(&selections),
            "args": select::to_args(&call.request),
        }))
    }

    fn fleet(&self) -> Fleet {
        let aggregates = self.aggregates.iter().cloned().zip(1..);
        let aggregates = aggregates.map(|((uuid, metadata), id)| Aggregate { id, uuid, metadata, name: String::new() });
        let cells = self.cells.iter().map(|&(uuid, disabled)| Cell { uuid, disabled, ..Cell::default() });
        let nodes = self.nodes.iter().map(|NodeName { uuid, cell, host, name }| {
            (*uuid, Some(Node { uuid: *uuid, cell: *cell, host: host.clone(), name: name.clone(), ..Node::default() }))
        });
        let update = FleetUpdate {
            versions: Some(Versions { release: self.release, oldest_compute: self.oldest_compute }),
            aggregates: Some(Arc::new(aggregates.collect())),
            cells: Some(cells.collect()),
            nodes: nodes.collect(),
            ..FleetUpdate::default()
        };
        let mut fleet = Fleet::new(Arc::new(|_, _| {}));
        fleet.apply(update, Instant::now());
        fleet
    }

    fn policy(&self) -> Policy {
        let on = |name: &str| self.options.iter().any(|option| option == name);
        Policy {
            disable_fallback_pcpu_query: on("disable_fallback_pcpu_query"),
            limit_tenants_to_placement_aggregate: on("limit_tenants_to_placement_aggregate"),
            placement_aggregate_required_for_tenants: on("placement_aggregate_required_for_tenants"),
            query_placement_for_image_type_support: on("query_placement_for_image_type_support"),
            query_placement_for_routed_network_aggregates: on("query_placement_for_routed_network_aggregates"),
            query_placement_for_availability_zone: on("query_placement_for_availability_zone"),
            enable_isolated_aggregate_filtering: on("enable_isolated_aggregate_filtering"),
            image_metadata_prefilter: on("image_metadata_prefilter"),
            ..Policy::default()
        }
    }
}

impl From<&Choice> for Selection {
    fn from(choice: &Choice) -> Self {
        Self {
            node_uuid: choice.node.uuid,
            host: choice.node.host.clone(),
            node: choice.node.name.clone(),
            cell: choice.node.cell,
            availability_zone: choice.availability_zone.clone(),
            numa_limits: choice.numa_limits.clone(),
            size_limits: None,
            allocation: choice.allocation.clone(),
        }
    }
}
