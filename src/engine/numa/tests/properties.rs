//! Seeded random hosts and guests.

use fastrand::Rng;

use super::*;
use crate::engine::pci;
use crate::model::pci::{PciNumaPolicy, PciPool, PciRequest};

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn random_host(rng: &mut Rng, cells: u32) -> (HostNuma, Vec<PciPool>) {
    let host = host((0..cells).map(|id| HostCell {
        pages: vec![pages(4, 2048), pages(2048, 2048)],
        networks: networks((0..3).filter(|_| rng.u8(..4) == 0)),
        ..host_cell(id)
    }));
    let random_pool = |_| {
        let node = Some(rng.u32(..=cells)).filter(|&node| node < cells);
        pool(node, rng.u32(..3), &[("kind", pick(rng, &["a", "b"])), ("dev_type", pick(rng, &["x", "x", "type-PF"]))])
    };
    (host, (0..10).map(random_pool).collect())
}

fn random_requests(rng: &mut Rng) -> Vec<PciRequest> {
    use PciNumaPolicy::{Legacy, Preferred, Socket};
    let specs: [&[_]; 3] = [&[], &[("kind", "a")], &[("kind", "b")]];
    (0..rng.u8(..3))
        .map(|_| alias(rng.u32(1..3), pick(rng, &[Required, Legacy, Preferred, Socket]), pick(rng, &specs)))
        .collect()
}

#[test]
fn filling_a_host_pins_no_cpu_twice_and_overdraws_no_pool() {
    let mut placed = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (mut host, mut pools) = random_host(rng, 4);
        let devices = |pools: &[PciPool]| pools.iter().map(|pool| pool.count).sum::<u32>();
        let (mut pinned, mut free_devices) = (CpuSet::default(), devices(&pools));
        for _ in 0..12 {
            let thread_policy = Some(pick(rng, &[ThreadPolicy::Prefer, ThreadPolicy::Isolate, ThreadPolicy::Require]));
            let page_size = pick(rng, &[None, Some(PageSize::Any), Some(PageSize::Large)]);
            let cells = (0..rng.u8(1..3)).map(|_| GuestCell { thread_policy, page_size, ..dedicated(rng.u16(1..4)) });
            let mut guest = guest(cells);
            guest.emulator_policy = rng.bool().then_some(EmulatorPolicy::Isolate);
            let requests = random_requests(rng);
            let (ask, pack) = (Some(PciAsk { pools: &pools, requests: &requests, mappings: None }), rng.bool());

            let fitted = fit(&host, &guest, None, ask, pack);
            assert_eq!(fits(&host, &guest, None, ask, pack).err(), fitted.clone().err(), "seed {seed}");
            let Ok(fitted) = fitted else { continue };
            placed += 1;
            for (index, cell) in fitted.cells.iter().enumerate() {
                assert_eq!(cell.pinning.len(), cell.dedicated_cpus.len(), "seed {seed}");
                assert_eq!(cell.reserved_cpus.len(), usize::from(index == 0 && guest.emulator_policy.is_some()));
                for cpu in cell.pinning.values().copied().chain(cell.reserved_cpus.iter()) {
                    assert!(!pinned.contains(cpu) && Some(u32::from(cpu / 8)) == cell.id, "seed {seed}, CPU {cpu}");
                    pinned.insert(cpu);
                }
            }
            consume(&mut host, &fitted);
            assert!(host.cells.iter().flat_map(|cell| &cell.pages).all(|pool| pool.used <= pool.total), "seed {seed}");
            assert_eq!(pci::consume(&mut pools, &requests, None, Some((&host, &fitted))), Ok(()), "seed {seed}");
            free_devices -= requests.iter().map(|request| request.count).sum::<u32>();
            assert_eq!(devices(&pools), free_devices, "seed {seed}");
        }
    }
    assert!(placed > 600, "only {placed} guests were placed");
}

/// The first permutation that works, by trying them all.
fn first_by_brute_force(options: &[CellSet], affinity: &Affinity<'_>, chosen: CellSet) -> Option<Vec<u8>> {
    let Some((hosts, rest)) = options.split_first() else { return affinity.check(chosen).ok().map(|()| Vec::new()) };
    crate::model::cpu_set::ones(hosts & !chosen).find_map(|host| {
        first_by_brute_force(rest, affinity, chosen | 1 << host).map(|tail| [vec![host as u8], tail].concat())
    })
}

#[test]
fn the_search_finds_what_walking_the_permutations_finds() {
    let mut found = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (host, pools) = random_host(rng, 8);
        let (cells, requests) = (host.cells.iter().collect::<Vec<_>>(), random_requests(rng));
        let ask = PciAsk { pools: &pools, requests: &requests, mappings: None };
        let affinity = Affinity::new(&cells, Some(ask), Some(&networks(0..rng.u32(..4))));
        let options: Vec<CellSet> = (0..rng.u8(1..6)).map(|_| rng.u64(..256)).collect();

        let mut search = CellSearch::new(&options, &affinity);
        let first = search.any().ok().map(|some| search.first(some).to_vec());
        assert_eq!(first, first_by_brute_force(&options, &affinity, 0), "seed {seed}");
        found += usize::from(first.is_some());
    }
    assert!((300..1200).contains(&found), "{found} searches succeeded");
}
