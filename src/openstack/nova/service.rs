//! Our own `services` row and host discovery: all that is ever written to Nova's databases.

use std::time::Duration;

use chrono::Utc;
use uuid::Uuid;

use super::cells::CellMapping;
use super::hosts::LAST_SEEN;
use super::versions::{ServiceVersions, service_version};
use crate::database::{Database, DbError, DbErrorKind, Query, Row, datetime};
use crate::model::{Fault, Service};
use crate::openstack::Cloud;

/// The `services` row that a heartbeat has had to create. It is enabled, and has not reported yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreatedService {
    pub uuid: Uuid,
    pub host: String,
    pub version: u32,
}

struct ServiceRow {
    host: String,
    binary: String,
    version: u32,
    service: Service,
}

pub async fn has_compute_before(cell: &CellMapping, version: u32) -> bool {
    let text = "SELECT 1 FROM services WHERE IFNULL(version, 0) < ? AND deleted = 0 AND `binary` = 'nova-compute' \
                AND NOT IFNULL(forced_down, 0) LIMIT 1";
    let read = || cell.link.database.read(Query::new(text, [version.into()]), |_| Ok(()));
    cell.reach(false, read).await.is_some_and(|found| !found.is_empty())
}

async fn services(database: &Database, condition: &'static str) -> Result<Vec<ServiceRow>, DbError> {
    let text = format!(
        "SELECT host, `binary`, version, disabled, forced_down, {} FROM services WHERE deleted = 0 AND {condition}",
        *LAST_SEEN
    );
    let service = |row: &Row| {
        Ok(ServiceRow {
            host: row.text_or_empty("host")?.into(),
            binary: row.text_or_empty("binary")?.into(),
            version: row.int_or_zero("version")?.try_into().unwrap_or(0),
            service: Service {
                disabled: row.flag("disabled")?,
                disabled_reason: None,
                forced_down: row.flag("forced_down")?,
                last_seen: Some(row.time("last_seen")?.unwrap_or_default()),
            },
        })
    };
    database.read(Query::new(text, []), service).await
}

async fn count_services(
    database: &Database,
    condition: &'static str,
    down_time: Duration,
) -> Result<ServiceVersions, DbError> {
    let mut versions = ServiceVersions::default();
    for row in services(database, condition).await? {
        if row.binary == "nova-conductor" {
            versions.count_conductor(row.version, row.service.is_up(Utc::now(), down_time));
        } else if !row.service.forced_down {
            versions.count_compute(row.version);
        }
    }
    Ok(versions)
}

/// The conductors in the database that holds our own row.
pub async fn main_versions(database: &Database, down_time: Duration) -> Result<ServiceVersions, DbError> {
    count_services(database, "`binary` = 'nova-conductor'", down_time).await
}

/// Fails with a schema error if the cell lacks a table or column that Nova 26 has.
pub async fn cell_versions(database: &Database, down_time: Duration) -> Result<ServiceVersions, DbError> {
    let needed = "SELECT n.uuid, n.mapped, n.disk_allocation_ratio, i.hidden, m.cross_cell_move \
                  FROM compute_nodes n, instances i, migrations m LIMIT 0";
    database.execute(Query::new(needed, [])).await?;
    let mut versions = count_services(database, "`binary` IN ('nova-conductor', 'nova-compute')", down_time).await?;
    versions.has_compute_ids = match database.execute(Query::new("SELECT compute_id FROM instances LIMIT 0", [])).await
    {
        Err(error) if error.kind != DbErrorKind::Schema => return Err(error),
        outcome => outcome.is_ok(),
    };
    Ok(versions)
}

impl Cloud {
    /// Reports that this scheduler is alive. Returns its row if that had to be created.
    pub async fn heartbeat(&self) -> Result<Option<CreatedService>, Fault> {
        let versions = main_versions(&self.main, self.options.service_down_time).await?;
        *self.main_versions.lock() = versions;
        let (host, version) = (self.options.host.as_str(), service_version(self.versions().release));
        let now = datetime(Utc::now());
        let report = || {
            let text = "UPDATE services SET report_count = report_count + 1, last_seen_up = ?, updated_at = ?, \
                        version = ? WHERE host = ? AND `binary` = 'nova-scheduler' AND deleted = 0";
            self.main.execute(Query::new(text, [now.clone(), now.clone(), version.into(), host.into()]))
        };
        if report().await? > 0 {
            return Ok(None);
        }
        let uuid = Uuid::new_v4();
        let text = "INSERT INTO services (created_at, uuid, host, version, `binary`, topic, report_count, disabled, \
                    forced_down, deleted) VALUES (?, ?, ?, ?, 'nova-scheduler', 'scheduler', 0, 0, 0, 0)";
        let values = [now.clone(), uuid.to_string().into(), host.into(), version.into()];
        match self.main.execute(Query::new(text, values)).await {
            Ok(_) => Ok(Some(CreatedService { uuid, host: host.to_owned(), version })),
            // Another worker on this host was quicker.
            Err(error) if error.kind == DbErrorKind::Duplicate => Ok(report().await.map(|_| None)?),
            Err(error) => Err(error.into()),
        }
    }

    /// Maps new compute hosts to their cells and returns them, unless a live scheduler's host sorts before ours.
    pub async fn discover_hosts(&self) -> Result<Vec<String>, Fault> {
        let schedulers = services(&self.main, "`binary` = 'nova-scheduler' AND disabled = 0").await?;
        let live = schedulers.iter().filter(|row| row.service.is_up(Utc::now(), self.options.service_down_time));
        let mut found = Vec::new();
        if live.map(|row| &row.host).min().is_none_or(|leader| *leader == self.options.host) {
            for cell in self.cells().iter() {
                self.discover_in(cell, &mut found).await?;
            }
        }
        Ok(found)
    }

    async fn discover_in(&self, cell: &CellMapping, found: &mut Vec<String>) -> Result<(), DbError> {
        let database = &cell.link.database;
        let unmapped = || Query::new("SELECT id, host FROM compute_nodes WHERE deleted = 0 AND mapped < 1", []);
        let nodes =
            || database.read(unmapped(), |row| Ok((row.int("id")?, row.nullable_text("host")?.map(String::from))));
        for (id, host) in cell.reach(false, nodes).await.unwrap_or_default() {
            let Some(host) = host else { continue };
            let mapping = Query::new("SELECT id FROM host_mappings WHERE host = ?", [host.as_str().into()]);
            if !self.api.read(mapping, |row| row.int("id")).await?.is_empty() {
                continue;
            }
            let now = datetime(Utc::now());
            let text = "INSERT INTO host_mappings (created_at, cell_id, host) VALUES (?, ?, ?)";
            match self.api.execute(Query::new(text, [now.clone(), cell.id.into(), host.as_str().into()])).await {
                Err(error) if error.kind == DbErrorKind::Duplicate => continue,
                outcome => outcome?,
            };
            let text = "UPDATE compute_nodes SET mapped = 1, updated_at = ? WHERE id = ?";
            database.execute(Query::new(text, [now, id.into()])).await?;
            tracing::info!(?host, cell = %cell.uuid, "discovered a host");
            found.push(host);
        }
        Ok(())
    }
}
