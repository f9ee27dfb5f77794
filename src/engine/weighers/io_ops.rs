//! IoOpsWeigher: counts builds, moves and snapshots under way. Its default multiplier is negative.

use super::{Measured, Origin, WeigherOptions, Weighing};
use crate::fleet::WeigherInput;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    Ok(weighing.weigher_input(figures, Origin::Zero, WeigherInput::IoOps))
}
