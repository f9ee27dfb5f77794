//! The part of MySQL's client protocol that we use, over mysql_common's packets.
//!
//! mysql_async, the driver built on them, takes no certificate verifier and cannot log in with `sha256_password`.

mod login;
mod packets;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use indexmap::IndexMap;
use mysql_common::constants::Command;
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    Column, ComStmtClose, ComStmtExecuteRequestBuilder, CommonOkPacket, OkPacketDeserializer, StmtPacket,
};
use mysql_common::proto::{Binary, MyDeserialize, Text};
use mysql_common::row::RowDeserializer;
use mysql_common::value::ServerSide;
use mysql_common::{Row, Value};
use tokio_rustls::TlsConnector;

pub use self::packets::Stream;
use self::packets::{END, OK, Packets, bytes_of, parse};
use super::url::Address;
use crate::tls::TlsFailure;

const PREPARED_STATEMENTS: usize = 48;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message} (error {code})")]
    Server { code: u16, message: String },
    #[error(transparent)]
    Io(io::Error),
    #[error("it does not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("its answer does not follow MySQL's protocol")]
    Garbled,
    #[error("TLS failed: {0}")]
    Tls(TlsFailure),
    #[error("TLS failed: the server does not offer it")]
    NoTls,
    #[error("cannot log in: {0}")]
    Login(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        TlsFailure::behind(&error).map_or(Self::Io(error), Self::Tls)
    }
}

pub type TakeRow<'a> = &'a mut (dyn FnMut(Row) + Send);

/// After an error other than [`Error::Server`], or a call that was dropped, a connection must not be used again.
pub struct Connection {
    packets: Packets,
    /// The server's ids by text. The most recently used comes last.
    prepared: IndexMap<String, u32>,
}

impl Connection {
    pub async fn log_in(stream: Box<dyn Stream>, address: &Address, tls: Option<&TlsConnector>) -> Result<Self, Error> {
        let packets = login::log_in(Packets::new(stream, address.read_timeout), address, tls).await?;
        Ok(Self { packets, prepared: IndexMap::new() })
    }

    pub async fn ping(&mut self) -> Result<(), Error> {
        self.packets.begin(&[Command::COM_PING as u8]).await?;
        self.packets.receive().await.map(drop)
    }

    /// Runs a statement that has no values, without preparing it.
    pub async fn query(&mut self, text: &str, take: TakeRow<'_>) -> Result<(), Error> {
        self.packets.begin(&[&[Command::COM_QUERY as u8], text.as_bytes()].concat()).await?;
        self.result::<RowDeserializer<ServerSide, Text>>(take).await.map(drop)
    }

    /// Returns how many rows changed.
    pub async fn execute(&mut self, text: &str, values: &[Value], take: TakeRow<'_>) -> Result<u64, Error> {
        let (request, is_too_long) = ComStmtExecuteRequestBuilder::new(self.prepare(text).await?).build(values);
        if is_too_long {
            return Err(io::Error::other("a statement's values are over 16 MiB").into());
        }
        self.packets.begin(&bytes_of(&request)).await?;
        self.result::<RowDeserializer<ServerSide, Binary>>(take).await
    }

    async fn prepare(&mut self, text: &str) -> Result<u32, Error> {
        if let Some((position, _, &id)) = self.prepared.get_full(text) {
            self.prepared.move_index(position, self.prepared.len() - 1);
            return Ok(id);
        }
        if self.prepared.len() == PREPARED_STATEMENTS
            && let Some((_, id)) = self.prepared.shift_remove_index(0)
        {
            self.packets.begin(&bytes_of(&ComStmtClose::new(id))).await?;
        }
        self.packets.begin(&[&[Command::COM_STMT_PREPARE as u8], text.as_bytes()].concat()).await?;
        let statement: StmtPacket = parse(self.packets.receive().await?, ())?;
        // The parameters and the columns are each described in a list, if there are any.
        for _ in [statement.num_params(), statement.num_columns()].into_iter().filter(|&count| count > 0) {
            while self.list_item().await?.is_some() {}
        }
        self.prepared.insert(text.to_owned(), statement.statement_id());
        Ok(statement.statement_id())
    }

    async fn result<R>(&mut self, take: TakeRow<'_>) -> Result<u64, Error>
    where
        R: for<'a> MyDeserialize<'a, Ctx = Arc<[Column]>> + Into<Row>,
    {
        let first = self.packets.receive().await?;
        if first.first() == Some(&OK) {
            let done: OkPacketDeserializer<'_, CommonOkPacket> = parse(first, login::CAPABILITIES)?;
            return Ok(done.into_inner().affected_rows());
        }
        let count = ParseBuf(first).checked_eat_lenenc_int().ok_or(Error::Garbled)?;
        let mut columns = Vec::new();
        while let Some(column) = self.list_item().await? {
            columns.push(parse::<Column>(column, ())?);
        }
        if columns.len() as u64 != count {
            return Err(Error::Garbled);
        }
        let columns = Arc::<[Column]>::from(columns);
        while let Some(row) = self.list_item().await? {
            take(parse::<R>(row, columns.clone())?.into());
        }
        Ok(0)
    }

    /// `None` at the end of a list of columns or rows.
    async fn list_item(&mut self) -> Result<Option<&[u8]>, Error> {
        let packet = self.packets.receive().await?;
        // A row that begins with the same byte has an eight-byte length after it.
        Ok(Some(packet).filter(|packet| packet.first() != Some(&END) || packet.len() > 8))
    }
}

impl Drop for Connection {
    /// Without a goodbye, the server logs an aborted connection.
    fn drop(&mut self) {
        let _ = self.packets.begin_untimed(&[Command::COM_QUIT as u8]).now_or_never();
    }
}
