//! Whether one guest cell fits one host cell.

use smallvec::SmallVec;

use super::{Seat, pinning, search};
use crate::engine::cell_set::CellSet;
use crate::model::numa::{CpuPolicy, EmulatorPolicy, GuestCell, GuestNuma, HostCell, NumaLimits, PagePool, PageSize};
use crate::model::{Lack, Misfit};

/// A guest's cells, and a host's in order of preference.
pub(super) struct Pairs<'a> {
    pub hosts: &'a [&'a HostCell],
    pub guest: &'a GuestNuma,
    pub limits: Option<&'a NumaLimits>,
}

impl Pairs<'_> {
    /// A seat with the pages that the guest asked for.
    pub fn seat(&self, guest: usize, host: usize) -> Seat {
        Seat { host, pages: self.guest.cells[guest].page_size }
    }

    /// For each guest cell, the host cells that it fits. Fails unless all can have one of their own at once.
    pub fn options(&self) -> Result<SmallVec<[CellSet; 16]>, Misfit> {
        let mut options = SmallVec::<[CellSet; 16]>::new();
        let mut matching = search::Matching::default();
        for guest in 0..self.guest.cells.len() {
            let (mut fitting, mut first_lack) = (0, None);
            for host in 0..self.hosts.len() {
                match self.check(guest, self.seat(guest, host)) {
                    Ok(()) => fitting |= 1 << host,
                    Err(lack) => first_lack = first_lack.or(Some(lack)),
                }
            }
            options.push(fitting);
            // `first_lack` is set whenever matching fails, since a guest cell that fits every host cell is matched.
            if let (false, Some(lack)) = (matching.add(guest, &options), first_lack) {
                return Err(Misfit::Cell(lack));
            }
        }
        Ok(options)
    }

    pub fn check(&self, index: usize, seat: Seat) -> Result<(), Lack> {
        let (guest, host) = (&self.guest.cells[index], self.hosts[seat.host]);
        self.page_size(index, seat)?;
        let floats = guest.cpu_policy != Some(CpuPolicy::Dedicated);
        // However high the ratio, a guest is never overcommitted against itself.
        if floats && guest.shared_cpus.len() > host.shared_cpus.len() {
            return Err(Lack::SharedCpus);
        }
        if guest.pins_cpus() {
            pinning::layout(host, guest, self.hosts_emulator(index))?;
        }
        if let Some(limits) = self.limits.filter(|_| floats) {
            let (cpus, wanted) = (host.shared_cpus.len() as u64, guest.shared_cpus.len() as u64);
            if !within_ratio(host.shared_cpus_used, wanted, cpus, limits.cpu_allocation_ratio) {
                return Err(Lack::CpuOvercommit);
            }
            if !within_ratio(host.memory_used_mb, guest.memory_mb, host.memory_mb, limits.ram_allocation_ratio) {
                return Err(Lack::MemoryOvercommit);
            }
        }
        Ok(())
    }

    /// Checks the cell's memory, and returns the exact page size if the guest asked for any.
    pub fn page_size(&self, index: usize, seat: Seat) -> Result<Option<PageSize>, Lack> {
        let (guest, host) = (&self.guest.cells[index], self.hosts[seat.host]);
        let smallest = host.smallest_page_kb();
        let Some(request) = seat.pages else {
            // Small pages may be overcommitted, unless the guest is pinned. Huge pages are of no use to it.
            let fits = match host.pages.iter().find(|pool| Some(pool.size_kb) == smallest) {
                Some(pool) if guest.pins_cpus() => has_free_pages(pool, guest),
                Some(pool) => pages_needed(pool, guest).is_some_and(|pages| pages <= u128::from(pool.total)),
                None if guest.pins_cpus() => host.memory_mb.checked_sub(host.memory_used_mb) >= Some(guest.memory_mb),
                None => host.memory_mb >= guest.memory_mb,
            };
            return if fits { Ok(None) } else { Err(Lack::Memory) };
        };
        let suits = |pool: &&PagePool| match request {
            PageSize::Small => Some(pool.size_kb) == smallest,
            PageSize::Large => Some(pool.size_kb) != smallest,
            PageSize::Any => true,
            PageSize::Kb(size) => pool.size_kb == size,
        };
        let usable = host.pages.iter().filter(suits).filter(|pool| has_free_pages(pool, guest));
        usable.map(|pool| pool.size_kb).max().map(|size| Some(PageSize::Kb(size))).ok_or(Lack::Pages)
    }

    /// The guest cell as it would be in a seat that has passed [`Self::check`].
    pub fn place(&self, index: usize, seat: Seat) -> Result<GuestCell, Misfit> {
        let (guest, host) = (&self.guest.cells[index], self.hosts[seat.host]);
        let page_size = self.page_size(index, seat).map_err(Misfit::Cell)?;
        let (pinning, reserved_cpus) = if guest.pins_cpus() {
            pinning::pin(host, guest, self.hosts_emulator(index)).map_err(Misfit::Cell)?
        } else {
            Default::default()
        };
        Ok(GuestCell { id: Some(host.id), page_size, pinning, reserved_cpus, ..guest.clone() })
    }

    /// Isolated emulator threads get a CPU beside the guest's first cell.
    fn hosts_emulator(&self, index: usize) -> bool {
        index == 0 && self.guest.emulator_policy == Some(EmulatorPolicy::Isolate)
    }
}

/// `None` if the guest cell's memory is not a whole number of these pages.
pub(super) fn pages_needed(pool: &PagePool, guest: &GuestCell) -> Option<u128> {
    let (memory_kb, size_kb) = (u128::from(guest.memory_mb) * 1024, u128::from(pool.size_kb));
    memory_kb.checked_div(size_kb).filter(|pages| pages * size_kb == memory_kb)
}

fn has_free_pages(pool: &PagePool, guest: &GuestCell) -> bool {
    let taken = u128::from(pool.used) + u128::from(pool.reserved);
    pages_needed(pool, guest).is_some_and(|pages| taken + pages <= u128::from(pool.total))
}

/// The limit is a float, as in Nova, and is compared exactly. A ratio that is negative or not a number admits nothing.
fn within_ratio(used: u64, wanted: u64, total: u64, ratio: f64) -> bool {
    let limit = total as f64 * ratio;
    limit >= 0.0 && u128::from(used) + u128::from(wanted) <= limit as u128
}
