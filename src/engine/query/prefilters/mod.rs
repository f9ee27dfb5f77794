//! Nova's request filters, which narrow the query for candidates before it is made.

mod accelerators_filter;
mod compute_status_filter;
mod ephemeral_encryption_filter;
mod isolate_aggregates;
mod map_az_to_placement_aggregate;
mod owner_nova_filter;
mod packed_virtqueue_filter;
mod remote_managed_ports_filter;
mod require_image_type_support;
mod require_tenant_aggregate;
mod routed_networks_filter;
mod tpm_secret_security_filter;
mod transform_image_metadata;
mod virtio_sound_filter;

use std::collections::BTreeSet;

use uuid::Uuid;

pub use self::owner_nova_filter::assumed_compute_version;
use super::Inputs;
use crate::model::{Aggregate, Fault, Name, same_in_any_case};

type Prefilter = fn(&Inputs, &mut Constraints) -> Result<(), Fault>;

const ALWAYS: u32 = 0;

/// In Nova's order, each with the first release that has it: on an older cloud it would ask for a trait that no host
/// reports.
const PREFILTERS: [(Prefilter, u32); 14] = [
    (require_tenant_aggregate::apply, ALWAYS),
    (map_az_to_placement_aggregate::apply, ALWAYS),
    (require_image_type_support::apply, ALWAYS),
    (compute_status_filter::apply, ALWAYS),
    (isolate_aggregates::apply, ALWAYS),
    (transform_image_metadata::apply, ALWAYS),
    (accelerators_filter::apply, ALWAYS),
    (packed_virtqueue_filter::apply, 29),
    (routed_networks_filter::apply, ALWAYS),
    (remote_managed_ports_filter::apply, ALWAYS),
    (ephemeral_encryption_filter::apply, ALWAYS),
    (virtio_sound_filter::apply, 32),
    (tpm_secret_security_filter::apply, 33),
    (owner_nova_filter::apply, 34),
];

/// What the request and the prefilters together ask of a host.
pub struct Constraints {
    pub root_required: BTreeSet<Name>,
    pub root_forbidden: BTreeSet<Name>,
    pub member_of: Vec<Vec<Uuid>>,
    pub forbidden_aggregates: BTreeSet<Uuid>,
    /// Further required traits, by position among the request's own groups.
    pub group_traits: Vec<(usize, Name)>,
}

impl Constraints {
    fn require(&mut self, name: &str) {
        self.root_required.insert(name.into());
    }
}

pub fn run(inputs: &Inputs) -> Result<Constraints, Fault> {
    let request = inputs.request;
    let mut constraints = Constraints {
        root_required: request.root_required.clone(),
        root_forbidden: request.root_forbidden.clone(),
        member_of: request.destination.aggregates.clone(),
        forbidden_aggregates: request.destination.forbidden_aggregates.clone(),
        group_traits: Vec::new(),
    };
    for (apply, since) in PREFILTERS {
        if inputs.flavor_image.release >= since {
            apply(inputs, &mut constraints)?;
        }
    }
    Ok(constraints)
}

fn refusal(reason: &str) -> Fault {
    Fault::NoValidHost(format!("Scheduling failed: {reason}"))
}

/// The aggregates with a metadata key and value that pass.
fn aggregates_where(inputs: &Inputs, passes: impl Fn(&str, &str) -> bool) -> Vec<Uuid> {
    let has_entry = |aggregate: &&Aggregate| aggregate.metadata.iter().any(|(key, value)| passes(key, value));
    inputs.fleet.aggregates().all().iter().filter(has_entry).map(|aggregate| aggregate.uuid).collect()
}

/// Nova makes these comparisons in SQL, where neither case nor trailing spaces count.
pub fn sql_equal(left: &str, right: &str) -> bool {
    same_in_any_case(left.trim_end_matches(' '), right.trim_end_matches(' '))
}
