//! A small pool of connections to one MariaDB or MySQL database, on which nothing waits for ever.

mod connector;
mod protocol;
mod query;
mod row;
pub mod url;

use std::future::pending;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

pub use self::connector::Connector;
use self::protocol::TakeRow;
pub use self::protocol::{Connection, Error};
pub use self::query::*;
pub use self::row::{Row, RowError};
use self::url::Address;
use crate::model::Fault;
use crate::single_flight::SingleFlight;

const CONNECTIONS: usize = 8;
/// A connection that has been unused for this long is closed, unless it is the last.
const IDLE_LIFE: Duration = Duration::from_secs(30);
/// How long we wait before a second connection checks on the server, and how long a server that is usually quick may
/// take over that check. Together they tell a hung server from a long statement.
const PROBE_AFTER: Duration = Duration::from_secs(1);
const PROBE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{database}: {cause}")]
pub struct DbError {
    pub kind: DbErrorKind,
    database: String,
    cause: String,
    /// The server itself reported it, so it does not hang.
    pub is_reply: bool,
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

impl DbErrorKind {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Server { code: 1044 | 1045 | 1049 | 1142 | 1143 | 1698 | 3159, .. } => Self::Denied,
            Error::Server { code: 1054 | 1146, .. } => Self::Schema,
            Error::Server { code: 1062, .. } => Self::Duplicate,
            Error::Tls(_) | Error::NoTls | Error::Login(_) => Self::Denied,
            Error::Server { .. } | Error::Io(_) | Error::Silent(_) | Error::Garbled => Self::Unavailable,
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
    idle: Mutex<Vec<(Connection, Instant)>>,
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

    /// Ignores any rows, and returns how many changed. The statement is sent again only if its connection broke.
    pub async fn execute(&self, query: Query) -> Result<u64, DbError> {
        self.run(&query.statement, &mut drop).await
    }

    /// Whether the server answers on a new connection. A caller that comes during a probe shares its outcome.
    pub async fn probe(&self) -> Result<(), DbError> {
        let asked = Instant::now();
        self.last_probe.share(|(ended, _)| *ended >= asked, |_| self.probe_now()).await.1
    }

    async fn probe_now(&self) -> (Instant, Result<(), DbError>) {
        let attempt = async { self.connector.open().await?.query(self.probe, &mut drop).await };
        let outcome = attempt.boxed().await.map_err(|error| self.explain(&error));
        if outcome.is_err() {
            self.idle.lock().clear();
        }
        (Instant::now(), outcome)
    }

    /// Ends if the server seems to hang, long before a statement would give up. A caller that can do without this
    /// database runs it beside its work.
    pub async fn stalled(&self) -> DbError {
        loop {
            sleep(PROBE_AFTER).await;
            match timeout(PROBE_TIME + self.connector.allowance(), self.probe()).await {
                Ok(Err(error)) if error.kind == DbErrorKind::Unavailable && !error.is_reply => return error,
                Ok(_) => {}
                Err(_) => {
                    self.idle.lock().clear();
                    return self.unavailable("it does not answer");
                }
            }
        }
    }

    async fn run(&self, statement: &Statement, take: TakeRow<'_>) -> Result<u64, DbError> {
        if statement.text.is_empty() {
            return Ok(0);
        }
        // Boxed, since the future is large and callers hold many of them.
        self.run_in_turn(statement, take).boxed().await.map_err(|error| self.explain(&error))
    }

    async fn run_in_turn(&self, statement: &Statement, take: TakeRow<'_>) -> Result<u64, Error> {
        let patience = self.connector.patience();
        let _permit = timeout(patience, self.permits.acquire()).await.map_err(|_| Error::Silent(patience))?;
        let mut has_rows = false;
        let mut noting = |row| {
            has_rows = true;
            take(row);
        };
        match self.run_on(self.live_connection().await?, statement, &mut noting).await {
            Err(error) if is_lost_connection(&error) && !has_rows => {
                // What cut one connection has cut the others.
                self.idle.lock().clear();
                self.run_on(self.connector.open().await?, statement, take).await
            }
            outcome => outcome,
        }
    }

    /// A pooled connection may have been cut without a word. So, as in oslo.db, it is pinged first; silence after a
    /// statement then means that the server is working on it.
    async fn live_connection(&self) -> Result<Connection, Error> {
        let Some((mut pooled, _)) = self.idle.lock().pop() else { return self.connector.open().await };
        let replacement = async {
            sleep(PROBE_AFTER).await;
            match self.connector.open().await {
                // A server that has too many connections may still answer the ping.
                Err(Error::Server { .. }) => pending().await,
                opened => opened,
            }
        };
        let settled = tokio::select! {
            pinged = pooled.ping() => match pinged {
                Ok(()) => return Ok(pooled),
                Err(error @ Error::Silent(_)) => Some(Err(error)),
                Err(_) => None,
            },
            opened = replacement => Some(opened),
        };
        self.idle.lock().clear();
        match settled {
            Some(outcome) => outcome,
            None => self.connector.open().await,
        }
    }

    async fn run_on(&self, mut connection: Connection, statement: &Statement, take: TakeRow<'_>) -> Result<u64, Error> {
        let changed = connection.execute(&statement.text, &statement.values, take).await?;
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < IDLE_LIFE);
        idle.push((connection, Instant::now()));
        Ok(changed)
    }

    fn unavailable(&self, cause: &str) -> DbError {
        self.error(DbErrorKind::Unavailable, cause.to_owned())
    }

    fn error(&self, kind: DbErrorKind, cause: String) -> DbError {
        DbError { kind, database: self.label.clone(), cause, is_reply: false }
    }

    fn explain(&self, error: &Error) -> DbError {
        let kind = DbErrorKind::of(error);
        DbError { is_reply: matches!(error, Error::Server { .. }), ..self.error(kind, error.to_string()) }
    }
}

/// Whether a new connection might fare better.
pub fn is_lost_connection(error: &Error) -> bool {
    match error {
        // Not ready (Galera), shutting down, a deadlock, a statement that a proxy forgot, killed, gone, idle too long.
        Error::Server { code, .. } => matches!(code, 1047 | 1053 | 1213 | 1243 | 1927 | 2006 | 2013 | 4031),
        Error::Silent(_) => false,
        _ => true,
    }
}
