//! Reads only what a refusal rests on: what shapes its query, and the few nodes that may have a candidate.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use tokio::sync::Mutex;
use tokio::time::{sleep_until, timeout};
use uuid::Uuid;

use super::refresh::MOST_RECHECKED;
use super::{NodeQuery, PossibleTrees, Scheduler};
use crate::engine::candidates::scarcest_needs;
use crate::engine::query::{Queries, assumed_compute_version};
use crate::fleet::Fleet;
use crate::model::{Fault, FleetUpdate, NodeRef};

/// Beyond this many, a full refresh is used, since all refusals can share that.
const MOST_TREES: usize = 256;
/// After a read the databases rest for as long as it took, within these bounds. So however many refusals come, the
/// databases are busy with them for about half of the time at most.
const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const REMEMBERED_READS: usize = 16;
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

/// It is locked during a read, so refusals queue here, and most then find that a recent read serves them too.
pub(super) type Reader = Mutex<VecDeque<Read>>;

pub(super) struct Read {
    grounds: Arc<Grounds>,
    began: Instant,
    next_not_before: Instant,
    result: Result<bool, Fault>,
}

impl Scheduler {
    /// Reads into the fleet all that happened before `moment` and could overturn a refusal. Returns false if that
    /// takes a full refresh.
    pub(super) async fn read_grounds(self: &Arc<Self>, grounds: &Arc<Grounds>, moment: Instant) -> Result<bool, Fault> {
        if grounds.offered.as_ref().is_some_and(|offered| !grounds.are_narrow(offered)) {
            return Ok(false);
        }
        let Ok(mut recent) = timeout(LONGEST_WAIT, self.grounds_reader.lock()).await else { return Ok(false) };
        if let Some(read) = recent.iter().find(|read| read.began > moment && read.grounds == *grounds) {
            return read.result.clone();
        }
        if let Some(last) = recent.front().filter(|last| last.next_not_before > self.clock.now()) {
            sleep_until(last.next_not_before.into()).await;
        }
        let began = self.clock.now();
        let result = self.read_grounds_now(grounds).await;
        let next_not_before = self.clock.now() + self.clock.since(began).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        recent.push_front(Read { grounds: grounds.clone(), began, next_not_before, result: result.clone() });
        recent.truncate(REMEMBERED_READS);
        result
    }

    async fn read_grounds_now(self: &Arc<Self>, grounds: &Grounds) -> Result<bool, Fault> {
        let (trees, has_older_compute) = tokio::join!(self.possible_trees(grounds), self.has_older_compute());
        let Some(trees) = trees?.filter(|trees| grounds.are_narrow(&trees.roots) && !has_older_compute) else {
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

    /// Whether one has turned up that is older than the query counted on.
    async fn has_older_compute(&self) -> bool {
        match self.with_fleet(assumed_compute_version).await {
            Some(version) => self.source.has_compute_before(version).await,
            None => false,
        }
    }

    async fn possible_trees(&self, grounds: &Grounds) -> Result<Option<PossibleTrees>, Fault> {
        if let Some(offered) = &grounds.offered {
            return Ok(Some(PossibleTrees { roots: offered.clone(), sharing: BTreeSet::new() }));
        }
        let mut all = PossibleTrees::default();
        for query in grounds.queries.iter() {
            let query = query.clone();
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
