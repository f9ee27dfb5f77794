//! Leaves out hosts whose compute service is disabled.

use super::{Constraints, Inputs};
use crate::model::{COMPUTE_STATUS_DISABLED, Fault};

pub fn apply(_: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    constraints.root_forbidden.insert(COMPUTE_STATUS_DISABLED.into());
    Ok(())
}
