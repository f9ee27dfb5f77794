//! The ledger's file: a record for each instance, and a journal that tells other workers which records changed.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, params};
use uuid::Uuid;

use super::answers;
use super::index::Record;

const FORMAT: i32 = 1;
/// "NSCH": tells a ledger from any other SQLite file.
const APPLICATION_ID: i32 = 0x4e53_4348;
/// How long to wait for another worker's transaction, which ordinarily takes well under a millisecond.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(200);
/// A worker that falls further behind than this reads the whole ledger again.
const JOURNAL_LENGTH: i64 = 100_000;
const TRIM_EVERY: i64 = 1_000;
const CACHED_PAGES: i64 = 64;
const CACHED_STATEMENTS: usize = 32;

const SCHEMA: &str = "
    CREATE TABLE instances (uuid TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE journal (position INTEGER PRIMARY KEY, instance TEXT NOT NULL);
";

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("its format is {0}, and this novasched reads format {FORMAT}; upgrade novasched, or name another ledger")]
    OtherFormat(i32),
    #[error("it is some other program's database; name another file")]
    Foreign,
    #[error("the record of instance {instance} cannot be read: {cause}")]
    Damaged { instance: String, cause: String },
    #[error("the answer to a call cannot be read or stored: {0}")]
    Answer(serde_json::Error),
}

/// What has happened since a position in the journal.
pub struct Changes {
    /// Whether `records` is the whole ledger.
    pub complete: bool,
    /// An empty record is one that is gone.
    pub records: Vec<(Uuid, Record)>,
    pub position: i64,
}

pub struct Database {
    connection: Connection,
}

impl Database {
    /// Opens the file, or creates it. Several workers may do so at once.
    pub fn open(path: &Path) -> Result<Self, LedgerError> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        let database = Self::connect(path, flags)?;
        // Nothing is written to a file that is not ours.
        database.read(Self::is_blank)?;
        // SQLite does not wait for the lock that a change of journal mode needs.
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while let Err(error) = database.connection.pragma_update(None, "journal_mode", "WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(PAUSE * fastrand::u32(1..50));
        }
        // A commit then outlives its process. A power cut may lose the last ones, but leaves the file sound.
        database.connection.pragma_update(None, "synchronous", "NORMAL")?;
        // Every record is in the index already, so the usual 2 MiB would only fill slowly with old journal pages.
        database.connection.pragma_update(None, "cache_size", CACHED_PAGES)?;
        database.write(Self::create_schema)?;
        Ok(database)
    }

    /// Opens a ledger that exists, and never writes to it.
    pub fn open_read_only(path: &Path) -> Result<Self, LedgerError> {
        let database = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        match database.read(Self::is_blank)? {
            true => Self::in_memory(),
            false => Ok(database),
        }
    }

    pub fn in_memory() -> Result<Self, LedgerError> {
        let database = Self { connection: Connection::open_in_memory()? };
        database.create_schema()?;
        Ok(database)
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, LedgerError> {
        // With `./` in front, SQLite takes a name like `:memory:` or `file:x` as an ordinary file.
        let mut connection =
            Connection::open_with_flags(Path::new(".").join(path), flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        // SQLite's own handler backs off to 100 ms, which starves a worker when others are busy.
        connection.busy_handler(Some(|tries: i32| {
            let pause = PAUSE * if tries < 100 { 1 } else { 10 };
            std::thread::sleep(pause);
            pause * tries.unsigned_abs() < LOCK_TIMEOUT
        }))?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self { connection })
    }

    /// Fails unless the file is blank or a ledger that we can read.
    fn is_blank(&self) -> Result<bool, LedgerError> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_application_id, pragma_user_version";
        match self.connection.query_row(query, [], |row| <(i32, i32, i64)>::try_from(row))? {
            (0, 0, 0) => Ok(true),
            (APPLICATION_ID, FORMAT, _) => Ok(false),
            (APPLICATION_ID, format, _) => Err(LedgerError::OtherFormat(format)),
            _ => Err(LedgerError::Foreign),
        }
    }

    fn create_schema(&self) -> Result<(), LedgerError> {
        if self.is_blank()? {
            self.connection.execute_batch(SCHEMA)?;
            self.connection.pragma_update(None, "application_id", APPLICATION_ID)?;
            self.connection.pragma_update(None, "user_version", FORMAT)?;
        }
        Ok(self.connection.execute_batch(answers::SCHEMA)?)
    }

    pub(super) fn statement(&self, text: &str) -> Result<CachedStatement<'_>, LedgerError> {
        Ok(self.connection.prepare_cached(text)?)
    }

    /// Runs `work` on one state of the file.
    pub fn read<T>(&self, work: impl FnOnce(&Self) -> Result<T, LedgerError>) -> Result<T, LedgerError> {
        self.transaction("BEGIN", work)
    }

    /// Runs `work` while no other worker can write, and commits unless it fails.
    pub fn write<T>(&self, work: impl FnOnce(&Self) -> Result<T, LedgerError>) -> Result<T, LedgerError> {
        self.transaction("BEGIN IMMEDIATE", work)
    }

    fn transaction<T>(
        &self,
        begin: &str,
        work: impl FnOnce(&Self) -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        /// Gives up the lock even on a panic.
        struct Rollback<'a>(&'a Connection);
        impl Drop for Rollback<'_> {
            fn drop(&mut self) {
                if !self.0.is_autocommit()
                    && let Err(error) = self.0.execute_batch("ROLLBACK")
                {
                    tracing::error!(%error, "cannot roll back a transaction of the ledger");
                }
            }
        }
        self.connection.prepare_cached(begin)?.execute([])?;
        let _unless_committed = Rollback(&self.connection);
        let value = work(self)?;
        self.connection.prepare_cached("COMMIT")?.execute([])?;
        Ok(value)
    }

    /// With no position, or one that the journal no longer reaches, gives the whole ledger. Needs a transaction.
    pub fn changes_since(&self, position: Option<i64>) -> Result<Changes, LedgerError> {
        let ends =
            "SELECT coalesce((SELECT min(position) FROM journal), 1), coalesce((SELECT max(position) FROM journal), 0)";
        let (first, last) = self.connection.prepare_cached(ends)?.query_row([], |row| <(i64, i64)>::try_from(row))?;
        let records = match position.filter(|position| (first - 1..=last).contains(position)) {
            Some(position) if position == last => Some(Vec::new()),
            Some(position) => {
                let query =
                    "SELECT instance, record FROM journal LEFT JOIN instances ON uuid = instance WHERE position > ?";
                Some(self.records(query, [position])?)
            }
            None => None,
        };
        let complete = records.is_none();
        let records = records.map_or_else(|| self.records("SELECT uuid, record FROM instances", []), Ok)?;
        Ok(Changes { complete, records, position: last })
    }

    fn records(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<(Uuid, Record)>, LedgerError> {
        let mut statement = self.connection.prepare_cached(query)?;
        let rows = statement.query_map(values, |row| <(String, Option<String>)>::try_from(row))?;
        rows.map(|row| {
            let (instance, json) = row?;
            let damaged = |cause: String| LedgerError::Damaged { instance: instance.clone(), cause };
            let record =
                json.map(|json| serde_json::from_str(&json)).transpose().map_err(|error| damaged(error.to_string()))?;
            Ok((Uuid::try_parse(&instance).map_err(|error| damaged(error.to_string()))?, record.unwrap_or_default()))
        })
        .collect()
    }

    /// Replaces a record, or removes an empty one. Returns the journal's new position. Needs `write`.
    pub fn store(&self, instance: Uuid, record: &Record) -> Result<i64, LedgerError> {
        let instance = instance.to_string();
        if record.allocations.is_empty() {
            self.connection.prepare_cached("DELETE FROM instances WHERE uuid = ?")?.execute([&instance])?;
        } else {
            let json =
                serde_json::to_string(record).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
            self.connection.prepare_cached("REPLACE INTO instances VALUES (?, ?)")?.execute(params![instance, json])?;
        }
        let position =
            self.connection.prepare_cached("INSERT INTO journal (instance) VALUES (?)")?.insert([&instance])?;
        if position % TRIM_EVERY == 0 {
            self.connection
                .prepare_cached("DELETE FROM journal WHERE position <= ?")?
                .execute([position - JOURNAL_LENGTH])?;
        }
        Ok(position)
    }
}
