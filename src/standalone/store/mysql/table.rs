//! The ledger's one table, and the statements on it. Being one, it takes a whole transaction in a single statement,
//! so no lock is held while the database waits for a worker.

use mysql_common::Value;
use mysql_common::value::convert::from_value_opt;
use uuid::Uuid;

use super::LedgerError;
use super::session::Session;

/// `step` and `tolerance` only carry a write's condition into [`WRITE_IF`].
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS novasched_ledger (
        id BINARY(17) NOT NULL PRIMARY KEY,
        version BIGINT NOT NULL,
        step BIGINT NOT NULL DEFAULT 0,
        tolerance BIGINT NOT NULL DEFAULT 0,
        position BIGINT,
        expires BIGINT,
        record LONGBLOB,
        KEY by_position (position),
        KEY by_expiry (expires)
    ) ENGINE = InnoDB";

/// A row whose version is not as expected gets NULL, which fails the whole statement.
const WRITE_IF: &str = "ON DUPLICATE KEY UPDATE
    version = IF(version - (VALUES(version) - VALUES(step)) BETWEEN 0 AND VALUES(tolerance), version + VALUES(step), NULL),
    position = VALUES(position), expires = VALUES(expires), record = VALUES(record)";
const SELECT: &str = "SELECT id, version, record FROM novasched_ledger";

pub const MOST_ROWS: usize = 512;
const MOST_DELETED: usize = 2_000;

/// A kind of row, and a UUID.
pub type Id = (u8, Uuid);

#[derive(Clone)]
pub struct Write {
    pub id: Id,
    /// The version that the writer knows, or 0 if it knows of no such row.
    pub known: i64,
    pub step: i64,
    pub tolerance: i64,
    /// `None` if workers do not follow the row.
    pub position: Option<i64>,
    /// When the row may be deleted, in seconds since the epoch.
    pub expires: Option<i64>,
    pub record: Option<String>,
}

pub struct Found {
    pub id: Id,
    pub version: i64,
    pub record: Option<String>,
}

type TakeRow<'a> = &'a mut (dyn FnMut(Found) -> Result<(), LedgerError> + Send);

fn key((kind, uuid): Id) -> Value {
    Value::Bytes([&[kind][..], uuid.as_bytes()].concat())
}

/// Statements come in few lengths, so that a connection keeps them all prepared.
fn padded_length(length: usize) -> usize {
    length.next_multiple_of(match length {
        0..=32 => 4,
        33..=128 => 16,
        _ => 64,
    })
}

fn repeated(part: &str, times: usize, separator: &str) -> String {
    vec![part; times].join(separator)
}

fn padded_keys(ids: &[Id]) -> Vec<Value> {
    ids.iter().cycle().take(ids.len().next_power_of_two()).copied().map(key).collect()
}

impl Session {
    pub fn create_table(&mut self) -> Result<(), LedgerError> {
        self.command(SCHEMA)
    }

    /// `filler` is a write that changes nothing.
    pub fn write(&mut self, mut rows: Vec<Write>, filler: &Write) -> Result<(), LedgerError> {
        rows.resize(padded_length(rows.len()), filler.clone());
        let slots = repeated("(?,?,?,?,?,?,?)", rows.len(), ",");
        let text = format!(
            "INSERT INTO novasched_ledger (id, version, step, tolerance, position, expires, record) VALUES {slots} {WRITE_IF}"
        );
        let values = |Write { id, known, step, tolerance, position, expires, record }| {
            [
                key(id),
                (known + step).into(),
                step.into(),
                tolerance.into(),
                position.into(),
                expires.into(),
                record.into(),
            ]
        };
        self.run(&text, &rows.into_iter().flat_map(values).collect::<Vec<Value>>())
    }

    /// Locks rows until the transaction ends. One that is missing is made, as a row that stands for none.
    pub fn lock(&mut self, ids: &[Id]) -> Result<(), LedgerError> {
        ids.chunks(MOST_ROWS).map(padded_keys).try_for_each(|keys| {
            let slots = repeated("(?,0)", keys.len(), ",");
            let text = format!(
                "INSERT INTO novasched_ledger (id, version) VALUES {slots} ON DUPLICATE KEY UPDATE version = version"
            );
            self.run(&text, &keys)
        })
    }

    /// Turns a counter into one less than its negative, so that no write to it can succeed any more.
    pub fn fence(&mut self, id: Id, expires: i64) -> Result<(), LedgerError> {
        let text = "INSERT INTO novasched_ledger (id, version, expires) VALUES (?, -1, ?)
                    ON DUPLICATE KEY UPDATE version = IF(version < 0, version, -1 - version)";
        self.run(text, &[key(id), expires.into()])
    }

    pub fn delete_expired(&mut self, before: i64) -> Result<(), LedgerError> {
        let text = format!("DELETE FROM novasched_ledger WHERE expires < ? ORDER BY expires LIMIT {MOST_DELETED}");
        self.run(&text, &[before.into()])
    }

    pub fn rows(&mut self, ids: &[Id]) -> Result<Vec<Found>, LedgerError> {
        let mut found = Vec::new();
        for keys in ids.chunks(MOST_ROWS).map(padded_keys) {
            found.extend(self.select(&format!("WHERE id IN ({})", repeated("?", keys.len(), ",")), &keys)?);
        }
        Ok(found)
    }

    pub fn rows_of_kind(&mut self, kind: u8) -> Result<Vec<Found>, LedgerError> {
        self.select("WHERE id BETWEEN ? AND ?", &[key((kind, Uuid::nil())), key((kind, Uuid::max()))])
    }

    /// One statement, so all rows are of one moment.
    pub fn each_row_at(&mut self, positions: &[[i64; 2]], take: TakeRow<'_>) -> Result<(), LedgerError> {
        let ranges = repeated("position BETWEEN ? AND ?", positions.len(), " OR ");
        let values: Vec<Value> = positions.as_flattened().iter().map(Value::from).collect();
        self.select_each(&format!("FORCE INDEX (by_position) WHERE {ranges}"), &values, take)
    }

    fn select(&mut self, condition: &str, values: &[Value]) -> Result<Vec<Found>, LedgerError> {
        let mut rows = Vec::new();
        self.select_each(condition, values, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Hands over nothing more after an error.
    fn select_each(&mut self, condition: &str, values: &[Value], take: TakeRow<'_>) -> Result<(), LedgerError> {
        let found = |row: mysql_common::Row| {
            let [id, version, record] = row.unwrap().try_into().ok()?;
            let id: [u8; 17] = from_value_opt(id).ok()?;
            let id = (id[0], Uuid::from_slice(&id[1..]).ok()?);
            Some(Found { id, version: from_value_opt(version).ok()?, record: from_value_opt(record).ok()? })
        };
        let damaged = || LedgerError::damaged("a row in novasched_ledger", "a column is not as novasched writes it");
        let mut taken = Ok(());
        self.each_row(&format!("{SELECT} {condition}"), values, &mut |row| {
            if taken.is_ok() {
                taken = found(row).ok_or_else(damaged).and_then(&mut *take);
            }
        })?;
        taken
    }
}
