//! NUMA topologies of hosts and guests.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use super::cpu_set::CpuSet;

/// The most cells that a host or a guest may have. Large servers have 16 or 32.
pub const MAX_CELLS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostNuma {
    pub cells: Vec<HostCell>,
}

impl HostNuma {
    /// As it would be without guests.
    pub fn emptied(&self) -> Self {
        let mut host = self.clone();
        for cell in &mut host.cells {
            (cell.shared_cpus_used, cell.memory_used_mb, cell.pinned_cpus) = Default::default();
            cell.pages.iter_mut().for_each(|pool| pool.used = 0);
        }
        host
    }

    /// Whether any core has more than one hardware thread.
    pub fn has_threads(&self) -> bool {
        self.cells.iter().flat_map(|cell| &cell.cores).any(|core| core.len() > 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostCell {
    pub id: u32,
    pub socket: Option<u32>,
    /// CPUs for unpinned vCPUs: Nova's `cpuset`.
    pub shared_cpus: CpuSet,
    /// Unpinned vCPUs of the guests here: Nova's `cpu_usage`.
    pub shared_cpus_used: u64,
    /// CPUs for pinned vCPUs: Nova's `pcpuset`.
    pub dedicated_cpus: CpuSet,
    pub pinned_cpus: CpuSet,
    /// The hardware threads of each core: Nova's `siblings`. Only CPUs listed here can be pinned.
    pub cores: Vec<CpuSet>,
    pub memory_mb: u64,
    pub memory_used_mb: u64,
    pub pages: Vec<PagePool>,
    /// The networks whose interfaces are attached to this cell.
    pub networks: NetworkMetadata,
}

impl HostCell {
    /// How many dedicated CPUs are not pinned.
    pub fn free_dedicated_cpus(&self) -> usize {
        self.dedicated_cpus.count_within(&self.dedicated_cpus, &self.pinned_cpus)
    }

    pub fn smallest_page_kb(&self) -> Option<u64> {
        self.pages.iter().map(|pool| pool.size_kb).min()
    }
}

/// A cell's memory pages of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PagePool {
    pub size_kb: u64,
    pub total: u64,
    pub used: u64,
    pub reserved: u64,
}

/// What a guest asks for or, once fitted, what it was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuestNuma {
    pub cells: Vec<GuestCell>,
    pub emulator_policy: Option<EmulatorPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GuestCell {
    /// The cell's position in a new request; once fitted, the id of the host cell that holds it.
    pub id: Option<u32>,
    /// The vCPUs that float: Nova's `cpuset`.
    pub shared_cpus: CpuSet,
    /// The vCPUs to pin: Nova's `pcpuset`.
    pub dedicated_cpus: CpuSet,
    pub memory_mb: u64,
    /// Fitting turns any request into an exact size.
    pub page_size: Option<PageSize>,
    pub cpu_policy: Option<CpuPolicy>,
    pub thread_policy: Option<ThreadPolicy>,
    /// The host CPU of each pinned vCPU, once fitted.
    #[serde(deserialize_with = "super::lenient::numbered")]
    pub pinning: BTreeMap<u16, u16>,
    /// Host CPUs set aside for the emulator's threads, once fitted.
    pub reserved_cpus: CpuSet,
}

impl GuestCell {
    pub fn pins_cpus(&self) -> bool {
        matches!(self.cpu_policy, Some(CpuPolicy::Dedicated | CpuPolicy::Mixed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PageSize {
    /// The cell's smallest size.
    Small,
    /// Any size but the smallest, largest first.
    Large,
    /// Any size, largest first.
    Any,
    Kb(u64),
}

/// `hw:cpu_policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CpuPolicy {
    Shared,
    Dedicated,
    Mixed,
}

/// `hw:cpu_thread_policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ThreadPolicy {
    Prefer,
    Isolate,
    Require,
}

/// `hw:emulator_threads_policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EmulatorPolicy {
    Share,
    Isolate,
}

/// The terms on which a guest was fitted, which the compute applies again when it claims.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NumaLimits {
    pub cpu_allocation_ratio: f64,
    pub ram_allocation_ratio: f64,
    pub network_metadata: Option<NetworkMetadata>,
}

/// The networks that a guest uses, or that a host cell is attached to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkMetadata {
    pub physnets: BTreeSet<String>,
    pub tunneled: bool,
}
