//! Filtering and weighing for one instance of a request.

use fastrand::Rng;

use super::DecisionInput;
use super::candidate_source::{CandidateSource, Taken};
use super::eligibility::{self, Cells};
use super::funnel::Funnel;
use super::ranking::Ranking;
use crate::engine::RuleContext;
use crate::engine::filters::{self, Prepared, Rerun};
use crate::engine::weighers::{self, Scales};
use crate::fleet::NodeIndex;
use crate::model::{Allocation, Fault, Leader, Reason, Selection, Verdict};

const LEADERS: usize = 5;

pub(super) struct InstanceCycle<'a> {
    input: &'a DecisionInput<'a>,
    context: RuleContext<'a>,
    source: Option<CandidateSource<'a>>,
    filters: Vec<Prepared<'a>>,
}

impl<'a> InstanceCycle<'a> {
    pub fn new(input: &'a DecisionInput<'a>, context: RuleContext<'a>, taken: &'a Taken) -> Result<Self, Fault> {
        let unfiltered = eligibility::skips_filters(input.request);
        Ok(Self {
            input,
            context,
            source: CandidateSource::new(context.fleet, input.candidates, taken),
            filters: if unfiltered { Vec::new() } else { filters::prepare(context, input.policy)? },
        })
    }

    /// Narrows the whole fleet, for a request's first instance.
    pub fn narrow(&self, funnel: &mut Funnel) -> Result<(), Fault> {
        let (fleet, request) = (self.context.fleet, self.input.request);
        if let Some(source) = &self.source {
            funnel.step(fleet, "Placement", infallibly(|hosts| source.retain(hosts)), |id| source.why_not(id))?;
            if funnel.survivors.is_empty() {
                return Err(Fault::no_candidates());
            }
        }
        let cells = Cells::new(fleet, request);
        let in_usable_cells = infallibly(|hosts| hosts.retain(|&id| cells.objection(id).is_none()));
        funnel.step(fleet, "Cells", in_usable_cells, |id| cells.why_not(id))?;
        if eligibility::names_hosts(request) {
            let objection = |id| eligibility::naming_objection(request, self.input.named_node, &fleet.host(id).node);
            let named = infallibly(|hosts| hosts.retain(|&id| objection(id).is_none()));
            funnel.step(fleet, "Destination", named, |id| Reason::never(objection(id).unwrap_or_default()))?;
        }
        (0..self.filters.len()).try_for_each(|position| self.run_filter(funnel, position, None))
    }

    /// Narrows what the previous instance's round left, now that it has been given `chosen`.
    pub fn narrow_again(&self, funnel: &mut Funnel, chosen: NodeIndex) -> Result<(), Fault> {
        self.filters.iter().enumerate().try_for_each(|(position, prepared)| match prepared.rerun {
            Rerun::Never => Ok(()),
            Rerun::OnChosenHost => self.run_filter(funnel, position, Some(chosen)),
            Rerun::OnAllHosts => self.run_filter(funnel, position, None),
        })
    }

    /// Accounts for survivors of which none could be chosen. As in Nova, a host that a request's own instances
    /// have filled stays in the weighing.
    pub fn discard_unusable(&self, funnel: &mut Funnel) -> Result<(), Fault> {
        let why_not = |id| match &self.source {
            Some(source) if !self.is_avoided(id) => source.why_not(id),
            _ => Reason::for_now("could not be verified or claimed"),
        };
        funnel.step(self.context.fleet, "Placement", infallibly(Vec::clear), why_not)
    }

    pub fn rank(&self, survivors: &[NodeIndex], rng: &mut Rng) -> Result<(Ranking, Scales), Fault> {
        let (weights, scales) = weighers::weigh(self.context, self.input.policy, survivors)?;
        Ok((Ranking::new(weights, self.input.policy, self.input.shuffle_ties, rng), scales))
    }

    pub fn leaders(
        &self,
        survivors: &[NodeIndex],
        ranking: &mut Ranking,
        scales: &Scales,
    ) -> Result<Vec<Leader>, Fault> {
        let positions: Vec<usize> = (0..LEADERS).map_while(|rank| ranking.get(rank)).collect();
        let hosts: Vec<NodeIndex> = positions.iter().map(|&position| survivors[position]).collect();
        let scores = scales.scores(self.context, self.input.policy, &hosts)?;
        let leader = |(position, scores): (usize, _)| {
            let node = &self.context.fleet.host(survivors[position]).node;
            Leader { host: node.host.clone(), node: node.name.clone(), weight: ranking.weight(position), scores }
        };
        Ok(positions.into_iter().zip(scores).map(leader).collect())
    }

    /// Up to `count` of the best hosts that `admits` and that can be had, preferred ones before any other.
    pub fn best(
        &self,
        survivors: &[NodeIndex],
        ranking: &mut Ranking,
        count: usize,
        admits: impl Fn(NodeIndex) -> bool,
    ) -> Result<Vec<(NodeIndex, Selection)>, Fault> {
        let is_preferred =
            |id| self.input.prefer.is_none_or(|nodes| nodes.contains(&self.context.fleet.host(id).node.uuid));
        let passes: &[bool] = if self.input.prefer.is_some() { &[true, false] } else { &[true] };
        let mut best = Vec::new();
        for &preferred in passes {
            let mut rank = 0;
            while best.len() < count
                && let Some(id) = ranking.get(rank).map(|position| survivors[position])
            {
                if is_preferred(id) == preferred && admits(id) && !self.is_avoided(id) {
                    best.extend(self.select(id)?.map(|selection| (id, selection)));
                }
                rank += 1;
            }
        }
        Ok(best)
    }

    /// What every step says of one host, whatever the steps before it say.
    pub fn verdicts(&self, id: NodeIndex) -> Result<Vec<Verdict>, Fault> {
        let (fleet, request) = (self.context.fleet, self.input.request);
        let mut verdicts = Vec::new();
        let mut say = |step, objection| verdicts.push(Verdict { step, objection });
        let offering = self.source.as_ref().filter(|source| source.find(id, &mut |_| true).is_some());
        if let Some(source) = &self.source {
            say("Placement", offering.is_none().then(|| source.why_not(id)));
        }
        let cells = Cells::new(fleet, request);
        say("Cells", cells.objection(id).map(|_| cells.why_not(id)));
        if eligibility::names_hosts(request) {
            let objection = eligibility::naming_objection(request, self.input.named_node, &fleet.host(id).node);
            say("Destination", objection.map(Reason::never));
        }
        for (position, Prepared { name, filter, .. }) in self.filters.iter().enumerate() {
            let passes = match offering.filter(|_| filter.reads_mappings()) {
                Some(source) => self.candidate(source, id, &self.filters[..=position])?.is_some(),
                None => filter.passes(id, None)?,
            };
            say(name, (!passes).then(|| filter.why_not(id)));
        }
        Ok(verdicts)
    }

    fn is_avoided(&self, id: NodeIndex) -> bool {
        self.input.avoid.contains(&self.context.fleet.host(id).node.uuid)
    }

    /// `None` if the request claims and the host has no candidate left.
    pub fn select(&self, id: NodeIndex) -> Result<Option<Selection>, Fault> {
        let allocation = match (&self.source, self.input.request.claimants()) {
            (Some(source), Some(_)) => match self.candidate(source, id, &self.filters)? {
                None => return Ok(None),
                found => found,
            },
            _ => None,
        };
        let node = &self.context.fleet.host(id).node;
        let zone = self.context.fleet.membership(id).zone().unwrap_or(&self.input.policy.default_availability_zone);
        Ok(Some(Selection {
            node_uuid: node.uuid,
            host: node.host.clone(),
            node: node.name.clone(),
            cell: node.cell,
            availability_zone: zone.to_owned(),
            numa_limits: self.filters.iter().find_map(|prepared| prepared.filter.limits(id)),
            allocation,
        }))
    }

    /// A host's first candidate that suits all those of `filters` that look at candidates.
    fn candidate(
        &self,
        source: &CandidateSource,
        id: NodeIndex,
        filters: &[Prepared],
    ) -> Result<Option<Allocation>, Fault> {
        let mut fault = None;
        let found = source.find(id, &mut |allocation| {
            filters.iter().filter(|prepared| prepared.filter.reads_mappings()).all(|prepared| {
                prepared.filter.passes(id, Some(&allocation.mappings)).map_err(|raised| fault = Some(raised))
                    == Ok(true)
            })
        });
        fault.map_or(Ok(found), Err)
    }

    fn run_filter(&self, funnel: &mut Funnel, position: usize, only: Option<NodeIndex>) -> Result<(), Fault> {
        let Prepared { name, filter, .. } = &self.filters[position];
        let source = self.source.as_ref().filter(|_| filter.reads_mappings());
        let passes = |id| match source {
            Some(source) => Ok(self.candidate(source, id, &self.filters[..=position])?.is_some()),
            None => filter.passes(id, None),
        };
        let retain = |hosts: &mut Vec<NodeIndex>| {
            if let Some(id) = only {
                if let Ok(at) = hosts.binary_search(&id)
                    && !passes(id)?
                {
                    hosts.remove(at);
                }
            } else if source.is_some() {
                let verdicts = hosts.iter().map(|&id| Ok(passes(id)?.then_some(id)));
                *hosts = verdicts.filter_map(Result::transpose).collect::<Result<_, Fault>>()?;
            } else {
                filter.retain(hosts)?;
            }
            Ok(())
        };
        funnel.step(self.context.fleet, name, retain, |id| filter.why_not(id))
    }
}

fn infallibly(retain: impl FnOnce(&mut Vec<NodeIndex>)) -> impl FnOnce(&mut Vec<NodeIndex>) -> Result<(), Fault> {
    |hosts| {
        retain(hosts);
        Ok(())
    }
}
