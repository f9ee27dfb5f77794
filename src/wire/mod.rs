//! Message formats, to and from the model.

pub mod object;
