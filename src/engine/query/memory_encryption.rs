//! Encrypted instance memory: which kind is wanted, and whether the image can run under it.

use super::flavor_image::{FlavorImage, conflict, not_allowed};
use super::hardware;
use crate::model::Fault;

pub struct Model {
    name: &'static str,
    pub host_trait: &'static str,
    since: u32,
    needs_stateless_firmware: bool,
    forbids_video: bool,
}

const SEV: Model = Model {
    name: "amd-sev",
    host_trait: "HW_CPU_X86_AMD_SEV",
    since: 0,
    needs_stateless_firmware: false,
    forbids_video: false,
};

/// The first release with more than one model, and so the first to ask hosts for a model's trait.
pub const MODELS_SINCE: u32 = 32;

/// The first release whose checks of the image depend on the model.
const MODEL_CHECKS_SINCE: u32 = 34;

const MODELS: [Model; 4] = [
    SEV,
    Model { name: "amd-sev-es", host_trait: "HW_CPU_X86_AMD_SEV_ES", since: MODELS_SINCE, ..SEV },
    Model {
        name: "amd-sev-snp",
        host_trait: "HW_CPU_X86_AMD_SEV_SNP",
        since: 34,
        needs_stateless_firmware: true,
        ..SEV
    },
    Model {
        name: "intel-tdx",
        host_trait: "HW_CPU_X86_INTEL_TDX",
        since: 34,
        needs_stateless_firmware: true,
        forbids_video: true,
    },
];

pub fn wanted(flavor_image: FlavorImage) -> Result<Option<&'static Model>, Fault> {
    if !flavor_image.agreed_flag("hw:mem_encryption", "hw_mem_encryption", "hw_mem_encryption")? {
        return Ok(None);
    }
    if flavor_image.release < MODEL_CHECKS_SINCE {
        check_platform(flavor_image, "SEV")?;
        return model(flavor_image).map(Some);
    }

    let model = model(flavor_image)?;
    let name = model.name;
    check_platform(flavor_image, name)?;
    if model.needs_stateless_firmware && !hardware::stateless_firmware(flavor_image)? {
        let message = format!(
            "The {name} memory encryption model requires stateless firmware but the image metadata doesn't have the \
             'hw_firmware_stateless' property set to True"
        );
        return Err(Fault::nova("StatelessFirmwareRequired", message));
    }
    if model.forbids_video && flavor_image.property("hw_video_model") != Some("none") {
        let message = format!(
            "The {name} memory encryption model is incompatible with an attached video device. \
             Set the 'hw_video_model' image property to 'none' to disable it"
        );
        return Err(Fault::nova("InvalidVideoMode", message));
    }
    Ok(Some(model))
}

fn model(flavor_image: FlavorImage) -> Result<&'static Model, Fault> {
    const KEY: &str = "hw:mem_encryption_model";
    let name = match (flavor_image.spec(KEY), flavor_image.property("hw_mem_encryption_model")) {
        _ if flavor_image.release < MODELS_SINCE => return Ok(&SEV),
        (Some(ours), Some(theirs)) if ours != theirs => {
            return Err(conflict(flavor_image.clash(KEY, ours, "hw_mem_encryption_model property", theirs)));
        }
        (ours, theirs) => ours.or(theirs).filter(|name| !name.is_empty()).unwrap_or(SEV.name),
    };
    let known = || MODELS.iter().filter(|model| model.since <= flavor_image.release);
    known().find(|model| model.name == name).ok_or_else(|| {
        not_allowed("memory encryption model", name, &known().map(|model| model.name).collect::<Vec<_>>())
    })
}

/// Every model needs UEFI and a q35 machine.
fn check_platform(flavor_image: FlavorImage, model: &str) -> Result<(), Fault> {
    let (image, image_id) = (flavor_image.image_name(), flavor_image.image.id.as_deref().unwrap_or("<no-id>"));
    if flavor_image.property("hw_firmware_type") != Some("uefi") {
        let mut requesters = Vec::new();
        if flavor_image.spec_flag("hw:mem_encryption") == Some(true) {
            requesters.push(format!("hw:mem_encryption extra spec in {} flavor", flavor_image.flavor.name));
        }
        if flavor_image.property_flag("hw_mem_encryption") == Some(true) {
            requesters.push(format!("hw_mem_encryption property of image {image_id}"));
        }
        let requesters = requesters.join(" and ");
        return Err(conflict(if flavor_image.release >= MODEL_CHECKS_SINCE {
            format!(
                "Memory encryption is requested by {requesters} but the image metadata doesn't have the \
                 'hw_firmware_type' property set to 'uefi'"
            )
        } else {
            let or_else = if flavor_image.release >= 27 { " or volume-backed instance was requested" } else { "" };
            format!(
                "Memory encryption requested by {requesters} but image {image} doesn't have \
                 'hw_firmware_type' property set to 'uefi'{or_else}"
            )
        }));
    }
    match flavor_image.property("hw_machine_type") {
        Some(machine) if !machine.contains("q35") => {
            let message = format!(
                "Machine type '{machine}' is not compatible with image {image} ({image_id}): \
                 q35 type is required for {model} to work"
            );
            Err(Fault::nova("InvalidMachineType", message))
        }
        _ => Ok(()),
    }
}
