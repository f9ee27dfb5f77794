//! The request groups that a flavor, an image, ports and devices make up.

use indexmap::IndexMap;

use super::flavor_image::FlavorImage;
use super::prefilters::Constraints;
use super::validate::is_suffix;
use super::{Inputs, hardware};
use crate::engine::numa::constraints as cpus;
use crate::model::numa::{CpuPolicy, EmulatorPolicy, ThreadPolicy};
use crate::model::{Fault, GroupPolicy, Request, RequestGroup, RequestedGroup, python};

pub const STANDARD_CLASSES: [&str; 21] = [
    "VCPU",
    "MEMORY_MB",
    "DISK_GB",
    "PCI_DEVICE",
    "SRIOV_NET_VF",
    "NUMA_SOCKET",
    "NUMA_CORE",
    "NUMA_THREAD",
    "NUMA_MEMORY_MB",
    "IPV4_ADDRESS",
    "VGPU",
    "VGPU_DISPLAY_HEAD",
    "NET_BW_EGR_KILOBIT_PER_SEC",
    "NET_BW_IGR_KILOBIT_PER_SEC",
    "PCPU",
    "MEM_ENCRYPTION_CONTEXT",
    "FPGA",
    "PGPU",
    "NET_PACKET_RATE_KILOPACKET_PER_SEC",
    "NET_PACKET_RATE_EGR_KILOPACKET_PER_SEC",
    "NET_PACKET_RATE_IGR_KILOPACKET_PER_SEC",
];

/// What pinned vCPUs are counted as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pinning {
    AsPcpus,
    AsVcpus,
}

#[derive(Default)]
pub struct Groups {
    pub by_suffix: IndexMap<String, RequestGroup>,
    /// The flavor's `group_policy`.
    pub policy: Option<GroupPolicy>,
    pub suffixed_in_flavor: usize,
    /// Whether the CPU policy is `dedicated`.
    pub all_pinned: bool,
}

impl Groups {
    pub fn read(inputs: &Inputs, constraints: &Constraints, pinning: Pinning) -> Result<Self, Fault> {
        let Inputs { request, flavor_image, .. } = *inputs;
        let mut groups = Self::default();
        for (key, value) in &request.flavor.extra_specs {
            groups.add_extra_spec(key, value);
        }
        groups.suffixed_in_flavor = groups.suffixed();
        groups.add_image_traits(flavor_image)?;
        if pinning == Pinning::AsPcpus {
            groups.add_pinning(flavor_image)?;
        }
        let first_requested = groups.by_suffix.len();
        for requested in &request.requested_resources {
            groups.add_requested(requested)?;
        }
        for (position, name) in &constraints.group_traits {
            groups.by_suffix[first_requested + position].required_traits.insert(name.clone());
        }
        groups.add_flavor_sizes(request);
        hardware::add(flavor_image, groups.unsuffixed())?;

        // An amount of zero only serves to override the flavor's size, as bare-metal flavors do. Placement rejects it.
        groups.by_suffix.retain(|_, group| {
            group.resources.retain(|_, amount| *amount != 0);
            !asks_nothing(group)
        });
        Ok(groups)
    }

    pub fn suffixed(&self) -> usize {
        self.by_suffix.len() - usize::from(self.by_suffix.contains_key(""))
    }

    pub fn unsuffixed(&mut self) -> &mut RequestGroup {
        self.group("")
    }

    fn group(&mut self, suffix: &str) -> &mut RequestGroup {
        self.by_suffix.entry(suffix.to_owned()).or_default()
    }

    /// Like Nova, ignores a class, an amount, a trait's mode or a policy that means nothing. The API checks them
    /// when a flavor is made.
    fn add_extra_spec(&mut self, key: &str, value: &str) {
        match (key, value) {
            ("group_policy", "none") => self.policy = Some(GroupPolicy::None),
            ("group_policy", "isolate") => self.policy = Some(GroupPolicy::Isolate),
            _ => {}
        }
        let Some((scope, name)) = key.split_once(':') else { return };
        let suffix_after = |kind: &str| scope.strip_prefix(kind).filter(|suffix| is_suffix(suffix));
        if let Some(suffix) = suffix_after("resources") {
            let group = self.group(suffix);
            let is_class = name.starts_with("CUSTOM_") || STANDARD_CLASSES.contains(&name);
            if let Some(amount) = python::int(value).filter(|&amount| is_class && amount >= 0) {
                group.resources.insert(name.into(), amount);
            }
        } else if let Some(suffix) = suffix_after("trait") {
            let group = self.group(suffix);
            match value {
                "required" => group.required_traits.insert(name.into()),
                "forbidden" => group.forbidden_traits.insert(name.into()),
                _ => false,
            };
        }
    }

    fn add_image_traits(&mut self, flavor_image: FlavorImage) -> Result<(), Fault> {
        let Some(traits) = flavor_image.image.properties.get("traits_required") else { return Ok(()) };
        let unreadable = || Fault::invalid("The image's traits_required is not a list of strings.");
        for name in traits.as_array().ok_or_else(unreadable)? {
            self.unsuffixed().required_traits.insert(name.as_str().ok_or_else(unreadable)?.into());
        }
        Ok(())
    }

    fn add_pinning(&mut self, FlavorImage { flavor, image, .. }: FlavorImage) -> Result<(), Fault> {
        let cpu_policy = cpus::cpu_policy(flavor, image)?;
        let thread_policy = cpus::thread_policy(flavor, image)?;
        let emulator_cpus = i64::from(cpus::emulator_policy(flavor)? == Some(EmulatorPolicy::Isolate));
        self.all_pinned = cpu_policy == Some(CpuPolicy::Dedicated);

        let group = self.unsuffixed();
        match cpu_policy {
            Some(CpuPolicy::Dedicated) => {
                group.resources.insert("PCPU".into(), flavor.vcpus.saturating_add(emulator_cpus));
            }
            Some(CpuPolicy::Mixed) => {
                let (dedicated, realtime) = (cpus::dedicated_cpus(flavor)?, cpus::realtime_cpus(flavor, image)?);
                let pinned = dedicated.or(realtime).map_or(0, |pinned| pinned.len() as i64);
                group.resources.insert("VCPU".into(), flavor.vcpus - pinned);
                group.resources.insert("PCPU".into(), pinned + emulator_cpus);
            }
            Some(CpuPolicy::Shared) | None => {}
        }
        match thread_policy {
            Some(ThreadPolicy::Isolate) => group.forbidden_traits.insert("HW_CPU_HYPERTHREADING".into()),
            Some(ThreadPolicy::Require) => group.required_traits.insert("HW_CPU_HYPERTHREADING".into()),
            Some(ThreadPolicy::Prefer) | None => false,
        };
        Ok(())
    }

    fn add_requested(&mut self, requested: &RequestedGroup) -> Result<(), Fault> {
        let Some(suffix) = requested.requester_id.as_deref().filter(|suffix| !suffix.is_empty()) else {
            return Err(Fault::invalid("A request group has no requester_id."));
        };
        if asks_nothing(&requested.group) {
            return Err(Fault::invalid(format!("The request group {suffix} asks for nothing.")));
        }
        if self.by_suffix.insert(suffix.to_owned(), requested.group.clone()).is_some() {
            return Err(Fault::nova("RequestGroupSuffixConflict", format!("Duplicate request group suffix {suffix}.")));
        }
        Ok(())
    }

    /// Each of the flavor's sizes counts only if no group already asks for its class.
    fn add_flavor_sizes(&mut self, request: &Request) {
        let flavor = &request.flavor;
        let root_gb = if request.boots_from_volume { 0 } else { flavor.root_gb };
        let swap_gb = flavor.swap_mb.saturating_add(1023) / 1024;
        let disk_gb = root_gb.saturating_add(flavor.ephemeral_gb).saturating_add(swap_gb);
        for (class, amount) in [("VCPU", flavor.vcpus), ("MEMORY_MB", flavor.memory_mb), ("DISK_GB", disk_gb)] {
            let spoken_of = |class: &str| self.by_suffix.values().any(|group| group.resources.contains_key(class));
            if !(spoken_of(class) || class == "VCPU" && spoken_of("PCPU")) {
                self.unsuffixed().resources.insert(class.into(), amount);
            }
        }
    }
}

fn asks_nothing(group: &RequestGroup) -> bool {
    group.resources.is_empty()
        && group.required_traits.is_empty()
        && group.forbidden_traits.is_empty()
        && group.member_of.is_empty()
        && group.forbidden_aggregates.is_empty()
}
