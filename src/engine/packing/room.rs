//! What is free on a host, and how many more instances of a flavor that is room for.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use crate::engine::pci;
use crate::model::numa::{GuestCell, PagePool, PageSize};
use crate::model::pci::PciPool;
use crate::model::{CandidateQuery, Name, Node, Request, Tree};

/// Room for all but a little of one more instance counts as this much of one, since any departure would complete it.
const NEARLY: f64 = 0.2;
/// Counts are multiples of this, so that their sum over the fleet is exact in whatever order hosts have changed.
const GRAIN: f64 = 1.0 / 1024.0;
const MOST_INSTANCES: f64 = 8192.0;

/// Numbers the resource classes, so that no names are compared in counting.
#[derive(Debug, Default)]
pub struct Classes(Vec<Name>);

impl Classes {
    fn number(&mut self, class: &str) -> usize {
        self.0.iter().position(|known| &**known == class).unwrap_or_else(|| {
            self.0.push(class.into());
            self.0.len() - 1
        })
    }
}

/// Hosts with the same room are worth the same, so each is worked out once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Room {
    /// Of each inventory: its class, what is free, and its `max_unit`.
    inventories: SmallVec<[(usize, i64, i64); 4]>,
    cells: Vec<CellRoom>,
    devices: Vec<PciPool>,
    /// By number, the flavors that the host's traits or aggregates rule out.
    pub unsuited: Arc<FixedBitSet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CellRoom {
    shared_cpus: i64,
    free_vcpus: i64,
    free_pcpus: i64,
    memory_mb: i64,
    free_memory_mb: i64,
    pages: SmallVec<[PagePool; 3]>,
}

/// What one instance of a flavor takes.
#[derive(Debug)]
pub struct Demand {
    /// By class, the most that one provider must give, and the sum over all.
    amounts: Vec<(usize, i64, i64)>,
    pub request: Arc<Request>,
    pub query: CandidateQuery,
}

impl Demand {
    pub fn new(request: Arc<Request>, query: CandidateQuery, classes: &mut Classes) -> Self {
        let largest = |class: &Name| query.groups.values().filter_map(|it| it.resources.get(class)).copied().max();
        let amounts = query.amounts().into_iter().filter(|(_, sum)| *sum > 0);
        let amounts = amounts.map(|(class, sum)| (classes.number(&class), largest(&class).unwrap_or(sum), sum));
        Self { amounts: amounts.collect(), request, query }
    }
}

impl Room {
    /// While ask mode has no `tree`, the node's own figures stand in. `shared` is what sharing providers offer it.
    pub fn of(
        node: &Node,
        tree: Option<&Tree>,
        shared: &[Name],
        unsuited: Arc<FixedBitSet>,
        classes: &mut Classes,
    ) -> Self {
        let scaled = |total: i64, ratio: f64| (total as f64 * ratio) as i64;
        let cells = node.numa.iter().flat_map(|numa| &numa.cells).map(|cell| {
            let (shared_cpus, memory_mb) = (cell.shared_cpus.len() as i64, cell.memory_mb as i64);
            CellRoom {
                shared_cpus,
                free_vcpus: scaled(shared_cpus, node.cpu_allocation_ratio).saturating_sub(cell.shared_cpus_used as i64),
                free_pcpus: cell.free_dedicated_cpus() as i64,
                memory_mb,
                free_memory_mb: scaled(memory_mb, node.ram_allocation_ratio).saturating_sub(cell.memory_used_mb as i64),
                pages: cell.pages.iter().copied().collect(),
            }
        });
        let cells: Vec<CellRoom> = cells.collect();
        let mut inventories = SmallVec::new();
        let mut add = |class: &str, free: i64, most: i64| inventories.push((classes.number(class), free.max(0), most));
        for inventory in tree.iter().flat_map(|tree| &tree.providers).flat_map(|provider| &provider.inventories) {
            add(&inventory.class, inventory.capacity().saturating_sub(inventory.used), inventory.max_unit);
        }
        shared.iter().for_each(|class| add(class, i64::MAX, i64::MAX));
        if tree.is_none() {
            let beyond = |total: i64, ratio: f64| scaled(total, ratio).saturating_sub(total);
            add("VCPU", scaled(node.vcpus, node.cpu_allocation_ratio).saturating_sub(node.vcpus_used), node.vcpus);
            add("PCPU", cells.iter().map(|cell| cell.free_pcpus).sum(), i64::MAX);
            let memory_mb = node.free_ram_mb.saturating_add(beyond(node.memory_mb, node.ram_allocation_ratio));
            add("MEMORY_MB", memory_mb, node.memory_mb);
            let disk_gb = (node.free_disk_mb / 1024).saturating_add(beyond(node.disk_gb, node.disk_allocation_ratio));
            add("DISK_GB", disk_gb, node.disk_gb);
        }
        Self { inventories, cells, devices: node.pci_pools.clone(), unsuited }
    }

    /// How many more instances fit. The fraction tells how nearly one more does.
    pub fn count(&self, number: usize, demand: &Demand) -> f32 {
        if self.unsuited.contains(number) {
            return 0.0;
        }
        let mut count = MOST_INSTANCES;
        for &(class, largest, sum) in &demand.amounts {
            let able = self.inventories.iter().filter(|&&(other, _, most)| other == class && most >= largest);
            let pieces: f64 = able.map(|&(_, free, _)| softened(free as f64 / largest as f64)).sum();
            count = count.min(if largest == sum { pieces } else { softened(pieces * largest as f64 / sum as f64) });
        }
        if let Some(guest) = demand.request.numa.as_ref().filter(|_| count > 0.0) {
            count = count.min(self.count_in_cells(&guest.cells));
        }
        for wanted in demand.request.pci_requests.iter().filter(|wanted| wanted.count > 0) {
            let pools = self.devices.iter().filter(|pool| pci::matches(wanted, pool));
            count = count.min(softened(pools.map(|pool| f64::from(pool.count)).sum::<f64>() / f64::from(wanted.count)));
        }
        ((count / GRAIN) as u32) as f32 * GRAIN as f32
    }

    /// Takes each of the guest's cells to be as large as its largest.
    fn count_in_cells(&self, guest: &[GuestCell]) -> f64 {
        let Some(largest) = guest.iter().max_by_key(|cell| cell.memory_mb) else { return MOST_INSTANCES };
        let mut by_cell: SmallVec<[f64; 8]> = self.cells.iter().map(|cell| softened(cell.count(largest))).collect();
        if guest.len() == 1 || by_cell.len() < guest.len() {
            return if guest.len() == 1 { by_cell.iter().sum() } else { 0.0 };
        }
        // No guest has two of its cells in one of the host's, so the roomiest cannot make up for the others.
        by_cell.sort_unstable_by(|a, b| b.total_cmp(a));
        let without = |roomiest: usize| by_cell[roomiest..].iter().sum::<f64>() / (guest.len() - roomiest) as f64;
        let count = (0..guest.len()).map(without).fold(MOST_INSTANCES, f64::min);
        if by_cell.len() == guest.len() { count } else { softened(count) }
    }

    /// Less for a host with less free memory, and then with fewer free vCPUs.
    pub fn emptiness(&self, classes: &mut Classes) -> f64 {
        let mut free = |class: &str| {
            let class = classes.number(class);
            self.inventories.iter().filter(|it| it.0 == class).map(|it| it.1.min(i32::MAX.into()) as f64).sum::<f64>()
        };
        free("MEMORY_MB") + free("VCPU") / 1024.0
    }
}

impl CellRoom {
    fn count(&self, guest: &GuestCell) -> f64 {
        let (floating, pinned) = (guest.shared_cpus.len() as i64, guest.dedicated_cpus.len() as i64);
        if floating > self.shared_cpus || guest.memory_mb as i64 > self.memory_mb {
            return 0.0;
        }
        let times =
            |free: i64, wanted: i64| if wanted > 0 { free.max(0) as f64 / wanted as f64 } else { MOST_INSTANCES };
        let smallest = self.pages.iter().map(|pool| pool.size_kb).min();
        let suits = |pool: &&PagePool| match guest.page_size {
            Some(PageSize::Kb(size)) => pool.size_kb == size,
            Some(PageSize::Large) => Some(pool.size_kb) != smallest,
            Some(PageSize::Any) => true,
            Some(PageSize::Small) | None => Some(pool.size_kb) == smallest,
        };
        let free_mb = |pool: &PagePool| {
            let pages = pool.total.saturating_sub(pool.used).saturating_sub(pool.reserved);
            (pages.saturating_mul(pool.size_kb) / 1024) as i64
        };
        let free_memory_mb = match guest.page_size.is_some() || guest.pins_cpus() && smallest.is_some() {
            true => self.pages.iter().filter(suits).map(free_mb).max().unwrap_or(0),
            false => self.free_memory_mb,
        };
        let by_cpus = times(self.free_vcpus, floating).min(times(self.free_pcpus, pinned));
        by_cpus.min(times(free_memory_mb, guest.memory_mb as i64))
    }
}

fn softened(count: f64) -> f64 {
    let count = count.min(MOST_INSTANCES);
    let whole = f64::from(count as u32);
    whole + NEARLY * (count - whole).powi(4)
}
