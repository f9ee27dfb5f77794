//! What becomes of a decision that found no host. A refusal is final only when nothing more could turn it into a host.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use super::{Cycle, Freshness, Knowledge, Retry, Stop};
use crate::engine::group;
use crate::engine::query::Queries;
use crate::fleet::Fleet;
use crate::model::{Cell, Fault, Member, Request};
use crate::scheduler::grounds::Grounds;

/// How often a refusal is put off because claims of the group's members may yet be undone: about 15 s in all.
const MOST_WAITS_FOR_MEMBERS: u32 = 15;
/// A Python scheduler or a killed worker never says that it has answered, so another's claim that stands for this long
/// is taken as final.
const TIME_TO_UNDO: Duration = Duration::from_secs(5);

/// A decision's fault, with what the fleet held at that very moment.
pub(super) struct Refusal {
    fault: Fault,
    /// Claims of the server group's other members that may yet be undone, and whether each is this worker's.
    open_claims: Vec<(Member, bool)>,
    /// A cell that does not answer, and might have had a host.
    silent_cell: Option<Uuid>,
    /// `None` if it may rest on any part of the fleet.
    grounds: Option<Arc<Grounds>>,
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        Self { fault, open_claims: Vec::new(), silent_cell: None, grounds: None }
    }
}

impl Refusal {
    pub fn new(fault: Fault, fleet: &Fleet, known: &Knowledge, request: &Request, queries: Option<&Queries>) -> Self {
        let may_have_room =
            |cell| fault != Fault::no_candidates() || !fleet.hosts().iter().any(|host| host.node.cell == cell);
        let is_silent = |cell: &&Cell| !cell.reachable && may_use(request, cell, fleet) && may_have_room(cell.uuid);
        let silent_cell = known.silent_cell.or_else(|| fleet.cells().iter().find(is_silent).map(|cell| cell.uuid));
        let grounds = queries.filter(|_| silent_cell.is_none()).and_then(|it| grounds(fleet, known, request, it));
        Self { fault, open_claims: open_claims(fleet, known, request), silent_cell, grounds }
    }
}

fn grounds(fleet: &Fleet, known: &Knowledge, request: &Request, queries: &Queries) -> Option<Arc<Grounds>> {
    // A name may have come to stand for another node.
    if queries.named_node.is_some() || known.answer.as_ref().is_some_and(|answer| !answer.refused.is_empty()) {
        return None;
    }
    let offered = known.answer.as_ref().map(|answer| answer.candidates.offered(fleet));
    Some(Arc::new(Grounds { queries: queries.clone(), offered, is_in_group: request.group.is_some() }))
}

fn may_use(request: &Request, cell: &Cell, fleet: &Fleet) -> bool {
    let named: Vec<&str> =
        request.destination.host.as_deref().into_iter().chain(request.force_hosts.iter().map(|host| &**host)).collect();
    let may_be_here = |host| fleet.nodes_of(host).next().is_none_or(|id| fleet.host(id).node.cell == cell.uuid);
    request.destination.only_cell().map_or(!cell.disabled, |only| only == cell.uuid)
        && (named.is_empty() || named.into_iter().any(may_be_here))
}

fn open_claims(fleet: &Fleet, known: &Knowledge, request: &Request) -> Vec<(Member, bool)> {
    let mut members = group::members(fleet, request, known.members());
    if members.is_empty() {
        return Vec::new();
    }
    let ours = request.instance_uuids.iter().flatten().copied();
    let closed: HashSet<Uuid> = fleet.answered_claimants().chain(ours).collect();
    members.retain(|member| !member.settled && !closed.contains(&member.instance));
    let own: HashSet<Uuid> = fleet.own_claimants().collect();
    members.into_iter().map(|member| (member.clone(), own.contains(&member.instance))).collect()
}

impl Cycle<'_> {
    pub(super) fn doubt(&mut self, Refusal { fault, open_claims, silent_cell, grounds }: Refusal) -> Stop {
        let is_truncated = self.known.answer.as_ref().is_some_and(|answer| answer.candidates.is_truncated());
        if !matches!(fault, Fault::NoValidHost(_)) {
            fault.into()
        } else if self.has_api_mirror && !self.known.must_ask && self.queries.is_some() {
            Retry::Unasked.into()
        } else if is_truncated && self.retries.truncated == 0 {
            Retry::Truncated.into()
        } else if self.should_wait_for(open_claims) {
            Retry::UnsettledMembers.into()
        } else if let Some(retry) = self.read_that_is_due(grounds) {
            retry.into()
        } else if let Some(cell) = silent_cell.filter(|_| self.scheduler.source.cells_can_fail()) {
            Fault::Internal(format!("cell {cell} does not answer, and no other has a host for the request")).into()
        } else {
            fault.into()
        }
    }

    fn read_that_is_due(&self, grounds: Option<Arc<Grounds>>) -> Option<Retry> {
        let (moment, grounds) = match &self.known.freshness {
            Freshness::Whole => return None,
            Freshness::Partly(_, read) if grounds.as_ref() == Some(read) => return None,
            Freshness::Partly(moment, _) => (*moment, None),
            Freshness::Stale(moment) => (*moment, grounds.filter(|_| !self.scheduler.source.refreshes_cheaply())),
        };
        Some(Retry::StaleRefusal { moment, grounds })
    }

    fn should_wait_for(&mut self, open_claims: Vec<(Member, bool)>) -> bool {
        let (clock, first_seen) = (&self.scheduler.clock, std::mem::take(&mut self.known.claims_first_seen));
        let mut may_be_undone = false;
        let mut still_seen = HashMap::default();
        for (Member { instance, host, .. }, is_own) in open_claims {
            let claim = (instance, host);
            let since = first_seen.get(&claim).copied().unwrap_or(clock.now());
            may_be_undone |= is_own || clock.since(since) < TIME_TO_UNDO;
            still_seen.insert(claim, since);
        }
        self.known.claims_first_seen = still_seen;
        may_be_undone && self.retries.unsettled_members < MOST_WAITS_FOR_MEMBERS && self.has_hard_policy()
    }
}
