//! From candidates to hosts: a whole request's decision, and its report.

mod eligibility;
mod funnel;
mod inspection;
mod ranking;
mod round;
mod supply;
#[cfg(test)]
mod tests;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use fastrand::Rng;
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

pub use self::eligibility::skips_filters;
use self::funnel::Funnel;
pub use self::inspection::{Inspection, inspect};
use self::ranking::Ranking;
use self::round::Round;
use self::supply::Taken;
pub use self::supply::{Candidates, Offered};
use super::{GroupView, Policy, Scene, group};
use crate::fleet::{Fleet, HostId, Ticket};
use crate::model::{Claim, Fault, Footprint, Member, Report, Request, Selection, Timestamp};

/// How much a report says. Reasons cost several times as much as the decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Counts,
    Reasons,
}

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub request: &'a Request,
    pub policy: &'a Policy,
    pub candidates: Candidates<'a>,
    /// The one node that the request's host and node names come to.
    pub named_node: Option<Uuid>,
    /// The server group's members, as a source located them.
    pub members: &'a [Member],
    /// Nodes that are weighed, but are not to be chosen.
    pub avoid: &'a HashSet<Uuid>,
    /// Nodes to choose before any other that passes.
    pub prefer: Option<&'a HashSet<Uuid>>,
    /// Lets workers that have collided on one of several equal hosts part.
    pub shuffle_ties: bool,
    pub detail: Detail,
    pub now: Timestamp,
    pub seed: u64,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// For each instance its host, then its alternates.
    pub selections: Vec<Vec<Selection>>,
    /// One for each instance, or none if the request claims nothing.
    pub claims: Vec<Claim>,
    /// The claims are assumed in the fleet under these; it is for the caller to end them.
    pub tickets: Vec<Ticket>,
    /// The members of the server group that the decision reckoned with.
    pub members: Vec<Member>,
}

/// Decides, and assumes the plan's claims. A failure, a panic included, leaves the fleet as it was.
pub fn decide(fleet: &mut Fleet, question: &Question) -> (Result<Plan, Fault>, Report) {
    let members = group::members(fleet, question.request, question.members);
    let mut decision = Decision {
        question,
        funnel: Funnel::new(fleet, question.detail == Detail::Reasons),
        report: Report { hosts: fleet.hosts().len(), ..Report::default() },
        fleet,
        rng: Rng::with_seed(question.seed),
        plan: Plan { members: members.clone(), ..Plan::default() },
        members,
        taken: Taken::default(),
        chosen: Vec::new(),
    };
    let result = decision.run();
    let mut report = std::mem::take(&mut decision.report);
    if result.is_err() {
        report.instance_index = decision.chosen.len();
        report.steps = std::mem::take(&mut decision.funnel.steps);
    }
    (result, report)
}

struct Decision<'a> {
    question: &'a Question<'a>,
    fleet: &'a mut Fleet,
    funnel: Funnel,
    report: Report,
    rng: Rng,
    plan: Plan,
    /// Grows by each instance that is placed.
    members: Vec<Member>,
    taken: Taken,
    chosen: Vec<HostId>,
}

impl Drop for Decision<'_> {
    fn drop(&mut self) {
        for ticket in self.plan.tickets.drain(..) {
            self.fleet.withdraw(ticket);
        }
    }
}

impl Decision<'_> {
    fn run(&mut self) -> Result<Plan, Fault> {
        let request = self.question.request;
        let footprint = Arc::new(Footprint::from(request));
        for index in 0..request.count() {
            let selections = self.choose(index)?;
            self.assume(index, &selections[0], &footprint);
            self.plan.selections.push(selections);
        }
        if request.count() > 1 && self.alternates_wanted() > 0 {
            self.add_alternates()?;
        }
        let mut plan = std::mem::take(&mut self.plan);
        if request.claimants().is_none() {
            // Those claims served only to make later instances see earlier ones; dropping withdraws them.
            self.plan.tickets = std::mem::take(&mut plan.tickets);
            plan.claims.clear();
        }
        Ok(plan)
    }

    /// The host for one instance; for a lone instance, its alternates too, since they come from the same ranking.
    fn choose(&mut self, index: usize) -> Result<Vec<Selection>, Fault> {
        let instance = self.instance(index);
        let group = self.group_view(instance);
        let round = Round::new(self.question, scene(self.fleet, self.question, instance, &group), &self.taken)?;
        match self.chosen.last() {
            None => round.narrow(&mut self.funnel)?,
            Some(&previous) => round.narrow_again(&mut self.funnel, previous)?,
        }
        let survivors = &self.funnel.survivors;
        let (mut ranking, scales) = round.rank(survivors, &mut self.rng)?;
        if index == 0 {
            self.report.steps = self.funnel.steps.clone();
            self.report.leaders = round.leaders(survivors, &mut ranking, &scales)?;
        }
        let Some((id, selection)) = round.best(survivors, &mut ranking, 1, |_| true)?.pop() else {
            round.discard_unusable(&mut self.funnel)?;
            return Err(Fault::not_enough_hosts());
        };
        let mut selections = vec![selection];
        if self.question.request.count() == 1 {
            selections.extend(self.alternates(&round, &mut ranking, id, |other| other == id)?);
        }
        drop(round);
        self.chosen.push(id);
        Ok(selections)
    }

    /// Ranks once more, with every instance placed.
    fn add_alternates(&mut self) -> Result<(), Fault> {
        let Some(&last) = self.chosen.last() else { return Ok(()) };
        let instance = self.instance(self.chosen.len() - 1);
        let group = GroupView { just_chosen: Some(last), ..self.group_view(None) };
        let round = Round::new(self.question, scene(self.fleet, self.question, instance, &group), &self.taken)?;
        round.narrow_again(&mut self.funnel, last)?;
        let (mut ranking, _) = round.rank(&self.funnel.survivors, &mut self.rng)?;
        let chosen: HashSet<HostId> = self.chosen.iter().copied().collect();
        let mut by_cell = HashMap::default();
        for (index, &id) in self.chosen.iter().enumerate() {
            let alternates = match by_cell.entry(self.fleet.briefs()[id as usize].cell) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.alternates(&round, &mut ranking, id, |id| chosen.contains(&id))?),
            };
            self.plan.selections[index].extend_from_slice(alternates);
        }
        Ok(())
    }

    /// The conductor retries from inside a cell, so alternates are in that of the chosen host.
    fn alternates(
        &self,
        round: &Round,
        ranking: &mut Ranking,
        of: HostId,
        is_chosen: impl Fn(HostId) -> bool,
    ) -> Result<Vec<Selection>, Fault> {
        let cell_of = |id: HostId| self.fleet.briefs()[id as usize].cell;
        let admits = |id| cell_of(id) == cell_of(of) && !is_chosen(id);
        let best = round.best(&self.funnel.survivors, ranking, self.alternates_wanted(), admits)?;
        Ok(best.into_iter().map(|(_, selection)| selection).collect())
    }

    fn assume(&mut self, index: usize, selection: &Selection, footprint: &Arc<Footprint>) {
        let claim = Claim {
            // An instance without a name of its own gets one that no real instance has.
            instance: self.listed_instance(index).unwrap_or(Uuid::from_u128(index as u128)),
            node: selection.node_uuid,
            allocation: selection.allocation.clone().unwrap_or_default(),
            footprint: footprint.clone(),
        };
        self.taken.add(&claim.allocation);
        self.members.push(Member { instance: claim.instance, host: selection.host.clone(), settled: false });
        self.plan.tickets.push(self.fleet.assume(claim.clone()));
        self.plan.claims.push(claim);
    }

    fn listed_instance(&self, index: usize) -> Option<Uuid> {
        self.question.request.instance_uuids.as_ref()?.get(index).copied()
    }

    fn instance(&self, index: usize) -> Option<Uuid> {
        self.listed_instance(index).or(self.question.request.instance_uuid)
    }

    fn group_view(&self, placing: Option<Uuid>) -> GroupView {
        let view = |group| GroupView::from_members(group, self.members.iter().cloned(), placing);
        self.question.request.group.as_ref().map(view).unwrap_or_default()
    }

    fn alternates_wanted(&self) -> usize {
        if self.question.request.wants_alternates { self.question.policy.max_attempts.saturating_sub(1) } else { 0 }
    }
}

fn scene<'a>(fleet: &'a Fleet, question: &Question<'a>, instance: Option<Uuid>, group: &'a GroupView) -> Scene<'a> {
    Scene { fleet, request: question.request, instance, group, now: question.now }
}
