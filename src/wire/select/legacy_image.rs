//! Glance's image properties, which are all strings and may have old names, as Nova's `ImageMetaProps` would hold them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::model::Fault;
use crate::model::lenient::Text;
use crate::model::{image_names, python};
use crate::wire::read;

const TEXTS: &str = "\
    hw_architecture hw_emulation_architecture hw_auto_disk_config hw_cdrom_bus hw_cpu_policy hw_cpu_thread_policy \
    hw_cpu_realtime_mask hw_disk_bus hw_disk_type hw_floppy_bus hw_firmware_type hw_input_bus hw_machine_type \
    hw_mem_encryption_model hw_mem_page_size hw_pci_numa_affinity_policy hw_pointer_model hw_rescue_bus \
    hw_rescue_device hw_rng_model hw_scsi_model hw_video_model hw_vif_model hw_viommu_model hw_vm_mode \
    hw_watchdog_action hw_tpm_model hw_tpm_version hw_ephemeral_encryption_format \
    hw_ephemeral_encryption_secret_uuid hw_maxphysaddr_mode hw_sound_model hw_usb_model img_hv_requested_version \
    img_hv_type img_config_drive img_owner_id img_root_device_name img_signature img_signature_hash_method \
    img_signature_certificate_uuid img_signature_key_type os_admin_user os_command_line os_distro os_secure_boot \
    os_type";
const FLAGS: &str = "\
    hw_boot_menu hw_firmware_stateless hw_ipxe_boot hw_locked_memory hw_mem_encryption hw_pmu hw_qemu_guest_agent \
    hw_time_hpet hw_vif_multiqueue_enabled hw_ephemeral_encryption hw_virtio_packed_ring img_bittorrent img_bdm_v2 \
    img_cache_in_nova img_linked_clone img_use_agent img_hide_hypervisor_id os_require_quiesce \
    os_skip_agent_inject_files_at_boot os_skip_agent_inject_ssh";
const NUMBERS: &str = "\
    hw_cpu_cores hw_cpu_sockets hw_cpu_max_cores hw_cpu_max_sockets hw_cpu_max_threads hw_cpu_threads hw_device_id \
    hw_numa_nodes hw_serial_port_count hw_video_ram hw_maxphysaddr_bits hw_redirected_usb_ports \
    img_compression_level img_version";

/// Old name, then current name.
const RENAMED: [(&str, &str); 20] = [
    ("architecture", "hw_architecture"),
    ("auto_disk_config", "hw_auto_disk_config"),
    ("bdm_v2", "img_bdm_v2"),
    ("bittorrent", "img_bittorrent"),
    ("cache_in_nova", "img_cache_in_nova"),
    ("hypervisor_type", "img_hv_type"),
    ("hypervisor_version_requires", "img_hv_requested_version"),
    ("ipxe_boot", "hw_ipxe_boot"),
    ("owner_id", "img_owner_id"),
    ("root_device_name", "img_root_device_name"),
    ("vm_mode", "hw_vm_mode"),
    ("vmware_disktype", "hw_disk_type"),
    ("vmware_image_version", "img_version"),
    ("vmware_linked_clone", "img_linked_clone"),
    ("vmware_ostype", "os_distro"),
    ("xenapi_device_id", "hw_device_id"),
    ("xenapi_image_compression_level", "img_compression_level"),
    ("xenapi_skip_agent_inject_files_at_boot", "os_skip_agent_inject_files_at_boot"),
    ("xenapi_skip_agent_inject_ssh", "os_skip_agent_inject_ssh"),
    ("xenapi_use_agent", "img_use_agent"),
];

/// Leaves out what Nova has no field for, and the lists of disks and NUMA cells, which no scheduling rule reads.
pub fn properties(plain: &BTreeMap<String, Value>) -> Result<BTreeMap<String, Value>, Fault> {
    let mut given: BTreeMap<&str, &Value> =
        RENAMED.iter().filter_map(|&(old, current)| Some((current, plain.get(old)?))).collect();
    let (ide, scsi) = ("ide".into(), "scsi".into());
    match plain.get("vmware_adaptertype") {
        Some(adapter) if *adapter == ide => given.extend([("hw_disk_bus", &ide)]),
        Some(adapter) if adapter != "" && !adapter.is_null() => {
            given.extend([("hw_disk_bus", &scsi), ("hw_scsi_model", adapter)]);
        }
        _ => {}
    }
    given.extend(plain.iter().map(|(name, value)| (name.as_str(), value)));

    let mut properties = BTreeMap::new();
    for (name, value) in given {
        let among = |names: &str| names.split(' ').any(|known| known == name);
        let text = || Text::deserialize(value).ok().map(|Text(text)| text);
        let typed = if among(TEXTS) {
            text().map(|text| image_names::canonical(name, &text).into())
        } else if among(FLAGS) {
            text().map(|text| python::is_yes(&text).into())
        } else if among(NUMBERS) {
            text().and_then(|text| python::int(&text)).map(Value::from)
        } else {
            continue;
        };
        let typed = typed.ok_or_else(|| read::malformed("image", format_args!("{name} has the wrong type")))?;
        properties.insert(name.to_owned(), typed);
    }

    let required = plain.iter().filter(|(_, value)| *value == "required");
    let traits: Vec<&str> = required.filter_map(|(name, _)| name.strip_prefix("trait:")).collect();
    if !traits.is_empty() {
        properties.insert("traits_required".into(), traits.into());
    }
    Ok(properties)
}
