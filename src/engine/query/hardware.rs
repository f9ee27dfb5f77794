//! What an instance's virtual hardware needs of its host, beyond CPUs, memory and disk.

use super::flavor_image::{FlavorImage, one_of};
use super::memory_encryption;
use crate::engine::numa::constraints;
use crate::model::pci::PciNumaPolicy;
use crate::model::{Fault, RequestGroup, Resources, python};

/// The order decides which of several mistakes is reported, and is Nova's.
pub fn add(flavor_image: FlavorImage, group: &mut RequestGroup) -> Result<(), Fault> {
    let mut require = |name: &str| group.required_traits.extend([name.into()]);

    if let Some(model) = memory_encryption::wanted(flavor_image)? {
        group.resources.insert("MEM_ENCRYPTION_CONTEXT".into(), 1);
        if flavor_image.release >= memory_encryption::MODELS_SINCE {
            require(model.host_trait);
        }
    }
    group.resources.extend(persistent_memory(flavor_image));
    if let Some(tpm) = tpm(flavor_image)? {
        require(tpm.version_trait);
        if flavor_image.release >= 30 {
            require(tpm.model_trait);
        }
    }
    if constraints::pci_numa_policy(flavor_image.flavor, flavor_image.image)? == Some(PciNumaPolicy::Socket) {
        require("COMPUTE_SOCKET_PCI_NUMA_AFFINITY");
    }
    let secure_boot = flavor_image.agreed("os:secure_boot", "os_secure_boot")?;
    if one_of("secure boot policy", secure_boot, &["required", "disabled", "optional"])? == Some("required") {
        require("COMPUTE_SECURITY_UEFI_SECURE_BOOT");
    }
    if flavor_image.release >= 29 {
        let mode = flavor_image.agreed("hw:maxphysaddr_mode", "hw_maxphysaddr_mode")?;
        match one_of("Maxphyaddr mode", mode, &["passthrough", "emulate"])? {
            Some("passthrough") => require("COMPUTE_ADDRESS_SPACE_PASSTHROUGH"),
            Some(_) => require("COMPUTE_ADDRESS_SPACE_EMULATED"),
            None => {}
        }
    }
    if flavor_image.release >= 30 && stateless_firmware(flavor_image)? {
        require("COMPUTE_SECURITY_STATELESS_FIRMWARE");
    }
    Ok(())
}

/// One namespace for each label in `hw:pmem`.
fn persistent_memory(flavor_image: FlavorImage) -> Resources {
    let mut namespaces = Resources::new();
    let labels = python::comma_items(flavor_image.spec("hw:pmem").unwrap_or_default());
    for label in labels.filter(|label| !label.is_empty()) {
        let mut class = String::from("CUSTOM_PMEM_NAMESPACE_");
        for character in label.chars() {
            if character.is_ascii_alphanumeric() {
                class.push(character.to_ascii_uppercase());
            } else if !class.ends_with('_') {
                class.push('_');
            }
        }
        *namespaces.entry(class.into()).or_default() += 1;
    }
    namespaces
}

pub struct Tpm {
    version_trait: &'static str,
    model_trait: &'static str,
}

pub fn tpm(flavor_image: FlavorImage) -> Result<Option<Tpm>, Fault> {
    let version = flavor_image.agreed("hw:tpm_version", "hw_tpm_version")?;
    let Some(version) = one_of("TPM version", version, &["1.2", "2.0"])? else { return Ok(None) };
    let model = one_of("TPM model", flavor_image.agreed("hw:tpm_model", "hw_tpm_model")?, &["tpm-tis", "tpm-crb"])?;
    let (version_trait, model_trait) = match (version, model) {
        ("1.2", Some("tpm-crb")) => {
            return Err(Fault::invalid_as_in_nova("TPM model CRB is only valid with TPM version 2.0."));
        }
        ("1.2", _) => ("COMPUTE_SECURITY_TPM_1_2", "COMPUTE_SECURITY_TPM_TIS"),
        (_, Some("tpm-crb")) => ("COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_CRB"),
        _ => ("COMPUTE_SECURITY_TPM_2_0", "COMPUTE_SECURITY_TPM_TIS"),
    };
    Ok(Some(Tpm { version_trait, model_trait }))
}

pub fn stateless_firmware(flavor_image: FlavorImage) -> Result<bool, Fault> {
    let wanted = flavor_image.property_flag("hw_firmware_stateless") == Some(true);
    let possible = flavor_image.property("hw_firmware_type") == Some("uefi");
    if wanted && !possible && flavor_image.release < 34 {
        return Err(Fault::invalid_as_in_nova("Stateless firmware is supported only when UEFI firmware type is used."));
    }
    Ok(wanted && possible)
}
