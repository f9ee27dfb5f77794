//! What the engine asks of a weigher, whether it is built in or not, and the sum of their scores.

use std::fmt::Debug;
use std::sync::Arc;

use super::multiplier::{Multiplier, Overrides};
use super::scale::Scale;
use crate::engine::RuleContext;
use crate::engine::plugins::Plugin;
use crate::fleet::NodeIndex;
use crate::model::{Fault, GroupRule, Name, Score};

/// An enabled weigher with its options. It lives as long as the policy, and keeps nothing about a request.
pub trait Weigher: Debug + Send + Sync {
    /// The name of its score in reports.
    fn name(&self) -> &Name;

    /// For hosts whose aggregates set none. No larger, up or down, than [`super::LARGEST_FACTOR`].
    fn multiplier(&self) -> f64;

    /// The aggregate metadata key that overrides the multiplier. It must end in `_weight_multiplier`.
    fn multiplier_key(&self) -> Option<&str> {
        None
    }

    /// Whether it carries out this policy of a server group. Races between members are looked for only then.
    fn enforces(&self, _rule: GroupRule) -> bool {
        false
    }

    /// Whether it may read a hint that no built-in filter does.
    fn may_read_hint(&self, _hint: &str) -> bool {
        false
    }

    /// Whether it reads `HostInstances::image_properties`, which are loaded only then.
    fn needs_image_properties(&self) -> bool {
        false
    }

    /// Puts one raw figure for each survivor into the empty list, usually with [`Weighing::each`]. It is called once
    /// for each instance of a request, and again for the few hosts whose scores are reported.
    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured;

    /// A plugin is asked for its scores, and is not measured.
    fn as_plugin(&self) -> Option<&Plugin> {
        None
    }
}

/// The scale that the figures span; `None` if every host would score nothing.
pub type Measured = Result<Option<Scale>, Fault>;

/// What a weigher is asked about.
pub struct Weighing<'a> {
    pub context: RuleContext<'a>,
    pub survivors: &'a [NodeIndex],
    pub(super) multiplier: &'a Multiplier<'a>,
}

/// The scales of the weighers that had a say in one weighing.
#[derive(Default)]
pub struct Scales<'a>(Vec<(&'a dyn Weigher, Scoring)>);

enum Scoring {
    Scale(Scale),
    /// A plugin's scores, by host in ascending order.
    Given(Vec<(NodeIndex, f64)>),
}

#[cfg(test)]
pub fn weigh<'a>(
    context: RuleContext<'_>,
    weighers: &'a [Arc<dyn Weigher>],
    survivors: &[NodeIndex],
) -> Result<(Vec<f64>, Scales<'a>), Fault> {
    weigh_with(context, weighers, survivors, |_, _| unreachable!("the test has no plugin"))
}

/// The weight of each survivor, all of them finite, and the scales that they were measured on. `ask` gets a plugin and
/// the weights so far, and gives what to add to them.
pub fn weigh_with<'a>(
    context: RuleContext<'_>,
    weighers: &'a [Arc<dyn Weigher>],
    survivors: &[NodeIndex],
    ask: impl Fn(&Plugin, &[f64]) -> Result<Vec<f64>, Fault>,
) -> Result<(Vec<f64>, Scales<'a>), Fault> {
    let (mut weights, mut scales) = (vec![0.0; survivors.len()], Scales::default());
    // Nova does not weigh a lone host, so not even a missing metric is a fault then.
    if survivors.len() < 2 {
        return Ok((weights, scales));
    }
    let overrides = Overrides::of(context.fleet);
    let mut figures = Vec::with_capacity(survivors.len());
    for weigher in weighers.iter().map(Arc::as_ref) {
        if let Some(plugin) = weigher.as_plugin() {
            let scores = ask(plugin, &weights)?;
            weights.iter_mut().zip(&scores).for_each(|(weight, score)| *weight += score);
            scales.0.push((weigher, Scoring::Given(survivors.iter().copied().zip(scores).collect())));
            continue;
        }
        let multiplier = overrides.multiplier(weigher.multiplier_key(), weigher.multiplier());
        figures.clear();
        let scale = weigher.measure(&Weighing { context, survivors, multiplier: &multiplier }, &mut figures)?;
        let Some(scale) = scale.filter(|_| !multiplier.is_zero()) else { continue };
        match multiplier.uniform() {
            Some(factor) => {
                for (weight, &figure) in weights.iter_mut().zip(&figures) {
                    *weight += scale.score(figure, factor);
                }
            }
            None => {
                for ((weight, &figure), &id) in weights.iter_mut().zip(&figures).zip(survivors) {
                    *weight += scale.score(figure, multiplier.of(id));
                }
            }
        }
        scales.0.push((weigher, Scoring::Scale(scale)));
    }
    Ok((weights, scales))
}

impl Scales<'_> {
    /// For some of the survivors, the scores that add up to their weights. Costs nothing for the other survivors.
    pub fn scores(&self, context: RuleContext<'_>, hosts: &[NodeIndex]) -> Result<Vec<Vec<Score>>, Fault> {
        let overrides = Overrides::of(context.fleet);
        let mut scores = vec![Vec::new(); hosts.len()];
        for (weigher, scoring) in &self.0 {
            let parts: Vec<f64> = match scoring {
                Scoring::Scale(scale) => {
                    let multiplier = overrides.multiplier(weigher.multiplier_key(), weigher.multiplier());
                    let mut figures = Vec::new();
                    weigher.measure(&Weighing { context, survivors: hosts, multiplier: &multiplier }, &mut figures)?;
                    figures.into_iter().zip(hosts).map(|(figure, &id)| scale.score(figure, multiplier.of(id))).collect()
                }
                Scoring::Given(given) => {
                    let of = |id| given.binary_search_by_key(id, |(host, _)| *host).map_or(0.0, |at| given[at].1);
                    hosts.iter().map(of).collect()
                }
            };
            for (scores, part) in scores.iter_mut().zip(parts) {
                // Adding zero turns -0 into 0.
                scores.push(Score { weigher: weigher.name().clone(), score: part + 0.0 });
            }
        }
        Ok(scores)
    }
}
