//! A ledger in a file. One worker writes at a time, and a journal tells the others which instances changed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use chrono::Utc;
use foldhash::{HashMap, HashSet};
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row, params};
use serde_json::value::RawValue;
use uuid::Uuid;

use super::{Access, Begin, FORMAT, Kind, LedgerError, News, Store, StoredAnswer, TakeNews, Writes};

/// "NSCH": tells a ledger from any other SQLite file.
const APPLICATION_ID: i32 = 0x4e53_4348;
/// How long to wait for another worker's transaction, which ordinarily takes about a millisecond.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(500);
/// A worker that falls further behind than this reads the whole ledger again.
const JOURNAL_LENGTH: i64 = 100_000;
const TRIM_JOURNAL_EVERY: i64 = 1_000;
/// So many of the latest answers are kept however old they are, since no worker may have run for a long time.
const ANSWERS_ALWAYS_KEPT: i64 = 10_000;
const TRIM_ANSWERS_EVERY: i64 = 100;
const CACHED_PAGES: i64 = 256;
/// A checkpoint waits for the disk while all claims wait for it, so they are rarer than SQLite's default of 1,000.
const PAGES_BETWEEN_CHECKPOINTS: i64 = 8_000;
const CACHED_STATEMENTS: usize = 32;

const SCHEMA: &str = "
    CREATE TABLE instances (uuid TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE journal (position INTEGER PRIMARY KEY, instance TEXT NOT NULL);
";

/// Workers that do not know these tables leave them alone, so they are no reason for a new format. In `others` a
/// record that is gone keeps its row, so that the table is its own journal.
const ADDED_TABLES: [(&str, &str); 2] = [
    (
        "answers",
        "position INTEGER PRIMARY KEY, call BLOB NOT NULL UNIQUE, content BLOB NOT NULL, answer TEXT NOT NULL,
         givers INTEGER NOT NULL DEFAULT 1, is_id_reused INTEGER NOT NULL, redelivered_at INTEGER,
         kept_until INTEGER NOT NULL",
    ),
    (
        "others",
        "position INTEGER PRIMARY KEY AUTOINCREMENT, kind INTEGER NOT NULL, uuid TEXT NOT NULL, record TEXT,
         UNIQUE (kind, uuid)",
    ),
];
const ANSWER_COLUMNS: &str = "call, content, answer, givers, is_id_reused, redelivered_at, kept_until";

/// An inode's number, and when its file was made.
type Inode = (u64, Option<SystemTime>);

pub struct Sqlite {
    connection: Connection,
    /// How far `journal` and `others` have been read. `None` has everything read.
    positions: Option<(i64, i64)>,
    /// The ledger and the two files that SQLite keeps beside it. Deleting one parts the workers that have it open
    /// from those that come later.
    files: Vec<(PathBuf, Inode)>,
}

impl Sqlite {
    /// Several workers may create the file at once.
    pub fn open(path: &Path, access: Access) -> Result<Self, LedgerError> {
        match access {
            Access::ReadWrite => Self::open_or_create(path),
            Access::ReadOnly if matches!(path.try_exists(), Ok(false)) => Err(LedgerError::Missing),
            Access::ReadOnly => {
                let mut file = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
                if file.is_blank()? {
                    return Err(LedgerError::Missing);
                }
                file.connection.pragma_update(None, "temp_store", "MEMORY")?;
                // A backup is a single file.
                file.files = files_of(path).unwrap_or_default();
                file.add_tables("temp").map(|()| file)
            }
        }
    }

    pub fn in_memory() -> Result<Self, LedgerError> {
        let memory = Self { connection: Connection::open_in_memory()?, positions: None, files: Vec::new() };
        memory.create_schema().map(|()| memory)
    }

    /// Moves all of the write-ahead log into the file, and waits for the disk.
    pub fn seal(self) -> Result<(), LedgerError> {
        Ok(self.connection.pragma_update(None, "journal_mode", "DELETE")?)
    }

    fn open_or_create(path: &Path) -> Result<Self, LedgerError> {
        let mut file = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        // Nothing is written to a file that is not ours.
        file.is_blank()?;
        // SQLite does not wait for the lock that a change of journal mode needs.
        let deadline = Instant::now() + LOCK_TIMEOUT;
        while let Err(error) = file.connection.pragma_update(None, "journal_mode", "WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
                return Err(error.into());
            }
            std::thread::sleep(PAUSE * fastrand::u32(1..20));
        }
        // A commit then outlives its process. A power cut may lose the last ones, but leaves the file sound.
        file.connection.pragma_update(None, "synchronous", "NORMAL")?;
        // Every record is in the index already, so the usual 2 MiB would only fill slowly with old journal pages.
        file.connection.pragma_update(None, "cache_size", CACHED_PAGES)?;
        file.connection.pragma_update(None, "wal_autocheckpoint", PAGES_BETWEEN_CHECKPOINTS)?;
        file.run("BEGIN IMMEDIATE", [])?;
        file.create_schema()?;
        file.run("COMMIT", [])?;
        file.files = files_of(path).ok_or(LedgerError::Replaced)?;
        Ok(file)
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self, LedgerError> {
        // With `./` in front, SQLite takes a name like `:memory:` or `file:x` as an ordinary file.
        let mut connection =
            Connection::open_with_flags(Path::new(".").join(path), flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        // SQLite's own handler backs off to 100 ms, which starves a worker when others are busy.
        connection.busy_handler(Some(|tries: i32| {
            let pause = PAUSE * (tries.unsigned_abs() + 1).min(8);
            std::thread::sleep(pause);
            pause * tries.unsigned_abs() < LOCK_TIMEOUT
        }))?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self { connection, positions: None, files: Vec::new() })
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
        self.add_tables("main")?;
        Ok(self.connection.execute_batch("CREATE INDEX IF NOT EXISTS answers_by_age ON answers (kept_until)")?)
    }

    fn add_tables(&self, schema: &str) -> Result<(), LedgerError> {
        for (name, columns) in ADDED_TABLES {
            if !self.connection.table_exists(Some("main"), name)? {
                self.connection.execute_batch(&format!("CREATE TABLE {schema}.{name} ({columns})"))?;
            }
        }
        Ok(())
    }

    /// Returns the row id of the last insert.
    fn run(&self, statement: &str, values: impl Params) -> Result<i64, LedgerError> {
        self.connection.prepare_cached(statement)?.execute(values)?;
        Ok(self.connection.last_insert_rowid())
    }

    fn each_row(
        &self,
        query: &str,
        values: impl Params,
        mut take: impl FnMut(&Row<'_>) -> Result<(), LedgerError>,
    ) -> Result<(), LedgerError> {
        let mut statement = self.connection.prepare_cached(query)?;
        let mut rows = statement.query(values)?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    /// Needs a transaction.
    fn read_news(&mut self, take: TakeNews<'_>) -> Result<(), LedgerError> {
        let ends = "SELECT coalesce((SELECT min(position) FROM journal), 1),
                           coalesce((SELECT max(position) FROM journal), 0),
                           coalesce((SELECT max(position) FROM others), 0)";
        let (first, last, last_other) =
            self.connection.prepare_cached(ends)?.query_row([], |row| <(i64, i64, i64)>::try_from(row))?;
        let known = self.positions.filter(|(position, _)| (first - 1..=last).contains(position));
        if known.is_none() {
            self.positions = None;
            take(News::Restart)?;
        }
        match known {
            None => {
                self.each_row("SELECT uuid, record FROM instances", [], |row| hand_over(Kind::Instance, row, take))?
            }
            Some((position, _)) if position < last => self.read_journal(position, take)?,
            Some(_) => {}
        }
        let other = known.map_or(0, |(_, other)| other);
        if other < last_other {
            self.each_row("SELECT uuid, record, kind FROM others WHERE position > ?", [other], |row| {
                Kind::of(row.get(2)?).map_or(Ok(()), |kind| hand_over(kind, row, take))
            })?;
        }
        self.positions = Some((last, last_other));
        Ok(())
    }

    fn read_journal(&self, position: i64, take: TakeNews<'_>) -> Result<(), LedgerError> {
        let mut changed = HashSet::default();
        self.each_row("SELECT instance FROM journal WHERE position > ?", [position], |row| {
            changed.insert(uuid_in(row)?);
            Ok(())
        })?;
        // A row that is replaced moves to the table's end. Reading those in one go costs less than a search for each.
        let mut latest = self.connection.prepare_cached("SELECT uuid, record FROM instances ORDER BY rowid DESC")?;
        let mut rows = latest.query([])?;
        while let Some(row) = rows.next()?
            && let Some(uuid) = changed.take(&uuid_in(row)?)
        {
            take(News::Record((Kind::Instance, uuid), text_in(row, 1)?))?;
        }
        let one = "SELECT ?1, (SELECT record FROM instances WHERE uuid = ?1)";
        changed
            .into_iter()
            .try_for_each(|uuid| self.each_row(one, [uuid.to_string()], |row| hand_over(Kind::Instance, row, take)))
    }

    /// Returns the journal's new position.
    fn write_instance(&self, uuid: &str, record: Option<&str>) -> Result<i64, LedgerError> {
        match record {
            Some(record) => self.run("REPLACE INTO instances VALUES (?, ?)", [uuid, record])?,
            None => self.run("DELETE FROM instances WHERE uuid = ?", [uuid])?,
        };
        let position = self.run("INSERT INTO journal (instance) VALUES (?)", [uuid])?;
        if position % TRIM_JOURNAL_EVERY == 0 {
            self.run("DELETE FROM journal WHERE position <= ?", [position - JOURNAL_LENGTH])?;
        }
        Ok(position)
    }

    fn write_answer(&self, call: Uuid, answer: Option<&StoredAnswer>) -> Result<(), LedgerError> {
        let Some(StoredAnswer { content, answer, givers, is_id_reused, redelivered_at, kept_until }) = answer else {
            return self.run("DELETE FROM answers WHERE call = ?", [call.as_bytes()]).map(drop);
        };
        let values = params![
            call.as_bytes(),
            content.as_bytes(),
            answer.get(),
            givers,
            is_id_reused,
            redelivered_at,
            kept_until
        ];
        let position =
            self.run(&format!("REPLACE INTO answers ({ANSWER_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)"), values)?;
        if position % TRIM_ANSWERS_EVERY == 0 {
            // A bounded number, so that the first call after a long pause does not hold the ledger for seconds.
            let trim = "DELETE FROM answers WHERE position IN (SELECT position FROM answers INDEXED BY answers_by_age \
                        WHERE kept_until < ? AND position <= ? LIMIT ?)";
            self.run(trim, [Utc::now().timestamp(), position - ANSWERS_ALWAYS_KEPT, 10 * TRIM_ANSWERS_EVERY])?;
        }
        Ok(())
    }
}

fn text_in<'a>(row: &'a Row<'_>, column: usize) -> rusqlite::Result<Option<&'a str>> {
    Ok(row.get_ref(column)?.as_str_or_null()?)
}

/// From the first column.
fn uuid_in(row: &Row<'_>) -> Result<Uuid, LedgerError> {
    let uuid = text_in(row, 0)?.unwrap_or_default();
    Uuid::try_parse(uuid).map_err(|error| LedgerError::damaged(format!("instance {uuid}"), error))
}

/// The row begins with a UUID and its record.
fn hand_over(kind: Kind, row: &Row<'_>, take: TakeNews<'_>) -> Result<(), LedgerError> {
    take(News::Record((kind, uuid_in(row)?), text_in(row, 1)?))
}

fn files_of(ledger: &Path) -> Option<Vec<(PathBuf, Inode)>> {
    let real = ledger.canonicalize().ok()?;
    let file = |ending| {
        let mut name = real.clone().into_os_string();
        name.push(ending);
        Some((name.clone().into(), inode(name.as_ref())?))
    };
    ["", "-wal", "-shm"].into_iter().map(file).collect()
}

fn inode(path: &Path) -> Option<Inode> {
    path.metadata().ok().map(|file| (file.ino(), file.created().ok()))
}

impl Store for Sqlite {
    fn identity(&self) -> Uuid {
        let since_epoch = |made: SystemTime| made.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let part = |(_, (number, made)): &(PathBuf, Inode)| format!("{number} {} ", made.map_or(0, since_epoch));
        Uuid::new_v5(&Uuid::NAMESPACE_OID, self.files.iter().map(part).collect::<String>().as_bytes())
    }

    fn begin(&mut self, purpose: Begin<'_>) -> Result<(), LedgerError> {
        self.run(if matches!(purpose, Begin::Reading) { "BEGIN" } else { "BEGIN IMMEDIATE" }, []).map(drop)
    }

    fn holds_locks(&self) -> bool {
        !self.connection.is_autocommit()
    }

    fn answers(&mut self, calls: Option<&[Uuid]>) -> Result<HashMap<Uuid, StoredAnswer>, LedgerError> {
        let mut answers = HashMap::default();
        let mut take = |row: &Row<'_>| {
            let (call, content, answer, givers, is_id_reused, redelivered_at, kept_until) = row.try_into()?;
            let (call, content) = (Uuid::from_bytes(call), Uuid::from_bytes(content));
            let answer = RawValue::from_string(answer)
                .map_err(|error| LedgerError::damaged(format!("call {call}"), error))?
                .into();
            answers.insert(call, StoredAnswer { content, answer, givers, is_id_reused, redelivered_at, kept_until });
            Ok(())
        };
        let all = format!("SELECT {ANSWER_COLUMNS} FROM answers");
        match calls {
            None => self.each_row(&all, [], take)?,
            Some(calls) => {
                let one = all + " WHERE call = ?";
                calls.iter().try_for_each(|call| self.each_row(&one, [call.as_bytes()], &mut take))?;
            }
        }
        Ok(answers)
    }

    fn follow(&mut self, take: TakeNews<'_>) -> Result<(), LedgerError> {
        if self.files.iter().any(|(path, known)| inode(path) != Some(*known)) {
            return Err(LedgerError::Replaced);
        }
        if !self.connection.is_autocommit() {
            return self.read_news(take);
        }
        self.begin(Begin::Reading)?;
        let read = self.read_news(take);
        self.roll_back();
        read
    }

    fn commit(&mut self, writes: &Writes) -> Result<(), LedgerError> {
        let (mut position, mut other) = self.positions.unwrap_or_default();
        for ((kind, uuid), record) in &writes.records {
            let (uuid, record) = (uuid.to_string(), record.as_deref());
            match kind {
                Kind::Instance => position = self.write_instance(&uuid, record)?,
                _ => {
                    other = self.run(
                        "REPLACE INTO others (kind, uuid, record) VALUES (?, ?, ?)",
                        params![*kind as i64, uuid, record],
                    )?
                }
            }
        }
        writes.answers.iter().try_for_each(|(call, answer)| self.write_answer(*call, answer.as_ref()))?;
        self.run("COMMIT", [])?;
        self.positions = self.positions.and(Some((position, other)));
        Ok(())
    }

    fn roll_back(&mut self) {
        if !self.connection.is_autocommit()
            && let Err(error) = self.run("ROLLBACK", [])
        {
            tracing::error!(%error, "cannot roll back a transaction of the ledger");
        }
    }
}
