//! NumInstancesWeigher: a positive multiplier packs guests, a negative one spreads them.

use super::Weighing;
use super::scale::{Origin, Scale};
use crate::fleet::Gauge;
use crate::model::Fault;

pub(super) fn measure(weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Result<Option<Scale>, Fault> {
    Ok(weighing.gauge(figures, Origin::Lowest, Gauge::Instances))
}
