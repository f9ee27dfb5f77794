//! Asks for a host that can attach accelerators, if the flavor names a device profile.

use super::{Constraints, Inputs};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if inputs.flavor_image.spec("accel:device_profile").is_some_and(|profile| !profile.is_empty()) {
        constraints.require("COMPUTE_ACCELERATORS");
    }
    Ok(())
}
