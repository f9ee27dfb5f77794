//! BuildFailureWeigher: avoids hosts whose recent builds have failed.

use super::{Measured, Origin, Scale, WeigherOptions, Weighing};
use crate::fleet::WeigherInput;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    Ok(weighing.weigher_input(figures, Origin::Lowest, WeigherInput::FailedBuilds).map(Scale::into_penalty))
}
