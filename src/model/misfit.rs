//! Why a guest's NUMA topology does not fit a host's.

use std::fmt;

use super::numa::MAX_CELLS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Misfit {
    NoCells,
    TooManyCells {
        present: usize,
    },
    TooFewCells {
        wanted: usize,
        present: usize,
    },
    /// Too few host cells have room. This is what the most preferred of the others lacks.
    Cell(Lack),
    PciAffinity,
    NetworkAffinity,
    /// Devices can be reached, and so can networks, but not from the same cells.
    PciAndNetworkAffinity,
    /// There is a way to fit the guest, but nova-compute would not find it.
    MissedByCompute,
    SearchTooLong,
}

/// What a host cell lacks for a guest cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lack {
    Pages,
    Memory,
    DedicatedCpus,
    /// Enough CPUs are free, but not on cores that suit the guest's thread policy.
    Cores,
    SharedCpus,
    CpuOvercommit,
    MemoryOvercommit,
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::TooManyCells { present } => {
                return write!(formatter, "the host has {present} NUMA cells, and at most {MAX_CELLS} are supported");
            }
            Self::TooFewCells { wanted, present } => {
                return write!(formatter, "the guest needs {wanted} NUMA cells, and the host has {present}");
            }
            Self::NoCells => "the guest's NUMA topology has no cells",
            Self::Cell(Lack::Pages) => "too few NUMA cells have enough free pages of the requested size",
            Self::Cell(Lack::Memory) => "too few NUMA cells have enough memory",
            Self::Cell(Lack::DedicatedCpus) => "too few NUMA cells have enough free dedicated CPUs",
            Self::Cell(Lack::Cores) => "too few NUMA cells have free cores that suit the thread policy",
            Self::Cell(Lack::SharedCpus) => "too few NUMA cells have enough shared CPUs",
            Self::Cell(Lack::CpuOvercommit) => "too few NUMA cells would stay within the CPU allocation ratio",
            Self::Cell(Lack::MemoryOvercommit) => "too few NUMA cells would stay within the RAM allocation ratio",
            Self::PciAffinity => "the requested PCI devices are not free near NUMA cells that have room",
            Self::NetworkAffinity => "the guest's networks are not attached to NUMA cells that have room",
            Self::PciAndNetworkAffinity => "no NUMA cells with room are near both the PCI devices and the networks",
            Self::MissedByCompute => "NUMA cells have room, but nova-compute's own search would miss them",
            Self::SearchTooLong => "too many combinations of NUMA cells would have to be tried",
        })
    }
}
