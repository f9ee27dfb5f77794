//! Choosing host CPUs for a guest cell's pinned vCPUs, as Nova's `_pack_instance_onto_cores` does.

use std::collections::BTreeMap;

use crate::model::Lack;
use crate::model::numa::{CpuSet, GuestCell, HostCell, ThreadPolicy};

/// Which threads to take, going through the cell's cores in order.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// One thread of each core that has this many free.
    WholeCores(usize),
    /// As many threads from each core as can be had evenly, but no fewer than two.
    Siblings,
    /// Evenly if possible, else any free threads.
    Loose,
}

fn free_threads(host: &HostCell) -> impl Iterator<Item = usize> {
    host.cores.iter().map(|core| core.count_within(&host.dedicated_cpus, &host.pinned_cpus))
}

/// Whether `amounts` add up to `wanted`, reading no more of them than it must.
fn reaches(mut amounts: impl Iterator<Item = usize>, wanted: usize) -> bool {
    let mut sum = 0;
    wanted == 0
        || amounts.any(|amount| {
            sum += amount;
            sum >= wanted
        })
}

/// Whether `vcpus` can be had by taking the same number of `threads` from each core.
fn fills_evenly(host: &HostCell, threads: usize, vcpus: usize) -> bool {
    reaches(free_threads(host).filter(|&free| free >= threads).map(|_| threads), vcpus.max(1))
}

/// Decides whether the cell's vCPUs, and the emulator's threads if they are here, can be pinned.
pub(super) fn layout(host: &HostCell, guest: &GuestCell, emulator: bool) -> Result<Layout, Lack> {
    let vcpus = guest.dedicated_cpus.len();
    let cpus = vcpus + usize::from(emulator);
    if cpus > host.free_dedicated_cpus() {
        return Err(Lack::DedicatedCpus);
    }
    // A mixed guest's cell may pin nothing, but Nova then finds no CPU for the emulator, nor a core to isolate.
    if vcpus == 0 && (emulator || guest.thread_policy == Some(ThreadPolicy::Isolate)) {
        return Err(Lack::Cores);
    }
    let widest = || host.cores.iter().map(CpuSet::len).max().unwrap_or(0);
    let layout = match guest.thread_policy {
        Some(ThreadPolicy::Isolate) => {
            let threads = widest();
            // Only a host set up the old way, with one set of CPUs for both uses, lets siblings stand idle.
            let allowed = threads == 1 || (threads > 1 && host.dedicated_cpus == host.shared_cpus);
            let fits = allowed
                && reaches(free_threads(host).map(|free| usize::from(free == threads)), vcpus)
                && reaches(free_threads(host).map(|free| usize::from(free > 0)), cpus);
            fits.then_some(Layout::WholeCores(threads))
        }
        Some(ThreadPolicy::Require) => {
            let even = fills_evenly(host, 2, vcpus) || (3..=widest()).any(|threads| fills_evenly(host, threads, vcpus));
            (even && reaches(free_threads(host), cpus)).then_some(Layout::Siblings)
        }
        Some(ThreadPolicy::Prefer) | None => reaches(free_threads(host), cpus).then_some(Layout::Loose),
    };
    layout.ok_or(Lack::Cores)
}

/// The host CPU of each vCPU, and the emulator's CPU. Within a core the lowest threads go first; Nova's choice there
/// follows Python's hash order, and affects no later decision.
pub(super) fn pin(host: &HostCell, guest: &GuestCell, emulator: bool) -> Result<(BTreeMap<u16, u16>, CpuSet), Lack> {
    let layout = layout(host, guest, emulator)?;
    let vcpus = guest.dedicated_cpus.len();
    let (least_free, per_core) = match layout {
        Layout::WholeCores(threads) => (threads, 1),
        Layout::Siblings | Layout::Loose => {
            let most = free_threads(host).max().unwrap_or(0);
            let even = (1..=most).rev().find(|&threads| fills_evenly(host, threads, vcpus));
            even.map_or((1, most), |threads| (threads, threads))
        }
    };

    let free = host.dedicated_cpus.difference(&host.pinned_cpus);
    let cores: Vec<CpuSet> = host.cores.iter().map(|core| core.intersection(&free)).collect();
    let threads = cores.iter().filter(|core| core.len() >= least_free).flat_map(|core| core.iter().take(per_core));
    let pinning: BTreeMap<u16, u16> = guest.dedicated_cpus.iter().zip(threads).collect();

    let pinned: CpuSet = pinning.values().copied().collect();
    let may_share_core = !matches!(layout, Layout::WholeCores(_));
    let spare_cores = cores.iter().filter(|core| may_share_core || core.intersection(&pinned).is_empty());
    let spare = spare_cores.flat_map(CpuSet::iter).filter(|&cpu| !pinned.contains(cpu));
    Ok((pinning, spare.take(usize::from(emulator)).collect()))
}
