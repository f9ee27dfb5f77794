//! What a filter or weigher is prepared from.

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
}
