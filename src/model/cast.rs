//! The fanout casts by which computes and the API announce changes.

use uuid::Uuid;

use super::{Aggregate, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cast {
    UpdateInstances {
        host: Name,
        instances: Vec<CastInstance>,
    },
    DeleteInstance {
        host: Name,
        instance: Uuid,
    },
    /// All the instances of a host.
    SyncInstances {
        host: Name,
        instances: Vec<Uuid>,
    },
    /// Each aggregate with all its hosts.
    UpdateAggregates(Vec<(Aggregate, Vec<Name>)>),
    DeleteAggregate(Aggregate),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CastInstance {
    pub uuid: Uuid,
    pub node: Option<Name>,
    pub vcpus: i64,
    pub memory_mb: i64,
    /// Root and ephemeral disks together.
    pub disk_gb: i64,
}
