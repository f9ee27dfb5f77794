//! Why Placement leaves a host out, where its tables cannot be read.
//!
//! The query is relaxed to one term at a time: one unit of each class, then the same within each set of aggregates.
//! The answers describe the providers well enough for the in-memory search to name the term that a host fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use crate::engine::candidates::Search;
use crate::engine::query::Queries;
use crate::engine::{self, CandidateIndex};
use crate::fleet::{Fleet, HostState, NodeIndex};
use crate::model::{AllocationCandidates, CandidateQuery, Cause, Fault, FleetUpdate, Name, Reason, RequestGroup};
use crate::openstack::Cloud;
use crate::scheduler::Source;
use crate::scheduler::sandbox::{self, Sandbox};

/// The most trees of nodes that are read in full, at four calls a provider.
const MOST_READ: usize = 50;

/// Puts an estimate of the providers that matter to the queries into the sandbox's fleet.
pub async fn estimate(cloud: &Cloud, sandbox: &mut Sandbox, queries: &Queries) -> Result<(), Fault> {
    let mut trees = BTreeMap::new();
    let mut memberships: HashMap<Uuid, BTreeSet<Uuid>> = HashMap::default();
    let (classes, aggregate_sets) = (classes(queries), aggregate_sets(queries));
    for class in &classes {
        let (_, seen) = cloud.probe(&one_unit(class, None)).await?;
        trees.extend(seen.into_iter().map(|tree| (tree.providers[0].uuid, tree)));
        for set in &aggregate_sets {
            let (candidates, _) = cloud.probe(&one_unit(class, Some(set))).await?;
            for provider in candidates.allocations.iter().flat_map(|allocation| allocation.by_provider.keys()) {
                memberships.entry(*provider).or_default().insert(set[0]);
            }
        }
    }
    // An answer shows nothing of a tree that has nothing free, and not which aggregates join hosts to shared storage.
    let hosts = (0..).zip(sandbox.fleet.hosts()).filter(|(_, host)| !trees.contains_key(&host.node.uuid));
    let in_question = hosts.filter(|&(id, _)| ruled_out(&sandbox.fleet, id, queries).is_none());
    let mut unseen: Vec<Uuid> = in_question.map(|(_, host)| host.node.uuid).take(MOST_READ).collect();
    let sharing = cloud.sharing_providers().await?;
    unseen.extend(&sharing);
    let read = cloud.trees_of(&unseen).await?;
    let sharers = read.iter().flat_map(|tree| &tree.providers).filter(|provider| sharing.contains(&provider.uuid));
    for aggregate in sharers.flat_map(|provider| provider.aggregates.clone()).collect::<BTreeSet<_>>() {
        for provider in cloud.providers_in(aggregate).await? {
            memberships.entry(provider).or_default().insert(aggregate);
        }
    }
    for (root, tree) in &mut trees {
        for provider in &mut tree.providers {
            provider.aggregates = memberships.remove(&provider.uuid).into_iter().flatten().collect();
        }
        let Some(HostState { node, expected, .. }) = sandbox.fleet.id_of(*root).map(|id| sandbox.fleet.host(id)) else {
            continue;
        };
        // Placement's usage includes the claims in flight. Listing them as consumers stops the fleet from adding them
        // again, or from taking them to be deleted.
        let consumers: BTreeSet<Uuid> = expected.iter().copied().collect();
        tree.providers.iter_mut().for_each(|provider| provider.consumers.extend(&consumers));
        // Answers do not show units, but a compute sets `max_unit` to what it has.
        for inventory in &mut tree.providers[0].inventories {
            match &*inventory.class {
                "VCPU" if node.vcpus > 0 => inventory.max_unit = node.vcpus,
                "MEMORY_MB" if node.memory_mb > 0 => inventory.max_unit = node.memory_mb,
                _ => {}
            }
        }
    }
    trees.extend(read.into_iter().map(|tree| (tree.providers[0].uuid, tree)));
    let trees = trees.into_iter().map(|(root, tree)| (root, Some(tree))).collect();
    sandbox.fleet.apply(FleetUpdate { trees, ..FleetUpdate::default() }, Instant::now());
    Ok(())
}

/// Placement's answer, with a reason from the estimated providers for each host that it leaves out.
pub fn with_reasons(sandbox: &Sandbox, queries: &Queries, candidates: AllocationCandidates) -> CandidateIndex {
    let present: HashSet<Uuid> = candidates.allocations.iter().flat_map(|it| it.by_provider.keys().copied()).collect();
    let mut candidate_index = sandbox::indexed(candidates);
    let search = Search::new(sandbox.fleet.providers(), &queries.primary);
    let fallback = queries.fallback.as_ref().map(|query| Search::new(sandbox.fleet.providers(), query));
    for (id, host) in (0..).zip(sandbox.fleet.hosts()).filter(|(_, host)| !present.contains(&host.node.uuid)) {
        let reason = match sandbox.fleet.summaries()[id as usize].tree {
            None => ruled_out(&sandbox.fleet, id, queries).unwrap_or(Reason::for_now(Cause::FullOrNoProvider)),
            Some(tree) if search.find(tree, &mut |_| true).is_some() => Reason::never(Cause::UnitLimits),
            tree => search.why_neither(fallback.as_ref(), &host.node, tree),
        };
        candidate_index.set_reason(host.node.uuid, reason);
    }
    candidate_index
}

/// Why a host could never serve the queries, if Nova's own rows show it.
fn ruled_out(fleet: &Fleet, id: NodeIndex, queries: &Queries) -> Option<Reason> {
    engine::evident_objection(fleet, id, &queries.primary).filter(|reason| reason.permanent)
}

fn groups(queries: &Queries) -> impl Iterator<Item = &RequestGroup> {
    queries.iter().flat_map(|query| query.groups.values())
}

/// Memory is always among them, so that a host shows even if it has none of what is asked for.
fn classes(queries: &Queries) -> BTreeSet<Name> {
    groups(queries).flat_map(|group| group.resources.keys().cloned()).chain(["MEMORY_MB".into()]).collect()
}

/// The aggregates that the queries name. Those that appear in exactly the same terms form one set, for one probe.
fn aggregate_sets(queries: &Queries) -> Vec<Vec<Uuid>> {
    let mut terms: Vec<Vec<Uuid>> = Vec::new();
    for group in groups(queries) {
        terms.extend(group.member_of.iter().cloned());
        terms.extend(group.forbidden_aggregates.iter().map(|&aggregate| vec![aggregate]));
    }
    let mut sets: BTreeMap<Vec<bool>, Vec<Uuid>> = BTreeMap::new();
    for aggregate in terms.iter().flatten().collect::<BTreeSet<_>>() {
        sets.entry(terms.iter().map(|term| term.contains(aggregate)).collect()).or_default().push(*aggregate);
    }
    sets.into_values().collect()
}

fn one_unit(class: &Name, within: Option<&Vec<Uuid>>) -> CandidateQuery {
    let resources = [(class.clone(), 1)].into();
    let group = RequestGroup { resources, member_of: within.cloned().into_iter().collect(), ..RequestGroup::default() };
    CandidateQuery { groups: [(String::new(), group)].into(), ..CandidateQuery::default() }
}
