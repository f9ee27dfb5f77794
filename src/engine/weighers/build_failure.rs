//! BuildFailureWeigher: shuns hosts whose recent builds have failed.

use super::Weighing;
use super::scale::{Origin, Scale};
use crate::fleet::Gauge;
use crate::model::Fault;

pub(super) fn measure(weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Result<Option<Scale>, Fault> {
    Ok(weighing.gauge(figures, Origin::Lowest, Gauge::FailedBuilds).map(Scale::into_penalty))
}
