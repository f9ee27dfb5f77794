//! MetricsWeigher: a weighted sum of what the host's monitors report.

use super::{Measured, MetricsOptions, Origin, Scale, WeigherOptions, Weighing};
use crate::fleet::NodeIndex;
use crate::model::Fault;

pub(super) fn measure(weighing: &Weighing<'_>, options: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    if options.metrics.ratios.is_empty() {
        return Ok(None);
    }
    // Even with a multiplier of zero, a required metric must be there.
    for &id in weighing.survivors {
        figures.push(sum(weighing, &options.metrics, id)?);
    }
    Ok(Scale::over(figures, Origin::Lowest))
}

fn sum(weighing: &Weighing<'_>, options: &MetricsOptions, id: NodeIndex) -> Result<f64, Fault> {
    let reported = &weighing.context.fleet.host(id).node.metrics;
    let mut sum = 0.0;
    for (name, ratio) in &options.ratios {
        match reported.iter().rfind(|(metric, _)| **metric == **name) {
            Some((_, value)) => sum += *value as f64 * ratio,
            None if options.required => {
                let message = format!("Metric {name} could not be found on a compute host node.");
                return Err(Fault::nova("ComputeHostMetricNotFound", message));
            }
            None if ratio * weighing.multiplier.of(id) != 0.0 => return Ok(options.weight_of_unavailable),
            None => {}
        }
    }
    Ok(sum)
}
