//! Turns a `compute_nodes` row into a node.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::database::Row;
use crate::model::numa::HostNuma;
use crate::model::{Name, Node, Platform};
use crate::openstack::cache::{Interner, ParseCache, TtlCache};
use crate::openstack::options::RatioOptions;
use crate::wire;

/// The columns that an incremental refresh checks.
pub const SMALL_COLUMNS: &[&str] = &[
    "host",
    "hypervisor_hostname",
    "host_ip",
    "free_disk_gb",
    "disk_available_least",
    "vcpus",
    "vcpus_used",
    "memory_mb",
    "free_ram_mb",
    "local_gb",
    "local_gb_used",
    "cpu_allocation_ratio",
    "ram_allocation_ratio",
    "disk_allocation_ratio",
    "hypervisor_type",
    "hypervisor_version",
    "stats",
    "metrics",
    "pci_stats",
];
/// Only a full refresh checks these. Nova sets `updated_at` whenever it saves them.
pub const LARGE_COLUMNS: &[&str] = &["cpu_info", "supported_instances", "numa_topology"];

pub struct NodeParser {
    pub names: Interner,
    platforms: ParseCache<Platform>,
    topologies: ParseCache<HostNuma>,
    configured_ratios: RatioOptions,
    /// The corrupt rows that have been warned of, with the fault.
    warned: TtlCache<Uuid, String>,
}

#[derive(Deserialize)]
struct Metric {
    name: String,
    value: Option<f64>,
}

impl NodeParser {
    pub fn new(configured_ratios: RatioOptions) -> Self {
        Self {
            names: Interner::default(),
            platforms: ParseCache::default(),
            topologies: ParseCache::default(),
            configured_ratios,
            warned: TtlCache::new(Duration::MAX),
        }
    }

    /// `None` for a node that has not reported yet, or whose row is corrupt.
    pub fn node(&self, uuid: Uuid, cell: Uuid, release: u32, row: &Row) -> Option<Node> {
        self.parse(uuid, cell, release, row).unwrap_or_else(|fault| {
            let fault = fault.to_string();
            if self.warned.get(&uuid).as_ref() != Some(&fault) {
                tracing::warn!(node = %uuid, %cell, ?fault, "a compute node is left out because its row is corrupt");
                self.warned.put(uuid, fault);
            }
            None
        })
    }

    fn parse(&self, uuid: Uuid, cell: Uuid, release: u32, row: &Row) -> Result<Option<Node>, Box<dyn Error>> {
        let (Some(host), Some(free_disk_gb)) = (row.nullable_text("host")?, row.nullable_int("free_disk_gb")?) else {
            return Ok(None);
        };
        let free_disk_gb =
            row.nullable_int("disk_available_least")?.map_or(free_disk_gb, |least| least.min(free_disk_gb));
        let initial_ratios = if release <= 26 { [16.0, 1.5, 1.0] } else { [4.0, 1.0, 1.0] };
        let [cpu_ratio, ram_ratio, disk_ratio] =
            std::array::from_fn(|index| self.configured_ratios[index].unwrap_or(initial_ratios[index]));
        let ratio = |column| row.nullable_float(column).map(|ratio| ratio.filter(|&ratio| ratio != 0.0));
        let stats = self.stats(&row.text_or_empty("stats")?)?;
        let count = |key: &str| match stats.iter().find(|(name, _)| &**name == key) {
            Some((_, value)) => value.trim().parse::<i64>().map_err(|_| format!("stats: {key} is not a whole number")),
            None => Ok(0),
        };
        Ok(Some(Node {
            labels: Default::default(),
            uuid,
            cell,
            host: self.names.get(&host),
            name: self.names.get(&row.text_or_empty("hypervisor_hostname")?),
            address: row.nullable_text("host_ip")?.and_then(|address| address.parse().ok()),
            vcpus: row.int("vcpus")?,
            vcpus_used: row.int("vcpus_used")?,
            memory_mb: row.int("memory_mb")?,
            free_ram_mb: row.int("free_ram_mb")?,
            disk_gb: row.int("local_gb")?,
            disk_used_mb: row.int("local_gb_used")?.saturating_mul(1024),
            free_disk_mb: free_disk_gb.saturating_mul(1024),
            cpu_allocation_ratio: ratio("cpu_allocation_ratio")?.unwrap_or(cpu_ratio),
            ram_allocation_ratio: ratio("ram_allocation_ratio")?.unwrap_or(ram_ratio),
            disk_allocation_ratio: ratio("disk_allocation_ratio")?.unwrap_or(disk_ratio),
            num_instances: count("num_instances")?,
            io_ops: count("io_workload")?,
            failed_builds: count("failed_builds")?,
            platform: self.platform(row)?,
            metrics: self.metrics(&row.text_or_empty("metrics")?)?,
            numa: self.numa(&row.text_or_empty("numa_topology")?)?,
            pci_pools: wire::pci::pci_pools(&row.text_or_empty("pci_stats")?).map_err(|error| error.to_string())?,
            stats,
        }))
    }

    fn platform(&self, row: &Row) -> Result<Arc<Platform>, Box<dyn Error>> {
        let (hypervisor_type, hypervisor_version) =
            (row.text_or_empty("hypervisor_type")?, row.int_or_zero("hypervisor_version")?);
        let (cpu_info, supported) = (row.text_or_empty("cpu_info")?, row.text_or_empty("supported_instances")?);
        self.platforms.get((&hypervisor_type, hypervisor_version, &cpu_info, &supported), || {
            Ok(Platform {
                hypervisor_type: hypervisor_type.to_string(),
                hypervisor_version,
                cpu_info: match &*cpu_info {
                    "" => Value::Null,
                    text => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
                },
                supported_instances: json("supported_instances", &supported)?,
            })
        })
    }

    fn stats(&self, column: &str) -> Result<Vec<(Name, Name)>, String> {
        let stat = |(key, value): (String, Value)| {
            let value = match value {
                Value::Null => return None,
                Value::String(text) => text,
                Value::Bool(true) => "True".into(),
                Value::Bool(false) => "False".into(),
                other => other.to_string(),
            };
            Some((self.names.get(&key), self.names.get(&value)))
        };
        let mut stats: Vec<_> = json::<BTreeMap<_, _>>("stats", column)?.into_iter().filter_map(stat).collect();
        stats.shrink_to_fit();
        Ok(stats)
    }

    fn metrics(&self, column: &str) -> Result<Vec<(Name, i64)>, String> {
        let metric = |metric: Metric| {
            let scale = if metric.name.ends_with(".percent") { 100.0 } else { 1.0 };
            // Nova truncates, so that 0.29 is 28 per cent.
            Some((self.names.get(&metric.name), (metric.value? * scale) as i64))
        };
        Ok(json::<Vec<Metric>>("metrics", column)?.into_iter().filter_map(metric).collect())
    }

    fn numa(&self, column: &str) -> Result<Option<Arc<HostNuma>>, String> {
        match self
            .topologies
            .get(column, || wire::numa::host_numa(column).map_err(Some).and_then(|numa| numa.ok_or(None)))
        {
            Ok(topology) => Ok(Some(topology)),
            Err(None) => Ok(None),
            Err(Some(error)) => Err(error.to_string()),
        }
    }
}

fn json<T: Default + for<'de> Deserialize<'de>>(name: &str, column: &str) -> Result<T, String> {
    if column.is_empty() {
        return Ok(T::default());
    }
    let value: Result<Option<T>, _> = serde_json::from_str(column);
    value.map(Option::unwrap_or_default).map_err(|error| format!("{name} is malformed at column {}", error.column()))
}

#[cfg(test)]
#[path = "nodes_tests.rs"]
mod tests;
