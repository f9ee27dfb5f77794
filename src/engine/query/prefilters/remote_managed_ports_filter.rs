//! Asks for a host that can attach ports run by a DPU, if the request has one.

use super::{Constraints, Inputs};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if inputs.network.remote_managed_port {
        constraints.require("COMPUTE_REMOTE_MANAGED_PORTS");
    }
    Ok(())
}
