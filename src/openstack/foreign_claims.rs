//! Recent claims, whoever made them, that their computes do not know of yet.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::Cloud;
use super::nova::cells::CellMapping;
use super::nova::hosts::Details;
use super::placement::trees::Recent;
use super::placement::{PARALLEL_READS, ProviderAllocations};
use crate::database::{CHUNK, DbError, List, Query, Row, seconds};
use crate::model::{Allocation, Claim, Fault, Footprint, Timestamp};
use crate::wire::select::stored_request;

/// The most consumers whose age one read asks Placement for. The rest wait for the next read.
const MOST_AGE_READS: usize = 32;

/// A Placement consumer in a node's tree, which may be a claim in flight.
pub struct Consumer {
    uuid: Uuid,
    node: Uuid,
    by_provider: ProviderAllocations,
    /// Changes whenever the consumer is written again.
    stamp: i64,
    known_to_be_recent: bool,
}

/// What was found out about a consumer on a node, so that it costs a look-up only once.
#[derive(Clone)]
pub struct Cached {
    /// `None` for a claim of our own, whose stamp is not known.
    stamp: Option<i64>,
    /// `None` if it is not an instance in flight.
    footprint: Option<Arc<Footprint>>,
    written: Timestamp,
}

struct Spec {
    saved: Option<Timestamp>,
    footprint: Option<Footprint>,
}

impl Consumer {
    pub fn recent(uuid: Uuid, node: Uuid, recent: Recent) -> Self {
        Self { uuid, node, by_provider: recent.by_provider, stamp: recent.stamp, known_to_be_recent: true }
    }

    pub fn of_unknown_age(uuid: Uuid, node: Uuid, by_provider: ProviderAllocations, stamp: i64) -> Self {
        Self { uuid, node, by_provider, stamp, known_to_be_recent: false }
    }

    /// Whether its node is among these, and the node's host neither has it nor is receiving it.
    pub fn is_unknown_to(&self, details: &Details) -> bool {
        let node = details.nodes.get(&self.node).and_then(|row| row.node.as_ref());
        node.and_then(|node| details.hosts.get(&node.host)).is_some_and(|host| {
            !host.instances.contains(self.uuid) && host.instances.arriving.binary_search(&self.uuid).is_err()
        })
    }

    /// The stored request's footprint. During a resize that still has the old flavor, so the allocation's size is used.
    fn footprint(&self, stored: Option<Footprint>) -> Option<Footprint> {
        let amount = |class: &str| -> i64 {
            self.by_provider.values().filter_map(|allocation| allocation.resources.get(class)).sum()
        };
        let (vcpus, memory_mb) = (amount("VCPU") + amount("PCPU"), amount("MEMORY_MB"));
        let allocated = Footprint { vcpus, memory_mb, disk_gb: amount("DISK_GB"), ..Footprint::default() };
        match stored {
            // Bare metal takes no memory, and an isolated emulator thread takes one more CPU.
            Some(stored) if memory_mb == 0 || (memory_mb == stored.memory_mb && vcpus.abs_diff(stored.vcpus) <= 1) => {
                Some(stored)
            }
            Some(stored) => Some(Footprint { server_group: stored.server_group, ..allocated }),
            None => (vcpus > 0 || memory_mb > 0).then_some(allocated),
        }
    }
}

impl Cloud {
    /// An allocation that is older than this, and still unknown to its compute, has leaked and is not in flight.
    pub(super) fn oldest_claim_time(&self) -> Timestamp {
        let timeout = TimeDelta::from_std(self.needs.claim_timeout).ok();
        timeout.and_then(|timeout| Utc::now().checked_sub_signed(timeout)).unwrap_or_default().max(Timestamp::default())
    }

    pub(super) fn remember_claims(&self, claims: &[Claim]) {
        for claim in claims {
            let cached = Cached { stamp: None, footprint: Some(claim.footprint.clone()), written: Utc::now() };
            self.footprints.put((claim.instance, claim.node), cached);
        }
    }

    /// `cells` are those of the consumers' nodes.
    pub(super) async fn unreported(
        &self,
        consumers: Vec<Consumer>,
        cells: &[&CellMapping],
    ) -> Result<Vec<Claim>, Fault> {
        let oldest = self.oldest_claim_time();
        let cached = |consumer: &Consumer| {
            let cached = self.footprints.get(&(consumer.uuid, consumer.node));
            cached.filter(|cached| cached.stamp.is_none_or(|stamp| stamp == consumer.stamp))
        };
        let new: Vec<_> = consumers.iter().filter(|consumer| cached(consumer).is_none()).collect();
        if !new.is_empty() {
            self.look_up(&new, cells, oldest).await?;
        }
        let claim = |consumer: Consumer| {
            let footprint = cached(&consumer).filter(|cached| cached.written >= oldest)?.footprint?;
            let allocation = Allocation { by_provider: consumer.by_provider, ..Allocation::default() };
            Some(Claim { instance: consumer.uuid, node: consumer.node, allocation: allocation.into(), footprint })
        };
        Ok(consumers.into_iter().filter_map(claim).collect())
    }

    async fn look_up(&self, consumers: &[&Consumer], cells: &[&CellMapping], oldest: Timestamp) -> Result<(), Fault> {
        let mut uuids: Vec<_> = consumers.iter().map(|consumer| consumer.uuid).collect();
        let specs = self.specs(&uuids).await?;
        uuids.retain(|uuid| !specs.contains_key(uuid));
        let migrations = migrations_among(&uuids, cells).await?;
        let record = |consumer: &Consumer, written| {
            let stored = specs.get(&consumer.uuid).and_then(|spec| spec.footprint.clone());
            let footprint = consumer.footprint(stored).map(Arc::new);
            self.footprints
                .put((consumer.uuid, consumer.node), Cached { stamp: Some(consumer.stamp), footprint, written });
        };
        let mut undated = Vec::new();
        for consumer in consumers {
            match specs.get(&consumer.uuid).and_then(|spec| spec.saved) {
                // It holds what its instance had before the move, which the compute counts already.
                _ if migrations.contains(&consumer.uuid) => record(consumer, Timestamp::default()),
                _ if consumer.known_to_be_recent => record(consumer, Utc::now()),
                Some(saved) if saved >= oldest => record(consumer, saved),
                // A move or an unshelve need not save the request, but Placement dates every allocation.
                _ => undated.push(*consumer),
            }
        }
        undated.truncate(MOST_AGE_READS);
        let reads: Vec<_> = undated.iter().map(|consumer| self.placement.holding(consumer.uuid, None)).collect();
        let holdings: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        for (consumer, held) in undated.into_iter().zip(holdings) {
            record(consumer, held.written.filter(|_| !held.by_provider.is_empty()).unwrap_or_default());
        }
        Ok(())
    }

    async fn specs(&self, instances: &[Uuid]) -> Result<HashMap<Uuid, Spec>, DbError> {
        let columns = ["instance_uuid", &seconds("COALESCE(updated_at, created_at)", "saved"), "spec"];
        let mut specs = HashMap::default();
        for chunk in instances.chunks(CHUNK) {
            let from = "request_specs WHERE instance_uuid IN (?)";
            let add = |(), row: &Row| {
                let footprint = stored_request(&row.text_or_empty("spec")?).ok().as_ref().map(Footprint::from);
                let spec = Spec { saved: row.time("saved")?, footprint };
                specs.extend(row.uuid("instance_uuid")?.map(|instance| (instance, spec)));
                Ok(())
            };
            self.api.each(Query::select_in(&columns, from, &List::of(chunk)), add).await?;
        }
        Ok(specs)
    }
}

async fn migrations_among(consumers: &[Uuid], cells: &[&CellMapping]) -> Result<HashSet<Uuid>, DbError> {
    let mut migrations = HashSet::default();
    for cell in cells {
        for chunk in consumers.chunks(CHUNK) {
            let query = Query::select_in(&["uuid"], "migrations WHERE uuid IN (?)", &List::of(chunk));
            let read = cell.link.database.read(query, |row| row.uuid("uuid"));
            migrations.extend(cell.link.unless_hung(read).await?.into_iter().flatten());
        }
    }
    Ok(migrations)
}
