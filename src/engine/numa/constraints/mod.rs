//! A guest's NUMA topology from its flavor and image, as Nova's `numa_get_constraints` works it out in nova-api.
//! Errors carry Nova's exception classes and messages, and come in Nova's order.

mod cpus;
mod layout;
mod memory;
#[cfg(test)]
mod tests;

pub use cpus::{cpu_policy, dedicated_cpus, emulator_policy, pci_numa_policy, realtime_cpus, thread_policy};

use crate::model::numa::{CpuPolicy, CpuSet, EmulatorPolicy, GuestCell, GuestNuma, PageSize, ThreadPolicy};
use crate::model::{Fault, Flavor, Image, python};

/// The topology that the guest needs, or `None` if any host will do.
pub fn guest_numa(flavor: &Flavor, image: &Image) -> Result<Option<GuestNuma>, Fault> {
    let (cpu_policy, thread_policy) = (cpu_policy(flavor, image)?, thread_policy(flavor, image)?);
    let (realtime, mask) = (realtime_cpus(flavor, image)?, dedicated_cpus(flavor)?);
    let emulator_policy = emulator_policy(flavor)?;
    let isolates_emulator = emulator_policy == Some(EmulatorPolicy::Isolate);
    let cpu_policy = with_resource_overrides(cpu_policy, flavor, isolates_emulator)?;
    let thread_policy = with_hyperthreading_trait(thread_policy, flavor, image)?;

    let pins = matches!(cpu_policy, Some(CpuPolicy::Dedicated | CpuPolicy::Mixed));
    if !pins && thread_policy.is_some() {
        let message = "Cannot set cpu thread pinning policy in a non dedicated cpu pinning policy";
        return Err(Fault::nova("CPUThreadPolicyConfigurationInvalid", message));
    }
    if !pins && isolates_emulator {
        let message = "An isolated CPU emulator threads option requires a dedicated CPU policy option.";
        return Err(Fault::nova("BadRequirementEmulatorThreadsPolicy", message));
    }
    let pinned = pinned_cpus(flavor, cpu_policy, mask, realtime)?;

    let count = layout::cell_count(flavor, image)?;
    let page_size = memory::page_size(flavor, image)?;
    memory::check_locking(flavor, image)?;
    let has_pmem =
        spec(flavor, "hw:pmem").is_some_and(|labels| labels.split(',').any(|label| !label.trim().is_empty()));
    if count.is_none() && page_size.is_none() && !has_pmem && !pins {
        return Ok(None);
    }

    let shares = layout::shares(flavor, image, count.unwrap_or(1))?;
    let cells = shares.into_iter().zip(0..).map(|((cpus, memory_mb), id)| GuestCell {
        id: Some(id),
        shared_cpus: cpus.difference(&pinned),
        dedicated_cpus: cpus.intersection(&pinned),
        memory_mb,
        page_size: page_size.filter(|&size| size != PageSize::Kb(0)),
        cpu_policy,
        thread_policy,
        ..GuestCell::default()
    });
    Ok(Some(GuestNuma { cells: cells.collect(), emulator_policy }))
}

fn pinned_cpus(
    flavor: &Flavor,
    policy: Option<CpuPolicy>,
    mask: Option<CpuSet>,
    realtime: Option<CpuSet>,
) -> Result<CpuSet, Fault> {
    match (policy, mask, realtime) {
        (Some(CpuPolicy::Mixed), Some(cpus), None) | (Some(CpuPolicy::Mixed), None, Some(cpus)) => Ok(cpus),
        (Some(CpuPolicy::Mixed), ..) => Err(Fault::nova(
            "RequiredMixedOrRealtimeCPUMask",
            "Dedicated CPU set can be specified from either 'hw:cpu_dedicated_mask' or 'hw:cpu_realtime_mask' when \
             using 'mixed' CPU policy. 'hw:cpu_dedicated_mask' and 'hw:cpu_realtime_mask' can not be specified at the \
             same time, or be specified with none of them.",
        )),
        (_, Some(_), _) => Err(Fault::nova(
            "RequiredMixedInstancePolicy",
            "Cannot specify 'hw:cpu_dedicated_mask' without the 'mixed' policy.",
        )),
        (Some(CpuPolicy::Dedicated), ..) => cpus::all_cpus(flavor),
        (_, _, Some(_)) => Err(Fault::nova(
            "RealtimeConfigurationInvalid",
            "Cannot set realtime policy in a non dedicated cpu pinning policy",
        )),
        _ => Ok(CpuSet::default()),
    }
}

/// `resources:PCPU` and `resources:VCPU` are another way to state the CPU policy.
fn with_resource_overrides(
    policy: Option<CpuPolicy>,
    flavor: &Flavor,
    isolates_emulator: bool,
) -> Result<Option<CpuPolicy>, Fault> {
    let total = |class| grouped(flavor, "resources", class).filter_map(python::int).map(i128::from).sum::<i128>();
    let (shared, dedicated) = (total("VCPU"), total("PCPU"));
    let complaint = if shared == 0 && dedicated == 0 {
        return Ok(policy);
    } else if policy.is_some() {
        "It is not possible to use the 'resources:VCPU' or 'resources:PCPU' extra specs in combination with the \
         'hw:cpu_policy' extra spec or 'hw_cpu_policy' image metadata property; use one or the other"
    } else if dedicated == 0 {
        return Ok(Some(CpuPolicy::Shared));
    } else if shared != 0 {
        "It is not possible to specify both 'resources:VCPU' and 'resources:PCPU' extra specs; use one or the other"
    } else if dedicated == i128::from(flavor.vcpus) + i128::from(isolates_emulator) {
        return Ok(Some(CpuPolicy::Dedicated));
    } else if isolates_emulator {
        "You have requested 'hw:emulator_threads_policy=isolate' but have not requested sufficient PCPUs to handle \
         this policy; you must allocate exactly flavor.vcpus + 1 PCPUs."
    } else {
        "There is a mismatch between the number of PCPUs requested via 'resourcesNN:PCPU' and the flavor); you must \
         allocate exactly flavor.vcpus PCPUs"
    };
    Err(Fault::nova("InvalidRequest", complaint))
}

/// The hyperthreading trait is another way to state the thread policy.
fn with_hyperthreading_trait(
    policy: Option<ThreadPolicy>,
    flavor: &Flavor,
    image: &Image,
) -> Result<Option<ThreadPolicy>, Fault> {
    const TRAIT: &str = "HW_CPU_HYPERTHREADING";
    let required = image.properties.get("traits_required").and_then(|traits| traits.as_array());
    let by_image = required.is_some_and(|traits| traits.iter().any(|name| name == TRAIT)).then_some("required");
    match (policy, grouped(flavor, "trait", TRAIT).next().or(by_image)) {
        (_, None | Some("")) => Ok(policy),
        (Some(_), _) => Err(Fault::nova(
            "InvalidRequest",
            "It is not possible to use the 'trait:HW_CPU_HYPERTHREADING' extra spec in combination with the \
             'hw:cpu_thread_policy' extra spec or 'hw_cpu_thread_policy' image metadata property; use one or the other",
        )),
        (None, Some("forbidden")) => Ok(Some(ThreadPolicy::Isolate)),
        (None, Some("required")) => Ok(Some(ThreadPolicy::Require)),
        (None, _) => Ok(None),
    }
}

/// The values of `<kind>:<name>` and `<kind><number>:<name>`. Nova matches only the start of the name.
fn grouped<'a>(flavor: &'a Flavor, kind: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    flavor.extra_specs.iter().filter_map(move |(key, value)| {
        let (group, rest) = key.strip_prefix(kind)?.split_once(':')?;
        let numbered = !group.starts_with('0') && group.bytes().all(|byte| byte.is_ascii_digit());
        (numbered && rest.starts_with(name)).then_some(value.as_str())
    })
}

/// An extra spec, unless it is empty.
fn spec<'a>(flavor: &'a Flavor, key: &str) -> Option<&'a str> {
    flavor.extra_specs.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// A text property of the image, unless it is empty.
fn property<'a>(image: &'a Image, key: &str) -> Option<&'a str> {
    image.properties.get(key)?.as_str().filter(|value| !value.is_empty())
}
