//! The cells, and whether each one's database answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use uuid::Uuid;

use super::versions::ServiceVersions;
use crate::model::Cell;
use crate::openstack::database::url::{Address, fill_template};
use crate::openstack::database::{Database, DbError, Query};
use crate::openstack::{DatabaseOptions, StartError};

pub const PROBE: &str = "SELECT (SELECT id FROM compute_nodes LIMIT 1), (SELECT id FROM services LIMIT 1), \
                         (SELECT id FROM instances LIMIT 1), (SELECT id FROM migrations LIMIT 1)";
const PROBE_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct CellMapping {
    pub id: i64,
    pub uuid: Uuid,
    pub name: String,
    pub disabled: bool,
    pub link: Arc<Link>,
}

/// A cell's database. It outlives a reload that leaves its URL as it was.
pub struct Link {
    url: SecretString,
    pub database: Database,
    pub versions: Mutex<ServiceVersions>,
    down: AtomicBool,
    probing: AtomicBool,
}

impl CellMapping {
    pub fn describe(&self) -> Cell {
        Cell { uuid: self.uuid, name: self.name.clone(), disabled: self.disabled, reachable: self.is_reachable() }
    }

    pub fn is_reachable(&self) -> bool {
        !self.link.down.load(Ordering::SeqCst)
    }

    /// Does some work on the cell's database. `None` if that fails, or if the cell is down and `insist` is not set.
    pub async fn reach<T>(&self, insist: bool, work: impl Future<Output = Result<T, DbError>>) -> Option<T> {
        if !insist && !self.is_reachable() {
            return None;
        }
        let outcome = work.await;
        match &outcome {
            Ok(_) if insist => self.link.mark_up(self.uuid),
            Ok(_) => {}
            Err(error) => self.mark_down(error),
        }
        outcome.ok()
    }

    /// Leaves the cell out until a probe in the background gets an answer.
    pub fn mark_down(&self, error: &DbError) {
        if !self.link.down.swap(true, Ordering::SeqCst) {
            tracing::warn!(cell = %self.uuid, %error, "a cell is left out until its database answers");
        }
        if self.link.probing.swap(true, Ordering::SeqCst) {
            return;
        }
        let (link, cell) = (Arc::downgrade(&self.link), self.uuid);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PROBE_PAUSE).await;
                let Some(link) = link.upgrade() else { return };
                if link.database.probe().await.is_ok() {
                    // This comes first, so that a read which fails between these two lines starts a new probe.
                    link.probing.store(false, Ordering::SeqCst);
                    return link.mark_up(cell);
                }
            }
        });
    }
}

impl Link {
    fn mark_up(&self, cell: Uuid) {
        if self.down.swap(false, Ordering::SeqCst) {
            tracing::info!(%cell, "a cell's database answers again");
        }
    }
}

/// Reads every cell but cell0. Connections of `known` cells are kept where their URLs are unchanged.
pub async fn load(
    api: &Database,
    main: &DatabaseOptions,
    known: &[CellMapping],
) -> Result<Vec<CellMapping>, StartError> {
    let query = Query::new("SELECT id, uuid, name, disabled, database_connection FROM cell_mappings ORDER BY id", []);
    let rows = api.read(query, |row| {
        let url = fill_template(&row.text_or_empty("database_connection")?, main.url.expose_secret());
        Ok((row.int("id")?, row.uuid("uuid")?, row.text_or_empty("name")?.into(), row.flag("disabled")?, url))
    });
    let mut cells = Vec::new();
    for (id, uuid, name, disabled, url) in rows.await.map_err(|error| error.at_start("[api_database] connection"))? {
        let Some(uuid) = uuid.filter(|uuid| !uuid.is_nil()) else { continue };
        let link = match known.iter().find(|cell| cell.uuid == uuid && cell.link.url.expose_secret() == url) {
            Some(cell) => cell.link.clone(),
            None => {
                let database = Address::parse(&url, main.parameters.expose_secret())
                    .and_then(|address| Database::new(format!("cell {uuid}"), address, main.wsrep_sync_wait, PROBE))
                    .map_err(|why| {
                        StartError::Fatal(format!(
                            "the database URL of cell {uuid} (set with `nova-manage cell_v2 update_cell`): {why}"
                        ))
                    })?;
                let (down, probing) = Default::default();
                Arc::new(Link { url: url.into(), database, versions: Mutex::default(), down, probing })
            }
        };
        cells.push(CellMapping { id, uuid, name, disabled, link });
    }
    Ok(cells)
}
