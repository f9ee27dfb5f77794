//! Narrows the hosts step by step, and records each step for the report.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::fleet::{Fleet, NodeIndex};
use crate::model::{Cause, Fault, Reason, Step, StepKind, Tally};

pub(super) struct Funnel {
    /// In ascending order.
    pub survivors: Vec<NodeIndex>,
    pub steps: Vec<Step>,
    /// Empty unless reasons are asked for.
    pub removed: Vec<Removal>,
    gives_reasons: bool,
}

/// A host that was in scope as far as the step that removed it could tell.
pub(super) struct Removal {
    pub id: NodeIndex,
    /// A position among the steps.
    pub step: usize,
    pub reason: Reason,
}

impl Funnel {
    pub fn new(fleet: &Fleet, gives_reasons: bool) -> Self {
        Self { gives_reasons, ..Self::of((0..fleet.hosts().len() as NodeIndex).collect()) }
    }

    pub fn of(survivors: Vec<NodeIndex>) -> Self {
        Self { survivors, steps: Vec::new(), removed: Vec::new(), gives_reasons: false }
    }

    /// A funnel that starts from the survivors of this one.
    pub fn branch(&self) -> Self {
        Self { survivors: self.survivors.clone(), steps: Vec::new(), removed: Vec::new(), ..*self }
    }

    /// Runs a step, unless no host is left for it. A step that runs again adds to its earlier record.
    pub fn step(
        &mut self,
        fleet: &Fleet,
        kind: StepKind,
        retain: impl FnOnce(&mut Vec<NodeIndex>) -> Result<(), Fault>,
        why_not: impl Fn(NodeIndex) -> Option<Reason>,
    ) -> Result<(), Fault> {
        let before = self.survivors.len();
        if before == 0 {
            return Ok(());
        }
        let entrants = if self.gives_reasons { self.survivors.clone() } else { Vec::new() };
        retain(&mut self.survivors)?;
        let removed = entrants.into_iter().filter(|id| self.survivors.binary_search(id).is_err());
        let removed = removed.filter_map(|id| Some((id, why_not(id)?))).inspect(|(id, reason)| {
            if !reason.cause.is_out_of_scope() {
                let step = self.steps.iter().position(|step| step.kind == kind).unwrap_or(self.steps.len());
                self.removed.push(Removal { id: *id, step, reason: reason.clone() });
            }
        });
        let reasons = tally(fleet, removed);
        self.record(kind, before, reasons);
        Ok(())
    }

    /// Hosts that a step removes on running again are taken off the later steps too, so that each step's `before`
    /// stays equal to the previous step's `after`.
    fn record(&mut self, kind: StepKind, before: usize, reasons: Vec<Tally>) {
        let after = self.survivors.len();
        let Some(position) = self.steps.iter().position(|step| step.kind == kind) else {
            return self.steps.push(Step { kind, before, after, reasons });
        };
        self.steps[position].after -= before - after;
        merge(&mut self.steps[position].reasons, reasons);
        for later in &mut self.steps[position + 1..] {
            later.before -= before - after;
            later.after -= before - after;
        }
    }
}

fn tally(fleet: &Fleet, removed: impl Iterator<Item = (NodeIndex, Reason)>) -> Vec<Tally> {
    // Neighbours mostly fail alike, and comparing with the last is far cheaper than a look-up.
    let mut runs: Vec<Tally> = Vec::new();
    for (id, reason) in removed {
        let nearest = || fleet.host(id).node.host.clone();
        match runs
            .last_mut()
            .filter(|run| (&run.reason.cause, run.reason.permanent) == (&reason.cause, reason.permanent))
        {
            Some(run) if gap(&run.reason) <= gap(&reason) => run.hosts += 1,
            Some(run) => *run = Tally { hosts: run.hosts + 1, nearest: nearest(), reason },
            None => runs.push(Tally { hosts: 1, nearest: nearest(), reason }),
        }
    }
    let mut tallies = Vec::new();
    merge(&mut tallies, runs);
    tallies
}

fn gap(reason: &Reason) -> Option<i64> {
    reason.shortfall.map(|short| short.asked.saturating_sub(short.available))
}

fn merge(tallies: &mut Vec<Tally>, more: impl IntoIterator<Item = Tally>) {
    let mut by_cause: HashMap<(Cause, bool), Tally> = HashMap::default();
    for tally in tallies.drain(..).chain(more) {
        let key = (tally.reason.cause.clone(), tally.reason.permanent);
        let merged = match by_cause.remove(&key) {
            Some(known) if gap(&known.reason) <= gap(&tally.reason) => {
                Tally { hosts: known.hosts + tally.hosts, ..known }
            }
            Some(known) => Tally { hosts: known.hosts + tally.hosts, ..tally },
            None => tally,
        };
        by_cause.insert(key, merged);
    }
    tallies.extend(by_cause.into_values());
    // Causes that are equally common are listed alphabetically.
    tallies.sort_by_cached_key(|Tally { hosts, reason, .. }| {
        (reason.cause.is_out_of_scope(), Reverse(*hosts), reason.cause.to_string(), reason.permanent)
    });
}
