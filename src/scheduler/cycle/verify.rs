//! The stages that make an answer rest on data read after its request arrived.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{Cycle, Knowledge, Proposal, Retry, Stage, timed};
use crate::fleet::Fleet;
use crate::model::{FleetUpdate, NodeRef, Request, Selection, Tree};
use crate::scheduler::{Depth, NodeQuery, TreeQuery};

impl Cycle<'_> {
    /// Where a refresh costs next to nothing, one before the decision takes the place of verification after it.
    pub(super) async fn catch_up(&mut self) -> Stage<()> {
        let scheduler = self.scheduler;
        if scheduler.source.refreshes_cheaply() {
            timed(&scheduler.clock, &mut self.timings.verify, scheduler.catch_up(scheduler.clock.now())).await?;
        }
        Ok(())
    }

    /// Reads the proposal's hosts and alternates, unless this request already has. The proposal stands if they are
    /// as the decision saw them; news of other hosts could change only the ranking.
    pub(super) async fn verify(&mut self, proposal: Proposal) -> Stage<Proposal> {
        let scheduler = self.scheduler.clone();
        if scheduler.source.refreshes_cheaply() {
            return Ok(proposal);
        }
        let query = self.unverified(&proposal);
        if query.nodes.is_empty() {
            return Ok(proposal);
        }
        let began = scheduler.clock.now();
        let update = timed(&scheduler.clock, &mut self.timings.verify, scheduler.source.read_nodes(&query)).await?;

        // Another request's read may leave the aggregates out, begin later, and so put the old ones back in the fleet.
        // A tree whose aggregates have changed therefore counts as verified only once the fleet has kept them.
        if has_other_aggregates(&query.trees, &update) {
            self.scheduler.take_in(update, began).await;
            return Err(Retry::Overturned { silent: Vec::new() }.into());
        }
        let answered: HashSet<Uuid> = update.nodes.iter().map(|(uuid, _)| *uuid).collect();
        let mut silent_cells = HashSet::default();
        for (position, node) in query.nodes.iter().enumerate() {
            if answered.contains(&node.uuid) {
                self.known.verified.insert(node.uuid, position < query.with_claims);
            } else {
                silent_cells.insert(node.cell);
                self.known.silent_cell = Some(node.cell);
            }
        }
        self.known.verified_providers.extend(&query.also_providers);
        let queries = self.queries.clone();
        let job = move |fleet: &mut Fleet, known: &Knowledge, request: &Request| {
            scheduler.apply(fleet, update, began);
            if !silent_cells.is_empty() {
                // Trying a large cell's nodes a few at a time would use up the request's rounds.
                let nodes = fleet.hosts().iter().map(|host| &host.node);
                let silent = nodes.filter(|node| silent_cells.contains(&node.cell)).map(|node| node.uuid).collect();
                return Err(Retry::Overturned { silent });
            }
            // Aggregates decide what Placement is asked for, and which failure domains a group's members take.
            let rules_changed = fleet.aggregates_revised_since(proposal.revision)
                && (request.group.is_some() || known.queries(request, fleet, &scheduler.policy) != Ok(queries));
            let is_revised = |host: &Selection| fleet.node_revised_since(host.node_uuid, proposal.revision);
            let is_shared_revised = |&uuid: &Uuid| fleet.shared_provider_revised_since(uuid, proposal.revision);
            let hosts_changed = proposal.selections.iter().flatten().any(is_revised);
            match rules_changed || hosts_changed || proposal.shared_providers.iter().any(is_shared_revised) {
                true => Err(Retry::Overturned { silent: Vec::new() }),
                false => Ok(proposal),
            }
        };
        Ok(self.with_fleet(job).await?)
    }

    fn unverified(&self, Proposal { selections, shared_providers, trees, .. }: &Proposal) -> NodeQuery {
        let mirrored = self.scheduler.source.mirrors_providers();
        let needs_claims = self.scheduler.settings.count_claims_in_flight && !mirrored && !self.request.is_rebuild();
        let chosen = selections.iter().filter_map(|list| list.first()).map(|host| (host, needs_claims));
        let alternates = selections.iter().flat_map(|list| list.iter().skip(1)).map(|host| (host, false));

        let mut query = NodeQuery {
            insist: self.request.destination.only_cell().is_some(),
            without_providers: self.request.is_rebuild(),
            ..NodeQuery::default()
        };
        // A node that was verified with one sharing provider has to be verified again with another.
        let same_providers = shared_providers.is_subset(&self.known.verified_providers);
        let mut listed = HashSet::default();
        for (selection, with_claims) in chosen.chain(alternates) {
            let uuid = selection.node_uuid;
            let is_verified = self.known.verified.get(&uuid).is_some_and(|&had_claims| had_claims || !with_claims);
            if !(is_verified && same_providers) && listed.insert(uuid) {
                query.nodes.push(NodeRef { uuid, host: selection.host.clone(), cell: selection.cell });
                query.with_claims += usize::from(with_claims);
            }
        }
        query.also_providers.extend(shared_providers);
        if !query.without_providers {
            query.trees = self.tree_queries(&query, trees);
        }
        query
    }

    fn tree_queries(&self, query: &NodeQuery, trees: &HashMap<Uuid, Arc<Tree>>) -> Vec<TreeQuery> {
        let mut groups = self.queries.iter().flat_map(|queries| queries.iter()).flat_map(|query| query.groups.values());
        let rests_on_aggregates = !query.also_providers.is_empty()
            || groups.any(|group| !group.member_of.is_empty() || !group.forbidden_aggregates.is_empty());
        let with_usage = if rests_on_aggregates { Depth::UsageAndAggregates } else { Depth::Usage };
        let providers = query.nodes.iter().map(|node| &node.uuid).chain(&query.also_providers);
        let with_depth = |(position, provider): (usize, &Uuid)| {
            let is_chosen = position < query.with_claims;
            let depth = match (self.known.must_ask, is_chosen) {
                // Placement's answer is fresh. This only mends the mirror, which has missed something.
                (true, true) => Depth::Everything,
                (true, false) => query.also_providers.contains(provider).then_some(Depth::Usage)?,
                // One refusal is most likely a lost race. A second may be for something that moves no generation.
                _ if self.retries.refusals_of(*provider) > 1 => Depth::Everything,
                (false, true) => with_usage,
                (false, false) => Depth::Generations,
            };
            Some(TreeQuery { known: trees.get(provider)?.clone(), depth })
        };
        let mut roots = HashSet::default();
        providers.enumerate().filter_map(with_depth).filter(|tree| roots.insert(tree.root())).collect()
    }
}

fn has_other_aggregates(asked: &[TreeQuery], update: &FleetUpdate) -> bool {
    let known = asked.iter().flat_map(|tree| &tree.known.providers);
    let known: HashMap<_, _> = known.map(|provider| (provider.uuid, &provider.aggregates)).collect();
    let mut read = update.trees.iter().filter_map(|(_, tree)| tree.as_ref()).flat_map(|tree| &tree.providers);
    read.any(|provider| known.get(&provider.uuid).is_some_and(|known| **known != provider.aggregates))
}
