//! The other spellings that Nova accepts for the values of some image properties.

use std::borrow::Cow;

/// The form in which Nova holds a value of this property.
pub fn canonical<'a>(property: &str, value: &'a str) -> Cow<'a, str> {
    let aliases: &[(&str, &str)] = match property {
        "hw_architecture" | "hw_emulation_architecture" => &[
            ("i386", "i686"),
            ("i486", "i686"),
            ("i586", "i686"),
            ("x86_32", "i686"),
            ("x86_32p", "i686"),
            ("amd64", "x86_64"),
        ],
        "img_hv_type" => &[("xapi", "xen")],
        "hw_vm_mode" => &[("pv", "xen"), ("hv", "hvm"), ("baremetal", "hvm")],
        "hw_vif_model" => &[
            ("virtuale1000", "e1000"),
            ("virtuale1000e", "e1000e"),
            ("virtualpcnet32", "pcnet"),
            ("virtualsriovethernetcard", "sriov"),
            ("virtualvmxnet", "vmxnet"),
            ("virtualvmxnet3", "vmxnet3"),
        ],
        "hw_scsi_model" => &[("lsilogicsas", "lsisas1068"), ("paravirtual", "vmpvscsi")],
        "os_type" => &[],
        _ => return value.into(),
    };
    match aliases.iter().find(|(alias, _)| value.eq_ignore_ascii_case(alias)) {
        Some((_, name)) => (*name).into(),
        None if value.bytes().any(|byte| byte.is_ascii_uppercase()) => value.to_ascii_lowercase().into(),
        None => value.into(),
    }
}
