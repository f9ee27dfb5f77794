//! Lets the operator's commands ask what the rules say of any host, for a request's first instance.

use super::candidate_source::Taken;
use super::funnel::Funnel;
use super::instance_cycle::InstanceCycle;
use super::{DecisionInput, context};
use crate::engine::{GroupView, Policy, RuleContext, weighers};
use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Fault, Score, Selection, Verdict};

pub struct Inspection<'a> {
    cycle: InstanceCycle<'a>,
    context: RuleContext<'a>,
    policy: &'a Policy,
}

/// Prepares the rules as `decide` does for the request's first instance, and passes them to `look`.
pub fn inspect<T>(
    fleet: &Fleet,
    input: &DecisionInput,
    look: impl FnOnce(&Inspection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let request = input.request;
    let instance = request.instance_uuids.iter().flatten().next().copied().or(request.instance_uuid);
    let (group, taken) = (GroupView::of(fleet, request, input.members, instance), Taken::default());
    let context = context(fleet, input, instance, &group);
    look(&Inspection { cycle: InstanceCycle::new(input, context, &taken, true)?, context, policy: input.policy })
}

impl Inspection<'_> {
    pub fn verdicts(&self, id: NodeIndex) -> Result<Vec<Verdict>, Fault> {
        self.cycle.verdicts(id)
    }

    /// Those of `hosts`, which are in ascending order, that pass every step.
    pub fn survivors(&self, hosts: Vec<NodeIndex>) -> Result<Vec<NodeIndex>, Fault> {
        let mut funnel = Funnel::new(self.context.fleet, false);
        funnel.survivors = hosts;
        match self.cycle.narrow(&mut funnel) {
            Ok(()) => Ok(funnel.survivors),
            Err(Fault::NoValidHost(_)) => Ok(Vec::new()),
            Err(fault) => Err(fault),
        }
    }

    /// Whether a filter may stop a host from being filled as far as Placement allows.
    pub fn filters_by_usage(&self) -> bool {
        self.cycle.filters_by_usage()
    }

    pub fn weights(&self, survivors: &[NodeIndex]) -> Result<Vec<f64>, Fault> {
        Ok(weighers::weigh(self.context, &self.policy.weighers, survivors)?.0)
    }

    /// What makes up the weight of the survivor at `position`.
    pub fn scores(&self, survivors: &[NodeIndex], position: usize) -> Result<Vec<Score>, Fault> {
        let (_, scales) = weighers::weigh(self.context, &self.policy.weighers, survivors)?;
        Ok(scales.scores(self.context, &[survivors[position]])?.concat())
    }

    /// What a survivor would be given.
    pub fn select(&self, id: NodeIndex) -> Result<Option<Selection>, Fault> {
        self.cycle.select(id)
    }
}
