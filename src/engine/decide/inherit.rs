//! Recognises a request's own claim in what an instance holds, and works out the answer that goes with it.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::candidate_source::Taken;
use super::instance_cycle::InstanceCycle;
use super::{Candidates, DecisionInput, context, eligibility};
use crate::engine::GroupView;
use crate::engine::candidates::Search;
use crate::engine::query::Queries;
use crate::fleet::{Fleet, NodeIndex, Providers};
use crate::model::{
    Allocation, CandidateQuery, Fault, Holding, Inventory, Provider, ProviderAllocation, Selection, Tree,
};

type Shares = BTreeMap<Uuid, ProviderAllocation>;

pub struct Inherited {
    pub selection: Selection,
    /// What the instance holds apart from the claim: the source of an evacuation.
    pub source: Shares,
}

/// One for each holding, or `None` unless every one has a claim that this request could have made. Filters have no
/// say, since the answer may have been given already. `trees` are those of the nodes, and may be left out where
/// nothing is held on any other provider.
pub fn recognise(
    fleet: &Fleet,
    input: &DecisionInput,
    queries: &Queries,
    holdings: &[Holding],
    trees: &BTreeMap<Uuid, Tree>,
) -> Result<Option<Vec<Inherited>>, Fault> {
    let input = DecisionInput { candidates: Candidates::Unneeded, ..*input };
    let (group, taken) = (GroupView::default(), Taken::default());
    let cycle = InstanceCycle::new(&input, context(fleet, &input, None, &group), &taken, true)?;
    let mut all = Vec::with_capacity(holdings.len());
    for Holding { by_provider: held, .. } in holdings {
        let Some((id, allocation, source)) = find_claim(fleet, &input, queries, held, trees) else { return Ok(None) };
        let Some(selection) = cycle.select(id)? else { return Ok(None) };
        all.push(Inherited { selection: Selection { allocation: Some(allocation), ..selection }, source });
    }
    Ok(Some(all))
}

fn find_claim(
    fleet: &Fleet,
    input: &DecisionInput,
    queries: &Queries,
    held: &Shares,
    trees: &BTreeMap<Uuid, Tree>,
) -> Option<(NodeIndex, Allocation, Shares)> {
    let nodes: Vec<NodeIndex> = held.keys().filter_map(|provider| fleet.id_of(*provider)).collect();
    let has_source = nodes.len() > 1;
    let is_in_tree = |provider: &Uuid, id: NodeIndex| {
        let root = fleet.host(id).node.uuid;
        *provider == root || trees.get(&root).is_some_and(|tree| tree.providers.iter().any(|it| it.uuid == *provider))
    };
    // An evacuation ignores its source. The source of an earlier one is held until that host is up again.
    let may_be_chosen = |&id: &NodeIndex| {
        eligibility::naming_objection(input.request, input.named_node, &fleet.host(id).node).is_none()
            && (!has_source || fleet.is_up(id, input.now, input.policy.shared_options().service_down_time))
    };
    nodes.iter().copied().filter(may_be_chosen).find_map(|id| {
        let mut usable = held.clone();
        usable.retain(|provider, _| nodes.iter().all(|&other| other == id || !is_in_tree(provider, other)));
        // A sharing provider may serve the source alone.
        let takes_all = |allocation: &Allocation| {
            let is_needed = |(provider, _): &(&Uuid, _)| !has_source || is_in_tree(provider, id);
            usable.iter().filter(is_needed).all(|(provider, share)| allocation.by_provider.get(provider) == Some(share))
        };
        let root = fleet.host(id).node.uuid;
        let search = |query| allocation_within(&usable, root, trees.get(&root), query, takes_all);
        let allocation = search(&queries.primary).or_else(|| search(queries.fallback.as_ref()?))?;
        let mut source = held.clone();
        source.retain(|provider, _| has_source && !is_in_tree(provider, id));
        Some((id, allocation, source))
    })
}

/// Placement does not store which provider serves which request group, and the conductor needs that for ports and
/// devices. So the query is run again, on a tree that has only what is held.
fn allocation_within(
    held: &Shares,
    root: Uuid,
    known: Option<&Tree>,
    query: &CandidateQuery,
    mut accept: impl FnMut(&Allocation) -> bool,
) -> Option<Allocation> {
    let mut tree = known.cloned().unwrap_or_default();
    for &uuid in std::iter::once(&root).chain(held.keys()) {
        if tree.providers.iter().all(|provider| provider.uuid != uuid) {
            tree.providers.push(Provider { uuid, parent: (uuid != root).then_some(root), ..Provider::default() });
        }
    }
    for provider in &mut tree.providers {
        let amounts = held.get(&provider.uuid).into_iter().flat_map(|share| share.resources.clone());
        let inventory = |(class, total)| Inventory {
            class,
            total,
            reserved: 0,
            min_unit: 1,
            max_unit: total,
            step_size: 1,
            allocation_ratio: 1.0,
            used: 0,
        };
        provider.inventories = amounts.map(inventory).collect();
    }
    let mut providers = Providers::default();
    providers.put(root, Some(tree));
    // The host may have been disabled or moved since. Only what tells one child provider from another still counts.
    let mut query = CandidateQuery { root_required: [].into(), root_forbidden: [].into(), ..query.clone() };
    for (suffix, group) in &mut query.groups {
        if suffix.is_empty() || known.is_none() {
            (group.required_traits, group.forbidden_traits) = Default::default();
        }
        (group.member_of, group.forbidden_aggregates, group.in_tree) = Default::default();
    }
    Search::new(&providers, &query).find(providers.tree_of(root)?, &mut accept)
}
