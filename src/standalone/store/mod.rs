//! Where a ledger's records are kept: in an SQLite file, or in MariaDB or MySQL. A store does not look into them.

mod address;
mod mysql;
mod sqlite;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

pub use self::address::LedgerAddress;
use self::mysql::Mysql;
use self::sqlite::Sqlite;

const FORMAT: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("there is none")]
    Missing,
    #[error("its format is {0}, and this novasched reads format {FORMAT}; upgrade novasched, or name another ledger")]
    OtherFormat(i32),
    #[error("it is some other program's database; name another file")]
    Foreign,
    #[error("the record of {what} cannot be read: {cause}")]
    Damaged { what: String, cause: String },
    #[error("it has been deleted or replaced since this worker opened it; stop all workers, and restore a backup")]
    Replaced,
    #[error("a record would take {0} MiB, which is more than the database accepts; ask for fewer instances at a time")]
    TooLarge(usize),
    /// Waiting may mend it.
    #[error("{0}")]
    Unreachable(String),
    /// The database has said no, as for want of a grant or of disk space.
    #[error("{0}")]
    Rejected(String),
    /// Nothing was written.
    #[error("another worker keeps writing the same records")]
    Conflict,
    /// Nothing was written.
    #[error("another transaction has locked its records")]
    Locked,
    /// [`Store::was_committed`] tells.
    #[error("it is not known whether a change was written: {0}")]
    InDoubt(String),
}

impl LedgerError {
    pub fn damaged(what: impl ToString, cause: impl ToString) -> Self {
        Self::Damaged { what: what.to_string(), cause: cause.to_string() }
    }
}

/// The numbers are a part of the format, and the order in which MySQL's rows are locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    /// Guards the resources of one provider tree.
    Room = 2,
    /// Guards the members of some server groups.
    Group = 3,
    Host = 4,
    Instance = 5,
    Worker = 6,
}

impl Kind {
    fn of(number: i64) -> Option<Self> {
        [Self::Room, Self::Group, Self::Host, Self::Instance, Self::Worker].into_iter().find(|it| *it as i64 == number)
    }
}

pub type Key = (Kind, Uuid);

/// What [`Store::follow`] hands over.
pub enum News<'a> {
    /// All that was known is void, and the whole ledger follows.
    Restart,
    /// JSON, or `None` for a record that is gone.
    Record(Key, Option<&'a str>),
}

pub type TakeNews<'a> = &'a mut (dyn FnMut(News<'_>) -> Result<(), LedgerError> + Send);

/// A counter that writers add to. A write fails if others have added more than it tolerates since it last followed.
///
/// Claims add the largest share that they take of any resource in the tree, and tolerate the smallest share that they
/// leave free. So claims that fit together do not make each other fail, though neither knew of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guard {
    pub step: i64,
    pub tolerance: i64,
}

impl Guard {
    /// A share of this many is all of a resource.
    pub const WHOLE: i64 = 1 << 20;
    /// For a write that rests on nobody else having written.
    pub const EXACT: Self = Self { step: 1, tolerance: 0 };
    /// For a write that makes all claims that did not know of it fail.
    pub const BARRIER: Self = Self { step: Self::WHOLE + 1, tolerance: i64::MAX };

    pub fn and(self, other: Self) -> Self {
        Self { step: self.step + other.step, tolerance: self.tolerance.min(other.tolerance) }
    }
}

/// The answer to a recent call. The field names are a part of the format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredAnswer {
    /// A digest of what the call asked for.
    pub content: Uuid,
    pub answer: Arc<RawValue>,
    /// How many deliveries of the call have set out to send it, less those that failed to.
    pub givers: i64,
    pub is_id_reused: bool,
    /// In milliseconds since the epoch.
    pub redelivered_at: Option<i64>,
    /// In seconds since the epoch.
    pub kept_until: i64,
}

/// One transaction. `None` removes.
#[derive(Debug, Default)]
pub struct Writes {
    pub records: BTreeMap<Key, Option<String>>,
    pub answers: BTreeMap<Uuid, Option<StoredAnswer>>,
    /// A store that lets only one worker write at a time has no use for these.
    pub guards: BTreeMap<Key, Guard>,
}

impl Writes {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.answers.is_empty()
    }
}

pub enum Begin<'a> {
    /// All reads see one moment.
    Reading,
    /// The commit may fail with a conflict, but not over these keys.
    Writing(&'a [Key]),
    /// No other worker can write.
    WritingAlone,
}

/// To write: `begin`, read the `answers`, `follow`, and then `commit` or `roll_back`. Every method blocks.
pub trait Store {
    /// The same for all workers that share the ledger, and different for a copy of it.
    fn identity(&self) -> Uuid;

    fn begin(&mut self, purpose: Begin<'_>) -> Result<(), LedgerError>;

    /// Whether other writers may be waiting for the transaction that has been begun.
    fn holds_locks(&self) -> bool;

    /// Those of these calls, or of all.
    fn answers(&mut self, calls: Option<&[Uuid]>) -> Result<HashMap<Uuid, StoredAnswer>, LedgerError>;

    /// Hands over what others have committed since the last success. It needs no `begin`. After an error, what
    /// was handed over may be only a part of a commit.
    fn follow(&mut self, take: TakeNews<'_>) -> Result<(), LedgerError>;

    /// Writes all or nothing. It is a conflict if a record or an answer has changed since it was read.
    fn commit(&mut self, writes: &Writes) -> Result<(), LedgerError>;

    fn roll_back(&mut self);

    /// After [`LedgerError::InDoubt`]. From then on the commit cannot happen any more.
    fn was_committed(&mut self) -> Result<bool, LedgerError> {
        Ok(false)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Creates the ledger if there is none.
    ReadWrite,
    ReadOnly,
}

/// Without an address the ledger is an empty one in memory.
pub fn open(address: Option<&LedgerAddress>, access: Access) -> Result<Box<dyn Store>, LedgerError> {
    Ok(match address {
        None => Box::new(Sqlite::in_memory()?),
        Some(LedgerAddress::File(path)) => Box::new(Sqlite::open(path, access)?),
        Some(LedgerAddress::Database(address)) => Box::new(Mysql::open(address, access)?),
    })
}

/// A file that needs no others beside it, even to be read.
pub fn write_backup(path: &std::path::Path, writes: &Writes) -> Result<(), LedgerError> {
    let mut file = Sqlite::open(path, Access::ReadWrite)?;
    file.begin(Begin::WritingAlone)?;
    file.commit(writes)?;
    file.seal()
}
