//! Message formats, to and from the model.

pub mod numa;
pub mod object;
pub mod pci;
