//! The cells, and whether each one's database answers.

use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;
use uuid::Uuid;

use super::hosts::HOST_INDEX;
use super::versions::ServiceVersions;
use crate::database::url::{Address, fill_template};
use crate::database::{Database, DbError, Query, checksum_of, row_checksum};
use crate::model::Cell;
use crate::openstack::{DatabaseOptions, StartError};

pub const PROBE: &str = "SELECT (SELECT id FROM compute_nodes LIMIT 1), (SELECT id FROM services LIMIT 1), \
                         (SELECT id FROM instances LIMIT 1), (SELECT id FROM migrations LIMIT 1)";
const COLUMNS: &[&str] = &["id", "uuid", "name", "disabled", "database_connection"];
pub static CELL_CHECKSUM: LazyLock<String> = LazyLock::new(|| checksum_of(COLUMNS));
const PROBE_PAUSE: Duration = Duration::from_millis(500);
/// Work that fails within this time is cheap to try again.
const QUICK_FAILURE: Duration = Duration::from_secs(1);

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
    health: Mutex<Health>,
    has_host_index: Mutex<Option<bool>>,
    /// The other enabled cells, which can serve while this one hangs.
    others: Mutex<Vec<Weak<Self>>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Health {
    #[default]
    Up,
    /// Its last work failed quickly, so the next may try.
    Failing,
    /// It keeps callers waiting, so only a probe in the background tries it.
    Hung,
}

impl CellMapping {
    pub fn describe(&self) -> Cell {
        let reachable = *self.link.health.lock() == Health::Up;
        Cell { uuid: self.uuid, name: self.name.clone(), disabled: self.disabled, reachable }
    }

    /// Reads from the cell's database, once more if that fails quickly. `None` if it still fails, or if the cell is
    /// hung and `insist` is not set.
    pub async fn reach<T, F>(&self, insist: bool, read: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Result<T, DbError>>,
    {
        if !insist && *self.link.health.lock() == Health::Hung {
            return None;
        }
        let began = Instant::now();
        let outcome = match self.link.unless_hung(read()).await {
            Err(_) if began.elapsed() < QUICK_FAILURE => self.link.unless_hung(read()).await,
            outcome => outcome,
        };
        match &outcome {
            Ok(_) => self.link.mark_up(self.uuid, Health::Failing),
            Err(error) if began.elapsed() < QUICK_FAILURE => self.mark(Health::Failing, error),
            Err(error) => self.mark_down(error),
        }
        outcome.ok()
    }

    /// Leaves the cell out until a probe in the background gets an answer.
    pub fn mark_down(&self, error: &DbError) {
        self.mark(Health::Hung, error);
    }

    fn mark(&self, now: Health, error: &DbError) {
        *self.link.has_host_index.lock() = None;
        let mut health = self.link.health.lock();
        match *health {
            Health::Up => tracing::warn!(cell = %self.uuid, %error, "a cell is left out until its database answers"),
            Health::Failing => {}
            Health::Hung => return,
        }
        *health = now;
        if now == Health::Hung {
            tokio::spawn(probe_until_up(Arc::downgrade(&self.link), self.uuid));
        }
    }
}

async fn probe_until_up(link: Weak<Link>, cell: Uuid) {
    loop {
        tokio::time::sleep(PROBE_PAUSE).await;
        let Some(link) = link.upgrade() else { return };
        if link.database.probe().await.is_ok() {
            return link.mark_up(cell, Health::Hung);
        }
    }
}

impl Link {
    /// Gives `work` up early if this database hangs while another cell's answers. If none does, nothing is gained by
    /// giving up, so the work waits for as long as Nova would.
    pub async fn unless_hung<T>(&self, work: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            error = self.hangs_alone().boxed() => Err(error),
        }
    }

    async fn hangs_alone(&self) -> DbError {
        loop {
            let error = self.database.stalled().await;
            let others: Vec<_> = self.others.lock().iter().filter_map(Weak::upgrade).collect();
            if others.is_empty() || select_ok(others.iter().map(|other| other.database.probe().boxed())).await.is_err()
            {
                continue;
            }
            // Cells often share a server, and then this one has just woken up too.
            if !matches!(timeout(PROBE_PAUSE, self.database.probe()).await, Ok(Ok(()))) {
                return error;
            }
        }
    }

    /// Nova runs without this index, and a statement that names a missing index fails.
    pub async fn has_host_index(&self) -> Result<bool, DbError> {
        if let Some(known) = *self.has_host_index.lock() {
            return Ok(known);
        }
        let text = "SELECT 1 FROM information_schema.statistics \
                    WHERE table_schema = DATABASE() AND table_name = 'instances' AND index_name = ?";
        let found = !self.database.read(Query::new(text, [HOST_INDEX.into()]), |_| Ok(())).await?.is_empty();
        *self.has_host_index.lock() = Some(found);
        Ok(found)
    }

    fn mark_up(&self, cell: Uuid, from: Health) {
        let mut health = self.health.lock();
        if *health == from {
            *health = Health::Up;
            tracing::info!(%cell, "a cell's database answers again");
        }
    }
}

/// Reads every cell but cell0, and returns the checksum of the rows too. Connections of `known` cells are kept where
/// their URLs are unchanged.
pub async fn load(
    api: &Database,
    main: &DatabaseOptions,
    known: &[CellMapping],
) -> Result<(i64, Vec<CellMapping>), StartError> {
    let columns = format!("{}, {}", COLUMNS.join(", "), row_checksum(&CELL_CHECKSUM));
    let query = Query::new(format!("SELECT {columns} FROM cell_mappings ORDER BY id"), []);
    let mut checksum = 0;
    let rows = api.read(query, |row| {
        checksum += row.int("checksum")?;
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
                let (versions, health, has_host_index, others) = Default::default();
                Arc::new(Link { url: url.into(), database, versions, health, has_host_index, others })
            }
        };
        cells.push(CellMapping { id, uuid, name, disabled, link });
    }
    for cell in &cells {
        let others = cells.iter().filter(|other| other.uuid != cell.uuid && !other.disabled);
        *cell.link.others.lock() = others.map(|other| Arc::downgrade(&other.link)).collect();
    }
    Ok((checksum, cells))
}
