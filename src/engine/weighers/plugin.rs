//! A plugin as a weigher.

use super::{Measured, Weigher, Weighing};
use crate::engine::plugins::Plugin;
use crate::model::{Fault, Name};

impl Weigher for Plugin {
    fn name(&self) -> &Name {
        &self.name
    }

    /// The class applies its own.
    fn multiplier(&self) -> f64 {
        1.0
    }

    fn measure(&self, _: &Weighing<'_>, _: &mut Vec<f64>) -> Measured {
        Err(Fault::Internal(format!("{} cannot be run here", self.name)))
    }

    fn as_plugin(&self) -> Option<&Plugin> {
        Some(self)
    }
}
