//! From candidates to hosts: a whole request's decision, and its report.

mod candidate_source;
mod eligibility;
mod funnel;
mod inherit;
mod inspection;
mod instance_cycle;
mod main_cause;
mod ranking;
#[cfg(test)]
mod tests;
mod unoffered;

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use fixedbitset::FixedBitSet;
use foldhash::{HashMap, HashSet};
use uuid::Uuid;

use self::candidate_source::Taken;
pub use self::candidate_source::{CandidateIndex, Candidates};
pub use self::eligibility::skips_filters;
use self::funnel::Funnel;
pub use self::inherit::{Inherited, recognise};
pub use self::inspection::{Inspection, Offer, inspect, still_suit};
use self::instance_cycle::InstanceCycle;
use self::ranking::Ranking;
pub use self::ranking::Scatter;
use super::group::GroupCounter;
use super::plugins::{Conversation, Progress};
use super::query::{self, Queries};
use super::{GroupView, Policy, RuleContext, group};
use crate::fleet::{Fleet, NodeIndex, Ticket};
use crate::model::{
    Cause, Claim, Fault, Footprint, MainCause, Member, NetworkNeeds, Report, Request, Selection, StepKind, Timestamp,
};

/// How much a report says. Reasons cost several times as much as the decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Counts,
    Reasons,
}

#[derive(Clone, Copy)]
pub struct DecisionInput<'a> {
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
    /// Picks among equally good hosts at random, so that workers whose claims collided do not collide again.
    pub shuffle_ties: bool,
    pub scatter: Option<Scatter>,
    pub detail: Detail,
    pub now: Timestamp,
    pub seed: u64,
}

impl<'a> DecisionInput<'a> {
    /// For a decision that gives counts and leaves nothing to chance. There are no `queries` for a rebuild, and no
    /// `answer` from Placement where the fleet mirrors its providers.
    pub fn new(
        request: &'a Request,
        policy: &'a Policy,
        queries: Option<&'a Queries>,
        answer: Option<&'a CandidateIndex>,
        now: Timestamp,
    ) -> Self {
        static NO_NODES: LazyLock<HashSet<Uuid>> = LazyLock::new(HashSet::default);
        Self {
            request,
            policy,
            candidates: match (queries, answer) {
                (None, _) => Candidates::Unneeded,
                (Some(queries), Some(answer)) => Candidates::Asked(queries, answer),
                (Some(queries), None) => Candidates::Mirror(queries),
            },
            named_node: queries.and_then(|queries| queries.named_node),
            members: &[],
            avoid: &NO_NODES,
            prefer: None,
            shuffle_ties: false,
            scatter: None,
            detail: Detail::Counts,
            now,
            seed: 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct Decision {
    /// For each instance its host, then its alternates.
    pub selections: Vec<Vec<Selection>>,
    /// One for each instance, or none if the request claims nothing.
    pub claims: Vec<Claim>,
    /// The claims are assumed in the fleet under these; it is for the caller to end them.
    pub tickets: Vec<Ticket>,
    /// The members of the server group that the decision reckoned with.
    pub members: Vec<Member>,
}

/// Decides, and assumes the decision's claims. A failure, a panic included, leaves the fleet as it was.
pub fn decide(fleet: &mut Fleet, input: &DecisionInput) -> (Result<Decision, Fault>, Report) {
    let members = group::members(fleet, input.request, input.members);
    let conversation = input.policy.plugins.as_ref().map(|plugins| plugins.begin());
    let mut partial = PartialDecision {
        input,
        conversation: conversation.as_deref(),
        funnel: Funnel::new(fleet, input.detail == Detail::Reasons),
        report: Report { hosts: fleet.hosts().len(), ..Report::default() },
        group: GroupCounter::new(fleet, input.request.group.as_ref(), members.iter().cloned()),
        fleet,
        rng: Rng::with_seed(input.seed),
        decision: Decision { members, ..Decision::default() },
        taken: Taken::default(),
        full: FixedBitSet::new(),
        chosen: Vec::new(),
    };
    let result = partial.run();
    let mut report = std::mem::take(&mut partial.report);
    report.plugins = partial.conversation.map(Conversation::times).unwrap_or_default();
    if result.is_err() {
        report.instance_index = partial.chosen.len();
        report.main_cause = matches!(result, Err(Fault::NoValidHost(_))).then(|| partial.main_cause()).flatten();
        report.steps = std::mem::take(&mut partial.funnel.steps);
    }
    let tallied = report.steps.iter_mut().flat_map(|step| &mut step.reasons).map(|tally| &mut tally.reason.cause);
    for cause in tallied.chain(report.main_cause.as_mut().map(|main| &mut main.cause)) {
        cause.name_aggregates(partial.fleet.aggregates().all());
    }
    (result, report)
}

/// The report on a request that failed before it had a query.
pub fn report_without_query(request: &Request, fleet: &Fleet, policy: &Policy, network: &NetworkNeeds) -> Report {
    let cause = query::why_invalid(request, fleet, policy, network).map(|why| Cause::InvalidQuery(why.into()));
    let main_cause = cause.map(|cause| MainCause { step: StepKind::Placement, cause, zone: None });
    Report { hosts: fleet.hosts().len(), main_cause, ..Report::default() }
}

struct PartialDecision<'a> {
    input: &'a DecisionInput<'a>,
    conversation: Option<&'a dyn Conversation>,
    fleet: &'a mut Fleet,
    funnel: Funnel,
    report: Report,
    rng: Rng,
    decision: Decision,
    /// Grows by each instance that is placed.
    group: GroupCounter,
    taken: Taken,
    /// Hosts that had no candidate for an earlier instance. As in Nova they are still weighed, but they are tried last.
    full: FixedBitSet,
    chosen: Vec<NodeIndex>,
}

impl Drop for PartialDecision<'_> {
    fn drop(&mut self) {
        self.fleet.withdraw(&self.decision.tickets);
    }
}

impl PartialDecision<'_> {
    fn run(&mut self) -> Result<Decision, Fault> {
        let request = self.input.request;
        let footprint = Arc::new(Footprint::from(request));
        for index in 0..request.count() {
            let selections = self.choose(index)?;
            self.assume(index, &selections[0], &footprint);
            self.decision.selections.push(selections);
        }
        if request.count() > 1 && self.alternates_wanted() > 0 {
            self.add_alternates()?;
        }
        let mut decision = std::mem::take(&mut self.decision);
        if request.claimants().is_none() {
            // These claims were only for later instances to see earlier ones. Dropping `self` withdraws them.
            self.decision.tickets = std::mem::take(&mut decision.tickets);
            decision.claims.clear();
        }
        Ok(decision)
    }

    /// The host for one instance; for a lone instance, its alternates too, since they come from the same ranking.
    fn choose(&mut self, index: usize) -> Result<Vec<Selection>, Fault> {
        let instance = self.instance(index);
        self.group.set_placing(self.fleet, instance);
        let cycle = InstanceCycle::new(
            self.input,
            context(self.fleet, self.input, instance, &self.group.view),
            &self.taken,
            index == 0,
        )?
        .asking(self.conversation, Progress { index, placed: &self.decision.claims });
        match self.chosen.last() {
            None => cycle.narrow(&mut self.funnel)?,
            Some(&previous) => cycle.narrow_again(&mut self.funnel, previous)?,
        }
        let survivors = &self.funnel.survivors;
        let (mut ranking, scales) = cycle.rank(survivors, &mut self.rng)?;
        if index == 0 {
            self.report.steps = self.funnel.steps.clone();
            self.report.leaders = cycle.leaders(survivors, &mut ranking, &scales)?;
        }
        if !self.full.is_clear() {
            ranking.demote(|position| self.full.contains(survivors[position] as usize));
        }
        // Every host that is tried is full, except the one that is chosen.
        let note = |id| {
            self.full.grow_and_insert(id as usize);
            true
        };
        let Some((id, selection)) = cycle.best(survivors, &mut ranking, 1, note)?.pop() else {
            cycle.discard_unusable(&mut self.funnel)?;
            return Err(Fault::not_enough_hosts());
        };
        self.full.remove(id as usize);
        if index == 0 {
            self.report.audits = cycle.audit(&self.funnel, id);
        }
        let mut selections = vec![selection];
        if self.input.request.count() == 1 {
            selections.extend(self.alternates(&cycle, &mut ranking, id, |other| other == id)?);
        }
        drop(cycle);
        self.chosen.push(id);
        Ok(selections)
    }

    fn main_cause(&self) -> Option<MainCause> {
        if self.input.detail == Detail::Counts {
            return None;
        }
        let context = context(self.fleet, self.input, self.instance(self.chosen.len()), &self.group.view);
        let cycle = InstanceCycle::new(self.input, context, &self.taken, true).ok()?;
        main_cause::find(&cycle, &self.funnel, self.input.request)
    }

    /// Ranks once more, with every instance placed.
    fn add_alternates(&mut self) -> Result<(), Fault> {
        let Some(&last) = self.chosen.last() else { return Ok(()) };
        let instance = self.instance(self.chosen.len() - 1);
        self.group.view.just_chosen = Some(last);
        let cycle = InstanceCycle::new(
            self.input,
            context(self.fleet, self.input, instance, &self.group.view),
            &self.taken,
            false,
        )?
        .asking(self.conversation, Progress { index: self.chosen.len() - 1, placed: &self.decision.claims });
        cycle.narrow_again(&mut self.funnel, last)?;
        let (mut ranking, _) = cycle.rank(&self.funnel.survivors, &mut self.rng)?;
        let chosen: HashSet<NodeIndex> = self.chosen.iter().copied().collect();
        let mut by_cell = HashMap::default();
        for (index, &id) in self.chosen.iter().enumerate() {
            let alternates = match by_cell.entry(self.fleet.summaries()[id as usize].cell) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.alternates(&cycle, &mut ranking, id, |id| chosen.contains(&id))?),
            };
            self.decision.selections[index].extend_from_slice(alternates);
        }
        Ok(())
    }

    /// The conductor retries from inside a cell, so alternates are in that of the chosen host.
    fn alternates(
        &self,
        cycle: &InstanceCycle,
        ranking: &mut Ranking,
        of: NodeIndex,
        is_chosen: impl Fn(NodeIndex) -> bool,
    ) -> Result<Vec<Selection>, Fault> {
        let cell_of = |id: NodeIndex| self.fleet.summaries()[id as usize].cell;
        let admits = |id| cell_of(id) == cell_of(of) && !is_chosen(id);
        let best = cycle.best(&self.funnel.survivors, ranking, self.alternates_wanted(), admits)?;
        Ok(best.into_iter().map(|(_, selection)| selection).collect())
    }

    fn assume(&mut self, index: usize, selection: &Selection, footprint: &Arc<Footprint>) {
        let claim = Claim {
            // An instance without a name of its own gets one that no real instance has.
            instance: self.listed_instance(index).unwrap_or(Uuid::from_u128(index as u128)),
            node: selection.node_uuid,
            allocation: Arc::new(selection.allocation.clone().unwrap_or_default()),
            footprint: footprint.clone(),
        };
        self.taken.add(&claim.allocation);
        if self.input.request.group.is_some() {
            self.group.add(self.fleet, Member::claimed(claim.instance, selection.host.clone()));
        }
        self.decision.tickets.push(self.fleet.assume(claim.clone()));
        self.decision.claims.push(claim);
    }

    fn listed_instance(&self, index: usize) -> Option<Uuid> {
        self.input.request.instance_uuids.as_ref()?.get(index).copied()
    }

    fn instance(&self, index: usize) -> Option<Uuid> {
        self.listed_instance(index).or(self.input.request.instance_uuid)
    }

    fn alternates_wanted(&self) -> usize {
        if self.input.request.wants_alternates { self.input.policy.max_attempts.saturating_sub(1) } else { 0 }
    }
}

fn context<'a>(
    fleet: &'a Fleet,
    input: &DecisionInput<'a>,
    instance: Option<Uuid>,
    group: &'a GroupView,
) -> RuleContext<'a> {
    RuleContext {
        fleet,
        request: input.request,
        instance,
        group,
        now: input.now,
        shared: input.policy.shared_options(),
    }
}
