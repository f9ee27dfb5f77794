//! The rules that no option turns off: cells, and the hosts that a request names or selects by their labels.

use uuid::Uuid;

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Cell, Extras, Labels, Node, Reason, Request, same_in_any_case, unmet_label};

/// Which cells a request may use.
pub(super) struct UsableCells<'a> {
    fleet: &'a Fleet,
    /// By cell, why it is out.
    objections: Vec<Option<Reason>>,
    without_cell: Reason,
}

impl<'a> UsableCells<'a> {
    pub fn new(fleet: &'a Fleet, request: &Request) -> Self {
        let objection = |cell: &Cell| match request.destination.only_cell() {
            Some(only) => (cell.uuid != only).then(|| Reason::never(Cause::OtherCell)),
            None if cell.disabled => Some(Reason::for_now(Cause::CellDisabled)),
            None => (!cell.reachable).then(|| Reason::for_now(Cause::CellDown)),
        };
        let objections = fleet.cells().iter().map(objection).collect();
        Self { fleet, objections, without_cell: Reason::for_now(Cause::NoCell) }
    }

    pub fn objection(&self, id: NodeIndex) -> Option<&Reason> {
        match self.fleet.summaries()[id as usize].cell {
            Some(cell) => self.objections[cell as usize].as_ref(),
            None => Some(&self.without_cell),
        }
    }
}

pub(super) fn names_hosts(request: &Request) -> bool {
    let reads_labels = !request.extras.host_labels.is_empty() || request.extras.spread.is_some();
    request.destination.host.is_some() || !request.ignore_hosts.is_empty() || is_forced(request) || reads_labels
}

/// Why the hosts that a request names rule out this node. Which comparisons ignore case follows Nova.
pub(super) fn naming_objection(request: &Request, named_node: Option<Uuid>, node: &Node) -> Option<Cause> {
    let lists_host = |hosts: &[String]| hosts.iter().any(|host| same_in_any_case(host, &node.host));
    let is_requested = match (named_node, &request.destination.host) {
        (Some(named), _) => named == node.uuid,
        (None, Some(host)) => {
            **host == *node.host && request.destination.node.as_deref().is_none_or(|name| name == &*node.name)
        }
        (None, None) => true,
    };
    if !is_requested {
        Some(Cause::NotDestination)
    } else if lists_host(&request.ignore_hosts) {
        Some(Cause::Ignored)
    } else if !request.force_hosts.is_empty() && !lists_host(&request.force_hosts) {
        Some(Cause::NotForcedHost)
    } else if !request.force_nodes.is_empty() && !request.force_nodes.iter().any(|name| **name == *node.name) {
        Some(Cause::NotForcedNode)
    } else {
        label_objection(&request.extras, &node.labels)
    }
}

fn label_objection(extras: &Extras, labels: &Labels) -> Option<Cause> {
    let key =
        unmet_label(&extras.host_labels, labels).or(extras.spread.as_ref().filter(|key| !labels.contains_key(*key)))?;
    Some(if labels.contains_key(key) { Cause::OtherLabel(key.clone()) } else { Cause::NoLabel(key.clone()) })
}

/// Forcing a host skips the filters, except when Nova is only checking that host, as for a rebuild.
pub fn skips_filters(request: &Request) -> bool {
    is_forced(request) && request.hint("_nova_check_type").is_empty()
}

fn is_forced(request: &Request) -> bool {
    !request.force_hosts.is_empty() || !request.force_nodes.is_empty()
}
