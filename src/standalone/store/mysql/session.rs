//! One connection to the ledger's database, used from a thread that may block.

use mysql_common::{Row, Value};
use tokio::runtime::{Builder, Runtime};

use super::LedgerError;
use crate::database::url::Address;
use crate::database::{Connection, Connector, DbErrorKind, Error, is_lost_connection};

/// The first makes NULL in a NOT NULL column an error, by which a write fails when it has lost a race. With the
/// second, a worker that dies in a transaction keeps its locks for half a minute at most.
const SETTINGS: [&str; 2] = [
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES', wait_timeout = 30, innodb_lock_wait_timeout = 1",
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
];

pub struct Session {
    /// Comes first, so that it is closed while its runtime still exists.
    connection: Option<Connection>,
    connector: Connector,
    runtime: Runtime,
}

impl Session {
    pub fn new(address: &Address) -> Result<Self, LedgerError> {
        let connector = Connector::new("the ledger's database", address.clone(), 0).map_err(LedgerError::Rejected)?;
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self {
            connection: None,
            connector,
            runtime: runtime.map_err(|error| LedgerError::Rejected(error.to_string()))?,
        })
    }

    pub fn is_open(&self) -> bool {
        self.connection.is_some()
    }

    pub fn open(&mut self) -> Result<(), LedgerError> {
        let opened = self.runtime.block_on(self.connector.open());
        self.connection = Some(opened.map_err(|error| match DbErrorKind::of(&error) {
            DbErrorKind::Unavailable => LedgerError::Unreachable(error.to_string()),
            _ if matches!(error, Error::Tls(_) | Error::NoTls) => LedgerError::Rejected(error.to_string()),
            _ => LedgerError::Rejected(format!("{error}; the database must exist, and the account needs rights on it")),
        })?);
        SETTINGS.into_iter().try_for_each(|setting| self.command(setting)).inspect_err(|_| self.close())
    }

    pub fn close(&mut self) {
        self.connection = None;
    }

    pub fn command(&mut self, text: &str) -> Result<(), LedgerError> {
        self.on_connection(async |connection| connection.query(text, &mut drop).await)
    }

    pub fn run(&mut self, text: &str, values: &[Value]) -> Result<(), LedgerError> {
        self.each_row(text, values, &mut drop)
    }

    /// Hands the rows over as they come, so an error may follow some of them.
    pub fn each_row(
        &mut self,
        text: &str,
        values: &[Value],
        take: &mut (dyn FnMut(Row) + Send),
    ) -> Result<(), LedgerError> {
        self.on_connection(async |connection| connection.execute(text, values, take).await).map(drop)
    }

    /// After [`LedgerError::Unreachable`] the connection is closed.
    fn on_connection<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T, Error>,
    ) -> Result<T, LedgerError> {
        let connection =
            self.connection.as_mut().ok_or_else(|| LedgerError::Unreachable("the connection was lost".into()))?;
        let error = match self.runtime.block_on(work(connection)) {
            Ok(value) => return Ok(value),
            // The row has changed, our NULL, a duplicate, and a deadlock, which is also how Galera reports a lost race.
            Err(Error::Server { code: 1020 | 1048 | 1062 | 1213, .. }) => return Err(LedgerError::Conflict),
            Err(Error::Server { code: 1205, .. }) => return Err(LedgerError::Locked),
            Err(Error::Server { code: 1146, .. }) => return Err(LedgerError::Missing),
            Err(error) => error,
        };
        // An error during a commit, or an interrupted statement, leaves open whether it was written.
        if is_lost_connection(&error) || matches!(error, Error::Silent(_) | Error::Server { code: 1180 | 1317, .. }) {
            self.close();
            return Err(LedgerError::Unreachable(error.to_string()));
        }
        Err(LedgerError::Rejected(error.to_string()))
    }
}
