//! Where the members of a server group are.
//!
//! Mappings are read first, then instances, then allocations. A member's allocation is written before anything else
//! names its host, and it stays afterwards. So a member that lands between two reads is found by the last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use super::cells::CellMapping;
use super::migrations;
use crate::database::{CHUNK, DbError, List, Query, Row, RowError, Union};
use crate::model::{Fault, GroupRule, Member, Name, ServerGroup};
use crate::openstack::Cloud;
use crate::openstack::cache::TtlCache;
use crate::openstack::placement::PARALLEL_READS;
use crate::single_flight::SingleFlight;

#[derive(Clone, Copy)]
enum ApiTable {
    Members,
    Mappings,
}

#[derive(Clone, Copy)]
enum CellTable {
    Instances,
    Migrations,
}

/// Task states in which a scheduler may have claimed a host that no row names yet.
const MOVING: [&str; 6] = ["scheduling", "spawning", "migrating", "resize_", "rebuild", "unshelving"];

/// When a read of the providers that a member uses began, and what it gave.
type MemberRead = (Instant, Result<Vec<Uuid>, Fault>);

/// By member, the last read of its allocation.
pub struct MemberReads(TtlCache<Uuid, Arc<SingleFlight<MemberRead>>>);

impl Default for MemberReads {
    fn default() -> Self {
        // Forgetting a read costs only a chance to share it.
        Self(TtlCache::new(Duration::from_secs(600)))
    }
}

impl MemberReads {
    /// What a read that began after `asked` gave: another request's, or else `read`.
    async fn share(
        &self,
        asked: Instant,
        member: Uuid,
        read: impl Future<Output = Result<Vec<Uuid>, Fault>>,
    ) -> Result<Vec<Uuid>, Fault> {
        let flight = self.0.get(&member).unwrap_or_default();
        self.0.put(member, flight.clone());
        flight.share(|(began, _)| *began > asked, |_| async { (Instant::now(), read.await) }).await.1
    }
}

#[derive(Clone, Copy, Default)]
struct Mapping {
    /// `None` until the instance has been placed. Nil is cell0, where failed builds are buried.
    cell: Option<Uuid>,
    being_deleted: bool,
}

/// What the cells say of one member.
#[derive(Default)]
struct MemberState {
    live: bool,
    moving: bool,
    /// Its owner may still restore it, on the same host.
    soft_deleted: bool,
    hosts: BTreeSet<String>,
}

impl MemberState {
    fn add_instance(&mut self, row: &Row) -> Result<(), RowError> {
        let (host, vm_state) = (row.nullable_text("host")?, row.text_or_empty("vm_state")?);
        let task_state = row.text_or_empty("task_state")?;
        let moving = MOVING.iter().any(|prefix| task_state.starts_with(prefix));
        let needs_no_host = matches!(&*vm_state, "shelved_offloaded" | "error" | "deleted" | "soft-delete");
        // As in Nova, a member counts on the host that its row names, whatever its state.
        if row.flag("deleted")? || (host.is_none() && needs_no_host && !moving) {
            return Ok(());
        }
        self.live = true;
        self.soft_deleted = vm_state == "soft-delete";
        self.moving |= moving || host.is_none();
        self.hosts.extend(host.map(String::from));
        Ok(())
    }

    fn add_migration(&mut self, row: &Row) -> Result<(), RowError> {
        self.moving = true;
        let ends = [row.nullable_text("source_compute")?, row.nullable_text("dest_compute")?];
        self.hosts.extend(ends.into_iter().flatten().map(String::from));
        Ok(())
    }

    /// A member that is moving to another cell has rows in both.
    fn merge(&mut self, other: Self) {
        self.live |= other.live;
        self.moving |= other.moving;
        self.soft_deleted |= other.soft_deleted;
        self.hosts.extend(other.hosts);
    }
}

pub async fn locate_members(cloud: &Cloud, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
    let mappings = cloud.mappings(group).await?;
    let (states, answered) = cloud.states(&mappings).await;
    let is_silent = |cell: Uuid| !answered.contains(&cell);
    // A member in a silent cell is found by its allocation. One that is missed is on a host that cannot be chosen now,
    // which harms no policy but affinity.
    let needs_all = group.policy == GroupRule::Affinity;
    let mut cells = mappings.values().filter(|mapping| !mapping.being_deleted).filter_map(|mapping| mapping.cell);
    if needs_all && let Some(cell) = cells.find(|cell| is_silent(*cell)) {
        return Err(Fault::Internal(format!("an affinity group has members in cell {cell}, which does not answer")));
    }
    let mut members = BTreeSet::new();
    let mut in_motion = Vec::new();
    for (&instance, mapping) in &mappings {
        match states.get(&instance) {
            Some(state) if state.live => {
                let hosts = state.hosts.iter().map(|host| cloud.parser.names.get(host));
                members.extend(
                    hosts.map(|host| Member { soft_deleted: state.soft_deleted, ..Member::settled(instance, host) }),
                );
                in_motion.extend(state.moving.then_some(instance));
            }
            // Nova writes an instance's row before it maps it to the cell, so a mapped one without a row is archived.
            None if !mapping.being_deleted && mapping.cell.is_none_or(is_silent) => in_motion.push(instance),
            _ => {}
        }
    }
    // Many members may be on one node, and finding a new node's host takes a query.
    let mut on_providers: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (instance, providers) in cloud.providers_of(&in_motion).await? {
        on_providers.entry(providers).or_default().push(instance);
    }
    for (providers, instances) in on_providers {
        let hosts = match cloud.hosts_of(&providers).await {
            Err(_) if !needs_all => continue,
            hosts => hosts?,
        };
        for (instance, host) in instances.iter().flat_map(|it| hosts.iter().map(|host| (*it, host.clone()))) {
            if !members.contains(&Member::settled(instance, host.clone())) {
                members.insert(Member::claimed(instance, host));
            }
        }
    }
    Ok(members.into_iter().collect())
}

impl Cloud {
    /// The members that the request lists, and those that have joined since.
    ///
    /// The two tables are not joined, since in an upgraded cloud their collations can differ. The second round trip
    /// is needed only if a member has joined.
    async fn mappings(&self, group: &ServerGroup) -> Result<BTreeMap<Uuid, Mapping>, DbError> {
        let mut mappings: BTreeMap<_, _> = group.members.iter().map(|uuid| (*uuid, Mapping::default())).collect();
        let recorded = "instance_groups g JOIN instance_group_member x ON x.group_id = g.id WHERE g.uuid IN (?)";
        let mapped = "instance_mappings m LEFT JOIN cell_mappings c ON c.id = m.cell_id WHERE m.instance_uuid IN (?)";
        let columns = ["m.instance_uuid", "c.uuid AS cell", "m.queued_for_delete"];
        let mut union = Union::default();
        union.select_in(ApiTable::Members, &["x.instance_uuid"], recorded, &List::of(group.uuid.as_slice()));
        let mut unread = group.members.clone();
        loop {
            let mut joined = Vec::new();
            let mut add = |table, row: &Row| {
                match (table, row.uuid("instance_uuid")?) {
                    (ApiTable::Members, Some(instance)) if !mappings.contains_key(&instance) => {
                        mappings.insert(instance, Mapping::default());
                        joined.push(instance);
                    }
                    (ApiTable::Mappings, Some(instance)) => {
                        let being_deleted = row.flag("queued_for_delete")?;
                        mappings.insert(instance, Mapping { cell: row.uuid("cell")?, being_deleted });
                    }
                    _ => {}
                }
                Ok(())
            };
            for chunk in unread.chunks(CHUNK) {
                union.select_in(ApiTable::Mappings, &columns, mapped, &List::of(chunk));
                self.api.each(union.finish(), &mut add).await?;
            }
            self.api.each(union.finish(), &mut add).await?;
            if joined.is_empty() {
                return Ok(mappings);
            }
            unread = joined;
        }
    }

    /// Also returns the cells that answered, and cell0, which has no hosts to ask about.
    async fn states(&self, mappings: &BTreeMap<Uuid, Mapping>) -> (BTreeMap<Uuid, MemberState>, Vec<Uuid>) {
        let cells = self.cells();
        let reads = cells.iter().map(|cell| {
            let may_be_here = mappings.iter().filter(|(_, mapping)| mapping.cell.is_none_or(|uuid| uuid == cell.uuid));
            let instances: Vec<_> = may_be_here.map(|(instance, _)| *instance).collect();
            async move { cell.reach(false, || states_in(cell, &instances)).await }
        });
        let mut answered = vec![Uuid::nil()];
        let mut states: BTreeMap<_, MemberState> = BTreeMap::new();
        for (cell, of_cell) in cells.iter().zip(join_all(reads).await) {
            answered.extend(of_cell.is_some().then_some(cell.uuid));
            for (instance, state) in of_cell.unwrap_or_default() {
                states.entry(instance).or_default().merge(state);
            }
        }
        (states, answered)
    }

    /// The providers that each of these consumers uses, or their roots. One that uses none may be left out.
    async fn providers_of(&self, consumers: &[Uuid]) -> Result<BTreeMap<Uuid, Vec<Uuid>>, Fault> {
        if let Some(mirror) = &self.mirror {
            return Ok(mirror.roots_used_by(consumers).await?);
        }
        // When many members of one group boot at once, each request asks about all the others, so they share reads.
        let asked = Instant::now();
        let read = async |consumer: Uuid| {
            let providers =
                async { Ok(self.placement.holding(consumer, None).await?.by_provider.into_keys().collect()) };
            Ok::<_, Fault>((consumer, self.member_reads.share(asked, consumer, providers).await?))
        };
        let reads: Vec<_> = consumers.iter().map(|consumer| read(*consumer)).collect();
        stream::iter(reads).buffer_unordered(PARALLEL_READS).try_collect().await
    }

    /// The hosts of those providers that are compute nodes.
    async fn hosts_of(&self, providers: &[Uuid]) -> Result<Vec<Name>, Fault> {
        let synced = self.synced.lock().clone();
        let mut hosts: Vec<_> = providers.iter().filter_map(|provider| synced.host_of(*provider)).collect();
        if !hosts.is_empty() || providers.is_empty() {
            return Ok(hosts);
        }
        // The node may be newer than the last refresh.
        let mut all_answered = true;
        for cell in self.cells().iter() {
            let from = "compute_nodes WHERE uuid IN (?) AND deleted = 0";
            let host = |row: &Row| Ok(row.nullable_text("host")?.map(|host| self.parser.names.get(&host)));
            let read = || cell.link.database.read(Query::select_in(&["host"], from, &List::of(providers)), host);
            let found = cell.reach(false, read).await;
            all_answered &= found.is_some();
            hosts.extend(found.into_iter().flatten().flatten());
        }
        if hosts.is_empty() && !all_answered {
            return Err(Fault::Internal("a server group has a member on a node that no answering cell knows".into()));
        }
        Ok(hosts)
    }
}

async fn states_in(cell: &CellMapping, instances: &[Uuid]) -> Result<BTreeMap<Uuid, MemberState>, DbError> {
    let instance = ["uuid AS instance_uuid", "host", "deleted", "vm_state", "task_state"];
    let migration = ["m.instance_uuid", "m.source_compute", "m.dest_compute"];
    let [moves, ending_evacuations] = migrations::of_instances();
    let mut states: BTreeMap<_, MemberState> = BTreeMap::new();
    for chunk in instances.chunks(CHUNK) {
        let list = List::of(chunk);
        let query = Union::default()
            .select_in(CellTable::Instances, &instance, "instances WHERE uuid IN (?)", &list)
            .select_in(CellTable::Migrations, &migration, &moves, &list)
            .select_in(CellTable::Migrations, &migration, &ending_evacuations, &list)
            .finish();
        let add = |table, row: &Row| match (table, row.uuid("instance_uuid")?) {
            (CellTable::Instances, Some(instance)) => states.entry(instance).or_default().add_instance(row),
            (CellTable::Migrations, Some(instance)) => states.entry(instance).or_default().add_migration(row),
            (_, None) => Ok(()),
        };
        cell.link.database.each(query, add).await?;
    }
    Ok(states)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_that_ask_about_a_member_during_a_read_share_the_next() {
        let (reads, start) = (MemberReads::default(), Instant::now());
        let ask = async |(member, at)| {
            tokio::time::sleep(Duration::from_millis(at)).await;
            let read = async {
                let began = Uuid::from_u128(start.elapsed().as_millis());
                tokio::time::sleep(Duration::from_millis(100)).await;
                Ok(vec![began])
            };
            reads.share(Instant::now(), Uuid::from_u128(member), read).await.unwrap()[0].as_u128()
        };
        let askers = [(1, 0), (1, 10), (1, 20), (2, 30), (1, 150), (1, 900)];
        assert_eq!(join_all(askers.map(ask)).await, [0, 100, 100, 30, 200, 900]);
    }

    #[test]
    fn an_instances_state_says_whether_it_counts_and_whether_its_allocation_matters() {
        for (host, deleted, vm_state, task_state, live, moving) in [
            (Some("a"), 0, "active", None, true, false),
            (Some("a"), 0, "active", Some("rebooting"), true, false),
            (Some("a"), 0, "error", None, true, false),
            (Some("a"), 0, "shelved", None, true, false),
            (Some("a"), 0, "active", Some("resize_prep"), true, true),
            (Some("a"), 0, "active", Some("rebuilding"), true, true),
            (None, 0, "building", None, true, true),
            (None, 0, "shelved_offloaded", Some("unshelving"), true, true),
            (None, 0, "shelved_offloaded", None, false, false),
            (None, 0, "error", None, false, false),
            (Some("a"), 0, "soft-delete", None, true, false),
            (Some("a"), 0, "deleted", None, true, false),
            (None, 0, "deleted", None, false, false),
            (Some("a"), 7, "active", None, false, false),
        ] {
            let mut state = MemberState::default();
            let deleted = deleted.to_string();
            let row =
                [("host", host), ("deleted", Some(&deleted)), ("vm_state", Some(vm_state)), ("task_state", task_state)];
            state.add_instance(&Row::of(row)).unwrap();
            assert_eq!((state.live, state.moving), (live, moving), "{vm_state} {task_state:?}");
        }
    }
}
