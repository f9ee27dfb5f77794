//! Accepts a bounded number of connections, none of them for long, so that clients cannot use up the descriptors
//! that scheduling needs.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Sleep;

/// Workers on one machine take the first free port of this many, counting from the configured one.
const PORTS: u16 = 64;
const MOST_CONNECTIONS: usize = 128;
/// Every response closes its connection, so this only has to cover one explanation.
const LIFETIME: Duration = Duration::from_secs(120);

pub(super) struct Listener {
    socket: TcpListener,
    room: Arc<Semaphore>,
}

impl Listener {
    pub async fn bind_from(first: SocketAddr) -> Result<Self, String> {
        for port in first.port()..=first.port().saturating_add(PORTS - 1) {
            match TcpListener::bind(SocketAddr::new(first.ip(), port)).await {
                Ok(socket) => {
                    tracing::info!("listening on http://{}", socket.local_addr().unwrap_or(first));
                    return Ok(Self { socket, room: Arc::new(Semaphore::new(MOST_CONNECTIONS)) });
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                Err(error) => return Err(format!("cannot listen on {first} ([novasched] http_listen): {error}")),
            }
        }
        Err(format!("all {PORTS} ports from {first} are in use; set [novasched] http_listen to another"))
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        // The semaphore is never closed.
        let _place = self.room.clone().acquire_owned().await.ok();
        let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
        (Connection { stream, end: Box::pin(tokio::time::sleep(LIFETIME)), _place }, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

pub(super) struct Connection {
    stream: TcpStream,
    end: Pin<Box<Sleep>>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Connection {
    fn live(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        match self.end.as_mut().poll(context) {
            Poll::Ready(()) => Err(ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(Pin::new(&mut self.stream)),
        }
    }
}

impl AsyncRead for Connection {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().live(context)?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().live(context)?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().live(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.get_mut().stream).poll_shutdown(context)
    }
}
