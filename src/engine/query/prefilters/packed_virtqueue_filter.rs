//! Asks for a host with packed virtio rings, if flavor or image wants them.

use super::{Constraints, Inputs};
use crate::engine::query::flavor_image::{conflict, printed};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    let in_flavor = inputs.flavor_image.spec_flag("hw:virtio_packed_ring");
    let in_image = inputs.flavor_image.property_flag("hw_virtio_packed_ring");
    if let (Some(ours), Some(theirs)) = (in_flavor, in_image)
        && ours != theirs
    {
        let (ours, theirs) = (printed(ours), printed(theirs));
        return Err(conflict(format!(
            "Flavor has hw:virtio_packed_ring extra spec explicitly set to {ours}, \
             conflicting with image which has hw_virtio_packed_ring explicitly set to {theirs}."
        )));
    }
    if in_flavor.or(in_image) == Some(true) {
        constraints.require("COMPUTE_NET_VIRTIO_PACKED");
    }
    Ok(())
}
