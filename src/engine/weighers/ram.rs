//! RAMWeigher: prefers free memory.

use super::{Measured, Origin, WeigherOptions, Weighing};
use crate::fleet::WeigherInput;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    Ok(weighing.weigher_input(figures, Origin::Zero, WeigherInput::FreeRamMb))
}
