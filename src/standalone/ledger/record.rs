//! The ledger's records. Their field names are its format.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use smallvec::SmallVec;
use uuid::Uuid;

use super::amounts::{Amounts, ByProvider, merged};
use crate::catalog::StoredRequest;
use crate::model::numa::GuestNuma;
use crate::model::pci::PciPool;
use crate::model::{Arrival, Flavor, InstanceState, Labels, MigrationKind, Name, Request, Timestamp};

pub type Allocations = SmallVec<[LedgerAllocation; 1]>;

/// All that the ledger knows of one instance.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// At most one on any node. An instance that is being moved has two, of which the last is the destination.
    #[serde(rename = "stays")]
    pub allocations: Allocations,
    /// The allocations as they were before the last claim, for undoing or reverting it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<LedgerAllocation>,
    /// An [`About`]. Every worker reads every record, and few need this part, so it is parsed only on demand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub about: Option<Box<RawValue>>,
}

/// An instance on a node. One that is known only from a cast takes no resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LedgerAllocation {
    pub host: Name,
    pub node: Uuid,
    /// False if it is known only from a cast.
    pub claimed: bool,
    #[serde(rename = "allocations")]
    pub amounts: Amounts,
    pub vcpus: i64,
    pub memory_mb: i64,
    pub disk_gb: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_group: Option<Uuid>,
    /// As it was fitted, so that every worker sees the same CPUs pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numa: Option<GuestNuma>,
    /// How many devices it has of each pool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<PciPool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_properties: Vec<(Name, Name)>,
}

/// What no decision reads. Records from before this part existed lack it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    pub project: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// `None` if the instance was first placed before times were kept.
    pub created: Option<Timestamp>,
    pub updated: Timestamp,
    /// `None` if it was too large to keep.
    pub request: Option<StoredRequest>,
    /// The request that goes with [`Record::before`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_request: Option<StoredRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_identity: Option<Identity>,
    /// Set from a `move` or `resize` until it is confirmed or reverted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<MigrationKind>,
    /// During a resize in place, the new size alone. The record's allocation then covers both sizes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resized: Option<LedgerAllocation>,
}

/// What a second request for an instance can change, beside the request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    project: Name,
    name: Option<Name>,
    labels: Labels,
}

impl About {
    pub fn identity(&self) -> Identity {
        Identity { project: self.project.clone(), name: self.name.clone(), labels: self.labels.clone() }
    }

    /// The request for this one instance.
    pub fn into_request(self, instance: Uuid) -> Option<Request> {
        let mut request = self.request?.into_request(&self.project);
        (request.extras.name, request.extras.labels) = (self.name, self.labels);
        Some(request.for_instances(vec![instance]))
    }

    pub fn stored(&self) -> Option<Box<RawValue>> {
        to_raw_value(self).ok()
    }
}

impl Record {
    pub fn about(&self) -> Option<About> {
        serde_json::from_str(self.about.as_ref()?.get()).ok()
    }

    pub fn claims(&self) -> impl DoubleEndedIterator<Item = &LedgerAllocation> {
        self.allocations.iter().filter(|allocation| allocation.claimed)
    }

    /// An instance that is simply asked for again gets a second host too, and so is moving.
    pub fn state(&self, about: Option<&About>) -> InstanceState {
        match (about.and_then(|about| about.migration), self.claims().count()) {
            (_, 0) => InstanceState::Announced,
            (Some(MigrationKind::Resize), _) => InstanceState::Resizing,
            (_, 1) => InstanceState::Placed,
            _ => InstanceState::Moving,
        }
    }

    pub fn is_migrating(&self) -> bool {
        matches!(self.state(self.about().as_ref()), InstanceState::Moving | InstanceState::Resizing)
    }

    /// With only the destination left.
    pub fn confirmed(&self, now: Timestamp) -> Self {
        let about = self.about();
        let kept = about.as_ref().and_then(|about| about.resized.as_ref()).or(self.claims().next_back());
        let announced = self.allocations.iter().filter(|allocation| !allocation.claimed);
        Self::settled(announced.chain(kept).cloned().collect(), about, now)
    }

    /// As it was before its last claim.
    pub fn reverted(&self, now: Timestamp) -> Self {
        let about = self.about().map(|about| {
            let Identity { project, name, labels } =
                about.previous_identity.clone().unwrap_or_else(|| about.identity());
            About { project, name, labels, request: about.previous_request.clone(), ..about }
        });
        // An undo empties `before`, and may leave an earlier move still open.
        let all_but_the_last = self.allocations.split_last().map_or(&[][..], |(_, others)| others);
        Self::settled(if self.before.is_empty() { all_but_the_last } else { &self.before }.into(), about, now)
    }

    /// Without the allocations that `ends` picks out. Losing one end of a move settles it at the other.
    pub fn without(&self, ends: impl Fn(&LedgerAllocation) -> bool, now: Timestamp) -> Self {
        let mut record = match self.claims().collect::<Vec<_>>()[..] {
            [source, destination] if ends(source) && !ends(destination) => self.confirmed(now),
            [source, destination] if ends(destination) && !ends(source) => self.reverted(now),
            _ => self.clone(),
        };
        record.allocations.retain(|allocation| !ends(allocation));
        record.before.retain(|allocation| !ends(allocation));
        record
    }

    fn settled(allocations: Allocations, about: Option<About>, updated: Timestamp) -> Self {
        let about = about.map(|about| About {
            updated,
            previous_request: None,
            previous_identity: None,
            migration: None,
            resized: None,
            ..about
        });
        Self { allocations, before: Vec::new(), about: about.and_then(|about| about.stored()) }
    }
}

impl LedgerAllocation {
    /// Whether it has NUMA cells, devices or image properties, which do not simply add up.
    pub fn is_particular(&self) -> bool {
        self.numa.is_some() || !self.devices.is_empty() || !self.image_properties.is_empty()
    }

    pub fn as_arrival(&self, instance: Uuid) -> Option<Arrival> {
        let Self { node, vcpus, memory_mb, disk_gb, .. } = *self;
        let amounts = self.amounts.usual_of(node).filter(|_| !self.is_particular())?;
        Some(Arrival { instance, node, vcpus, memory_mb, disk_gb, amounts })
    }

    /// Stands in for the request of an instance that has none on record.
    pub fn sizes(&self) -> Request {
        let Self { vcpus, memory_mb, disk_gb: root_gb, .. } = *self;
        Request { flavor: Flavor { vcpus, memory_mb, root_gb, ..Flavor::default() }, ..Request::default() }
    }

    /// Room for either of two sizes on one node. NUMA cells count both, which is safe and lasts only for a resize.
    pub fn covering(&self, other: &Self) -> Self {
        let mut both = self.clone();
        both.amounts = Amounts::from(&merged(self.amounts.iter().chain(other.amounts.iter()), i64::max));
        both.vcpus = both.vcpus.max(other.vcpus);
        both.memory_mb = both.memory_mb.max(other.memory_mb);
        both.disk_gb = both.disk_gb.max(other.disk_gb);
        if let Some(numa) = &other.numa {
            both.numa.get_or_insert_default().cells.extend(numa.cells.iter().cloned());
        }
        for pool in &other.devices {
            match both.devices.iter_mut().find(|held| (held.numa_node, &held.tags) == (pool.numa_node, &pool.tags)) {
                Some(held) => held.count = held.count.max(pool.count),
                None => both.devices.push(pool.clone()),
            }
        }
        both
    }
}

/// What these allocations take together, by provider.
pub fn total_by_provider(allocations: &[LedgerAllocation]) -> ByProvider {
    merged(allocations.iter().flat_map(|allocation| allocation.amounts.iter()), i64::saturating_add)
}

/// What messages have said of a host, which counts before what the cloud file says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostRecord {
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<HostReport>,
    pub cordoned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Name>,
    /// Set only for a host that the cloud file would bring back.
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    /// JSON, with the keys of an entry in a cloud file's `hosts`.
    pub description: Name,
    pub at: Timestamp,
    pub expires: Option<Timestamp>,
}

impl HostRecord {
    pub fn expires(&self) -> Option<Timestamp> {
        self.report.as_ref()?.expires
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires().is_some_and(|expires| expires <= now)
    }
}

/// A running worker, so that the others can compare their cloud files with its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerRecord {
    pub name: String,
    pub cloud_file: Uuid,
    /// The same for workers that run on the same cores of one machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cores: Option<Uuid>,
    pub expires: Timestamp,
}
