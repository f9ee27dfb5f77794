//! Asks for a host with virtio sound, the one sound model that not every host has.

use super::{Constraints, Inputs};
use crate::engine::query::flavor_image::one_of;
use crate::model::Fault;

const MODELS: [&str; 8] = ["sb16", "es1370", "pcspk", "ac97", "ich6", "ich9", "usb", "virtio"];

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    let model = inputs.flavor_image.agreed("hw:sound_model", "hw_sound_model")?;
    if one_of("sound device model", model, &MODELS)? == Some("virtio") {
        constraints.require("COMPUTE_SOUND_MODEL_VIRTIO");
    }
    Ok(())
}
