//! Message formats, to and from the model.

pub mod numa;
pub mod cast;
pub mod failure;
pub mod object;
mod placement_query;
mod read;
pub mod select;
pub mod pci;
