//! Keeps a request to the hosts that can reach a segment of each of its routed networks.

use super::{Constraints, Inputs};
use crate::model::Fault;

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if let Some(fault) = &inputs.network.fault {
        return Err(fault.clone());
    }
    if inputs.policy.query_placement_for_routed_network_aggregates {
        let routed = inputs.network.segment_aggregates.iter().filter(|segments| !segments.is_empty());
        constraints.member_of.extend(routed.cloned());
    }
    Ok(())
}
