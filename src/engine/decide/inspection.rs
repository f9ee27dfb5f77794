//! A request's first round, held open so that the operator's commands can ask about any host.

use super::funnel::Funnel;
use super::round::Round;
use super::supply::Taken;
use super::{Question, scene};
use crate::engine::{GroupView, Policy, Scene, weighers};
use crate::fleet::{Fleet, HostId};
use crate::model::{Fault, Score, Selection, Verdict};

pub struct Inspection<'a> {
    round: Round<'a>,
    scene: Scene<'a>,
    policy: &'a Policy,
}

/// Prepares the rules as `decide` does for the request's first instance, and lends them to `look`.
pub fn inspect<T>(
    fleet: &Fleet,
    question: &Question,
    look: impl FnOnce(&Inspection) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let request = question.request;
    let instance = request.instance_uuids.iter().flatten().next().copied().or(request.instance_uuid);
    let (group, taken) = (GroupView::of(fleet, request, question.members, instance), Taken::default());
    let scene = scene(fleet, question, instance, &group);
    look(&Inspection { round: Round::new(question, scene, &taken)?, scene, policy: question.policy })
}

impl Inspection<'_> {
    pub fn verdicts(&self, id: HostId) -> Result<Vec<Verdict>, Fault> {
        self.round.verdicts(id)
    }

    /// Those of `hosts`, which are in ascending order, that pass every step.
    pub fn survivors(&self, hosts: Vec<HostId>) -> Result<Vec<HostId>, Fault> {
        let mut funnel = Funnel::new(self.scene.fleet, false);
        funnel.survivors = hosts;
        match self.round.narrow(&mut funnel) {
            Ok(()) => Ok(funnel.survivors),
            Err(Fault::NoValidHost(_)) => Ok(Vec::new()),
            Err(fault) => Err(fault),
        }
    }

    pub fn weights(&self, survivors: &[HostId]) -> Result<Vec<f64>, Fault> {
        Ok(weighers::weigh(self.scene, self.policy, survivors)?.0)
    }

    /// What makes up the weight of the survivor at `position`.
    pub fn scores(&self, survivors: &[HostId], position: usize) -> Result<Vec<Score>, Fault> {
        let (_, scales) = weighers::weigh(self.scene, self.policy, survivors)?;
        Ok(scales.scores(self.scene, self.policy, &[survivors[position]])?.concat())
    }

    /// What a survivor would be given.
    pub fn select(&self, id: HostId) -> Result<Option<Selection>, Fault> {
        self.round.select(id)
    }
}
