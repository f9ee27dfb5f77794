//! Counting a fitted guest against its host.

use super::cell::pages_needed;
use crate::model::numa::{CpuSet, GuestCell, GuestNuma, HostCell, HostNuma, PageSize, ThreadPolicy};

/// Adds a guest that [`super::fit`] returned to the host's usage, as Nova's `numa_usage_from_instance_numa` does.
/// The host may have changed since: a CPU that is already pinned, or gone, is then passed over.
pub fn consume(host: &mut HostNuma, fitted: &GuestNuma) {
    for guest in &fitted.cells {
        if let Some(cell) = host.cells.iter_mut().find(|cell| Some(cell.id) == guest.id) {
            occupy(cell, guest);
        }
    }
}

fn occupy(host: &mut HostCell, guest: &GuestCell) {
    host.memory_used_mb = host.memory_used_mb.saturating_add(guest.memory_mb);
    host.shared_cpus_used = host.shared_cpus_used.saturating_add(guest.shared_cpus.len() as u64);

    let size_kb = match guest.page_size {
        Some(PageSize::Kb(size)) => Some(size),
        _ => host.smallest_page_kb(),
    };
    if let Some(pool) = host.pages.iter_mut().find(|pool| Some(pool.size_kb) == size_kb) {
        let pages = pages_needed(pool, guest).map_or(0, |pages| u64::try_from(pages).unwrap_or(u64::MAX));
        pool.used = pool.used.saturating_add(pages);
    }

    if guest.pins_cpus() {
        let mut taken: CpuSet = guest.pinning.values().copied().chain(guest.reserved_cpus.iter()).collect();
        if guest.thread_policy == Some(ThreadPolicy::Isolate) {
            let cores = host.cores.iter().filter(|core| !core.intersection(&taken).is_empty());
            taken = cores.flat_map(CpuSet::iter).collect();
        }
        host.pinned_cpus = host.pinned_cpus.union(&taken.intersection(&host.dedicated_cpus));
    }
}
