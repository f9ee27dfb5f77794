//! Keeps to the providers that Nova owns, since other services may offer the same resource classes.

use foldhash::HashSet;

use super::{Constraints, Inputs};
use crate::fleet::Fleet;
use crate::model::Fault;

const TRAIT: &str = "OWNER_NOVA";

/// The service version from which computes report the trait.
const FIRST_COMPUTE_WITH_TRAIT: u32 = 73;

/// The service version that queries count on every compute to have. A single older one would change them.
pub fn assumed_compute_version(fleet: &Fleet) -> Option<u32> {
    (fleet.versions().oldest_compute >= FIRST_COMPUTE_WITH_TRAIT).then_some(FIRST_COMPUTE_WITH_TRAIT)
}

pub fn apply(inputs: &Inputs, constraints: &mut Constraints) -> Result<(), Fault> {
    if assumed_compute_version(inputs.fleet).is_none() || constraints.root_required.contains(TRAIT) {
        return Ok(());
    }
    constraints.require(TRAIT);

    // The groups of a flavor's PCI alias are named after its request; those of ports belong to Neutron.
    let aliases = inputs.request.pci_requests.iter().filter(|request| request.alias_name.is_some());
    let alias_ids: HashSet<&str> = aliases.filter_map(|request| request.request_id.as_deref()).collect();
    for (position, group) in inputs.request.requested_resources.iter().enumerate() {
        let Some(suffix) = group.requester_id.as_deref() else { continue };
        if alias_ids.contains(suffix.rsplit_once('-').map_or(suffix, |(request_id, _)| request_id)) {
            constraints.group_traits.push((position, TRAIT.into()));
        }
    }
    Ok(())
}
