//! Asks for a host that can encrypt local disks, in the format that flavor or image names.

use super::{Constraints, Inputs};
use crate::model::Fault;

const FORMATS: [&str; 3] = ["plain", "luks", "luksv2"];

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    let flavor_image = inputs.flavor_image;
    if !flavor_image.agreed_flag("hw:ephemeral_encryption", "hw_ephemeral_encryption", "hw_eph_encryption")? {
        return Ok(());
    }
    constraints.require("COMPUTE_EPHEMERAL_ENCRYPTION");
    if let Some(format) = flavor_image.agreed("hw:ephemeral_encryption_format", "hw_ephemeral_encryption_format")? {
        if !FORMATS.contains(&format) {
            let allowed = FORMATS.join(", ");
            return Err(Fault::invalid_as_in_nova(format!(
                "Invalid ephemeral encryption format {format}. Allowed values: {allowed}"
            )));
        }
        constraints.require(&format!("COMPUTE_EPHEMERAL_ENCRYPTION_{}", format.to_uppercase()));
    }
    Ok(())
}
