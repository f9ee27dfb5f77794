//! A ledger in MariaDB, MySQL or Galera. Workers write side by side, each on condition that what it read still holds.

mod lanes;
mod session;
mod table;

use std::collections::VecDeque;

use chrono::Utc;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use self::lanes::{Lanes, Turn};
use self::session::Session;
use self::table::{Found, Id, MOST_ROWS, Write};
use super::{Access, Begin, FORMAT, Guard, Key, Kind, LedgerError, News, Store, StoredAnswer, TakeNews, Writes};
use crate::database::url::Address;

/// The kinds of row beside those of [`Kind`].
const HEADING: Id = (0, Uuid::nil());
const LANE: u8 = 1;
const ANSWER: u8 = 7;
/// Counts the commits of one connection, and so tells whether the last one happened.
const WRITER: u8 = 8;

/// How long a row tells of a record that is gone. A worker that has been away for longer has lost its connection, and
/// then reads everything again.
const GONE_SECONDS: i64 = 3600;
const DAY_SECONDS: i64 = 86_400;
/// Rows are deleted after this many commits' rows, but only those that had expired before the last 10,000. So answers
/// outlast a pause in which the broker could deliver nothing again.
const TRIM_EVERY: usize = 1_000;
const TRIMS_BEHIND: usize = 10;

const USUAL_STATEMENT_BYTES: usize = 1 << 20;
/// MariaDB's default `max_allowed_packet` is 16 MiB.
const LARGEST_RECORD: usize = 14 << 20;

#[derive(Serialize, Deserialize)]
struct Heading {
    format: i32,
    #[serde(default)]
    id: Uuid,
}

pub struct Mysql {
    session: Session,
    /// From the heading.
    id: Uuid,
    database: String,
    view: View,
    is_in_transaction: bool,
    /// The row of the connection whose commit is in doubt, and its count if that commit happened.
    in_doubt: Option<(Id, i64)>,
    rows_since_trim: usize,
    trimmed_at: VecDeque<i64>,
}

/// What one connection has seen.
struct View {
    is_whole: bool,
    /// A record's version is the position of its last write, or 0 once it is gone. A guard's is its counter.
    versions: HashMap<Id, i64>,
    answer_versions: HashMap<Uuid, i64>,
    lanes: Lanes,
    writer: Id,
    commits: i64,
}

impl View {
    fn new() -> Self {
        let (versions, answer_versions, lanes) = Default::default();
        Self { is_whole: false, versions, answer_versions, lanes, writer: (WRITER, Uuid::new_v4()), commits: 0 }
    }

    /// Returns whether the version is news.
    fn note(&mut self, id: Id, version: i64) -> bool {
        let known = if version == 0 { self.versions.remove(&id) } else { self.versions.insert(id, version) };
        known.unwrap_or(0) != version
    }

    /// In the order of their ids, so that two statements cannot deadlock.
    fn rows(&self, writes: &Writes, turn: Turn, now: i64) -> Vec<Write> {
        let put = |id, known: Option<&i64>, record: Option<String>| {
            let (known, version) = (known.copied().unwrap_or(0), if record.is_some() { turn.next } else { 0 });
            let expires = record.is_none().then_some(now + GONE_SECONDS);
            Write { id, known, step: version - known, tolerance: 0, position: Some(turn.next), expires, record }
        };
        let guard = |(key, &Guard { step, tolerance }): (&Key, &Guard)| Write {
            step,
            tolerance,
            expires: None,
            ..put(id_of(*key), self.versions.get(&id_of(*key)), None)
        };
        let record =
            |(key, record): (&Key, &Option<String>)| put(id_of(*key), self.versions.get(&id_of(*key)), record.clone());
        let answer = |(call, answer): (&Uuid, &Option<StoredAnswer>)| Write {
            position: None,
            expires: Some(answer.as_ref().map_or(now, |answer| answer.kept_until)),
            ..put(
                (ANSWER, *call),
                self.answer_versions.get(call),
                answer.as_ref().and_then(|it| serde_json::to_string(it).ok()),
            )
        };
        (std::iter::once(put(lane_id(turn.lane), Some(&turn.last), Some(now.to_string()))))
            .chain(writes.guards.iter().map(guard))
            .chain(writes.records.iter().map(record))
            .chain(writes.answers.iter().map(answer))
            .chain([Write { known: self.commits, step: 1, tolerance: 0, ..self.filler(now) }])
            .collect()
    }

    fn filler(&self, now: i64) -> Write {
        let expires = Some(now + 7 * DAY_SECONDS);
        Write { id: self.writer, known: 0, step: 0, tolerance: i64::MAX, position: None, expires, record: None }
    }
}

fn id_of((kind, uuid): Key) -> Id {
    (kind as u8, uuid)
}

fn lane_id(lane: u8) -> Id {
    (LANE, Uuid::from_u128(lane.into()))
}

impl Mysql {
    /// Several workers may create the table at once.
    pub fn open(address: &Address, access: Access) -> Result<Self, LedgerError> {
        let (mut session, view) = (Session::new(address)?, View::new());
        session.open()?;
        let id = match read_heading(&mut session) {
            Err(LedgerError::Missing) if access == Access::ReadWrite => {
                session.create_table()?;
                let record = Some(json!(Heading { format: FORMAT, id: Uuid::new_v4() }).to_string());
                let filler = view.filler(Utc::now().timestamp());
                let heading =
                    Write { id: HEADING, known: 0, step: 1, tolerance: 0, position: None, expires: None, record };
                match session.write(vec![heading], &filler) {
                    Ok(()) | Err(LedgerError::Conflict) => read_heading(&mut session)?,
                    Err(error) => return Err(error),
                }
            }
            read => read?,
        };
        let (database, trimmed_at) = (address.database.clone(), VecDeque::new());
        Ok(Self {
            session,
            id,
            database,
            view,
            is_in_transaction: false,
            in_doubt: None,
            rows_since_trim: 0,
            trimmed_at,
        })
    }

    /// A new connection may be to another node, or to a database that has lost its last commits. So nothing that the
    /// old one saw is kept.
    fn connect(&mut self) -> Result<(), LedgerError> {
        if self.session.is_open() {
            return Ok(());
        }
        (self.view, self.is_in_transaction) = (View::new(), false);
        self.session.open()?;
        let checked = match read_heading(&mut self.session) {
            Ok(id) if id == self.id => Ok(()),
            Ok(_) | Err(LedgerError::Missing) => Err(LedgerError::Replaced),
            Err(error) => Err(error),
        };
        checked.inspect_err(|_| self.session.close())
    }

    fn read<T>(&mut self, read: impl FnOnce(&mut Session) -> Result<T, LedgerError>) -> Result<T, LedgerError> {
        self.connect()?;
        read(&mut self.session).map_err(|error| self.replaced_if_missing(error))
    }

    fn replaced_if_missing(&mut self, error: LedgerError) -> LedgerError {
        match error {
            LedgerError::Missing => {
                self.session.close();
                LedgerError::Replaced
            }
            other => other,
        }
    }

    /// Also reads the count of our commits. A table that has been made anew, or loaded from a dump, lacks some of them,
    /// and nothing else would tell a connection that has outlived the old table.
    fn rows_if_current(&mut self, mut ids: Vec<Id>) -> Result<Vec<Found>, LedgerError> {
        self.connect()?;
        let View { writer, commits, .. } = self.view;
        ids.extend((commits > 0).then_some(writer));
        let mut rows = self.read(|session| session.rows(&ids))?;
        if rows.extract_if(.., |row| row.id == writer).last().map_or(0, |row| row.version) != commits {
            self.session.close();
            self.connect()?;
            return Err(LedgerError::Unreachable("it lacks this worker's last change, and is read anew".into()));
        }
        Ok(rows)
    }

    fn start_transaction(&mut self) -> Result<(), LedgerError> {
        if std::mem::replace(&mut self.is_in_transaction, true) { Ok(()) } else { self.session.command("BEGIN") }
    }

    fn send(&mut self, mut rows: Vec<Write>, filler: &Write) -> Result<(), LedgerError> {
        let size = |row: &Write| row.record.as_ref().map_or(0, String::len);
        if let Some(bytes) = rows.iter().map(size).find(|bytes| *bytes > LARGEST_RECORD) {
            return Err(LedgerError::TooLarge(bytes >> 20));
        }
        while !rows.is_empty() {
            let mut bytes = 0;
            let has_room = |row: &&Write| {
                let so_far = bytes;
                bytes += size(row);
                so_far <= USUAL_STATEMENT_BYTES
            };
            let count = rows.iter().take(MOST_ROWS).take_while(has_room).count();
            if count < rows.len() {
                self.start_transaction()?;
            }
            self.session.write(rows.drain(..count).collect(), filler)?;
        }
        if self.is_in_transaction {
            self.session.command("COMMIT")?;
        }
        self.is_in_transaction = false;
        Ok(())
    }

    fn trim(&mut self, rows: usize, now: i64) {
        self.rows_since_trim += rows;
        if self.rows_since_trim >= TRIM_EVERY || self.trimmed_at.is_empty() {
            self.rows_since_trim = 0;
            self.trimmed_at.push_back(now);
            let long_ago = (self.trimmed_at.len() > TRIMS_BEHIND).then(|| self.trimmed_at.pop_front()).flatten();
            if let Err(error) = self.session.delete_expired(long_ago.unwrap_or(0).max(now - DAY_SECONDS)) {
                tracing::debug!("cannot delete the ledger's expired rows: {error}");
            }
        }
    }
}

fn read_heading(session: &mut Session) -> Result<Uuid, LedgerError> {
    let record = session.rows(&[HEADING])?.pop().and_then(|row| row.record).ok_or(LedgerError::Missing)?;
    match serde_json::from_str(&record).map_err(|error| LedgerError::damaged("the ledger's format", error))? {
        Heading { format: FORMAT, id } => Ok(id),
        Heading { format, .. } => Err(LedgerError::OtherFormat(format)),
    }
}

impl Store for Mysql {
    fn identity(&self) -> Uuid {
        Uuid::new_v5(&self.id, self.database.as_bytes())
    }

    fn begin(&mut self, purpose: Begin<'_>) -> Result<(), LedgerError> {
        self.connect()?;
        let locks: Vec<Id> = match purpose {
            Begin::Writing([]) => return Ok(()),
            Begin::Writing(keys) => {
                let lane = self.view.lanes.turn(Utc::now().timestamp()).lane;
                std::iter::once(lane_id(lane)).chain(keys.iter().copied().map(id_of)).collect()
            }
            Begin::WritingAlone => (0..=u8::MAX).map(lane_id).collect(),
            Begin::Reading => Vec::new(),
        };
        self.start_transaction()?;
        self.session.lock(&locks)
    }

    fn holds_locks(&self) -> bool {
        self.is_in_transaction
    }

    fn answers(&mut self, calls: Option<&[Uuid]>) -> Result<HashMap<Uuid, StoredAnswer>, LedgerError> {
        let rows = match calls {
            Some(calls) => self.rows_if_current(calls.iter().map(|call| (ANSWER, *call)).collect())?,
            None => self.read(|session| session.rows_of_kind(ANSWER))?,
        };
        self.view.answer_versions = rows.iter().map(|row| (row.id.1, row.version)).collect();
        let answer = |Found { id: (_, call), record, .. }| {
            let read =
                serde_json::from_str(&record?).map_err(|error| LedgerError::damaged(format!("call {call}"), error));
            Some(read.map(|answer| (call, answer)))
        };
        rows.into_iter().filter_map(answer).collect()
    }

    fn follow(&mut self, take: TakeNews<'_>) -> Result<(), LedgerError> {
        self.connect()?;
        let (view, mut has_begun) = (&mut self.view, false);
        if !view.is_whole {
            take(News::Restart)?;
        }
        let read = self.session.each_row_at(&view.lanes.unread(), &mut |Found { id, version, record }| {
            has_begun = true;
            match Kind::of(id.0.into()) {
                Some(kind) if view.note(id, version) && !matches!(kind, Kind::Room | Kind::Group) => {
                    take(News::Record((kind, id.1), record.as_deref()))
                }
                None if id.0 == LANE => {
                    view.lanes.note_read(version, record.and_then(|seconds| seconds.parse().ok()).unwrap_or(0));
                    Ok(())
                }
                _ => Ok(()),
            }
        });
        view.is_whole |= read.is_ok();
        // A lane may count as read though some of its rows have not come, so everything must be read again.
        if read.is_err() && has_begun {
            self.session.close();
        }
        read.map_err(|error| self.replaced_if_missing(error))
    }

    fn commit(&mut self, writes: &Writes) -> Result<(), LedgerError> {
        if writes.is_empty() {
            self.roll_back();
            return Ok(());
        }
        let now = Utc::now().timestamp();
        let turn = self.view.lanes.turn(now);
        match self.send(self.view.rows(writes, turn, now), &self.view.filler(now)) {
            Ok(()) => {}
            Err(LedgerError::Unreachable(why)) => {
                self.in_doubt = Some((self.view.writer, self.view.commits + 1));
                return Err(LedgerError::InDoubt(why));
            }
            Err(error) => return Err(error),
        }
        // The next `follow` reads these rows too, for the guards, to which others may have added.
        self.view.lanes.note_written(turn);
        self.view.commits += 1;
        for (key, record) in &writes.records {
            self.view.note(id_of(*key), if record.is_some() { turn.next } else { 0 });
        }
        self.trim(writes.answers.len() + writes.records.values().filter(|record| record.is_none()).count(), now);
        Ok(())
    }

    fn roll_back(&mut self) {
        if std::mem::take(&mut self.is_in_transaction) && self.session.command("ROLLBACK").is_err() {
            self.session.close();
        }
    }

    fn was_committed(&mut self) -> Result<bool, LedgerError> {
        let Some((writer, count)) = self.in_doubt else { return Ok(false) };
        let rows = self.read(|session| {
            session.fence(writer, Utc::now().timestamp() + DAY_SECONDS)?;
            session.rows(&[writer])
        })?;
        self.in_doubt = None;
        Ok(rows.first().is_some_and(|row| row.version == -1 - count))
    }
}
