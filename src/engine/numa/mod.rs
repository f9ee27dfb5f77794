//! Fitting a guest's NUMA cells to a host's, as Nova's `numa_fit_instance_to_host` decides it.
//!
//! Nova tries every permutation of the host's cells, in order of preference, and takes the first that works. Here each
//! pair of cells is checked once (`cell`), and that first permutation is found as a bipartite matching (`search`)
//! under the conditions that devices and networks put on the set of occupied cells (`affinity`).

mod affinity;
mod cell;
pub mod constraints;
mod pinning;
mod replay;
mod search;
#[cfg(test)]
pub(super) mod tests;
mod usage;

use affinity::Affinity;
use cell::Pairs;
use search::CellSearch;
use smallvec::SmallVec;
pub use usage::{consume, release};

use super::cell_set::CellSet;
pub use super::pci::PciAsk;
use crate::model::Misfit;
use crate::model::numa::{GuestNuma, HostCell, HostNuma, MAX_CELLS, NumaLimits, PageSize};

/// Where a guest cell goes, by position in the order of preference, and the pages that it asks for there.
#[derive(Clone, Copy)]
struct Seat {
    host: usize,
    pages: Option<PageSize>,
}

type Seats = SmallVec<[Seat; 8]>;

/// Whether [`fit`] would succeed. It chooses no CPUs and, on ordinary hosts, allocates nothing.
pub fn fits(
    host: &HostNuma,
    guest: &GuestNuma,
    limits: Option<&NumaLimits>,
    pci: Option<PciAsk<'_>>,
    pack: bool,
) -> Result<(), Misfit> {
    let cells = in_order_of_preference(host, guest, pci, pack)?;
    seat(&Pairs { hosts: &cells, guest, limits }, pci, Goal::Any).map(drop)
}

/// The guest as it would sit on the host: its cells with their host cells' ids, page sizes and pinned CPUs.
///
/// Without `limits`, shared CPUs and memory may be overcommitted at will. Pass `pci` even with no requests: guests
/// that want no devices are steered away from cells that have some. `pack` prefers busy cells to idle ones.
pub fn fit(
    host: &HostNuma,
    guest: &GuestNuma,
    limits: Option<&NumaLimits>,
    pci: Option<PciAsk<'_>>,
    pack: bool,
) -> Result<GuestNuma, Misfit> {
    let cells = in_order_of_preference(host, guest, pci, pack)?;
    let pairs = Pairs { hosts: &cells, guest, limits };
    let seats = seat(&pairs, pci, Goal::First)?;
    let cells = seats.iter().enumerate().map(|(index, &seat)| pairs.place(index, seat)).collect::<Result<_, _>>()?;
    Ok(GuestNuma { cells, emulator_policy: guest.emulator_policy })
}

#[derive(PartialEq)]
enum Goal {
    Any,
    First,
}

fn seat(pairs: &Pairs<'_>, pci: Option<PciAsk<'_>>, goal: Goal) -> Result<Seats, Misfit> {
    let guest_cells = pairs.guest.cells.len();
    let networks = pairs.limits.and_then(|limits| limits.network_metadata.as_ref());
    let affinity = Affinity::new(pairs.hosts, pci, networks);

    // Most guests fit the cells that are preferred anyway.
    let preferred = (0..guest_cells).map(|index| pairs.seat(index, index));
    if preferred.clone().enumerate().all(|(index, seat)| pairs.check(index, seat).is_ok())
        && affinity.check(CellSet::MAX >> (MAX_CELLS - guest_cells)).is_ok()
    {
        return Ok(preferred.collect());
    }

    let options = pairs.options()?;
    let mut search = CellSearch::new(&options, &affinity);
    let mut hosts = search.any()?;
    if let Some(verdict) = replay::verdict_of_compute(pairs, &options, &affinity) {
        return verdict;
    }
    if goal == Goal::First {
        hosts = search.first(hosts);
    }
    Ok(hosts.iter().enumerate().map(|(index, &host)| pairs.seat(index, usize::from(host))).collect())
}

/// The host's cells: by their devices, then by CPU load, then by free memory, then as listed.
fn in_order_of_preference<'a>(
    host: &'a HostNuma,
    guest: &GuestNuma,
    pci: Option<PciAsk<'_>>,
    pack: bool,
) -> Result<SmallVec<[&'a HostCell; 16]>, Misfit> {
    let (wanted, present) = (guest.cells.len(), host.cells.len());
    let first = guest.cells.first().ok_or(Misfit::NoCells)?;
    if present > MAX_CELLS {
        return Err(Misfit::TooManyCells { present });
    }
    if present < wanted {
        return Err(Misfit::TooFewCells { wanted, present });
    }
    // Nova does not sort the cells for a guest that takes them all.
    if present == wanted {
        return Ok(host.cells.iter().collect());
    }

    let rank = |cell: &HostCell| {
        let devices = pci.map_or(0, |ask| {
            let local = ask.pools.iter().filter(|pool| pool.numa_node == Some(cell.id));
            let count: i128 = local.map(|pool| i128::from(pool.count)).sum();
            if ask.requests.is_empty() { count } else { -count }
        });
        let cpu_load =
            if first.pins_cpus() { -(cell.free_dedicated_cpus() as i128) } else { i128::from(cell.shared_cpus_used) };
        let memory_load = i128::from(cell.memory_used_mb) - i128::from(cell.memory_mb);
        if pack { (devices, -cpu_load, -memory_load) } else { (devices, cpu_load, memory_load) }
    };
    let mut ranked: SmallVec<[_; 16]> = host.cells.iter().map(rank).zip(0..).collect();
    ranked.sort_unstable();
    Ok(ranked.iter().map(|&(_, position): &(_, usize)| &host.cells[position]).collect())
}
