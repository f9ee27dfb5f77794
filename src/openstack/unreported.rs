//! Recent claims, whoever made them, that their computes do not know of yet.

use std::sync::Arc;

use chrono::{TimeDelta, Utc};
use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use super::Cloud;
use super::database::{CHUNK, DbError, List, Union, seconds};
use super::nova::hosts::Details;
use super::placement::ProviderAllocations;
use super::placement::trees::Recent;
use crate::model::{Allocation, Claim, Fault, Footprint, Timestamp};
use crate::wire::select::stored_request;

const PARALLEL_READS: usize = 8;
/// The most consumers whose age one read asks Placement for. The rest wait for the next read.
const MOST_AGE_READS: usize = 32;

/// A consumer in a node's tree that may be a claim in flight.
pub struct Suspect {
    consumer: Uuid,
    node: Uuid,
    by_provider: ProviderAllocations,
    /// Differs between two writes of one consumer.
    stamp: i64,
    known_to_be_recent: bool,
}

/// What was found out about a consumer on a node, so that it costs a look-up only once.
#[derive(Clone)]
pub struct Finding {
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

impl Suspect {
    pub fn recent(consumer: Uuid, node: Uuid, recent: Recent) -> Self {
        Self { consumer, node, by_provider: recent.by_provider, stamp: recent.stamp, known_to_be_recent: true }
    }

    pub fn of_unknown_age(consumer: Uuid, node: Uuid, by_provider: ProviderAllocations, stamp: i64) -> Self {
        Self { consumer, node, by_provider, stamp, known_to_be_recent: false }
    }

    /// Whether its node is in this cell, and the node's host knows it neither as an instance nor as a migration.
    pub fn is_unknown_to(&self, details: &Details) -> bool {
        let node = details.nodes.get(&self.node).and_then(|row| row.node.as_ref());
        node.and_then(|node| details.hosts.get(&node.host)).is_some_and(|host| {
            let consumer = &self.consumer;
            !(host.instances.contains(*consumer)
                || host.instances.arriving.contains(consumer)
                || host.departures.contains(consumer))
        })
    }

    /// The stored request's footprint, unless that still has the flavor from before a resize.
    fn footprint(&self, stored: Option<Footprint>) -> Option<Footprint> {
        let amount =
            |class: &str| -> i64 { self.by_provider.values().filter_map(|share| share.resources.get(class)).sum() };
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
    /// An allocation from before this is not in flight, but leaked.
    pub(super) fn oldest_claim_time(&self) -> Timestamp {
        let timeout = TimeDelta::from_std(self.needs.claim_timeout).ok();
        timeout.and_then(|timeout| Utc::now().checked_sub_signed(timeout)).unwrap_or_default().max(Timestamp::default())
    }

    pub(super) fn remember_claims(&self, claims: &[Claim]) {
        for claim in claims {
            let finding = Finding { stamp: None, footprint: Some(claim.footprint.clone()), written: Utc::now() };
            self.footprints.put((claim.instance, claim.node), finding);
        }
    }

    pub(super) async fn unreported(&self, suspects: Vec<Suspect>) -> Result<Vec<Claim>, Fault> {
        let oldest = self.oldest_claim_time();
        let finding = |suspect: &Suspect| {
            let finding = self.footprints.get(&(suspect.consumer, suspect.node));
            finding.filter(|finding| finding.stamp.is_none_or(|stamp| stamp == suspect.stamp))
        };
        let new: Vec<_> = suspects.iter().filter(|suspect| finding(suspect).is_none()).collect();
        if !new.is_empty() {
            self.investigate(&new, oldest).await?;
        }
        let claim = |suspect: Suspect| {
            let footprint = finding(&suspect).filter(|finding| finding.written >= oldest)?.footprint?;
            let allocation = Allocation { by_provider: suspect.by_provider, ..Allocation::default() };
            Some(Claim { instance: suspect.consumer, node: suspect.node, allocation, footprint })
        };
        Ok(suspects.into_iter().filter_map(claim).collect())
    }

    async fn investigate(&self, suspects: &[&Suspect], oldest: Timestamp) -> Result<(), Fault> {
        let specs = self.specs(&suspects.iter().map(|suspect| suspect.consumer).collect::<Vec<_>>()).await?;
        let record = |suspect: &Suspect, written| {
            let stored = specs.get(&suspect.consumer).and_then(|spec| spec.footprint.clone());
            let footprint = suspect.footprint(stored).map(Arc::new);
            self.footprints
                .put((suspect.consumer, suspect.node), Finding { stamp: Some(suspect.stamp), footprint, written });
        };
        let mut undated = Vec::new();
        for suspect in suspects {
            match specs.get(&suspect.consumer).and_then(|spec| spec.saved) {
                _ if suspect.known_to_be_recent => record(suspect, Utc::now()),
                Some(saved) if saved >= oldest => record(suspect, saved),
                // A move or an unshelve need not save the request, but Placement dates every allocation.
                _ => undated.push(*suspect),
            }
        }
        undated.truncate(MOST_AGE_READS);
        let reads: Vec<_> = undated.iter().map(|suspect| self.placement.holding(suspect.consumer, None)).collect();
        let holdings: Vec<_> = stream::iter(reads).buffered(PARALLEL_READS).try_collect().await?;
        for (suspect, held) in undated.into_iter().zip(holdings) {
            record(suspect, held.written.filter(|_| !held.by_provider.is_empty()).unwrap_or_default());
        }
        Ok(())
    }

    async fn specs(&self, instances: &[Uuid]) -> Result<HashMap<Uuid, Spec>, DbError> {
        let columns = ["instance_uuid", &seconds("COALESCE(updated_at, created_at)"), "spec"];
        let mut specs = HashMap::default();
        for chunk in instances.chunks(CHUNK) {
            let from = "request_specs WHERE instance_uuid IN (?)";
            let query = Union::default().select_in(0, &columns, from, &List::of(chunk)).finish();
            self.api
                .each(query, |mut row| {
                    if let (_, Some(instance), saved) = (row.sum(), row.uuid(), row.time()) {
                        let request = row.text().and_then(|spec| stored_request(&spec).ok());
                        specs.insert(instance, Spec { saved, footprint: request.as_ref().map(Footprint::from) });
                    }
                })
                .await?;
        }
        Ok(specs)
    }
}
