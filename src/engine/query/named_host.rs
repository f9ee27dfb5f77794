//! The host or node that a request names.

use uuid::Uuid;

use super::prefilters::sql_equal;
use crate::fleet::Fleet;
use crate::model::{Fault, Node, Request};

/// The nodes that the name stands for; none if the request names nothing.
pub fn nodes(request: &Request, fleet: &Fleet) -> Result<Vec<Uuid>, Fault> {
    let destination = &request.destination;
    let host = chosen(destination.host.as_deref(), &request.force_hosts);
    let name = chosen(destination.node.as_deref(), &request.force_nodes);
    if host.is_none() && name.is_none() {
        return Ok(Vec::new());
    }

    let fits = |node: &&Node| {
        host.is_none_or(|host| sql_equal(host, &node.host))
            && name.is_none_or(|name| sql_equal(name, &node.name))
            && match destination.cell {
                Some(cell) => node.cell == cell,
                // Nova finds a named host even in a disabled cell, but looks for a node's name in enabled cells only.
                None => host.is_some() || fleet.cells().iter().any(|cell| cell.uuid == node.cell && !cell.disabled),
            }
    };
    let indexed = host.into_iter().flat_map(|host| fleet.nodes_of(host));
    let mut found: Vec<&Node> = indexed.map(|id| &*fleet.host(id).node).filter(fits).collect();
    if found.is_empty() {
        found = fleet.hosts().iter().map(|host| &*host.node).filter(fits).collect();
    }
    if found.is_empty() {
        let (host, name) = (host.unwrap_or("None"), name.unwrap_or("None"));
        return Err(Fault::NoValidHost(format!("No such host - host: {host} node: {name} ")));
    }
    if name.is_some() {
        found.truncate(1);
    }
    Ok(found.iter().map(|node| node.uuid).collect())
}

fn chosen<'a>(requested: Option<&'a str>, forced: &'a [String]) -> Option<&'a str> {
    requested.into_iter().chain(forced.first().map(String::as_str)).find(|name| !name.is_empty())
}
