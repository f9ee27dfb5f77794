//! Filtering and weighing for one instance of a request.

use std::cell::OnceCell;

use fastrand::Rng;

use super::candidate_source::{CandidateSource, Taken};
use super::eligibility::{self, UsableCells};
use super::funnel::Funnel;
use super::ranking::{Draw, Ranking};
use super::{DecisionInput, Offer};
use crate::engine::filters::{self, Prepared, Rerun};
use crate::engine::plugins::{Conversation, Progress, Question, Written};
use crate::engine::weighers::{self, Scales};
use crate::engine::{RuleContext, domains};
use crate::fleet::NodeIndex;
use crate::model::{Allocation, Audit, Cause, Fault, Leader, Reason, Selection, Step, StepKind, Verdict};

const LEADERS: usize = 5;

pub(super) struct InstanceCycle<'a> {
    input: &'a DecisionInput<'a>,
    context: RuleContext<'a>,
    source: Option<CandidateSource<'a>>,
    filters: Vec<Prepared<'a>>,
    /// Without them, no plugin has a verdict on any host.
    plugins: Option<(&'a dyn Conversation, Progress<'a>)>,
    cells: OnceCell<UsableCells<'a>>,
}

/// A step, ready to be asked about hosts.
enum Stage<'a> {
    Placement(&'a CandidateSource<'a>),
    Cells(UsableCells<'a>),
    Destination,
    /// By position among the prepared filters.
    Filter(usize),
}

impl<'a> InstanceCycle<'a> {
    pub fn new(
        input: &'a DecisionInput<'a>,
        context: RuleContext<'a>,
        taken: &'a Taken,
        is_first: bool,
    ) -> Result<Self, Fault> {
        // Preparing can be costly, as with a long list of hints.
        let rules = input.policy.filters.iter().filter(|rule| is_first || rule.flags().rerun != Rerun::Never);
        let rules = rules.filter(|rule| !rule.only_audits());
        let unfiltered = eligibility::skips_filters(input.request);
        Ok(Self {
            input,
            context,
            source: CandidateSource::new(context.fleet, input.candidates, taken),
            filters: if unfiltered { Vec::new() } else { filters::prepare(context, rules)? },
            plugins: None,
            cells: OnceCell::new(),
        })
    }

    pub fn asking(self, conversation: Option<&'a dyn Conversation>, progress: Progress<'a>) -> Self {
        Self { plugins: conversation.map(|conversation| (conversation, progress)), ..self }
    }

    /// The steps that have a say on this instance, in the order in which they run.
    fn stages(&self) -> impl Iterator<Item = Stage<'_>> {
        let (fleet, request) = (self.context.fleet, self.input.request);
        (self.source.iter().map(Stage::Placement))
            .chain([Stage::Cells(UsableCells::new(fleet, request))])
            .chain(eligibility::names_hosts(request).then_some(Stage::Destination))
            .chain((0..self.filters.len()).map(Stage::Filter))
    }

    /// Narrows the whole fleet, for a request's first instance.
    pub fn narrow(&self, funnel: &mut Funnel) -> Result<(), Fault> {
        for stage in self.stages() {
            self.run(funnel, &stage, |hosts| self.retain(&stage, hosts))?;
            if matches!(stage, Stage::Placement(_)) && funnel.survivors.is_empty() {
                return Err(Fault::no_candidates());
            }
        }
        Ok(())
    }

    /// Narrows the hosts that were left for the previous instance, now that it has been given `chosen`.
    pub fn narrow_again(&self, funnel: &mut Funnel, chosen: NodeIndex) -> Result<(), Fault> {
        for (position, prepared) in self.filters.iter().enumerate() {
            let stage = Stage::Filter(position);
            match prepared.rerun {
                Rerun::Never => {}
                Rerun::OnAllHosts => self.run(funnel, &stage, |hosts| self.retain(&stage, hosts))?,
                Rerun::OnChosenHost => self.run(funnel, &stage, |hosts| {
                    if let Ok(at) = hosts.binary_search(&chosen)
                        && !self.passes_filter(position, chosen, self.source.as_ref())?
                    {
                        hosts.remove(at);
                    }
                    Ok(())
                })?,
            }
        }
        Ok(())
    }

    /// What the filters in audit mode would do to the survivors. Not even a fault of theirs changes the decision.
    pub fn audit(&self, funnel: &Funnel, chosen: NodeIndex) -> Vec<Audit> {
        let has_filters = !eligibility::skips_filters(self.input.request);
        let rules = self.input.policy.filters.iter().filter(|rule| has_filters && rule.only_audits());
        let audit = |rule| {
            let Prepared { name, filter, .. } = filters::prepare(self.context, [rule]).ok()?.pop()?;
            let (mut trial, kind) = (funnel.branch(), StepKind::Filter(name.clone()));
            trial.step(self.context.fleet, kind, |hosts| filter.retain(hosts), |id| Some(filter.why_not(id))).ok()?;
            let Step { before, after, reasons, .. } = trial.steps.pop()?;
            let chosen = trial.survivors.binary_search(&chosen).is_err();
            Some(Audit { name: name.clone(), hosts: before - after, of: before, chosen, reasons })
        };
        rules.filter_map(audit).collect()
    }

    /// Records why none of the survivors could be chosen. That can happen because, as in Nova, a host that the
    /// request's own instances have filled is still weighed.
    pub fn discard_unusable(&self, funnel: &mut Funnel) -> Result<(), Fault> {
        let why_not = |id| match &self.source {
            Some(source) if !self.is_avoided(id) => Some(source.why_not(id)),
            _ => Some(Reason::for_now(Cause::Unclaimable)),
        };
        let remove_all = |hosts: &mut Vec<NodeIndex>| {
            hosts.clear();
            Ok(())
        };
        funnel.step(self.context.fleet, StepKind::Placement, remove_all, why_not)
    }

    pub fn weigh(&self, survivors: &[NodeIndex]) -> Result<(Vec<f64>, Scales<'a>), Fault> {
        weighers::weigh_with(self.context, &self.input.policy.weighers, survivors, |plugin, weights| {
            self.ask(survivors, &self.filters, |conversation, question| conversation.weigh(plugin, question, weights))
        })
    }

    /// Puts a question about some hosts, whose candidates are those that suit `filters`.
    fn ask<T>(
        &self,
        hosts: &[NodeIndex],
        filters: &[Prepared],
        put: impl FnOnce(&dyn Conversation, &Question) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (conversation, progress) =
            self.plugins.ok_or_else(|| Fault::Internal("no plugin can be run here".into()))?;
        let candidates = |id| {
            let mut all = Vec::new();
            let mut gather = |allocation: &Allocation| {
                all.extend((suits(filters, id, allocation) == Ok(true)).then(|| allocation.clone()));
                all.len() >= self.input.policy.max_placement_results
            };
            self.source.iter().for_each(|source| drop(source.find(id, &mut gather)));
            all
        };
        put(conversation, &Question { context: self.context, progress, hosts, candidates: &candidates })
    }

    fn written_to(&self, id: NodeIndex) -> Written {
        self.plugins.map(|(conversation, _)| conversation.written_to(id)).unwrap_or_default()
    }

    pub fn rank(&self, survivors: &[NodeIndex], rng: &mut Rng) -> Result<(Ranking, Scales<'a>), Fault> {
        let DecisionInput { policy, request, shuffle_ties, scatter, .. } = *self.input;
        let (mut weights, scales) = self.weigh(survivors)?;
        let mut draw = Draw {
            shuffle_ties: shuffle_ties || policy.shuffle_best_same_weighed_hosts,
            subset: policy.host_subset_size,
        };
        if let Some(label) = &request.extras.spread {
            domains::spread(self.context.fleet, self.context.group, label, survivors, &mut weights);
            draw.subset = 1;
        }
        let ranking = match scatter {
            Some(scatter) => Ranking::scattered(weights, survivors, scatter),
            None => Ranking::new(weights, draw, rng),
        };
        Ok((ranking, scales))
    }

    /// Whether a filter's verdict on a host can change when the host is given an instance.
    pub fn filters_by_usage(&self) -> bool {
        self.filters.iter().any(|prepared| prepared.rerun != Rerun::Never)
    }

    pub fn leaders(
        &self,
        survivors: &[NodeIndex],
        ranking: &mut Ranking,
        scales: &Scales,
    ) -> Result<Vec<Leader>, Fault> {
        let positions: Vec<usize> = (0..LEADERS).map_while(|rank| ranking.get(rank)).collect();
        let hosts: Vec<NodeIndex> = positions.iter().map(|&position| survivors[position]).collect();
        let scores = scales.scores(self.context, &hosts)?;
        let leader = |(position, scores): (usize, _)| {
            let node = &self.context.fleet.host(survivors[position]).node;
            let (host, weight) = (node.host.clone(), ranking.weight(position));
            Leader { host, node: node.name.clone(), weight, scores, costs: Vec::new() }
        };
        Ok(positions.into_iter().zip(scores).map(leader).collect())
    }

    /// Up to `count` of the best hosts that `admits` accepts and that still have a candidate. Preferred ones go first.
    pub fn best(
        &self,
        survivors: &[NodeIndex],
        ranking: &mut Ranking,
        count: usize,
        mut admits: impl FnMut(NodeIndex) -> bool,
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
        // A host without any candidate is left to Placement's verdict, and the filters judge it without one.
        let offering = self.source.as_ref().filter(|source| source.find(id, &mut |_| true).is_some());
        let verdict = |stage| {
            let may_object = match stage {
                Stage::Placement(_) => offering.is_none(),
                Stage::Cells(_) | Stage::Destination => true,
                Stage::Filter(position) => !self.passes_filter(position, id, offering)?,
            };
            Ok(Verdict { step: self.kind(&stage), objection: may_object.then(|| self.why_not(&stage, id)).flatten() })
        };
        let has_verdict = |stage: &Stage| match stage {
            Stage::Filter(at) => self.filters[*at].filter.as_plugin().is_none_or(|plugin| plugin.has_judged(id)),
            _ => true,
        };
        self.stages().filter(has_verdict).map(verdict).collect()
    }

    pub fn offer(&self, id: NodeIndex) -> Result<Offer, Fault> {
        let request = self.input.request;
        let cells = self.cells.get_or_init(|| UsableCells::new(self.context.fleet, request));
        if cells.objection(id).is_some() || eligibility::names_hosts(request) && self.naming_objection(id).is_some() {
            return Ok(Offer::Refuses);
        }
        let Some(source) = &self.source else { return Ok(Offer::Refuses) };
        // As in a decision, no filter sees a host without a candidate.
        let Some(first) = source.find(id, &mut |_| true) else { return Ok(Offer::Refuses) };
        for (position, prepared) in self.filters.iter().enumerate() {
            let passes = match prepared.filter.as_plugin() {
                Some(plugin) => !self.ask(&[id], &self.filters[..position], |to, it| plugin.ask(to, it))?.is_empty(),
                None => self.passes_filter(position, id, Some(source))?,
            };
            if !passes {
                let rests_on_others = prepared.rerun == Rerun::OnAllHosts || !request.hint("same_host").is_empty();
                return Ok(if rests_on_others { Offer::RefusesForNow } else { Offer::Refuses });
            }
        }
        let is_choosy = self.plugins.is_some() || self.filters.iter().any(|it| it.filter.reads_mappings());
        let allocation = if is_choosy { self.candidate(source, id, &self.filters)? } else { Some(first) };
        Ok(allocation.map_or(Offer::Refuses, Offer::Takes))
    }

    /// Keeps the hosts that lie in the part of the cloud that the request is for. If a step leaves none, gives that
    /// step and its cause.
    pub fn keep_in_scope(&self, hosts: &mut Vec<NodeIndex>) -> Option<(StepKind, Cause)> {
        self.stages().find_map(|stage| {
            let first = *hosts.first()?;
            match &stage {
                Stage::Cells(cells) => {
                    hosts.retain(|&id| cells.objection(id).is_none_or(|it| !it.cause.is_out_of_scope()))
                }
                Stage::Destination => hosts.retain(|&id| self.naming_objection(id).is_none()),
                // A filter may fail on a host that an earlier step has spared it.
                Stage::Filter(at) if self.filters[*at].filter.is_a_scope() => {
                    hosts.retain(|&id| self.filters[*at].filter.passes(id, None) != Ok(false));
                }
                Stage::Placement(_) | Stage::Filter(_) => {}
            }
            hosts.is_empty().then(|| Some((self.kind(&stage), self.why_not(&stage, first)?.cause)))?
        })
    }

    fn is_avoided(&self, id: NodeIndex) -> bool {
        self.input.avoid.contains(&self.context.fleet.host(id).node.uuid)
    }

    /// What the host would be given. `None` if the request needs an allocation and the host has no candidate left.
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
        let Written { numa_limits, size_limits, .. } = self.written_to(id);
        Ok(Some(Selection {
            node_uuid: node.uuid,
            host: node.host.clone(),
            node: node.name.clone(),
            cell: node.cell,
            availability_zone: zone.to_owned(),
            numa_limits: numa_limits.or_else(|| self.filters.iter().find_map(|prepared| prepared.filter.limits(id))),
            size_limits,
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
        let mut accept = |it: &Allocation| suits(filters, id, it).map_err(|raised| fault = Some(raised)) == Ok(true);
        let found = match self.written_to(id).candidates {
            Some(left) => left.iter().find_map(|wanted| source.find(id, &mut |it| it == wanted && accept(it))),
            None => source.find(id, &mut accept),
        };
        fault.map_or(Ok(found), Err)
    }

    fn run(
        &self,
        funnel: &mut Funnel,
        stage: &Stage,
        retain: impl FnOnce(&mut Vec<NodeIndex>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        funnel.step(self.context.fleet, self.kind(stage), retain, |id| self.why_not(stage, id))
    }

    fn kind(&self, stage: &Stage) -> StepKind {
        match stage {
            Stage::Placement(_) => StepKind::Placement,
            Stage::Cells(_) => StepKind::Cells,
            Stage::Destination => StepKind::Destination,
            Stage::Filter(position) => StepKind::Filter(self.filters[*position].name.clone()),
        }
    }

    /// Keeps the hosts that pass a step, in order.
    fn retain(&self, stage: &Stage, hosts: &mut Vec<NodeIndex>) -> Result<(), Fault> {
        match *stage {
            Stage::Placement(source) => source.retain(hosts),
            Stage::Cells(ref cells) => hosts.retain(|&id| cells.objection(id).is_none()),
            Stage::Destination => hosts.retain(|&id| self.naming_objection(id).is_none()),
            Stage::Filter(position) if self.source.is_some() && self.filters[position].filter.reads_mappings() => {
                let kept = |&id| Ok(self.passes_filter(position, id, self.source.as_ref())?.then_some(id));
                *hosts = hosts.iter().map(kept).filter_map(Result::transpose).collect::<Result<_, Fault>>()?;
            }
            Stage::Filter(position) => match self.filters[position].filter.as_plugin() {
                Some(plugin) => {
                    *hosts = self.ask(hosts, &self.filters[..position], |to, question| plugin.ask(to, question))?
                }
                None => self.filters[position].filter.retain(hosts)?,
            },
        }
        Ok(())
    }

    /// Why a step removes a host. Placement and the filters must be asked only about a host that fails them; the
    /// other steps give `None` for one that passes.
    fn why_not(&self, stage: &Stage, id: NodeIndex) -> Option<Reason> {
        match stage {
            Stage::Placement(source) => Some(source.why_not(id)),
            Stage::Cells(cells) => cells.objection(id).cloned(),
            Stage::Destination => self.naming_objection(id).map(Reason::never),
            Stage::Filter(position) => Some(self.filters[*position].filter.why_not(id)),
        }
    }

    fn naming_objection(&self, id: NodeIndex) -> Option<Cause> {
        eligibility::naming_objection(self.input.request, self.input.named_node, &self.context.fleet.host(id).node)
    }

    /// A filter that looks at candidates passes a host only if one candidate suits both it and the filters before it.
    fn passes_filter(&self, position: usize, id: NodeIndex, source: Option<&CandidateSource>) -> Result<bool, Fault> {
        let filter = &self.filters[position].filter;
        match source.filter(|_| filter.reads_mappings()) {
            Some(source) => Ok(self.candidate(source, id, &self.filters[..=position])?.is_some()),
            None => filter.passes(id, None),
        }
    }
}

fn suits(filters: &[Prepared], id: NodeIndex, allocation: &Allocation) -> Result<bool, Fault> {
    let readers = filters.iter().filter(|prepared| prepared.filter.reads_mappings());
    let mut verdicts = readers.map(|prepared| prepared.filter.passes(id, Some(&allocation.mappings)));
    verdicts.find(|verdict| *verdict != Ok(true)).unwrap_or(Ok(true))
}
