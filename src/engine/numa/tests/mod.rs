mod properties;

use super::*;
use crate::engine::pci::tests::{alias, pool};
use crate::model::Lack;
use crate::model::numa::{CpuPolicy, CpuSet, EmulatorPolicy, GuestCell, NetworkMetadata, PagePool, ThreadPolicy};
use crate::model::pci::PciNumaPolicy::Required;

/// Four cores of two threads, for shared and dedicated use alike, and 4 GiB of small pages. Two cells to a socket.
pub fn host_cell(id: u32) -> HostCell {
    let first = id as u16 * 8;
    HostCell {
        id,
        socket: Some(id / 2),
        shared_cpus: (first..first + 8).collect(),
        dedicated_cpus: (first..first + 8).collect(),
        cores: (first..first + 8).step_by(2).map(|cpu| CpuSet::from_iter([cpu, cpu + 1])).collect(),
        memory_mb: 4096,
        pages: vec![pages(4, 4096)],
        ..HostCell::default()
    }
}

fn pages(size_kb: u64, total_mb: u64) -> PagePool {
    PagePool { size_kb, total: total_mb * 1024 / size_kb, used: 0, reserved: 0 }
}

fn with_pins(id: u32, pinned: impl IntoIterator<Item = u16>) -> HostCell {
    HostCell { pinned_cpus: pinned.into_iter().map(|cpu| id as u16 * 8 + cpu).collect(), ..host_cell(id) }
}

pub fn host(cells: impl IntoIterator<Item = HostCell>) -> HostNuma {
    HostNuma { cells: cells.into_iter().collect() }
}

pub fn shared(vcpus: u16, memory_mb: u64) -> GuestCell {
    GuestCell { shared_cpus: (0..vcpus).collect(), memory_mb, ..GuestCell::default() }
}

fn dedicated(vcpus: u16) -> GuestCell {
    GuestCell { dedicated_cpus: (0..vcpus).collect(), cpu_policy: Some(CpuPolicy::Dedicated), ..shared(0, 1024) }
}

pub fn guest(cells: impl IntoIterator<Item = GuestCell>) -> GuestNuma {
    let cells = cells.into_iter().zip(0..).map(|(cell, id)| GuestCell { id: Some(id), ..cell });
    GuestNuma { cells: cells.collect(), emulator_policy: None }
}

fn limits(cpu_allocation_ratio: f64, ram_allocation_ratio: f64) -> NumaLimits {
    NumaLimits { cpu_allocation_ratio, ram_allocation_ratio, network_metadata: None }
}

fn networks(names: impl IntoIterator<Item = u32>) -> NetworkMetadata {
    NetworkMetadata { physnets: names.into_iter().map(|name| name.to_string()).collect(), tunneled: false }
}

fn on_networks(names: impl IntoIterator<Item = u32>) -> NumaLimits {
    NumaLimits { network_metadata: Some(networks(names)), ..limits(16.0, 1.0) }
}

fn ids(fitted: Result<GuestNuma, Misfit>) -> Result<Vec<u32>, Misfit> {
    fitted.map(|guest| guest.cells.iter().flat_map(|cell| cell.id).collect())
}

fn plain_fit(host: &HostNuma, guest: &GuestNuma) -> Result<GuestNuma, Misfit> {
    fit(host, guest, None, None, false)
}

#[test]
fn thread_policies_choose_their_cpus() {
    use ThreadPolicy::{Isolate, Prefer, Require};
    let refused = Err(Misfit::Cell(Lack::Cores));
    for (policy, taken, vcpus, emulator, expected) in [
        (Prefer, vec![0], 2, false, Ok(vec![2, 3])),
        (Prefer, vec![0], 2, true, Ok(vec![2, 3, 1])),
        (Prefer, vec![0, 2, 4], 4, false, Ok(vec![1, 3, 5, 6])),
        (Prefer, vec![0, 2, 4], 5, false, Ok(vec![1, 3, 5, 6, 7])),
        (Prefer, vec![0, 2, 4], 5, true, Err(Misfit::Cell(Lack::DedicatedCpus))),
        (Require, vec![0, 2, 4], 2, false, Ok(vec![6, 7])),
        (Require, vec![0, 2, 4], 3, false, refused.clone()),
        (Isolate, vec![], 2, true, Ok(vec![0, 2, 4])),
        (Isolate, vec![0], 4, false, refused.clone()),
    ] {
        let mut guest = guest([GuestCell { thread_policy: Some(policy), ..dedicated(vcpus) }]);
        guest.emulator_policy = emulator.then_some(EmulatorPolicy::Isolate);
        let cell = plain_fit(&host([with_pins(0, taken.clone())]), &guest).map(|mut fitted| fitted.cells.remove(0));
        let cpus = cell.map(|cell| cell.pinning.values().copied().chain(cell.reserved_cpus.iter()).collect());
        assert_eq!(cpus, expected, "{policy:?}, {vcpus} vCPUs, {taken:?} taken");
    }
}

#[test]
fn a_mixed_guest_fits_although_one_of_its_cells_pins_nothing() {
    let mixed = |cell| GuestCell { cpu_policy: Some(CpuPolicy::Mixed), ..cell };
    let guest = guest([mixed(shared(2, 1024)), mixed(dedicated(2))]);
    let fitted = plain_fit(&host([with_pins(0, 0..8), host_cell(1)]), &guest).unwrap();
    assert_eq!(fitted.cells.iter().map(|cell| cell.pinning.len()).collect::<Vec<_>>(), [0, 2]);
}

#[test]
fn huge_pages_do_not_count_for_a_small_page_guest() {
    let host = host([HostCell { pages: vec![pages(2048, 3072), pages(4, 1024)], ..host_cell(0) }]);
    for (page_size, memory_mb, expected) in [
        (None, 2048, Err(Misfit::Cell(Lack::Memory))),
        (None, 1024, Ok(None)),
        (Some(PageSize::Small), 2048, Err(Misfit::Cell(Lack::Pages))),
        (Some(PageSize::Large), 2048, Ok(Some(PageSize::Kb(2048)))),
        (Some(PageSize::Large), 1023, Err(Misfit::Cell(Lack::Pages))),
        (Some(PageSize::Any), 1023, Ok(Some(PageSize::Kb(4)))),
        (Some(PageSize::Kb(1 << 20)), 1024, Err(Misfit::Cell(Lack::Pages))),
    ] {
        let fitted = plain_fit(&host, &guest([GuestCell { page_size, ..shared(1, memory_mb) }]));
        assert_eq!(fitted.map(|guest| guest.cells[0].page_size), expected, "{page_size:?} {memory_mb}");
    }
}

#[test]
fn ratios_hold_at_the_boundary_and_no_odd_number_lets_a_guest_in() {
    let over = Err(Misfit::Cell(Lack::CpuOvercommit));
    for (used, ratio, expected) in [
        (10, 1.5, Ok(())),
        (11, 1.5, over),
        (6, 1.1, Ok(())),
        (7, 1.1, over),
        (0, f64::NAN, over),
        (0, -1.0, over),
        (u64::MAX, 16.0, over),
    ] {
        let host = host([HostCell { shared_cpus_used: used, ..host_cell(0) }]);
        let verdict = fits(&host, &guest([shared(2, 1024)]), Some(&limits(ratio, 1.0)), None, false);
        assert_eq!(verdict, expected, "{used} used at {ratio}");
    }
    let giant = guest([shared(1, 1 << 54)]);
    assert_eq!(plain_fit(&host([host_cell(0)]), &giant), Err(Misfit::Cell(Lack::Memory)));
}

#[test]
fn guests_are_spread_or_packed_and_kept_from_devices_that_they_do_not_want() {
    let (host, guest) = (host([with_pins(0, 0..2), host_cell(1), with_pins(2, 0..4)]), guest([dedicated(2)]));
    assert_eq!(ids(fit(&host, &guest, None, None, false)), Ok(vec![1]));
    assert_eq!(ids(fit(&host, &guest, None, None, true)), Ok(vec![2]));
    let idle = PciAsk { pools: &[pool(Some(1), 1, &[])], requests: &[], mappings: None };
    assert_eq!(ids(fit(&host, &guest, None, Some(idle), false)), Ok(vec![0]));
}

#[test]
fn a_host_is_refused_where_the_compute_would_overlook_the_room_on_it() {
    // Cell 0 has huge pages but no CPUs. Having tried it, Nova no longer considers small pages on cell 1.
    let first =
        HostCell { pages: vec![pages(4, 2048), pages(2048, 2048)], shared_cpus: CpuSet::default(), ..host_cell(0) };
    let guest = |size| guest([GuestCell { page_size: Some(size), ..shared(1, 1024) }]);
    let host = host([first, host_cell(1)]);
    assert_eq!(ids(plain_fit(&host, &guest(PageSize::Any))), Err(Misfit::MissedByCompute));
    assert_eq!(ids(plain_fit(&host, &guest(PageSize::Small))), Ok(vec![1]));
}

#[test]
fn eight_cells_on_sixteen_get_the_right_answer() {
    let guest = guest(vec![dedicated(2); 8]);
    let seven_free = host((0..16).map(|id| with_pins(id, 0..if id < 7 { 0 } else { 7 })));
    assert_eq!(plain_fit(&seven_free, &guest), Err(Misfit::Cell(Lack::DedicatedCpus)));

    let host = host((0..16).map(|id| HostCell { networks: networks([id]), ..host_cell(id) }));
    let pools: Vec<_> = (0..4).map(|id| pool(Some(id), 1, &[])).collect();
    for (devices, first_network, expected) in [
        (4, 12, Ok(vec![0, 1, 2, 3, 12, 13, 14, 15])),
        (4, 11, Err(Misfit::PciAndNetworkAffinity)),
        (5, 16, Err(Misfit::PciAffinity)),
        (1, 7, Err(Misfit::PciAndNetworkAffinity)),
    ] {
        let ask = PciAsk { pools: &pools, requests: &[alias(devices, Required, &[])], mappings: None };
        assert_eq!(ids(fit(&host, &guest, Some(&on_networks(first_network..16)), Some(ask), false)), expected);
    }
    assert_eq!(fits(&host, &guest, Some(&on_networks(7..16)), None, false), Err(Misfit::NetworkAffinity));
}

#[test]
fn sizes_beyond_the_limits_are_refused() {
    let cells = |count| host((0..count).map(host_cell));
    let guest = |count| guest(vec![dedicated(1); count]);
    assert_eq!(ids(plain_fit(&cells(64), &guest(64))), Ok((0..64).collect()));
    assert_eq!(plain_fit(&cells(65), &guest(1)), Err(Misfit::TooManyCells { present: 65 }));
    assert_eq!(plain_fit(&cells(1), &guest(2)), Err(Misfit::TooFewCells { wanted: 2, present: 1 }));
    assert_eq!(plain_fit(&cells(1), &guest(0)), Err(Misfit::NoCells));

    // On any eight of the cells the first request takes the devices that the second needs, and no count shows it.
    let kinds = ["a", "b"].into_iter();
    let pools: Vec<_> = kinds.flat_map(|kind| (0..32).map(move |id| pool(Some(id), 1, &[("kind", kind)]))).collect();
    let requests = [alias(8, Required, &[]), alias(1, Required, &[("kind", "a")])];
    let ask = Some(PciAsk { pools: &pools, requests: &requests, mappings: None });
    assert_eq!(fits(&cells(16), &guest(8), None, ask, false), Err(Misfit::PciAffinity));
    assert_eq!(fits(&cells(32), &guest(8), None, ask, false), Err(Misfit::SearchTooLong));
}
