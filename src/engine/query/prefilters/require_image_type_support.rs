//! Asks for a host that can read the image's disk format.

use super::{Constraints, Inputs};
use crate::model::Fault;

/// Those that have a standard trait.
const FORMATS: [&str; 11] = ["AKI", "AMI", "ARI", "ISO", "PLOOP", "QCOW2", "RAW", "VDI", "VHD", "VHDX", "VMDK"];

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if !inputs.policy.query_placement_for_image_type_support || inputs.request.boots_from_volume {
        return Ok(());
    }
    let format = inputs.request.image.disk_format.as_deref().unwrap_or_default().to_uppercase();
    if FORMATS.contains(&format.as_str()) {
        constraints.require(&format!("COMPUTE_IMAGE_TYPE_{format}"));
    }
    Ok(())
}
