//! Lets the operator's commands ask what the rules say of any host, for a request's first instance.

use std::cell::Cell;

use super::candidate_source::Taken;
use super::funnel::Funnel;
use super::instance_cycle::InstanceCycle;
use super::{DecisionInput, context};
use crate::engine::plugins::{Conversation, Progress};
use crate::engine::{GroupView, RuleContext};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Allocation, Fault, Score, Selection, Verdict};

pub struct Inspection<'a> {
    cycle: InstanceCycle<'a>,
    context: RuleContext<'a>,
    /// A plugin's verdict on a host may depend on the others, so it is first asked about all, as in a decision.
    must_ask_plugins: Cell<bool>,
}

/// What a host says to a request that names it.
pub enum Offer {
    Takes(Allocation),
    /// For a reason of its own, which only a change to this host would end.
    Refuses,
    /// For a reason that may lie in other hosts, such as where the members of a server group are.
    RefusesForNow,
}

/// Prepares the rules as `decide` does for the request's first instance, and passes them to `look`.
pub fn inspect<T>(
    fleet: &Fleet,
    input: &DecisionInput,
    look: impl FnOnce(&Inspection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let conversation = input.policy.plugins.as_ref().map(|plugins| plugins.begin());
    inspect_asking(fleet, input, conversation.as_deref(), look)
}

/// Whether hosts that were chosen on a copy of the fleet pass every step here too. No plugin is asked.
pub fn still_suit(fleet: &Fleet, input: &DecisionInput, chosen: &[Vec<Selection>]) -> bool {
    let look = |inspection: &Inspection| {
        let passes = |id| inspection.verdicts(id).is_ok_and(|all| all.iter().all(|it| it.objection.is_none()));
        Ok(chosen.iter().all(|hosts| fleet.id_of(hosts[0].node_uuid).is_some_and(passes)))
    };
    inspect_asking(fleet, input, None, look) == Ok(true)
}

fn inspect_asking<T>(
    fleet: &Fleet,
    input: &DecisionInput,
    conversation: Option<&dyn Conversation>,
    look: impl FnOnce(&Inspection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let request = input.request;
    let instance = request.instance_uuids.iter().flatten().next().copied().or(request.instance_uuid);
    let (group, taken) = (GroupView::of(fleet, request, input.members, instance), Taken::default());
    let context = context(fleet, input, instance, &group);
    let cycle = InstanceCycle::new(input, context, &taken, true)?.asking(conversation, Progress::default());
    look(&Inspection { cycle, context, must_ask_plugins: Cell::new(conversation.is_some()) })
}

impl Inspection<'_> {
    pub fn verdicts(&self, id: NodeIndex) -> Result<Vec<Verdict>, Fault> {
        if self.must_ask_plugins.take() {
            self.survivors((0..self.context.fleet.hosts().len() as NodeIndex).collect())?;
        }
        self.cycle.verdicts(id)
    }

    /// Those of `hosts`, which are in ascending order, that pass every step.
    pub fn survivors(&self, hosts: Vec<NodeIndex>) -> Result<Vec<NodeIndex>, Fault> {
        let mut funnel = Funnel::of(hosts);
        match self.cycle.narrow(&mut funnel) {
            Ok(()) => Ok(funnel.survivors),
            Err(Fault::NoValidHost(_)) => Ok(Vec::new()),
            Err(fault) => Err(fault),
        }
    }

    /// Unlike [`Self::survivors`], it costs the same however many hosts the fleet has.
    pub fn offer(&self, id: NodeIndex) -> Result<Offer, Fault> {
        self.cycle.offer(id)
    }

    /// Whether a filter may stop a host from being filled as far as Placement allows.
    pub fn filters_by_usage(&self) -> bool {
        self.cycle.filters_by_usage()
    }

    pub fn weights(&self, survivors: &[NodeIndex]) -> Result<Vec<f64>, Fault> {
        Ok(self.cycle.weigh(survivors)?.0)
    }

    /// What makes up the weight of the survivor at `position`.
    pub fn scores(&self, survivors: &[NodeIndex], position: usize) -> Result<Vec<Score>, Fault> {
        let (_, scales) = self.cycle.weigh(survivors)?;
        Ok(scales.scores(self.context, &[survivors[position]])?.concat())
    }

    pub fn context(&self) -> RuleContext<'_> {
        self.context
    }

    /// What a survivor would be given.
    pub fn select(&self, id: NodeIndex) -> Result<Option<Selection>, Fault> {
        self.cycle.select(id)
    }
}
