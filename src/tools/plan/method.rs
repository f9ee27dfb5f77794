//! Whether an instance can be moved, and how. These are the checks of Nova's API and conductor, or of the ledger.

use crate::engine::Policy;
use crate::model::{ACTIVE, GroupRule, Instance, Method, Node, Request, python};

/// Whose rules a move must pass.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// In a cloud, or on a snapshot of one.
    pub are_novas: bool,
    pub release: u32,
    /// Whether a running instance that cannot move live may be restarted on another host.
    pub allows_cold: bool,
    pub allows_older_hypervisors: bool,
    /// Whether the moves are to be carried out, which those of a file's instances cannot be.
    pub must_be_applied: bool,
}

/// The first release that moves a vGPU live.
const LIVE_VGPU_SINCE: u32 = 29;
/// The first that moves an instance with a share cold.
const COLD_SHARES_SINCE: u32 = 34;

/// An error says why it cannot be moved.
pub fn method(
    instance: &Instance,
    source: &Node,
    is_down: bool,
    rules: Rules,
    policy: &Policy,
) -> Result<Method, String> {
    let (request, state) = (&*instance.request, &*instance.state);
    let evacuates = is_down && rules.are_novas;
    if instance.is_bare {
        return Err("the file gives only its UUID; take a new snapshot".into());
    } else if !instance.has_request {
        return Err("its request is not on record".into());
    } else if instance.is_in_file && rules.must_be_applied {
        return Err("the cloud file lists it, and not the ledger".into());
    } else if let Some(task) = instance.task.as_ref().filter(|_| !evacuates) {
        let advice = if rules.are_novas { "" } else { "; confirm or revert that first" };
        return Err(format!("it is {task}{advice}"));
    }
    let is_needed =
        |rule: &GroupRule| rules.are_novas || matches!(rule, GroupRule::Affinity | GroupRule::AntiAffinity { .. });
    if let Some(rule) =
        request.group.as_ref().map(|group| group.policy).filter(|it| is_needed(it) && !policy.enforces(*it))
    {
        return Err(format!("nothing in the configuration enforces its server group's policy, {rule}"));
    }
    if !rules.are_novas {
        return Ok(Method::Ledger);
    }
    if source.platform.hypervisor_type.eq_ignore_ascii_case("ironic") {
        return Err("it is a bare-metal instance".into());
    }
    if evacuates {
        let obstacle = if instance.has_share { Some("a share") } else { has_tpm(request).then_some("a vTPM") };
        return match (state, obstacle) {
            (ACTIVE | "stopped" | "error", None) => Ok(Method::Evacuate),
            (_, None) => Err(format!("Nova evacuates no instance that is {state}")),
            (_, Some(what)) => Err(format!("Nova evacuates no instance with {what}")),
        };
    }
    if instance.is_locked {
        return Err("it is locked".into());
    } else if request.flavor.extra_specs.get("accel:device_profile").is_some_and(|name| !name.is_empty()) {
        return Err("Nova migrates no instance with an accelerator".into());
    } else if !instance.held.by_provider.contains_key(&instance.node) {
        return Err("it has no allocation; see `novasched leaks`".into());
    }
    let moves_cold = matches!(state, ACTIVE | "stopped") && (!instance.has_share || rules.release >= COLD_SHARES_SINCE);
    match (state, against_live(instance, rules)) {
        (ACTIVE | "paused", None) => Ok(Method::Live),
        ("stopped", _) if moves_cold => Ok(Method::Cold),
        (ACTIVE, Some(_)) if moves_cold && rules.allows_cold => Ok(Method::Cold),
        (ACTIVE, Some(what)) if moves_cold => {
            Err(format!("{what} cannot move live; --cold would restart it elsewhere"))
        }
        (ACTIVE | "paused" | "stopped", Some(what)) => Err(format!("{what} cannot move")),
        ("resized", _) => Err("its resize or migration is not confirmed yet".into()),
        _ => Err(format!("Nova migrates no instance that is {state}")),
    }
}

fn against_live(instance: &Instance, rules: Rules) -> Option<&'static str> {
    let request = &instance.request;
    let spec = |key| request.flavor.extra_specs.get(key).map(String::as_str);
    let is_encrypted = spec("hw:mem_encryption").is_some_and(python::is_yes)
        || request.image.properties.get("hw_mem_encryption").is_some_and(|it| *it == true);
    let of_aliases = request.pci_requests.iter().filter(|devices| devices.alias_name.is_some());
    let mut specs = of_aliases.flat_map(|devices| &devices.specs);
    let has_vgpu = || instance.held.by_provider.values().any(|share| share.resources.contains_key("VGPU"));
    if instance.has_share {
        Some("an instance with a share")
    } else if is_encrypted {
        Some("encrypted memory")
    } else if has_tpm(request) && spec("hw:tpm_secret_security") != Some("host") {
        Some("its vTPM")
    } else if specs.any(|spec| spec.get("live_migratable").and_then(Option::as_deref) != Some("true")) {
        Some("its PCI device")
    } else {
        (rules.release < LIVE_VGPU_SINCE && has_vgpu()).then_some("its vGPU")
    }
}

fn has_tpm(request: &Request) -> bool {
    request.flavor.extra_specs.contains_key("hw:tpm_version") || request.image.properties.contains_key("hw_tpm_version")
}

/// The conductor's check of a live migration's destination.
pub fn suits_hypervisor(source: &Node, destination: &Node, rules: Rules) -> bool {
    let (from, to) = (&source.platform, &destination.platform);
    from.hypervisor_type == to.hypervisor_type
        && (from.hypervisor_version <= to.hypervisor_version || rules.allows_older_hypervisors)
}
