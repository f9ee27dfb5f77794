//! CPUWeigher: prefers free vCPUs, with the allocation ratio applied.

use super::Weighing;
use super::scale::{Origin, Scale};
use crate::fleet::WeigherInput;
use crate::model::Fault;

pub(super) fn measure(weighing: &Weighing<'_>, figures: &mut Vec<f64>) -> Result<Option<Scale>, Fault> {
    Ok(weighing.weigher_input(figures, Origin::Zero, WeigherInput::FreeVcpus))
}
