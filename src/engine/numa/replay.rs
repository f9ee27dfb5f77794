//! Predicts nova-compute's choice of cells in the cases where side effects in Nova's search change its result.
//!
//! `numa_fit_instance_to_host` changes the guest's cells as it tries them. A request for "large" or "any" pages keeps
//! the size that the first cell tried had to offer; and results are remembered under the guest cell's id, which each
//! success overwrites with the host cell's, so one guest cell can inherit another's. It may thus pass over cells that
//! have room. The compute claims with that same function, so a host on which it finds nothing would fail the build.
//! For the guests that can be affected, and only once they are known to fit, its steps are retraced here.

use smallvec::SmallVec;

use super::affinity::Affinity;
use super::cell::Pairs;
use super::{Seat, Seats};
use crate::engine::cell_set::CellSet;
use crate::model::cpu_set::ones;
use crate::model::numa::{CpuPolicy, MAX_CELLS, PageSize};
use crate::model::{Lack, Misfit};

/// Covers every permutation on a host of up to six cells, and of a guest of up to four cells on eight.
const MAX_PERMUTATIONS: usize = 2_000;

/// `None` leaves the decision to the matching: the side effects cannot matter, the loop is too long to follow, or it
/// would put a guest cell where there is no room for it.
pub(super) fn verdict_of_compute(
    pairs: &Pairs<'_>,
    options: &[CellSet],
    affinity: &Affinity<'_>,
) -> Option<Result<Seats, Misfit>> {
    let cells = &pairs.guest.cells;
    let cells_differ = options.iter().any(|&hosts| hosts != options[0]);
    let pages_vary = cells.iter().any(|cell| !matches!(cell.page_size, None | Some(PageSize::Kb(_))));
    if !cells_differ && !pages_vary {
        return None;
    }

    let mut nova = NovaLoop::new(pairs, options);
    let mut order: SmallVec<[usize; 16]> = (0..cells.len()).collect();
    for _ in 0..MAX_PERMUTATIONS {
        nova.changed = false;
        let failed = order.iter().enumerate().position(|(guest, &host)| !nova.try_pair(guest, host));
        if failed.is_none() && affinity.check(order.iter().fold(0, |set, host| set | 1 << host)).is_ok() {
            let seats: Seats = order.iter().zip(&nova.pages).map(|(&host, &pages)| Seat { host, pages }).collect();
            let has_room = seats.iter().enumerate().all(|(guest, &seat)| pairs.check(guest, seat).is_ok());
            return has_room.then_some(Ok(seats));
        }
        // A failure that changed nothing would repeat in every permutation that starts the same way.
        let position = failed.filter(|_| !nova.changed).unwrap_or(order.len() - 1);
        if !advance(&mut order, position, pairs.hosts.len()) {
            return Some(Err(Misfit::MissedByCompute));
        }
    }
    None
}

/// Moves to the next permutation that differs at or before `position`.
fn advance(order: &mut [usize], position: usize, hosts: usize) -> bool {
    let all = CellSet::MAX >> (MAX_CELLS - hosts);
    for position in (0..=position).rev() {
        let unused = order[..position].iter().fold(all, |set, host| set & !(1 << host));
        if let Some(next) = ones(unused).find(|&host| host > order[position]) {
            let rest = std::iter::once(next).chain(ones(unused & !(1 << next)));
            order[position..].iter_mut().zip(rest).for_each(|(slot, host)| *slot = host);
            return true;
        }
    }
    false
}

/// The state that Nova's loop carries from one permutation to the next.
struct NovaLoop<'a> {
    pairs: &'a Pairs<'a>,
    options: &'a [CellSet],
    /// Each guest cell's current id, as an index into `memory`.
    ids: SmallVec<[usize; 16]>,
    pages: SmallVec<[Option<PageSize>; 16]>,
    /// For each id, the host cells remembered as fitting and as not fitting. The ids of the host's cells come first.
    memory: SmallVec<[(CellSet, CellSet); 32]>,
    changed: bool,
}

impl<'a> NovaLoop<'a> {
    fn new(pairs: &'a Pairs<'a>, options: &'a [CellSet]) -> Self {
        let cells = &pairs.guest.cells;
        let known = || pairs.hosts.iter().map(|host| Some(host.id)).chain(cells.iter().map(|cell| cell.id));
        Self {
            pairs,
            options,
            ids: cells.iter().map(|cell| known().take_while(|&id| id != cell.id).count()).collect(),
            pages: cells.iter().map(|cell| cell.page_size).collect(),
            memory: known().map(|_| (0, 0)).collect(),
            changed: false,
        }
    }

    fn try_pair(&mut self, guest: usize, host: usize) -> bool {
        let (id, bit) = (self.ids[guest], 1 << host);
        let (fitting, unfitting) = self.memory[id];
        if unfitting & bit != 0 {
            return false;
        }
        if fitting & bit != 0 {
            self.changed |= id != host;
            self.ids[guest] = host;
            return true;
        }

        self.changed = true;
        let seat = Seat { host, pages: self.pages[guest] };
        let cell = &self.pairs.guest.cells[guest];
        let known_to_fit = seat.pages == cell.page_size && self.options[guest] & bit != 0;
        let outcome = if known_to_fit { Ok(()) } else { self.pairs.check(guest, seat) };
        self.pages[guest] = self.pairs.page_size(guest, seat).unwrap_or(seat.pages);
        // Pinning sets the id too, and a mixed cell meets the allocation ratios only after that.
        let pinned = cell.cpu_policy == Some(CpuPolicy::Mixed)
            && matches!(outcome, Err(Lack::CpuOvercommit | Lack::MemoryOvercommit));
        if outcome.is_ok() || pinned {
            self.ids[guest] = host;
        }
        self.memory[id] = if outcome.is_ok() { (fitting | bit, unfitting) } else { (fitting, unfitting | bit) };
        outcome.is_ok()
    }
}
