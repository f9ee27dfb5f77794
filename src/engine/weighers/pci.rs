//! PCIWeigher: prefers hosts with few free PCI devices, to keep the others for instances that need many.

use super::{Measured, Origin, WeigherOptions, Weighing};
use crate::fleet::WeigherInput;

/// Hosts with more devices count as having this many.
const MOST_DEVICES: f64 = 99.0;

pub(super) fn measure(weighing: &Weighing<'_>, _: &WeigherOptions, figures: &mut Vec<f64>) -> Measured {
    if weighing.is_flat(WeigherInput::FreePciDevices, Origin::Lowest) {
        return Ok(None);
    }
    let free = weighing.context.fleet.weigher_input(WeigherInput::FreePciDevices);
    Ok(weighing.each(figures, Origin::Lowest, |id| -free[id as usize].min(MOST_DEVICES)))
}
