//! Packets on a stream, with a limit on the server's silence.

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use mysql_common::io::ParseBuf;
use mysql_common::proto::codec::PacketCodec;
use mysql_common::proto::{MyDeserialize, MySerialize};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::Error;

/// The first bytes of the server's packets.
pub const OK: u8 = 0x00;
pub const MORE: u8 = 0x01;
pub const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// Far above any statement or row of ours.
pub const LARGEST_PACKET: u32 = 64 << 20;
const READ_SIZE: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Packets {
    stream: Box<dyn Stream>,
    codec: PacketCodec,
    unread: BytesMut,
    packet: Vec<u8>,
    patience: Duration,
}

impl Packets {
    pub fn new(stream: Box<dyn Stream>, patience: Duration) -> Self {
        let mut codec = PacketCodec::default();
        codec.max_allowed_packet = LARGEST_PACKET as usize;
        Self { stream, codec, unread: BytesMut::new(), packet: Vec::new(), patience }
    }

    pub async fn encrypted(mut self, tls: &TlsConnector, host: &str) -> Result<Self, Error> {
        // Anything that came before the handshake must not pass for the verified server's words.
        if !self.unread.is_empty() {
            return Err(Error::Garbled);
        }
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Error::Login("the host's name is not one that a certificate can hold".to_owned()))?;
        self.stream = Box::new(within(self.patience, tls.connect(name, self.stream)).await?);
        Ok(self)
    }

    /// Sends the first packet of a command.
    pub async fn begin(&mut self, payload: &[u8]) -> Result<(), Error> {
        within(self.patience, self.begin_untimed(payload)).await
    }

    pub async fn begin_untimed(&mut self, payload: &[u8]) -> io::Result<()> {
        self.codec.reset_seq_id();
        self.write(payload).await
    }

    pub async fn send(&mut self, payload: &[u8]) -> Result<(), Error> {
        within(self.patience, self.write(payload)).await
    }

    async fn write(&mut self, mut payload: &[u8]) -> io::Result<()> {
        let mut framed = BytesMut::new();
        self.codec.encode(&mut payload, &mut framed).map_err(io::Error::other)?;
        self.stream.write_all(&framed).await?;
        self.stream.flush().await
    }

    /// A packet that reports an error is returned as one.
    pub async fn receive(&mut self) -> Result<&[u8], Error> {
        self.packet.clear();
        while !self.codec.decode(&mut self.unread, &mut self.packet).map_err(|_| Error::Garbled)? {
            self.unread.reserve(READ_SIZE);
            if within(self.patience, self.stream.read_buf(&mut self.unread)).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed").into());
            }
        }
        match &self.packet[..] {
            // An error that comes in place of the greeting has no `#` and SQL state.
            [ERROR, low, high, b'#', _, _, _, _, _, message @ ..] | [ERROR, low, high, message @ ..] => {
                let (code, message) = (u16::from_le_bytes([*low, *high]), String::from_utf8_lossy(message));
                Err(Error::Server { code, message: message.into_owned() })
            }
            packet => Ok(packet),
        }
    }
}

async fn within<T>(patience: Duration, step: impl Future<Output = io::Result<T>>) -> Result<T, Error> {
    Ok(timeout(patience, step).await.map_err(|_| Error::Silent(patience))??)
}

pub fn parse<'a, T: MyDeserialize<'a>>(packet: &'a [u8], context: T::Ctx) -> Result<T, Error> {
    ParseBuf(packet).parse(context).map_err(|_| Error::Garbled)
}

pub fn bytes_of(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
