//! NUMA topologies, limits and network metadata, as Nova writes and reads them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::object::{Object, Primitive, primitive};
use crate::model::cpu_set::cpu_number;
use crate::model::numa::{
    CpuPolicy, CpuSet, EmulatorPolicy, GuestCell, GuestNuma, HostCell, HostNuma, MAX_CELLS, NetworkMetadata,
    NumaLimits, PagePool, PageSize, ThreadPolicy,
};

/// A column of `compute_nodes` that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("the {column} column cannot be read: {cause}")]
pub struct ColumnError {
    pub(super) column: &'static str,
    pub(super) cause: String,
}

/// Reads `compute_nodes.numa_topology`. A host that reports no cells has no topology.
pub fn host_numa(column: &str) -> Result<Option<HostNuma>, ColumnError> {
    let cells = host_cells(column).and_then(|cells| check_host(&cells).map(|()| cells));
    let cells = cells.map_err(|cause| ColumnError { column: "numa_topology", cause })?;
    Ok((!cells.is_empty()).then_some(HostNuma { cells }))
}

fn host_cells(column: &str) -> Result<Vec<HostCell>, String> {
    if matches!(column.trim(), "" | "null") {
        Ok(Vec::new())
    } else if column.contains("nova_object.name") {
        let topology: Primitive<NumaTopology> = serde_json::from_str(column).map_err(|error| error.to_string())?;
        Ok(topology.data.cells.into_iter().map(|cell| cell.data.into()).collect())
    } else {
        let topology: PlainTopology = serde_json::from_str(column).map_err(|error| error.to_string())?;
        topology.cells.into_iter().map(HostCell::try_from).collect()
    }
}

/// Refuses a topology that lists something twice, since that could then be given to two instances.
fn check_host(cells: &[HostCell]) -> Result<(), String> {
    if cells.len() > MAX_CELLS {
        return Err(format!("it has {} cells, and at most {MAX_CELLS} are supported", cells.len()));
    }
    let mut ids = BTreeSet::new();
    for HostCell { id, cores, pages, .. } in cells {
        if !ids.insert(id) {
            return Err(format!("two cells have the id {id}"));
        }
        let mut threads = BTreeSet::new();
        if let Some(cpu) = cores.iter().flat_map(CpuSet::iter).find(|&cpu| !threads.insert(cpu)) {
            return Err(format!("cell {id} lists CPU {cpu} on two cores"));
        }
        let mut sizes = BTreeSet::new();
        if let Some(pool) = pages.iter().find(|pool| pool.size_kb == 0 || !sizes.insert(pool.size_kb)) {
            return Err(format!("cell {id} has a zero or repeated page size, {} kB", pool.size_kb));
        }
    }
    Ok(())
}

#[derive(Deserialize)]
struct NumaTopology {
    cells: Vec<Primitive<NumaCell>>,
}

impl Object for NumaTopology {
    const NAME: &'static str = "NUMATopology";
}

#[derive(Deserialize)]
struct NumaCell {
    id: u32,
    socket: Option<u32>,
    cpuset: CpuSet,
    #[serde(default)]
    pcpuset: CpuSet,
    #[serde(default)]
    pinned_cpus: CpuSet,
    #[serde(default)]
    siblings: Vec<CpuSet>,
    #[serde(default)]
    cpu_usage: u64,
    memory: u64,
    #[serde(default)]
    memory_usage: u64,
    #[serde(default)]
    mempages: Vec<Primitive<NumaPages>>,
    network_metadata: Option<Primitive<Networks>>,
}

impl Object for NumaCell {
    const NAME: &'static str = "NUMACell";
}

#[derive(Deserialize)]
struct NumaPages {
    size_kb: u64,
    total: u64,
    #[serde(default)]
    used: u64,
    #[serde(default)]
    reserved: u64,
}

impl Object for NumaPages {
    const NAME: &'static str = "NUMAPagesTopology";
}

impl From<NumaCell> for HostCell {
    fn from(cell: NumaCell) -> Self {
        let pool = |NumaPages { size_kb, total, used, reserved }| PagePool { size_kb, total, used, reserved };
        Self {
            id: cell.id,
            socket: cell.socket,
            shared_cpus: cell.cpuset,
            shared_cpus_used: cell.cpu_usage,
            dedicated_cpus: cell.pcpuset,
            pinned_cpus: cell.pinned_cpus,
            cores: cell.siblings,
            memory_mb: cell.memory,
            memory_used_mb: cell.memory_usage,
            pages: cell.mempages.into_iter().map(|pages| pool(pages.data)).collect(),
            networks: cell.network_metadata.map(|networks| networks.data.into()).unwrap_or_default(),
        }
    }
}

/// The column as it was before it held an object.
#[derive(Deserialize)]
struct PlainTopology {
    #[serde(default)]
    cells: Vec<PlainCell>,
}

#[derive(Deserialize)]
struct PlainCell {
    id: u32,
    #[serde(default)]
    cpus: String,
    #[serde(default)]
    cpu_usage: u64,
    #[serde(default)]
    mem: PlainMemory,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PlainMemory {
    total: u64,
    used: u64,
}

impl TryFrom<PlainCell> for HostCell {
    type Error = String;

    fn try_from(cell: PlainCell) -> Result<Self, String> {
        Ok(Self {
            id: cell.id,
            shared_cpus: cell.cpus.parse()?,
            shared_cpus_used: cell.cpu_usage,
            memory_mb: cell.mem.total,
            memory_used_mb: cell.mem.used,
            ..Self::default()
        })
    }
}

/// The data of a `NetworkMetadata` object.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Networks {
    physnets: BTreeSet<String>,
    tunneled: bool,
}

impl Object for Networks {
    const NAME: &'static str = "NetworkMetadata";
}

impl From<Networks> for NetworkMetadata {
    fn from(Networks { physnets, tunneled }: Networks) -> Self {
        Self { physnets, tunneled }
    }
}

/// Reads `instance_extra.numa_topology`. `None` for a row from before Nova stored objects there.
pub fn fitted_numa(column: &str) -> Option<GuestNuma> {
    serde_json::from_str::<Primitive<InstanceNumaTopology>>(column).ok()?.data.into_model()
}

/// The data of an `InstanceNUMATopology` object, checked as it is read.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "InstanceCells")]
pub struct InstanceNumaTopology(GuestNuma);

impl Object for InstanceNumaTopology {
    const NAME: &'static str = "InstanceNUMATopology";
}

impl InstanceNumaTopology {
    /// To Nova, a topology without cells is no topology.
    pub fn into_model(self) -> Option<GuestNuma> {
        Some(self.0).filter(|guest| !guest.cells.is_empty())
    }
}

#[derive(Deserialize)]
struct InstanceCells {
    cells: Vec<Primitive<InstanceCell>>,
    emulator_threads_policy: Option<EmulatorPolicy>,
}

#[derive(Deserialize)]
struct InstanceCell {
    /// -1 once the pinning has been cleared.
    id: Option<i64>,
    cpuset: CpuSet,
    pcpuset: Option<CpuSet>,
    cpuset_reserved: Option<CpuSet>,
    memory: u64,
    pagesize: Option<i64>,
    cpu_pinning_raw: Option<BTreeMap<String, i64>>,
    cpu_policy: Option<CpuPolicy>,
    cpu_thread_policy: Option<ThreadPolicy>,
}

impl Object for InstanceCell {
    const NAME: &'static str = "InstanceNUMACell";
}

impl TryFrom<InstanceCells> for InstanceNumaTopology {
    type Error = String;

    fn try_from(topology: InstanceCells) -> Result<Self, String> {
        if topology.cells.len() > MAX_CELLS {
            return Err(format!("a guest may have up to {MAX_CELLS} NUMA cells, not {}", topology.cells.len()));
        }
        let cells = topology.cells.into_iter().map(|cell| cell.data.try_into()).collect::<Result<_, _>>()?;
        Ok(Self(GuestNuma { cells, emulator_policy: topology.emulator_threads_policy }))
    }
}

impl TryFrom<InstanceCell> for GuestCell {
    type Error = String;

    fn try_from(cell: InstanceCell) -> Result<Self, String> {
        let (shared_cpus, dedicated_cpus) = match cell.pcpuset {
            // Before version 1.5, `cpuset` held pinned vCPUs too.
            None if cell.cpu_policy == Some(CpuPolicy::Dedicated) => (CpuSet::default(), cell.cpuset),
            dedicated => (cell.cpuset, dedicated.unwrap_or_default()),
        };
        let page_size = match cell.pagesize {
            None | Some(0) => None,
            Some(-1) => Some(PageSize::Small),
            Some(-2) => Some(PageSize::Large),
            Some(-3) => Some(PageSize::Any),
            Some(size) => Some(PageSize::Kb(size.try_into().map_err(|_| format!("{size} is not a page size"))?)),
        };
        let pin = |(vcpu, cpu): (String, i64)| -> Result<(u16, u16), String> {
            Ok((cpu_number(vcpu.parse().map_err(|_| "a pinned vCPU is not a number")?)?, cpu_number(cpu)?))
        };
        Ok(Self {
            id: cell.id.and_then(|id| id.try_into().ok()),
            shared_cpus,
            dedicated_cpus,
            memory_mb: cell.memory,
            page_size,
            cpu_policy: cell.cpu_policy,
            thread_policy: cell.cpu_thread_policy,
            pinning: cell.cpu_pinning_raw.into_iter().flatten().map(pin).collect::<Result<_, _>>()?,
            reserved_cpus: cell.cpuset_reserved.unwrap_or_default(),
        })
    }
}

/// The `NUMATopologyLimits` object of a selection.
pub fn limits_primitive(limits: &NumaLimits) -> Value {
    let mut data = json!({
        "cpu_allocation_ratio": limits.cpu_allocation_ratio,
        "ram_allocation_ratio": limits.ram_allocation_ratio,
    });
    if let Some(NetworkMetadata { physnets, tunneled }) = &limits.network_metadata {
        data["network_metadata"] =
            primitive(Networks::NAME, "1.0", json!({"physnets": physnets, "tunneled": tunneled}));
    }
    primitive("NUMATopologyLimits", "1.1", data)
}

#[cfg(test)]
mod tests;
