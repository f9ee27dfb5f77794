//! Counting a fitted guest against its host.

use super::cell::pages_needed;
use crate::model::numa::{CpuSet, GuestCell, GuestNuma, HostCell, HostNuma, PageSize, ThreadPolicy};

/// Adds a guest that [`super::fit`] returned to the host's usage, as Nova's `numa_usage_from_instance_numa` does.
/// The host may have changed since: a CPU that is already pinned, or gone, is then passed over.
pub fn consume(host: &mut HostNuma, fitted: &GuestNuma) {
    count(host, fitted, true);
}

/// Takes such a guest off again.
pub fn release(host: &mut HostNuma, fitted: &GuestNuma) {
    count(host, fitted, false);
}

fn count(host: &mut HostNuma, fitted: &GuestNuma, comes: bool) {
    for guest in &fitted.cells {
        if let Some(cell) = host.cells.iter_mut().find(|cell| Some(cell.id) == guest.id) {
            count_cell(cell, guest, comes);
        }
    }
}

fn count_cell(host: &mut HostCell, guest: &GuestCell, comes: bool) {
    let change = if comes { u64::saturating_add } else { u64::saturating_sub };
    host.memory_used_mb = change(host.memory_used_mb, guest.memory_mb);
    host.shared_cpus_used = change(host.shared_cpus_used, guest.shared_cpus.len() as u64);

    let size_kb = match guest.page_size {
        Some(PageSize::Kb(size)) => Some(size),
        _ => host.smallest_page_kb(),
    };
    if let Some(pool) = host.pages.iter_mut().find(|pool| Some(pool.size_kb) == size_kb) {
        let pages = pages_needed(pool, guest).map_or(0, |pages| u64::try_from(pages).unwrap_or(u64::MAX));
        pool.used = change(pool.used, pages);
    }

    if guest.pins_cpus() {
        let mut taken: CpuSet = guest.pinning.values().copied().chain(guest.reserved_cpus.iter()).collect();
        if guest.thread_policy == Some(ThreadPolicy::Isolate) {
            let cores = host.cores.iter().filter(|core| !core.intersection(&taken).is_empty());
            taken = cores.flat_map(CpuSet::iter).collect();
        }
        host.pinned_cpus = match comes {
            true => host.pinned_cpus.union(&taken.intersection(&host.dedicated_cpus)),
            false => host.pinned_cpus.difference(&taken),
        };
    }
}
