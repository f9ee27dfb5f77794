//! Where the members of a server group are.
//!
//! Mappings are read first, then instances, then allocations. A member's allocation is written before anything else
//! shows its host and stays after, so one that lands between two reads is found by the last.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use super::UNFINISHED_MIGRATION;
use super::cells::CellMapping;
use crate::model::{Fault, Member, Name, ServerGroup};
use crate::openstack::Cloud;
use crate::openstack::database::{CHUNK, DbError, Fields, List, Query, Union};

const INSTANCE: i64 = 1;
const MIGRATION: i64 = 2;
const PARALLEL_READS: usize = 8;

/// Task states in which a scheduler may have claimed a host that no row names yet.
const MOVING: [&str; 6] = ["scheduling", "spawning", "migrating", "resize_", "rebuild", "unshelving"];

#[derive(Clone, Copy, Default)]
struct Mapping {
    /// `None` until the instance has been placed. Nil is cell0, where failed builds are buried.
    cell: Option<Uuid>,
    being_deleted: bool,
}

/// What the cells say of one member.
#[derive(Default)]
struct Sighting {
    live: bool,
    moving: bool,
    hosts: BTreeSet<String>,
}

impl Sighting {
    fn note_instance(&mut self, row: &mut Fields) {
        let (host, deleted, vm_state, task_state) = (row.text(), row.flag(), row.text(), row.text());
        let vm_state = vm_state.unwrap_or_default();
        let moving = task_state.is_some_and(|state| MOVING.iter().any(|prefix| state.starts_with(prefix)));
        let absent = vm_state == "shelved_offloaded" || (host.is_none() && vm_state == "error");
        if deleted || matches!(vm_state.as_str(), "deleted" | "soft-delete") || (absent && !moving) {
            return;
        }
        self.live = true;
        self.moving |= moving || host.is_none();
        self.hosts.extend(host);
    }

    fn note_migration(&mut self, row: &mut Fields) {
        self.moving = true;
        self.hosts.extend([row.text(), row.text()].into_iter().flatten());
    }
}

impl Cloud {
    pub(in crate::openstack) async fn members_of(&self, group: &ServerGroup) -> Result<Vec<Member>, Fault> {
        let mappings = self.mappings(group).await?;
        let sightings = self.sightings(&mappings).await?;
        let mut members = BTreeSet::new();
        let mut in_motion = Vec::new();
        for (&instance, mapping) in &mappings {
            match sightings.get(&instance) {
                Some(sighting) if sighting.live => {
                    let hosts = sighting.hosts.iter().map(|host| self.parser.names.get(host));
                    members.extend(hosts.map(|host| Member { instance, host, settled: true }));
                    in_motion.extend(sighting.moving.then_some(instance));
                }
                None if !mapping.being_deleted && mapping.cell != Some(Uuid::nil()) => in_motion.push(instance),
                _ => {}
            }
        }
        for (instance, providers) in self.providers_of(&in_motion).await? {
            for host in self.hosts_of(&providers).await? {
                if !members.contains(&Member { instance, host: host.clone(), settled: true }) {
                    members.insert(Member { instance, host, settled: false });
                }
            }
        }
        Ok(members.into_iter().collect())
    }

    async fn mappings(&self, group: &ServerGroup) -> Result<BTreeMap<Uuid, Mapping>, DbError> {
        let mut mappings: BTreeMap<_, _> = group.members.iter().map(|uuid| (*uuid, Mapping::default())).collect();
        let mut take = |mut row: Fields| {
            row.sum();
            if let Some(instance) = row.uuid() {
                mappings.insert(instance, Mapping { cell: row.uuid(), being_deleted: row.flag() });
            }
        };
        let cell = "LEFT JOIN cell_mappings c ON c.id = m.cell_id";
        let recorded = format!(
            "instance_groups g JOIN instance_group_member x ON x.group_id = g.id \
             LEFT JOIN instance_mappings m ON m.instance_uuid = x.instance_uuid {cell} WHERE g.uuid IN (?)"
        );
        let listed = format!("instance_mappings m {cell} WHERE m.instance_uuid IN (?)");
        let mut union = Union::default();
        let columns = |instance| [instance, "c.uuid", "m.queued_for_delete"];
        union.select_in(INSTANCE, &columns("x.instance_uuid"), &recorded, &List::of(group.uuid.as_slice()));
        for chunk in group.members.chunks(CHUNK) {
            union.select_in(INSTANCE, &columns("m.instance_uuid"), &listed, &List::of(chunk));
            self.api.each(union.finish(), &mut take).await?;
        }
        self.api.each(union.finish(), &mut take).await?;
        Ok(mappings)
    }

    async fn sightings(&self, mappings: &BTreeMap<Uuid, Mapping>) -> Result<BTreeMap<Uuid, Sighting>, Fault> {
        let cells = self.cells();
        let reads = cells.iter().map(|cell| {
            let may_be_here = mappings.iter().filter(|(_, mapping)| mapping.cell.is_none_or(|uuid| uuid == cell.uuid));
            cell.reach(false, instance_rows(cell, may_be_here.map(|(instance, _)| *instance).collect()))
        });
        let mut answered = vec![Uuid::nil()];
        let mut sightings: BTreeMap<_, Sighting> = BTreeMap::new();
        for (cell, rows) in cells.iter().zip(join_all(reads).await) {
            answered.extend(rows.is_some().then_some(cell.uuid));
            for mut row in rows.unwrap_or_default() {
                match (row.sum(), row.uuid()) {
                    (INSTANCE, Some(instance)) => sightings.entry(instance).or_default().note_instance(&mut row),
                    (_, Some(instance)) => sightings.entry(instance).or_default().note_migration(&mut row),
                    (_, None) => {}
                }
            }
        }
        let mut needed = mappings.values().filter(|mapping| !mapping.being_deleted).filter_map(|mapping| mapping.cell);
        match needed.find(|cell| !answered.contains(cell)) {
            Some(cell) => {
                Err(Fault::Internal(format!("a server group has members in cell {cell}, which does not answer")))
            }
            None => Ok(sightings),
        }
    }

    /// The providers that each of these consumers uses, or their roots. One that uses none may be left out.
    async fn providers_of(&self, consumers: &[Uuid]) -> Result<BTreeMap<Uuid, Vec<Uuid>>, Fault> {
        if let Some(mirror) = &self.mirror {
            return Ok(mirror.roots_used_by(consumers).await?);
        }
        // Each of a burst of boots in one group asks after all the others.
        let asked = Instant::now();
        let read = async |consumer: Uuid| {
            let providers =
                async { Ok(self.placement.holding(consumer, None).await?.by_provider.into_keys().collect()) };
            Ok::<_, Fault>((consumer, self.member_reads.begun_after(asked, consumer, providers).await?))
        };
        let reads: Vec<_> = consumers.iter().map(|consumer| read(*consumer)).collect();
        stream::iter(reads).buffer_unordered(PARALLEL_READS).try_collect().await
    }

    /// The hosts of those providers that are compute nodes.
    async fn hosts_of(&self, providers: &[Uuid]) -> Result<Vec<Name>, Fault> {
        let told = self.told.lock().clone();
        let mut hosts: Vec<_> = providers.iter().filter_map(|provider| told.host_of(*provider)).collect();
        if !hosts.is_empty() || providers.is_empty() {
            return Ok(hosts);
        }
        // The node may be newer than the last refresh.
        let mut all_answered = true;
        for cell in self.cells().iter() {
            let from = "compute_nodes WHERE uuid IN (?) AND deleted = 0";
            let query: Query = Union::default().select_in(INSTANCE, &["host"], from, &List::of(providers)).finish();
            let rows = cell.reach(false, cell.link.database.rows(query)).await;
            all_answered &= rows.is_some();
            for mut row in rows.unwrap_or_default() {
                row.sum();
                hosts.extend(row.text().map(|host| self.parser.names.get(&host)));
            }
        }
        if hosts.is_empty() && !all_answered {
            return Err(Fault::Internal("a server group has a member on a node that no answering cell knows".into()));
        }
        Ok(hosts)
    }
}

async fn instance_rows(cell: &CellMapping, instances: Vec<Uuid>) -> Result<Vec<Fields>, DbError> {
    let migrations = format!("migrations m WHERE m.instance_uuid IN (?) AND {UNFINISHED_MIGRATION}");
    let mut rows = Vec::new();
    for list in instances.chunks(CHUNK).map(List::of).collect::<Vec<_>>() {
        let query = Union::default()
            .select_in(
                INSTANCE,
                &["uuid", "host", "deleted", "vm_state", "task_state"],
                "instances WHERE uuid IN (?)",
                &list,
            )
            .select_in(MIGRATION, &["m.instance_uuid", "m.source_compute", "m.dest_compute"], &migrations, &list)
            .finish();
        rows.extend(cell.link.database.rows(query).await?);
    }
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use mysql_async::Value;

    use super::*;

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
            (Some("a"), 7, "active", None, false, false),
        ] {
            let mut sighting = Sighting::default();
            sighting.note_instance(&mut Fields::new(vec![
                host.into(),
                Value::Int(deleted),
                vm_state.into(),
                task_state.into(),
            ]));
            assert_eq!((sighting.live, sighting.moving), (live, moving), "{vm_state} {task_state:?}");
        }
    }
}
