//! Makes sure that an answer rests on data read after its request arrived.

use std::time::Instant;

use foldhash::HashSet;
use uuid::Uuid;

use super::{Attempt, Proposal, timed};
use crate::model::{Fault, NodeRef};
use crate::scheduler::NodeQuery;

impl Attempt<'_> {
    /// Reads the proposal's nodes, unless this request already has. Returns whether the proposal stands; it does
    /// if the update shows just what the decision saw.
    pub(super) async fn verify(&mut self, proposal: &Proposal) -> Result<bool, Fault> {
        let query = self.unverified(proposal);
        if query.nodes.is_empty() {
            return Ok(true);
        }
        let began = Instant::now();
        let update = timed(&mut self.timings.verify, self.scheduler.source.read_nodes(&query)).await;
        let update = update?;
        let answered: HashSet<Uuid> = update.nodes.iter().map(|(uuid, _)| *uuid).collect();
        let mut stands = !self.scheduler.apply(update, began);
        let mut silent_cells = HashSet::default();
        for (position, node) in query.nodes.iter().enumerate() {
            if answered.contains(&node.uuid) {
                self.verified.insert(node.uuid, position < query.with_claims);
            } else {
                silent_cells.insert(node.cell);
                stands = false;
            }
        }
        let fleet = self.scheduler.fleet();
        if !silent_cells.is_empty() {
            // Trying a large cell's nodes a few at a time would use up the request's decisions.
            let nodes = fleet.hosts().iter().map(|host| &host.node);
            self.avoid.extend(nodes.filter(|node| silent_cells.contains(&node.cell)).map(|node| node.uuid));
        }
        // Another update may have brought the news first.
        let mut selections = proposal.selections.iter().flatten();
        stands &= !selections.any(|selection| fleet.revised_since(selection.node_uuid, proposal.revision));
        self.surprises += u32::from(!stands);
        Ok(stands)
    }

    fn unverified(&self, proposal: &Proposal) -> NodeQuery {
        let settings = &self.scheduler.settings;
        let mirrored = self.scheduler.source.mirrors_providers();
        let needs_claims = settings.count_claims_in_flight && !mirrored && !self.request.is_rebuild();
        let chosen = proposal.selections.iter().filter_map(|list| list.first()).map(|host| (host, needs_claims));
        let alternates = proposal.selections.iter().flat_map(|list| list.iter().skip(1)).map(|host| (host, false));

        let fleet = self.scheduler.fleet();
        let mut query = NodeQuery { insist: self.request.destination.only_cell().is_some(), ..NodeQuery::default() };
        let mut listed = HashSet::default();
        for (selection, with_claims) in chosen.chain(alternates) {
            let uuid = selection.node_uuid;
            if self.verified.get(&uuid).is_some_and(|&had_claims| had_claims || !with_claims) || !listed.insert(uuid) {
                continue;
            }
            query.nodes.push(NodeRef { uuid, host: selection.host.clone(), cell: selection.cell });
            query.with_claims += usize::from(with_claims);
            let providers = selection.allocation.iter().flat_map(|allocation| allocation.by_provider.keys());
            let is_shared = |provider: &&Uuid| fleet.providers().tree_of(**provider) != fleet.providers().tree_of(uuid);
            query.also_providers.extend(providers.filter(is_shared));
        }
        query.also_providers.sort_unstable();
        query.also_providers.dedup();
        query
    }
}
