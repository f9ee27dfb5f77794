//! Asks for a host that can emulate the buses, devices and architecture that the image names.

use super::{Constraints, Inputs};
use crate::model::Fault;

const BUSES: &str = "FDC IDE LXC SATA SCSI UML USB VIRTIO XEN";
const VIDEO_MODELS: &str = "BOCHS CIRRUS GOP NONE QXL VGA VIRTIO VMVGA XEN";
const NETWORK_MODELS: &str =
    "E1000 E1000E IGB LAN9118 NE2K_PCI NETFRONT PCNET RTL8139 SPAPR_VLAN SRIOV VIRTIO VMXNET VMXNET3";
const ARCHITECTURES: &str = "\
    AARCH64 ALPHA ARMV6 ARMV7 ARMV7B CRIS I686 IA64 LM32 M68K MICROBLAZE MICROBLAZEEL MIPS MIPS64 MIPS64EL MIPSEL \
    OPENRISC PARISC PARISC64 PPC PPC64 PPC64LE PPCEMB PPCLE S390 S390X SH4 SH4EB SPARC SPARC64 UNICORE32 X86_64 \
    XTENSA XTENSAEB";
const EMULATED_ARCHITECTURES: &str = "AARCH64 MIPSEL PPC64LE RISCV64 S390X X86_64";

/// An image property, the start of its traits' names, and the endings that make a standard trait.
const PROPERTIES: [(&str, &str, &str); 7] = [
    ("hw_cdrom_bus", "COMPUTE_STORAGE_BUS", BUSES),
    ("hw_disk_bus", "COMPUTE_STORAGE_BUS", BUSES),
    ("hw_video_model", "COMPUTE_GRAPHICS_MODEL", VIDEO_MODELS),
    ("hw_vif_model", "COMPUTE_NET_VIF_MODEL", NETWORK_MODELS),
    ("hw_architecture", "HW_ARCH", ARCHITECTURES),
    ("hw_emulation_architecture", "COMPUTE_ARCH", EMULATED_ARCHITECTURES),
    // The standard traits start with COMPUTE_VIOMMU_MODEL, so Nova never finds one.
    ("hw_viommu_model", "COMPUTE_VIOMMU", ""),
];

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if !inputs.policy.image_metadata_prefilter {
        return Ok(());
    }
    let mut traits = Vec::new();
    for (property, prefix, endings) in PROPERTIES {
        let Some(value) = inputs.flavor_image.property(property) else { continue };
        let ending = value.replace('-', "_").to_uppercase();
        // As in Nova, one value without a standard trait cancels the others too.
        if !endings.split_whitespace().any(|known| known == ending) {
            return Ok(());
        }
        traits.push(format!("{prefix}_{ending}").into());
    }
    constraints.root_required.extend(traits);
    Ok(())
}
