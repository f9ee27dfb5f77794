//! Why Placement leaves a host out, where its tables cannot be read.
//!
//! The query is relaxed to one term at a time: one unit of each class, then the same within each set of aggregates.
//! The answers describe the providers well enough for the in-memory search to name the term that a host fails.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use crate::engine::CandidateIndex;
use crate::engine::candidates::Search;
use crate::engine::query::Queries;
use crate::fleet::HostState;
use crate::model::{
    Allocation, AllocationCandidates, CandidateQuery, Cause, Fault, FleetUpdate, MISC_SHARES_VIA_AGGREGATE, Name,
    Reason, RequestGroup, Tree,
};
use crate::scheduler::Source;
use crate::scheduler::sandbox::{self, Sandbox};

/// Puts an estimate of the providers that matter to the queries into the sandbox's fleet.
pub async fn estimate(source: &dyn Source, sandbox: &mut Sandbox, queries: &Queries) -> Result<(), Fault> {
    let mut trees = BTreeMap::new();
    let mut memberships: HashMap<Uuid, BTreeSet<Uuid>> = HashMap::default();
    let (classes, aggregate_sets) = (classes(queries), aggregate_sets(queries));
    for class in &classes {
        let (_, seen) = source.probe(&one_unit(&[class], None)).await?;
        trees.extend(seen.into_iter().map(|tree| (tree.providers[0].uuid, tree)));
        for set in &aggregate_sets {
            let (candidates, _) = source.probe(&one_unit(&[class], Some(set))).await?;
            for provider in candidates.allocations.iter().flat_map(|allocation| allocation.by_provider.keys()) {
                memberships.entry(*provider).or_default().insert(set[0]);
            }
        }
    }
    // Which aggregate joins a host to a sharing provider does not show, so the provider's UUID stands in for it.
    let (sharing, shared_classes) = sharing(&trees, &classes);
    for shared in &shared_classes {
        for own in classes.difference(&shared_classes) {
            for Allocation { by_provider, .. } in source.probe(&one_unit(&[shared, own], None)).await?.0.allocations {
                let links: Vec<_> = by_provider.keys().filter(|provider| sharing.contains(*provider)).collect();
                by_provider.keys().for_each(|user| memberships.entry(*user).or_default().extend(links.iter().copied()));
            }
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
    let trees = trees.into_iter().map(|(root, tree)| (root, Some(tree))).collect();
    sandbox.fleet.apply(FleetUpdate { trees, ..FleetUpdate::default() }, Instant::now());
    Ok(())
}

/// Placement's answer, with a reason from the estimated providers for each host that it leaves out.
pub fn with_reasons(sandbox: &Sandbox, queries: &Queries, candidates: AllocationCandidates) -> CandidateIndex {
    let present: HashSet<Uuid> = candidates.allocations.iter().flat_map(|it| it.by_provider.keys().copied()).collect();
    let mut candidate_index = sandbox::indexed(candidates);
    let search = Search::new(sandbox.fleet.providers(), &queries.primary);
    let hosts = sandbox.fleet.hosts().iter().zip(sandbox.fleet.summaries());
    for (host, summary) in hosts.filter(|(host, _)| !present.contains(&host.node.uuid)) {
        let reason = match summary.tree {
            None => Reason::for_now(Cause::FullOrNoProvider),
            Some(tree) if search.find(tree, &mut |_| true).is_some() => Reason::never(Cause::UnitLimits),
            tree => search.why_not(tree),
        };
        candidate_index.set_reason(host.node.uuid, reason);
    }
    candidate_index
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

/// The sharing providers, and which of `classes` they have.
fn sharing(trees: &BTreeMap<Uuid, Tree>, classes: &BTreeSet<Name>) -> (HashSet<Uuid>, BTreeSet<Name>) {
    let providers = trees.values().flat_map(|tree| &tree.providers);
    let sharing: Vec<_> =
        providers.filter(|it| it.traits.iter().any(|name| &**name == MISC_SHARES_VIA_AGGREGATE)).collect();
    let shared = sharing.iter().flat_map(|provider| &provider.inventories).map(|inventory| inventory.class.clone());
    (sharing.iter().map(|provider| provider.uuid).collect(), shared.filter(|class| classes.contains(class)).collect())
}

fn one_unit(classes: &[&Name], within: Option<&Vec<Uuid>>) -> CandidateQuery {
    let resources = classes.iter().map(|&class| (class.clone(), 1)).collect();
    let group = RequestGroup { resources, member_of: within.cloned().into_iter().collect(), ..RequestGroup::default() };
    CandidateQuery { groups: [(String::new(), group)].into(), ..CandidateQuery::default() }
}
