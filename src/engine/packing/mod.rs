//! `strategy = pack`: choose the host on which an instance takes the least room that other flavors need.
//!
//! For each flavor in use, the hosts have room for some number of instances. Room for one is worth more the commoner the
//! flavor is, and the less of it the fleet has left. A choice costs the worth of the room that it ends.

mod room;
mod survey;

use std::sync::Arc;

use parking_lot::Mutex;

use self::survey::{KindId, Survey};
use super::filters::FilterRule;
use super::policy::Packs;
use super::weighers::{Measured, Origin, Scale, Weigher, Weighing};
use super::{Policy, RuleContext};
use crate::fleet::{NodeIndex, WeigherInput};
use crate::model::{Name, RoomCost, Size};

/// Nova's weighers that spread or stack by usage. The strategy takes their place.
const REPLACED: [&str; 7] = [
    "RAMWeigher",
    "CPUWeigher",
    "DiskWeigher",
    "PCIWeigher",
    "IoOpsWeigher",
    "NumInstancesWeigher",
    "HypervisorVersionWeigher",
];
/// The filters that tie flavors to hosts.
const BY_FLAVOR: [&str; 2] = ["AggregateInstanceExtraSpecsFilter", "AggregateTypeAffinityFilter"];
/// So small that a soft server group, or any rule of the operator's, comes first.
const MULTIPLIER: f64 = 0.01;
/// Above those, and below the penalty for failed builds.
const BURST_MULTIPLIER: f64 = 1000.0;
/// The most kinds of host whose cost is worked out for one decision: mostly the fullest, and a sample of the others.
const FULLEST: usize = 384;
const SAMPLED: usize = 128;
/// Makes the fuller of two hosts with the same cost the better one.
const TIE: f64 = 1e-15;
const MOST_COSTS: usize = 5;

/// Puts the strategy in the place of the policy's weighers of usage.
pub fn adopt(policy: &mut Policy, max_io_ops_per_host: i64) {
    let by_flavor = policy.filters.iter().filter(|filter| BY_FLAVOR.contains(&&**filter.name())).cloned().collect();
    let packing = Arc::new(Packing { name: "PackWeigher".into(), by_flavor, survey: Mutex::default() });
    policy.weighers.retain(|weigher| !REPLACED.contains(&&**weigher.name()));
    policy.weighers.push(Arc::new(Burst { name: "BurstWeigher".into(), max_io_ops_per_host }));
    policy.weighers.push(packing.clone());
    policy.packing = Some(packing);
}

struct Packing {
    name: Name,
    by_flavor: Vec<Arc<dyn FilterRule>>,
    survey: Mutex<Survey>,
}

impl std::fmt::Debug for Packing {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.name)
    }
}

impl Weigher for Packing {
    fn name(&self) -> &Name {
        &self.name
    }

    fn multiplier(&self) -> f64 {
        MULTIPLIER
    }

    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured {
        let (context, mut survey) = (weighing.context, self.survey.lock());
        let Some(number) = survey.update(context, &self.by_flavor) else { return Ok(None) };
        let prices = prices(&survey, context, number);
        let mut costs = vec![f64::NAN; survey.kinds.len()];
        let mut highest = 0.0;
        for (kind, id) in shortlist(&survey, weighing) {
            let cost = f64::from(dot(survey.losses(id, number, context), &prices));
            costs[kind] = cost + TIE * survey.kinds[kind].emptiness;
            highest = costs[kind].max(highest);
        }
        let figure = |id: NodeIndex| {
            let kind = survey.kind_of[id as usize] as KindId;
            -if costs[kind].is_nan() { 2.0 * highest + TIE * survey.kinds[kind].emptiness } else { costs[kind] }
        };
        Ok(weighing.each(figures, Origin::Lowest, figure))
    }
}

impl Packs for Packing {
    fn costs(&self, context: RuleContext<'_>, id: NodeIndex) -> Vec<RoomCost> {
        let mut survey = self.survey.lock();
        let Some(number) = survey.update(context, &self.by_flavor) else { return Vec::new() };
        let (prices, losses) = (prices(&survey, context, number), survey.losses(id, number, context).to_vec());
        let whole = |count: f32| count as u64;
        let cost = |other: usize| {
            let (before, flavor) = (survey.counts_on(id)[other], &survey.demands[other].request.flavor);
            let instances = whole(before).saturating_sub(whole(before - losses[other]));
            let of = (0..survey.kind_of.len() as NodeIndex)
                .filter(|&id| context.fleet.is_in_service(id, context.now, context.shared.service_down_time))
                .map(|id| whole(survey.counts_on(id)[other]));
            let flavor = format!("{} ({} vCPU, {})", flavor.name, flavor.vcpus, Size::from_mib(flavor.memory_mb));
            (instances > 0).then(|| RoomCost { flavor, instances, of: of.sum() })
        };
        let mut others: Vec<usize> =
            (0..prices.len()).filter(|&other| other != number && prices[other] > 0.0).collect();
        others.sort_by(|&a, &b| (prices[b] * losses[b]).total_cmp(&(prices[a] * losses[a])));
        others.into_iter().filter_map(cost).take(MOST_COSTS).collect()
    }
}

/// By flavor, what room for one instance is worth. The square root keeps a rare flavor's few hosts from being used up.
fn prices(survey: &Survey, context: RuleContext<'_>, number: usize) -> Vec<f32> {
    let price = |number: usize, instances: u32| (f64::from(instances) + 1.0).sqrt() / (survey.totals[number] + 1.0);
    let mut prices = vec![0.0; survey.demands.len()];
    prices[number] = price(number, 0) as f32;
    for known in context.fleet.flavors() {
        if let Some(number) = survey.number(known.key) {
            prices[number] = price(number, known.instances) as f32;
        }
    }
    prices
}

/// Kinds of host among the survivors, each with one of its hosts.
fn shortlist(survey: &Survey, weighing: &Weighing<'_>) -> Vec<(KindId, NodeIndex)> {
    let mut is_listed = vec![false; survey.kinds.len()];
    let kinds = weighing.survivors.iter().map(|&id| (survey.kind_of[id as usize] as KindId, id));
    let mut kinds: Vec<_> = kinds.filter(|(kind, _)| !std::mem::replace(&mut is_listed[*kind], true)).collect();
    if kinds.len() > FULLEST + SAMPLED {
        let sample: Vec<_> = kinds.iter().copied().step_by(kinds.len().div_ceil(SAMPLED)).collect();
        // Figures that are not negative sort as their bits do.
        let order = |&(kind, id): &(KindId, NodeIndex)| (survey.kinds[kind].emptiness.to_bits(), id);
        let mut keys: Vec<_> = kinds.iter().map(order).collect();
        let (fullest, ..) = keys.select_nth_unstable(FULLEST);
        kinds = fullest.iter().map(|&(_, id)| (survey.kind_of[id as usize] as KindId, id)).chain(sample).collect();
    }
    kinds
}

/// Independent lanes let this vectorise.
fn dot(one: &[f32], other: &[f32]) -> f32 {
    const LANES: usize = 8;
    let ((chunks, rest), (other_chunks, other_rest)) = (one.as_chunks::<LANES>(), other.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (chunk, other) in chunks.iter().zip(other_chunks) {
        (0..LANES).for_each(|lane| sums[lane] += chunk[lane] * other[lane]);
    }
    sums.iter().sum::<f32>() + rest.iter().zip(other_rest).map(|(a, b)| a * b).sum::<f32>()
}

/// Passes over a host that has its fill of builds, for as long as another has not. It is no filter, so that the
/// strategy refuses nothing that Nova would place.
#[derive(Debug)]
struct Burst {
    name: Name,
    max_io_ops_per_host: i64,
}

impl Weigher for Burst {
    fn name(&self) -> &Name {
        &self.name
    }

    fn multiplier(&self) -> f64 {
        BURST_MULTIPLIER
    }

    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured {
        if weighing.is_flat(WeigherInput::IoOps, Origin::Zero) {
            return Ok(None);
        }
        let io_ops = weighing.context.fleet.weigher_input(WeigherInput::IoOps);
        let excess = |id: NodeIndex| (io_ops[id as usize] + 1.0 - self.max_io_ops_per_host as f64).max(0.0);
        Ok(weighing.each(figures, Origin::Lowest, excess).map(Scale::into_penalty))
    }
}
