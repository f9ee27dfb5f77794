//! A small pool of connections to one MariaDB or MySQL database, on which nothing waits for ever.

mod connector;
mod query;
mod row;
pub mod url;

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Error, Params};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use self::connector::{Connector, is_tls_failure};
pub use self::query::*;
pub use self::row::{Row, RowError};
use self::url::Address;
use super::StartError;
use crate::model::Fault;
use crate::single_flight::SingleFlight;

const CONNECTIONS: usize = 8;
/// A connection that has been unused for this long is closed, unless it is the last.
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// How long a statement runs before a second connection checks on the server, and how long that check may take.
/// Together they tell a hung server from a long statement.
const PROBE_AFTER: Duration = Duration::from_secs(1);
const PROBE_TIME: Duration = Duration::from_secs(2);
/// A pooled connection that stays silent for this long, while the server answers new ones, was probably cut.
const POOLED_SILENCE: Duration = Duration::from_secs(3);
const LONGEST_STATEMENT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{database}: {cause}")]
pub struct DbError {
    pub kind: DbErrorKind,
    database: String,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DbErrorKind {
    Unavailable,
    /// Wrong credentials, grants, database name or TLS settings.
    Denied,
    /// A table or column is missing, or a column holds something unexpected.
    Schema,
    Duplicate,
}

impl DbError {
    /// `option` is where the operator set this database's URL.
    pub fn at_start(self, option: &str) -> StartError {
        match self.kind {
            DbErrorKind::Denied => {
                StartError::Fatal(format!("{self}; check {option}, its TLS settings and the account's grants"))
            }
            DbErrorKind::Schema => StartError::Fatal(format!(
                "{self}; {option} must name the right database, with the schema of OpenStack Zed (Nova 26) or later"
            )),
            DbErrorKind::Unavailable | DbErrorKind::Duplicate => StartError::Unavailable(self.to_string()),
        }
    }
}

impl From<DbError> for Fault {
    fn from(error: DbError) -> Self {
        Self::Internal(error.to_string())
    }
}

pub struct Database {
    label: String,
    connector: Connector,
    /// A cheap statement that touches the tables we depend on, so that a lock on one counts as a hang.
    probe: &'static str,
    /// The most recently used comes last.
    idle: Mutex<Vec<(Conn, Instant)>>,
    permits: Semaphore,
    /// When the last probe ended, and how.
    last_probe: SingleFlight<(Instant, Result<(), DbError>)>,
}

impl Database {
    /// Connects only when first used.
    pub fn new(label: String, address: Address, sync_wait: u32, probe: &'static str) -> Result<Self, String> {
        Ok(Self {
            connector: Connector::new(&label, address, sync_wait)?,
            label,
            probe,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
            last_probe: SingleFlight::default(),
        })
    }

    /// Hands over the rows as they arrive, each with the kind of its select. Fails if `take` cannot read one.
    pub async fn each<K: Copy + Send>(
        &self,
        query: Query<K>,
        mut take: impl FnMut(K, &Row) -> Result<(), RowError> + Send,
    ) -> Result<(), DbError> {
        let Query { statement, mut layout } = query;
        let mut failure = None;
        let mut take_named = |row| {
            if failure.is_none() {
                failure = match layout.name(row) {
                    Some((kind, row)) => take(kind, &row).err().map(|error| error.to_string()),
                    None => Some("a row belongs to none of the selects".to_owned()),
                };
            }
        };
        self.run(&statement, &mut take_named).await?;
        failure.map_or(Ok(()), |cause| Err(self.error(DbErrorKind::Schema, cause)))
    }

    /// What `parse` makes of each row.
    pub async fn read<T: Send>(
        &self,
        query: Query,
        mut parse: impl FnMut(&Row) -> Result<T, RowError> + Send,
    ) -> Result<Vec<T>, DbError> {
        let mut parsed = Vec::new();
        self.each(query, |(), row| parse(row).map(|item| parsed.push(item))).await?;
        Ok(parsed)
    }

    /// Ignores any rows, and returns how many changed. The statement is sent twice if its first connection was dead.
    pub async fn execute(&self, query: Query) -> Result<u64, DbError> {
        self.run(&query.statement, &mut drop).await
    }

    /// Whether the server answers on a new connection. A caller that comes during a probe shares its outcome.
    pub async fn probe(&self) -> Result<(), DbError> {
        let asked = Instant::now();
        self.last_probe.share(|(ended, _)| *ended >= asked, |_| self.probe_now()).await.1
    }

    async fn probe_now(&self) -> (Instant, Result<(), DbError>) {
        let attempt = async { self.connector.open().await?.query_drop(self.probe).await };
        let outcome = match timeout(PROBE_TIME, attempt).await {
            Ok(outcome) => outcome.map_err(|error| self.explain(&error)),
            Err(_) => Err(self.unavailable("it does not answer")),
        };
        if outcome.is_err() {
            self.idle.lock().clear();
        }
        (Instant::now(), outcome)
    }

    async fn run(
        &self,
        statement: &Statement,
        take: &mut (dyn FnMut(mysql_async::Row) + Send),
    ) -> Result<u64, DbError> {
        if statement.text.is_empty() {
            return Ok(0);
        }
        let watchdog = async {
            let began = Instant::now();
            while began.elapsed() < LONGEST_STATEMENT {
                sleep(PROBE_AFTER).await;
                if let Some(error) = self.probe().await.err().filter(|error| error.kind == DbErrorKind::Unavailable) {
                    return error;
                }
            }
            self.unavailable("a statement took over a minute")
        };
        // Boxed, since the driver's futures are large and callers hold many of them.
        let work = self.run_unwatched(statement, take).boxed();
        tokio::select! {
            biased;
            outcome = work => outcome.map_err(|error| self.explain(&error)),
            error = watchdog => Err(error),
        }
    }

    async fn run_unwatched(
        &self,
        statement: &Statement,
        take: &mut (dyn FnMut(mysql_async::Row) + Send),
    ) -> Result<u64, Error> {
        let _permit = self.permits.acquire().await;
        let pooled = self.idle.lock().pop();
        if let Some((connection, _)) = pooled {
            let heard = std::sync::atomic::AtomicBool::new(false);
            let has_heard = || heard.load(std::sync::atomic::Ordering::Relaxed);
            let mut noting = |row| {
                heard.store(true, std::sync::atomic::Ordering::Relaxed);
                take(row);
            };
            let mut attempt = pin!(self.run_on(connection, statement, &mut noting));
            match timeout(POOLED_SILENCE, &mut attempt).await {
                Ok(Err(error)) if is_lost_connection(&error) && !has_heard() => {}
                Ok(outcome) => return outcome,
                Err(_) if has_heard() => return attempt.await,
                Err(_) => {}
            }
            // What cut one connection has cut the others.
            self.idle.lock().clear();
        }
        self.run_on(self.connector.open().await?, statement, take).await
    }

    async fn run_on(
        &self,
        mut connection: Conn,
        statement: &Statement,
        take: &mut (dyn FnMut(mysql_async::Row) + Send),
    ) -> Result<u64, Error> {
        let values =
            if statement.values.is_empty() { Params::Empty } else { Params::Positional(statement.values.clone()) };
        let mut result = connection.exec_iter(statement.text.as_str(), values).await?;
        let changed = result.affected_rows();
        while let Some(row) = result.next().await? {
            take(row);
        }
        result.drop_result().await?;
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < IDLE_LIFE);
        idle.push((connection, Instant::now()));
        Ok(changed)
    }

    fn unavailable(&self, cause: &str) -> DbError {
        self.error(DbErrorKind::Unavailable, cause.to_owned())
    }

    fn error(&self, kind: DbErrorKind, cause: String) -> DbError {
        DbError { kind, database: self.label.clone(), cause }
    }

    fn explain(&self, error: &Error) -> DbError {
        let (kind, cause) = match error {
            Error::Server(error) => {
                let kind = match error.code {
                    1044 | 1045 | 1049 | 1142 | 1143 | 1698 | 3159 => DbErrorKind::Denied,
                    1054 | 1146 => DbErrorKind::Schema,
                    1062 => DbErrorKind::Duplicate,
                    _ => DbErrorKind::Unavailable,
                };
                (kind, format!("{} (error {})", error.message, error.code))
            }
            Error::Io(cause) if !is_tls_failure(error) => (DbErrorKind::Unavailable, cause.to_string()),
            _ if is_tls_failure(error) => (DbErrorKind::Denied, format!("TLS failed: {error}")),
            _ => (DbErrorKind::Unavailable, error.to_string()),
        };
        self.error(kind, cause)
    }
}

/// Whether a new connection might fare better.
fn is_lost_connection(error: &Error) -> bool {
    match error {
        // Not ready (Galera), shutting down, a deadlock, a statement that a proxy forgot, killed, gone, idle too long.
        Error::Server(error) => matches!(error.code, 1047 | 1053 | 1213 | 1243 | 1927 | 2006 | 2013 | 4031),
        _ => true,
    }
}
