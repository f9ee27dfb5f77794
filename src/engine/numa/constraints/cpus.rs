//! CPU policies and masks, from a flavor and an image.

use super::{property, spec};
use crate::model::cpu_set::MAX_CPUS;
use crate::model::numa::{CpuPolicy, CpuSet, EmulatorPolicy, ThreadPolicy};
use crate::model::pci::PciNumaPolicy;
use crate::model::{Fault, Flavor, Image, python};

/// A policy's names in Nova's order, and how Nova refuses any other.
struct Choice<T: 'static> {
    names: &'static [(&'static str, T)],
    class: &'static str,
    subject: &'static str,
}

impl<T: Copy> Choice<T> {
    fn read(&self, text: Option<&str>, source: Option<&str>) -> Result<Option<T>, Fault> {
        let Some(text) = text else { return Ok(None) };
        let found = self.names.iter().find(|(name, _)| *name == text).map(|&(_, value)| Some(value));
        found.ok_or_else(|| {
            let names: Vec<String> = self.names.iter().map(|(name, _)| format!("'{name}'")).collect();
            let (subject, names) = (self.subject, names.join(", "));
            let source = source.map(|source| format!(" from '{source}'")).unwrap_or_default();
            Fault::nova(
                self.class,
                format!("{subject} requested{source} is invalid, given: '{text}', available: '({names})'."),
            )
        })
    }

    /// The flavor's `hw:<key>` and the image's `hw_<key>`.
    fn read_both(&self, key: &str, flavor: &Flavor, image: &Image) -> Result<(Option<T>, Option<T>), Fault> {
        let by_flavor = self.read(spec(flavor, &format!("hw:{key}")), Some("flavor extra specs"))?;
        Ok((by_flavor, self.read(property(image, &format!("hw_{key}")), Some("image properties"))?))
    }
}

/// `hw:cpu_policy` and `hw_cpu_policy`. An image may not ask for more pinning than its flavor states.
pub fn cpu_policy(flavor: &Flavor, image: &Image) -> Result<Option<CpuPolicy>, Fault> {
    use CpuPolicy::{Dedicated, Mixed, Shared};
    let names = &[("dedicated", Dedicated), ("shared", Shared), ("mixed", Mixed)];
    let choice = Choice { names, class: "InvalidCPUAllocationPolicy", subject: "CPU policy" };
    match choice.read_both("cpu_policy", flavor, image)? {
        (Some(Shared | Mixed), Some(Dedicated)) | (Some(Shared), Some(Mixed)) => Err(Fault::nova(
            "ImageCPUPinningForbidden",
            "Image property 'hw_cpu_policy' is not permitted to override CPU pinning policy set against the flavor",
        )),
        (by_flavor, by_image) => Ok(by_flavor.or(by_image)),
    }
}

/// `hw:cpu_thread_policy` and `hw_cpu_thread_policy`.
pub fn thread_policy(flavor: &Flavor, image: &Image) -> Result<Option<ThreadPolicy>, Fault> {
    use ThreadPolicy::{Isolate, Prefer, Require};
    let names = &[("prefer", Prefer), ("isolate", Isolate), ("require", Require)];
    let choice = Choice { names, class: "InvalidCPUThreadAllocationPolicy", subject: "CPU thread policy" };
    let (by_flavor, by_image) = choice.read_both("cpu_thread_policy", flavor, image)?;
    let is_firm = flavor.extra_specs.contains_key("hw:cpu_thread_policy") && by_flavor != Some(Prefer);
    if is_firm && by_image.is_some() && by_image != by_flavor {
        return Err(Fault::nova(
            "ImageCPUThreadPolicyForbidden",
            "Image property 'hw_cpu_thread_policy' is not permitted to override CPU thread pinning policy set against \
             the flavor",
        ));
    }
    Ok(by_flavor.or(by_image))
}

/// `hw:emulator_threads_policy`.
pub fn emulator_policy(flavor: &Flavor) -> Result<Option<EmulatorPolicy>, Fault> {
    let names = &[("share", EmulatorPolicy::Share), ("isolate", EmulatorPolicy::Isolate)];
    let choice = Choice { names, class: "InvalidEmulatorThreadsPolicy", subject: "CPU emulator threads option" };
    choice.read(spec(flavor, "hw:emulator_threads_policy"), None)
}

/// `hw:pci_numa_affinity_policy` and `hw_pci_numa_affinity_policy`.
pub fn pci_numa_policy(flavor: &Flavor, image: &Image) -> Result<Option<PciNumaPolicy>, Fault> {
    let by_flavor = spec(flavor, "hw:pci_numa_affinity_policy");
    let by_image = property(image, "hw_pci_numa_affinity_policy");
    if by_flavor.zip(by_image).is_some_and(|(one, other)| one != other) {
        return Err(Fault::nova(
            "ImagePCINUMAPolicyForbidden",
            "Image property 'hw_pci_numa_affinity_policy' is not permitted to override the \
             'hw:pci_numa_affinity_policy' flavor extra spec.",
        ));
    }
    let read = |name| match name {
        "required" => Ok(PciNumaPolicy::Required),
        "legacy" => Ok(PciNumaPolicy::Legacy),
        "preferred" => Ok(PciNumaPolicy::Preferred),
        "socket" => Ok(PciNumaPolicy::Socket),
        _ => Err(Fault::nova("InvalidPCINUMAAffinity", format!("Invalid PCI NUMA affinity configured: {name}"))),
    };
    by_flavor.or(by_image).map(read).transpose()
}

/// The vCPUs of `hw:cpu_dedicated_mask`.
pub fn dedicated_cpus(flavor: &Flavor) -> Result<Option<CpuSet>, Fault> {
    let Some(mask) = spec(flavor, "hw:cpu_dedicated_mask") else { return Ok(None) };
    let (all, dedicated) = (all_cpus(flavor)?, parse_mask(mask, flavor)?);
    let complaint = if dedicated.is_empty() || all.difference(&dedicated).is_empty() {
        "Mixed instance must have at least 1 pinned vCPU and 1 unpinned vCPU. See 'hw:cpu_dedicated_mask'."
    } else if !dedicated.difference(&all).is_empty() {
        "Mixed instance dedicated vCPU(s) mask is not a subset of vCPUs in the flavor. See \"hw:cpu_dedicated_mask\""
    } else {
        return Ok(Some(dedicated));
    };
    Err(Fault::nova("InvalidMixedInstanceDedicatedMask", complaint))
}

/// The real-time vCPUs of a flavor with `hw:cpu_realtime`.
pub fn realtime_cpus(flavor: &Flavor, image: &Image) -> Result<Option<CpuSet>, Fault> {
    if !spec(flavor, "hw:cpu_realtime").is_some_and(python::is_yes) {
        return Ok(None);
    }
    let all = all_cpus(flavor)?;
    let mask = property(image, "hw_cpu_realtime_mask").or(spec(flavor, "hw:cpu_realtime_mask"));
    let realtime = mask.map_or_else(|| Ok(all.clone()), |mask| parse_mask(mask, flavor))?;
    let complaint = if realtime.is_empty() || (emulator_policy(flavor)?.is_none() && realtime == all) {
        "Use of realtime CPUs requires either one or more non-realtime CPU(s) or offloaded emulator threads."
    } else if !realtime.difference(&all).is_empty() {
        "Realtime policy vCPU(s) mask is configured with RT vCPUs that are not a subset of the vCPUs in the flavor. \
         See hw:cpu_realtime_mask or hw_cpu_realtime_mask"
    } else {
        return Ok(Some(realtime));
    };
    Err(Fault::nova("RealtimeMaskNotFoundOrInvalid", complaint))
}

pub(super) fn all_cpus(flavor: &Flavor) -> Result<CpuSet, Fault> {
    let count = u16::try_from(flavor.vcpus).ok().filter(|&count| count <= MAX_CPUS);
    let complaint = || format!("A guest with a NUMA topology may have up to {MAX_CPUS} vCPUs, not {}", flavor.vcpus);
    Ok((0..count.ok_or_else(|| Fault::invalid(complaint()))?).collect())
}

/// A mask that starts with an exclusion excludes from all of the flavor's vCPUs.
fn parse_mask(mask: &str, flavor: &Flavor) -> Result<CpuSet, Fault> {
    let all = if mask.trim_start().starts_with('^') { format!("0-{},", flavor.vcpus - 1) } else { String::new() };
    (all + mask).parse().map_err(Fault::invalid_as_in_nova)
}
