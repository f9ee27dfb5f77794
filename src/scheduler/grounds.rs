//! Reads only what a refusal rests on: the aggregates, and the few nodes that have or may have a candidate.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use tokio::time::sleep_until;
use uuid::Uuid;

use super::refresh::MOST_RECHECKED;
use super::{NodeQuery, PossibleTrees, Scheduler};
use crate::engine::candidates::scarcest_needs;
use crate::engine::query::Queries;
use crate::fleet::Fleet;
use crate::model::{Fault, FleetUpdate, NodeRef};
use crate::single_flight::SingleFlight;

/// Reading more trees than this costs about as much as a full refresh.
const MOST_TREES: usize = 256;
/// The pause between two reads. One caller needs about as long to send its next request, so a flood makes them hardly
/// more frequent than one caller does.
const PAUSE: Duration = Duration::from_millis(15);
/// Refusals of many different requests read in turn. One that has waited this long shares a full refresh instead.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// What a refusal rests on.
#[derive(Clone, PartialEq)]
pub(super) struct Grounds {
    pub queries: Queries,
    /// In ask mode, the nodes of Placement's answer. The answer is fresh already.
    pub offered: Option<BTreeSet<Uuid>>,
    /// A server group's filters depend on the hosts of its members too.
    pub is_in_group: bool,
}

pub(super) type Reader = SingleFlight<Read>;

#[derive(Clone)]
pub(super) struct Read {
    grounds: Arc<Grounds>,
    began: Instant,
    next_not_before: Instant,
    result: Result<bool, Fault>,
}

impl Scheduler {
    /// Has the fleet learn all that could overturn a refusal and happened before `moment`. Returns false if that takes
    /// a full refresh. Refusals on the same grounds share a read.
    pub(super) async fn read_grounds(self: &Arc<Self>, grounds: &Arc<Grounds>, moment: Instant) -> Result<bool, Fault> {
        if grounds.offered.as_ref().is_some_and(|offered| !grounds.are_narrow(offered)) {
            return Ok(false);
        }
        let queued = self.clock.now();
        let read = |last: Option<Read>| async move {
            let (grounds, next_not_before) = (grounds.clone(), last.map_or(queued, |last| last.next_not_before));
            if self.clock.since(queued) > LONGEST_WAIT {
                return Read { grounds, began: queued, next_not_before, result: Ok(false) };
            }
            if next_not_before > self.clock.now() {
                sleep_until(next_not_before.into()).await;
            }
            let began = self.clock.now();
            let result = self.read_grounds_now(&grounds).await;
            Read { grounds, began, next_not_before: self.clock.now() + PAUSE, result }
        };
        self.grounds_reader.share(|last| last.began > moment && last.grounds == *grounds, read).await.result
    }

    async fn read_grounds_now(self: &Arc<Self>, grounds: &Grounds) -> Result<bool, Fault> {
        let Some(trees) = self.possible_trees(grounds).await?.filter(|it| grounds.are_narrow(&it.roots)) else {
            return Ok(false);
        };
        let roots = trees.roots.clone();
        // The provider of a deleted node looks like that of a new one, and a cell may have been enabled just now.
        if !self.with_fleet(move |fleet| roots.iter().all(|root| is_in_enabled_cell(fleet, *root))).await {
            self.catch_up(self.clock.now()).await?;
        }
        let Some(query) = self.with_fleet(move |fleet| node_query(fleet, trees)).await else { return Ok(false) };
        let began = self.clock.now();
        let update = self.source.read_nodes(&query).await?;
        let is_whole = has_all(&update, &query.nodes);
        let scheduler = self.clone();
        let take_in = move |fleet: &mut Fleet| {
            scheduler.apply(fleet, update, began);
            fleet.expire_claims(began, scheduler.settings.claim_timeout);
        };
        self.fleet.run(take_in).await;
        Ok(is_whole)
    }

    async fn possible_trees(&self, grounds: &Grounds) -> Result<Option<PossibleTrees>, Fault> {
        if let Some(offered) = &grounds.offered {
            return Ok(Some(PossibleTrees { roots: offered.clone(), sharing: BTreeSet::new() }));
        }
        let mut all = PossibleTrees::default();
        for query in grounds.queries.iter().cloned() {
            let needs = self.with_fleet(move |fleet| scarcest_needs(fleet.providers(), &query)).await;
            let Some(trees) = self.source.trees_that_meet(&needs, MOST_TREES).await? else { return Ok(None) };
            all.roots.extend(trees.roots);
            all.sharing.extend(trees.sharing);
        }
        Ok(Some(all))
    }
}

impl Grounds {
    fn are_narrow(&self, roots: &BTreeSet<Uuid>) -> bool {
        roots.len() <= if self.is_in_group { 0 } else { MOST_TREES }
    }
}

fn is_in_enabled_cell(fleet: &Fleet, node: Uuid) -> bool {
    let cell = fleet.id_of(node).map(|id| fleet.host(id).node.cell);
    fleet.cells().iter().any(|known| Some(known.uuid) == cell && !known.disabled)
}

/// `None` if there is too much to read.
fn node_query(fleet: &Fleet, PossibleTrees { roots, sharing }: PossibleTrees) -> Option<NodeQuery> {
    let possible = roots.iter().filter_map(|root| fleet.id_of(*root)).map(|id| NodeRef::from(&*fleet.host(id).node));
    let mut possible = possible.peekable();
    if possible.peek().is_none() {
        return Some(NodeQuery::default());
    }
    // A claim in flight may have been deleted, and one on any node may hold a sharing provider's room.
    let mut nodes = fleet.nodes_with_claims(false, usize::MAX);
    nodes.retain(|node| roots.contains(&node.uuid) || !sharing.is_empty());
    let with_claims = nodes.len();
    let listed: HashSet<Uuid> = nodes.iter().map(|node| node.uuid).collect();
    nodes.extend(possible.filter(|node| !listed.contains(&node.uuid)));
    let is_small = with_claims <= MOST_RECHECKED && sharing.len() <= MOST_TREES;
    let also_providers = sharing.into_iter().collect();
    is_small.then_some(NodeQuery { nodes, with_claims, also_providers, ..NodeQuery::default() })
}

/// A node that is missing is in a cell that does not answer, or may have moved to another cell or host.
fn has_all(update: &FleetUpdate, asked: &[NodeRef]) -> bool {
    let found: HashSet<_> = update.nodes.iter().filter_map(|(_, node)| node.as_ref().map(NodeRef::from)).collect();
    asked.iter().all(|node| found.contains(node))
}
