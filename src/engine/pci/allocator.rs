//! An instance's requests matched against one host's pools once, so that trying a set of NUMA cells compares no text.

use std::ops::Range;

use smallvec::SmallVec;
use uuid::Uuid;

use super::{PciAsk, Shortage, matching};
use crate::engine::cell_set::{CellSet, Quota, cells_where};
use crate::model::cpu_set::ones;
use crate::model::numa::HostCell;
use crate::model::pci::{PciNumaPolicy, PciPool};

/// What is left in each pool. Nova drops a pool that it has emptied: `None`.
type FreeCounts = SmallVec<[Option<u32>; 32]>;

pub struct DeviceAllocator<'a> {
    pools: &'a [PciPool],
    free: FreeCounts,
    wants: SmallVec<[DeviceRequest; 4]>,
    matching_pools: SmallVec<[MatchingPool; 16]>,
    /// Each pool that has a provider, sorted by it. Filled only where Placement has allotted devices.
    by_provider: SmallVec<[(Uuid, usize); 8]>,
}

/// One request.
struct DeviceRequest {
    count: u32,
    policy: PciNumaPolicy,
    allotted_by_placement: bool,
    matching_pools: Range<usize>,
}

/// A pool that has the tags that a request asks for.
struct MatchingPool {
    pool: usize,
    /// Whether the request may use it. Nova decides how far to look from all matching pools, usable or not.
    usable: bool,
    /// How many devices Placement has allotted from this pool.
    allotted: u32,
    /// The pool's own cell, and the cells on that cell's socket.
    cell: CellSet,
    socket: CellSet,
    has_no_cell: bool,
}

/// How far from the guest's cells a request looks.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Cells,
    Sockets,
    CellsOrUnknown,
    Far,
    /// `CellsOrUnknown`, then `Far`.
    NearestFirst,
    Anywhere,
}

impl MatchingPool {
    fn is_near(&self, occupied: CellSet) -> bool {
        self.cell & occupied != 0 || self.has_no_cell
    }

    fn is_within(&self, reach: Reach, occupied: CellSet) -> bool {
        match reach {
            Reach::Cells => self.cell & occupied != 0,
            Reach::Sockets => self.socket & occupied != 0,
            Reach::CellsOrUnknown => self.is_near(occupied),
            Reach::Far => !self.is_near(occupied),
            Reach::NearestFirst | Reach::Anywhere => true,
        }
    }

    /// The cells from which the policy lets a guest reach this pool; `None` if it may from anywhere.
    fn access(&self, policy: PciNumaPolicy) -> Option<CellSet> {
        match policy {
            PciNumaPolicy::Preferred => None,
            PciNumaPolicy::Legacy if self.has_no_cell => None,
            PciNumaPolicy::Legacy | PciNumaPolicy::Required => Some(self.cell),
            PciNumaPolicy::Socket => Some(self.cell | self.socket),
        }
    }
}

impl<'a> DeviceAllocator<'a> {
    /// Sets of cells given to and by the allocator are positions in `cells`.
    pub fn new(ask: PciAsk<'a>, cells: &[&HostCell]) -> Self {
        let (wants, matching_pools, by_provider) = Default::default();
        let free = ask.pools.iter().map(|pool| Some(pool.count)).collect();
        let mut allocator = Self { pools: ask.pools, free, wants, matching_pools, by_provider };
        let sockets_known = cells.iter().all(|cell| cell.socket.is_some());
        for request in ask.requests {
            let providers = matching::providers(request, ask.mappings);
            let first = allocator.matching_pools.len();
            for (index, pool) in ask.pools.iter().enumerate().filter(|(_, pool)| matching::matches(request, pool)) {
                let provider = if providers.is_empty() { None } else { matching::provider_of(pool) };
                let allotted = providers.iter().filter(|&&one| one.is_some() && one == provider).count();
                let cell = cells_where(cells, |cell| Some(cell.id) == pool.numa_node);
                let socket = ones(cell).next().filter(|_| sockets_known).map(|home| cells[home].socket);
                allocator.matching_pools.push(MatchingPool {
                    pool: index,
                    usable: matching::may_use(request, pool) && (providers.is_empty() || allotted > 0),
                    allotted: u32::try_from(allotted).unwrap_or(u32::MAX),
                    cell,
                    socket: cells_where(cells, |cell| Some(cell.socket) == socket),
                    has_no_cell: pool.numa_node.is_none(),
                });
            }
            allocator.wants.push(DeviceRequest {
                count: request.count,
                policy: request.numa_policy,
                allotted_by_placement: !providers.is_empty(),
                matching_pools: first..allocator.matching_pools.len(),
            });
        }
        if allocator.wants.iter().any(|want| want.allotted_by_placement) {
            let owned = ask.pools.iter().enumerate();
            allocator.by_provider.extend(owned.filter_map(|(index, pool)| Some((matching::provider_of(pool)?, index))));
            allocator.by_provider.sort_unstable();
        }
        allocator
    }

    /// Serves the requests in order for a guest on the `occupied` cells, and returns what is left.
    pub fn draw(&self, occupied: Option<CellSet>) -> Result<FreeCounts, Shortage> {
        let mut free = FreeCounts::from_slice(&self.free);
        for (index, want) in self.wants.iter().enumerate() {
            self.serve(index, want, occupied, &mut free)?;
        }
        Ok(free)
    }

    fn serve(
        &self,
        index: usize,
        want: &DeviceRequest,
        occupied: Option<CellSet>,
        free: &mut [Option<u32>],
    ) -> Result<(), Shortage> {
        let matching_pools = &self.matching_pools[want.matching_pools.clone()];
        let reach = occupied.map_or(Reach::Anywhere, |occupied| reach(want, matching_pools, occupied, free));
        let occupied = occupied.unwrap_or(0);
        let is_split = want.allotted_by_placement && self.has_split_provider(free);

        // `None` until a pool is found, which even a request for no devices needs.
        let mut found: Option<u64> = None;
        let rounds = if reach == Reach::NearestFirst { &[Reach::CellsOrUnknown, Reach::Far][..] } else { &[reach] };
        for &reach in rounds {
            for matching in
                matching_pools.iter().filter(|matching| matching.usable && matching.is_within(reach, occupied))
            {
                let Some(left) = free[matching.pool].filter(|&left| left >= matching.allotted) else { continue };
                let before = found.unwrap_or(0);
                let missing = u64::from(want.count).saturating_sub(before) as u32;
                let taken = if want.allotted_by_placement { matching.allotted } else { missing.min(left) };
                free[matching.pool] = Some(left - taken).filter(|&left| left > 0);
                found = Some(before + u64::from(left));
                if taken == missing && !want.allotted_by_placement {
                    return Ok(());
                }
            }
        }
        if found.is_none_or(|found| found < u64::from(want.count)) {
            return Err(Shortage::Devices { request: index, wanted: want.count, free: found.unwrap_or(0) });
        }
        if is_split { Err(Shortage::SplitProvider) } else { Ok(()) }
    }

    fn has_split_provider(&self, free: &[Option<u32>]) -> bool {
        let live = || self.by_provider.iter().filter(|&&(_, pool)| free[pool].is_some()).map(|(provider, _)| provider);
        live().zip(live().skip(1)).any(|(one, next)| one == next)
    }

    /// The cells whose being occupied or not can change what [`Self::draw`] does.
    pub fn deciding_cells(&self) -> CellSet {
        let of_want = |want: &DeviceRequest| {
            let matching_pools = self.matching_pools[want.matching_pools.clone()].iter();
            matching_pools.fold(0, |cells, matching| cells | matching.cell | matching.access(want.policy).unwrap_or(0))
        };
        self.wants.iter().fold(0, |cells, want| cells | of_want(want))
    }

    /// Conditions that any cells on which [`Self::draw`] succeeds must meet: one for each request, and one for each
    /// family of requests that compete for the same pools.
    pub fn quotas(&self) -> impl Iterator<Item = Quota> {
        let rivals_of = |want: &DeviceRequest| -> SmallVec<[&DeviceRequest; 4]> {
            let pools = |want: &DeviceRequest| {
                self.matching_pools[want.matching_pools.clone()].iter().map(|matching| matching.pool)
            };
            // What Placement allots need not add up to the request's count, so it is left out of the sums.
            let rivals = self.wants.iter().filter(|other| !other.allotted_by_placement);
            rivals.filter(|other| pools(other).any(|pool| pools(want).any(|ours| ours == pool))).collect()
        };
        let families = self.wants.iter().map(rivals_of).filter(|rivals| rivals.len() > 1);
        self.wants.iter().map(|want| self.quota(&[want])).chain(families.map(|rivals| self.quota(&rivals)))
    }

    fn quota(&self, wants: &[&DeviceRequest]) -> Quota {
        // Per pool, the cells from which at least one of the requests can reach it; `None` for anywhere.
        let mut accesses: SmallVec<[Option<CellSet>; 32]> = smallvec::smallvec![Some(0); self.pools.len()];
        for want in wants {
            for matching in self.matching_pools[want.matching_pools.clone()].iter().filter(|matching| matching.usable) {
                accesses[matching.pool] =
                    accesses[matching.pool].zip(matching.access(want.policy)).map(|(old, new)| old | new);
            }
        }
        let mut quota = Quota::of(wants.iter().map(|want| u64::from(want.count)).sum());
        for (pool, access) in self.pools.iter().zip(accesses) {
            quota.supply(access, u64::from(pool.count));
        }
        quota
    }
}

fn reach(want: &DeviceRequest, matching_pools: &[MatchingPool], occupied: CellSet, free: &[Option<u32>]) -> Reach {
    let is_enough = |reach| {
        let within = matching_pools.iter().filter(|matching| matching.is_within(reach, occupied));
        within.filter_map(|matching| free[matching.pool]).map(u64::from).sum::<u64>() >= u64::from(want.count)
    };
    match want.policy {
        PciNumaPolicy::Required => Reach::Cells,
        _ if is_enough(Reach::Cells) => Reach::Cells,
        PciNumaPolicy::Socket => Reach::Sockets,
        PciNumaPolicy::Preferred if !is_enough(Reach::CellsOrUnknown) => Reach::NearestFirst,
        PciNumaPolicy::Legacy | PciNumaPolicy::Preferred => Reach::CellsOrUnknown,
    }
}
