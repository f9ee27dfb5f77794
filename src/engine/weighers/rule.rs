//! What the engine asks of a weigher, whether it is built in or not, and the sum of their scores.

use std::fmt::Debug;
use std::sync::Arc;

use super::multiplier::{Multiplier, Overrides};
use super::scale::Scale;
use crate::engine::RuleContext;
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

    /// Whether it reads `HostInstances::image_properties`, which are loaded only then.
    fn needs_image_properties(&self) -> bool {
        false
    }

    /// Puts one raw figure for each survivor into the empty list, usually with [`Weighing::each`]. It is called once
    /// for each instance of a request, and again for the few hosts whose scores are reported.
    fn measure(&self, weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Measured;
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
pub struct Scales<'a>(Vec<(&'a dyn Weigher, Scale)>);

/// The weight of each survivor, all of them finite, and the scales that they were measured on.
pub fn weigh<'a>(
    context: RuleContext<'_>,
    weighers: &'a [Arc<dyn Weigher>],
    survivors: &[NodeIndex],
) -> Result<(Vec<f64>, Scales<'a>), Fault> {
    let (mut weights, mut scales) = (vec![0.0; survivors.len()], Scales::default());
    // Nova does not weigh a lone host, so not even a missing metric is a fault then.
    if survivors.len() < 2 {
        return Ok((weights, scales));
    }
    let overrides = Overrides::of(context.fleet);
    let mut figures = Vec::with_capacity(survivors.len());
    for weigher in weighers.iter().map(Arc::as_ref) {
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
        scales.0.push((weigher, scale));
    }
    Ok((weights, scales))
}

impl Scales<'_> {
    /// For some of the survivors, the scores that add up to their weights. Costs nothing for the other survivors.
    pub fn scores(&self, context: RuleContext<'_>, hosts: &[NodeIndex]) -> Result<Vec<Vec<Score>>, Fault> {
        let overrides = Overrides::of(context.fleet);
        let mut scores = vec![Vec::new(); hosts.len()];
        for (weigher, scale) in &self.0 {
            let multiplier = overrides.multiplier(weigher.multiplier_key(), weigher.multiplier());
            let mut figures = Vec::new();
            weigher.measure(&Weighing { context, survivors: hosts, multiplier: &multiplier }, &mut figures)?;
            for ((scores, figure), &id) in scores.iter_mut().zip(figures).zip(hosts) {
                // Adding zero turns -0 into 0.
                let score = scale.score(figure, multiplier.of(id)) + 0.0;
                scores.push(Score { weigher: weigher.name().clone(), score });
            }
        }
        Ok(scores)
    }
}
