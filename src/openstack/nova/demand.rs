//! What a cloud's users have asked for: the flavors in use now, and all instances that there have been.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::instances::sizes;
use crate::database::{CHUNK, DbErrorKind, Query, Row, seconds};
use crate::model::{Fault, Flavor, FlavorUse, Timestamp};
use crate::openstack::Cloud;

/// Counting reads every live instance, and the mix changes slowly.
const COUNT_INTERVAL: Duration = Duration::from_secs(60);
const PAGE: usize = 20_000;

/// An instance that was given a host.
pub struct Lifetime {
    pub flavor: Arc<Flavor>,
    pub boots_from_volume: bool,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

impl Cloud {
    /// `None` if it is too soon to count again, or counting fails. The packing strategy goes on with the old mix.
    pub(in crate::openstack) async fn flavors_if_due(&self) -> Option<Vec<FlavorUse>> {
        if !self.needs.flavors || self.flavors_counted.lock().is_some_and(|at| at.elapsed() < COUNT_INTERVAL) {
            return None;
        }
        *self.flavors_counted.lock() = Some(Instant::now());
        self.count_flavors().await.inspect_err(|fault| tracing::warn!("cannot count the flavors in use: {fault}")).ok()
    }

    /// One instance's stored request stands for all of its flavor.
    async fn count_flavors(&self) -> Result<Vec<FlavorUse>, Fault> {
        let text = "SELECT MIN(uuid) AS uuid, COUNT(*) AS instances, vcpus, memory_mb, root_gb, ephemeral_gb \
                    FROM instances WHERE deleted = 0 AND host IS NOT NULL \
                    GROUP BY instance_type_id, vcpus, memory_mb, root_gb, ephemeral_gb, COALESCE(image_ref, '') = ''";
        let parse = |row: &Row| Ok((row.uuid("uuid")?.unwrap_or_default(), row.int("instances")?, sizes(row)?));
        let mut counted = Vec::new();
        for cell in self.cells().iter() {
            counted.extend(
                cell.reach(false, || cell.link.database.read(Query::new(text, []), parse)).await.unwrap_or_default(),
            );
        }
        let mut uses = Vec::new();
        for chunk in counted.chunks(CHUNK) {
            let stored = self.stored_requests(&Vec::from_iter(chunk.iter().map(|(uuid, ..)| *uuid))).await?;
            uses.extend(
                chunk
                    .iter()
                    .map(|(uuid, count, sizes)| FlavorUse::of(stored.get(uuid).unwrap_or(sizes), *count as u32)),
            );
        }
        Ok(FlavorUse::summed(uses))
    }

    /// Deleted and archived ones too, with their last sizes and their flavors' names and extra specs of today.
    pub async fn lifetimes(&self, progress: impl Fn(usize)) -> Result<Vec<Lifetime>, Fault> {
        let (flavors, mut shared, mut lifetimes) = (self.flavors_by_key().await?, HashMap::default(), Vec::new());
        let times = [seconds("created_at", "start"), seconds("deleted_at", "`end`")].join(", ");
        for (cell, table) in self.cells().iter().flat_map(|cell| [(cell, "instances"), (cell, "shadow_instances")]) {
            let text = format!(
                "SELECT id, instance_type_id, vcpus, memory_mb, root_gb, ephemeral_gb, image_ref, {times} FROM {table} \
                 WHERE id > ? AND launched_at IS NOT NULL AND created_at IS NOT NULL ORDER BY id LIMIT {PAGE}"
            );
            let mut parse = |row: &Row| {
                let (id, sizes) = (row.int_or_zero("instance_type_id")?, sizes(row)?.flavor);
                let Flavor { vcpus, memory_mb, root_gb, ephemeral_gb, .. } = sizes;
                let named = flavors.get(&id).map_or(&sizes, |(_, flavor)| flavor);
                let whole = || Arc::new(Flavor { vcpus, memory_mb, root_gb, ephemeral_gb, ..named.clone() });
                let flavor = shared.entry([id, vcpus, memory_mb, root_gb, ephemeral_gb]).or_insert_with(whole).clone();
                let (start, end) = (row.time("start")?.unwrap_or_default(), row.time("end")?);
                let boots_from_volume = row.text_or_empty("image_ref")?.is_empty();
                Ok((row.int("id")?, Lifetime { flavor, boots_from_volume, start, end }))
            };
            let mut after = Some(0);
            while let Some(id) = after {
                let page = match cell.link.database.read(Query::new(&text, [id.into()]), &mut parse).await {
                    Err(error) if error.kind == DbErrorKind::Schema && table != "instances" => Vec::new(),
                    page => page?,
                };
                after = page.last().filter(|_| page.len() == PAGE).map(|(id, _)| *id);
                lifetimes.extend(page.into_iter().map(|(_, lifetime)| lifetime));
                progress(lifetimes.len());
            }
        }
        Ok(lifetimes)
    }
}
