//! Plain data.

pub mod cpu_set;
pub mod numa;
pub mod pci;
