//! What a filter or weigher is prepared from.

use std::time::Duration;

use uuid::Uuid;

use super::GroupView;
use crate::fleet::Fleet;
use crate::model::{Request, Timestamp};

/// The placing of one instance of a request.
#[derive(Clone, Copy)]
pub struct RuleContext<'a> {
    pub fleet: &'a Fleet,
    pub request: &'a Request,
    /// The instance being placed, if it has a UUID.
    pub instance: Option<Uuid>,
    /// Where the other members of its server group are, the request's earlier instances included.
    pub group: &'a GroupView,
    pub now: Timestamp,
    pub shared: SharedOptions<'a>,
}

/// The options that rules read but do not own, because the rest of the scheduler must agree with them.
#[derive(Clone, Copy)]
pub struct SharedOptions<'a> {
    pub default_availability_zone: &'a str,
    pub service_down_time: Duration,
    pub pack_numa_cells: bool,
    pub pci_in_placement: bool,
}
