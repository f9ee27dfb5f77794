//! What instances need of any host. It is worked out once for all that are alike.

use std::cell::RefCell;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use uuid::Uuid;

use super::method::Rules;
use crate::catalog::add_device_groups;
use crate::engine::Policy;
use crate::engine::candidates::Search;
use crate::engine::query::{self, Queries};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Fault, Instance, Migration, MigrationKind, Name, NetworkNeeds, Request, Timestamp};

/// The class of the providers that stand for a routed network's segments.
const SEGMENT_CLASS: &str = "IPV4_ADDRESS";

/// The instances that have the same request, and so differ only in their UUIDs and server groups.
pub struct Kind {
    /// As the scheduler would be sent it. The instance and its group are filled in before each use.
    pub request: RefCell<Request>,
    pub queries: Result<Queries, Fault>,
    /// A position among the demands.
    pub demand: usize,
}

/// The kinds that have the same query.
pub struct Demand {
    /// What a host's own providers must have free at least.
    pub amounts: Vec<(Name, u32)>,
    /// A position among the sets of suitable hosts.
    pub suitable: usize,
}

#[derive(Default)]
pub struct Demands {
    pub kinds: Vec<Kind>,
    pub demands: Vec<Demand>,
    /// Sets of hosts in service on which Placement would have a candidate if they were empty.
    pub suitable: Vec<FixedBitSet>,
    /// By instance.
    pub kind_of: Vec<u32>,
}

pub struct Setting<'a> {
    pub fleet: &'a Fleet,
    pub emptied: &'a Fleet,
    pub policy: &'a Policy,
    pub rules: Rules,
    /// The hosts that a move may go to.
    pub open: &'a FixedBitSet,
    pub adds_device_groups: bool,
}

impl Demands {
    /// `at` has each instance's host.
    pub fn of(instances: &[Instance], at: &[NodeIndex], setting: &Setting<'_>) -> Self {
        let (mut all, segments) = (Self::default(), segments(setting));
        let (mut kinds, mut demands, mut sets) = (HashMap::default(), HashMap::default(), HashMap::default());
        for (instance, &id) in instances.iter().zip(at) {
            let cell = setting.rules.are_novas.then(|| setting.fleet.host(id).node.cell);
            let aggregates = setting.fleet.tree_of(id).map_or(&[][..], |tree| &tree.providers[0].aggregates);
            let segments: Vec<Uuid> = segments.iter().copied().filter(|it| aggregates.contains(it)).collect();
            let kind =
                kinds.entry((Arc::as_ptr(&instance.request), cell, segments)).or_insert_with_key(|(_, _, segments)| {
                    let (request, queries) = prepare(&instance.request, cell, segments, setting);
                    let demand = *demands.entry(format!("{cell:?} {queries:?}")).or_insert_with(|| {
                        let suitable =
                            *sets.entry(suitable(queries.as_ref().ok(), cell, setting)).or_insert_with_key(|set| {
                                all.suitable.push(set.clone());
                                all.suitable.len() - 1
                            });
                        let amounts =
                            queries.as_ref().map(|queries| amounts(queries, setting.fleet)).unwrap_or_default();
                        all.demands.push(Demand { amounts, suitable });
                        all.demands.len() - 1
                    });
                    all.kinds.push(Kind { request: request.into(), queries, demand });
                    all.kinds.len() as u32 - 1
                });
            all.kind_of.push(*kind);
        }
        all
    }
}

/// Which networks an instance is on is not read. So it stays in every segment that its host is in, which is safe.
fn segments(Setting { fleet, policy, .. }: &Setting<'_>) -> Vec<Uuid> {
    let providers = fleet.providers().trees().filter(|_| policy.query_placement_for_routed_network_aggregates);
    let segments = providers.flat_map(|tree| &tree.providers).filter(|it| it.inventory(SEGMENT_CLASS).is_some());
    segments.flat_map(|segment| segment.aggregates.iter().copied()).collect()
}

fn prepare(
    stored: &Request,
    cell: Option<Uuid>,
    segments: &[Uuid],
    setting: &Setting<'_>,
) -> (Request, Result<Queries, Fault>) {
    let mut request = stored.clone().for_instances(vec![Uuid::nil()]);
    request.destination.cell = cell;
    request.destination.aggregates.extend(segments.iter().map(|segment| vec![*segment]));
    if !setting.rules.are_novas {
        request.extras.migration = Some(Migration { kind: MigrationKind::Move, updated: Timestamp::default() });
    }
    let groups = if setting.adds_device_groups { add_device_groups(&mut request) } else { Ok(()) };
    let queries =
        groups.and_then(|()| query::translate(&request, setting.fleet, setting.policy, &NetworkNeeds::default()));
    (request, queries)
}

fn suitable(queries: Option<&Queries>, cell: Option<Uuid>, Setting { emptied, open, .. }: &Setting<'_>) -> FixedBitSet {
    let mut suitable = FixedBitSet::with_capacity(open.len());
    for query in queries.into_iter().flat_map(Queries::iter) {
        let mut hosts: Vec<NodeIndex> = open.ones().map(|id| id as NodeIndex).collect();
        hosts.retain(|&id| cell.is_none_or(|cell| emptied.host(id).node.cell == cell));
        Search::new(emptied.providers(), query).retain(&mut hosts, emptied.summaries());
        suitable.extend(hosts.into_iter().map(|id| id as usize));
    }
    suitable
}

fn amounts(queries: &Queries, fleet: &Fleet) -> Vec<(Name, u32)> {
    let (providers, fallback) = (fleet.providers(), queries.fallback.as_ref().map(|query| query.amounts()));
    let sharers = || providers.index().sharing_aggregates().flat_map(|it| providers.index().sharers_in(it));
    let is_shared = |class: &Name| {
        sharers()
            .any(|&(tree, at)| providers.tree(tree).is_some_and(|tree| tree.providers[at].inventory(class).is_some()))
    };
    let least = |(class, amount): (Name, i64)| {
        let amount = fallback.as_ref().map_or(amount, |other| other.get(&class).copied().unwrap_or(0).min(amount));
        (amount > 0 && !is_shared(&class)).then(|| (class, amount.try_into().unwrap_or(u32::MAX)))
    };
    queries.primary.amounts().into_iter().filter_map(least).collect()
}
