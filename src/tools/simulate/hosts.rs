//! The empty hosts that a trace is played on, in any number.

use std::sync::Arc;
use std::time::Instant;

use super::sheet::{Row, Sheet};
use crate::engine::Policy;
use crate::fleet::Fleet;
use crate::model::cpu_set::MAX_CPUS;
use crate::model::numa::{HostCell, HostNuma, MAX_CELLS, PagePool};
use crate::model::{Fault, FleetUpdate, Name, Resources, Size};
use crate::scheduler::empty_fleet;
use crate::standalone::file::{CloudFile, HostEntry, Ratios, Whole};
use crate::standalone::fleet_of;
use crate::tools::emptied::emptied;

pub const MOST_HOSTS: usize = 100_000;

pub enum Hosts {
    /// More hosts than rows begin again with the first.
    Rows(Vec<Arc<Kind>>),
    /// There can only be fewer of these.
    Cloud(Box<Fleet>),
}

pub struct Kind {
    entry: HostEntry,
    numa: Option<Arc<HostNuma>>,
    capacity: Resources,
}

impl Hosts {
    /// With a note on the columns that are not used.
    pub fn read(sheet: &Sheet) -> Result<(Self, Option<String>), String> {
        let mut rows = Vec::new();
        for row in sheet.rows() {
            let row = row?;
            let count = row.whole("count")?.unwrap_or(1) as usize;
            if rows.len() + count > MOST_HOSTS {
                return Err(row.problem(format!("there may be {MOST_HOSTS} hosts at most")));
            }
            rows.extend(std::iter::repeat_n(Arc::new(Kind::read(sheet, &row)?), count));
        }
        let is_of_cell = |key: &str| key.starts_with("cell") && (key.ends_with("_vcpus") || key.contains("_memory"));
        Ok((Self::Rows(rows), sheet.unused(|_, key| key == "count" || is_of_cell(key))))
    }

    pub fn count(&self) -> usize {
        match self {
            Self::Rows(rows) => rows.len(),
            Self::Cloud(fleet) => fleet.hosts().len(),
        }
    }

    pub fn most(&self) -> usize {
        if matches!(self, Self::Rows(_)) { MOST_HOSTS } else { self.count() }
    }

    /// The fewest hosts whose capacity adds up to this, of the classes that they have.
    pub fn to_hold(&self, demand: &Resources) -> usize {
        let Self::Rows(rows) = self else { return 1 };
        let for_class = |(class, demand): (&Name, &i64)| {
            let sums = rows.iter().cycle().take(MOST_HOSTS).scan(0, |sum, kind| {
                *sum += kind.capacity.get(class).unwrap_or(&0);
                Some(*sum)
            });
            Some({ sums }.position(|sum| sum >= *demand)? + 1)
        };
        demand.iter().filter_map(for_class).max().unwrap_or(1)
    }

    pub fn fleet(&self, count: usize, policy: &Policy) -> Result<Fleet, Fault> {
        match self {
            Self::Rows(rows) => {
                let kinds = || rows.iter().cycle().take(count);
                let named = |(kind, number): (&Arc<Kind>, usize)| HostEntry {
                    name: Name::from(format!("host-{number:06}")).into(),
                    ..kind.entry.clone()
                };
                let file = CloudFile { hosts: kinds().zip(1..).map(named).collect(), ..CloudFile::default() };
                let mut update = fleet_of(file).map_err(|problem| Fault::invalid(problem.message))?;
                update.nodes.sort_by_key(|(_, node)| node.as_ref().map(|node| node.host.clone()));
                for (node, kind) in update.nodes.iter_mut().filter_map(|(_, node)| node.as_mut()).zip(kinds()) {
                    node.numa.clone_from(&kind.numa);
                }
                let mut fleet = empty_fleet(policy);
                fleet.apply(update, Instant::now());
                Ok(fleet)
            }
            Self::Cloud(whole) => {
                // Evenly from among them, so that each kind of host keeps its share.
                let (mut fleet, all) = (emptied(whole, policy), whole.hosts().len());
                let goes = |number: &usize| (number + 1) * count / all == number * count / all;
                let nodes = (0..all).filter(goes).map(|number| (whole.hosts()[number].node.uuid, None)).collect();
                fleet.apply(FleetUpdate { nodes, ..FleetUpdate::default() }, Instant::now());
                Ok(fleet)
            }
        }
    }
}

impl Kind {
    fn read(sheet: &Sheet, row: &Row<'_>) -> Result<Self, String> {
        let (mut cells, mut first_cpu) = (Vec::<HostCell>::new(), 0_u32);
        for id in (0..MAX_CELLS as u32).take_while(|id| sheet.has(&format!("cell{id}_vcpus"))) {
            let Some(vcpus) = row.whole(&format!("cell{id}_vcpus"))? else { continue };
            let (memory_mb, end) = (u64::from(row.memory_mb(&format!("cell{id}_"))?), first_cpu + vcpus);
            if end > MAX_CPUS.into() {
                return Err(row.problem(format!("a host may have {MAX_CPUS} CPUs at most")));
            }
            let cpus = first_cpu as u16..end as u16;
            let pages = vec![PagePool { size_kb: 4, total: memory_mb * 256, ..PagePool::default() }];
            let (shared_cpus, cores) = (cpus.clone().collect(), cpus.map(|cpu| [cpu].into_iter().collect()).collect());
            cells.push(HostCell { id, socket: Some(id), shared_cpus, cores, memory_mb, pages, ..HostCell::default() });
            first_cpu = end;
        }
        let (vcpus, memory_mb) = match cells.is_empty() {
            true => (row.required("vcpus")?, row.memory_mb("")?.into()),
            false => (first_cpu, cells.iter().map(|cell| cell.memory_mb as i64).sum::<i64>()),
        };
        let (disk_gb, mut capacity) = (i64::from(row.whole("disk_gb")?.unwrap_or(0)), row.resources()?);
        // Traces of what hosts have free have rows of zeros, and a cloud file may not.
        let entry = HostEntry {
            vcpus: Some(vcpus.max(1)),
            memory: Some(Size::from_mib(memory_mb.max(1))),
            disk: Some(Size::from_mib(disk_gb * 1024)),
            allocation_ratios: Ratios { vcpus: 1.0, memory: 1.0, disk: 1.0 },
            resources: capacity.iter().map(|(class, amount)| (class.clone(), Whole(*amount as u32).into())).collect(),
            ..HostEntry::default()
        };
        capacity.extend([("VCPU".into(), vcpus.into()), ("MEMORY_MB".into(), memory_mb), ("DISK_GB".into(), disk_gb)]);
        Ok(Self { entry, numa: (!cells.is_empty()).then(|| Arc::new(HostNuma { cells })), capacity })
    }
}
