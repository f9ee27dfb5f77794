//! Sets of a host's NUMA cells, which NUMA fitting and PCI devices both work with.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::model::numa::HostCell;

/// A set of host cells, as one bit for each position in a list of them.
pub type CellSet = u64;

pub fn cells_where(cells: &[&HostCell], test: impl Fn(&HostCell) -> bool) -> CellSet {
    cells.iter().enumerate().filter(|(_, cell)| test(cell)).fold(0, |set, (position, _)| set | 1 << position)
}

/// An amount, of devices or of attachments to a network, that must be reachable from the occupied cells. The search
/// uses it to give up early on a partial choice of cells.
pub struct Quota {
    needed: u64,
    /// Each amount is reachable from any one of its cells. Largest first.
    supplies: SmallVec<[(CellSet, u64); 4]>,
    /// Whether one cell can reach two of the supplies.
    overlapping: bool,
}

impl Quota {
    pub fn of(needed: u64) -> Self {
        Self { needed, supplies: SmallVec::new(), overlapping: false }
    }

    /// Adds an amount that is reachable from any one of `cells`, or with `None` from anywhere.
    pub fn supply(&mut self, cells: Option<CellSet>, amount: u64) {
        let Some(cells) = cells else {
            self.needed = self.needed.saturating_sub(amount);
            return;
        };
        if cells == 0 || amount == 0 {
            return;
        }
        if let Some((_, known)) = self.supplies.iter_mut().find(|(known, _)| *known == cells) {
            *known += amount;
        } else {
            self.overlapping |= self.supplies.iter().any(|(known, _)| known & cells != 0);
            self.supplies.push((cells, amount));
        }
        self.supplies.sort_unstable_by_key(|&(_, amount)| Reverse(amount));
    }

    /// A lower bound on how many cells must be added to `chosen`, and which cells of `open` would help. `None` if even
    /// all of `open` would not be enough.
    pub fn shortfall(&self, chosen: CellSet, open: CellSet) -> Option<(u32, CellSet)> {
        let (mut missing, mut helpful) = (self.needed, 0);
        for &(cells, amount) in &self.supplies {
            if cells & chosen == 0 {
                helpful |= cells & open;
            } else {
                missing = missing.saturating_sub(amount);
            }
        }
        if missing == 0 {
            return Some((0, 0));
        }
        let reachable = self.supplies.iter().filter(|(cells, _)| cells & chosen == 0 && cells & open != 0);
        for (more, &(_, amount)) in (1..).zip(reachable) {
            missing = missing.saturating_sub(amount);
            if missing == 0 {
                return Some((if self.overlapping { 1 } else { more }, helpful));
            }
        }
        None
    }
}
